"""Asks the SQL functions what differs between two runs. 52_slowdown_verdict.sql judges time."""

import difflib
from collections.abc import Iterable, Mapping

from psycopg import sql
from psycopg.types.json import Jsonb

from archive.analysis.compare import metric_report, report, timing_report
from archive.analysis.compare.comparison import (
    MEMORY_CHANGES,
    TIME_CHANGES,
    Comparison,
    Conclusion,
    FileChange,
    OpChanges,
    Part,
    SourceDiff,
    TensorDifferences,
    TimeComparison,
    Verdict,
)
from archive.analysis.compare.layer_report import NOT_COMPARED, compare_layers
from archive.analysis.compare.thresholds import Thresholds
from archive.analysis.runs.queries import timing_notices
from archive.analysis.runs.references import Run, RunRef, resolve
from archive.db.client import Client, check_page
from archive.db.rows import Rows
from archive.errors import UsageError

# What was compared in all, beside each of the first differences or, if there is none, beside NULLs.
_FIRST_DIFFERENCES = """
    SELECT outputs, differing, pairs, first, last, outputs_by_evidence, (described).*
    FROM _first_differences(%s, %s, %s::float8, %s::float8, false, %s::numeric)
"""
# The first ops and all that changed, each after the number of ops and whether any is unchanged.
# Fetching all the rows of a large graph would take longer than judging them.
_NOTABLE_TIMINGS = """
    WITH ops AS MATERIALIZED ({})
    SELECT (SELECT count(*) FROM ops), EXISTS (SELECT FROM ops WHERE verdict = 'unchanged'), *
    FROM ops
    WHERE rank = 1 OR rank <= coalesce(%(limit)s, rank) OR verdict IN ('slower', 'faster')
        OR memory_verdict IN ('grown', 'shrunk')
    ORDER BY rank
"""
_INCOMPLETE = "SELECT min(run) FROM _timing_caveats WHERE run_id IN (%s, %s) AND hides_timings"
_DISTINCT_METRICS = "SELECT label FROM _ranked_metrics WHERE run_id IN (%s, %s)"
# Less than this share of a step's change is not worth a row of the report.
_LEAST_CAUSE = 0.01
_CHANGED_PARTS = """
    SELECT _changed_parts(array_agg(f), min(verdict) FILTER (WHERE metric = 'step_time'))
    FROM jsonb_populate_recordset(NULL::run_comparison, %s) AS f
"""


def select_from(function: str, arguments: Mapping[str, object]) -> sql.Composed:
    """A call with named arguments. Those that are None are left to their defaults."""
    named = sql.SQL(", ").join(
        sql.SQL("{} => {}").format(sql.Identifier(name), sql.Placeholder(name))
        for name, value in arguments.items()
        if value is not None
    )
    return sql.SQL("SELECT * FROM {}({})").format(sql.Identifier(function), named)


def set_metric_thresholds(db: Client, thresholds: Thresholds) -> None:
    """Tells SQL how to judge metrics, until the open snapshot ends."""
    for setting in thresholds.for_metrics().items():
        db.query("SELECT set_config(%s, %s, true)", setting)


def pair_rows(
    db: Client,
    function: str,
    baseline: RunRef,
    run: RunRef,
    limit: int | None = None,
    offset: int = 0,
    **others: object,
) -> Rows:
    """The rows that a function such as compare_ops gives for two runs."""
    arguments = _run_pair(db, baseline, run) | others
    return db.query(select_from(function, arguments), arguments, limit, offset)


def compare_parts(
    db: Client,
    baseline: RunRef,
    run: RunRef,
    parts: Iterable[str] | str | None,
    rtol: float | None,
    atol: float | None,
    thresholds: Thresholds,
    limit: int | None,
) -> Comparison:
    """Compares the chosen parts of two runs, in one snapshot."""
    wanted = [parts] if isinstance(parts, str) else list(parts or Part)
    if unknown := [name for name in wanted if name not in tuple(Part)]:
        raise UsageError(f"There is no part {unknown[0]!r}: choose from {', '.join(Part)}.")
    check_page(limit, 0)
    found: list[Conclusion] = []
    tensors = time = ops = source = context = metrics = layers = None
    with db.snapshot():
        old, new = resolve(db, baseline), resolve(db, run)
        if {Part.METRICS, Part.SOURCE, Part.CONTEXT}.intersection(wanted):
            changes = pair_rows(db, "compare_context", old, new)
        if Part.LAYERS in wanted:
            layers, said = compare_layers(db, old, new)
            if said or len(wanted) == 1:
                found.append(said or Conclusion(Part.LAYERS, NOT_COMPARED, False))
        if Part.METRICS in wanted:
            distinct = set(db.query(_DISTINCT_METRICS, [old.run_id, new.run_id]).column("label"))
            rows = compare_metrics(db, old, new, thresholds).where(lambda m: m["label"] in distinct)
            unsaid = [] if Part.CONTEXT in wanted else report.summaries(changes, "parameter")
            if rows or len(wanted) == 1:
                found.append(metric_report.on_metrics(rows, unsaid))
                kept = rows.tuples[:limit]
                metrics = Rows(rows.columns, kept, hidden=len(rows) - len(kept))
        if Part.TENSORS in wanted:
            tensors, conclusion = _tensor_differences(db, old, new, rtol, atol, limit)
            found.append(conclusion)
        if Part.TIME in wanted:
            time = compare_time(db, old, new, thresholds, limit)
            found.append(Conclusion(Part.TIME, time.conclusion, time.is_finding))
        if Part.OPS in wanted:
            ops = _op_changes(db, old, new, limit)
            incomplete = db.value(_INCOMPLETE, [old.run_id, new.run_id])
            if incomplete and (ops.added or ops.removed):
                # An op that the profiler missed was neither added nor removed.
                ops = OpChanges(0, 0, 0, 0, Rows(ops.changes.columns, []))
                reason = f"Not compared: {incomplete} has an incomplete capture."
                found.append(Conclusion(Part.OPS, reason, False))
            else:
                found.append(report.on_ops(ops))
        if Part.SOURCE in wanted:
            source = compare_source(db, old, new)
            has_source = "SELECT count(text_digest) > 0 FROM _user_files WHERE run_id = %s"
            is_recorded = all(db.value(has_source, [each.run_id]) for each in (old, new))
            found.append(report.on_source(changes, is_recorded=is_recorded))
        if Part.CONTEXT in wanted:
            context = changes
            found.append(report.on_context(changes))
    found.sort(key=lambda conclusion: not conclusion.is_finding)
    return Comparison(old, new, tuple(found), context, source, ops, tensors, time, metrics, layers)


def compare_metrics(db: Client, baseline: RunRef, run: RunRef, thresholds: Thresholds) -> Rows:
    with db.snapshot():
        set_metric_thresholds(db, thresholds)
        return pair_rows(db, "compare_metrics", baseline, run)


def compare_source(db: Client, baseline: RunRef, run: RunRef) -> tuple[SourceDiff, ...]:
    """Makes a diff of each file that differs."""
    files = db.query(
        "SELECT * FROM _changed_files(%s, %s) ORDER BY path, baseline_path",
        [resolve(db, baseline).run_id, resolve(db, run).run_id],
    )
    return tuple(_diff(*changed) for changed in files.tuples)


def compare_time(
    db: Client, baseline: RunRef, run: RunRef, thresholds: Thresholds, limit: int | None
) -> TimeComparison:
    """The verdicts on the whole step and on the ops, with a conclusion."""
    with db.snapshot():
        figures = pair_rows(db, "compare_runs", baseline, run, **thresholds.for_whole_step())
        parts = db.value(_CHANGED_PARTS, [Jsonb(figures.to_jsonable())])
        causes = pair_rows(db, "slowdown_causes", baseline, run, **thresholds.for_causes())
        arguments = _run_pair(db, baseline, run) | thresholds.for_ops()
        query = sql.SQL(_NOTABLE_TIMINGS).format(select_from("compare_timings", arguments))
        found = db.query(query, {**arguments, "limit": limit})
        notices = timing_notices(db, [resolve(db, each).run_id for each in (baseline, run)])
    if not any(f["metric"] == "step_time" and f["verdict"] in TIME_CHANGES for f in figures):
        causes = Rows(causes.columns, [])
    causes = causes.where(lambda cause: abs(cause["share"]) >= _LEAST_CAUSE)
    total, is_any_unchanged = found.tuples[0][:2] if found else (0, False)
    ops = Rows(found.columns[2:], (row[2:] for row in found.tuples))
    verdicts = {*figures.column("verdict"), *ops.column("verdict"), *ops.column("memory_verdict")}
    kept = ops.where(
        lambda op: limit is None or op["rank"] <= limit or op["memory_verdict"] in MEMORY_CHANGES
    )
    return TimeComparison(
        conclusion=timing_report.conclusion(
            figures, ops, causes, parts or "", is_any_unchanged=is_any_unchanged
        ),
        is_finding=bool(verdicts & {Verdict.SLOWER, Verdict.GROWN}),
        figures=figures,
        ops=Rows(ops.columns, kept.tuples, hidden=total - len(kept), notices=notices),
        causes=causes,
    )


def _run_pair(db: Client, baseline: RunRef, run: RunRef) -> dict[str, object]:
    return {"baseline": resolve(db, baseline).name, "run": resolve(db, run).name}


def _tensor_differences(
    db: Client, baseline: Run, run: Run, rtol: float | None, atol: float | None, limit: int | None
) -> tuple[TensorDifferences, Conclusion]:
    ids = [baseline.run_id, run.run_id]
    # The conclusion needs the first row, even if none is to be shown.
    found = db.query(_FIRST_DIFFERENCES, [*ids, rtol, atol, 1 if limit == 0 else limit])
    coverage, start = found[0], found.columns.index("rank")
    rows = [row[start:] for row in found.tuples[: coverage["differing"]][:limit]]
    shown = Rows(found.columns[start:], rows, hidden=coverage["differing"] - len(rows))
    if coverage["outputs"]:
        totals = "SELECT tensors FROM run_totals WHERE run_id = %s"
        recorded = {each.name: db.value(totals, [each.run_id]) for each in (baseline, run)}
        notes = tuple(report.tensor_notes(coverage, recorded))
    else:
        notes = (report.nothing_compared(db.value("SELECT _why_nothing_compared(%s, %s)", ids)),)
    tensors = TensorDifferences(coverage["pairs"], shown, notes)
    if not coverage["differing"]:
        return tensors, report.on_agreement(tensors, coverage)
    first, added = found[0], None
    is_unexplained = first["evidence"] != "values" or first["inputs_agree"] is False
    if is_unexplained and first["kind"] == "graph":
        added = db.value("SELECT _added_op_upstream(%s, %s, %s)", [*ids, first["op_id"]])
    return tensors, report.on_divergence(first, added)


def _op_changes(db: Client, baseline: Run, run: Run, limit: int | None) -> OpChanges:
    changes = pair_rows(db, "compare_ops", baseline, run)
    kinds = changes.column("change")
    changed = {row["op_id"] for row in changes if row["change"] not in ("added", "removed")}
    kept = changes.tuples[:limit]
    return OpChanges(
        matched=db.value("SELECT count(*) FROM _align_ops(%s, %s)", [baseline.run_id, run.run_id]),
        added=kinds.count("added"),
        removed=kinds.count("removed"),
        changed=len(changed),
        changes=Rows(changes.columns, kept, hidden=len(changes) - len(kept)),
    )


def _diff(
    baseline_path: str | None, path: str | None, old: list[str] | None, new: list[str] | None
) -> SourceDiff:
    """The diff of two versions of a file.

    A dump holds only the files that its stacks pass through, so a file of one run gets no lines.
    """
    if baseline_path is None or path is None:
        return SourceDiff(path, baseline_path, FileChange.ADDED if path else FileChange.REMOVED, ())
    lines = difflib.unified_diff(old or [], new or [], baseline_path, path, n=2, lineterm="")
    return SourceDiff(path, baseline_path, FileChange.CHANGED, tuple(lines))
