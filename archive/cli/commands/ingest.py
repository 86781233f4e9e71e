"""`tfarchive ingest`."""

from contextlib import nullcontext
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from archive import parsing
from archive.cli import options
from archive.cli.notify_urls import notify_urls
from archive.cli.output import Format
from archive.cli.stopping import until_stopped
from archive.errors import UsageError

if TYPE_CHECKING:
    from archive.ingest.entry_points import IngestChoices


app = typer.Typer()


class LogFormat(StrEnum):
    PLAIN = "plain"
    JSON = "json"


@app.command()
def ingest(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Files, or folders to search recursively.")
    ],
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="Name the new run, taking the name from an earlier one. With several log folders,"
            " a prefix to their names.",
        ),
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Tag the runs that lack this key. May be repeated."),
    ] = None,
    path_tags: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERN",
            help="Take tags from the end of each run's path, as in '{series}/seed-{seed}'.",
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep ingesting, until SIGTERM or Ctrl-C.")
    ] = False,
    interval: Annotated[
        str | None,
        typer.Option(
            "--interval",
            metavar="TIME",
            help="With --watch, the pause between polls. Default: 30s.",
        ),
    ] = None,
    notify: options.NotifyOption = None,
    jobs: Annotated[
        int,
        typer.Option(
            "--jobs", "-j", metavar="N", min=1, help="Spread log folders over N processes."
        ),
    ] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread log folders over a Dask cluster.")
    ] = None,
    restore: Annotated[
        bool, typer.Option("--restore", help="Bring back runs that were deleted or pruned.")
    ] = False,
    max_value_size: Annotated[
        str,
        typer.Option(
            metavar="SIZE", help="A FULL_TENSOR value above this keeps its statistics alone."
        ),
    ] = "16MiB",
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most records in one transaction.")
    ] = None,
    retries: Annotated[
        int, typer.Option(metavar="N", min=0, help="Further tries after an outage.")
    ] = 3,
    format: options.FormatOption = Format.TABLE,
    log_format: Annotated[
        LogFormat | None, typer.Option(help="Log timed events to stderr, as --watch always does.")
    ] = None,
) -> None:
    """Archive log folders: metrics, profiler captures, dumps and RunMetadata.

    Running it again adds only what is new. It exits with 1 when it meets damage for the first
    time, having archived everything around it.

    With --watch and --notify, it also judges the runs that it finds as `check --new` does.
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
    if interval is not None and not watch:
        raise UsageError("--interval needs --watch.")
    if notify and not watch:
        raise UsageError("--notify needs --watch; after one ingest, run `tfarchive check --new`.")
    as_json = log_format is LogFormat.JSON
    with until_stopped() if watch else nullcontext():
        from archive.cli import ingest_output  # It is slow to import.

        if watch:
            seconds, urls = _seconds(interval or "30s"), notify_urls(notify)
            ingest_output.watch(paths, choices, seconds, urls, format, as_json)
        elif log_format is not None:
            ingest_output.ingest_with_log(paths, choices, format, as_json)
        else:
            ingest_output.ingest_with_summary(paths, choices, format)


def _seconds(interval: str) -> float:
    """A bare number is in seconds."""
    unit = "s" if interval[-1].isdigit() else ""
    return parsing.parse_age(interval + unit).total_seconds()
