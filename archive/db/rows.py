"""The result of every query."""

import html
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from importlib import import_module
from itertools import compress
from typing import Any, overload

from archive.errors import missing_package
from archive.text.values import to_jsonable, to_text

_NOTEBOOK_ROWS = 100


class Row(Mapping[str, Any]):
    """A read-only mapping from column name to value."""

    __slots__ = ("_positions", "_values")

    def __init__(self, positions: Mapping[str, int], values: tuple[Any, ...]) -> None:
        self._positions = positions
        self._values = values

    def __getitem__(self, column: str) -> Any:
        return self._values[self._positions[column]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))


class Rows(Sequence[Row]):
    """A sequence of rows.

    `tuples` holds the bare values, in the order of `columns`. `hidden` counts the later rows that
    a limit left out. `notices` say what a reader should know, such as why there are no rows.
    """

    def __init__(
        self,
        columns: Iterable[str],
        tuples: Iterable[tuple[Any, ...]] = (),
        *,
        hidden: int = 0,
        notices: Iterable[str] = (),
    ) -> None:
        self._positions = _distinct_names(columns)
        self.columns = tuple(self._positions)
        self.tuples = list(tuples)
        self.hidden = hidden
        self.notices = tuple(notices)

    @staticmethod
    def of_one(row: Mapping[str, Any]) -> "Rows":
        return Rows(row, [tuple(row.values())])

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Rows": ...
    def __getitem__(self, index: int | slice) -> "Row | Rows":
        if isinstance(index, slice):
            return Rows(self.columns, self.tuples[index])
        return Row(self._positions, self.tuples[index])

    def __iter__(self) -> Iterator[Row]:
        return (Row(self._positions, values) for values in self.tuples)

    def __len__(self) -> int:
        return len(self.tuples)

    def __repr__(self) -> str:
        hidden = f", {self.hidden:,} more hidden" if self.hidden else ""
        return f"<Rows: {len(self):,} of ({', '.join(self.columns)}){hidden}>"

    def column(self, name: str) -> list[Any]:
        position = self._positions[name]
        return [values[position] for values in self.tuples]

    def where(self, condition: Callable[[Row], object]) -> "Rows":
        """The rows that meet the condition."""
        return Rows(self.columns, compress(self.tuples, map(condition, self)))

    def with_notices(self, *notices: str) -> "Rows":
        return Rows(self.columns, self.tuples, hidden=self.hidden, notices=self.notices + notices)

    def to_jsonable(self) -> list[dict[str, Any]]:
        """What `--format json` prints."""
        return [dict(zip(self.columns, map(to_jsonable, row), strict=True)) for row in self.tuples]

    def to_pandas(self) -> Any:
        """A DataFrame. Integers stay exact beside NULLs, which as floats they would not."""
        pandas = _optional("pandas")
        series = {}
        for name in self.columns:
            values = self._numeric_as_float(name)
            kinds = set(map(type, values))
            nullable = {int: "Int64", bool: "boolean"} if type(None) in kinds else {}
            kinds.discard(type(None))
            dtype = nullable.get(kinds.pop()) if len(kinds) == 1 else None
            series[name] = pandas.Series(values, dtype=dtype)
        return pandas.DataFrame(series)

    def to_arrow(self) -> Any:
        """A pyarrow Table. JSON objects, whose keys vary by row, become JSON text."""
        pyarrow = _optional("pyarrow")
        return pyarrow.table(
            {
                name: [
                    to_text(value) if isinstance(value, dict) else value
                    for value in self._numeric_as_float(name)
                ]
                for name in self.columns
            }
        )

    def _numeric_as_float(self, name: str) -> list[Any]:
        return [float(v) if isinstance(v, Decimal) else v for v in self.column(name)]

    def _repr_html_(self) -> str:
        def line(tag: str, values: Iterable[object]) -> str:
            cells = "".join(f"<{tag}>{html.escape(to_text(value))}</{tag}>" for value in values)
            return f"<tr>{cells}</tr>"

        shown = self.tuples[:_NOTEBOOK_ROWS]
        rest = len(self) - len(shown) + self.hidden
        notices = [*self.notices, *([f"Rows not shown: {rest:,}."] if rest else [])]
        # The classes keep a notebook from typesetting what stands between dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead>{line('th', self.columns)}</thead>"
            f"<tbody>{''.join(line('td', values) for values in shown)}</tbody></table>"
            f"{''.join(f'<p>{html.escape(notice)}</p>' for notice in notices)}</div>"
        )


def _distinct_names(columns: Iterable[str]) -> dict[str, int]:
    """Numbers the repeats of a name, which SQL allows and a mapping would lose."""
    given = list(columns)
    positions: dict[str, int] = {}
    for position, column in enumerate(given):
        name, number = column, 1
        while name in positions or (number > 1 and name in given):
            number += 1
            name = f"{column}_{number}"
        positions[name] = position
    return positions


def _optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError:
        raise missing_package("This", package) from None
