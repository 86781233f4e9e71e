import os
import pwd
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from archive.db import schema
from archive.db.database import Database
from archive.db.server import PrivateServer
from archive.db.server.download import install
from archive.db.server.programs import find_programs
from archive.db.server.sockets import SOCKET_NAME, short_path, socket_folder
from archive.errors import UnavailableError, UsageError

pytestmark = pytest.mark.slow

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as other users.")

COUNT_RUNS = """
from archive.db.database import Database
print(*Database.resolve().connect().execute("SELECT count(*) FROM run_summary").fetchone())
"""


# As the tests were started, before a fixture chose the programs for them.
HOW_TO_FETCH = {
    name: value
    for name, value in os.environ.items()
    if re.fullmatch(r"TFARCHIVE_(PG_BIN|CONDA_CHANNEL)|SSL_CERT_\w+|\w+_PROXY", name.upper())
}


def client(home, **variables):
    """A process that uses the archive in `home`, with next to nothing in its environment."""
    environment = HOW_TO_FETCH | variables | {"TFARCHIVE_HOME": str(home)}
    return subprocess.Popen(
        [sys.executable, "-c", COUNT_RUNS],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def ask(database, query):
    with database.connect() as connection:
        return connection.execute(query).fetchone()


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """An archive first used by two processes at once, at a long, odd path in a closed folder."""
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    home = closed / 'my runs, 100% "é" $HOME it\'s' / ("long" * 55)
    database = Database.resolve(home=home)
    try:
        clients = [client(home), client(home)]
        assert [process.communicate()[0] for process in clients] == ["0\n", "0\n"]
        assert closed.stat().st_mode & 0o777 == 0o700
        yield database
    finally:
        database.server.stop(immediately=True)
        socket_folder(database.server.data).unlink()
        (home / "reserve").unlink(missing_ok=True)
        short_path(home / "programs" / "postgresql-17", 0).unlink(missing_ok=True)


@pytest.fixture
def open_folder():
    """One that every user may enter, unlike pytest's."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_the_server_is_durable_unicode_and_off_the_network(awkward):
    expected = {
        "fsync": "on",
        "synchronous_commit": "on",
        "full_page_writes": "on",
        "server_encoding": "UTF8",
        "listen_addresses": "",
        "is_superuser": "off",
    }
    assert {name: ask(awkward, f"SHOW {name}")[0] for name in expected} == expected


def test_the_server_finds_its_time_zones(awkward):
    assert ask(awkward, "SELECT ('2026-01-01Z'::timestamptz AT TIME ZONE 'Asia/Tokyo')::text") == (
        "2026-01-01 09:00:00",
    )


def test_variables_meant_for_another_server_are_ignored(awkward, monkeypatch):
    for name, value in {
        "PGHOSTADDR": "not an address",
        "PGPORT": "1",
        "PGUSER": "ann",
        "PGOPTIONS": "-c role=ann",
        "PGCHANNELBINDING": "require",
    }.items():
        monkeypatch.setenv(name, value)
    assert ask(awkward, "SELECT current_user") == ("tfarchive",)


def test_a_commit_survives_a_reboot_that_gives_the_old_pid_to_another_process(awkward):
    server = awkward.server
    ask(awkward, "INSERT INTO runs (name, location) VALUES ('kept', '') RETURNING 1")
    stale = {
        name: (server.data / name).read_text() for name in ("postmaster.pid", f"{SOCKET_NAME}.lock")
    }
    owner = server.data.stat().st_uid
    server.stop(immediately=True)
    socket_folder(server.data).unlink()

    with subprocess.Popen(["sleep", "600"], user=owner) as unrelated:
        try:
            for name, text in stale.items():
                (server.data / name).write_text(f"{unrelated.pid}\n" + text.partition("\n")[2])
                os.chown(server.data / name, owner, -1)
            assert not server.stop()
            assert ask(awkward, "DELETE FROM runs RETURNING name") == ("kept",)
            assert unrelated.poll() is None
        finally:
            unrelated.kill()


def test_a_killed_server_comes_back(awkward):
    with awkward.connect():
        killed = awkward.server.pid()
        os.kill(killed, signal.SIGKILL)
        wait_for(lambda: awkward.server.pid() is None)
        assert ask(awkward, "SELECT 1") == (1,)
    assert awkward.server.pid() not in (None, killed)


def test_the_private_archive_upgrades_itself(awkward):
    with awkward.connect() as connection:
        connection.execute(
            "CREATE OR REPLACE VIEW _definitions AS SELECT 'old' AS digest, '0.0.1' AS release"
        )
    assert ask(awkward, "SELECT digest FROM _definitions") == (schema.expected_schema().digest,)


def test_a_server_that_cannot_start_says_why(awkward):
    settings = awkward.server.data / "postgresql.auto.conf"
    assert awkward.server.stop()
    settings.write_text("shared_buffers = 'plenty'\n")
    try:
        with pytest.raises(
            UnavailableError, match=r"did not start: .* contains errors.*server\.log"
        ):
            awkward.connect()
    finally:
        settings.write_text("")


@pytest.mark.parametrize("initdb_too", [False, True])
def test_a_kill_during_the_first_start_leaves_nothing_in_the_way(private_home, initdb_too):
    def initdb_group():
        # A server that initdb runs by itself writes its pid with a minus sign.
        with suppress(OSError, ValueError):
            pid_file = private_home / "data.unfinished" / "postmaster.pid"
            return os.getpgid(-int(pid_file.read_text().partition("\n")[0]))

    with client(private_home, TFARCHIVE_PG_BIN=str(find_programs(private_home).folder)) as victim:
        group = wait_for(initdb_group)
        victim.kill()
    if initdb_too:
        os.killpg(group, signal.SIGKILL)

    assert not (private_home / "data").exists()
    with Database(PrivateServer(private_home, durable=False)).connect_unchecked() as connection:
        assert connection.info.dbname == "tfarchive"
    assert not (private_home / "data.unfinished").exists()


def as_user(uid, statements, argument):
    """The interpreter may lie in root's home, so all is imported before the user changes."""
    program = (
        "import os, socket, sys, encodings.idna; from pathlib import Path;"
        "from archive.db.database import Database, PrivateServer;"
        f"os.setgroups([]); os.setgid({uid}); os.setuid({uid}); {statements}"
    )
    return subprocess.run([sys.executable, "-c", program, argument], capture_output=True, text=True)


@needs_root
@pytest.mark.parametrize("user", ["root", "daemon"])
def test_a_server_serves_its_own_user_and_no_other(open_folder, user, monkeypatch):
    monkeypatch.setenv("TFARCHIVE_PG_BIN", str(find_programs(open_folder).folder))
    uid = pwd.getpwnam(user).pw_uid
    os.chown(open_folder, uid, -1)
    server = PrivateServer(open_folder)
    start = "Database(PrivateServer(Path(sys.argv[1]), durable=False)).connect_unchecked()"
    knock = "socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    try:
        assert as_user(uid, start, open_folder).stderr == ""
        assert as_user(uid, knock, server.data / SOCKET_NAME).stderr == ""
        stranger = as_user(pwd.getpwnam("nobody").pw_uid, knock, server.data / SOCKET_NAME)
        assert "PermissionError" in stranger.stderr
    finally:
        server.stop(immediately=True)
    if user != "root":
        with pytest.raises(UsageError, match="belongs to another user"):
            server.start()


def test_somebody_elses_folder_named_data_is_left_alone(private_home):
    (private_home / "data").mkdir(parents=True)
    (private_home / "data" / "thesis.tex").write_text("years of work")
    with pytest.raises(UsageError, match="not a PostgreSQL data folder"):
        Database.resolve().connect()
    assert [path.name for path in (private_home / "data").iterdir()] == ["thesis.tex"]
    assert (private_home / "data").stat().st_uid == os.geteuid()


def test_programs_of_another_version_than_the_data_are_refused(private_home, monkeypatch):
    monkeypatch.setenv("TFARCHIVE_PG_BIN", str(find_programs(private_home).folder))
    (private_home / "data").mkdir(parents=True)
    (private_home / "data" / "PG_VERSION").write_text("99\n")
    with pytest.raises(UsageError, match="no PostgreSQL 99"):
        Database.resolve().connect()


def test_a_failed_download_says_what_to_do_instead(tmp_path, monkeypatch):
    monkeypatch.setenv("TFARCHIVE_CONDA_CHANNEL", (tmp_path / "empty mirror").as_uri())
    with pytest.raises(UnavailableError, match=r"could not be fetched \(.+\): install it"):
        install(17, tmp_path / "programs" / "postgresql-17")
    assert [path.name for path in (tmp_path / "programs").iterdir()] == ["install.lock"]


@pytest.mark.skipif(
    os.environ.get("TFARCHIVE_PG_BIN") != "conda-forge" or os.geteuid() == 0,
    reason="It fetches PostgreSQL into an ordinary user's home.",
)
def test_a_kill_during_the_fetch_leaves_nothing_in_the_way(private_home):
    programs = private_home / "programs"
    with client(private_home) as victim:
        wait_for((programs / "postgresql-17" / "downloads" / "packages").exists)
        os.killpg(victim.pid, signal.SIGKILL)

    assert client(private_home).communicate()[0] == "0\n"
    assert sorted(path.name for path in programs.iterdir()) == ["install.lock", "postgresql-17"]
    assert not (programs / "postgresql-17" / "downloads").exists()
