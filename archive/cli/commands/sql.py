"""The user's own queries."""

import io
import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from archive.cli import options, output
from archive.cli.output import Format
from archive.errors import UsageError

app = typer.Typer()

_QUERY = re.compile(r"\W*(select|with|values|table|explain|show)\s|.*\n", re.IGNORECASE)


# Without the setting, a query that opens with a `--` comment would be taken for an option.
@app.command(context_settings={"ignore_unknown_options": True})
def sql(
    query: Annotated[
        str | None,
        typer.Argument(metavar="QUERY", help="The SQL, or a .sql file. Default, or -: stdin."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Read the SQL from a file.")
    ] = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Run one read-only SQL query.

    Views need no schema name: tfarchive sql "SELECT run, health FROM run_summary".
    """
    statement = _read(query, file)
    with options.open_archive() as archive:
        rows = archive.sql(statement, limit=options.row_limit(limit, format, table_default=1000))
    output.print_rows(rows, format)


def _read(query: str | None, file: Path | None) -> str:
    if query is not None and file is not None:
        raise UsageError("Give a query or --file, not both.")
    if query is not None and query != "-":
        if query.startswith("-") and "\n" not in query:
            raise UsageError(f"There is no option {query}. See `tfarchive sql --help`.")
        is_path = query.lower().endswith(".sql") and not _QUERY.match(query)
        return _decode(Path(query).read_bytes()) if is_path else query
    if file is not None and str(file) != "-":
        return _decode(file.read_bytes())
    if sys.stdin is None or (query is None and file is None and sys.stdin.isatty()):
        raise UsageError("Give a query as an argument, with --file, or on stdin.")
    return _decode(sys.stdin.buffer.read())


def _decode(content: bytes) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, with any line ending."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        raise UsageError(
            f"The query is not valid {error.encoding.upper()} at byte {error.start:,}:"
            " save it as UTF-8."
        ) from None
