from collections import defaultdict
from statistics import median

import pytest

from tests.support.cli import tfarchive
from tests.support.profiles import row as node_row
from tests.support.profiles import step_stats


@pytest.fixture
def run(samples_url):
    return lambda *arguments: tfarchive(*arguments, db=samples_url)


@pytest.fixture
def listed(run):
    return lambda *arguments: run(*arguments, "--format", "json").json


@pytest.mark.parametrize("name", ["rm_slow", "profiler_slow"])
def test_the_slow_op_comes_first(run, listed, name):
    assert listed("profile", name)[0]["op_name"] == "wide/MatMul"
    assert (
        run("profile", name).stdout.partition("\n\n")[2].splitlines()[2].startswith("wide/MatMul")
    )


@pytest.mark.parametrize(
    ("by", "column", "key"),
    [
        ("op", "op_name", lambda row: row["op_name"]),
        ("type", "op_type", lambda row: row["op_type"]),
        ("device", "device", lambda row: row["device"]),
        (
            "scope",
            "scope",
            lambda row: row["op_name"].split("/")[0] if "/" in row["op_name"] else "(no scope)",
        ),
    ],
)
def test_a_figure_is_the_median_of_each_steps_sum(run, listed, by, column, key):
    sums = defaultdict(lambda: defaultdict(float))
    for row in listed("sql", "SELECT * FROM op_timings WHERE run = 'rm_slow' AND step > 0"):
        sums[key(row)][row["profile"]] += row["host_us"]
    rows = listed("profile", "rm_slow", "--by", by)
    wanted = {group: median(steps.values()) for group, steps in sums.items()}
    assert {row[column]: row["time_us"] for row in rows} == pytest.approx(wanted)
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    assert run("profile", "rm_slow", "--by", by).code == 0


def test_memory_is_ranked_and_not_summed_over_steps(listed):
    rows = listed("profile", "rm_slow", "--sort", "memory")
    sizes = {row["op_name"]: row["allocated_bytes"] for row in rows}
    assert sizes["wide/MatMul"] == 1.5 * 2**20
    assert rows[0]["allocated_bytes"] == max(filter(None, sizes.values()))


@pytest.mark.parametrize("op_type", ["DebugIdentityV2", "DebugNumericSummary"])
def test_times_taken_under_the_debugger_say_so(run, archive, db_url, tmp_path, op_type):
    timed = node_row("x/Debug", label=f"x/Debug = {op_type}(x)")
    (tmp_path / "1.pb").write_bytes(step_stats(("/device:CPU:0", timed)).SerializeToString())
    tfarchive("ingest", tmp_path, db=db_url)

    bases = archive.sql("SELECT DISTINCT basis FROM run_figures").column("basis")
    assert bases == ["RunMetadata with the debugger on"]
    assert "debugger was on" in tfarchive("profile", "latest", db=db_url).stderr
    assert "debugger" not in run("profile", "rm_fast").stderr


def test_steps_can_be_chosen(listed):
    assert listed("profile", "rm_slow", "--step", "3..5")[0]["profiles"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train_broken"], "no op timings"),
        (["rm_tf2"], "no op timings"),
        (["rm_slow", "--step", 99], "steps 0 to 11"),
        (["rm_slow", "--device", "GPU"], "CPU:0"),
    ],
)
def test_an_empty_profile_says_why(run, arguments, message):
    result = run("profile", *arguments)
    assert (result.code, result.stdout) == (0, "")
    assert message in result.stderr
