import os
import re
import signal
import subprocess
import sys
import time
from importlib.metadata import version

import pytest

from archive.cli import failures
from archive.cli.app import build_program
from tests.support.cli import tfarchive

PROGRAM = [sys.executable, "-m", "archive"]


def modules_loaded_by(*arguments):
    script = "import sys; from archive.cli.app import run; run(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True
    )
    assert not done.stderr
    return set(done.stdout.decode().splitlines()[-1].split())


def test_help_imports_nothing_slow():
    slow = {"psycopg", "numpy", "sqlalchemy", "alembic", "rich", "google.protobuf", "fastapi"}
    assert not slow & modules_loaded_by("--help")


def test_reading_imports_no_more_than_the_driver(db_url):
    slow = {"numpy", "sqlalchemy", "alembic", "google.protobuf", "fastapi"}
    assert not slow & modules_loaded_by("sql", "SELECT 1", "--db", db_url)


def test_the_version_is_the_distributions():
    assert tfarchive("--version").stdout == f"tfarchive {version('tfarchive')}\n"


def test_the_database_is_named_before_or_after_the_command(db_url, private_home):
    assert tfarchive("--db", db_url, "runs", "--require-db").code == 0
    assert tfarchive("--require-db", "runs", "--db", db_url).code == 0
    for arguments in (["--require-db", "runs"], ["runs", "--require-db"]):
        refused = tfarchive(*arguments)
        assert (refused.code, "forbidden" in refused.stderr) == (2, True)
    assert not private_home.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rnus"], "Did you mean 'runs'"),
        (["show"], "tfarchive show --help"),
        (["runs", "--format", "xml"], "'--format': 'xml' is not"),
        (["runs", "--limit", "-1"], "--limit"),
        (["runs", "--tag", "novalue"], "KEY=VALUE"),
        (["runs", "--since", "tuesday"], "not a date"),
        (["show", "x", "postgresql://me:hunter2@db/x"], "me:***@db"),
        (["sql", "-f", "postgresql://me:hunter2@db/x"], "me:***@db"),
        (["host=db password=hunter2"], "password=***"),
    ],
)
def test_a_mistake_gets_one_line_and_no_password(arguments, message):
    result = tfarchive(*arguments)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "hunter2" not in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_an_absent_server_means_try_again(tmp_path):
    result = tfarchive("runs", db=f"postgresql://me:hunter2@/x?host={tmp_path}")
    assert result.code == 4
    assert "hunter2" not in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_bug_is_neither_a_traceback_nor_a_finding(capsys, monkeypatch):
    monkeypatch.delenv("TFARCHIVE_TRACEBACK", raising=False)
    assert failures.report(KeyError("x")) == 70
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_closed_pipe_is_quiet(db_url):
    command = [*PROGRAM, "sql", "SELECT generate_series(1, 99999)", "--format", "csv"]
    environment = {**os.environ, "TFARCHIVE_DB": db_url, "PYTHONUNBUFFERED": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_the_query_too(db_url, connection):
    sleeping = (
        "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        " AND datname = current_database()"
    )
    command = [*PROGRAM, "sql", "SELECT pg_sleep(60)", "--db", db_url]
    # A job started in the background inherits SIGINT as ignored.
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **restore) as process:
        while not connection.execute(sleeping).fetchone() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"tfarchive: Interrupted.\n", 130)
    assert not connection.execute(sleeping).fetchone()


def test_help_lists_each_command_in_its_section():
    sections = {block.split(":")[0]: block for block in tfarchive("--help").stdout.split("\n\n")}
    assert "\n  ingest " in sections["Add runs"]
    assert "\n  db " in sections["Manage the archive"]
    listed = re.findall(r"^  ([a-z][a-z-]*)  ", "\n".join(sections.values()), re.MULTILINE)
    assert sorted(listed) == sorted(build_program().commands)
