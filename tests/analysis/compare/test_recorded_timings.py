"""Verdicts on runs of real TensorFlow, ours and other people's."""

from statistics import median

import pytest

from tests.support.cli import tfarchive
from tests.support.samples import public
from tests.support.timed_runs import alarms, figures


@pytest.mark.parametrize(
    ("baseline", "run"),
    [("rm_fast", "rm_slow"), ("rm_fast_repeat", "rm_slow"), ("profiler_fast", "profiler_slow")],
)
def test_the_widened_matmul_alone_is_named(recorded, baseline, run):
    assert alarms(recorded, baseline, run) == {"wide/MatMul": "slower"}
    assert alarms(recorded, run, baseline) == {"wide/MatMul": "faster"}
    found = figures(recorded, baseline, run)
    assert found["step_time"]["verdict"] == "slower"
    assert found["run_wide_shift"]["verdict"] != "slower"


def test_its_memory_tripled(recorded):
    ops = recorded.compare_timings("rm_fast", "rm_slow")
    grown = [(op["op_name"], op["run_bytes"] / op["baseline_bytes"]) for op in ops[:1]]
    assert grown == [("wide/MatMul", 3)]
    assert ops.column("memory_verdict") == ["grown"] + ["unchanged"] * (len(ops) - 1)
    assert (
        "memory of wide/MatMul grew 3.0" in recorded.compare_time("rm_fast", "rm_slow").conclusion
    )


def test_a_repeated_run_raises_no_alarm(recorded):
    for pair in (("rm_fast", "rm_fast_repeat"), ("rm_fast_repeat", "rm_fast")):
        assert alarms(recorded, *pair) == {}
        assert recorded.check(*pair).verdict == "pass"


def test_a_busy_machine_is_one_run_wide_shift(recorded):
    pair = ("profiler_fast", "profiler_fast_busy")
    assert alarms(recorded, *pair) == {}
    shift = figures(recorded, *pair)["run_wide_shift"]
    assert (shift["verdict"], shift["run_value"]) == ("slower", pytest.approx(1.8, abs=0.1))
    assert recorded.slowdown_causes(*pair)[0]["cause"] == "machine"
    conclusion = recorded.compare_time(*pair).conclusion
    assert conclusion.count("run-wide shift") == 1
    assert "MatMul" not in conclusion
    (failure,) = [row for row in recorded.check(*pair[::-1]).findings if row["outcome"] == "fail"]
    assert (failure["part"], "run-wide shift" in failure["detail"]) == ("step", True)


@pytest.mark.parametrize("run", ["rm_slow", "profiler_fast"])
def test_rollups_are_the_medians_of_the_timing_rows_without_the_first_step(recorded, run):
    steps = recorded.sql(
        "SELECT op_name, array_agg(host_us) FROM op_timings WHERE run = %s AND step > 0 GROUP BY 1",
        [run],
    )
    rolled = recorded.sql("SELECT op_name, time_us FROM op_history WHERE run = %s", [run])
    assert dict(rolled.tuples) == pytest.approx({op: median(times) for op, times in steps.tuples})


def test_a_dumps_step_times_meet_only_those_of_a_dump_in_the_same_mode(recorded):
    dumps = figures(recorded, "train_healthy", "train_shifted")
    assert "step_time" not in dumps
    assert dumps["dump_step_time"]["baseline_samples"] == 19
    assert dumps["dump_step_time"]["baseline_value"] == pytest.approx(1041, abs=1)

    mixed = figures(recorded, "rm_fast", "train_healthy")
    assert [mixed[m]["verdict"] for m in ("step_time", "dump_step_time")] == ["unknown"] * 2
    assert not recorded.compare_timings("rm_fast", "train_healthy")
    modes = figures(recorded, "mode_no_tensor", "mode_full_health")["dump_step_time"]
    assert (modes["verdict"], modes["change"]) == ("not_comparable", None)


def test_the_profiler_is_not_compared_with_run_metadata(recorded):
    assert figures(recorded, "rm_fast", "profiler_slow")["step_time"]["verdict"] == "not_comparable"
    assert "slower" not in alarms(recorded, "rm_fast", "profiler_slow").values()


def test_faults_are_counted_only_where_they_could_be_seen(recorded):
    def faults(baseline, run):
        row = figures(recorded, baseline, run)["faults"]
        return row["baseline_value"], row["run_value"] and "some", row["verdict"]

    assert faults("train_healthy", "train_broken") == (0, "some", "more")
    assert faults("train_healthy", "train_shifted") == (0, 0, "unchanged")
    assert faults("train_healthy", "mode_no_tensor") == (0, None, "unknown")


def test_two_quiet_public_runs_raise_no_alarm(runs):
    runs.archive.ingest(public("mnist_cnn_runs"))
    first, second, _ = runs.archive.sql("SELECT run FROM run_series ORDER BY position").column(
        "run"
    )
    assert alarms(runs.archive, first, second) == alarms(runs.archive, second, first) == {}
    assert runs.archive.check(first, second).verdict == "pass"


def test_unpinned_memory_is_put_down_to_copies_and_cpu_work(runs):
    runs.archive.ingest(public("matmul_pinned"), public("matmul_unpinned"))
    pair = ("matmul_pinned", "matmul_unpinned")
    conclusion = runs.archive.compare_time(*pair).conclusion
    assert conclusion.startswith("The step is 3.0 times slower, through CPU work and copies.")
    # The additions on the CPU run one after another, and gain more than the copies do.
    shares = {row["cause"]: row["share"] for row in runs.archive.slowdown_causes(*pair)}
    assert shares == pytest.approx({"ops": 0.62, "copies": 0.32, "unexplained": 0.06}, abs=0.02)
    assert "pin the host memory" in conclusion
    assert figures(runs.archive, *pair)["run_wide_shift"]["verdict"] == "unchanged"
    result = tfarchive("check", pair[1], "--baseline", pair[0], db=runs.url)
    assert (result.code, "through CPU work and copies" in result.stdout) == (1, True)
    assert "Copies between devices take 180 ms more" in " ".join(result.stdout.split())
