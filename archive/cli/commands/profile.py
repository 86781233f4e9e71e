"""Time and memory within one run."""

from typing import Annotated

import typer

from archive import parsing, text
from archive.analysis.filters import Grouping, Ranking
from archive.analysis.profiles.report import TIME_PARTS, describe_typical_step
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.db.rows import Rows

app = typer.Typer()


@app.command()
def profile(
    run: options.RunArgument,
    by: Annotated[Grouping, typer.Option(help="What to add up within each step.")] = Grouping.OP,
    sort: Annotated[Ranking, typer.Option(help="What to rank by.")] = Ranking.TIME,
    depth: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=100, help="How many levels of a name are a scope."),
    ] = 1,
    step: options.StepOption = None,
    device: options.DeviceOption = None,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Show what takes the time and the memory in a step.

    Figures are medians over the profiled steps, without warm-up unless --step asks for it.
    """
    steps = parsing.parse_steps(step)
    with options.open_archive() as archive:
        found = archive.resolve(run)
        rows = archive.profile(
            found,
            by=by,
            sort=sort,
            step=steps,
            device=device,
            depth=depth,
            limit=options.row_limit(limit, format, table_default=20),
        )
        if format is not Format.TABLE or not rows:
            output.print_rows(rows, format)
            return
        typical = archive.typical_step(found, step=steps)
    output.print_lines(describe_typical_step(typical, is_whole_run=step is None))
    output.say()
    output.print_rows(rows, format, _columns(rows, by, typical["sampled_profiles"]))


def _columns(rows: Rows, by: Grouping, profiles: int) -> list[Column]:
    def if_varied(*columns: Column) -> list[Column]:
        return [column for column in columns if len(set(column.values(rows))) > 1]

    device = Column("device", render=text.short_device)
    if by is Grouping.OP:
        columns = [Column("op", "op_name"), Column("type", "op_type", minor=True)]
        columns += if_varied(Column("graph"), device)
    elif by is Grouping.DEVICE:
        columns = [*if_varied(Column("machine", "host")), device, Column("ops")]
    else:
        columns = [Column(by.value, "op_type" if by is Grouping.TYPE else "scope"), Column("ops")]
    if any(row["kernel_us"] is not None or row["copy_us"] is not None for row in rows):
        columns += [
            Column(name, source, text.duration, optional=True)
            for name, source in TIME_PARTS.items()
        ]
    else:
        columns.append(Column("time", "time_us", text.duration))
    columns.append(Column("allocated", "allocated_bytes", text.size, optional=True, minor=True))
    columns.append(Column("share", render=text.percent))
    if any(count != profiles for count in rows.column("profiles")):
        columns.append(Column("ran in", "profiles", lambda count: f"{count} of {profiles}"))
    return columns
