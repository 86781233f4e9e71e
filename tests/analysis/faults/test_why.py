"""The commands, and what outlasts the dump."""

from datetime import timedelta

from tests.support.cli import tfarchive
from tests.support.dumps import Dump
from tests.support.samples import sample


def test_why_puts_the_cause_first_and_the_mask_last(samples_url):
    result = tfarchive("why", "train_broken", "--baseline", "train_healthy", db=samples_url)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.code == 0
    assert lines[0] == "fault Log gave -inf, as it took the logarithm of 0."
    assert lines[2].startswith("code train.py:38 log_probs = tf.math.log(probs)")
    assert "op train_step/Log:0 step 8 float32, 1 of 12 is -inf" in lines
    assert "input Softmax_1:0 was finite, with 1 zero" in lines
    assert lines[-1].startswith("harmless train_step/mask:0")
    assert lines[-1].endswith("gone after Softmax; train_healthy has it too")


def test_why_never_calls_an_unknown_run_clean(samples_url):
    report = tfarchive("why", "mode_no_tensor", db=samples_url).stdout
    assert report.startswith("unknown")
    assert "FULL_HEALTH" in report
    rows = tfarchive("why", "mode_no_tensor", "--format", "json", db=samples_url)
    assert rows.json == []
    assert "NO_TENSOR" in rows.stderr
    assert tfarchive("why", "keras_fit", db=samples_url).stdout.startswith("no fault")


def test_why_gives_rows_on_request(samples_url):
    rows = tfarchive("why", "float16_fault", "--format", "json", db=samples_url).json
    assert [(row["rank"], row["verdict"]) for row in rows] == [(1, "fault"), (2, "harmless")]
    assert "Log_3" in tfarchive("why", "parallel_session", "--all", db=samples_url).stdout


def test_an_unknown_baseline_is_wrong_usage(samples_url):
    assert tfarchive("why", "train_broken", "--baseline", "nothing", db=samples_url).code == 2


def test_faults_lists_the_lines_of_a_run(samples_url):
    assert "train.py:38" in tfarchive("faults", "train_broken", db=samples_url).stdout


def test_an_unanalysed_run_says_so(archive, connection):
    archive.ingest(sample("train_healthy"))
    connection.execute("UPDATE runs SET is_settled = false")
    diagnosis = archive.why("train_healthy")
    assert diagnosis.verdict == "unknown"
    assert "under way or was interrupted" in diagnosis.blind_spots[0]


def test_origins_and_their_evidence_outlast_pruning(archive):
    archive.ingest(sample("train_broken"), sample("train_shifted"))
    before = archive.why("train_broken", "train_shifted")
    archive.prune("train_broken", "train_shifted")
    after = archive.why("train_broken", "train_shifted")
    assert after.run.pruned_at
    assert after.origins == before.origins
    assert archive.recurring_faults(op_type="Log")[0]["run_names"] == ["train_broken"]


def test_a_fault_recurs_though_its_line_and_folder_move(archive, tmp_path):
    for number in range(2):
        dump = Dump(
            tmp_path / f"n{number}", started=1_700_000_000 + number, script=f"/{number}/a.py"
        )
        for filler in range(number + 1):
            last = dump.execute("Mul", code=f"line {filler}")
        dump.execute("Log", [last], code="y = log(x)", neg_inf=1)
        archive.ingest(dump.write())
    [row] = archive.recurring_faults()
    assert (row["runs"], row["file"], row["line"], row["last_run"]) == (2, "/1/a.py", 3, "n1")
    assert row["last_seen"] - row["first_seen"] == timedelta(seconds=1)


def test_faults_at_different_ops_of_unknown_type_do_not_recur(archive, tmp_path):
    for name in ("Log", "Exp"):
        dump = Dump(tmp_path / name)
        graph = dump.graph("step")
        dump.trace(graph, name, nan=1)
        dump.call(graph, nan=1)
        archive.ingest(dump.write())
    assert archive.recurring_faults().column("runs") == [1, 1]
