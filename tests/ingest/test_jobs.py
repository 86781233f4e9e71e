import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from archive import Archive, UnavailableError
from archive.ingest.progress import Progress
from tests.support.digest import digest
from tests.support.operation import column, damage, eventually, held_mid_batch, small_dump
from tests.support.samples import sample

pytestmark = pytest.mark.slow


class Recorder(Progress):
    def __init__(self):
        self.total = self.done = 0
        self.retries = []

    def scanned(self, total_bytes):
        self.total = total_bytes

    def advanced(self, byte_count):
        self.done += byte_count

    def retrying(self, reason):
        self.retries.append(reason)


def test_several_processes_give_the_names_and_rows_of_one(archive, db_url, make_database, tmp_path):
    # Each later copy is the larger, and so would be the first to start.
    shutil.copytree(small_dump(tmp_path / "a"), tmp_path / "b")
    small_dump(tmp_path / "b", steps=50, started=1_700_000_100)
    for name, encoding in (("c", "pb"), ("d", "pbtxt")):
        (tmp_path / name).mkdir()
        shutil.copy(sample("rm_session") / f"run_metadata.{encoding}", tmp_path / name)
    progress = Recorder()

    report = archive.ingest(tmp_path, jobs=2, path_tags="{folder}", progress=progress)

    alone = Archive(clean := make_database()).ingest(tmp_path, path_tags="{folder}")
    assert [(run.run, run.outcome) for run in report.runs] == [(name, "new") for name in "abc"]
    assert report.added == alone.added
    assert digest(db_url) == digest(clean)
    assert progress.done == progress.total > 0


@pytest.mark.parametrize("retries", [0, 1])
def test_a_killed_worker_leaves_a_clean_archive(retries, archive, db_url, make_database, tmp_path):
    damage(small_dump(tmp_path / "a"))
    small_dump(tmp_path / "b")
    progress, others = Recorder(), set(multiprocessing.active_children())
    with ThreadPoolExecutor() as thread:
        with held_mid_batch(db_url) as held:
            ingest = thread.submit(
                archive.ingest, tmp_path, jobs=2, retries=retries, progress=progress
            )
            eventually(lambda: len(held()) == 2)
            (set(multiprocessing.active_children()) - others).pop().kill()
        if retries:
            report = ingest.result()
            assert [run.outcome for run in report.runs] == ["new", "new"]
        else:
            with pytest.raises(UnavailableError, match="A worker process died"):
                ingest.result()
            report = archive.ingest(tmp_path)

    assert (len(report.problems), len(progress.retries)) == (1, retries)
    assert set(multiprocessing.active_children()) == others
    Archive(clean := make_database()).ingest(tmp_path)
    assert digest(db_url) == digest(clean)


def test_workers_do_not_outlive_a_killed_ingest(connection, db_url, start, tmp_path):
    small_dump(tmp_path / "a")
    small_dump(tmp_path / "b")
    connection.execute(
        f"ALTER DATABASE {connection.info.dbname} SET client_connection_check_interval = 50"
    )
    with held_mid_batch(db_url) as held:
        command = start("ingest", tmp_path, "--jobs", 2, "--db", db_url)
        eventually(lambda: len(held()) == 2)
        command.kill()
        eventually(lambda: not held())
    assert column(connection, "SELECT graph_traces FROM run_summary") == [0, 0]
