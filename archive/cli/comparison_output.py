"""Prints a comparison of two runs: the conclusions, then the evidence for each."""

from typing import TYPE_CHECKING

from archive import text
from archive.cli import output, timing_output
from archive.cli.output import Column
from archive.db.rows import Row, Rows

if TYPE_CHECKING:
    from archive.analysis.compare.comparison import Comparison, SourceDiff, TensorDifferences

ALIGNMENT_COLUMNS = (
    Column("baseline", "baseline_op_name"),
    Column("run", "op_name"),
    Column("type", "op_type", minor=True),
    Column("graph", lambda row: row["graph"] or row["baseline_graph"], minor=True),
    Column("matched by", "matched_by"),
)


def print_comparison(report: "Comparison", *, diff_limit: int | None) -> None:
    output.print_report(
        [
            ("baseline", report.baseline.name),
            ("run", report.run.name),
            *((conclusion.part, conclusion.text) for conclusion in report.conclusions),
        ]
    )
    for conclusion in report.conclusions:
        match conclusion.part:
            case "tensors" if report.tensors and report.tensors.compared:
                _heading("Tensors")
                _print_tensors(report.tensors)
            case "time" if report.time and report.time.figures:
                _heading("Time and memory")
                timing_output.print_time(report.time)
            case "ops" if report.ops and report.ops.matched and report.ops.changes:
                _heading("Ops")
                changes = report.ops.changes
                output.print_rows(changes, columns=_op_columns(changes), noun="op change")
            case "source" if report.source:
                _heading("Source")
                _print_diffs(report.source, diff_limit)
            case "context" if report.context and conclusion.is_finding:
                _heading("Context")
                _print_context(report.context)


def _heading(title: str) -> None:
    output.say()
    output.say(title)
    output.say("-" * len(title))


def _print_tensors(tensors: "TensorDifferences") -> None:
    rows = tensors.rows
    if rows:
        first = rows[0]
        if first["file"]:
            output.print_report([("first at", f"{_place(first)}    {first['code'] or ''}")])
            output.say()
        columns = [
            Column("rank"),
            Column("step", optional=True),
            Column("output", _output_name),
            Column("in baseline", _former_name, optional=True, minor=True),
            *_graph_if_varied(rows),
            Column("inputs", _inputs),
            Column("difference"),
            Column("line", _place, optional=True, minor=True),
        ]
        output.print_rows(rows, columns=columns, noun="differing output")
        output.say()
    for note in tensors.notes:
        output.paragraph(note)


def _inputs(row: Row) -> str:
    """Only values can show that tensors agree."""
    if row["inputs_agree"]:
        return "agree" if row["evidence"] == "values" else "look alike"
    return "unknown" if row["inputs_agree"] is None else "differ"


def _op_columns(rows: Rows) -> list[Column]:
    return [
        Column("change"),
        Column("op", _output_name),
        Column("in baseline", _former_name, optional=True, minor=True),
        Column("type", "op_type", minor=True),
        *_graph_if_varied(rows),
        Column("was", "baseline_value", optional=True),
        Column("is", "run_value", optional=True),
        Column("line", _place, optional=True, minor=True),
    ]


def _print_diffs(diffs: "tuple[SourceDiff, ...]", limit: int | None) -> None:
    lines = [
        line
        for diff in diffs
        for line in diff.lines
        or [f"Only in the {'run' if diff.file else 'baseline'}: {diff.file or diff.baseline_file}"]
    ]
    for line in lines[:limit]:
        output.say(line)
    if limit is not None and len(lines) > limit:
        output.notice(
            f"{text.plural(len(lines) - limit, 'more source line')} hidden; --source shows all."
        )


def _print_context(changes: Rows) -> None:
    kept = [
        row
        for row, aspect in zip(changes.tuples, changes.column("aspect"), strict=True)
        if aspect != "source"
    ]
    columns: list[Column | str] = [
        "aspect",
        "name",
        Column("baseline", "baseline_value"),
        Column("run", "run_value"),
    ]
    output.print_rows(Rows(changes.columns, kept), columns=columns)


def _graph_if_varied(rows: Rows) -> list[Column]:
    return [Column("graph", minor=True)] if len(set(rows.column("graph"))) > 1 else []


def _output_name(row: Row) -> str:
    name: str = row["op_name"] or row["baseline_op_name"]
    return name if row["output_slot"] is None else f"{name}:{row['output_slot']}"


def _former_name(row: Row) -> str | None:
    is_renamed = row["op_name"] not in (None, row["baseline_op_name"])
    return row["baseline_op_name"] if is_renamed else None


def _place(row: Row) -> str | None:
    return text.code_place(row["file"], row["line"]) if row["file"] else None
