"""Time and memory side by side, as a person reads them."""

from typing import TYPE_CHECKING

from archive import text
from archive.cli import output
from archive.cli.output import Column
from archive.db.rows import Row, Rows
from archive.text.figures import METRIC_LABELS, change, quantity, why_unchanged

if TYPE_CHECKING:
    from archive.analysis.compare.timing import TimeComparison

# With no op to name, these many of the largest movers show that the ops were looked at.
_QUIET_OPS_SHOWN = 3


def print_time(comparison: "TimeComparison") -> None:
    """The evidence: the step and its parts, then ops by time gained, then memory."""
    figures, ops = comparison.figures, comparison.ops
    times = _where(figures, [row["unit"] in ("us", "factor") for row in figures])
    memory = _where(figures, [row["unit"] == "bytes" for row in figures])
    resized = _where(ops, [row["memory_verdict"] in ("grown", "shrunk") for row in ops])
    notable = _notable(ops, times)
    tables = [
        (times, figure_columns("time")),
        (notable, _time_columns(notable)),
        (memory, figure_columns("memory")),
        (resized, _memory_columns(resized)),
    ]
    for index, (rows, columns) in enumerate(table for table in tables if table[0]):
        if index:
            output.say()
        output.print_rows(rows, columns=columns)
        if rows is notable and (rest := len(ops) + ops.hidden - len(notable)):
            output.say(f"{text.plural(rest, 'more op')} not shown.")
        if rows is times or rows is memory:
            for note in dict.fromkeys(filter(None, rows.column("note"))):
                labels = [METRIC_LABELS[row["metric"]] for row in rows if row["note"] == note]
                output.paragraph(f"{', '.join(labels)}: {note}")
    if times and any(verdict != "unknown" for verdict in times.column("verdict")):
        output.say()
        output.say("Figures are medians of steps without warm-up; +- spans their middle half.")
    if explanation := why_unchanged([*times, *notable, *memory]):
        output.paragraph(explanation)


def _where(rows: Rows, chosen: list[bool]) -> Rows:
    return Rows(rows.columns, [row for row, keep in zip(rows.tuples, chosen, strict=True) if keep])


def _notable(ops: Rows, times: Rows) -> Rows:
    """Under a run-wide shift every op has moved, and to list some would seem to blame them."""
    is_shifted = any(row["unit"] == "factor" and row["verdict"] != "unchanged" for row in times)
    quiet = 0 if is_shifted else _QUIET_OPS_SHOWN
    chosen = [
        row["gained_us"] is not None
        and (row["rank"] <= quiet or row["verdict"] not in ("unchanged", "too_few_samples"))
        for row in ops
    ]
    return _where(ops, chosen)


def _with_spread(median: float | None, p25: float | None, p75: float | None, unit: str) -> str:
    spread = (p75 - p25) / 2 / median if median and p25 is not None and p75 is not None else 0
    return quantity(median, unit) + (f" +-{spread:.0%}" if spread >= 0.005 else "")


def _steps(row: Row) -> str | None:
    if row.get("unit") == "factor":
        return None
    return f"{text.count(row['baseline_samples'])}, {text.count(row['run_samples'])}"


def figure_columns(heading: str) -> list[Column]:
    def side(name: str) -> Column:
        columns = [f"{name}_value", f"{name}_p25", f"{name}_p75", "unit"]
        return Column(name, lambda row: _with_spread(*(row[column] for column in columns)))

    return [
        Column(heading, "metric", METRIC_LABELS.__getitem__),
        side("baseline"),
        side("run"),
        Column("change", render=change),
        Column("steps", _steps, minor=True),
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
        Column("steps", _steps, minor=True),
        Column("verdict", render=text.words),
    ]


def _memory_columns(ops: Rows) -> list[Column]:
    return [
        *_op_columns(ops),
        Column("baseline", "baseline_bytes", text.size),
        Column("run", "run_bytes", text.size),
        Column("allocation", "memory_verdict"),
    ]
