import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from psycopg import sql

from archive.db.database import Database
from archive.db.locks import schema_lock
from archive.db.schema import SchemaState, expected_schema, installed_schema, schema_state
from archive.db.urls import format_url, parse_url
from archive.errors import UnavailableError, UsageError
from tests.db.releases import (
    add_run,
    next_release,
    public_function_calls,
    relations,
    with_definition,
)
from tests.support.postgres import database_name


@pytest.fixture
def database(db_url):
    return Database.resolve(db_url)


def wait_for_blocked_sessions(connection, count):
    blocked = (
        "SELECT count(*) FROM pg_locks JOIN pg_database AS d ON d.oid = database"
        " WHERE NOT granted AND datname = current_database()"
    )
    deadline = time.monotonic() + 60
    while connection.execute(blocked).fetchone() != (count,):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def race(url, action):
    """Does `action` in two sessions, both of which reach the upgrade lock before either has it."""
    database = Database.resolve(url)
    with ThreadPoolExecutor() as pool, database.connect_unchecked() as referee:
        with referee.transaction():
            schema_lock(referee)
            racers = [pool.submit(action, database) for _ in range(2)]
            wait_for_blocked_sessions(referee, 2)
        return [racer.result() for racer in racers]


def test_two_first_connections_both_get_an_archive(empty_db_url):
    def count_runs(database):
        with database.connect() as connection:
            return connection.execute("SELECT count(*) FROM run_summary").fetchone()

    assert race(empty_db_url, count_runs) == [(0,), (0,)]


def test_of_two_upgrades_at_once_one_does_the_work(db_url, tmp_path):
    later = next_release(tmp_path)

    states = race(db_url, lambda database: database.upgrade(later))

    assert set(states) == {SchemaState.OLDER, SchemaState.CURRENT}


def test_an_upgrade_keeps_the_data_and_a_users_view_on_every_public_object(
    database, connection, tmp_path
):
    add_run(connection, "kept", 1)
    sources = relations(connection, "rpv") + public_function_calls(connection)
    for number, source in enumerate(sources):
        create = sql.SQL("CREATE VIEW public.{} AS SELECT * FROM {}")
        connection.execute(create.format(sql.Identifier(f"mine_{number}"), source))

    assert database.upgrade(next_release(tmp_path)) is SchemaState.OLDER

    mine = connection.execute("SELECT count(*) FROM pg_views WHERE viewname ~ '^mine_'")
    assert mine.fetchone() == (len(sources),)
    summary = sources.index(sql.Identifier("run_summary"))
    assert connection.execute(f"SELECT run FROM public.mine_{summary}").fetchall() == [("kept",)]
    assert connection.execute("SELECT * FROM run_notes").fetchall() == [("kept", None)]


def test_a_killed_upgrade_leaves_the_old_schema(database, connection, tmp_path):
    later = next_release(tmp_path)
    stalling = with_definition(later, "SELECT pg_advisory_xact_lock(7)")
    program = (
        "import pickle, sys;"
        "database, expected = pickle.load(sys.stdin.buffer);"
        "database.upgrade(expected)"
    )
    connection.execute("SELECT pg_advisory_lock(7)")
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as upgrader:
        try:
            pickle.dump((database, stalling), upgrader.stdin)
            upgrader.stdin.close()
            wait_for_blocked_sessions(connection, 1)
        finally:
            upgrader.kill()
    connection.execute("SELECT pg_advisory_unlock(7)")

    assert schema_state(connection) is SchemaState.CURRENT
    assert connection.execute("SELECT to_regclass('reviews')").fetchone() == (None,)
    assert database.upgrade(later) is SchemaState.OLDER


def test_a_view_that_cannot_be_applied_undoes_the_migration_too(database, connection, tmp_path):
    broken = with_definition(next_release(tmp_path), "CREATE VIEW v AS SELECT missing FROM runs")
    with pytest.raises(UsageError, match=r"unchanged, because 99_next\.sql"):
        database.upgrade(broken)
    assert connection.execute("SELECT to_regclass('reviews')").fetchone() == (None,)


def test_an_upgrade_that_loses_its_connection_names_the_cause(database, connection, tmp_path):
    cut_off = with_definition(
        next_release(tmp_path), "SELECT pg_terminate_backend(pg_backend_pid())"
    )
    with pytest.raises(UnavailableError, match="administrator command"):
        database.upgrade(cut_off)
    assert schema_state(connection) is SchemaState.CURRENT


def test_behind_a_pooler_a_failed_upgrade_is_undone_too(pooled, db_url, connection, tmp_path):
    broken = with_definition(next_release(tmp_path), "CREATE VIEW v AS SELECT missing FROM runs")
    with pytest.raises(UsageError, match="unchanged"):
        Database.resolve(pooled(db_url, "transaction")).upgrade(broken)
    assert connection.execute("SELECT to_regclass('reviews')").fetchone() == (None,)


def test_an_older_schema_waits_unless_upgrading_is_allowed(database, connection, tmp_path):
    later = next_release(tmp_path)
    with pytest.raises(UsageError, match="tfarchive db upgrade"):
        database.upgrade(later, only_if_empty=True)
    database.upgrade(later)
    assert installed_schema(connection).revision == "9000"


def test_old_code_refuses_newer_tables(database, tmp_path):
    database.upgrade(next_release(tmp_path))
    with pytest.raises(UsageError, match="newer tfarchive"):
        database.connect()
    with pytest.raises(UsageError, match="newer tfarchive"):
        database.upgrade()


def test_old_code_uses_newer_views_and_leaves_them_alone(database):
    def release(number, view):
        expected = with_definition(expected_schema(), f"CREATE OR REPLACE VIEW v AS SELECT {view}")
        return replace(expected, given_release=number)

    database.upgrade(release("90.10.0", "1 AS a, 2 AS b"))
    assert database.upgrade(release("90.9.0", "0 AS a")) is SchemaState.NEWER_VIEWS
    with database.connect() as old:
        assert old.execute("SELECT * FROM v").fetchall() == [(1, 2)]


def test_what_an_administrator_upgrades_still_belongs_to_the_owner(postgres, db_url, tmp_path):
    admin_url = parse_url(postgres.admin_url) | {"dbname": database_name(db_url)}
    database = Database.resolve(format_url(admin_url))
    database.upgrade(next_release(tmp_path))
    with database.connect_unchecked() as admin:
        owners = admin.execute(
            "SELECT DISTINCT pg_get_userbyid(relowner) FROM pg_class"
            " WHERE relnamespace = 'tfarchive'::regnamespace"
        )
        assert owners.fetchall() == [(postgres.owner,)]
