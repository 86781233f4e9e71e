"""Lays out time and memory as tables."""

from archive import text
from archive.analysis.compare import timing_report
from archive.analysis.compare.comparison import MEMORY_CHANGES, TimeComparison, Verdict
from archive.cli import output
from archive.cli.output import Column
from archive.db.rows import Rows
from archive.text.figures import METRIC_LABELS, change, quantity


def print_time(comparison: TimeComparison) -> None:
    """Prints the step and its parts, then the ops by time gained, then memory."""
    figures, ops = comparison.figures, comparison.ops
    times = figures.where(lambda row: row["unit"] in ("us", "factor"))
    memory = figures.where(lambda row: row["unit"] == "bytes")
    notable = timing_report.notable_ops(figures, ops)
    resized = ops.where(lambda row: row["memory_verdict"] in MEMORY_CHANGES)
    hidden = len(ops) + ops.hidden - len(notable)
    rest = [f"{text.plural(hidden, 'more op')} not shown."] if hidden else []
    tables = [
        (times, figure_columns("time"), list(timing_report.notes(times))),
        (notable, _time_columns(notable), rest),
        (memory, figure_columns("memory"), list(timing_report.notes(memory))),
        (resized, _memory_columns(resized), []),
    ]
    for index, (rows, columns, notes) in enumerate(table for table in tables if table[0]):
        if index:
            output.say()
        output.print_rows(rows, columns=columns)
        for note in notes:
            output.paragraph(note)
    if any(verdict != Verdict.UNKNOWN for verdict in times.column("verdict")):
        output.say()
        output.say(f"{timing_report.MEDIANS}; +- spans their middle half.")
    if explanation := timing_report.why_unchanged([*times, *notable, *memory]):
        output.paragraph(explanation)


def _with_spread(median: float | None, p25: float | None, p75: float | None, unit: str) -> str:
    spread = (p75 - p25) / 2 / median if median and p25 is not None and p75 is not None else 0
    return quantity(median, unit) + (f" +-{spread:.0%}" if spread >= 0.005 else "")


def figure_columns(heading: str) -> list[Column]:
    def side(name: str) -> Column:
        columns = [f"{name}_value", f"{name}_p25", f"{name}_p75", "unit"]
        return Column(name, lambda row: _with_spread(*(row[column] for column in columns)))

    return [
        Column(heading, "metric", METRIC_LABELS.__getitem__),
        side("baseline"),
        side("run"),
        Column("change", render=change),
        Column("steps", timing_report.steps, minor=True),
        Column("verdict", render=text.words),
    ]


def _op_columns(ops: Rows) -> list[Column]:
    places = [Column("graph", minor=True), Column("device", render=text.short_device)]
    return [Column("op", "op_name"), *(c for c in places if len(set(c.values(ops))) > 1)]


def _time_columns(ops: Rows) -> list[Column]:
    def side(name: str) -> Column:
        us, p25, p75 = f"{name}_us", f"{name}_p25_us", f"{name}_p75_us"
        return Column(name, lambda row: _with_spread(row[us], row[p25], row[p75], "us"))

    return [
        *_op_columns(ops),
        side("baseline"),
        side("run"),
        Column("gained", "gained_us", text.duration),
        Column("steps", timing_report.steps, minor=True),
        Column("verdict", render=text.words),
    ]


def _memory_columns(ops: Rows) -> list[Column]:
    return [
        *_op_columns(ops),
        Column("baseline", "baseline_bytes", text.size),
        Column("run", "run_bytes", text.size),
        Column("allocation", "memory_verdict"),
    ]
