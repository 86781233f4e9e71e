"""Time and memory within one run."""

from enum import StrEnum
from typing import Annotated

import typer

from archive import parsing, text
from archive.analysis.filters import describe_steps
from archive.cli import options, output
from archive.cli.commands import Section
from archive.cli.output import Column, Format
from archive.db.rows import Row, Rows

app = typer.Typer()
SECTION = Section.READ
POSITION = 40

_PARTS = (("host", "host_us"), ("kernel", "kernel_us"), ("copy", "copy_us"))


class By(StrEnum):
    OP = "op"
    TYPE = "type"
    SCOPE = "scope"
    DEVICE = "device"


class Sort(StrEnum):
    TIME = "time"
    MEMORY = "memory"


@app.command()
def profile(
    run: options.RunArgument,
    by: Annotated[By, typer.Option(help="What to add up within each step.")] = By.OP,
    sort: Annotated[Sort, typer.Option(help="What to rank by.")] = Sort.TIME,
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
            by=by.value,
            sort=sort.value,
            step=steps,
            device=device,
            depth=depth,
            limit=options.row_limit(limit, format, table_default=20),
        )
        if format is not Format.TABLE or not rows:
            output.print_rows(rows, format)
            return
        typical = archive.typical_step(found, step=steps)
    has_warmed_up = step is None and typical["profiles"] > 1 and typical["first_step"] is not None
    output.print_report(_overview(typical, ", without warm-up" if has_warmed_up else ""))
    output.say()
    output.print_rows(rows, format, _columns(rows, by, typical["sampled_profiles"]))


def _overview(step: Row, note: str) -> list[tuple[str, str | None]]:
    span = text.duration(step["step_us"])
    if step["profiles"] > 1:
        low, high = text.duration(step["step_p25_us"]), text.duration(step["step_p75_us"])
        span += f", the median of {step['profiles']:,} (middle half {low} to {high})"
    sums = [f"{name} {text.duration(step[c])}" for name, c in _PARTS if step[c] is not None]
    memory = [
        f"{text.size(step[column])} {what}"
        for column, what in (("peak_bytes", "at the peak"), ("allocated_bytes", "allocated in all"))
        if step[column] is not None
    ]
    return [
        ("profiled", describe_steps(step["first_step"], step["last_step"]) + note),
        ("step time", span),
        ("sum of ops", f"{', '.join(sums)} (ops can overlap)" if sums else None),
        ("memory", ", ".join(memory) or "not traced"),
    ]


def _columns(rows: Rows, by: By, profiles: int) -> list[Column]:
    def if_varied(*columns: Column) -> list[Column]:
        return [column for column in columns if len(set(column.values(rows))) > 1]

    device = Column("device", render=text.short_device)
    if by is By.OP:
        columns = [Column("op", "op_name"), Column("type", "op_type", minor=True)]
        columns += if_varied(Column("graph"), device)
    elif by is By.DEVICE:
        columns = [*if_varied(Column("machine", "host")), device, Column("ops")]
    else:
        columns = [Column(by.value, "op_type" if by is By.TYPE else "scope"), Column("ops")]
    if any(row["kernel_us"] is not None or row["copy_us"] is not None for row in rows):
        columns += [Column(name, source, text.duration, optional=True) for name, source in _PARTS]
    else:
        columns.append(Column("time", "time_us", text.duration))
    columns.append(Column("allocated", "allocated_bytes", text.size, optional=True, minor=True))
    columns.append(Column("share", render=text.percent))
    if any(count != profiles for count in rows.column("profiles")):
        columns.append(Column("ran in", "profiles", lambda count: f"{count} of {profiles}"))
    return columns
