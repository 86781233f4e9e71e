"""Lays rows out in aligned columns. No value is ever cut: a narrow terminal folds it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import zip_longest
from typing import Any

from archive import text
from archive.db.rows import Row, Rows

_GAP = "  "
# Folded narrower than this, a column is harder to read than one record below the other.
_NARROWEST_FOLD = 16
_PIECE = re.compile(r"[^ /]*[ /]|[^ /]+")


@dataclass(frozen=True)
class Column:
    """`source` is a column's name (by default the heading) or a function of the row.

    Numbers align to the right, whatever `render` makes of them. An `optional` column is left out
    when no row has a value for it. A narrow terminal gives up `minor` columns, the last first.
    """

    heading: str
    source: str | Callable[[Row], Any] | None = None
    render: Callable[[Any], str] = text.cell
    optional: bool = False
    minor: bool = False

    def values(self, rows: Rows) -> list[Any]:
        if callable(self.source):
            return [self.source(row) for row in rows]
        return rows.column(self.source or self.heading)


@dataclass(eq=False)
class _Cells:
    texts: list[str]  # The heading first.
    is_numeric: bool
    width: int
    is_minor: bool

    def pad(self, cell: str) -> str:
        padding = " " * (self.width - text.width(cell))
        return padding + cell if self.is_numeric else cell + padding


def lay_out(
    rows: Rows, columns: Sequence[Column], room: int | None
) -> tuple[Iterator[str], list[str]]:
    """The lines, and the headings of the columns that there was no room for.

    `room` is the terminal's width, or None for one line a row however long.
    """
    table = [cells for column in columns if (cells := _render(column, rows))]
    if room is None:
        return _grid(table, folds=False), []
    minor = [cells for cells in table if cells.is_minor]
    for kept in reversed(range(len(minor) + 1)):
        narrower = [cells for cells in table if cells not in minor[kept:]]
        if _fit(narrower, room):
            return _grid(narrower, folds=True), [cells.texts[0] for cells in minor[kept:]]
    return _records(table, room), []


def _grid(table: list[_Cells], *, folds: bool) -> Iterator[str]:
    for index, row in enumerate(zip(*(cells.texts for cells in table), strict=True)):
        lines: Any = [row]
        if folds:
            folded = (fold(cell, cells.width) for cell, cells in zip(row, table, strict=True))
            lines = zip_longest(*folded, fillvalue="")
        for line in lines:
            yield _GAP.join(map(_Cells.pad, table, line)).rstrip()
        if index == 0:
            yield _GAP.join("-" * cells.width for cells in table)


def _render(column: Column, rows: Rows) -> _Cells | None:
    values = column.values(rows)
    if column.optional and all(value in (None, "", {}) for value in values):
        return None
    kinds = set(map(type, values)) - {type(None)}
    texts = [text.inert(cell) for cell in (column.heading, *map(column.render, values))]
    is_numeric = bool(kinds) and kinds <= {int, float, Decimal}
    return _Cells(texts, is_numeric, max(map(text.width, texts)), column.minor)


def _fit(table: list[_Cells], room: int) -> bool:
    """Narrows the widest columns of text until the table fits, if it can."""
    room -= len(_GAP) * (len(table) - 1)
    for cap in range(max(room, _NARROWEST_FOLD), _NARROWEST_FOLD - 1, -1):
        widths = [cells.width if cells.is_numeric else min(cells.width, cap) for cells in table]
        if sum(widths) <= room:
            for cells, width in zip(table, widths, strict=True):
                cells.width = width
            return True
    return False


def _records(table: list[_Cells], room: int) -> Iterator[str]:
    headings, *rows = zip(*(cells.texts for cells in table), strict=True)
    for index, row in enumerate(rows):
        if index:
            yield ""
        yield from labelled_lines(list(zip(headings, row, strict=True)), room)


def labelled_lines(pairs: Sequence[tuple[str, str]], room: int | None) -> Iterator[str]:
    indent = max((text.width(label) for label, _ in pairs), default=0) + len(_GAP)
    for label, value in pairs:
        lines = [value] if room is None else fold(value, max(room - indent, _NARROWEST_FOLD))
        for index, line in enumerate(lines):
            start = "" if index else label
            yield f"{start}{' ' * (indent - text.width(start))}{line}".rstrip()


def fold(cell: str, width: int) -> list[str]:
    """Breaks after a space or a slash where it can, and anywhere where it must."""
    if text.width(cell) <= width:
        return [cell]
    lines = [""]
    for piece in _PIECE.findall(cell):
        for part in [piece] if text.width(piece.rstrip()) <= width else piece:
            if lines[-1] and text.width(lines[-1] + part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return [line.rstrip() for line in lines]
