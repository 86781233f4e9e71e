"""A program under the launcher sees what it would see without it."""

import ast
import os
import subprocess
import sys

import pytest

from archive import UsageError
from archive.record.command import LAUNCHER, PythonCommand

OBSERVER = """\
import os, sys
print(sys.argv, sys.path, sys.flags, sys._xoptions, sys.warnoptions, sorted(os.environ.items()))
print(__name__, globals().get("__file__"), vars(sys.modules["__main__"]) is globals())
print(__spec__ and __spec__.name, sys.stdin.read())
print(getattr(sys.modules.get("sitecustomize"), "OWNER", None))
def fail():
    raise KeyError("lost")
fail()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "pkg").mkdir()
    for name in ("train.py", "pkg/__main__.py"):
        (tmp_path / name).write_text(OBSERVER)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_both_ways(words, control):
    command = PythonCommand.parse([sys.executable, *words])
    results = [
        subprocess.run(argv, env=env, input="typed", capture_output=True, text=True)
        for argv, env in [
            (command.words, dict(os.environ)),
            (command.isolated or command.words, command.environment(control)),
        ]
    ]
    assert (control / "events").read_text().startswith("started ")
    return [(result.returncode, result.stdout, result.stderr) for result in results]


@pytest.mark.parametrize(
    "words",
    [
        ["-u", "-X", "utf8", "-Wignore", "train.py", "-c", "two words"],
        ["-Bm", "pkg", "--epochs", "3"],
        ["-c", OBSERVER, "-m"],
        ["-I", "train.py", "-E"],
        ["-SB", "--", "train.py"],
        ["-Empkg", "x"],
        ["-I", "pkg"],
    ],
    ids=lambda words: words[0],
)
def test_the_program_cannot_tell_that_it_is_recorded(project, words):
    plain, recorded = run_both_ways(words, project)
    assert "KeyError: 'lost'" in plain[2]
    assert recorded == plain


def test_the_users_own_path_and_sitecustomize_still_apply(project, monkeypatch):
    (project / "pkg/sitecustomize.py").write_text("OWNER = 'the user'")
    monkeypatch.setenv("PYTHONPATH", str(project / "pkg"))
    plain, recorded = run_both_ways(["train.py"], project)
    assert "the user" in plain[1]
    assert recorded == plain


def test_the_launcher_is_written_for_python_3_8_and_its_standard_library():
    for path in LAUNCHER.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                assert {alias.name for alias in node.names} <= sys.stdlib_module_names
            elif isinstance(node, ast.ImportFrom) and not node.level:
                assert node.module.partition(".")[0] in sys.stdlib_module_names


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (["-X", "dev", "train.py"], "train"),
        (["-um", "models.train"], "models.train"),
        (["pkg/__main__.py"], "pkg"),
        (["-c", "pass"], "python"),
        (["-m", "latest"], "latest.py"),
    ],
)
def test_a_run_is_named_after_its_program(project, words, name):
    assert PythonCommand.parse([sys.executable, *words]).run_name == name


def test_an_executable_script_is_python_if_its_first_line_says_so(project):
    script = project / "train"
    script.touch(0o755)
    script.write_text("#!/usr/bin/env python3\n")
    assert PythonCommand.parse(["./train"]).script == script
    script.write_text("#!/bin/sh\npython train.py\n")
    with pytest.raises(UsageError, match="is not Python"):
        PythonCommand.parse(["./train"])
