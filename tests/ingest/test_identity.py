"""A run is known by its content, and named after its folder."""

import os
import shutil

import pytest

from archive.formats.protobuf.messages import Event, RunMetadata
from archive.ingest.log_folders import log_folder
from archive.ingest.naming import name_folders
from tests.support.digest import digest
from tests.support.dumps import Dump, dump_file, framed, record_offsets
from tests.support.queries import column_of, rows_of
from tests.support.samples import copy_of, sample

TRACES = "graph_execution_traces"


def outcomes(report):
    return [(run.run, run.outcome.value) for run in report.runs]


def small_dump(folder, steps=2, **options):
    dump = Dump(folder, **options)
    graph = dump.graph("step")
    dump.op(graph, "Log", "Log")
    for _ in range(steps):
        dump.trace(graph, "Log")
        dump.call(graph)
    dump.write()
    return dump


def run_metadata(started):
    node = {"node_name": "op", "all_start_micros": int(started * 1e6), "all_end_rel_micros": 5}
    stats = {"dev_stats": [{"device": "/device:CPU:0", "node_stats": [node]}]}
    return RunMetadata(step_stats=stats).SerializeToString()


def write_events(path, started, profile_times):
    events = [Event(wall_time=started, file_version=b"brain.Event:2")]
    for step, time in enumerate(profile_times):
        tagged = {"tag": b"step", "run_metadata": run_metadata(time)}
        events.append(Event(wall_time=time, step=step, tagged_run_metadata=tagged))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(framed(event.SerializeToString()) for event in events))


@pytest.mark.parametrize("name", ["shared_run_id", "rm_session", "profiler_fast"])
def test_a_moved_or_copied_run_adds_nothing_and_keeps_its_name(archive, db_url, tmp_path, name):
    archive.ingest(copy_of(name, tmp_path / "first"))
    before = digest(db_url)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (tmp_path / "first").rename(tmp_path / "moved")

    report = archive.ingest(tmp_path, name="other")

    assert not report.problems
    assert all(run.startswith("first") and it == "unchanged" for run, it in outcomes(report))
    assert digest(db_url) == before


def test_a_dump_whose_files_were_renamed_adds_nothing(archive, db_url, tmp_path):
    dump = small_dump(tmp_path / "run")
    archive.ingest(dump.folder)
    before = digest(db_url)
    for path in dump.folder.iterdir():
        path.rename(path.with_stem("best"))

    assert outcomes(archive.ingest(dump.folder)) == [("run", "unchanged")]
    assert digest(db_url) == before


def test_a_new_dump_at_an_old_path_is_a_new_run(archive, tmp_path):
    archive.ingest(small_dump(tmp_path / "run").folder)

    report = archive.ingest(small_dump(tmp_path / "run", steps=3).folder)

    assert outcomes(report) == [("run-20231114T221320", "new")]
    assert column_of(archive, "SELECT graph_traces FROM run_summary ORDER BY run") == [2, 3]


def test_runs_with_identical_source_stay_apart_and_one_outlives_the_other(archive, tmp_path):
    for name, steps in (("first", 2), ("second", 3)):
        small_dump(tmp_path / name, steps=steps)
    archive.ingest(tmp_path)
    assert column_of(archive, "SELECT graph_traces FROM run_summary ORDER BY run") == [2, 3]
    texts = "SELECT count(*) FROM source_texts"
    stacks = "SELECT run, code FROM op_stacks WHERE run = 'second' ORDER BY code"
    shared, before = column_of(archive, texts), rows_of(archive, stacks)

    archive.delete("first")

    assert shared == column_of(archive, texts) == [1]
    assert rows_of(archive, stacks) == before
    assert any(code for _, code in before)


def test_workers_that_start_in_one_second_are_both_kept(archive, tmp_path):
    small_dump(tmp_path / "run", steps=2, run_id="shared", host="a")
    small_dump(tmp_path / "run", steps=3, run_id="shared", host="b")

    assert not archive.ingest(tmp_path).problems
    assert rows_of(archive, "SELECT run, graph_traces FROM run_summary") == [("run", 5)]


def test_sets_without_a_run_id_are_runs_of_their_own(archive, tmp_path):
    for host in "ab":
        small_dump(tmp_path / "run", run_id="", host=host)

    assert len(archive.ingest(tmp_path).runs) == 2


def test_a_dump_waits_for_its_metadata(archive, tmp_path):
    dump = small_dump(tmp_path / "run")
    dump.path("metadata").write_bytes(b"")
    report = archive.ingest(dump.folder)
    assert (report.runs, report.problems) == ([], [])
    assert report.waiting == [str(dump.path("metadata"))]

    assert outcomes(archive.ingest(dump.write())) == [("run", "new")]


def test_one_file_of_a_dump_stands_for_its_whole_set(archive):
    [first, _] = sorted(sample("reused_root").glob("*.graphs"))

    archive.ingest(first)

    assert rows_of(archive, "SELECT executions, graph_traces FROM run_summary") == [(2, 2)]


@pytest.mark.parametrize("kind", ["shrunk", "rewritten"])
def test_a_changed_file_is_refused_once_and_the_archive_stays(archive, tmp_path, kind):
    folder = copy_of("mode_full_health", tmp_path / "run")
    archive.ingest(folder)
    traces = dump_file(folder, TRACES)
    data = traces.read_bytes()
    last = record_offsets(data)[-2]
    traces.write_bytes(data[:last] + (b"" if kind == "shrunk" else data))

    assert [problem.kind for problem in archive.ingest(folder).problems] == [kind]
    os.utime(traces)
    assert archive.ingest(folder).problems == []
    assert rows_of(archive, "SELECT graph_traces, problems FROM run_summary") == [(9, 1)]

    traces.write_bytes(data)
    archive.ingest(folder)
    assert rows_of(archive, "SELECT graph_traces, problems FROM run_summary") == [(9, 0)]


def test_an_earlier_copy_of_a_grown_dump_is_no_problem(archive, tmp_path):
    archive.ingest(sample("mode_full_health"))
    snapshot = copy_of("mode_full_health", tmp_path / "snapshot")
    os.truncate(dump_file(snapshot, TRACES), 500)

    report = archive.ingest(snapshot)

    assert (outcomes(report), report.problems) == ([("mode_full_health", "unchanged")], [])


@pytest.mark.parametrize("name", ["mode_full_health", "rm_session"])
def test_a_deleted_run_returns_only_when_asked_for(archive, name):
    runs = archive.ingest(sample(name)).runs
    for run in runs:
        archive.delete(run.run)

    for _ in range(2):
        report = archive.ingest(sample(name))
        assert (report.runs, report.deleted) == ([], [str(sample(name))])
    restored = archive.ingest(sample(name), restore=True).runs
    assert [(run.run, run.added) for run in restored] == [(run.run, run.added) for run in runs]


def test_a_new_message_joins_the_run_of_its_neighbours(archive, tmp_path):
    for step in range(3):
        path = tmp_path / "run" / f"step_{step}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(run_metadata(1.7e9 + step))
        archive.ingest(path if step == 2 else path.parent)

    assert rows_of(archive, "SELECT run, profiles FROM run_summary") == [("run", 3)]


def test_event_files_that_start_in_one_second_stay_apart(archive, tmp_path):
    write_events(tmp_path / "a" / "events", 1.7e9, [1.7e9 + 1])
    write_events(tmp_path / "b" / "events", 1.7e9, [1.7e9 + 2])

    assert outcomes(archive.ingest(tmp_path)) == [("a", "new"), ("b", "new")]


def test_an_event_file_is_a_run_from_its_first_run_metadata_on(archive, tmp_path):
    path = tmp_path / "run" / "events"
    seen = []
    for count in range(3):
        write_events(path, 1.7e9, [1.7e9 + step for step in range(count)])
        seen.append(outcomes(archive.ingest(tmp_path)))

    assert seen == [[], [("run", "new")], [("run", "extended")]]
    assert column_of(archive, "SELECT profiles FROM run_summary") == [2]


def test_tonights_tags_do_not_relabel_an_older_run(archive):
    archive.ingest(sample("non_ascii"), tags={"commit": "old"})
    archive.ingest(sample("non_ascii"), tags={"commit": "new", "team": "vision"})

    assert column_of(archive, "SELECT tags FROM run_summary") == [
        {"commit": "old", "team": "vision"}
    ]


@pytest.mark.parametrize(
    ("folders", "chosen", "names"),
    [
        (["/logs/a/train", "/logs/b/train/plugins/profile/2026_01_01"], None, ["a", "b"]),
        (["/logs/x/dump", "/logs/y/dump", "/logs/z"], None, ["x/dump", "y/dump", "z"]),
        (["/logs/nightly/42", "/logs/latest"], None, ["nightly/42", "logs/latest"]),
        (["/logs/a"], "best", ["best"]),
        (["/logs/a", "/logs/b"], "sweep", ["sweep/a", "sweep/b"]),
        (["/logs/esc\x1b[0m\udcff"], None, ["esc_[0m\\xff"]),
    ],
)
def test_names_are_as_short_as_will_tell_the_runs_apart(folders, chosen, names):
    assert list(name_folders(list(map(log_folder, folders)), chosen).values()) == names
