"""The private server on a small disk of its own."""

import shutil
import subprocess
from contextlib import closing, suppress

import pytest

from archive import Archive
from archive.db.client import Client
from archive.db.database import Database
from archive.db.partitions import ensure_partitions
from archive.db.server import PrivateServer
from archive.errors import UnavailableError
from tests.support.cli import tfarchive
from tests.support.operation import small_dump
from tests.support.runs import add_run

pytestmark = pytest.mark.slow

MB = 1 << 20
ROWS = 100_000


@pytest.fixture
def resize_disk(tmp_path):
    """Mounts a small disk at tmp_path, and gives a function that changes its size."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("This user cannot mount a small disk.")
    yield lambda size: subprocess.check_call(["mount", "-o", f"remount,size={size}", tmp_path])
    subprocess.check_call(["umount", "--lazy", tmp_path])


def test_a_disk_too_small_to_begin_on_is_reported(tmp_path, resize_disk):
    database = Database(PrivateServer(tmp_path / "home", durable=False))
    try:
        with pytest.raises(UnavailableError, match="No space left on device"):
            database.connect_unchecked()

        resize_disk("200m")
        database.connect_unchecked().close()
    finally:
        database.server.stop(immediately=True)


@pytest.fixture
def server(tmp_path, resize_disk, monkeypatch):
    """With the runs `old` and `new`. The rows of `old` come first, so cutting off gains nothing."""
    resize_disk("160m")
    server = PrivateServer(tmp_path / "home")
    monkeypatch.setenv("TFARCHIVE_HOME", str(server.home))
    try:
        with Database(server).connect() as connection:
            for name in ("old", "new"):
                add_run(connection, name)
            for (run_id,) in connection.execute("SELECT run_id FROM runs ORDER BY 1").fetchall():
                ensure_partitions(connection, run_id)
                connection.execute(
                    "INSERT INTO tensors (run_id, output_id, seq, step, wall_time)"
                    " SELECT %s, 0, n, n, n FROM generate_series(1, %s) AS n",
                    [run_id, ROWS],
                )
        yield server
    finally:
        server.stop(immediately=True)


def fill(server):
    with suppress(OSError), (server.home.parent / "other files").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(MB))


def ask(query):
    with Archive() as archive:
        return archive.sql(query).tuples


def keep_running(server):
    fill(server)
    for cache in server.data.rglob("pg_internal.init"):  # As after any change to the catalog.
        cache.unlink()
    fill(server)


def crash_on_the_log(server):
    database = Database(server)
    with database.connect() as connection:
        fill(server)
        with pytest.raises(UnavailableError, match="is full"), database.naming_a_full_disk():
            connection.execute("DELETE FROM tensors")
        assert connection.closed


def stop(server):
    server.stop()
    fill(server)


@pytest.mark.parametrize(
    ("mishap", "command"),
    [
        (keep_running, ["delete", "old", "--yes"]),
        (crash_on_the_log, ["prune", "old"]),
        (stop, ["delete", "old", "--yes"]),
    ],
)
def test_on_a_full_disk_runs_can_be_read_and_removed(server, mishap, command):
    size = "SELECT pg_relation_size('tensors_p0')"
    [(before,)] = ask(size)
    mishap(server)
    assert ask("SELECT count(*) FROM tensors") == [(2 * ROWS,)]

    fill(server)
    assert "full; make room" in tfarchive("db", "status").stdout
    fill(server)
    assert tfarchive(*command).code == 0
    assert ask(
        "SELECT name, count(*), sum(seq) FROM tensors JOIN runs USING (run_id) GROUP BY 1"
    ) == [("new", ROWS, ROWS * (ROWS + 1) // 2)]
    assert ask(size)[0][0] < 0.6 * before
    assert server.disk.free_bytes() > 0.25 * before
    assert (server.home / "reserve").stat().st_size >= 16 * MB
    assert ask("SHOW max_wal_size") == [("2GB",)]


def test_removing_does_not_use_a_connection_from_before_a_crash(server):
    with closing(Client(Database(server))) as db:
        db.value("SELECT 1")
        server.stop(immediately=True)
        fill(server)
        with db.making_room() as connection:
            assert connection.execute("DELETE FROM runs WHERE name = 'old'").rowcount == 1


def test_an_ingest_is_refused_until_there_is_room(server, tmp_path_factory):
    dump = small_dump(tmp_path_factory.mktemp("logs") / "nightly", steps=50)
    server.stop()
    with server.making_room():  # So that the server has no log left to give up.
        pass
    fill(server)
    refused = tfarchive("ingest", dump, "--retries", 0)
    assert (refused.code, "is full: make room" in refused.stderr) == (4, True)

    assert tfarchive("prune", "old", "new").code == 0
    assert tfarchive("ingest", dump).code == 0
    assert tfarchive("verify", "nightly").code == 0
    assert ask("SELECT count(*) FROM executions") == [(50,)]


def test_without_a_reserve_the_cause_is_named_and_nothing_is_lost(server):
    server.stop()
    (server.home / "reserve").unlink()
    fill(server)
    result = tfarchive("runs")
    assert (result.code, "is full" in result.stderr) == (4, True)

    (server.home.parent / "other files").unlink()
    assert ask("SELECT count(*) FROM tensors") == [(2 * ROWS,)]
