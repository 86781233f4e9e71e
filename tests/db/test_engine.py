"""`Archive.engine`, as pandas and SQLAlchemy's users use it."""

import subprocess
import sys

import pandas as pd
import pytest
import sqlalchemy as sa

from archive import Archive, UsageError, metadata
from archive.db.urls import parse_url
from tests.db.test_poolers import backend_state
from tests.support.runs import add_run
from tests.support.samples import sample

RUN = "mode_full_health"


@pytest.fixture(params=["private server", "URL", "pooler"])
def filled(request):
    if request.param == "private server":
        with Archive() as archive:
            archive.ingest(sample(RUN))
            yield archive
        return
    url = request.getfixturevalue("samples_url")
    if request.param == "pooler":
        url = request.getfixturevalue("pooled")(url, "transaction")
    with Archive(url) as archive:
        yield archive


def test_pandas_reads_sql_tables_and_core_queries(filled):
    engine, count = filled.engine, len(filled.tensors(RUN))
    runs, tensors = (filled.metadata.tables[f"tfarchive.{name}"] for name in ("runs", "tensors"))
    health = sa.Table("tensor_health", sa.MetaData(), autoload_with=engine)
    joined = sa.select(tensors).join(runs, runs.c.run_id == tensors.c.run_id)
    assert count
    assert filled.metadata is metadata

    for query in (
        f"SELECT * FROM tensor_health WHERE run = '{RUN}'",
        joined.where(runs.c.name == RUN),
        sa.select(health).where(health.c.run == RUN),
        sa.select(health).where(health.c.run == RUN).execution_options(stream_results=True),
    ):
        assert len(pd.read_sql(query, engine)) == count
    assert RUN in set(pd.read_sql_table("runs", engine)["name"])
    assert RUN in set(pd.read_sql_table("run_summary", engine)["run"])


@pytest.mark.parametrize("is_pooled", [False, True])
def test_transactions_are_sqlalchemys_own(db_url, connection, pooled, is_pooled):
    add_run(connection, "kept")
    url = pooled(db_url, "transaction") if is_pooled else db_url
    before = backend_state(url)[1:]
    with Archive(url) as archive:
        with archive.engine.connect() as undone:
            undone.execute(sa.text("UPDATE runs SET name = 'lost'"))
        with archive.engine.begin() as committed:
            committed.execute(sa.text("UPDATE runs SET name = name || '!'"))
        assert archive.runs().column("run") == ["kept!"]
    with Archive(url, read_only=True) as archive:
        for engine in (
            archive.engine,
            archive.engine.execution_options(isolation_level="AUTOCOMMIT"),
        ):
            with pytest.raises(sa.exc.DBAPIError, match="read-only"), engine.begin() as refused:
                refused.execute(sa.text("DELETE FROM runs"))
    assert backend_state(url)[1:] == before


def test_the_engine_outlives_its_connections(archive, connection):
    def backend():
        return int(pd.read_sql("SELECT pg_backend_pid() AS pid", archive.engine)["pid"][0])

    first = backend()
    assert backend() == first
    connection.execute("SELECT pg_terminate_backend(%s, 10000)", [first])
    assert backend() != first
    archive.close()
    assert archive.engine.pool.checkedin() == 0
    assert backend()


def test_the_engine_shows_no_password(db_url, connection):
    with Archive(db_url) as archive:
        shown = repr(archive.engine) + archive.engine.url.render_as_string(hide_password=False)
    assert parse_url(db_url)["password"] not in shown
    with pytest.raises(UsageError, match="by its address"):
        Archive.using(connection).engine.connect()


@pytest.mark.parametrize("command", [["runs"], ["show", "train_broken"], ["why", "train_broken"]])
def test_reading_commands_do_not_import_sqlalchemy(samples_url, command):
    program = [sys.executable, "-X", "importtime", "-c", "from archive.cli import main; main()"]
    done = subprocess.run([*program, *command, "--db", samples_url], capture_output=True, text=True)
    assert (done.returncode in (0, 1), bool(done.stdout)) == (True, True)
    assert "psycopg" in done.stderr
    assert "sqlalchemy" not in done.stderr
