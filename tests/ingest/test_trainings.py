"""A run is what one training wrote into its log folder."""

import shutil
import time

import pytest

from archive import UnknownRunError
from archive.formats.endings import ENDING_FILE_NAME, EndingFile, ProgramOutcome
from archive.formats.protobuf.messages import RunMetadata
from tests.support.cli import tfarchive
from tests.support.event_logs import (
    START,
    event,
    histogram,
    hparams,
    keras_model,
    of_plugin,
    scalar,
    simple_scalar,
    write_events,
    write_training,
)
from tests.support.log_trees import (
    HOUR,
    keras_trace,
    run_metadata,
    write,
    write_capture,
    write_dump,
    write_steps,
)
from tests.support.queries import column_of, rows_of

DATED = "20231114T231320"  # An hour after START.


def contents(archive):
    """Each run's name with its scalars, profiles and traces."""
    rows = rows_of(archive, "SELECT run, scalars, profiles, graph_traces FROM run_summary")
    return {run: tuple(counts) for run, *counts in rows}


def write_curve(folder, start, steps, name=None, tag="loss"):
    points = [simple_scalar(tag, step, 1.0, start + 1 + at) for at, step in enumerate(steps)]
    path = write_events(folder, start, points)
    return path.rename(path.with_name(name)) if name else path


def test_a_resumed_training_is_one_run_and_a_new_start_is_another(archive, tmp_path):
    for hour, first_epoch in enumerate((0, 2, 0)):
        start = START + (hour - 1) * HOUR
        write_training(tmp_path / "a", start, val_losses=[3, 2, 1], first_epoch=first_epoch)
        write_capture(tmp_path / "a" / "train", start + 15)

    archive.ingest(tmp_path)

    assert contents(archive) == {"a": (12, 4, 0), f"a-{DATED}": (6, 2, 0)}


def test_first_steps_tell_a_resumption_from_a_new_start(archive, tmp_path):
    cases = {
        "from_100": ([100, 200], [100, 200], 2),
        "other_interval": ([100, 200], [250, 500], 2),
        "resumed_early": ([100, 200], [200, 300], 1),
        "resumed_at_1": ([0, 1], [1, 2], 1),
        "one_point": ([0, 1], [2], 1),
    }
    for place, (name, (first, second, _)) in enumerate(cases.items()):
        write_curve(tmp_path / name, START + place, first)
        write_curve(tmp_path / name, START + place + HOUR, second)
    # Keras counts its batches from 0 again when it resumes.
    for start, epoch in ((START, 0), (START + HOUR, 2)):
        batches = [scalar("batch_loss", step, 1.0, start + 1) for step in range(3)]
        write_events(
            tmp_path / "keras", start, [*batches, scalar("epoch_loss", epoch, 1, start + 2)]
        )

    archive.ingest(tmp_path)

    locations = column_of(archive, "SELECT location FROM runs")
    counts = {name: locations.count(str(tmp_path / name)) for name in (*cases, "keras")}
    assert counts == {"keras": 1} | {name: count for name, (*_, count) in cases.items()}


def test_trainings_that_follow_within_a_second_stay_apart(archive, tmp_path):
    write_training(tmp_path / "a", START, epoch_seconds=0.4, params={"lr": 1})
    write_training(tmp_path / "a", START + 1.3, epoch_seconds=0.4, params={"lr": 2})

    archive.ingest(tmp_path)

    rates = "SELECT number FROM run_params JOIN runs USING (run_id) ORDER BY started_at"
    assert (column_of(archive, rates), len(contents(archive))) == ([1, 2], 2)


def test_a_training_that_died_in_its_first_epoch_is_a_run_unless_it_was_resuming(archive, tmp_path):
    for name in ("died", "resumed"):
        start = START + (name == "resumed")
        write_training(tmp_path / name, start)
        write_events(tmp_path / name / "train", start + HOUR, [keras_model({}, start + HOUR)])
    write_training(tmp_path / "resumed", START + 2 * HOUR, first_epoch=3)

    archive.ingest(tmp_path)

    assert contents(archive) == {
        "died": (3, 0, 0),
        f"died-{DATED}": (0, 0, 0),
        "resumed": (6, 0, 0),
    }


def test_the_first_validation_is_no_run_of_its_own_while_its_epoch_is_unwritten(archive, tmp_path):
    write_events(tmp_path / "a" / "train", START, [keras_model({}, START + 1)])
    early = scalar("evaluation_loss_vs_iterations", 50, 1.0, START + HOUR)
    write_events(tmp_path / "a" / "validation", START + HOUR, [early])

    archive.ingest(tmp_path)

    assert contents(archive) == {"a": (1, 0, 0)}


def test_latest_and_keep_last_count_trainings(archive, db_url, tmp_path):
    for night, last_loss in enumerate((0.5, 0.5, float("nan"))):
        start, folder = START + night * HOUR, tmp_path / f"night{night}"
        write_training(folder, start, [2.0, 1.0, last_loss])
        if night < 2:
            write_capture(folder / "train", start + 15)
    archive.ingest(tmp_path)

    check = tfarchive("check", "latest", "--baseline", "latest~1", db=db_url)
    tfarchive("prune", "--keep-last", "2", db=db_url)

    assert (check.code, "night2" in check.stdout, "night1" in check.stdout) == (1, True, True)
    assert column_of(archive, "SELECT name FROM runs WHERE pruned_at IS NOT NULL") == ["night0"]


def test_evaluations_belong_to_their_training_and_trials_do_not_to_their_sweep(archive, tmp_path):
    write_curve(tmp_path / "estimator", START, [1, 101])
    for hour in (1, 2):
        write_curve(tmp_path / "estimator" / "eval_test", START + hour * HOUR, [101])
    sweep = event(0, START, of_plugin("_hparams_/experiment", "hparams", {}))
    write_events(tmp_path / "sweep", START, [sweep])
    write_events(tmp_path / "not_begun", START, [sweep])
    for trial in (1, 2):
        write_training(tmp_path / "sweep" / f"00{trial}" / "execution0", START + trial)
        write_curve(tmp_path / "sweep" / f"eval_run_{trial}" / "train", START + 5 + trial, [0, 1])

    report = archive.ingest(tmp_path)

    trials = ["001/execution0", "002/execution0", "eval_run_1", "eval_run_2"]
    assert sorted(contents(archive)) == sorted(["estimator", *trials])
    assert {*archive.metrics("estimator").column("split")} == {None, "eval_test"}
    assert report.without_data == [str(tmp_path / "not_begun")]


def test_pytorch_folders_are_curves_of_one_run_or_trials(archive, tmp_path):
    def name(process, number):
        return f"events.out.tfevents.{START}.host.{process}.{number}"

    for process, folder in enumerate(("curves", "sweep")):
        header = write_events(tmp_path / folder, START, [])
        header.rename(header.with_name(name(process, 0)))
    for number, side in enumerate(("Loss_train", "Loss_val"), 1):
        write_curve(tmp_path / "curves" / side, START + number, [0, 1, 2], name(0, number))
        events = [
            hparams({"lr": number}, START + number),
            simple_scalar("acc", 0, 1, START + number),
        ]
        path = write_events(tmp_path / "sweep" / f"trial{number}", START, events)
        path.rename(path.with_name(name(1, number)))

    archive.ingest(tmp_path)

    assert contents(archive) == {"curves": (6, 0, 0), "trial1": (1, 0, 0), "trial2": (1, 0, 0)}


def test_profiles_that_arrive_before_their_dump_join_it(archive, tmp_path):
    folder = write_dump(tmp_path / "a", START)
    write_capture(folder, START + HOUR + 5)
    write_steps(folder, START + HOUR + 10)
    archive.ingest(folder)
    early = sorted(contents(archive).keys() - {"a"})
    archive.pin(early[0])
    archive.tag(early[1], {"seen": "early"})

    archive.ingest(write_dump(folder, START + HOUR))

    assert contents(archive) == {"a": (0, 0, 2), f"a-{DATED}": (0, 5, 2)}
    assert [archive.resolve(each).name for each in early] == [f"a-{DATED}"] * 2
    assert archive.show(early[1])["is_pinned"]
    assert archive.tags(early[0]) == {"seen": "early"}
    assert set(archive.verify().column("verdict")) == {"ok"}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_dump_takes_only_the_captures_made_while_it_ran(archive, tmp_path, is_deleted):
    folder = write_dump(tmp_path / "a", START)
    write_capture(folder, START + 5)
    archive.ingest(folder)
    if is_deleted:
        archive.delete("a")
    for hour in (1, 2):
        write_capture(folder, START + hour * HOUR)

    archive.ingest(folder)

    assert sorted(contents(archive).values()) == [(0, 2, 0)] * 2 + [(0, 2, 2)] * (not is_deleted)


@pytest.mark.parametrize(
    "pieces",
    [[range(3)], [[0], [1, 2]], [[3, 4], range(3)]],
    ids=["whole", "in order", "end first"],
)
def test_a_rerun_that_overwrites_step_files_is_a_new_run(archive, tmp_path, pieces):
    archive.ingest(write_steps(tmp_path / "a", START, 284_000))

    for steps in pieces:
        archive.ingest(write_steps(tmp_path / "a", START + HOUR, 847_000, steps))

    times = "SELECT DISTINCT run, step_us FROM profile_summary ORDER BY run"
    assert rows_of(archive, times) == [("a", 284_000), (f"a-{DATED}", 847_000)]
    assert set(archive.verify().column("verdict")) == {"ok"}


def test_a_shorter_rerun_is_told_from_the_files_that_it_left(archive, tmp_path):
    write_steps(tmp_path / "a", START - 4, steps=[2, 3])

    archive.ingest(write_steps(tmp_path / "a", START + HOUR, steps=[0, 1]))

    assert contents(archive) == {"a": (0, 2, 0), f"a-{DATED}": (0, 2, 0)}


def test_a_message_seen_half_written_and_then_whole_is_one_run(archive, tmp_path):
    half = run_metadata(START)
    graph = RunMetadata(partition_graphs=[{"node": [{"name": "op", "op": "NoOp"}]}])
    [run] = archive.ingest(write(tmp_path / "a" / "step.pb", half).parent).runs

    archive.ingest(write(tmp_path / "a" / "step.pb", half + graph.SerializeToString()).parent)

    assert rows_of(archive, "SELECT run_id, profiles FROM run_summary") == [(run.run_id, 1)]
    assert column_of(archive, "SELECT count(*) FROM graph_uses") == [1]


def test_a_capture_without_a_clock_is_dated_by_its_folder_in_the_zone_of_its_marker(
    archive, tmp_path
):
    write_capture(tmp_path / "alone", START + HOUR, zone=0)
    train = write_training(tmp_path / "india") / "train"
    write_capture(train, START + 12, zone=5.5 * HOUR)
    archive.ingest(tmp_path)
    marker = write_events(train, START + 12, [])

    marker.rename(train / f"events.out.tfevents.{START + 12}.host.profile-empty")
    archive.ingest(tmp_path)

    assert contents(archive) == {"alone": (0, 2, 0), "india": (3, 2, 0)}
    assert archive.resolve("latest").started_at.timestamp() == START + HOUR


def test_a_recording_is_one_run_though_its_files_were_written_in_turn(archive, tmp_path):
    folder = write_dump(tmp_path / "a", START, seconds=2)
    write_curve(folder, START + 60, [0, 1])
    ending = EndingFile("id", START - 3.5, ProgramOutcome.FINISHED, ended_at=START + 99.0)
    write(folder / ENDING_FILE_NAME, ending.encode())

    archive.ingest(folder)

    assert contents(archive) == {"a": (2, 0, 2)}


def test_a_training_grows_until_it_has_been_silent_for_long(archive, tmp_path):
    write_training(tmp_path / "old", START)
    start = time.time() - 1000
    for epochs in (1, 3):
        write_training(tmp_path / "live", start, [1.0] * epochs, model={"a": 1}, epoch_seconds=300)
        report = archive.ingest(tmp_path)

    assert {run.run: run.outcome for run in report.runs} == {"live": "extended", "old": "unchanged"}
    finished = "SELECT name FROM runs JOIN _run_progress USING (run_id) WHERE is_finished"
    assert column_of(archive, finished) == ["old"]


def test_a_moved_training_adds_nothing_and_can_be_resumed_there(archive, tmp_path):
    archive.ingest(write_training(tmp_path / "a", val_losses=[1, 1, 1]))
    moved = shutil.move(tmp_path / "a", tmp_path / "b")

    assert not archive.ingest(moved).added
    archive.ingest(write_training(tmp_path / "b", START + HOUR, first_epoch=3))
    assert contents(archive) == {"a": (9, 0, 0)}


def test_a_deleted_training_stays_so_while_it_writes_but_its_resumption_is_archived(
    archive, tmp_path
):
    archive.ingest(write_training(tmp_path / "a", losses=[2.0]))
    archive.delete("a")

    assert archive.ingest(write_training(tmp_path / "a", losses=[2, 1], val_losses=[2, 1])).deleted
    assert contents(archive) == {}
    archive.ingest(write_training(tmp_path / "a", START + HOUR, first_epoch=2))
    assert list(contents(archive).values()) == [(3, 0, 0)]


@pytest.mark.parametrize("losses", [[], [2.0]], ids=["only a graph", "scalars"])
def test_a_pruned_run_that_proves_part_of_a_training_is_whole_once_restored(
    archive, tmp_path, losses
):
    def write_train(losses):
        points = [scalar("epoch_loss", at, e, START + 5 + 60 * at) for at, e in enumerate(losses)]
        write_events(tmp_path / "a" / "train", START, [keras_trace(START + 1), *points])

    write_train(losses)
    write_capture(tmp_path / "a" / "train", START + 30)
    archive.ingest(tmp_path)
    archive.prune("a-20231114T221350")
    write_train([2.0, 1.0])
    archive.ingest(tmp_path)
    assert "mismatch" not in archive.verify().column("verdict")

    archive.ingest(tmp_path, restore=True)

    assert contents(archive) == {"a": (2, 3, 0)}
    assert set(archive.verify().column("verdict")) == {"ok"}
    assert not column_of(archive, "SELECT kind FROM run_caveats WHERE kind = 'partly_pruned'")


def test_a_name_grows_when_a_namesake_comes_and_never_passes_to_another(archive, db_url, tmp_path):
    archive.ingest(write_training(tmp_path / "vit" / "seed"))
    write_training(tmp_path / "resnet" / "seed", START + 1)
    write_training(tmp_path / "vit" / "seed", START + HOUR)

    said = tfarchive("ingest", tmp_path, db=db_url).stderr

    assert "seed is now vit/seed, and answers to both names." in said
    assert column_of(archive, "SELECT _run_id('seed') = _run_id('vit/seed')") == [True]
    archive.delete("seed")
    archive.delete("resnet/seed")
    archive.ingest(tmp_path)
    assert list(contents(archive)) == [f"vit/seed-{DATED}"]
    with pytest.raises(UnknownRunError, match="deleted or renamed"):
        archive.resolve("seed")


def test_no_folder_is_passed_over_in_silence(db_url, tmp_path):
    write_events(tmp_path / "weights", START, [histogram("kernel", 0, START + 1)])
    write_events(tmp_path / "empty", START, [])
    write(tmp_path / "torch" / "plugins" / "profile" / "1" / "host.pt.trace.json", b"{}")

    result = tfarchive("ingest", tmp_path, db=db_url)

    assert (result.code, result.stdout.split()[:2]) == (0, ["new", "weights"])
    assert f"capture in {tmp_path}/empty, {tmp_path}/torch/plugins/profile/1." in result.stderr
