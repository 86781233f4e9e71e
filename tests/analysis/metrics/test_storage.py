"""A training's scalars and hyperparameters, from its event files to the views."""

import math
import random

import pytest

from archive import Archive
from archive.analysis.metrics import series
from archive.analysis.metrics.losses import main_loss
from archive.formats import limits
from archive.ingest.importers.summaries import writer
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import framed
from tests.support.event_logs import (
    START,
    event,
    histogram,
    hparams,
    keras_model,
    scalar,
    simple_scalar,
    write_events,
    write_training,
)
from tests.support.queries import rows_of


def points(archive, run, metric):
    return [(row["step"], row["value"]) for row in archive.metrics(run, metric)]


def losses(values, start, first_step=0):
    return [scalar("loss", first_step + n, v, start + 1 + n) for n, v in enumerate(values)]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_resumed_training_replaces_points_whichever_file_comes_first(archive, tmp_path, order):
    attempts = [
        {"losses": [4, math.nan, math.nan], "params": {"rate": 0.1, "width": 8}},
        {"losses": [3, 2, 1], "params": {"rate": 0.01}, "first_epoch": 1, "start": START + 100},
    ]
    for index in order:
        archive.ingest(write_training(tmp_path / "run", **attempts[index]))

    assert points(archive, "latest", "loss") == [(0, 4), (1, 3), (2, 2), (3, 1)]
    [found] = archive.metric_summary("latest")
    assert (found["points"], found["last_value"], found["nonfinite_points"]) == (4, 1, 0)
    assert rows_of(archive, "SELECT name, number FROM run_params") == [("rate", 0.01), ("width", 8)]
    assert archive.verify().is_sound


def test_points_of_one_file_or_of_two_workers_do_not_replace_each_other(archive, tmp_path):
    steps = [(0, 4), (1, 3), (1, 2)]
    own = [simple_scalar("loss", s, v, START + 2 + 2 * n) for n, (s, v) in enumerate(steps)]
    write_events(tmp_path / "run", START, own)
    write_events(tmp_path / "run", START + 1, [simple_scalar("loss", 0, 9, START + 3)])
    archive.ingest(tmp_path / "run")

    assert points(archive, "run", "loss") == [(0, 4), (0, 9), (1, 3), (1, 2)]
    assert archive.show("run")["last_loss"] == 2


def test_points_come_back_when_their_file_proves_not_to_have_ended(archive, tmp_path):
    first = write_events(tmp_path / "run", START, losses([3, 2], START))
    write_events(tmp_path / "run", START + 10, losses([9], START + 10, first_step=1))
    archive.ingest(tmp_path / "run")
    assert points(archive, "run", "loss") == [(0, 3), (1, 9)]

    first.write_bytes(first.read_bytes() + framed(scalar("loss", 2, 1, START + 20)))
    archive.ingest(tmp_path / "run")
    assert points(archive, "run", "loss") == [(0, 3), (1, 2), (1, 9), (2, 1)]


@pytest.mark.parametrize("seed", range(3))
def test_long_and_disorderly_series_give_what_a_plain_reading_does(
    archive, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(series, "_STRETCH_BLOCKS", 2)
    monkeypatch.setattr(writer, "_MAX_PENDING", 50)
    chance, expected, counted = random.Random(seed), [], []
    for attempt in range(3):
        steps = [150 * attempt + n + chance.choice([0, 0, 0, 1, 90]) for n in range(300)]
        new = [(step, chance.randrange(10_000)) for step in steps]
        expected = [point for point in expected if point[0] not in steps] + new
        # Only what was written after the last point before the resumption's first is abandoned.
        end = max((n for n, (step, _) in enumerate(counted) if step < min(steps)), default=0)
        counted = [point for point in counted[: end + 1] if point[0] not in steps] + new
        start = START + 1000 * attempt
        events = [scalar("loss", *point, start + n) for n, point in enumerate(new)]
        write_events(tmp_path / "run", start, events)
    archive.ingest(tmp_path / "run", batch_size=170)

    expected.sort(key=lambda point: point[0])
    assert points(archive, "run", "loss") == expected
    [found] = archive.metric_summary("run")
    expected = sorted(counted, key=lambda point: point[0])
    assert found["points"] == len(expected)
    assert (found["last_step"], found["last_value"]) == expected[-1]
    assert (found["min_step"], found["min_value"]) == min(expected, key=lambda point: point[1])
    for up_to, count in ((10_000, 1), (10_000, 130), (400, 64), (100, 500)):
        last = (
            f"SELECT * FROM _last_points({found['run_id']}, {found['series_id']}, {up_to}, {count})"
        )
        assert rows_of(archive, last) == [p for p in expected if p[0] <= up_to][::-1][:count]


def test_a_file_that_grows_gives_what_it_gives_whole(archive, make_database, tmp_path):
    events = [hparams({"rate": 1}, START), scalar("gain", 0, 0, START)]
    for step in range(1, 60):
        bare = {"tag": b"gain", "tensor": {"dtype": 1, "float_val": [step]}}
        time = START + step
        events += [event(step, time, bare), histogram("h", step, time)]
        events.append(simple_scalar("loss", step, 1 / step, time))
    path = write_events(tmp_path / "run", START, [*events, hparams({"rate": 2}, START + 60)])
    whole = path.read_bytes()
    for size in [*sorted(random.Random(0).sample(range(len(whole)), 3)), len(whole)]:
        path.write_bytes(whole[:size])
        archive.ingest(path.parent, batch_size=25)

    with Archive(url := make_database()) as at_once:
        at_once.ingest(path.parent)
    assert digest(archive.database_url()) == digest(url)
    assert points(archive, "run", "gain") == [(step, step) for step in range(60)]
    assert archive.show("run")["skipped"] == {"histograms": 59}
    assert archive.params("run").column("value") == ["2"]


def test_an_interrupted_ingest_loses_and_repeats_nothing(archive, connection, tmp_path):
    write_events(tmp_path / "run", START, losses(range(100), START))
    connection.execute("ALTER TABLE run_totals ADD CONSTRAINT stop CHECK (scalars < 50)")
    with pytest.raises(Exception, match="stop"):
        archive.ingest(tmp_path / "run", batch_size=20)
    assert rows_of(archive, "SELECT cardinality(steps) FROM scalar_blocks") == [(39,)]

    connection.execute("ALTER TABLE run_totals DROP CONSTRAINT stop")
    archive.ingest(tmp_path / "run")
    assert points(archive, "run", "loss") == [(step, step) for step in range(100)]


def test_a_record_that_cannot_be_read_is_reported_and_costs_no_other(archive, tmp_path):
    write_events(tmp_path / "run", START, [keras_model(b"{", START), *losses([2, 1], START)])
    [problem] = archive.ingest(tmp_path / "run").problems
    assert "the model's configuration is not JSON" in problem.detail
    assert points(archive, "run", "loss") == [(0, 2), (1, 1)]


@pytest.fixture
def long_run(archive, tmp_path):
    values = [1000 - step for step in range(1000)]
    values[333], values[501], values[502], values[707] = 5000, math.inf, math.nan, -1
    short = [scalar("rate", step, step, START + 1000) for step in range(256)]
    write_events(tmp_path / "run", START, [*losses(values, START), *short])
    archive.ingest(tmp_path / "run")


@pytest.mark.usefixtures("long_run")
def test_pruning_keeps_summaries_and_the_shape_of_curves_and_restoring_the_rest(archive, tmp_path):
    summary, before = archive.metric_summary("run"), digest(archive.database_url())
    assert {name: summary[0][name] for name in summary.columns[4:16]} == {
        "points": 1000,
        "first_step": 0,
        "first_value": 1000,
        "last_step": 999,
        "last_value": 1,
        "min_step": 707,
        "min_value": -1,
        "max_step": 333,
        "max_value": 5000,
        "nonfinite_points": 2,
        "first_nonfinite_step": 501,
        "first_nonfinite_value": math.inf,
    }
    archive.prune("run")

    assert rows_of(archive, "SELECT count(*) FROM scalar_blocks") == [(0,)]
    assert archive.metric_summary("run").tuples == summary.tuples
    kept = archive.metrics("run", "loss")
    assert {0, 333, 501, 707, *range(968, 1000)} < set(kept.column("step"))
    assert 200 <= len(kept) <= 260
    assert "pruned" in kept.notices[0]
    whole = archive.metrics("run", "rate")
    assert (whole.column("value"), whole.notices) == (list(range(256)), ())
    assert archive.verify().is_sound

    archive.ingest(tmp_path / "run", restore=True)
    assert digest(archive.database_url()) == before


def test_scalars_that_come_after_pruning_are_reported(archive, tmp_path):
    path = write_events(tmp_path / "run", START, losses([2, 1], START))
    archive.ingest(path.parent)
    archive.prune("run")
    path.write_bytes(path.read_bytes() + framed(scalar("loss", 2, 0, START + 3)))
    assert [problem.kind for problem in archive.ingest(path.parent).problems] == ["outgrown"]
    assert points(archive, "run", "loss") == [(0, 2), (1, 1)]


@pytest.mark.usefixtures("long_run")
def test_a_parquet_export_brings_back_every_point(archive, make_database, tmp_path):
    tfarchive(
        "export", "run", "--to", "parquet", "--output", tmp_path / "out", db=archive.database_url()
    )
    with Archive(url := make_database()) as other:
        other.ingest(tmp_path / "out")
    assert digest(url) == digest(archive.database_url())


@pytest.mark.usefixtures("long_run")
def test_verify_notices_points_that_were_lost_hidden_or_changed(archive, connection):
    for change, noticed in (
        ("UPDATE scalar_blocks SET replaced = 1 WHERE block = 9", "scalar_blocks is not what"),
        ("UPDATE scalar_blocks SET numbers[1] = 7 WHERE block = 0", "metric_rollups is not what"),
        ("DELETE FROM scalar_blocks WHERE block = 9", "summary_tags.value_count is 1000"),
    ):
        connection.execute(change)
        assert noticed in archive.verify()[0]["mismatches"][0]


@pytest.mark.parametrize(
    ("labels", "chosen"),
    [
        ("train/epoch_loss validation/evaluation_loss_vs_iterations validation/epoch_loss", 2),
        ("train/batch_loss train/epoch_loss train/epoch_head_loss", 1),
        ("loss eval/average_loss eval/loss", 2),
        ("Loss/train Loss/test", 1),
        ("train_loss_step train_loss_epoch", 1),
        ("loss_scale trainLoss", 1),
        ("mse_loss val_mse_loss", 1),
        ("generator_loss discriminator_loss", None),
        ("accuracy loss_scale glossary", None),
    ],
)
def test_the_main_loss_is_the_whole_loss_on_unseen_data(labels, chosen):
    assert main_loss(labels.split()) == chosen


@pytest.mark.parametrize("batch_size", [3, 1000])
def test_a_new_tag_on_every_step_is_one_problem_and_costs_no_other_curve(
    archive, tmp_path, monkeypatch, batch_size
):
    monkeypatch.setattr(limits, "MAX_SUMMARY_TAGS", 4)
    monkeypatch.setattr(series, "_SERIES_AT_ONCE", 3)
    events = [
        simple_scalar(name, n, n, START + n) for n in range(9) for name in ("loss", f"at_{n}")
    ]
    for count in (10, 18):
        write_events(tmp_path / "run", START, events[:count])
        archive.ingest(tmp_path / "run", batch_size=batch_size)

    [problem] = archive.problems()
    assert (problem["kind"], "limit of 4 tags" in problem["detail"]) == ("past_limit", True)
    last_values = {row["name"]: row["last_value"] for row in archive.metric_summary("run")}
    assert last_values == {"loss": 8, "at_0": 0, "at_1": 1, "at_2": 2}
