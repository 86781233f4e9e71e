"""All of `record` that needs no TensorFlow. Where a dump is needed, the program copies a sample."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from archive.record.command import git_tags
from archive.record.folder import DumpFolder
from tests.record.harness import as_if_new, finish, outage, recording, suggested_command, wait_for
from tests.support.cli import tfarchive

pytestmark = pytest.mark.slow

WRITE_DUMP = """
import glob, os, shutil, sys, time
[folder] = glob.glob(os.environ["DUMP_FOLDER"])
for path in glob.glob(sys.argv[1] + "/tfdbg_events.*"):
    shutil.copy(path, folder)
"""
COUNT_SIGNALS = """
import signal, sys, time
caught = []
signal.signal(int(sys.argv[1]), lambda *_: caught.append(1))
print("ready", flush=True)
while not caught:
    time.sleep(0.01)
time.sleep(0.4)
print(len(caught))
"""


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("DUMP_FOLDER", f"{folder}/tfarchive-record-*")
    return folder


def dumping(name, then=""):
    return [sys.executable, "-c", WRITE_DUMP + then, str(as_if_new(name, Path(name).resolve()))]


def test_a_run_is_tagged_its_fault_is_told_and_its_files_are_removed(archive, db_url, temporary):
    program = dumping("train_broken", "sys.exit(3)")
    result = tfarchive("record", "--name", "mine", "--tag", "lr=1", "--", *program, db=db_url)
    assert (result.code, result.stdout) == (3, "")
    assert "log_probs = tf.math.log(probs)" in result.stderr
    assert archive.tags("mine") == {"lr": "1", "exit_code": "3"}
    assert not any(temporary.iterdir())


def test_only_a_name_that_was_asked_for_is_taken_from_an_earlier_run(archive):
    notices = []
    unnamed = archive.record(dumping("mode_shape")).run
    archive.record(dumping("non_ascii"))
    assert archive.resolve(unnamed.name) == unnamed

    named = archive.record(dumping("train_broken"), name=unnamed.name, notify=notices.append).run
    assert archive.resolve(unnamed.name) == named
    assert any(archive.resolve(unnamed).name in notice for notice in notices)

    empty = archive.record([sys.executable, "-c", "pass"], name=unnamed.name).run
    assert archive.resolve(unnamed.name) == empty != named


def test_a_job_that_ends_before_it_can_be_stopped_still_fails(db_url):
    assert tfarchive("record", "--stop-on-fault", *dumping("train_broken"), db=db_url).code == 1


def test_damaged_files_are_kept(archive):
    recorded = archive.record(dumping("damaged_crc"))
    assert "damaged" in recorded.warnings[0]
    assert len(list(recorded.folder.glob("tfdbg_events.*"))) == 6


def test_without_the_database_the_files_are_kept_with_a_command(
    archive, postgres, db_url, monkeypatch
):
    monkeypatch.setenv("TFARCHIVE_DB", db_url)
    with outage(postgres, db_url):
        result = tfarchive("record", "--name=it's", "--tag=a=b c", *dumping("mode_full_health"))
    assert result.code == 0
    assert "The program goes on" in result.stderr
    assert tfarchive(*suggested_command(result.stderr)).code == 0
    assert archive.tags("it's") == {"a": "b c", "exit_code": "0"}


def test_archiving_takes_up_again_when_the_database_is_back(archive, postgres, db_url, tmp_path):
    program = dumping("mode_full_health", "print(input())")
    with ExitStack() as down:
        down.enter_context(outage(postgres, db_url))
        with recording(db_url, *program, cwd=tmp_path) as process:
            assert "The program goes on" in process.stderr.readline()
            down.close()
            wait_for(lambda: len(archive.runs()))
            assert finish(process, "still here\n").stdout == "still here\n"
    assert archive.tags("python") == {"exit_code": "0"}


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)], ids=["group", "us"]
)
def test_the_program_gets_each_signal_once(db_url, tmp_path, number, send):
    program = [sys.executable, "-c", COUNT_SIGNALS, int(number)]
    with recording(db_url, *program, cwd=tmp_path) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, number)
        result = finish(process)
    assert (result.returncode, result.stdout) == (0, "1\n")


def test_a_death_by_signal_passes_through(archive, db_url, tmp_path):
    program = dumping("mode_full_health", "os.kill(os.getpid(), 9)")
    with recording(db_url, *program, cwd=tmp_path) as process:
        assert finish(process).returncode == -signal.SIGKILL
    assert archive.tags("python") == {"exit_code": "137", "signal": "SIGKILL"}


@pytest.mark.parametrize(
    ("words", "code", "reason"),
    [
        (
            ["-S", "-c", "try: import tensorflow\nexcept ImportError: pass"],
            0,
            f"TensorFlow is not installed for {sys.executable}",
        ),
        (["-c", "pass"], 0, "never imported TensorFlow"),
    ],
    ids=["missing", "unused"],
)
def test_an_empty_recording_is_explained(archive, temporary, words, code, reason):
    recorded = archive.record([sys.executable, *words])
    assert (recorded.returncode, recorded.folder) == (code, None)
    assert archive.why("latest").verdict == "unknown"
    assert reason in recorded.warnings[0]
    assert not any(temporary.iterdir())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--mode", "health"], "must be one of"),
        (["--mode", "profile", "--stop-on-fault"], "cannot show a fault"),
        (["--mode", "profile", "--dtype", "float32"], "no filter"),
        (["--mode", "profile", "--profile-seconds", "nan"], "above 0"),
        (["--profile-calls", "3"], "need --mode profile"),
        (["--dtype", "float33"], "not a dtype"),
        (["--op-regex", "("], "not a regular expression"),
        (["--name", "latest"], "cannot name a run"),
        (["--tag", "lr"], "KEY=VALUE"),
        (["--keep", os.devnull], "Cannot record into"),
        (["--nmae", "x"], "--nmae"),
        (["--", "sh"], "is not Python"),
        (["--", "train.py"], "Try: python train.py"),
        (["--", sys.executable, "absent.py"], "no script"),
    ],
)
def test_a_mistake_is_refused_before_the_program_starts(tmp_path, options, complaint):
    result = tfarchive("record", *options, sys.executable, "-c", "open('ran', 'w')")
    assert result.code == 2
    assert complaint in result.stderr
    assert not (tmp_path / "ran").exists()


def test_recordings_into_one_folder_stay_apart(tmp_path):
    keep = tmp_path / "keep"
    with DumpFolder(keep) as first, DumpFolder(keep) as second:
        assert (first.path, second.path.parent) == (keep, keep)
        for folder in (first, second):
            (folder.path / "tfdbg_events.1.host.metadata").touch()
        assert first.sources() == [keep / "tfdbg_events.1.host.metadata"]
        assert second.sources() == [second.path]


def test_only_code_makes_a_tree_dirty(tmp_path):
    script = tmp_path / "project/train.py"
    script.parent.mkdir()
    script.write_text("1")
    assert git_tags(script) == {}
    git = ["git", "-C", script.parent, "-c", "user.name=a", "-c", "user.email=a@localhost"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "First"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    script.with_name("train.log").touch()
    assert git_tags(script) == {"commit": commit, "dirty": "false"}
    script.with_name("model.py").touch()
    assert git_tags(script)["dirty"] == "true"
    script.with_name("model.py").unlink()
    script.write_text("2")
    assert git_tags(script)["dirty"] == "true"


def test_a_fault_stops_the_job_while_it_runs(archive):
    recorded = archive.record(dumping("train_broken", "time.sleep(100)"), stop_on_fault=True)
    assert (recorded.was_stopped, recorded.returncode) == (True, -signal.SIGTERM)
    assert archive.tags(recorded.run)["stopped"] == "fault"
