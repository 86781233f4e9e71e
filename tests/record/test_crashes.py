"""How a program ended is part of its run. Where a dump is needed, the program copies a sample."""

import json
import shutil
import sys

import pytest

from archive.formats.endings import ENDING_FILE_NAME
from tests.record.harness import as_if_new
from tests.support.cli import tfarchive
from tests.support.samples import sample

pytestmark = pytest.mark.slow

RAISES = """\
def train():
    raise ValueError("label <b>4</b>\\n is \\0 out of range \\ud800")
train()
"""
IN_A_THREAD = """\
import threading
threading.Thread(target=exit).start()
threading.Thread(target=lambda: 1 / 0, name="loader").start()
"""
OWN_HOOK = "import sys\nsys.excepthook = lambda *_: None\n{}['key']"
INTERRUPTED = "import signal\nsignal.signal(2, signal.default_int_handler)\nsignal.raise_signal(2)"


@pytest.fixture
def run(archive, tmp_path):
    def record(code, **options):
        keep = tmp_path / "kept"
        (tmp_path / "train.py").write_text(code)
        return archive.record([sys.executable, tmp_path / "train.py"], keep=keep, **options)

    return record


@pytest.fixture
def kept(run, tmp_path):
    """The files of a run that crashed after some healthy steps."""
    source, target = str(as_if_new("train_healthy", tmp_path / "source")), str(tmp_path / "kept")
    copy = f"import shutil; shutil.copytree({source!r}, {target!r}, dirs_exist_ok=True)"
    return run(f"{copy}\n{RAISES}").folder


def ending(archive):
    [row] = archive.sql("SELECT * FROM run_endings")
    return {key: value for key, value in dict(row).items() if key not in ("run", "run_id")}


@pytest.mark.parametrize(
    ("code", "detail"),
    [
        (RAISES, r"raised ValueError at train.py:2: label <b>4</b> is \x00 out of range \ud800"),
        (OWN_HOOK, "raised KeyError at train.py:3: 'key'"),
        ("\nif", "raised SyntaxError at train.py:2: invalid syntax (train.py, line 2)"),
        (IN_A_THREAD, "thread loader raised ZeroDivisionError at train.py:3: division by zero"),
        (INTERRUPTED, "raised KeyboardInterrupt at train.py:3."),
        ("raise SystemExit(3)", "exited with code 3."),
        ("import os; os.kill(os.getpid(), 9)", "was killed by SIGKILL."),
    ],
    ids=["exception", "own hook", "syntax", "thread", "ctrl-c", "exit", "signal"],
)
def test_a_crash_before_tensorflow_is_the_latest_run_and_fails(archive, run, code, detail):
    archive.ingest(sample("rm_fast"), name="before")
    run(code, mode="profile")
    diagnosis = archive.why("latest")
    assert (diagnosis.run.name, diagnosis.verdict) == ("train", "crashed")
    assert diagnosis.crash.detail.endswith(detail)
    assert archive.check("latest", "before", parts=["step"]).verdict == "fail"


def test_a_crashs_temporary_files_are_removed(archive):
    recorded = archive.record([sys.executable, "-c", RAISES])
    assert (recorded.run.name, recorded.folder) == ("python", None)


def test_a_crash_is_shown_and_never_passes(archive, db_url, kept):
    for command in (["why"], ["why", "--format=json"], ["show"], ["check", "--baseline=train"]):
        result = tfarchive(*command, "train", db=db_url)
        said = result.stdout + result.stderr
        assert "ValueError" in said
        assert "train.py:3" in said
        assert "no fault" not in said.lower()
    assert "crashed" in tfarchive("runs", db=db_url).stdout
    for parts in (None, ["health"], ["step"], ["ops", "memory"]):
        assert archive.check("train", "train", parts=parts, accept="*").verdict == "fail"
        assert archive.check("train", baseline_tags={"a": "b"}, parts=parts).verdict == "fail"


def test_a_crash_outlasts_pruning_and_export_and_comes_back_from_the_files(archive, kept, tmp_path):
    first = ending(archive)
    assert first["code"].startswith("raise ValueError(")
    archive.prune("train")
    assert ending(archive) == first
    archive.ingest(kept, restore=True)
    assert ending(archive) == first
    archive.export_parquet("train", output=tmp_path / "exports")
    for source in (tmp_path / "exports", kept):
        archive.delete("train")
        archive.ingest(source, name="train", restore=True)
        assert ending(archive) == first
        assert archive.tags("train")["exit_code"] == "1"


@pytest.mark.parametrize("first", ["tfarchive-*", "tfdbg_*"])
def test_the_files_may_arrive_in_any_order(archive, kept, tmp_path, first):
    archive.delete("train")
    copy = tmp_path / "copy"
    copy.mkdir()
    for pattern in (first, "*"):
        for path in kept.glob(pattern):
            shutil.copy2(path, copy)
        archive.ingest(copy, restore=True)
    [only] = archive.runs()
    assert (only["outcome"], only["executions"] > 0) == ("crashed", True)


def test_a_recording_that_never_ended_cannot_pass(archive, tmp_path):
    folder = shutil.copytree(sample("rm_fast"), tmp_path / "killed")
    begun = {"format": "tfarchive-ending", "recording_id": "a", "started_at": 1.0}
    for outcome, verdict in [("unfinished", "too_little_evidence"), ("finished", "pass")]:
        (folder / ENDING_FILE_NAME).write_text(json.dumps({**begun, "outcome": outcome}))
        archive.ingest(folder)
        assert archive.check("killed", "killed", parts=["step"]).verdict == verdict


@pytest.mark.parametrize("rest", ['"outcome": "cra', '"outcome": "crashed", "line": "x"}'])
def test_a_damaged_ending_is_a_problem_of_its_run(archive, tmp_path, rest):
    folder = shutil.copytree(sample("train_healthy"), tmp_path / "torn")
    start = '{"format": "tfarchive-ending", "recording_id": "a", "started_at": 1.0, '
    (folder / ENDING_FILE_NAME).write_text(start + rest)
    assert len(archive.ingest(folder).problems) == 1
    assert archive.check("torn", "torn", parts=["health"]).verdict == "too_little_evidence"


def test_a_run_with_only_the_tag_of_a_failure_fails(archive):
    archive.ingest(sample("train_healthy"), name="old", tags={"exit_code": "1"})
    assert archive.check("old", "old").verdict == "fail"


def test_the_pages_and_the_api_show_a_crash(kept, db_url, open_web):
    client = open_web(db_url)
    page = client.get("/runs/train").text
    assert "Crashed: The program raised ValueError at train.py:3: label &lt;b&gt;4" in page
    assert "<b>4" not in page
    assert "▲ crashed" in client.get("/").text
    assert "ValueError" in client.get("/api/why?run=train").headers["X-Notices"]
    assert client.get("/api/runs").json()[0]["outcome"] == "crashed"
