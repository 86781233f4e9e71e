"""A real Dask cluster on loopback: a scheduler in this process, and two worker processes."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from archive import Archive, UsageError
from archive.db.server import PrivateServer
from archive.db.urls import parse_url
from archive.ingest.progress import Progress
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import dump_file
from tests.support.operation import column, damage, eventually, held_mid_batch, small_dump

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Without the dashboard, the scheduler still serves its health check.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def address(client):
    return client.scheduler.address


def clean_digest(make_database, folder):
    Archive(url := make_database()).ingest(folder)
    return digest(url)


def test_a_run_submitted_twice_is_archived_once(
    address, connection, db_url, make_database, tmp_path
):
    folder = small_dump(tmp_path / "run")
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory'"
    with ThreadPoolExecutor() as threads:
        with held_mid_batch(db_url):
            both = [threads.submit(Archive(db_url).ingest, folder, scheduler=address) for _ in "ab"]
            eventually(
                lambda: len(column(connection, f"{waiting} AND datname = current_database()")) == 2
            )
        reports = [each.result() for each in both]

    assert [report.runs[0].run for report in reports] == ["run", "run"]
    assert digest(db_url) == clean_digest(make_database, folder)


def test_a_worker_that_cannot_see_the_files_says_so_and_shows_no_password(
    archive, client, address, db_url, tmp_path
):
    folder = small_dump(tmp_path / "run")

    class Unmounting(Progress):
        def scanned(self, total_bytes):
            dump_file(folder, "graph_execution_traces").unlink()

    with pytest.raises(UsageError, match=r"does not see .*traces"):
        archive.ingest(folder, scheduler=address, progress=Unmounting())

    transitions = client.cluster.scheduler.transition_log
    told = repr([client.get_worker_logs(), client.get_scheduler_logs(), client.get_events()])
    assert "Compute Failed" in told
    assert "tfarchive_ingest-" in repr(transitions)
    assert parse_url(db_url)["password"] not in told + repr(transitions)


def test_the_private_server_is_used_only_by_workers_that_reach_it(address, private_home, tmp_path):
    server = PrivateServer(private_home, durable=False)
    server.start()

    socket = Path(parse_url(server.url())["host"]) / ".s.PGSQL.5432"

    class Elsewhere(Progress):
        """To a worker on another machine, there is no such socket."""

        def scanned(self, total_bytes):
            socket.rename(socket.with_name("hidden"))

    assert tfarchive("ingest", small_dump(tmp_path / "a"), "--scheduler", address).code == 0
    with pytest.raises(UsageError, match="cannot reach the private server"):
        Archive().ingest(small_dump(tmp_path / "b"), scheduler=address, progress=Elsewhere())


def test_a_worker_killed_mid_batch_leaves_a_clean_archive(
    archive, client, address, db_url, make_database, tmp_path
):
    damage(small_dump(tmp_path / "a"))
    small_dump(tmp_path / "b")
    victim = min(client.run(os.getpid).values())
    with ThreadPoolExecutor() as thread:
        with held_mid_batch(db_url) as held:
            ingest = thread.submit(archive.ingest, tmp_path, scheduler=address)
            eventually(lambda: len(held()) == 2)
            os.kill(victim, signal.SIGKILL)
        report = ingest.result()

    assert [(run.run, run.outcome) for run in report.runs] == [("a", "new"), ("b", "new")]
    assert (report.added["executions"], len(report.problems)) == (5, 1)
    assert digest(db_url) == clean_digest(make_database, tmp_path)


def test_without_dask_the_extra_is_named(db_url, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = tfarchive(
        "ingest", small_dump(tmp_path / "a"), "--scheduler", "inproc://unused", db=db_url
    )
    assert result.code == 2
    assert "pip install distributed" in result.stderr
