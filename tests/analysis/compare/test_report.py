import pytest

from archive.formats.dumps.summaries import Mode
from tests.support.cli import tfarchive
from tests.support.dumps import CPU, Dump


def test_a_wider_layer_is_a_change_of_shape(samples):
    rows = samples.compare_ops("rm_fast", "rm_slow")
    assert [(r["change"], r["op_name"], r["baseline_value"], r["run_value"]) for r in rows] == [
        ("shape", "wide/MatMul/ReadVariableOp", "[512, 512]", "[512, 1536]"),
        ("shape", "wide/MatMul", "[256, 512]", "[256, 1536]"),
    ]


def test_a_function_that_was_traced_twice_lists_each_addition_once(revisions):
    rows = revisions.compare_ops("layers_16_8", "layers_16_32_8")
    added = [row["op_name"] for row in rows if row["change"] == "added"]
    assert added.count("sequential/dense_1/MatMul") == 1


def test_dtypes_devices_and_tags_that_changed_are_listed(archive, tmp_path):
    gpu = CPU.replace("CPU", "GPU")
    for name, dtype, device in (("old", 1, CPU), ("new", 19, gpu)):
        dump = Dump(tmp_path / name)
        graph = dump.graph("f")
        dump.op(graph, "Exp", "Exp")
        dump.trace(graph, "Exp", dtype=dtype, device=device, mode=Mode.FULL_HEALTH)
        archive.ingest(dump.write(), tags={"commit": name, "team": "vision"})
    report = archive.compare("old", "new")
    assert [(r["change"], r["baseline_value"], r["run_value"]) for r in report.ops.changes] == [
        ("dtype", "float32", "float16"),
        ("device", "CPU:0", "GPU:0"),
    ]
    assert report.context.column("summary") == ["commit old > new", "GPU:0 added"]
    assert report.tensors.rows.column("difference") == ["float16 instead of float32"]


def test_what_a_run_did_not_record_is_no_change(samples):
    assert not samples.compare_context("train_healthy", "rm_fast")
    changes = samples.compare_context("tf24_full_health", "mode_full_health")
    assert changes.column("summary") == ["TensorFlow 2.4.4 > 2.22.0"]


def test_source_is_compared_across_a_moved_checkout(revisions):
    [diff] = revisions.compare_source("blocks_3", "blocks_edited")
    assert (diff.baseline_file, diff.file) == (
        "/src/train/blocks.py",
        "/src/checkout/train/blocks.py",
    )
    assert "+        w.assign_sub(RATE * gradient)" in diff.lines
    changes = revisions.compare_context("blocks_3", "blocks_edited")
    assert changes.column("summary") == ["blocks.py (5 lines)"]


def test_a_renamed_script_with_other_line_ends_is_no_change(archive, tmp_path):
    for name, script, end in (("old", "/a/train.py", ""), ("new", r"C:\b\main.py", "\r")):
        dump = Dump(tmp_path / name, script=script)
        dump.execute("Exp", code=f"y = tf.exp(x){end}")
        archive.ingest(dump.write())
    assert archive.compare_source("old", "new") == ()
    assert archive.align_ops("old", "new").column("matched_by") == ["same graph"]


def test_the_report_puts_findings_first_and_evidence_after(samples_url):
    result = tfarchive("compare", "train_healthy", "train_shifted", db=samples_url)
    conclusions, _, evidence = result.stdout.partition("\n\n")
    assert result.code == 0
    assert "58 ops matched; 18 added." in conclusions
    assert conclusions.index("train.py (6 lines)") < conclusions.index("No recorded version")
    assert "+        extra = tf.nn.softmax(dense(x, w_new))" in evidence


def test_the_report_fits_a_terminal_and_claims_no_agreement_from_counts(samples_url):
    arguments = ("compare", "train_healthy", "train_shifted", "--tensors", "--ops", "--limit", 3)
    result = tfarchive(*arguments, db=samples_url, terminal=120)
    assert max(map(len, result.stdout.splitlines())) <= 120
    assert ("look alike" in result.stdout, "agree" in result.stdout) == (True, False)
    assert "13 more differing outputs hidden" in result.stderr
    assert "15 more op changes hidden" in result.stderr


def test_thresholds_reach_the_time_part(samples_url):
    def verdicts(*more):
        arguments = ("compare", "rm_fast", "rm_slow", "--time", "--format", "json", *more)
        return {
            row["op_name"]: row["verdict"] for row in tfarchive(*arguments, db=samples_url).json
        }

    assert verdicts()["wide/MatMul"] == "slower"
    assert verdicts("--min-change", "900%")["wide/MatMul"] == "unchanged"


def test_json_is_one_array_of_objects_for_every_part(revisions_url):
    def rows(*more):
        arguments = ("compare", "blocks_3", "blocks_edited", "--format", "json", *more)
        return tfarchive(*arguments, db=revisions_url).json

    assert {row["part"] for row in rows()} == {"tensors", "time", "ops", "source", "context"}
    assert rows("--ops")[0]["op_name"] == "Abs"
    assert rows("--source")[0]["diff"].startswith("--- /src/train/blocks.py\n")
    assert rows("--context")[0]["name"] == "blocks.py"
    assert rows("--tensors")[0]["rank"] == 1
    assert "edited" in {row["matched_by"] for row in rows("--matches")}


def test_no_rows_come_with_the_reason(samples_url):
    result = tfarchive(
        "compare", "rm_fast", "rm_slow", "--tensors", "--format", "json", db=samples_url
    )
    assert result.json == []
    assert "Nothing was compared: rm_fast recorded no tensors." in result.stderr


def test_an_unknown_run_is_wrong_usage(samples_url):
    assert tfarchive("compare", "nowhere", "rm_slow", db=samples_url).code == 2


@pytest.mark.parametrize("pair", [("train_healthy", "train_broken"), ("rm_fast", "rm_slow")])
@pytest.mark.parametrize("limit", [0, 2])
def test_a_limit_changes_no_count_or_conclusion(samples, pair, limit):
    whole, cut = samples.compare(*pair), samples.compare(*pair, limit=limit)
    assert cut.conclusions == whole.conclusions
    assert (cut.tensors.compared, cut.tensors.notes) == (
        whole.tensors.compared,
        whole.tensors.notes,
    )
    assert cut.tensors.rows.tuples == whole.tensors.rows.tuples[:limit]
    assert len(cut.tensors.rows) + cut.tensors.rows.hidden == len(whole.tensors.rows)
    assert len(cut.time.ops) + cut.time.ops.hidden == len(samples.compare_timings(*pair))
