"""All that commands print. Results go to stdout and notices to stderr.

Any of it may come from a dump, so all of it is made inert here, and none is read as markup.
"""

import csv
import io
import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from archive import text
from archive.cli.tables import Column as Column
from archive.cli.tables import labelled_lines, lay_out, wrapped
from archive.db.rows import Rows
from archive.errors import UsageError
from archive.text.lines import Line
from archive.text.values import to_jsonable, to_text

_LINES_PER_WRITE = 1000
_FORMULA_STARTS = ("=", "+", "-", "@")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"


def prepare_streams() -> None:
    """Has the streams escape a character that the locale lacks, rather than fail."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(line: str = "") -> None:
    """Prints one line of the result."""
    sys.stdout.write(f"{text.inert(line.expandtabs(4))}\n")


def paragraph(prose: str) -> None:
    """Prints prose of the result, wrapped on a terminal."""
    _write(wrapped(prose, _terminal_width()))


def notice(message: str) -> None:
    """Prints a message to stderr."""
    try:
        sys.stdout.flush()  # Keeps the order when both go to one place.
    finally:
        print(text.inert(message, keep="\n"), file=sys.stderr, flush=True)


def print_lines(lines: Iterable[Line]) -> None:
    """Prints a report: labels on the left, and their parts beside them."""
    _write(labelled_lines([(line.label, line.text) for line in lines], _terminal_width()))


def print_rows(
    rows: Rows,
    format: Format = Format.TABLE,
    columns: Sequence[Column | str] | None = None,
    *,
    empty: str = "No rows.",
    noun: str = "row",
) -> None:
    """Prints the rows, and then their notices.

    `columns` shape the table alone: the other formats have every column, unrounded. Where a command
    prints several tables, `noun` tells whose rows were hidden.
    """
    match format:
        case Format.TABLE if rows:
            chosen = [Column(c) if isinstance(c, str) else c for c in columns or rows.columns]
            lines, left_out = lay_out(rows, chosen, _terminal_width())
            _write(lines)
            if left_out:
                notice(f"A wider terminal, or a pipe, also shows: {', '.join(left_out)}.")
        case Format.JSON:
            _write(_json_array(rows))
        case Format.JSONL:
            _write(_json_objects(rows))
        case Format.CSV:
            csv.writer(sys.stdout, lineterminator="\n").writerows(_csv_rows(rows))
    print_notices(rows, noun)
    if format is Format.TABLE and not (rows or rows.hidden or rows.notices):
        notice(empty)


def print_notices(rows: Rows, noun: str = "row") -> None:
    for message in rows.notices:
        notice(message)
    if rows.hidden:
        notice(f"{text.plural(rows.hidden, f'more {noun}')} hidden; --limit 0 shows all.")


def write_document(content: str, destination: str) -> None:
    """Writes to a file, whose folder is made if need be, or with `-` to stdout."""
    content = content.removesuffix("\n") + "\n"
    if destination == "-":
        sys.stdout.write(text.inert(content, keep="\n\t"))
        return
    with created(Path(destination)) as file:
        file.write(content.encode())
    notice(f"Wrote {destination}.")


@contextmanager
def created(path: Path) -> Iterator[BinaryIO]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(question: str) -> bool:
    if not can_ask():
        raise UsageError("This asks first, and there is no terminal to ask on: pass --yes.")
    print(f"{text.inert(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _write(lines: Iterable[str]) -> None:
    remaining = iter(lines)
    while chunk := list(islice(remaining, _LINES_PER_WRITE)):
        sys.stdout.write("\n".join(chunk) + "\n")


def _json_objects(rows: Rows) -> Iterator[str]:
    encode = json.JSONEncoder(allow_nan=False, default=to_jsonable).encode
    for values in rows.tuples:
        row = dict(zip(rows.columns, values, strict=True))
        try:
            yield encode(row)
        except ValueError:  # Few rows hold a NaN, and looking at every value takes twice as long.
            yield encode(to_jsonable(row))


def _json_array(rows: Rows) -> Iterator[str]:
    if not rows:
        yield "[]"
        return
    yield "["
    for number, line in enumerate(_json_objects(rows), 1):
        yield f"  {line}{',' if number < len(rows) else ''}"
    yield "]"


def _csv_rows(rows: Rows) -> Iterator[list[int | str | None]]:
    for values in (rows.columns, *rows.tuples):
        yield [v if v is None or type(v) is int else _csv_field(v) for v in values]


def _csv_field(value: object) -> str:
    """Gives a value as text, after an apostrophe if a spreadsheet would run it as a formula."""
    if not isinstance(value, str):
        return text.inert(to_text(value))
    field = text.inert(value, keep="\n\t")
    is_risky = field.lstrip().startswith(_FORMULA_STARTS) or field.startswith("\t")
    return f"'{field}" if is_risky else field
