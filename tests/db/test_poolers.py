"""Behind a real PgBouncer. With a pool of one, whatever we leave is what the next client finds."""

import sys
import threading

import psycopg
import pytest

from archive import Archive, UsageError
from archive.db.database import Database
from tests.support.cli import tfarchive
from tests.support.operation import small_dump

pytestmark = pytest.mark.slow

# PgBouncer itself sets application_name, and PL/pgSQL's settings appear when it is first used.
_STATE = """
    SELECT pg_backend_pid(),
        (SELECT json_object_agg(name, setting) FROM pg_settings
            WHERE name <> 'application_name' AND name NOT LIKE 'plpgsql.%'),
        (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
"""


def backend_state(url):
    with psycopg.connect(url, autocommit=True) as other_client:
        return other_client.execute(_STATE).fetchone()


def test_reading_gives_the_same_answers_and_leaves_nothing(pooled, samples_url, open_web, tmp_path):
    url = pooled(samples_url, "transaction")
    before = backend_state(url)
    for command in (
        ["runs"],
        ["why", "train_broken"],
        ["tensors", "train_broken", "--nonfinite"],
        ["compare", "rm_fast", "rm_slow"],
        ["sql", "SELECT count(*), current_setting('jit') FROM runs"],
    ):
        direct = tfarchive(*command, "--format", "json", db=samples_url)
        assert direct.json
        assert tfarchive(*command, "--format", "json", db=url) == direct
    assert tfarchive("export", "rm_fast", "--to", "parquet", "-o", tmp_path, db=url).code == 0
    client = open_web(url)
    for path in ["/runs/train_broken", *["/health", "/api/show?run=rm_fast"] * 7]:
        assert client.get(path).status_code == 200
    assert backend_state(url) == before


def test_our_settings_hold_in_every_transaction(pooled, db_url):
    database = Database.resolve(pooled(db_url, "transaction"))
    with database.connect(read_only=True, statement_seconds=0.2) as connection:
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute("DELETE FROM runs")
        with pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute("SELECT pg_sleep(5)")
        with connection.cursor().copy("COPY (SELECT count(*) FROM runs) TO STDOUT") as copy:
            assert list(copy.rows()) == [("0",)]


def test_times_are_read_right_whatever_the_servers_styles(pooled, db_url, connection):
    for setting in ("TimeZone = 'Asia/Tokyo'", "DateStyle = German", "IntervalStyle = iso_8601"):
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET {setting}")
    query = """
        SELECT t, ARRAY[t], t::text, i, ARRAY[i]
        FROM (VALUES (timestamptz '2020-01-02 03:04Z', interval '1 day 2 s')) AS v (t, i)
    """
    with Database.resolve(pooled(db_url, "transaction")).connect() as through_pooler:
        found = through_pooler.execute(query).fetchall()
    assert repr(found) == repr(connection.execute(query).fetchall())


@pytest.mark.parametrize("pool_size", [1, 4])
def test_what_needs_a_session_is_refused_before_anything_is_done(
    pooled, archive, db_url, tmp_path, pool_size
):
    archive.ingest(small_dump(tmp_path / "old"), name="old")
    url = pooled(db_url, "transaction", pool_size)
    before, started = backend_state(url), tmp_path / "started"
    for command in (
        ["ingest", small_dump(tmp_path / "new", steps=4)],
        ["record", "--", sys.executable, "-c", f"open({str(started)!r}, 'w')"],
        ["delete", "-y", "old"],
        ["prune", "old"],
        ["verify"],
    ):
        result = tfarchive(*command, db=url)
        assert (result.code, "transaction mode" in result.stderr) == (2, True), result
    with Archive(url) as through_pooler, pytest.raises(UsageError, match="transaction mode"):
        through_pooler.reclaim_space()
    assert tfarchive("rename", "old", "kept", db=url).code == 0
    assert not started.exists()
    assert archive.sql("SELECT name, pruned_at FROM runs").tuples == [("kept", None)]
    assert len(archive.sql("SELECT 1 FROM ingests")) == 1
    assert backend_state(url)[1:] == before[1:]


def test_runs_with_an_older_analysis_are_read_as_they_are(pooled, archive, connection, tmp_path):
    archive.ingest(small_dump(tmp_path / "old"), name="old")
    connection.execute("UPDATE runs SET analysis_version = 0")
    url = pooled(archive.database.conninfo, "transaction")
    before = backend_state(url)
    result = tfarchive("runs", "--format", "json", db=url)
    assert [run["run"] for run in result.json] == ["old"]
    assert "transaction mode" in result.stderr
    assert "older analysis" in result.stderr
    assert backend_state(url) == before


def test_a_busy_pooler_is_not_taken_for_one_in_session_mode(pooled, db_url):
    url, done = pooled(db_url, "transaction", 3), threading.Event()

    def keep_busy():
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as other_client:
            while not done.is_set():
                other_client.execute("SELECT pg_sleep(random() / 500)")

    others = [threading.Thread(target=keep_busy) for _ in range(4)]
    for thread in others:
        thread.start()
    try:
        for _ in range(15):
            with pytest.raises(UsageError, match="transaction mode"):
                Database.resolve(url).connect(own_session=True)
    finally:
        done.set()
        for thread in others:
            thread.join()


@pytest.mark.parametrize("pool_size", [1, 4])
def test_session_mode_does_everything(pooled, empty_db_url, tmp_path, pool_size):
    with Archive(pooled(empty_db_url, "session", pool_size)) as archive:
        archive.ingest(small_dump(tmp_path / "dump"), name="only")
        assert archive.verify().column("verdict") == ["ok"]
        assert archive.prune("only").runs.column("outcome") == ["pruned"]
        archive.delete("only")
        assert len(archive.runs()) == 0


def test_the_schema_is_made_in_transaction_mode_too(pooled, empty_db_url):
    url = pooled(empty_db_url, "transaction")
    before = backend_state(url)
    assert tfarchive("runs", "--format", "json", db=url).json == []
    assert backend_state(url) == before


def test_statement_mode_is_refused(pooled, db_url):
    result = tfarchive("runs", db=pooled(db_url, "statement"))
    assert (result.code, "statement mode" in result.stderr) == (2, True), result
