import subprocess
import sys

import psycopg
import pytest

from archive.db.server.programs import find_programs
from archive.db.urls import parse_url
from tests.support.cli import tfarchive

pytestmark = pytest.mark.slow


def status(db=None):
    return tfarchive("db", "status", "--format", "json", db=db).json[0]


def shell(*arguments):
    program = [sys.executable, "-c", "from archive.cli import main; main()"]
    return subprocess.check_output([*program, "db", "shell", *arguments], text=True)


def test_the_private_server_starts_only_when_it_is_needed(private_home):
    assert status()["server"] == "not created"
    assert tfarchive("db", "stop").code == 0
    assert not private_home.exists()

    url = tfarchive("db", "url").stdout.strip()
    psql = find_programs(private_home).folder / "psql"
    count = ["-XAtc", "SELECT count(*) FROM run_summary"]
    assert subprocess.check_output([psql, url, *count], text=True) == "0\n"
    assert (status()["server"], status()["schema"]) == ("running", "current")

    assert "Stopped" in tfarchive("db", "stop").stderr
    assert status()["server"] == "stopped"
    assert shell("--", *count) == "0\n"


def test_a_shared_url_finds_the_views_and_holds_no_password(db_url, private_home, monkeypatch):
    password = parse_url(db_url)["password"]
    url = tfarchive("db", "url", db=db_url).stdout.strip()
    assert password not in url + tfarchive("db", "status", db=db_url).stdout
    with psycopg.connect(url, password=password) as connection:
        assert connection.execute("SELECT count(*) FROM run_summary").fetchone() == (0,)

    monkeypatch.setenv("PATH", str(find_programs(private_home).folder))
    assert shell("--db", db_url, "--", "-XAtc", "SELECT count(*) FROM run_summary") == "0\n"


def test_status_changes_nothing_and_upgrade_sets_up(empty_db_url):
    assert [status(empty_db_url)["schema"] for _ in range(2)] == ["empty", "empty"]
    assert "Created" in tfarchive("db", "upgrade", db=empty_db_url).stdout
    assert "Nothing to upgrade" in tfarchive("db", "upgrade", db=empty_db_url).stdout


def test_an_older_shared_archive_waits_for_the_upgrade_command(postgres, db_url, connection):
    role = postgres.create_role()
    connection.execute(
        "CREATE OR REPLACE VIEW _definitions AS SELECT 'old' AS digest, '0.0.1' AS release"
    )
    refused = tfarchive("db", "grant-read", role, db=db_url)
    assert (refused.code, status(db_url)["schema"]) == (2, "older")
    assert "tfarchive db upgrade" in refused.stderr

    assert "Upgraded" in tfarchive("db", "upgrade", db=db_url).stdout
    assert tfarchive("db", "grant-read", role, db=db_url).code == 0
    assert status(postgres.url_as(db_url, role))["readers"] == [role]

    connection.execute(f"REVOKE USAGE ON SCHEMA tfarchive FROM {role}")
    assert status(db_url)["readers"] == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["db", "url", "--require-db"], "private server is forbidden"),
        (["db", "url", "--db", ""], "is empty"),
        (["db", "grant-read", "ann"], "No other user can reach"),
        (
            ["db", "stop", "--db", "postgres://ann:hunter2@db/runs"],
            "postgresql://ann@db/runs is not",
        ),
    ],
)
def test_a_mistake_gets_one_sentence_and_starts_no_server(arguments, complaint, private_home):
    result = tfarchive(*arguments)
    assert (result.code, result.stderr.count("\n")) == (2, 1)
    assert complaint in result.stderr
    assert not private_home.exists()
