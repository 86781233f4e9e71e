"""After any interruption, the same ingest again gives the archive of one clean ingest.

The sweeps try a seeded sample of their points, or all of them with TFARCHIVE_TEST_EXHAUSTIVE=1.
"""

import errno
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from functools import cache
from itertools import count

import psycopg
import pytest

from archive import Archive, UnavailableError
from archive.db.database import Database
from archive.db.server import PrivateServer
from archive.files.listing import InputFile
from archive.ingest.progress import Progress
from archive.ingest.session import Session
from tests.support.digest import digest
from tests.support.dumps import dump_file
from tests.support.samples import copy_of, sample

pytestmark = pytest.mark.slow

IS_EXHAUSTIVE = os.environ.get("TFARCHIVE_TEST_EXHAUSTIVE") == "1"


def points(total, how_many, seed):
    everything = range(total)
    return everything if IS_EXHAUSTIVE else sorted(random.Random(seed).sample(everything, how_many))


def ingest(url, *paths, **options):
    with Archive(url) as archive:
        return archive.ingest(*paths, **options)


@pytest.fixture(scope="module")
def clean(make_database):
    @cache
    def digest_of(*names):
        url = make_database()
        ingest(url, *map(sample, names))
        return digest(url)

    return digest_of


@pytest.fixture
def fresh_urls(make_database, postgres):
    """Gives one empty archive after another, dropping each when the next is asked for."""

    def urls():
        while True:
            url = make_database()
            yield url
            postgres.drop_database(url)

    return urls()


def assert_whole(url, expected):
    assert digest(url) == expected
    with Archive(url) as archive:
        assert archive.verify().is_sound


class Crash(BaseException):
    """Ends an ingest the way that the death of its process would: nothing handles it."""


class Link:
    """Cuts the real socket to the server at the n-th exchange, before or after it takes effect."""

    def __init__(self, monkeypatch):
        self.exchanges = 0
        self.cut_at = None
        self.is_after = False
        wait = psycopg.Connection.wait

        def counted(connection, *arguments, **options):
            self.exchanges += 1
            if self.exchanges - 1 != self.cut_at:
                return wait(connection, *arguments, **options)
            if self.is_after:
                wait(connection, *arguments, **options)
            with socket.socket(fileno=os.dup(connection.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)
            raise Crash

        monkeypatch.setattr(psycopg.Connection, "wait", counted)

    def ingest(self, url, paths, cut_at, is_after=False):
        self.exchanges, self.cut_at, self.is_after = 0, cut_at, is_after
        try:
            # Unwinding meets the dead socket, and that error can take the crash's place.
            with suppress(Crash, UnavailableError):
                ingest(url, *paths, batch_size=60)
        finally:
            self.cut_at = None


def test_a_cut_link_at_any_database_call_loses_and_repeats_nothing(clean, fresh_urls, monkeypatch):
    names = ("mode_full_tensor", "rm_tf2")
    paths, expected, link = list(map(sample, names)), clean(*names), Link(monkeypatch)
    link.ingest(next(fresh_urls), paths, cut_at=None)
    total, chance = link.exchanges, random.Random(1)

    for point in points(total, 6, seed=1):
        url = next(fresh_urls)
        link.ingest(url, paths, point, is_after=point % 2 == 0)
        link.ingest(url, paths, chance.randrange(total - point))
        ingest(url, *paths)
        assert digest(url) == expected, f"cut at exchange {point}"


def test_a_dump_keeps_its_tensorflow_version_if_storing_that_fails_once(clean, db_url, connection):
    connection.execute("ALTER TABLE runs ADD CONSTRAINT once CHECK (tensorflow_version IS NULL)")
    with suppress(psycopg.Error):
        ingest(db_url, sample("mode_full_tensor"))
    connection.execute("ALTER TABLE runs DROP CONSTRAINT once")

    ingest(db_url, sample("mode_full_tensor"))

    assert_whole(db_url, clean("mode_full_tensor"))


def test_a_link_that_is_cut_at_a_savepoint_is_an_outage(db_url):
    def step(connection):
        with connection.transaction():
            if not session.has_retried:
                with socket.socket(fileno=os.dup(connection.fileno())) as link:
                    link.shutdown(socket.SHUT_RDWR)
            with connection.transaction():
                return session.has_retried

    with closing(Session(Database.resolve(db_url), 1, Progress())) as session:
        assert session.attempt(step)


def test_a_commit_whose_answer_is_lost_is_not_applied_twice(clean, db_url, monkeypatch):
    leave = psycopg.Transaction.__exit__
    lost = []

    def commit_unheard(transaction, *failure):
        connection = transaction.connection
        leave(transaction, *failure)
        if not lost and failure[0] is None:
            with suppress(psycopg.Error):
                if connection.execute("SELECT FROM run_totals WHERE graph_traces > 0").rowcount:
                    lost.append(True)
            if lost:
                connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    expected = clean("train_broken")
    monkeypatch.setattr(psycopg.Transaction, "__exit__", commit_unheard)

    ingest(db_url, sample("train_broken"), batch_size=300)

    assert lost
    assert_whole(db_url, expected)


def test_a_failed_read_of_any_file_is_reported_and_heals(clean, fresh_urls, monkeypatch):
    names = ("mode_full_health", "rm_fast")
    paths, expected = list(map(sample, names)), clean(*names)
    reads, failing, real_open = count(), None, InputFile.open

    class Flaky:
        def __init__(self, file):
            self._stream = real_open(file)

        def __getattr__(self, name):
            return getattr(self._stream, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self._stream.close()

        def read(self, *size):
            if next(reads) == failing:
                raise OSError(errno.EIO, "Input/output error")
            return self._stream.read(*size)

    monkeypatch.setattr(InputFile, "open", lambda file: Flaky(file))
    ingest(next(fresh_urls), *paths)

    for point in points(next(reads), 4, seed=2):
        url, reads, failing = next(fresh_urls), count(), point
        assert [each.kind for each in ingest(url, *paths).problems] == ["unreadable"]
        failing = None
        ingest(url, *paths)
        assert digest(url) == expected, f"read {point} failed"


def test_a_cut_at_any_byte_is_no_error_and_the_rest_follows(clean, fresh_urls, tmp_path):
    name = "mode_full_tensor"
    folder, chance = copy_of(name, tmp_path / name), random.Random(3)
    contents = {path: path.read_bytes() for path in sorted(folder.glob("tfdbg_events.*"))}

    for _ in points(40, 3, seed=3):
        url = next(fresh_urls)
        for path, data in contents.items():
            cut = len(data) if path.suffix == ".metadata" else chance.randrange(len(data))
            path.write_bytes(data[:cut])
        assert not ingest(url, folder).problems
        for path, data in contents.items():
            path.write_bytes(data)
        ingest(url, folder)
        assert digest(url) == clean(name)


@pytest.mark.parametrize("name", ["control_flow", "keras_fit", "shared_run_id", "session_v1"])
def test_files_that_grow_unevenly_end_as_one_clean_ingest(clean, db_url, tmp_path, name):
    folder, chance = tmp_path / name, random.Random(4)
    folder.mkdir()
    rest = {folder / each.name: each.read_bytes() for each in sorted(sample(name).glob("tfdbg*"))}
    blocks = [path for path, data in rest.items() for _ in range(len(data) // 4096 + 1)]
    chance.shuffle(blocks)
    # Traces first and graphs last is the order that leaves the most to resolve later.
    if not IS_EXHAUSTIVE:
        order = {".metadata": 0, ".graph_execution_traces": 1, ".graphs": 3}
        blocks.sort(key=lambda path: order.get(path.suffix, 2) + chance.random())
    scans = points(len(blocks), 4, seed=4)

    for number, path in enumerate(blocks):
        with path.open("ab") as file:
            file.write(rest[path][:4096])
        rest[path] = rest[path][4096:]
        if number in scans:
            assert not ingest(db_url, folder).problems
    ingest(db_url, folder)

    assert_whole(db_url, clean(name))


@pytest.mark.parametrize(
    ("batch_size", "names"),
    [(1, ("ring_flushed", "rm_fast")), (7, ("dtypes_full_tensor", "parallel_session", "killed"))],
)
def test_batch_size_is_invisible(clean, db_url, batch_size, names):
    ingest(db_url, *map(sample, names), batch_size=batch_size)

    assert digest(db_url) == clean(*names)


def wait_for(connection, query):
    deadline = time.monotonic() + 45
    while not (found := connection.execute(query).fetchone()):
        assert time.monotonic() < deadline, f"never true: {query}"
        time.sleep(0.01)
    return found


WAITING = (
    "SELECT pid FROM pg_stat_activity"
    " WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.fixture
def stalled(tmp_path):
    """Starts a real ingest process, and holds it up at a write to `table` in a batch of traces."""
    started = []

    def start(url, table):
        folder = copy_of("train_broken", tmp_path / "train_broken")
        traces = dump_file(folder, "graph_execution_traces")
        data = traces.read_bytes()
        traces.write_bytes(data[:50_000])
        ingest(url, folder)
        traces.write_bytes(data)
        blocker = psycopg.connect(url)
        blocker.execute(f"LOCK tfarchive.{table} IN SHARE MODE")
        command = [sys.executable, "-m", "archive", "ingest", str(folder), "--db", url]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        started.append((process, blocker))
        with psycopg.connect(url, autocommit=True) as watcher:
            (backend,) = wait_for(watcher, WAITING)
        return folder, process, blocker, backend

    yield start
    for process, blocker in started:
        process.kill()
        process.wait()
        blocker.close()


@pytest.mark.parametrize(
    "table",
    ["tensors", "run_totals", "caveats"],
    ids=["in COPY", "just before commit", "just after commit"],
)
def test_a_killed_ingest_leaves_what_the_next_completes(clean, db_url, stalled, table):
    folder, process, blocker, _ = stalled(db_url, table)
    with Archive(db_url) as reader:
        [seen] = reader.sql("SELECT tensors, (SELECT count(*) FROM tensors) AS n FROM run_totals")
        assert seen["tensors"] == seen["n"]

    process.kill()
    process.wait()
    blocker.close()
    ingest(db_url, folder)

    assert_whole(db_url, clean("train_broken"))


def test_a_server_that_stops_at_once_loses_only_the_open_batch(clean, private_home, stalled):
    server = PrivateServer(private_home)
    with Archive(home=private_home) as archive:
        archive.runs()
    try:
        folder, process, _, _ = stalled(server.url(), "run_totals")
        process.send_signal(signal.SIGSTOP)
        server.stop(immediately=True)
        process.kill()
        server.start()
        ingest(server.url(), folder)
        assert digest(server.url()) == clean("train_broken")
    finally:
        server.stop(immediately=True)


def test_a_stale_writer_adds_nothing_when_it_wakes(clean, db_url, connection, stalled):
    folder, process, blocker, backend = stalled(db_url, "run_totals")
    process.send_signal(signal.SIGSTOP)
    connection.execute("SELECT pg_terminate_backend(%s::int)", [backend])
    blocker.close()
    ingest(db_url, folder)

    process.send_signal(signal.SIGCONT)

    assert process.wait(timeout=120) == 0
    assert_whole(db_url, clean("train_broken"))


def test_deleting_a_run_in_mid_ingest_leaves_nothing_of_it(db_url, connection, stalled):
    folder, process, blocker, _ = stalled(db_url, "run_totals")
    with Archive(db_url) as archive:
        deleting = threading.Thread(target=archive.delete, args=["train_broken"])
        deleting.start()
        wait_for(connection, f"{WAITING} OFFSET 1")
        blocker.close()
        deleting.join()

    assert process.wait(timeout=120) == 0
    assert not ingest(db_url, folder).runs
    assert {table for table, (rows, _) in digest(db_url).items() if rows} == {"run_identities"}


def test_two_ingests_at_once_both_succeed_and_readers_see_whole_batches(clean, db_url, connection):
    names = ("damaged_crc", "reused_root", "rm_session", "train_broken")
    command = [sys.executable, "-m", "archive", "ingest", "--db", db_url, "--batch-size", "200"]
    command += [str(sample(name)) for name in names]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    counts = (
        "SELECT (SELECT count(*) FROM tensors), (SELECT coalesce(sum(tensors), 0) FROM run_totals),"
        " (SELECT coalesce(sum(tensor_count), 0) FROM outputs)"
    )

    while any(process.poll() is None for process in processes):
        assert len(set(connection.execute(counts).fetchone())) == 1
        time.sleep(0.02)

    # The damage is news to one of them only.
    assert sorted(process.returncode for process in processes) == [0, 1]
    assert_whole(db_url, clean(*names))
