"""The gate for CI."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from archive import parsing
from archive.analysis.check.result import Part
from archive.analysis.compare.thresholds import DEFAULTS, Thresholds
from archive.cli import check_output, options
from archive.cli.check_output import CheckFormat
from archive.cli.notify_urls import notify_urls
from archive.cli.threshold_options import with_threshold_options
from archive.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from archive import Archive

app = typer.Typer()


@app.command()
@with_threshold_options
def check(
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="A name, a unique prefix, an id, latest or latest~N."),
    ] = None,
    new: Annotated[
        bool, typer.Option("--new", help="Judge each finished run that has no stored verdict.")
    ] = False,
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="With --new, only runs with this tag."),
    ] = None,
    notify: options.NotifyOption = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="The run to check against. Default: its series."),
    ] = None,
    baseline_tag: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Or the last earlier runs with this tag. May be repeated."
        ),
    ] = None,
    last: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1000, help="How many earlier runs. Default: 10."),
    ] = None,
    only: Annotated[
        list[Part] | None,
        typer.Option(help="Judge this part, and exit 3 if it lacks evidence. May be repeated."),
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OP", help="An op, metric or layer that may get worse; * is any text."
        ),
    ] = None,
    thresholds: Thresholds = DEFAULTS,
    markdown: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write Markdown for a pull request; - for stdout."),
    ] = None,
    format: Annotated[
        CheckFormat, typer.Option(help="How to print the result.")
    ] = CheckFormat.TABLE,
) -> None:
    """Fail on a new fault or warning, a worse metric, a slowdown or grown memory.

    Exits 0 on a pass, 1 on a failure, and 3 when nothing can be judged or a part that was asked for
    lacks evidence. Step times from dumps count only with --only step.

    With --new it stores each verdict, and exits 1 only if a run fails in another way than the one
    before it. Otherwise it exits 0, or 4 if news could not be delivered.
    """
    if (run is None) != new:
        raise UsageError("Give either a RUN or --new.")
    if baseline is not None and baseline_tag:
        raise UsageError("Give either --baseline RUN or --baseline-tag KEY=VALUE.")
    if new and (baseline is not None or baseline_tag):
        raise UsageError("--new checks each run against its series, and takes no baseline.")
    if not new and (tag or notify):
        raise UsageError("--tag and --notify need --new.")
    if markdown == "-" and format is not CheckFormat.TABLE:
        raise UsageError(f"--markdown - and --format {format} cannot both go to stdout.")
    how: dict[str, Any] = {
        "last": last,
        "parts": only or None,
        "accept": accept or (),
        "thresholds": thresholds,
    }
    with options.open_archive() as archive:
        if run is None:
            tags, urls = parsing.parse_tags(tag), notify_urls(notify)
            raise typer.Exit(_check_new(archive, tags, urls, how, format, markdown))
        result = archive.check(run, baseline, baseline_tags=parsing.parse_tags(baseline_tag), **how)
    check_output.print_check(result, format, markdown)
    raise typer.Exit(result.verdict.exit_code)


def _check_new(
    archive: "Archive",
    tags: dict[str, str],
    urls: list[str],
    how: dict[str, Any],
    format: CheckFormat,
    markdown: str | None,
) -> ExitCode:
    from archive.analysis.check.destinations import destinations
    from archive.cli import news_output

    if urls:
        destinations(urls)  # A wrong URL must not use up the one call that exits with 1.
    checks = archive.check_new(tags=tags, **how)
    news_output.print_new_checks(checks, format, markdown)
    deliveries = archive.send_news(urls, tags=tags) if urls else None
    if deliveries:
        news_output.print_deliveries(deliveries)
    if checks.news:
        return ExitCode.FINDING
    return ExitCode.UNAVAILABLE if deliveries and deliveries.due else ExitCode.DONE
