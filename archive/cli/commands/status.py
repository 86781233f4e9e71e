"""`tfarchive status`."""

from typing import TYPE_CHECKING, Annotated

import typer

from archive import parsing, text
from archive.cli import options
from archive.cli.commands import Section
from archive.cli.output import Format, print_report, print_rows
from archive.db.rows import Row
from archive.errors import ExitCode

if TYPE_CHECKING:
    from archive.ingest.monitoring import IngestStatus

SECTION = Section.ADD
POSITION = 40

app = typer.Typer()

_EXIT_CODES = {
    "ok": ExitCode.DONE,
    "failing": ExitCode.FINDING,
    "unknown": ExitCode.TOO_LITTLE_EVIDENCE,
}

Path = Annotated[
    str | None,
    typer.Argument(metavar="PATH", help="Judge only the ingests that were given this path."),
]
MaxAge = Annotated[
    str | None,
    typer.Option(
        "--max-age", metavar="AGE", help="Fail unless an ingest completed within this: 30m, 1d."
    ),
]
Strict = Annotated[
    bool,
    typer.Option(
        "--strict", help="Also fail on known damage, and on a watched path without input."
    ),
]


@app.command()
def status(
    path: Path = None,
    max_age: MaxAge = None,
    strict: Strict = False,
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
        _print_status(found)
    else:
        print_rows(found.to_rows(), format)
    raise typer.Exit(_EXIT_CODES[found.verdict])


def _print_status(found: "IngestStatus") -> None:
    last, age, known = found.last, found.age, found.known_problems
    print_report(
        [
            ("status", [found.verdict.value, *found.reasons]),
            (
                "last ingest",
                last and [f"{last['outcome']}, {_when_and_where(last)}", *_facts(last)],
            ),
            ("completed", None if age is None else f"{text.age(age)} ago"),
            ("running", [_when_and_where(each) for each in found.running]),
            ("damage", f"{text.plural(known, 'problem')} in ingest_problems" if known else None),
        ]
    )


def _when_and_where(ingest: Row) -> str:
    start = text.moment(ingest["started_at"])
    return f"started {start} UTC on {ingest['host']}: {', '.join(ingest['paths'])}"


def _facts(ingest: Row) -> list[str]:
    facts = [ingest["detail"]] if ingest["detail"] else []
    if ingest["new_runs"] is not None:
        runs = (f"{ingest[f'{kind}_runs']:,} {kind}" for kind in ("new", "extended", "unchanged"))
        facts.append(f"runs: {', '.join(runs)}; {text.plural(ingest['records'], 'record')} added")
    if ingest["repeats"] > 1:
        since = text.moment(ingest["first_started_at"])
        facts.append(f"the same {ingest['repeats']:,} times in a row, since {since} UTC")
    return facts
