"""The gate for CI."""

from typing import Annotated

import typer

from archive import parsing
from archive.analysis.check.result import Part
from archive.analysis.compare.thresholds import DEFAULTS, Thresholds
from archive.cli import check_output, options, output
from archive.cli.output import Format
from archive.cli.threshold_options import with_threshold_options
from archive.errors import UsageError

app = typer.Typer()


@app.command()
@with_threshold_options
def check(
    run: options.RunArgument,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run to check against.")
    ] = None,
    baseline_tag: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Or the last earlier runs with this tag. May be repeated."
        ),
    ] = None,
    last: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1000, help="How many of those runs. Default: 10."),
    ] = None,
    only: Annotated[
        list[Part] | None,
        typer.Option(help="Judge this part, and exit 3 if it lacks evidence. May be repeated."),
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OP", help="An op that may get worse; * is any text. May be repeated."
        ),
    ] = None,
    thresholds: Thresholds = DEFAULTS,
    markdown: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write Markdown for a pull request; - for stdout."),
    ] = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Fail on a new fault, a slowdown or grown memory.

    Exits 0 on a pass, 1 on a failure, and 3 when nothing can be judged or a part that was asked for
    lacks evidence. Step times from dumps count only with --only step.
    """
    if (baseline is None) == (not baseline_tag):
        raise UsageError("Give either --baseline RUN or --baseline-tag KEY=VALUE.")
    is_markdown_printed = markdown == "-"
    if is_markdown_printed and format is not Format.TABLE:
        raise UsageError(f"--markdown - and --format {format} cannot both go to stdout.")
    tags = parsing.parse_tags(baseline_tag)
    with options.open_archive() as archive:
        result = archive.check(
            run,
            baseline,
            baseline_tags=tags,
            last=last,
            parts=only or None,
            accept=accept or (),
            thresholds=thresholds,
        )
    if format is not Format.TABLE:
        output.print_rows(result.findings, format)
    elif not is_markdown_printed:
        check_output.print_check(result)
    if markdown is not None:
        output.write_document(check_output.markdown(result), markdown)
    raise typer.Exit(result.verdict.exit_code)
