import pytest

from archive import Archive, UsageError
from archive.db.server import PrivateServer
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import dump_file
from tests.support.operation import damage, eventually, held_mid_batch, small_dump

pytestmark = pytest.mark.slow

WATCH = ("ingest", "--watch", "--interval", "0.05")


def test_a_watcher_outlasts_a_missing_path_and_a_restart_and_says_each_thing_once(
    private_home, make_database, start, tmp_path
):
    server = PrivateServer(private_home, durable=False)
    server.start()
    logs, archive = tmp_path / "logs", Archive(server.url())
    watcher = start(*WATCH, logs, "--db", server.url(), "--log-format", "json", "--retries", 0)

    def polls_again(outcome):
        def repeated():
            last = archive.status().last
            return last and last["outcome"] == outcome and last["repeats"] >= 3

        eventually(repeated)

    polls_again("waiting")
    damage(small_dump(tmp_path / "staged" / "first")).parent.rename(logs)
    polls_again("ok")
    archive.close()
    server.stop(immediately=True)
    eventually(lambda: watcher.events("failed"))
    small_dump(tmp_path / "second").rename(logs / "second")
    server.start()
    eventually(lambda: watcher.events("recovered"))
    polls_again("ok")

    assert watcher.terminate() == 0
    said = [(each["event"], each["message"]) for each in watcher.events()]
    assert len(said) == len(set(said))
    assert [event for event, _ in said if event not in ("failed", "note")] == [
        *("watching", "waiting", "done", "new", "problem", "new", "recovered", "stopped")
    ]
    Archive(clean := make_database()).ingest(logs)
    assert digest(server.url()) == digest(clean)


def test_sigterm_stops_a_watcher_in_the_middle_of_a_query(archive, db_url, start, tmp_path):
    folder = small_dump(tmp_path / "run")
    with held_mid_batch(db_url) as held:
        watcher = start(*WATCH, folder, "--db", db_url)
        eventually(held)
        assert watcher.terminate() == 0

    assert [line.split()[1:3] for line in watcher.stderr.splitlines()] == [
        ["INFO", "watching:"],
        ["INFO", "stopped:"],
    ]
    assert archive.ingests().column("outcome") == ["stopped"]
    assert archive.ingest(folder).added["graph_traces"] == 3


def test_each_poll_adds_what_a_run_has_gained(archive, tmp_path):
    traces = dump_file(small_dump(tmp_path / "run"), "graph_execution_traces")
    whole = traces.read_bytes()
    polls = archive.watch(tmp_path, interval=0.001)
    gains = []
    for size in (len(whole) // 2, len(whole) // 2, len(whole)):
        traces.write_bytes(whole[:size])
        gains.append(next(polls).added["graph_traces"])
    assert gains == [1, 0, 2]


def test_a_watcher_without_input_fails_only_a_strict_status(archive, db_url, tmp_path):
    next(archive.watch(tmp_path))
    assert [tfarchive("status", *flag, db=db_url).code for flag in ([], ["--strict"])] == [0, 1]


def test_a_watcher_that_could_never_work_fails_at_once(postgres, tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        next(Archive(postgres.url("misspelt")).watch(tmp_path))


@pytest.mark.parametrize(
    "flags",
    [
        ["--interval", "5"],
        ["--watch", "--interval", "0"],
        ["--watch", "--interval", "soon"],
        ["--watch", "--restore"],
        ["--watch", "--format", "csv"],
        ["--jobs", "2", "--scheduler", "inproc://unused"],
        [""],
    ],
    ids=" ".join,
)
def test_options_that_make_no_sense_are_refused_before_any_work(flags, private_home, tmp_path):
    assert tfarchive("ingest", tmp_path, *flags).code == 2
    assert not private_home.exists()
