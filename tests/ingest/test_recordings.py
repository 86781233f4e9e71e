"""What `record` wrote, and what its program logged in a folder of its own, are one run."""

import pytest

from archive.formats.endings import ENDING_FILE_NAME, EndingFile, ProgramOutcome
from tests.support.event_logs import START, simple_scalar, write_events, write_training
from tests.support.log_trees import HOUR, write, write_dump
from tests.support.queries import rows_of

# The helpers name every event file after this one.
PROCESS = "host.1"


def write_losses(folder, start, steps, loss):
    points = [simple_scalar("loss", step, loss, start + 1 + at) for at, step in enumerate(steps)]
    return write_events(folder, start, points)


def write_recording(folder, start=START, process=PROCESS):
    write_dump(folder, start - 2)
    path = write_losses(folder, start - 2, range(4), 7.0)
    path.rename(path.with_name(f"events.out.tfevents.{start}.host"))
    outcome, end = ProgramOutcome.FINISHED, start + 99.0
    ending = EndingFile(folder.name, start - 3.5, outcome, process=process, ended_at=end)
    write(folder / ENDING_FILE_NAME, ending.encode())
    return folder


def contents(archive):
    return rows_of(archive, "SELECT run, scalars, graph_traces FROM run_summary ORDER BY run")


@pytest.mark.parametrize("order", [1, -1], ids=["recording first", "log folder first"])
def test_a_recording_and_its_programs_log_folder_are_one_run(archive, tmp_path, order):
    recording, logs = write_recording(tmp_path / "temporary"), write_training(tmp_path / "logs")

    for folder, name in ((recording, "train"), (logs, None))[::order]:
        report = archive.ingest(folder, name=name)

    assert contents(archive) == [("train", 7, 2)]
    assert [str(each) for each in report.renamed] == [
        "logs is now train, and answers to both names."
    ]
    assert [run.run for run in report.runs] == [archive.resolve("logs").name]
    assert set(archive.verify().column("verdict")) == {"ok"}


def test_the_programs_own_loss_stays_its_own_and_its_next_start_is_a_new_run(archive, tmp_path):
    archive.ingest(write_recording(tmp_path / "temporary"), name="train")
    archive.ingest(write_losses(tmp_path / "logs", START, [1, 2], 3.0).parent)

    archive.ingest(write_losses(tmp_path / "logs", START + HOUR, [1, 2], 2.0).parent)

    curves = "SELECT run, split, count(*), min(value) FROM metrics GROUP BY 1, 2 ORDER BY 1, 2"
    expected = [("logs", None, 2, 2), ("train", "recorded", 4, 7), ("train", None, 2, 3)]
    assert rows_of(archive, curves) == expected


def test_a_recording_takes_no_other_program_and_no_trial_of_a_sweep(archive, tmp_path):
    write_recording(tmp_path / "other_process", START, "host.2")
    write_training(tmp_path / "beside", START)
    write_recording(tmp_path / "sweep", START + HOUR)
    for trial in (1, 2):
        write_training(tmp_path / f"trial{trial}", START + HOUR + trial)

    assert len(archive.ingest(tmp_path).runs) == 5
