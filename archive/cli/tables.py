"""Lays rows out in aligned columns. It cuts no value: a narrow terminal folds it.

Every `room` is a terminal's width, or None for a pipe, which gets one line a row however long.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from archive import text
from archive.db.rows import Row, Rows

_GAP = "  "
# Folded narrower than this, a column is harder to read than one record below the other.
_NARROWEST_FOLD = 16


@dataclass(frozen=True)
class Column:
    """A column of a table. `source` is a name (by default the heading) or a function of the row.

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


class _Cells:
    """The text of one column, made inert."""

    def __init__(self, texts: Iterable[str], *, folds: bool, is_numeric: bool = False) -> None:
        self.texts = list(map(text.inert, texts))
        self.folds = folds
        self.is_numeric = is_numeric
        self.width = max(map(text.width, self.texts), default=0)
        self.least_width = min(self.width, _NARROWEST_FOLD) if folds else self.width

    def pad(self, cell: str) -> str:
        padding = " " * (self.width - text.width(cell))
        return padding + cell if self.is_numeric else cell + padding


def lay_out(
    rows: Rows, columns: Sequence[Column], room: int | None
) -> tuple[Iterator[str], list[str]]:
    """Gives a table's lines, and the headings of the columns that there was no room for."""
    table = {cells: column for column in columns if (cells := _render(column, rows))}
    minor = [cells for cells, column in table.items() if column.minor]
    for kept in reversed(range(len(minor) + 1)):
        shown = [cells for cells in table if cells not in minor[kept:]]
        if room is None or _least_width(shown) <= room:
            left_out = [table[cells].heading for cells in minor[kept:]]
            return _grid(shown, room, has_headings=True), left_out
    headings, *records = zip(*(cells.texts for cells in table), strict=True)
    pairs = [pair for record in records for pair in [("", ""), *zip(headings, record, strict=True)]]
    return labelled_lines(pairs[1:], room), []


def labelled_lines(pairs: Sequence[tuple[str, str]], room: int | None) -> Iterator[str]:
    """Puts labels on the left and values beside them."""
    labels = _Cells((label for label, _ in pairs), folds=False)
    return _grid([labels, _Cells((value for _, value in pairs), folds=True)], room)


def wrapped(prose: str, room: int | None) -> Iterator[str]:
    return _grid([_Cells([prose], folds=True)], room)


def _render(column: Column, rows: Rows) -> _Cells | None:
    values = column.values(rows)
    if column.optional and all(value in (None, "", {}) for value in values):
        return None
    kinds = set(map(type, values)) - {type(None)}
    is_numeric = bool(kinds) and kinds <= {int, float, Decimal}
    texts = (column.heading, *map(column.render, values))
    return _Cells(texts, folds=not is_numeric, is_numeric=is_numeric)


def _least_width(table: list[_Cells]) -> int:
    return sum(cells.least_width + len(_GAP) for cells in table) - len(_GAP)


def _grid(table: list[_Cells], room: int | None, *, has_headings: bool = False) -> Iterator[str]:
    """Has Rich fold a table that is too wide. One that fits is only padded, 100 times as fast."""
    if room is None or sum(cells.width + len(_GAP) for cells in table) - len(_GAP) <= room:
        lines = _padded(table, has_headings)
    else:
        lines = _folded(table, has_headings, max(room, _least_width(table)))
    return map(str.rstrip, lines)


def _padded(table: list[_Cells], has_headings: bool) -> Iterator[str]:
    for index, row in enumerate(zip(*(cells.texts for cells in table), strict=True)):
        yield _GAP.join(map(_Cells.pad, table, row))
        if has_headings and index == 0:
            yield _GAP.join("-" * cells.width for cells in table)


def _folded(table: list[_Cells], has_headings: bool, width: int) -> Iterator[str]:
    from rich.console import Console
    from rich.rule import Rule
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, len(_GAP), 0, 0))
    for cells in table:
        justify: Any = "right" if cells.is_numeric else "left"
        grid.add_column(justify=justify, no_wrap=not cells.folds, overflow="fold")
    for index, row in enumerate(zip(*(cells.texts for cells in table), strict=True)):
        grid.add_row(*map(Text, row))  # A Text is never read as markup.
        if has_headings and index == 0:
            grid.add_row(*[Rule(characters="-")] * len(table))
    for line in Console(width=width).render_lines(grid):
        yield "".join(segment.text for segment in line)
