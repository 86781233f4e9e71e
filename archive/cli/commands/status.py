"""`tfarchive status`."""

from typing import Annotated

import typer

from archive import parsing
from archive.cli import options
from archive.cli.output import Format, print_lines, print_rows
from archive.errors import ExitCode

app = typer.Typer()

_EXIT_CODES = {
    "ok": ExitCode.DONE,
    "failing": ExitCode.FINDING,
    "unknown": ExitCode.TOO_LITTLE_EVIDENCE,
}


@app.command()
def status(
    path: Annotated[
        str | None,
        typer.Argument(metavar="PATH", help="Judge only the ingests that were given this path."),
    ] = None,
    max_age: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Fail unless an ingest completed within this: 30m, 1d."),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Also fail on known damage, and on a watched path without input."
        ),
    ] = False,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Tell how the last ingest ended, for monitoring.

    It exits with 0 if all is well, with 1 if that ingest failed, was killed, met new damage or is
    too old, with 3 if there has been none, and with 4 if the database is unavailable.
    """
    oldest = None if max_age is None else parsing.parse_age(max_age)
    with options.open_archive() as archive:
        found = archive.status(path, max_age=oldest, strict=strict)
    if format is Format.TABLE:
        print_lines(found.lines())
    else:
        print_rows(found.to_rows(), format)
    raise typer.Exit(_EXIT_CODES[found.verdict])
