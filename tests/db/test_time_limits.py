"""The time limits that a server's administrator may have set."""

import time

import pytest

from archive import Archive, UnavailableError, UsageError
from archive.db.database import Database, translated_errors
from archive.db.locks import brief_lock_waits
from tests.support.cli import tfarchive
from tests.support.operation import eventually, small_dump


@pytest.fixture
def limit(connection):
    """Call it to set a limit for the connections that are opened from then on."""
    name = connection.info.dbname
    return lambda setting, to: connection.execute(f"ALTER DATABASE {name} SET {setting} = '{to}'")


@pytest.mark.parametrize("setting", ["statement_timeout", "lock_timeout", "transaction_timeout"])
def test_a_limit_is_named_and_not_retried(db_url, connection, limit, tmp_path, setting):
    if setting == "transaction_timeout" and connection.info.server_version < 170_000:
        pytest.skip("It came with PostgreSQL 17.")
    limit(setting, "300ms")
    with connection.transaction():
        connection.execute("LOCK TABLE runs")
        for command in (["ingest", small_dump(tmp_path / "dump")], ["runs"], ["sql", "TABLE runs"]):
            result = tfarchive(*command, db=db_url)
            assert result.code == 2
            assert result.stderr.count(f"its {setting} allows") == 1
            assert "unavailable" not in result.stderr


def test_a_page_names_the_servers_limit(db_url, connection, limit, open_web):
    limit("lock_timeout", "100ms")
    with connection.transaction():
        connection.execute("LOCK TABLE runs")
        response = open_web(db_url).get("/api/runs")
    assert (response.status_code, "lock_timeout" in response.text) == (504, True)


def test_an_idle_connection_that_was_closed_says_why_and_is_replaced(db_url, connection, limit):
    limit("idle_session_timeout", "300ms")
    with Archive(db_url) as archive:
        [(pid,)] = archive.sql("SELECT pg_backend_pid()").tuples
        backend = "SELECT FROM pg_stat_activity WHERE pid = %s"
        eventually(lambda: not connection.execute(backend, [pid]).rowcount)
        with pytest.raises(UsageError, match="idle_session_timeout"):
            archive.runs()
        assert len(archive.runs()) == 0


def test_pauses_end_neither_a_transaction_nor_a_session_that_holds_locks(db_url, limit):
    limit("idle_in_transaction_session_timeout", "200ms")
    limit("idle_session_timeout", "200ms")
    with Database.resolve(db_url).connect(own_session=True) as connection:
        time.sleep(0.3)
        with connection.transaction():
            time.sleep(0.3)
            assert connection.execute("SELECT count(*) FROM runs").fetchone() == (0,)


def test_ingest_and_export_outlast_the_limit_on_idle_transactions(db_url, limit, tmp_path):
    limit("idle_in_transaction_session_timeout", "1ms")
    with Archive(db_url) as archive:
        archive.ingest(small_dump(tmp_path / "dump"), name="only", retries=0)
    result = tfarchive("export", "only", "--to", "parquet", "-o", tmp_path / "out", db=db_url)
    assert result.code == 0, result.stderr
    assert list((tmp_path / "out").rglob("*.parquet"))


def test_our_own_limit_and_a_cancellation_are_worth_a_retry(db_url, connection, monkeypatch):
    monkeypatch.setattr("archive.db.locks._LOCK_TIMEOUT", "10ms")
    with Database.resolve(db_url).connect() as other, connection.transaction():
        connection.execute("LOCK TABLE runs")
        with pytest.raises(UnavailableError), other.transaction(), brief_lock_waits(other):
            other.execute("TABLE runs")
        with pytest.raises(UnavailableError), translated_errors():
            other.execute("SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(5)")
