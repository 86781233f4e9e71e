"""Files that the ingesting user may not read."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from archive import Archive
from archive.db.database import Database
from tests.support.digest import digest
from tests.support.dumps import Dump
from tests.support.queries import rows_of

NOBODY = 65534


@pytest.fixture
def logs():
    """Every user may enter it, unlike pytest's folders."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@contextmanager
def acting_as(uid):
    before = os.geteuid()
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(before)


@contextmanager
def without_privileges():
    """Root reads anything, so it is root only while it connects."""
    if os.geteuid() != 0:
        yield
        return
    connect = Database.connect

    def connect_as_root(*arguments, **options):
        with acting_as(0):
            return connect(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, acting_as(NOBODY):
        patch.setattr(Database, "connect", connect_as_root)
        yield


def dump_in(folder, *, nan=0, **options):
    dump = Dump(folder, **options)
    graph = dump.graph("step")
    dump.op(graph, "Log", "Log")
    dump.trace(graph, "Log", nan=nan)
    dump.call(graph)
    for path in (dump.write(), *folder.iterdir()):
        path.chmod(0o755)
    return dump


def test_what_may_not_be_read_is_reported_once_hides_no_fault_and_heals(
    archive, db_url, make_database, logs
):
    dump_in(logs / "open")
    dump_in(logs / "workers", run_id="shared", host="a")
    late_worker = dump_in(logs / "workers", run_id="shared", host="b", started=1_700_000_001, nan=1)
    closed = [
        late_worker.path("metadata"),
        dump_in(logs / "traces", nan=1).path("graph_execution_traces"),
        dump_in(logs / "folder").folder,
    ]
    # This also imports all that an ingest needs, from wherever Python is installed.
    with Archive(clean_url := make_database()) as clean:
        clean.ingest(logs)
    for path in closed:
        path.chmod(0)

    with without_privileges():
        first, second = archive.ingest(logs), archive.ingest(logs)

    assert sorted((each.file, each.kind) for each in first.problems) == [
        (str(path), "unreadable") for path in sorted(closed)
    ]
    assert (second.problems, second.known_problems) == ([], 3)
    assert rows_of(archive, "SELECT run, health FROM run_summary ORDER BY run") == [
        ("open", "finite"),
        ("traces", "unknown"),
        ("workers", "unknown"),
    ]
    for path in closed:
        path.chmod(0o755)
    archive.ingest(logs)
    assert digest(db_url) == digest(clean_url)
