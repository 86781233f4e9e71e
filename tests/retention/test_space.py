"""Of two runs in a partition the first is removed, so that cutting the end off gains nothing."""

import pytest

from archive import Archive
from archive.db.database import Database
from archive.db.partitions import ensure_partitions
from archive.retention import space
from archive.retention.pruning import prune_run
from tests.support.cli import tfarchive
from tests.support.postgres import ON_CITUS, needs_one_snapshot
from tests.support.runs import add_run

ROWS = 20_000
UNSUMMARISED_RANGES = """
    SELECT sum(brin_summarize_new_values(c.oid)) FROM pg_class AS c JOIN pg_am ON pg_am.oid = relam
    WHERE amname = 'brin' AND relkind = 'i'
"""


@pytest.fixture
def ids(connection):
    for name in ("old", "new"):
        add_run(connection, name)
    ids = dict(connection.execute("SELECT name, run_id FROM runs ORDER BY run_id").fetchall())
    for run_id in ids.values():
        ensure_partitions(connection, run_id)
        connection.execute(
            "INSERT INTO tensors (run_id, output_id, seq, step, wall_time)"
            " SELECT %s, 0, n, n, n FROM generate_series(1, %s) AS n",
            [run_id, ROWS],
        )
    return ids


@pytest.fixture(params=["rewritten in place", "replaced by a copy"])
def _either_way(request, monkeypatch):
    if request.param == "replaced by a copy":
        if ON_CITUS:
            pytest.skip("a distributed partition is never copied")
        monkeypatch.setattr(space, "IN_PLACE_BYTES", 0)


def tensor_bytes(connection):
    size_of = "citus_total_relation_size" if ON_CITUS else "pg_total_relation_size"
    [(size,)] = connection.execute(
        f"SELECT sum({size_of}(oid)) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'tensors%'"
    )
    return int(size)


def tensor_counts(connection):
    return dict(connection.execute("SELECT run_id, count(*) FROM tensors GROUP BY 1").fetchall())


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("command", [["prune", "old"], ["delete", "old", "--yes"]])
def test_the_space_goes_back_to_the_file_system(connection, db_url, ids, command):
    before = tensor_bytes(connection)
    result = tfarchive(*command, db=db_url)
    assert tensor_bytes(connection) < 0.55 * before
    assert tensor_counts(connection) == {ids["new"]: ROWS}
    assert "went back to the file system" in result.stderr


@needs_one_snapshot
@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("is_older_than_the_prune", [True, False])
def test_a_long_reader_keeps_its_view_and_the_space_comes_back_later(
    connection, db_url, ids, monkeypatch, is_older_than_the_prune
):
    before = tensor_bytes(connection)
    with Database.resolve(db_url).connect() as reader, monkeypatch.context() as patch:
        patch.setattr(space, "WAIT_SECONDS", 0.3)
        if not is_older_than_the_prune:
            prune_run(connection, ids["old"])
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 1")
        if is_older_than_the_prune:
            prune_run(connection, ids["old"])
        Archive.using(connection).reclaim_space()
        seen = set(ids.values()) if is_older_than_the_prune else {ids["new"]}
        assert tensor_counts(reader) == dict.fromkeys(seen, ROWS)
    Archive.using(connection).reclaim_space()
    assert tensor_bytes(connection) < 0.55 * before


def test_a_table_that_is_in_use_is_reported_and_left_alone(connection, db_url, ids, monkeypatch):
    monkeypatch.setattr(space, "WAIT_SECONDS", 0.3)
    prune_run(connection, ids["old"])
    with Database.resolve(db_url).connect() as reader, reader.transaction():
        reader.execute("LOCK tensors IN ACCESS SHARE MODE")
        assert Archive.using(connection).reclaim_space().busy_tables == ("tensors_p0",)


def test_a_copied_partition_keeps_its_indexes_and_its_readers(
    connection, db_url, postgres, ids, monkeypatch
):
    monkeypatch.setattr(space, "IN_PLACE_BYTES", 0)
    indexes = "SELECT count(*) FROM pg_index WHERE indrelid = 'tensors_p0'::regclass"
    before, role = connection.execute(indexes).fetchall(), postgres.create_role()
    with Archive(db_url) as archive:
        archive.grant_read(role)
        assert archive.prune("old").space.freed_bytes
    assert connection.execute(indexes).fetchall() == before
    assert connection.execute(UNSUMMARISED_RANGES).fetchall() == [(0,)]
    with Database.resolve(postgres.url_as(db_url, role)).connect() as reader:
        assert reader.execute("SELECT count(*) FROM tensors_p0").fetchall() == [(ROWS,)]
