from psycopg import sql

from archive import Archive
from archive.db.database import Database
from archive.db.partitions import LARGE_TABLES, RUNS_PER_PARTITION
from tests.db.releases import next_release, relations, with_definition
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump


def query(url, statement):
    with Database.resolve(url).connect_unchecked() as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_a_server_without_citus_says_so(empty_db_url):
    private, shared = tfarchive("db", "distribute"), tfarchive("db", "distribute", db=empty_db_url)
    assert (private.code, shared.code) == (2, 2)
    assert "coordinator of a Citus cluster" in private.stderr
    assert "does not have Citus" in shared.stderr or "CREATE EXTENSION citus" in shared.stderr


def test_a_cluster_without_workers_says_so(cluster):
    result = tfarchive("db", "distribute", db=cluster.create_cluster_database(with_workers=False))
    assert result.code == 2
    assert "citus_add_node" in result.stderr


def test_an_empty_database_is_distributed_once(cluster):
    url = cluster.create_cluster_database()
    first, second = (tfarchive("db", "distribute", "--shards", 2, db=url) for _ in range(2))
    assert f"now distributed: 2 shards on {min(len(cluster.workers), 2)} worker" in first.stdout
    assert (second.code, "already distributed" in second.stdout) == (0, True)
    assert "already has 2 shards" in tfarchive("db", "distribute", "--shards", 3, db=url).stderr


def test_a_full_archive_moves_to_the_workers_and_every_view_answers_as_before(plain_url, full_url):
    assert digest(full_url) == digest(plain_url)
    assert all(digest(full_url)[table][0] for table in LARGE_TABLES)
    left = "SELECT sum(pg_relation_size(logicalrelid)) FROM pg_dist_partition"
    assert query(full_url, left) == [(0,)]
    with Database.resolve(plain_url).connect() as connection:
        views = relations(connection, "v")
    for view in views:
        everything = sql.SQL("SELECT * FROM {}").format(view)
        before, after = (sorted(map(repr, query(url, everything))) for url in (plain_url, full_url))
        assert after == before, view
    assert tfarchive("verify", db=full_url).code == 0


def test_a_reader_keeps_reading_new_partitions_and_cannot_distribute(cluster, plain_url, tmp_path):
    url, role = cluster.copy_database(plain_url), cluster.create_role()
    dump = Dump(tmp_path / "late")
    dump.execute("AddV2")
    with Archive(url) as archive:
        archive.grant_read(role)
        assert (
            "owns the archive" in tfarchive("db", "distribute", db=cluster.url_as(url, role)).stderr
        )
        archive.distribute(2)
        query(url, f"SELECT setval(pg_get_serial_sequence('runs', 'run_id'), {RUNS_PER_PARTITION})")
        archive.ingest(dump.write())
    late = "SELECT op_type FROM tensor_health WHERE run = 'late'"
    assert query(cluster.url_as(url, role), late) == [("AddV2",)]
    assert query(url, "SELECT count(*) FROM tensors_p1") == [(1,)]


def test_a_users_views_survive_distribution(cluster, plain_url):
    url = cluster.copy_database(plain_url)
    views = {
        "faults": "SELECT * FROM nonfinite_origins('train_broken')",
        "steps": "SELECT step, count(*) FROM tensor_health WHERE is_nonfinite GROUP BY step",
        "rows": "SELECT count(*) FROM tensors",
    }
    for name, definition in views.items():
        before_citus = "SET citus.enable_ddl_propagation = off"
        query(url, f"{before_citus}; CREATE VIEW public.{name} AS {definition}")
    assert tfarchive("db", "distribute", "--shards", 2, db=url).code == 0
    for name, definition in views.items():
        assert set(map(repr, query(url, f"TABLE public.{name}"))) == set(
            map(repr, query(plain_url, definition))
        )


def test_a_later_migration_can_change_and_add_large_tables(full_url, tmp_path):
    later = next_release(tmp_path)
    with (later.migrations / "versions" / "9000_next.py").open("a") as script:
        for statement in (
            "ALTER TABLE tensors ADD COLUMN spread float8",
            "UPDATE tensors SET spread = 1",
            "CREATE INDEX tensors_by_spread ON tensors (run_id, spread)",
            "CREATE TABLE gradients (run_id int NOT NULL) PARTITION BY RANGE (run_id)",
            "CREATE TYPE _note AS (run text)",
            "ALTER TYPE _note ADD ATTRIBUTE note text",
        ):
            script.write(f"    op.execute({statement!r})\n")
    later = with_definition(
        later,
        "CREATE FUNCTION _twice(x float8) RETURNS float8 LANGUAGE sql IMMUTABLE RETURN 2 * x;"
        " CREATE VIEW spreads AS SELECT name, _twice(spread) FROM tensors JOIN runs USING (run_id)",
    )
    Database.resolve(full_url).upgrade(later)
    assert query(full_url, "SELECT DISTINCT _twice FROM spreads") == [(2,)]
    assert query(full_url, "SELECT count(DISTINCT colocationid) FROM pg_dist_partition") == [(1,)]
    assert query(
        full_url, "SELECT 1 FROM pg_dist_partition WHERE logicalrelid = 'gradients'::regclass"
    )
