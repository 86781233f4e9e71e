"""Profiles that arrive for a run which has been pruned."""

import pytest

from archive.formats.protobuf.messages import Event
from tests.support.dumps import framed
from tests.support.profiles import CPU, START_US, row, step_stats
from tests.support.samples import copy_of

EVENTS = "events.out.tfevents.1"


def step(number):
    return step_stats((CPU, row("op", 100 * number))).SerializeToString()


def add_bare_file(folder, number):
    (folder / f"step_{number}.pb").write_bytes(step(number))


def append_event(folder, **content):
    with (folder / EVENTS).open("ab") as file:
        file.write(framed(Event(wall_time=START_US / 1e6, **content).SerializeToString()))


def add_event(folder, number):
    append_event(folder, step=number, tagged_run_metadata={"run_metadata": step(number)})


@pytest.mark.parametrize("add", [add_bare_file, add_event])
def test_a_new_profile_is_reported_once_and_comes_in_with_a_restore(archive, tmp_path, add):
    add(tmp_path, 1)
    archive.ingest(tmp_path)
    archive.prune("latest")
    add(tmp_path, 2)
    assert [problem.kind for problem in archive.ingest(tmp_path).problems] == ["outgrown"]
    assert archive.ingest(tmp_path).problems == []
    assert archive.show("latest")["problems"] == 1

    archive.ingest(tmp_path, restore=True)
    assert (archive.show("latest")["profiles"], archive.show("latest")["problems"]) == (2, 0)


def test_an_event_file_that_joins_a_pruned_dump_is_reported(archive, tmp_path):
    folder = copy_of("mode_shape", tmp_path / "run")
    archive.ingest(folder)
    archive.prune("run")
    began = archive.show("run")["started_at"].timestamp()
    event = Event(wall_time=began + 0.01, tagged_run_metadata={"run_metadata": step(1)})
    (folder / EVENTS).write_bytes(framed(event.SerializeToString()))
    assert [problem.kind for problem in archive.ingest(folder).problems] == ["outgrown"]


def test_copies_and_other_events_are_not_taken_for_new_profiles(archive, tmp_path):
    add_bare_file(tmp_path, 1)
    add_event(tmp_path, 2)
    archive.ingest(tmp_path)
    archive.prune(keep_last=0)
    (tmp_path / "copy.pb").write_bytes(step(1))
    append_event(tmp_path, file_version=b"brain.Event:2")
    report = archive.ingest(tmp_path)
    assert ({run.outcome for run in report.runs}, report.problems) == ({"pruned"}, [])
