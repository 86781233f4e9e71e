"""Metrics and hyperparameters in `runs`, `show`, `metrics`, `params` and `compare`."""

from math import nan

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.event_logs import (
    START,
    event,
    histogram,
    of_plugin,
    scalar,
    write_events,
    write_training,
)

# The last validation loss, and the parameters.
TRIALS = {
    "good": (0.1, {"rate": 0.001, "optimizer": "Adam", "width": 512}),
    "fair": (0.9, {"rate": 0.01, "optimizer": "SGD", "width": 2048}),
    "broken": (nan, {"rate": 1, "optimizer": "Adam", "width": 64}),
}


@pytest.fixture(scope="module")
def url(make_database, tmp_path_factory):
    url, folder = make_database(), tmp_path_factory.mktemp("trials")
    for day, (name, (loss, params)) in enumerate(TRIALS.items()):
        start, curve = START + 86_400 * day, [2, 1, loss]
        write_training(folder / name, start, val_losses=curve, params=params)
        copy = "evaluation_loss_vs_iterations"
        again = [scalar(copy, 8 * (n + 1), v, start + 10 * n + 12) for n, v in enumerate(curve)]
        write_events(folder / name / "validation", start + 11, again)
    pictures = [event(n, START + n, of_plugin("cat", "images", {"dtype": 7})) for n in range(2)]
    write_events(folder / "pictures", START - 1, [*pictures, histogram("w", 2, START + 2)])
    with Archive(url) as archive:
        archive.ingest(folder)
    return url


def said(url, *arguments):
    result = tfarchive(*arguments, db=url)
    return " ".join((result.stdout + result.stderr).split())


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ("--sort val_loss", "good fair broken pictures"),
        ("--sort=-validation/epoch_loss", "fair good broken pictures"),
        ("--sort last_loss --limit 1", "good"),
        ("--sort width", "broken good fair pictures"),
        ("--where val_loss<0.5", "good"),
        ("--where val_loss=0.1", "good"),
        ("--where val_loss>0.5", "fair"),
        ("--where val_loss=nan", "broken"),
        ("--where optimizer!=adam", "fair"),
        ("--where optimizer=Adam --where rate<=1e-3", "good"),
    ],
)
def test_runs_are_chosen_and_sorted_by_a_metric_or_a_parameter(url, options, runs):
    rows = tfarchive("runs", *options.split(), "--format", "json", db=url).json
    assert [row["run"] for row in rows] == runs.split()


def test_runs_shows_the_last_loss_and_what_was_asked_for(url):
    [row] = tfarchive("runs", "fair", "--show", "width", "--format", "json", db=url).json
    assert (row["last_loss"], row["width"]) == (pytest.approx(0.9), 2048)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("runs --sort widht", "Did you mean width?"),
        ("runs --sort epoch_loss", "train/epoch_loss"),
        ("runs --where width", "A condition is like"),
        ("runs --where optimizer<Adam", "compares numbers"),
        ("metrics good accuracy", "It has validation/epoch_loss"),
    ],
)
def test_a_name_or_condition_that_means_nothing_is_refused(url, command, words):
    result = tfarchive(*command.split(), db=url)
    assert (result.code, words in result.stderr) == (2, True), result.stderr


def test_show_gives_each_curve_once_and_the_parameters(url):
    shown = said(url, "show", "broken")
    assert "metrics validation/epoch_loss: 2 > NaN, epochs 0 to 2; first NaN at epoch 2" in shown
    assert "evaluation_loss" not in shown
    assert "more: `tfarchive metrics" not in shown
    assert "fault: its loss held inf or NaN; see `tfarchive why broken`" in shown
    assert "optimizer=Adam, rate=1, width=64" in shown


def test_show_says_what_was_skipped(url):
    assert "skipped 2 images, 1 histogram" in said(url, "show", "pictures")
    assert "pictures logged no scalars" in said(url, "metrics", "pictures")


def test_compare_counts_a_metric_once_and_has_no_empty_section(url):
    compared = said(url, "compare", "good", "fair")
    assert "validation/epoch_loss is worse" in compared
    assert "evaluation_loss" not in compared
    assert "Time and memory" not in compared
