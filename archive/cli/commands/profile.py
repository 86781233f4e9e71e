"""Time and memory within one run."""

from typing import Annotated

import typer

from archive import parsing, text
from archive.analysis.filters import Grouping, Ranking
from archive.analysis.profiles.memory_report import MOST_NAMED, describe_memory, holder_name
from archive.analysis.profiles.report import TIME_PARTS, describe_typical_step
from archive.cli import options, output
from archive.cli.output import Column, Format
from archive.db.rows import Row, Rows
from archive.errors import UsageError
from archive.formats.captures.phases import Phase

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
    phase: Annotated[
        Phase | None, typer.Option(help="Only steps of this phase.", show_default="the main one")
    ] = None,
    device: options.DeviceOption = None,
    op: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only these ops; * stands for any text.")
    ] = None,
    peaks: Annotated[
        bool, typer.Option("--peaks", help="Show what each allocator held at its peak instead.")
    ] = False,
    limit: options.LimitOption = None,
    format: options.FormatOption = Format.TABLE,
) -> None:
    """Show what takes the time and the memory in a step.

    Figures are medians over the profiled steps, without warm-up unless --step asks for it.
    """
    most = options.row_limit(limit, format, table_default=20)
    if peaks:
        if step or phase or device or op or (by, sort) != (Grouping.OP, Ranking.TIME):
            raise UsageError(
                "--peaks is of the whole capture, and takes only --limit and --format."
            )
        _print_peaks(run, most, format)
        return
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
            op=op,
            phase=phase,
            limit=most,
        )
        if format is not Format.TABLE or not rows:
            output.print_rows(rows, format)
            return
        typical = archive.typical_step(found, step=steps, phase=phase)
        memory = []
        if step is None and phase is None:
            held = archive.memory_at_peak(found, limit=MOST_NAMED)
            memory = describe_memory(archive.memory_peaks(found), held)
    output.print_lines([*describe_typical_step(typical, is_whole_run=step is None), *memory])
    output.say()
    output.print_rows(rows, format, _columns(rows, by, typical["sampled_profiles"]))


def _print_peaks(run: str, limit: int | None, format: Format) -> None:
    with options.open_archive() as archive:
        peaks, held = archive.memory_peaks(run), archive.memory_at_peak(run, limit=limit)
    place = [*_if_varied(peaks, Column("machine", "host")), Column("allocator")]
    if peaks and format is Format.TABLE:
        figures = [
            Column("peak", "peak_bytes", text.size),
            Column("in step", "step", optional=True),
            Column("capacity", "capacity_bytes", text.size, optional=True),
            Column("growth in a step", "growth_bytes", text.size, optional=True),
        ]
        output.print_rows(peaks, format, [*place, *figures])
        output.say()
    holders = [
        Column("allocated by", holder_name, text.shortened),
        Column("held", "bytes", text.size),
        Column("share", render=text.percent),
        Column("buffers", optional=True, minor=True),
    ]
    output.print_rows(held, format, [*_if_varied(peaks, *place), *holders])


def _if_varied(rows: Rows, *columns: Column) -> list[Column]:
    return [column for column in columns if len(set(column.values(rows))) > 1]


def _devices(row: Row) -> str:
    name = text.short_device(row["device"])
    return name if row["devices"] == 1 else f"{name} ({row['devices']})"


def _columns(rows: Rows, by: Grouping, profiles: int) -> list[Column]:
    if by in (Grouping.OP, Grouping.KERNEL):
        op = Column("op", "op_name", text.shortened)
        if by is Grouping.OP:
            columns = [op, Column("type", "op_type", text.shortened, minor=True)]
        else:
            columns = [Column("kernel", render=text.short_kernel), op]
        columns.append(Column("source", render=text.code_places, optional=True, minor=True))
        columns += _if_varied(rows, Column("graph"))
        device = Column("device", _devices)
        columns += [device] if max(rows.column("devices")) > 1 else _if_varied(rows, device)
    elif by is Grouping.DEVICE:
        columns = _if_varied(rows, Column("machine", "host"))
        columns += [Column("device", render=text.short_device), Column("ops")]
    else:
        source = "op_type" if by is Grouping.TYPE else "scope"
        columns = [Column(by.value, source, text.shortened), Column("ops")]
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
