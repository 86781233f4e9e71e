"""Python source as numbered lines of classified text. It makes no markup: templates do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from pygments.lexers.python import PythonLexer  # type: ignore[import-untyped]
from pygments.token import Token  # type: ignore[import-untyped]

# Lexing takes about 2 ms a kilobyte, so longer text stays plain.
_MOST_CHARACTERS = 60_000
_LONGEST_LINE = 2000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KINDS = (
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Literal.String, "string"),
    (Token.Literal.Number, "number"),
)

Pieces = list[tuple[str | None, str]]


def numbered(lines: Sequence[str], first: int = 1, last: int | None = None) -> dict[int, Pieces]:
    """Classifies lines `first` to `last`, reading from the top: a string may begin earlier."""
    first = max(first, 1)
    shown = [
        line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"
        for line in lines[: None if last is None else max(last, 0)]
    ]
    text = "\n".join(shown)
    plain: list[Pieces] = [[(None, line)] for line in shown]
    pieces = _classified(text) if len(text) <= _MOST_CHARACTERS else plain
    return dict(enumerate(pieces[first - 1 : len(shown)], first))


@lru_cache(maxsize=32)
def _classified(text: str) -> list[Pieces]:
    lines: list[Pieces] = [[]]
    for _, token, value in PythonLexer().get_tokens_unprocessed(text + "\n"):
        kind = next((name for family, name in _KINDS if token in family), None)
        for index, part in enumerate(value.split("\n")):
            if index:
                lines.append([])
            if lines[-1] and lines[-1][-1][0] == kind:
                lines[-1][-1] = (kind, lines[-1][-1][1] + part)
            elif part:
                lines[-1].append((kind, part))
    return lines


@dataclass(frozen=True)
class DiffLine:
    kind: str
    baseline_number: int | None
    number: int | None
    text: str


def diff_lines(unified: Sequence[str]) -> list[DiffLine]:
    """Gives each line of a unified diff's hunks its numbers in the two files."""
    lines: list[DiffLine] = []
    old = new = 0
    for text in unified:
        if hunk := _HUNK.match(text):
            old, new = int(hunk[1]), int(hunk[2])
            lines.append(DiffLine("comment", None, None, text))
        elif lines:
            kind = {"+": "added", "-": "removed"}.get(text[:1], "same")
            is_old, is_new = kind != "added", kind != "removed"
            lines.append(DiffLine(kind, old if is_old else None, new if is_new else None, text))
            old, new = old + is_old, new + is_new
    return lines
