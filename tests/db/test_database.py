import pickle
import socket
import subprocess
import sys
import traceback

import psycopg
import pytest

from archive.db.database import Database, translated_errors
from archive.db.urls import format_url, parse_url
from archive.errors import UnavailableError, UsageError
from tests.support.postgres import database_name


def test_a_url_comes_before_the_variable_and_that_before_the_private_server(
    monkeypatch, private_home
):
    assert Database.resolve().server.home == private_home
    monkeypatch.setenv("TFARCHIVE_DB", "postgres://from-variable/a")
    assert Database.resolve().display == "postgresql://from-variable/a"
    assert Database.resolve("postgresql+psycopg://given/b").display == "postgresql://given/b"


def test_the_default_home_is_in_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TFARCHIVE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "")
    assert Database.resolve().server.home == tmp_path / ".local/share/tfarchive"
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert Database.resolve().server.home == tmp_path / "data/tfarchive"


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("TFARCHIVE_DB", "", "TFARCHIVE_DB is empty"),
        ("TFARCHIVE_DB", " ", "TFARCHIVE_DB is empty"),
        ("TFARCHIVE_REQUIRE_DB", "1", "forbidden"),
        ("TFARCHIVE_REQUIRE_DB", "yes", "forbidden"),
    ],
)
def test_a_job_that_lost_its_url_does_not_get_the_private_server(
    monkeypatch, variable, value, complaint
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=complaint):
        Database.resolve()


def test_forbidding_the_private_server_still_allows_a_url():
    with pytest.raises(UsageError, match="forbidden"):
        Database.resolve(allow_private=False)
    assert not Database.resolve("postgres://db/a", allow_private=False).is_private


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@db:5433/runs",
        "postgresql://ann:hun%40ter2%2F@db:5433/runs",
        "postgresql://ann:hun?ter2#@db:5433/runs",
        "postgres://ann@db:5433/runs?password=hunter2",
        "postgres://ann@db:5433/runs?sslpassword=hunter2",
        "user=ann password='hun ter2' host=db port=5433 dbname=runs",
    ],
)
def test_a_password_is_used_but_never_shown(url):
    database = pickle.loads(pickle.dumps(Database.resolve(url)))
    assert database.display == "postgresql://ann@db:5433/runs"
    assert "ter2" not in repr(database)
    assert "ter2" in database.conninfo


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hun@ter2@db/runs",
        "postgresql://ann:hun@ter2?x@db/runs",
        "postgresql://ann:hun/ter2@db/runs",
        "postgresql://ann:12/ter2@db/runs",
        "postgresql://ann:hun%ter2@db/runs",
        "postgresql://ann:hunter2/runs",
        "postgresql://db?password=hun@ter2",
        "postgresql://db/runs?password=hun&ter2",
        "mysql://ann:hunter2@db/runs",
        "password=hun ter2",
    ],
)
def test_a_malformed_url_is_refused_without_quoting_it(url):
    with pytest.raises(UsageError, match="not of the form") as refusal:
        Database.resolve(url)
    assert "ter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    "parameters",
    [
        {"host": "/a b/c&d", "port": "5432", "user": "a@b", "dbname": "x/y"},
        {"host": "::1", "port": "5433", "sslmode": "require"},
        {"host": "one,two", "port": "1,2", "options": "-c a=b"},
    ],
)
def test_a_written_url_reads_back_the_same(parameters):
    assert parse_url(format_url(parameters)) == parameters


def test_a_session_is_the_same_whatever_the_environment_says(db_url, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c jit=on -c search_path=public")
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    names = ["search_path", "TimeZone", "client_encoding", "jit", "is_superuser"]
    with Database.resolve(db_url).connect() as connection:
        values = [connection.execute(f"SHOW {name}").fetchone()[0] for name in names]
        assert connection.autocommit
    assert values == ["tfarchive", "UTC", "UTF8", "off", "off"]


def test_a_read_only_connection_cannot_write(db_url):
    with (
        Database.resolve(db_url).connect(read_only=True) as connection,
        pytest.raises(UsageError, match="read-only"),
        translated_errors(),
    ):
        connection.execute("DELETE FROM runs")


def test_connecting_to_a_current_archive_imports_nothing_slow(db_url):
    program = (
        "import sys; from archive.db.database import Database;"
        "Database.resolve(sys.argv[1]).connect().close();"
        "print({'alembic', 'sqlalchemy', 'rattler', 'numpy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program, db_url], text=True) == "set()\n"


def test_a_server_that_is_down_is_worth_a_retry():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        with pytest.raises(UnavailableError, match="refused") as failure:
            Database.resolve(f"postgresql://ann:hunter2@127.0.0.1:{port}/runs").connect()
    assert "hunter2" not in str(failure.value)
    assert "\n" not in str(failure.value)


def test_a_misspelt_database_is_not_worth_a_retry(postgres):
    with pytest.raises(UsageError, match='database "misspelt" does not exist'):
        Database.resolve(postgres.url("misspelt")).connect()


def test_a_session_ended_by_the_server_is_worth_a_retry(connection):
    @translated_errors()
    def run(query):
        connection.execute(query)

    with pytest.raises(psycopg.errors.DivisionByZero):
        run("SELECT 1 / 0")
    with pytest.raises(UnavailableError, match="terminating connection"):
        run("SELECT pg_terminate_backend(pg_backend_pid())")


def test_another_encoding_is_refused(postgres):
    with pytest.raises(UsageError, match="encoding is SQL_ASCII"):
        Database.resolve(postgres.create_empty_database("SQL_ASCII")).connect()


def test_owning_a_ready_made_schema_is_enough(postgres, empty_db_url):
    guest = postgres.create_role()
    database = Database.resolve(postgres.url_as(empty_db_url, guest))
    with pytest.raises(UsageError, match="CREATE SCHEMA tfarchive AUTHORIZATION"):
        database.connect()

    statement = "CREATE SCHEMA tfarchive AUTHORIZATION {}"
    postgres.administer(statement, guest, database=database_name(empty_db_url))
    with database.connect(read_only=True) as connection:
        assert connection.execute("SELECT count(*) FROM run_summary").fetchone() == (0,)
