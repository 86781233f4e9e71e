"""`tfarchive ingest`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from archive import parsing
from archive.cli import options
from archive.cli.commands import Section
from archive.cli.output import Format, print_rows
from archive.cli.stopping import until_stopped
from archive.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from archive.ingest.entry_points import IngestChoices
    from archive.ingest.report import IngestReport

SECTION = Section.ADD
POSITION = 10

app = typer.Typer()

Paths = Annotated[
    list[str], typer.Argument(metavar="PATH", help="Files, or folders to search recursively.")
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        metavar="NAME",
        help="Name the new run, taking the name from an earlier one. With several log folders,"
        " a prefix to their names.",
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
PathTags = Annotated[
    str | None,
    typer.Option(
        "--path-tags",
        metavar="PATTERN",
        help="Take tags from the end of each run's path, as in '{series}/seed-{seed}'.",
    ),
]
Watch = Annotated[bool, typer.Option("--watch", help="Keep ingesting, until SIGTERM or Ctrl-C.")]
Interval = Annotated[
    str | None,
    typer.Option(
        "--interval", metavar="TIME", help="With --watch, the pause between polls. Default: 30s."
    ),
]
Retries = Annotated[
    int, typer.Option("--retries", metavar="N", min=0, help="Further tries after an outage.")
]
Jobs = Annotated[
    int,
    typer.Option("--jobs", "-j", metavar="N", min=1, help="Spread log folders over N processes."),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Spread log folders over a Dask cluster."),
]


class LogFormat(StrEnum):
    PLAIN = "plain"
    JSON = "json"


LogFormatOption = Annotated[
    LogFormat | None,
    typer.Option("--log-format", help="Log timed events to stderr, as --watch always does."),
]


@app.command()
def ingest(
    paths: Paths,
    name: Name = None,
    tag: Tags = None,
    path_tags: PathTags = None,
    watch: Watch = False,
    interval: Interval = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    restore: Restore = False,
    max_value_size: MaxValueSize = "16MiB",
    batch_size: BatchSize = None,
    retries: Retries = 3,
    format: options.FormatOption = Format.TABLE,
    log_format: LogFormatOption = None,
) -> None:
    """Archive debugger dumps, RunMetadata and profiler captures.

    Running it again adds only what is new. It exits with 1 when it meets damage for the first
    time, having archived everything around it.
    """
    choices: IngestChoices = {
        "name": name,
        "tags": parsing.parse_tags(tag),
        "path_tags": path_tags,
        "max_value_bytes": parsing.parse_size(max_value_size),
        "batch_size": batch_size,
        "restore": restore,
        "retries": retries,
        "jobs": jobs,
        "scheduler": scheduler,
    }
    if watch:
        with until_stopped():
            _watch(paths, choices, _seconds(interval or "30s"), format, log_format)
    elif interval is not None:
        raise UsageError("--interval needs --watch.")
    elif log_format is not None:
        _ingest_with_log(paths, choices, format, log_format)
    else:
        _ingest_with_summary(paths, choices, format)


def _ingest_with_summary(paths: list[str], choices: "IngestChoices", format: Format) -> None:
    from archive.cli import ingest_output

    with options.open_archive() as archive:
        with ingest_output.progress_on_terminal() as progress:
            report = archive.ingest(*paths, progress=progress, **choices)
        if format is Format.TABLE:
            ingest_output.print_summary(report, archive.database.display)
        else:
            print_rows(ingest_output.run_rows(report.runs), format)
        ingest_output.print_findings(report, ingest_output.new_caveats(archive, report))
    _conclude(report)


def _ingest_with_log(
    paths: list[str], choices: "IngestChoices", format: Format, log_format: LogFormat
) -> None:
    from archive.cli import ingest_output
    from archive.cli.ingest_log import IngestLog

    with IngestLog(as_json=log_format is LogFormat.JSON) as log, options.open_archive() as archive:
        report = archive.ingest(*paths, progress=log, **choices)
        if format is not Format.TABLE:
            print_rows(ingest_output.run_rows(report.runs), format)
        log.reported(report, ingest_output.new_caveats(archive, report))
        log.summarised(report, archive.database.display)
        _conclude(report)


def _conclude(report: "IngestReport") -> None:
    if report.barren_paths:
        error = UsageError(" ".join(report.not_found))
        # New damage is reported this once, whereas a wrong path will still be wrong next time.
        if report.problems:
            error.exit_code = ExitCode.FINDING
        raise error
    if report.problems:
        raise typer.Exit(ExitCode.FINDING)


def _watch(
    paths: list[str],
    choices: "IngestChoices",
    seconds: float,
    format: Format,
    log_format: LogFormat | None,
) -> None:
    from archive.cli import ingest_output
    from archive.cli.ingest_log import IngestLog
    from archive.ingest import messages

    if format is Format.CSV:
        raise UsageError("--watch has no CSV; use --format jsonl or --log-format json.")
    with IngestLog(as_json=log_format is LogFormat.JSON) as log, options.open_archive() as archive:
        polls = archive.watch(*paths, interval=seconds, progress=log, **choices)
        log.write(messages.of_watching(paths, seconds))
        try:
            for poll in polls:
                if isinstance(poll, Exception):
                    log.failed(poll)
                    continue
                if format is not Format.TABLE:
                    changed = (run for run in poll.runs if run.has_changed)
                    print_rows(ingest_output.run_rows(changed), Format.JSONL)
                    sys.stdout.flush()
                log.polled(poll, ingest_output.new_caveats(archive, poll), archive.database.display)
        except KeyboardInterrupt:
            log.write(messages.STOPPED)


def _seconds(interval: str) -> float:
    """A bare number is in seconds."""
    unit = "s" if interval[-1].isdigit() else ""
    return parsing.parse_age(interval + unit).total_seconds()
