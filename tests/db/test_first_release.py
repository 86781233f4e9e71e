"""What release 0.1 stored opens whole, and gets today's analysis without being asked."""

import zipfile
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import sql

from archive import Archive
from archive.db import sharing
from archive.db.database import Database
from archive.db.locks import run_lock
from archive.db.run_tables import RUN_TABLES
from tests.db.first_release import EXPORT, restore, write_logs
from tests.db.test_upgrades import wait_for_blocked_sessions
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.fixtures_web import web_client
from tests.support.queries import column_of, rows_of

pytestmark = pytest.mark.slow

PRUNED = "varying_reordered"
# Two of them, the bare files and the event file of rm_session, become one.
WHOLE_RUNS = 8
OUTDATED = "SELECT run FROM tfarchive.run_caveats WHERE kind = 'older_analysis'"
# No analysis changes these.
LABEL_TABLES = ("runs", "run_tags", "run_identities", "run_totals")
RECORDED_TABLES = (
    *("problems", "files", "source_texts", "stack_frames", "op_creations", "tensor_values"),
    *("node_stats", "ingests"),
)


def query(url, statement):
    """As psql would, without tfarchive."""
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchall()


def stored_rows(url, tables, condition="true"):
    with psycopg.connect(url) as connection:
        select = sql.SQL(f"SELECT to_jsonb(t) FROM tfarchive.{{}} AS t WHERE {condition}")
        return {
            table: [row for (row,) in connection.execute(select.format(sql.Identifier(table)))]
            for table in tables
        }


def assert_same_rows(before, after):
    """Tables may have gained columns."""
    for table, old in before.items():
        columns = list(old[0]) if old else []
        lines = [
            sorted(str([row[c] for c in columns]) for row in each) for each in (old, after[table])
        ]
        assert lines[0] == lines[1], table


@pytest.fixture(scope="module")
def old_url(postgres):
    url = postgres.create_empty_database()
    restore(url)
    return url


@pytest.fixture(scope="module")
def waiting_template(postgres, old_url):
    url = postgres.copy_database(old_url)
    Database.resolve(url).upgrade()
    return url


@pytest.fixture
def waiting_url(postgres, waiting_template):
    """Today's schema, with runs that wait for today's analysis."""
    url = postgres.copy_database(waiting_template)
    yield url
    postgres.drop_database(url)


@pytest.fixture(scope="module")
def upgraded_url(postgres, old_url):
    url = postgres.copy_database(old_url)
    assert tfarchive("db", "upgrade", db=url).code == 0
    return url


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_logs(tmp_path_factory.mktemp("logs"))


def test_a_users_view_on_a_private_view_does_not_stop_the_upgrade(postgres, old_url):
    url = postgres.copy_database(old_url)
    with psycopg.connect(url) as connection:
        connection.execute("CREATE VIEW public.mine AS TABLE tfarchive._ops_of_idle_twins")
    before = query(url, "SELECT count(*) FROM public.mine")

    Database.resolve(url).upgrade()

    assert query(url, "SELECT count(*) FROM public.mine") == before


def test_plain_sql_gets_todays_steps_after_the_upgrade(old_url, upgraded_url):
    fault = "SELECT step FROM tfarchive.nonfinite_origins('varying') WHERE verdict = 'fault'"

    assert (query(old_url, fault), query(upgraded_url, fault)) == ([(3,)], [(10,)])
    assert query(upgraded_url, OUTDATED) == []


def test_nothing_is_lost_and_a_pruned_run_keeps_what_it_has(old_url, upgraded_url):
    old_tables = query(old_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'tfarchive'")
    # The label of a run's program depends on the runs around it.
    reproducible = [t.name for t in RUN_TABLES if t.info.get("is_reproducible", True)]
    of_runs = [name for name in reproducible if (name,) in old_tables]
    is_pruned = f"run_id = (SELECT run_id FROM tfarchive.runs WHERE name = '{PRUNED}')"
    is_apart = "coalesce(run_id, 0) NOT IN (SELECT run_id FROM tfarchive.runs WHERE name ^@ 'rm_')"

    for choice in ((RECORDED_TABLES,), (LABEL_TABLES, is_apart), (of_runs, is_pruned)):
        before, after = (stored_rows(url, *choice) for url in (old_url, upgraded_url))
        for row in (row for table in RECORDED_TABLES for row in before.get(table, ())):
            row.pop("run_id", None)
        assert_same_rows(before, after)


def test_each_stored_run_gets_one_verdict_even_if_pruned(waiting_url):
    first, second = (tfarchive("check", "--new", "--format=json", db=waiting_url) for _ in range(2))

    names = [name for (name,) in query(waiting_url, "SELECT name FROM tfarchive.runs")]
    assert PRUNED in names
    assert sorted(row["run"] for row in first.json) == sorted(names)
    assert (second.code, second.json) == (0, [])


def test_the_users_views_still_work(old_url, upgraded_url):
    listing = "SELECT viewname FROM pg_views WHERE schemaname = 'public' ORDER BY 1"
    views = query(old_url, listing)

    assert len(views) > 30
    assert query(upgraded_url, listing) == views
    with psycopg.connect(upgraded_url) as connection:
        found = {name: connection.execute(f"TABLE public.{name}").rowcount for (name,) in views}
    assert found["my_run_summary"] == WHOLE_RUNS


def test_the_upgraded_archive_verifies(upgraded_url):
    with Archive(upgraded_url) as archive:
        verdicts = {row["run"]: row["verdict"] for row in archive.verify()}

    assert verdicts.pop(PRUNED) == "partly_checked"
    assert list(verdicts.values()) == ["ok"] * (WHOLE_RUNS - 1)


def test_the_runs_equal_a_fresh_ingest_once_their_files_have_added_the_scalars(
    postgres, upgraded_url, db_url, logs
):
    url = postgres.copy_database(upgraded_url)
    with Archive(url) as upgraded, Archive(db_url) as fresh:
        upgraded.ingest(logs / "profiler_fast")  # A capture is read again.
        unread = "SELECT run FROM run_caveats WHERE kind = 'summaries_unread'"
        [run] = upgraded.sql(unread).column("run")
        changed = {each.run: each.added for each in upgraded.ingest(logs).runs if each.has_changed}
        assert changed == {run: {"scalars": len(upgraded.metrics(run))}}
        assert not upgraded.sql(unread)
        fresh.ingest(logs, tags={"series": "nightly"})
    for words in (
        "tag varying owner=vision",
        "pin mode_full_tensor",
        "rename control_flow renamed",
    ):
        assert tfarchive(*words.split(), db=db_url).code == 0
    assert tfarchive("delete", "--yes", "mode_shape", db=db_url).code == 0
    # An event file keeps the ids that it was given, which are not today's.
    steps = "SELECT step, step_us FROM tfarchive.profile_summary WHERE run ^@ 'rm_' ORDER BY 1, 2"
    assert query(url, steps) == query(db_url, steps) != []
    for each in (url, db_url):
        assert tfarchive("delete", "--yes", "rm_session", PRUNED, db=each).code == 0

    # A program is named after one of its runs, which can be a pruned one.
    unequal = {"run_programs": None, "run_identities": None}
    assert digest(url) | unequal == digest(db_url) | unequal
    programs = (
        "SELECT array_agg((name, sketch)::text ORDER BY name)"
        " FROM tfarchive.run_programs JOIN tfarchive.runs USING (run_id)"
        " GROUP BY program ORDER BY 1"
    )
    assert query(url, programs) == query(db_url, programs)


def test_a_pruned_run_still_gets_the_metrics_that_were_never_read(postgres, upgraded_url, logs):
    found = []
    for is_pruned in (False, True):
        with Archive(postgres.copy_database(upgraded_url)) as archive:
            if is_pruned:
                archive.prune("rm_session")
            assert not archive.ingest(logs / "rm_session").problems
            found.append(archive.metrics("rm_session").tuples)
            assert archive.verify("rm_session").is_sound
            assert bool(archive.show("rm_session")["pruned_at"]) == is_pruned
            assert bool(rows_of(archive, "TABLE scalar_blocks")) != is_pruned

    assert found[0] == found[1]
    assert found[0]


def test_an_old_export_gets_todays_analysis(archive, db_url, make_database, logs, tmp_path):
    with zipfile.ZipFile(EXPORT) as packed:
        packed.extractall(tmp_path)
    with Archive(fresh_url := make_database()) as fresh:
        fresh.ingest(logs / "varying", tags={"series": "nightly", "owner": "vision"})

    archive.ingest(tmp_path)

    assert archive.why("varying").faults[0].step == 10
    assert digest(db_url) == digest(fresh_url)


def test_the_first_command_says_what_it_does_and_gives_todays_answer(waiting_url):
    first, second = (tfarchive("why", "varying", db=waiting_url) for _ in range(2))

    assert "step 10" in first.stdout
    assert ("up to date" in first.stderr, "up to date" in second.stderr) == (True, False)


def test_an_ingest_that_finds_nothing_new_brings_runs_up_to_date(waiting_url, logs):
    with Archive(waiting_url) as archive:
        archive.ingest(logs / "rm_session")

    assert query(waiting_url, OUTDATED) == []


def test_after_a_kill_two_processes_finish_the_work_together(waiting_url, upgraded_url):
    def connect():
        with Archive(waiting_url) as archive:
            return column_of(archive, OUTDATED)

    with ThreadPoolExecutor() as pool, Database.resolve(waiting_url).connect() as referee:
        [(run_id,)] = referee.execute("SELECT run_id FROM runs WHERE name = 'renamed'")
        # The run's steps are already rewritten when the last stage comes to wait for this row.
        with referee.transaction():
            referee.execute("SELECT FROM run_sizes WHERE run_id = %s FOR UPDATE", [run_id])
            killed = pool.submit(connect)
            waiting = "FROM pg_stat_activity WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            while not referee.execute(f"SELECT pg_terminate_backend(pid) {waiting}").rowcount:
                assert not killed.done()
                referee.execute("SELECT pg_stat_clear_snapshot(), pg_sleep(0.05)")
            assert "unavailable" in str(killed.exception())
        assert query(waiting_url, OUTDATED) == [("renamed",)]
        with run_lock(referee, run_id):
            racers = [pool.submit(connect) for _ in range(2)]
            wait_for_blocked_sessions(referee, 2)
        assert [racer.result() for racer in racers] == [[], []]

    assert digest(waiting_url) == digest(upgraded_url)


def test_a_run_that_cannot_be_analysed_stops_nothing_else(waiting_url):
    with Database.resolve(waiting_url).connect() as connection:
        connection.execute("DELETE FROM ops WHERE kind = 'eager' AND op_type = 'Fill'")

    result = tfarchive("runs", db=waiting_url)

    assert result.code == 0
    assert "varying could not be brought up to date" in result.stderr
    assert ("renamed",) not in query(waiting_url, OUTDATED)
    upgrade = tfarchive("db", "upgrade", db=waiting_url)
    assert (upgrade.code, "the analysis of varying is not" in upgrade.stderr) == (1, True)


def test_whoever_cannot_write_is_told_of_the_older_analysis(postgres, waiting_url):
    role = postgres.create_role()
    with Database.resolve(waiting_url).connect() as connection:
        sharing.grant_read(connection, role)
    url = postgres.url_as(waiting_url, role)

    result = tfarchive("why", "varying", db=url)

    assert "step 3" in result.stdout
    assert "from an older analysis" in result.stderr
    upgrade = tfarchive("db", "upgrade", db=url)
    assert (upgrade.code, "may not write" in upgrade.stderr) == (1, True)
    with Archive(waiting_url, read_only=True) as archive:
        with pytest.warns(match="older analysis"):
            assert len(rows_of(archive, OUTDATED)) == WHOLE_RUNS
        with pytest.warns(match="older analysis"):
            archive.engine.connect().close()
    with web_client(waiting_url) as web:
        assert "from an older analysis" in web.get("/faults").text
        assert "from an older analysis" in web.get("/api/runs").headers["X-Notices"]


def test_its_faults_have_findings_even_if_it_pruned_them(upgraded_url):
    faults = """
        SELECT run, f.kind, f.step = o.step AND f.line = o.line
        FROM tfarchive.run_faults CROSS JOIN tfarchive.nonfinite_origins(run) AS o
        LEFT JOIN tfarchive.findings(run) AS f ON f.rank = 1
        WHERE o.rank = 1 AND o.verdict = 'fault' AND run LIKE 'varying%' ORDER BY run
    """
    assert query(upgraded_url, faults) == [("varying", "bad_op", True), (PRUNED, "bad_op", True)]
    assert tfarchive("check", PRUNED, "--only=learning", db=upgraded_url).code == 1
