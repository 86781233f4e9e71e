"""What makes an op or a step slower, on inputs whose truth is known."""

import numpy as np
import pytest

from archive import Thresholds, UsageError
from archive.analysis.profiles.op_samples import quantiles
from tests.support.timed_runs import OPS, alarms, changed, figures

MB = 2**20


def test_an_op_must_pass_both_floors_which_can_be_set(runs):
    baseline, run = runs.add_all([OPS, changed(dense=1.12, cast=2, norm=1.5)])
    assert alarms(runs.archive, baseline, run) == {"norm": "slower"}
    lower = Thresholds(min_change=0.05, min_share=0.001)
    assert list(alarms(runs.archive, baseline, run, lower)) == ["norm", "dense", "cast"]
    with pytest.raises(UsageError, match="negative"):
        runs.archive.sql("SELECT * FROM compare_timings(%s, %s, -1)", [baseline, run])


def test_a_difference_within_the_spread_is_no_verdict(runs):
    erratic = [changed(conv=factor) for factor in (1, 0.6, 2.4, 1.3, 0.7, 2.2, 1.3, 1.9, 0.8)]
    baseline, run = runs.add_all([OPS, erratic])
    (conv,) = [op for op in runs.archive.compare_timings(baseline, run) if op["op_name"] == "conv"]
    assert (conv["verdict"], conv["change"]) == ("unchanged", pytest.approx(0.3, abs=0.03))


def test_a_wildly_varying_step_is_not_vouched_for(runs):
    baseline, run = runs.add_all([OPS, [changed(factor) for factor in (1, 0.5, 4, 2, 0.6, 5)]])
    assert figures(runs.archive, baseline, run)["step_time"]["verdict"] == "too_few_samples"


def test_a_much_slower_dump_is_not_called_unchanged(recorded):
    step = figures(recorded, "train_healthy", "train_shifted")["dump_step_time"]
    assert (step["change"], step["verdict"]) == (pytest.approx(0.38, abs=0.01), "too_few_samples")


def test_warm_up_is_left_out_and_too_few_steps_withhold_judgement(runs):
    baseline, run = runs.add_all([OPS, [changed(30)] + [changed(conv=3)] * 3], memory={"conv": MB})
    found = figures(runs.archive, baseline, run)
    assert found["step_time"]["run_deciles"][-1] == pytest.approx(18_000, rel=0.05)
    assert found["step_time"]["verdict"] == "too_few_samples"
    assert found["allocated_memory"]["verdict"] == "unchanged"
    assert set(alarms(runs.archive, baseline, run).values()) == {"too_few_samples"}
    assert alarms(runs.archive, baseline, run, Thresholds(min_samples=3)) == {"conv": "slower"}


@pytest.mark.parametrize(
    ("run_ops", "shift", "named"),
    [
        (changed(1.6), "slower", {}),
        (changed(0.5), "faster", {}),
        (changed(1.6, pool=1.4), "slower", {"pool": "slower"}),
        (changed(0.6, conv=4), "faster", {"conv": "slower"}),
        (changed(conv=2, dense=2), "unchanged", dict.fromkeys(["conv", "dense"], "slower")),
    ],
)
def test_a_shift_of_every_op_is_reported_once(runs, run_ops, shift, named):
    baseline, run = runs.add_all([OPS, run_ops])
    assert figures(runs.archive, baseline, run)["run_wide_shift"]["verdict"] == shift
    assert alarms(runs.archive, baseline, run) == named


@pytest.mark.parametrize("others", [0, 1, 5])
def test_an_op_that_is_nearly_the_whole_step_is_no_run_wide_shift(runs, others):
    rest = dict(list(OPS.items())[:others])
    baseline, run = runs.add_all([{**rest, "huge": 10**5}, {**rest, "huge": 2 * 10**5}])
    assert alarms(runs.archive, baseline, run) == {"huge": "slower"}


def test_slower_copies_and_cpu_work_are_told_from_level_kernels(runs):
    def step(host, copy):
        kernels = {f"mm{n}:MatMul@/device:GPU:0/stream:all": 3000 for n in range(3)}
        return {"sum": host, "more": host, "in:MEMCPYHtoD@/device:GPU:0/memcpy": copy, **kernels}

    baseline, run = runs.add_all([step(3000, 3000), step(15_000, 12_000)])
    comparison = runs.archive.compare_time(baseline, run)
    assert "times slower, through CPU work and copies." in comparison.conclusion
    assert figures(runs.archive, baseline, run)["kernel_time"]["verdict"] == "unchanged"
    assert runs.archive.check(run, baseline).verdict == "fail"


def test_the_conclusion_gives_the_percentage_that_the_table_does(runs):
    baseline, run = runs.add_all([{"a": 50_000, "b": 50_000}, {"a": 50_000, "b": 25_000}])

    assert "The step is 25% faster" in runs.archive.compare_time(baseline, run).conclusion


def test_evaluation_steps_do_not_pass_for_training_steps(runs):
    evaluation = {"conv": 400, "metric": 500}
    baseline, run = runs.add_all(
        [[{"init": 10**6}] + [OPS] * 6 + [evaluation] * n for n in (5, 20)]
    )
    step = figures(runs.archive, baseline, run)["step_time"]
    assert (step["verdict"], step["run_samples"]) == ("unchanged", 5)
    times = {op["op_name"]: op["run_us"] for op in runs.archive.compare_timings(baseline, run)}
    assert (times["conv"], times["metric"]) == pytest.approx((4000, 500), rel=0.03)


def test_a_long_run_is_sampled_from_end_to_end(runs):
    run = runs.add([{"op": 1000 + step} for step in range(401)], noise=0)
    (op,) = runs.archive.compare_timings(run, run)
    assert (op["run_us"], op["run_deciles_us"][-1]) == (pytest.approx(1200, abs=2), 1400)


def test_ops_of_one_run_only_are_added_or_removed(runs):
    without_pool = {name: time for name, time in OPS.items() if name != "pool"}
    baseline, run = runs.add_all([OPS, {**without_pool, "attention": 2000}])
    assert alarms(runs.archive, baseline, run) == {"pool": "removed", "attention": "added"}


def test_ops_that_took_no_time_break_nothing(runs):
    baseline, run = runs.add_all([dict.fromkeys(OPS, 0), OPS])
    assert runs.archive.compare_time(baseline, run).is_finding
    assert not runs.archive.compare_time(run, baseline).is_finding
    assert runs.archive.check(run, baseline).verdict == "fail"


def test_pruning_changes_no_verdict(runs):
    baseline, run = runs.add_all([OPS, changed(conv=2)], memory={"conv": MB})

    def answers():
        comparison = runs.archive.compare_time(baseline, run)
        return comparison.figures.tuples, comparison.ops.tuples, runs.archive.history()

    before = answers()
    runs.archive.prune(baseline, run)
    assert not runs.archive.sql("SELECT * FROM op_timings")
    assert answers() == before


def test_quantiles_agree_with_numpy():
    random = np.random.default_rng(0)
    matrix = np.where(random.random((50, 9)) < 0.4, np.nan, random.random((50, 9)))
    matrix[:, 0] = 0.5
    found = [(row.p25, row.median, row.p75) for row in quantiles(matrix)]
    assert found == pytest.approx(np.nanquantile(matrix, [0.25, 0.5, 0.75], axis=1).T)
