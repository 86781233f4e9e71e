"""Prints a comparison of two runs: the conclusions, then the evidence for each."""

from functools import partial

from archive import text
from archive.analysis.compare import metric_report, report, timing_report
from archive.analysis.compare.comparison import (
    MEMORY_CHANGES,
    Comparison,
    Part,
    TensorDifferences,
    TimeComparison,
    Verdict,
)
from archive.cli import output
from archive.cli.output import Column
from archive.db.rows import Row, Rows
from archive.text.figures import METRIC_LABELS, change, metric_value, quantity
from archive.text.lines import Line

ALIGNMENT_COLUMNS = (
    Column("baseline", "baseline_op_name"),
    Column("run", "op_name"),
    Column("type", "op_type", minor=True),
    Column("graph", lambda row: row["graph"] or row["baseline_graph"], minor=True),
    Column("matched by", "matched_by"),
)
_GRAPH = Column("graph", minor=True)
_DEVICE = Column("device", render=text.short_device)
_STEPS_AND_VERDICT = (
    Column("steps", timing_report.steps, minor=True),
    Column("verdict", render=text.words),
)
_METRIC_COLUMNS = (
    Column("metric", "label"),
    Column("step"),
    Column("baseline", "baseline_value", metric_value),
    Column("run", "run_value", metric_value),
    Column("apart from", "parted_step", optional=True),
    Column("verdict"),
)
_CAUSE_COLUMNS = (
    Column("cause", render=text.words),
    Column("gained", "gained_us", text.duration),
    Column("share", render=text.percent),
)
_LAYER_COLUMNS = (
    Column("layer"),
    *(
        Column(f"{figure} {side}", f"{of}_{figure}", partial(text.number, digits=2))
        for figure in ("gradient", "update")
        for side, of in (("before", "baseline"), ("now", "run"))
    ),
)
_CONTEXT_COLUMNS = (
    "aspect",
    "name",
    Column("baseline", "baseline_value"),
    Column("run", "run_value"),
)


def print_comparison(found: Comparison, *, diff_limit: int | None) -> None:
    names = [Line("baseline", [found.baseline.name]), Line("run", [found.run.name])]
    output.print_lines([*names, *(Line(each.part, [each.text]) for each in found.conclusions)])
    for conclusion in found.conclusions:
        match conclusion.part:
            case Part.LAYERS if found.layers and conclusion.is_finding:
                _heading("Layers")
                weighted = found.layers.where(
                    lambda row: (row["baseline_update"], row["run_update"]) != (None, None)
                )
                output.print_rows(weighted, columns=_LAYER_COLUMNS, empty="No layer has weights.")
            case Part.METRICS if found.metrics:
                _heading("Metrics")
                output.print_rows(found.metrics, columns=_METRIC_COLUMNS, noun="metric")
                for note in metric_report.notes(found.metrics):
                    output.paragraph(note)
            case Part.TENSORS if found.tensors and found.tensors.compared:
                _heading("Tensors")
                _print_tensors(found.tensors)
            case Part.TIME if found.time and (
                set(found.time.figures.column("unit")) - {"count"} or found.time.ops.notices
            ):
                _heading("Time and memory")
                _print_time(found.time)
            case Part.OPS if found.ops and found.ops.matched and found.ops.changes:
                _heading("Ops")
                changes = found.ops.changes
                output.print_rows(changes, columns=_op_columns(changes), noun="op change")
            case Part.SOURCE if found.source:
                _heading("Source")
                _print_diff(report.diff_lines(found.source), diff_limit)
            case Part.CONTEXT if found.context and conclusion.is_finding:
                _heading("Context")
                changes = found.context.where(lambda row: row["aspect"] != "source")
                output.print_rows(changes, columns=_CONTEXT_COLUMNS)


def _heading(title: str) -> None:
    output.say()
    output.say(title)
    output.say("-" * len(title))


def _print_tensors(tensors: TensorDifferences) -> None:
    rows = tensors.rows
    if rows:
        first = rows[0]
        if first["file"]:
            output.print_lines([Line("first at", [f"{_place(first)}    {first['code'] or ''}"])])
            output.say()
        columns = [
            Column("rank"),
            Column("step", optional=True),
            Column("output", report.output_name),
            Column("in baseline", report.former_name, optional=True, minor=True),
            *_if_varied(rows, _GRAPH),
            Column("inputs", report.inputs),
            Column("difference"),
            Column("line", _place, optional=True, minor=True),
        ]
        output.print_rows(rows, columns=columns, noun="differing output")
        output.say()
    for note in tensors.notes:
        output.paragraph(note)


def _op_columns(rows: Rows) -> list[Column]:
    return [
        Column("change"),
        Column("op", report.output_name),
        Column("in baseline", report.former_name, optional=True, minor=True),
        Column("type", "op_type", minor=True),
        *_if_varied(rows, _GRAPH),
        Column("was", "baseline_value", optional=True),
        Column("is", "run_value", optional=True),
        Column("line", _place, optional=True, minor=True),
    ]


def _print_diff(lines: list[str], limit: int | None) -> None:
    for line in lines[:limit]:
        output.say(line)
    if limit is not None and len(lines) > limit:
        output.notice(
            f"{text.plural(len(lines) - limit, 'more source line')} hidden; --source shows all."
        )


def _if_varied(rows: Rows, *columns: Column) -> list[Column]:
    return [column for column in columns if len(set(column.values(rows))) > 1]


def _place(row: Row) -> str | None:
    return text.code_place(row["file"], row["line"]) if row["file"] else None


def _print_time(comparison: TimeComparison) -> None:
    """Prints the step and its parts, then the causes and the ops by time gained, then memory."""
    figures, ops = comparison.figures, comparison.ops
    times = figures.where(
        lambda row: row["unit"] == "us" or (row["unit"] == "factor" and row["note"])
    )
    memory = figures.where(lambda row: row["unit"] == "bytes")
    notable = timing_report.notable_ops(figures, ops)
    resized = ops.where(lambda row: row["memory_verdict"] in MEMORY_CHANGES)
    hidden = len(ops) + ops.hidden - len(notable)
    rest = [f"{text.plural(hidden, 'more op')} not shown."] if hidden else []
    tables = [
        (times, figure_columns("time"), list(timing_report.notes(times))),
        (comparison.causes, _CAUSE_COLUMNS, []),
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
    for caveat in ops.notices:
        output.notice(caveat)


def _sides(median: str, suffix: str = "") -> list[Column]:
    """The baseline's median and the run's, each with the spread of its steps."""

    def with_spread(side: str, row: Row) -> str:
        value = row[f"{side}_{median}"]
        p25, p75 = row[f"{side}_p25{suffix}"], row[f"{side}_p75{suffix}"]
        spread = (p75 - p25) / 2 / value if value and p25 is not None and p75 is not None else 0
        return quantity(value, row.get("unit", "us")) + (
            f" +-{spread:.0%}" if spread >= 0.005 else ""
        )

    return [Column(side, partial(with_spread, side)) for side in ("baseline", "run")]


def figure_columns(heading: str) -> list[Column]:
    metric = Column(heading, "metric", METRIC_LABELS.__getitem__)
    return [metric, *_sides("value"), Column("change", render=change), *_STEPS_AND_VERDICT]


def _time_columns(ops: Rows) -> list[Column]:
    return [
        Column("op", "op_name", text.shortened),
        *_if_varied(ops, _GRAPH, _DEVICE),
        *_sides("us", "_us"),
        Column("gained", "gained_us", text.duration),
        *_STEPS_AND_VERDICT,
    ]


def _memory_columns(ops: Rows) -> list[Column]:
    return [
        Column("op", "op_name", text.shortened),
        *_if_varied(ops, _GRAPH, _DEVICE),
        Column("baseline", "baseline_bytes", text.size),
        Column("run", "run_bytes", text.size),
        Column("allocation", "memory_verdict"),
    ]
