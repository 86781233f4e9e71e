"""Series, the history views, change points and the history command."""

from itertools import permutations

import pytest

from tests.support.cli import tfarchive
from tests.support.timed_runs import OPS, changed

NIGHTLY = {"series": "nightly"}


def change_points(runs):
    found = runs.archive.sql("SELECT run, op_name, metric FROM change_points")
    return sorted(found.tuples, key=str)


def test_runs_of_one_program_are_a_series_despite_an_inserted_layer(recorded):
    series = recorded.sql("SELECT array_agg(run ORDER BY run) FROM run_series GROUP BY series")
    assert (["ring_overflow", "train_broken", "train_healthy", "train_shifted"],) in series.tuples
    assert (["rm_fast", "rm_fast_repeat", "rm_slow"],) in series.tuples


def test_a_series_does_not_depend_on_the_order_of_ingestion(runs):
    # The first and the third are too unlike to be linked, but for the second.
    ranges = [range(100), range(17, 117), range(34, 134)]
    folders = [runs.write({f"op{n}x": 10 for n in numbers}, steps=1) for numbers in ranges]
    labels = set()
    for order in list(permutations(folders))[1:4]:
        for count, folder in enumerate(order, 1):
            runs.archive.ingest(folder, restore=True)
            series = runs.archive.sql("SELECT DISTINCT series FROM run_series").column("series")
            assert len(series) == (2 if count == 2 and folders[1] == order[2] else 1)
        labels.update(series)
        for folder in folders:
            runs.archive.delete(folder.name)
    assert len(labels) == 1


def test_the_tag_decides_and_takes_effect_at_once(runs):
    late, early, other = runs.add(day=9), runs.add(day=1), runs.add({"else": 5}, day=5)
    previous = "SELECT run, previous_run FROM run_history WHERE previous_run IS NOT NULL"
    assert runs.archive.sql(previous).tuples == [(late, early)]
    for run in (late, other):
        runs.archive.tag(run, NIGHTLY)
    assert runs.archive.sql(previous).tuples == [(late, other)]


def test_the_views_set_each_figure_beside_the_one_before(recorded):
    assert recorded.sql(
        "SELECT previous_run, round(time_us), round(previous_time_us), allocated_bytes,"
        " previous_allocated_bytes, zero_share FROM op_history"
        " WHERE run = 'rm_slow' AND op_name = 'wide/MatMul'"
    ).tuples == [("rm_fast", 11425, 3519, 3 * 2**19, 2**19, None)]
    (broken,) = recorded.sql("SELECT * FROM run_history WHERE run = 'train_broken'")
    (shares,) = recorded.sql(
        "SELECT avg(is_nonfinite::int)::float8, (sum(zero_count) / sum(element_count))::float8"
        " FROM tensor_health WHERE run = 'train_broken'"
    ).tuples
    assert (broken["nonfinite_share"], broken["zero_share"]) == pytest.approx(shares)
    assert (broken["previous_run"], broken["step_us"]) == ("train_healthy", None)
    assert broken["previous_nonfinite_share"] < broken["nonfinite_share"]


def test_each_level_is_found_at_its_first_run_and_a_spike_is_none(runs):
    levels = [1, 1, 1, 3, 1, 1, 1, 1, 1.5, 1.5, 1.5, 1.5, 1.5, 1, 1, 1]
    names = runs.add_all([changed(norm=level) for level in levels], tags=NIGHTLY)
    assert change_points(runs) == [(names[13], "norm", "op_time"), (names[8], "norm", "op_time")]
    (rise,) = runs.archive.sql("SELECT * FROM change_points WHERE run = %s", [names[8]])
    assert (rise["before"], rise["after"]) == pytest.approx((900, 1350), rel=0.03)
    assert not runs.archive.sql("SELECT * FROM find_change_points(min_change => 0.6)")


def test_an_op_that_all_but_vanishes_and_returns_changes_level_twice(runs):
    levels = [1] * 5 + [0.002] * 5 + [1] * 3
    names = runs.add_all([changed(norm=level) for level in levels], tags=NIGHTLY)
    found = {run for run, op_name, _ in change_points(runs) if op_name == "norm"}
    assert found == {names[5], names[10]}


def test_a_slower_machine_changes_the_step_and_no_op(runs):
    names = runs.add_all([changed(level) for level in (1, 1, 1, 1.5, 1.5, 1.5)])
    assert change_points(runs) == [(names[3], None, "step_time")]


def test_history_says_what_else_changed_and_how_sure_it_is(runs):
    runs.add_all([OPS] * 4, tags={**NIGHTLY, "commit": "a1b2"}, memory={"conv": 10**6})
    latest = runs.add(changed(conv=1.5), tags={**NIGHTLY, "commit": "c3d4"}, memory={"conv": 10**7})
    shown = tfarchive("history", "conv", db=runs.url).stdout
    assert "nightly (5 runs, run0 to run4): changed level at 1 run" in shown
    assert "▁▁▁▁|█" in shown
    assert f"{latest} (too few runs to be sure it lasts)" in shown
    assert "commit a1b2 > c3d4" in shown
    assert "conv allocated memory 1 MB > 10 MB" in tfarchive("history", db=runs.url).stdout

    rows = tfarchive("history", "conv", "--metric", "time", "--format", "json", db=runs.url).json
    assert [row["is_change_point"] for row in rows] == [False] * 4 + [True]
    cut = tfarchive("history", "--last", "2", "--metric", "time", db=runs.url)
    assert ("2 runs" in cut.stdout, "last 2 runs" in cut.stderr) == (True, True)


def test_a_tag_leaves_other_runs_out_of_the_levels(runs):
    names = runs.add_all([changed(2 if 3 <= n < 7 else 1) for n in range(10)])
    for name in names[:3] + names[7:]:
        runs.archive.tag(name, {"branch": "main"})
    assert len(runs.archive.history().trends[0].changes) == 2
    (trend,) = runs.archive.history(tags={"branch": "main"}).trends
    assert (len(trend.points), trend.changes) == (6, ())


def test_a_short_series_shows_the_slow_run_and_the_broken_one(recorded):
    slow = recorded.sql(
        "SELECT op_name, metric FROM change_points WHERE run = 'rm_slow' AND unit = 'us'"
    )
    assert set(slow.tuples) == {(None, "step_time"), ("wide/MatMul", "op_time")}
    (trend,) = recorded.history("Log", run="train_broken", metrics=["nonfinite"]).trends
    assert trend.changes[0].run == "train_broken"


def test_a_change_of_shape_is_named_where_nothing_else_differs(recorded):
    (trend,) = recorded.history("wide/MatMul", run="rm_slow", metrics=["time"]).trends
    assert trend.changes[0].changed_there == ("2 ops changed in shape",)


def test_figures_measured_in_different_ways_are_labelled_so(recorded_url):
    shown = tfarchive("history", "--run", "mode_full_health", db=recorded_url).stdout
    labels = [line.split("  ")[0] for line in shown.splitlines() if line.startswith("step time")]
    assert len(set(labels)) == len(labels) == 2


def test_an_unknown_op_gets_a_suggestion_and_no_runs_a_notice(recorded_url):
    result = tfarchive("history", "wide/Matmul", "--run", "rm_slow", db=recorded_url)
    assert (result.code, "'wide/MatMul'" in result.stderr) == (2, True)
    result = tfarchive("history", "--tag", "no=such", db=recorded_url)
    assert (result.code, result.stdout, result.stderr) == (0, "", "No run matches.\n")


def test_paging_back_reaches_every_run_once(runs):
    names = runs.add_all([OPS] * 5, tags=NIGHTLY, steps=2)
    pages, until = [], names[-1]
    while until:
        report = runs.archive.history(last=2, until=until)
        pages.append([point.run for point in report.trends[0].points])
        until = report.earlier.get("nightly")
    assert pages == [names[3:], names[1:3], names[:1]]
