"""The gate's three outcomes."""

import pytest

from benchmarks.gate_simulation import simulate
from tests.support.cli import tfarchive
from tests.support.dumps import Dump
from tests.support.timed_runs import OPS, changed, figures

MAIN = {"branch": "main"}


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("train_broken --baseline train_healthy", 1, "train_step/Log"),
        ("train_broken --baseline rm_fast", 1, "No baseline shows whether it is new"),
        ("train_broken --baseline train_broken", 0, "faults that the baseline has too"),
        ("train_shifted --baseline train_healthy", 0, "Judged: health. Not judged: step, ops"),
        ("train_shifted --baseline train_healthy --only health", 0, "No fault."),
        ("train_shifted --baseline train_healthy --only step", 3, "within the noise"),
        ("mode_no_tensor --baseline mode_no_tensor", 3, "NO_TENSOR"),
        ("killed_ring --baseline train_healthy --only health", 3, "Judged: nothing"),
        ("ring_overflow --baseline train_healthy --accept *", 3, "Judged: nothing"),
        ("rm_slow", 1, "rm_slow against rm_fast."),
        ("rm_slow --baseline rm_fast", 1, "wide/MatMul  3.52 ms > 11.4 ms"),
        ("rm_slow --baseline rm_fast --accept wide/*", 0, "accepted ops account for it"),
        ("rm_slow --baseline rm_fast --accept wide_MatMul", 1, "FAIL"),
        ("rm_slow --baseline rm_fast --only ops --min-change 300%", 0, "Judged: ops."),
        ("rm_slow --baseline rm_fast --only memory", 1, "peak memory"),
        ("rm_slow --baseline rm_fast --only health --only ops", 1, "Not judged: health"),
        ("rm_fast --baseline rm_slow", 0, "Judged: step, ops, memory. Not judged: health."),
        ("rm_fast --baseline rm_slow --only health --only ops", 3, "no debugger dump"),
        ("profiler_slow --baseline profiler_fast --only memory", 3, "memory is not known"),
        ("rm_fast --baseline train_healthy", 3, "baseline has no op timings"),
        ("train_healthy --baseline-tag no=such", 3, "No earlier run can be the baseline"),
        ("train_broken --baseline-tag no=such", 1, "train.py:38"),
    ],
)
def test_outcome(recorded_url, arguments, code, said):
    result = tfarchive("check", *arguments.split(), db=recorded_url)
    assert (result.code, said in result.stdout) == (code, True), result.stdout + result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "--baseline rm_fast --baseline-tag a=b",
        "--baseline rm_fast --last 3",
        "--baseline rm_fast --min-change 20",
        "--baseline rm_fast --min-share nan",
        "--baseline rm_fast --markdown - --format json",
        "--baseline nowhere",
    ],
)
def test_wrong_usage_is_never_a_verdict(recorded_url, arguments):
    result = tfarchive("check", "rm_slow", *arguments.split(), db=recorded_url)
    assert (result.code, result.stdout) == (2, "")


def test_sql_gives_what_the_command_does(recorded, recorded_url):
    rows = tfarchive(
        "check", "rm_slow", "--baseline", "rm_fast", "--format", "json", db=recorded_url
    )
    assert rows.json == recorded.sql("SELECT * FROM check_run('rm_slow', 'rm_fast')").to_jsonable()
    assert (rows.code, {row["verdict"] for row in rows.json}) == (1, {"fail"})


def test_a_tag_takes_the_last_earlier_runs_and_their_spread(runs):
    restless = [changed(pool=factor) for factor in (0.6, 1.5, 0.7, 1.4, 1.0)]
    names = runs.add_all(restless, tags=MAIN)
    run = runs.add(changed(pool=1.4, norm=1.4))
    runs.add(tags=MAIN)

    def failed(**baseline):
        result = runs.archive.check(run, parts=["ops"], **baseline)
        return [row["op_name"] for row in result.findings if row["outcome"] == "fail"]

    assert failed(baseline=names[-1]) == ["pool", "norm"]
    assert failed(baseline_tags=MAIN) == ["norm"]
    assert runs.archive.check(run, baseline_tags=MAIN, last=2).baselines == (names[4], names[3])


def test_an_accepted_op_excuses_only_its_own_part_of_the_step(runs):
    baseline, run = runs.add_all([OPS, {**changed(conv=2), "extra": 5000}])
    assert runs.archive.check(run, baseline, accept="conv").outcomes["step"] == "fail"
    assert runs.archive.check(run, baseline, accept=["conv", "extra"]).verdict == "pass"


def test_a_run_wide_shift_fails_even_when_the_step_time_is_too_noisy_to_judge(runs):
    stalls = [1, 1, 1, 400_000, 1, 900_000, 1, 1, 700_000]
    baseline, run = (runs.add([{**changed(f), "wait": s} for s in stalls]) for f in (1, 3))
    [step] = runs.archive.check(run, baseline, parts=["step"]).findings

    assert figures(runs.archive, baseline, run)["step_time"]["verdict"] == "too_few_samples"
    assert step["outcome"] == "fail"
    assert "run-wide shift" in step["detail"]


def test_a_fault_that_comes_back_is_new_again(runs):
    for night, is_broken in enumerate([True, False, True, True]):
        dump = Dump(runs.folder / f"night{night}", started=1_700_000_000 + night)
        graph = dump.graph("train_step")
        dump.op(graph, "Log", "Log", code="y = tf.math.log(x)")
        dump.trace(graph, "Log", nan=is_broken)
        dump.call(graph, nan=is_broken)
        runs.archive.ingest(dump.write(), tags=MAIN)
    verdicts = [runs.archive.check(f"night{n}", baseline_tags=MAIN).verdict for n in (1, 2, 3)]
    assert verdicts == ["pass", "fail", "pass"]


def test_markdown_keeps_names_as_text(runs):
    op = "a|b`c<img>"
    baseline = runs.add({**OPS, op: 1000}, name="**old**")
    run = runs.add({**OPS, op: 9000}, name="[new](x) @team")
    path = runs.folder / "comment.md"
    assert (
        tfarchive("check", run, "--baseline", baseline, "--markdown", path, db=runs.url).code == 1
    )
    written = path.read_text()
    assert "`[new](x) @team` against `**old**`" in written
    assert "| ops | **fail** | `` a\\|b`c<img> `` |" in written
    printed = tfarchive("check", run, "--baseline", baseline, "--markdown", "-", db=runs.url)
    assert (printed.code, printed.stdout) == (1, written)


@pytest.mark.slow
def test_a_short_simulation_meets_the_bounds_of_the_long_one(runs):
    rates = simulate(runs.archive, runs.folder, nights=12, seed=1)
    assert [rate for rate in rates if not rate.is_met] == []
