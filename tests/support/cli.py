"""Runs a tfarchive command in this process."""

import csv
import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest

from archive.cli.app import run
from archive.cli.failures import INTERNAL_ERROR


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=_not_json)

    @property
    def csv(self):
        return list(csv.DictReader(io.StringIO(self.stdout)))


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


class _Stream(io.TextIOWrapper):
    def __init__(self, content=b"", *, is_terminal):
        super().__init__(io.BytesIO(content), encoding="utf-8", newline="")
        self._is_terminal = is_terminal

    def isatty(self):
        return self._is_terminal

    def written(self):
        self.flush()
        return self.buffer.getvalue().decode()


def tfarchive(*arguments, db=None, stdin="", terminal=None):
    """`terminal` is a width in columns; without it, all three streams are pipes.

    An unexpected exception in the command fails the test, with its traceback.
    """
    words = [*(["--db", db] if db else []), *map(str, arguments)]
    content = stdin.encode() if isinstance(stdin, str) else stdin
    out, err = (_Stream(is_terminal=bool(terminal)) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "stdin", _Stream(content, is_terminal=bool(terminal)))
        patch.setitem(os.environ, "COLUMNS", str(terminal or 80))
        patch.setitem(os.environ, "TFARCHIVE_TRACEBACK", "1")
        code = run(words)
    assert code != INTERNAL_ERROR, err.written()
    return Result(code, out.written(), err.written())
