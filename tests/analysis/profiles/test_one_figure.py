"""Warm-up has one rule, so everything that shows a run's figure shows the same one."""

import numpy as np
import pytest

from tests.support.cli import tfarchive
from tests.support.timed_runs import changed, figures


def step_times(archive, run):
    """The run's step time, by every way of asking."""
    [(in_history,)] = archive.sql("SELECT step_us FROM run_history WHERE run = %s", [run]).tuples
    [(by_role,)] = archive.sql(
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY step_us) FROM profile_summary"
        " WHERE run = %s AND role = 'typical'",
        [run],
    ).tuples
    return [
        archive.typical_step(run)["step_us"],
        figures(archive, run, run)["step_time"]["run_value"],
        archive.check(run, run, parts=["step"]).findings[0]["run_value"],
        in_history,
        by_role,
    ]


def assert_ops_agree(archive, run):
    compared = {row["op_name"]: row["run_us"] for row in archive.compare_timings(run, run)}
    assert {row["op_name"]: row["time_us"] for row in archive.profile(run)} == compared


def test_a_recorded_run_has_one_step_time(recorded, recorded_url):
    assert step_times(recorded, "rm_fast") == [pytest.approx(9232, abs=1)] * 5
    assert recorded.typical_step("rm_fast")["profiles"] == 11
    assert recorded.typical_step("rm_fast", step=(0, None))["step_us"] == pytest.approx(9530, abs=1)
    for command in ("show", "profile"):
        assert "9.23 ms" in tfarchive(command, "rm_fast", db=recorded_url).stdout
    assert_ops_agree(recorded, "rm_fast")


@pytest.mark.parametrize("steps", [1, 2, 3, 200])
def test_runs_of_any_length_have_one_figure_even_when_pruned(runs, steps):
    factors = [9, *np.random.default_rng(0).uniform(1, 2, steps - 1)]
    run = runs.add([changed(factor) for factor in factors], noise=0)
    expected = pytest.approx(10_000 * np.median(factors[1:] or factors), abs=3)
    assert_ops_agree(runs.archive, run)
    assert step_times(runs.archive, run) == [expected] * 5
    runs.archive.prune(run)
    assert step_times(runs.archive, run) == [expected] * 5


def test_evaluation_steps_stay_out_of_the_figures_of_training(runs):
    evaluation = {"conv": 100, "metric": 50}
    run = runs.add([changed(5), *[evaluation] * 5, *[changed()] * 3], noise=0)
    assert step_times(runs.archive, run) == [10_000] * 5
    assert_ops_agree(runs.archive, run)
    by_type = {row["op_type"]: row["time_us"] for row in runs.archive.profile(run, by="type")}
    assert (by_type["Opconv"], by_type["Opmetr"]) == (4000, 50)
