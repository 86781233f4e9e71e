"""Keeping the archive small and sound: `prune`, `pin`, `unpin` and `verify`."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from archive import parsing, text
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.errors import ExitCode

if TYPE_CHECKING:
    from archive.retention.space import Reclaimed

app = typer.Typer()

Runs = Annotated[
    list[str],
    typer.Argument(metavar="RUN", help="Names, unique prefixes, ids, latest or latest~N."),
]
SomeRuns = Annotated[list[str] | None, typer.Argument(metavar="RUN", help="Only these runs.")]


@app.command()
def prune(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Only these runs, by whole name.")
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Only runs that started longer ago than 12h, 30d or 6mo."),
    ] = None,
    tag: options.TagFilterOption = None,
    keep_last: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Spare the N newest runs, of those with the tags."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and change nothing.")
    ] = False,
    yes: options.YesOption = False,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Drop the detail of old runs, and free its space.

    Summaries, origins and history stay. A run must meet every criterion that is given, and a
    pinned run is spared. At a terminal it asks first. `ingest --restore` brings the detail back
    from its files or its export.
    """
    age = None if older_than is None else parsing.parse_long_age(older_than)
    tags = parsing.parse_tags(tag)
    asks = output.can_ask() and not (yes or dry_run)
    with options.open_archive() as archive:
        report = archive.prune(
            *runs or (), older_than=age, tags=tags, keep_last=keep_last, dry_run=dry_run or asks
        )
        if asks:
            if (question := report.question()) and not output.confirm(question):
                output.notice("Nothing was pruned.")
                return
            # By id, so that a run which arrived meanwhile does not push another one out.
            if agreed := report.runs.column("run_id"):
                report = archive.prune(*agreed)
            else:
                report = replace(report, space=archive.reclaim_space())
    columns: list[Column | str] = [
        "run",
        Column("started (UTC)", "started_at", text.moment),
        Column("detail", "detail_bytes", text.size),
        Column("outcome", render=text.words),
    ]
    if dry_run:
        columns.append(Column("files left", "has_files"))
    output.print_rows(report.runs, format, columns, empty="No run is left to prune.")
    if report.space:
        print_reclaimed(report.space)
    else:
        output.notice("This was a dry run: nothing was changed.")


def print_reclaimed(space: "Reclaimed") -> None:
    if space.freed_bytes:
        output.notice(f"{text.size(space.freed_bytes)} went back to the file system.")
    if space.busy_tables:
        output.notice(
            f"A long transaction kept {text.plural(len(space.busy_tables), 'table')} from"
            " shrinking; the next prune or delete tries again."
        )


@app.command()
def pin(runs: Runs) -> None:
    """Protect runs from pruning and deleting."""
    with options.open_archive() as archive:
        for run in [archive.resolve(each) for each in runs]:
            pinned = archive.pin(run)
            output.say(f"Pinned {pinned.name}.")
            if pinned.pruned_at:
                output.notice("It is pruned already; `ingest --restore` brings its detail back.")


@app.command()
def unpin(runs: options.WholeRunsArgument) -> None:
    """Let runs be pruned or deleted again."""
    with options.open_archive() as archive:
        for run in [archive.resolve(each, exact=True) for each in runs]:
            output.say(f"Unpinned {archive.unpin(run).name}.")


@app.command()
def verify(
    runs: SomeRuns = None,
    repair: Annotated[
        bool,
        typer.Option("--repair", help="Analyse a run again if its stored analysis is damaged."),
    ] = False,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Check each run's stored counts and analysis against its rows.

    It exits with 1 if a mismatch remains. Without --repair it changes nothing.
    """
    with options.open_archive() as archive:
        rows = archive.verify(*runs or (), repair=repair)
    verdicts = Counter(map(text.words, rows.column("verdict")))
    if format is Format.TABLE:
        for row in rows:
            for mismatch in row["mismatches"]:
                output.say(f"{row['run']}: {mismatch}.")
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
        output.say(f"{text.plural(len(rows), 'run')}{': ' if rows else ''}{tally}.")
        for reason, count in Counter(filter(None, rows.column("unchecked"))).items():
            output.notice(f"Not checked in {text.plural(count, 'run')}: {reason}.")
    else:
        output.print_rows(rows, format)
    if not repair and (count := sum(rows.column("is_repairable"))):
        output.notice(f"`tfarchive verify --repair` mends {text.plural(count, 'run')}.")
    if not rows.is_sound:
        raise typer.Exit(ExitCode.FINDING)
