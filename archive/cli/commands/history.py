"""Figures over the runs of a series."""

from typing import Annotated

import typer

from archive import parsing
from archive.cli import history_output, options, output
from archive.cli.output import Format

app = typer.Typer()


@app.command()
def history(
    op: Annotated[
        str | None, typer.Argument(metavar="OP", help="An op's name or key. Default: whole steps.")
    ] = None,
    tag: options.TagFilterOption = None,
    series: Annotated[str | None, typer.Option(metavar="NAME", help="Only this series.")] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Only the series of this run.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only time, memory, nonfinite, zeros, metrics (all that were logged), or one such"
            " as val_loss; * is any text. May be repeated.",
        ),
    ] = None,
    last: Annotated[
        int, typer.Option(metavar="N", min=0, max=10**9, help="Runs of each series; 0 for all.")
    ] = 250,
    until: Annotated[
        str | None, typer.Option(metavar="RUN", help="Leave out the runs that started after it.")
    ] = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Show in which run a figure changed, and what else did.

    A series is the runs that share the tag `series`, or without it the runs of one program.
    """
    tags = parsing.parse_tags(tag)
    with options.open_archive() as archive:
        report = archive.history(
            op, tags=tags, series=series, run=run, metrics=metric, last=last or None, until=until
        )
    if format is Format.TABLE:
        history_output.print_history(report)
    else:
        output.print_rows(report.to_rows(), format)
