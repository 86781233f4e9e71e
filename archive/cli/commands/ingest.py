"""`tfarchive ingest`."""

from typing import Annotated

import typer

from archive.cli import options
from archive.cli.commands import Section
from archive.cli.output import Format, print_rows
from archive.errors import ExitCode, UsageError

SECTION = Section.ADD
POSITION = 10

app = typer.Typer()

Paths = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Files, or folders to search recursively.")
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name", metavar="NAME", help="Name a new run; with several, a prefix to their names."
    ),
]
Tags = Annotated[
    list[str] | None,
    typer.Option(
        "--tag", metavar="KEY=VALUE", help="Tag the runs that lack this key. May be repeated."
    ),
]
MaxValueSize = Annotated[
    str,
    typer.Option(
        "--max-value-size",
        metavar="SIZE",
        help="A FULL_TENSOR value above this keeps its statistics alone.",
    ),
]
BatchSize = Annotated[
    int | None,
    typer.Option("--batch-size", metavar="N", min=1, help="The most records in one transaction."),
]
Restore = Annotated[
    bool, typer.Option("--restore", help="Bring back runs that were deleted or pruned.")
]


@app.command()
def ingest(
    paths: Paths,
    name: Name = None,
    tag: Tags = None,
    max_value_size: MaxValueSize = "16MiB",
    batch_size: BatchSize = None,
    restore: Restore = False,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Archive debugger dumps, RunMetadata and profiler captures.

    Running it again adds only what is new. It exits with 1 when it meets damage for the first
    time, having archived everything around it.
    """
    from archive.cli import ingest_output

    with options.open_archive() as archive:
        with ingest_output.progress_on_terminal() as progress:
            report = archive.ingest(
                *paths,
                name=name,
                tags=options.parse_tags(tag),
                max_value_bytes=options.parse_size(max_value_size),
                batch_size=batch_size,
                restore=restore,
                progress=progress,
            )
        caveats = archive.caveats_of(run.run_id for run in report.runs if run.has_changed)
        if format is Format.TABLE:
            ingest_output.print_summary(report, archive.database.display)
        else:
            print_rows(ingest_output.run_rows(report), format)
    ingest_output.print_findings(report, caveats)
    if report.problems:
        raise typer.Exit(ExitCode.FINDING)
    if empty := report.barren_paths or ([] if report.runs or report.deleted else paths):
        raise UsageError(
            f"Nothing to ingest at {', '.join(empty)}: no debugger dump, RunMetadata or profiler"
            " capture was found."
        )
