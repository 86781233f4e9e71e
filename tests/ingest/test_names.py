"""A name that is asked for goes to the new run."""

import shutil

import pytest

from archive import UnknownRunError
from archive.ingest import folder as folder_ingest
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump
from tests.support.operation import small_dump
from tests.support.queries import column_of

START = 1_700_000_000
DATED = "pr-7-20231114T221320"


def names(archive):
    return column_of(archive, "SELECT name FROM runs ORDER BY run_id")


@pytest.mark.parametrize("place", ["elsewhere", "beside", "instead"])
def test_check_judges_the_retry(archive, db_url, tmp_path, place):
    first = small_dump(tmp_path / "first")
    archive.ingest(first, name="pr-7", tags={"try": "1"})
    archive.pin("pr-7")
    if place == "instead":
        shutil.rmtree(first)
    retry = Dump(tmp_path / "second" if place == "elsewhere" else first, started=START + 60)
    graph = retry.graph("step")
    retry.op(graph, "Log", "Log")
    retry.trace(graph, "Log", nan=1)
    retry.call(graph, nan=1)

    result = tfarchive("ingest", retry.write(), "--name", "pr-7", db=db_url)

    assert f"pr-7 now names the new run, and the earlier run is {DATED}." in result.stderr
    assert "not applied" not in result.stderr
    assert archive.check("pr-7", DATED).verdict == "fail"
    assert (archive.show(DATED)["is_pinned"], archive.tags(DATED)) == (True, {"try": "1"})
    before = digest(db_url)
    for folder in (first, retry.folder):
        assert archive.ingest(folder, name="pr-7").renamed == []
        for path in folder.iterdir():
            path.touch()
        archive.ingest(folder, name="pr-7")
    assert digest(db_url) == before


@pytest.mark.parametrize("place", ["try1", "try2"], ids=["beside", "elsewhere"])
def test_a_retry_that_a_watcher_archived_first_still_gets_the_name(
    archive, db_url, tmp_path, place
):
    archive.ingest(first := small_dump(tmp_path / "try1"), name="pr-7")
    archive.ingest(retry := small_dump(tmp_path / place, started=START + 60))
    retry_id = archive.show(place)["run_id"]

    result = tfarchive("ingest", retry, "--name", "pr-7", db=db_url)

    assert f"pr-7 now names the new run, and the earlier run is {DATED}." in result.stderr
    assert "not applied" not in result.stderr
    assert (names(archive), archive.show("pr-7")["run_id"]) == ([DATED, "pr-7"], retry_id)
    with pytest.raises(UnknownRunError, match="renamed"):
        archive.show(place)
    for folder in (first, retry):
        assert archive.ingest(folder, name="pr-7").renamed == []
    assert names(archive) == [DATED, "pr-7"]


def test_archived_runs_for_which_the_name_is_a_prefix_take_it_only_from_an_earlier_run(
    archive, tmp_path
):
    archive.ingest(small_dump(tmp_path / "first"), name="pr-7")
    for attempt, started in (("older", START - 60), ("retry", START + 60)):
        for part in "ab":
            small_dump(tmp_path / attempt / part, started=started)
    archive.ingest(tmp_path)

    assert archive.ingest(tmp_path / "older", name="pr-7").renamed == []
    [renamed] = archive.ingest(tmp_path / "retry", name="pr-7").renamed
    assert (renamed.name, renamed.successor_id) == (DATED, None)


def test_of_runs_that_arrive_together_the_newest_gets_the_name(archive, tmp_path):
    for started in (START, START + 60):
        small_dump(tmp_path, started=started)

    report = archive.ingest(tmp_path, name="pr-7")

    assert [run.run for run in report.runs] == names(archive) == [DATED, "pr-7"]
    assert (report.renamed, report.unapplied) == ([], [])


@pytest.mark.parametrize("name", ["pr-7", "x" * 400], ids=["short", "longest"])
def test_an_appended_name_that_is_taken_is_numbered(archive, tmp_path, name):
    for attempt in "abc":
        archive.ingest(small_dump(tmp_path / attempt), name=name)

    dated = f"{name[:370]}-20231114T221320"
    assert names(archive) == [dated, f"{dated}-2", name]


def test_a_name_that_nobody_asked_for_is_not_taken_away(archive, tmp_path):
    for attempt in "ab":
        archive.ingest(small_dump(tmp_path / attempt), default_name="pr-7")

    assert names(archive) == ["pr-7", DATED]


def test_an_ingest_that_was_cut_short_hands_the_name_over_when_repeated(
    archive, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    archive.ingest(small_dump(tmp_path / "a"), name="pr-7")
    with monkeypatch.context() as patch:
        patch.setattr(folder_ingest, "give_to_newest", interrupt)
        with pytest.raises(KeyboardInterrupt):
            archive.ingest(small_dump(tmp_path / "b"), name="pr-7")

    archive.ingest(tmp_path / "b", name="pr-7")

    assert names(archive) == [DATED, "pr-7"]


@pytest.mark.parametrize("holds", ["nothing", "an unfinished dump", "two runs"])
def test_a_retry_without_one_run_leaves_the_name_to_none(archive, db_url, tmp_path, holds):
    archive.ingest(small_dump(tmp_path / "first"), name="pr-7")
    retry = tmp_path / "retry"
    if holds == "nothing":
        retry.mkdir()
    elif holds == "an unfinished dump":
        next(small_dump(retry).glob("*.metadata")).write_bytes(b"")
    elif holds == "two runs":
        small_dump(retry / "a"), small_dump(retry / "b")

    result = tfarchive("ingest", retry, "--name", "pr-7", db=db_url)

    assert f"pr-7 now names no run, and the earlier run is {DATED}." in result.stderr
    with pytest.raises(UnknownRunError, match="renamed"):
        archive.check("pr-7", DATED)


@pytest.mark.parametrize("others", [[], ["empty"]])
def test_a_path_that_does_not_exist_takes_no_name(archive, db_url, tmp_path, others):
    archive.ingest(small_dump(tmp_path / "first"), name="pr-7")
    (tmp_path / "empty").mkdir()
    paths = [tmp_path / name for name in ("mistyped", *others)]

    result = tfarchive("ingest", *paths, "--name", "pr-7", db=db_url)

    assert (result.code, names(archive)) == (2, ["pr-7"])
    assert "now names" not in result.stderr


def unfinished_dump(folder, started):
    """Adds a dump whose metadata file is still empty. Returns what completes it."""
    earlier = set(folder.glob("*"))
    [metadata] = set(small_dump(folder, started=started).glob("*.metadata")) - earlier
    record = metadata.read_bytes()
    metadata.write_bytes(b"")
    return lambda: metadata.write_bytes(record)


@pytest.mark.parametrize("is_first_archived", [True, False])
def test_an_unfinished_retry_beside_the_old_run_takes_the_name(
    archive, db_url, tmp_path, is_first_archived
):
    small_dump(tmp_path, started=START)
    if is_first_archived:
        archive.ingest(tmp_path, name="pr-7")
    finish = unfinished_dump(tmp_path, START + 60)

    result = tfarchive("ingest", tmp_path, "--name", "pr-7", db=db_url)

    assert f"pr-7 now names no run, and the earlier run is {DATED}." in result.stderr
    assert "not applied" not in result.stderr
    with pytest.raises(UnknownRunError, match="renamed"):
        archive.check("pr-7", DATED)
    finish()
    archive.ingest(tmp_path, name="pr-7")
    assert names(archive) == [DATED, "pr-7"]


def test_an_unfinished_dump_takes_no_name_from_a_later_run_or_for_a_watcher(archive, tmp_path):
    unfinished_dump(small_dump(tmp_path, started=START), START - 60)
    for _ in range(2):
        archive.ingest(tmp_path, name="pr-7")
    unfinished_dump(tmp_path, START + 60)
    next(archive.watch(tmp_path, name="pr-7"))

    assert names(archive) == ["pr-7"]


def test_a_run_gets_its_name_back_when_the_unfinished_dump_proves_its_own(archive, tmp_path):
    for host, started in (("chief", START), ("worker", START + 1)):
        Dump(tmp_path, host=host, started=started, run_id="shared").write()
    [metadata] = tmp_path.glob("*worker*.metadata")
    record = metadata.read_bytes()
    metadata.write_bytes(b"")
    archive.ingest(tmp_path, name="pr-7")
    assert names(archive) == [DATED]

    metadata.write_bytes(record)
    archive.ingest(tmp_path, name="pr-7")

    assert names(archive) == ["pr-7"]


def test_workers_hand_names_over_too(archive, tmp_path):
    for attempt in ("first", "retry"):
        small_dump(tmp_path / attempt / "a"), small_dump(tmp_path / attempt / "b")
    archive.ingest(tmp_path / "first", name="pr-7")

    report = archive.ingest(tmp_path / "retry", name="pr-7", jobs=2)

    assert sorted(each.former_name for each in report.renamed) == ["pr-7/a", "pr-7/b"]
    assert archive.show("pr-7/a")["location"] == str(tmp_path / "retry" / "a")


def test_an_export_takes_the_name_that_is_asked_for(archive, tmp_path):
    archive.ingest(small_dump(tmp_path / "retry", started=START + 60))
    archive.export_parquet("retry", output=tmp_path / "exports")
    archive.delete("retry")
    archive.ingest(small_dump(tmp_path / "first"), name="pr-7")

    report = archive.ingest(tmp_path / "exports", name="pr-7", restore=True)

    assert [each.name for each in report.renamed] == [DATED]
    assert names(archive) == [DATED, "pr-7"]
