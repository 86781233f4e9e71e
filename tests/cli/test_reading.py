import pytest

from tests.support.cli import tfarchive
from tests.support.samples import SAMPLES


@pytest.fixture
def run(samples_url):
    return lambda *arguments, **how: tfarchive(*arguments, db=samples_url, **how)


@pytest.fixture
def listed(run):
    return lambda *arguments: run(*arguments, "--format", "json").json


def test_runs_as_json_is_the_view(listed):
    view = listed("sql", "SELECT * FROM run_summary ORDER BY run_id")
    assert len(view) >= len(SAMPLES)
    assert sorted(listed("runs"), key=lambda row: row["run_id"]) == view
    assert {row["health"] for row in listed("runs", "--health", "finite")} == {"finite"}


@pytest.mark.parametrize(
    ("name", "verdict", "evidence"),
    [
        ("train_broken", "nonfinite:", "train_step"),
        ("keras_fit", "finite:", "FULL_HEALTH"),
        ("mode_no_tensor", "unknown:", "cannot show"),
        ("killed_ring", "unknown:", "cannot show"),
        ("damaged_crc", "nonfinite:", "graph_execution_traces, byte"),
        ("rm_fast", "unknown:", "median step"),
        ("rm_tf2", "unknown:", "without timings"),
    ],
)
def test_show_puts_the_verdict_first(run, listed, name, verdict, evidence):
    report = run("show", name).stdout
    assert report.splitlines()[1].split()[:2] == ["health", verdict]
    assert evidence in report
    [row] = listed("show", name)
    assert (row["run"], f"{row['health']}:") == (name, verdict)


@pytest.mark.parametrize(
    "arguments",
    [["runs"], ["show", "keras_fit"], ["tensors", "keras_fit"], ["profile", "rm_fast"]],
)
def test_a_screen_fits_80_columns(run, arguments):
    assert 0 < max(map(len, run(*arguments, terminal=80).stdout.splitlines())) <= 80


def test_executions_are_filtered_by_function_step_and_health(run, listed):
    calls = listed("executions", "train_broken", "--op", "train_step", "--step", "7..9")
    assert [(call["kind"], call["step"]) for call in calls] == [("call", n) for n in (7, 8, 9)]
    bad = listed("executions", "mode_full_health", "--nonfinite")
    assert [(row["seq"], row["nonfinite_outputs"]) for row in bad] == [(1, 1), (3, 1)]
    assert listed("executions", "mode_full_health", "--device", "gpu") == []
    assert "3 more rows hidden" in run("executions", "mode_full_health", "--limit", 2).stderr
    assert "no recorded executions" in run("executions", "session_v1").stderr


def test_a_stack_shows_the_users_lines_and_folds_the_rest(run, listed):
    folded = run("stack", "train_broken", "Log").stdout
    assert "train.py:38 in train_step\n      log_probs = tf.math.log(probs)" in folded
    assert "library frames" in folded
    frames = listed("stack", "train_broken", "Log:0")
    assert [frame["depth"] for frame in frames] == list(range(len(frames)))
    assert run("stack", "train_broken", "Log", "--all").stdout.count(" in ") > len(frames)


def test_an_execution_has_a_stack(run):
    assert "ratio = tf.constant" in run("stack", "mode_full_health", "--execution", 3).stdout


def test_an_ambiguous_op_lists_its_graphs_and_each_can_be_chosen(run, listed):
    [op] = listed(
        "sql",
        "SELECT op_name, array_agg(graph) AS graphs FROM op_details"
        " WHERE run = 'control_flow' AND kind = 'graph' GROUP BY op_name"
        " HAVING count(DISTINCT line) > 1 ORDER BY count(*), op_name LIMIT 1",
    )
    refusal = run("stack", "control_flow", op["op_name"])
    assert refusal.code == 2
    for graph in op["graphs"]:
        assert f"--graph {graph!r}" in refusal.stderr
        assert listed("stack", "control_flow", op["op_name"], "--graph", graph)[0]["graph"] == graph


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train_broken"], "Name an op"),
        (["train_broken", "Lgo"], "did you mean 'Log'"),
        (["train_broken", "Log", "--graph", "other"], "train_step"),
        (["train_broken", "--execution", 10**12], "No execution"),
        (["mode_full_health", "Unique", "--execution", 3], "is 'RealDiv'"),
        (["rm_fast", "wide/MatMul"], "only a debugger dump"),
    ],
)
def test_a_stack_that_cannot_be_found_is_explained(run, arguments, message):
    result = run("stack", *arguments)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_list_of_runs_tells_a_fault_from_a_mask_and_says_what_little_a_run_has(samples_url):
    lines = tfarchive("runs", "--limit", 0, db=samples_url).stdout.splitlines()
    by_name = {line.split()[1]: line for line in lines}
    assert "nonfinite, fault" in by_name["train_broken"]
    assert "nonfinite, harmless" in by_name["train_healthy"]
    assert "5 graph ops" in by_name["killed_ring"]


def test_faults_say_what_was_not_recorded(samples_url):
    untyped, unseen = (tfarchive("faults", r, db=samples_url) for r in ("killed", "killed_ring"))
    assert "not recorded" in untyped.stdout
    assert "`tfarchive why killed` has its name" in untyped.stderr
    assert "could have gone unrecorded" in unseen.stderr


def test_why_names_the_run_that_a_reference_stands_for(samples_url):
    assert tfarchive("why", "train_b", db=samples_url).stderr == "train_b is train_broken.\n"
    assert tfarchive("why", "train_broken", db=samples_url).stderr == ""


def test_a_large_difference_that_is_called_unchanged_is_explained(samples_url, web):
    explanation = "Unchanged means that no change could be shown"
    for run, is_explained in (("profiler_slow", True), ("profiler_fast", False)):
        report = tfarchive("compare", "profiler_fast", run, db=samples_url).stdout
        page = web.get("/compare", params={"baseline": "profiler_fast", "run": run}).text
        assert (explanation in report, explanation in page) == (is_explained, is_explained)


def test_the_figures_of_a_comparison_are_listed_alone(samples_url):
    lines = tfarchive("compare", "rm_fast", "rm_slow", "--figures", db=samples_url).stdout
    assert lines.splitlines()[2].split()[:2] == ["step", "time"]
    assert (
        tfarchive("compare", "rm_fast", "rm_slow", "--figures", "--ops", db=samples_url).code == 2
    )


@pytest.mark.parametrize(
    "command",
    [
        "report rm_fast --output",
        "export rm_fast --to dot --output",
        "check rm_fast_repeat --baseline rm_fast --markdown",
    ],
)
def test_a_document_goes_to_stdout_or_to_a_file_in_a_new_folder(samples_url, tmp_path, command):
    file = tmp_path / "new" / "document"
    printed, written, refused = (
        tfarchive(*command.split(), where, db=samples_url) for where in ("-", file, tmp_path)
    )
    assert (printed.code, written.code, refused.code) == (0, 0, 2)
    assert printed.stdout.splitlines()[0] == file.read_text(encoding="utf-8").splitlines()[0]
    assert f"Cannot write to {tmp_path}" in refused.stderr
