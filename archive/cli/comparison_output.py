"""Prints a comparison of two runs: the conclusions, then the evidence for each."""

from archive import text
from archive.analysis.compare import report
from archive.analysis.compare.comparison import Comparison, Part, TensorDifferences
from archive.cli import output, timing_output
from archive.cli.output import Column
from archive.db.rows import Row, Rows
from archive.text.lines import Line

ALIGNMENT_COLUMNS = (
    Column("baseline", "baseline_op_name"),
    Column("run", "op_name"),
    Column("type", "op_type", minor=True),
    Column("graph", lambda row: row["graph"] or row["baseline_graph"], minor=True),
    Column("matched by", "matched_by"),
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
            case Part.TENSORS if found.tensors and found.tensors.compared:
                _heading("Tensors")
                _print_tensors(found.tensors)
            case Part.TIME if found.time and found.time.figures:
                _heading("Time and memory")
                timing_output.print_time(found.time)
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
            *_graph_if_varied(rows),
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
        *_graph_if_varied(rows),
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


def _graph_if_varied(rows: Rows) -> list[Column]:
    return [Column("graph", minor=True)] if len(set(rows.column("graph"))) > 1 else []


def _place(row: Row) -> str | None:
    return text.code_place(row["file"], row["line"]) if row["file"] else None
