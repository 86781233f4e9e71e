"""What a training logged: `metrics` and `params`."""

from typing import Annotated

import typer

from archive import parsing, text
from archive.cli import options, output
from archive.cli.output import Column, Format

app = typer.Typer()

_SERIES_COLUMNS: list[Column | str] = [
    Column("metric", "label"),
    Column("points", render=text.count),
    Column("last step", "last_step"),
    Column("first", "first_value"),
    Column("last", "last_value"),
    Column("min", "min_value", minor=True),
    Column("max", "max_value", minor=True),
    Column("not finite from step", "first_nonfinite_step", optional=True),
]
_POINT_COLUMNS: list[Column | str] = [
    Column("split", optional=True),
    "name",
    "step",
    "value",
    Column("written (UTC)", "wall_time", text.moment, minor=True),
]


@app.command()
def metrics(
    run: options.RunArgument,
    metric: Annotated[
        str | None,
        typer.Argument(metavar="METRIC", help="Such as validation/epoch_loss, or val_loss."),
    ] = None,
    points: Annotated[bool, typer.Option("--points", help="List every metric's points.")] = False,
    step: options.StepOption = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List a run's logged metrics, or the points of one."""
    most = options.row_limit(limit, format, table_default=50)
    with options.open_archive() as archive:
        if metric is None and step is None and not points:
            rows, columns = archive.metric_summary(run, limit=most), _SERIES_COLUMNS
        else:
            rows = archive.metrics(run, metric, step=parsing.parse_steps(step), limit=most)
            columns = _POINT_COLUMNS
    output.print_rows(rows, format, columns)


@app.command()
def params(
    run: options.RunArgument,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """List a run's hyperparameters, and its model's configuration."""
    with options.open_archive() as archive:
        rows = archive.params(run, limit=options.row_limit(limit, format, table_default=100))
    output.print_rows(rows, format, ["name", "value", "source"])
