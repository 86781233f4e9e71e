"""The user's command line: what it runs, at which commit, and how the launcher gets in."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

from archive.analysis.runs.names import is_reference
from archive.errors import UsageError

LAUNCHER = Path(__file__).resolve().parent / "launcher"

_INTERPRETER = re.compile(r"python[\d.]*[a-z]?")
_PYTHON_SHEBANG = re.compile(rb"#![^\n]*\bpython")
# Short options, then perhaps one that takes a value, which is the rest of the word or the next one.
_OPTIONS = re.compile(r"-(?P<flags>[^cmWX]*)(?:(?P<valued>[cmWX])(?P<value>.*))?", re.DOTALL)
_SKIPS_SITECUSTOMIZE = frozenset("EIS")
_GIT_TIMEOUT_SECONDS = 30


class TargetKind(StrEnum):
    """What Python is to run, as the option that says so."""

    CODE = "-c"
    MODULE = "-m"
    SCRIPT = "--"


@dataclass(frozen=True)
class PythonCommand:
    words: tuple[str, ...]
    kind: TargetKind
    # The code, the module's name or the script's path; `-` is standard input.
    target: str
    # What the program is given.
    arguments: tuple[str, ...]
    # The same command by way of a launcher script, if its options leave no other way in.
    isolated: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, command: Sequence[str | os.PathLike[str]]) -> Self:
        if isinstance(command, str) or not command:
            raise UsageError("Give the command as separate words, such as: python train.py")
        words = tuple(os.fspath(word) for word in command)
        program = shutil.which(words[0])
        if program is None:
            hint = f" Try: python {words[0]}" if words[0].endswith(".py") else ""
            raise UsageError(f"There is no program {words[0]!r} to run.{hint}")
        if any(_INTERPRETER.fullmatch(p.name) for p in (Path(program), Path(program).resolve())):
            return cls._of_interpreter(words)
        with Path(program).open("rb") as file:
            if _PYTHON_SHEBANG.match(file.read(512)):
                return cls(words, TargetKind.SCRIPT, program, words[1:])
        raise UsageError(
            f"{words[0]!r} is not Python. Record the interpreter itself, with any wrapper outside:"
            " WRAPPER tfarchive record -- python train.py"
        )

    @classmethod
    def _of_interpreter(cls, words: tuple[str, ...]) -> Self:
        """Reads Python's own options, to find what it will run."""
        options: list[str] = []
        flags, kind, rest = "", TargetKind.SCRIPT, list(words[1:])
        while kind is TargetKind.SCRIPT and rest and rest[0].startswith("-") and rest[0] != "-":
            word = rest.pop(0)
            if word == "--":
                break
            if word.startswith("--"):
                options += [word, *_pop_if(rest, word == "--check-hash-based-pycs")]
            elif (found := _OPTIONS.fullmatch(word)) and found["valued"] in ("c", "m"):
                flags += found["flags"]
                options += [f"-{found['flags']}"] if found["flags"] else []
                kind = TargetKind(f"-{found['valued']}")
                rest[:0] = [found["value"]] if found["value"] else []
            elif found:
                flags += found["flags"]
                options += [word, *_pop_if(rest, found["value"] == "")]
        if not rest:
            raise UsageError("The command names no script, -m module or -c code for Python to run.")
        if kind is TargetKind.SCRIPT and rest[0] != "-" and not Path(rest[0]).exists():
            raise UsageError(f"There is no script {rest[0]!r}.")
        if _SKIPS_SITECUSTOMIZE.isdisjoint(flags):
            return cls(words, kind, rest[0], tuple(rest[1:]))
        if (kind, rest[0]) == (TargetKind.SCRIPT, "-"):
            raise UsageError("A program on standard input cannot be recorded under -E, -I or -S.")
        launcher = str(LAUNCHER / "_tfarchive_isolated.py")
        isolated = (words[0], *options, launcher, kind, *rest)
        return cls(words, kind, rest[0], tuple(rest[1:]), isolated)

    @property
    def script(self) -> Path | None:
        is_file = self.kind is TargetKind.SCRIPT and self.target != "-"
        return Path(self.target).resolve() if is_file else None

    @property
    def run_name(self) -> str:
        if self.script is None:
            title = self.target if self.kind is TargetKind.MODULE else "python"
        else:
            title = self.script.parent.name if self.script.stem == "__main__" else self.script.stem
        title = "".join(character if character.isprintable() else "_" for character in title)
        return f"{title}.py" if is_reference(title) or not title.strip() else title

    def environment(self, control: Path) -> dict[str, str]:
        """Our environment, with what loads the launcher, which takes that out again."""
        environment = {**os.environ, "TFARCHIVE_RECORDING": str(control)}
        if not self.isolated:
            paths = filter(None, [str(LAUNCHER), os.environ.get("PYTHONPATH")])
            environment["PYTHONPATH"] = os.pathsep.join(paths)
        return environment


def git_tags(script: Path | None) -> dict[str, str]:
    """Gives `commit` and `dirty`, where known, of the script's repository or else the current."""
    folders = [script if script.is_dir() else script.parent] if script else []
    for folder in (*folders, Path()):
        if commit := _git(folder, "rev-parse", "--verify", "HEAD"):
            edited = _git(folder, "status", "--porcelain", "--untracked-files=no")
            # Logs and checkpoints are untracked too, and say nothing about the code.
            added = _git(folder, "ls-files", "--others", "--exclude-standard", ":/*.py")
            if edited is None or added is None:
                return {"commit": commit}
            return {"commit": commit, "dirty": "true" if edited or added else "false"}
    return {}


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            errors="replace",
            timeout=_GIT_TIMEOUT_SECONDS,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None


def _pop_if(words: list[str], is_wanted: bool) -> list[str]:
    return [words.pop(0)] if is_wanted and words else []
