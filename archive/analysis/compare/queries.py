"""What differs between two runs."""

import difflib
from collections.abc import Iterable
from dataclasses import fields

from archive.analysis.compare import report
from archive.analysis.compare.calls import pair_rows, run_pair
from archive.analysis.compare.comparison import (
    Comparison,
    Conclusion,
    Coverage,
    FileChange,
    OpChanges,
    Part,
    SourceDiff,
    TensorDifferences,
)
from archive.analysis.compare.thresholds import DEFAULTS, Thresholds
from archive.analysis.compare.timing import compare_time
from archive.analysis.runs.references import Run, RunRef, resolve
from archive.db.client import Client, check_page
from archive.db.rows import Rows
from archive.errors import UsageError

# The fields of a Coverage, beside each of the first differences or, if there is none, beside NULLs.
_FIRST_DIFFERENCES = """
    WITH compared AS MATERIALIZED (
        SELECT * FROM compare_tensors(
            %(baseline)s, %(run)s, %(rtol)s::float8, %(atol)s::float8, all_outputs => true
        )
    ), by_evidence AS (
        SELECT evidence, count(*) AS outputs, count(rank) AS differing,
            sum(compared_tensors) AS pairs, min(first_step) AS first, max(last_step) AS last
        FROM compared GROUP BY evidence
    ), coverage AS (
        SELECT coalesce(sum(outputs), 0)::bigint AS outputs,
            coalesce(sum(differing), 0)::bigint AS differing,
            coalesce(sum(pairs), 0)::bigint AS pairs, min(first), max(last),
            coalesce(jsonb_object_agg(evidence, outputs), '{}') AS outputs_by_evidence
        FROM by_evidence
    )
    SELECT * FROM coverage
    LEFT JOIN compared ON rank = 1 OR rank <= coalesce(%(limit)s, rank)
    ORDER BY rank
"""


def compare_parts(
    db: Client,
    baseline: RunRef,
    run: RunRef,
    parts: Iterable[str] | str | None,
    *,
    rtol: float | None,
    atol: float | None,
    thresholds: Thresholds = DEFAULTS,
    limit: int | None,
) -> Comparison:
    """Compares the chosen parts of two runs, in one snapshot."""
    wanted = _parts(parts)
    check_page(limit, 0)
    found: list[Conclusion] = []
    tensors = time = ops = source = context = None
    with db.snapshot():
        old, new = resolve(db, baseline), resolve(db, run)
        if Part.TENSORS in wanted:
            tensors, conclusion = _tensor_differences(db, old, new, rtol, atol, limit)
            found.append(conclusion)
        if Part.TIME in wanted:
            time = compare_time(db, old, new, thresholds, limit)
            found.append(Conclusion(Part.TIME, time.conclusion, time.is_finding))
        if Part.OPS in wanted:
            ops = _op_changes(db, old, new, limit)
            found.append(report.on_ops(ops))
        if wanted & {Part.SOURCE, Part.CONTEXT}:
            changes = pair_rows(db, "compare_context", old, new)
        if Part.SOURCE in wanted:
            source = compare_source(db, old, new)
            is_recorded = _has_source(db, old) and _has_source(db, new)
            found.append(report.on_source(changes, is_recorded=is_recorded))
        if Part.CONTEXT in wanted:
            context = changes
            found.append(report.on_context(changes))
    found.sort(key=lambda conclusion: not conclusion.is_finding)
    return Comparison(old, new, tuple(found), context, source, ops, tensors, time)


def compare_source(db: Client, baseline: RunRef, run: RunRef) -> tuple[SourceDiff, ...]:
    """Makes a diff of each file that differs."""
    files = db.query(
        "SELECT * FROM _changed_files(%s, %s) ORDER BY path, baseline_path",
        [resolve(db, baseline).run_id, resolve(db, run).run_id],
    )
    return tuple(_diff(*changed) for changed in files.tuples)


def compare_tensors(
    db: Client,
    baseline: RunRef,
    run: RunRef,
    rtol: float | None,
    atol: float | None,
    limit: int | None,
) -> Rows:
    """The part `tensors` as rows, with its notes as their notices."""
    tensors = compare_parts(
        db, baseline, run, Part.TENSORS, rtol=rtol, atol=atol, limit=limit
    ).tensors
    assert tensors is not None
    return tensors.rows.with_notices(*tensors.notes)


def _tensor_differences(
    db: Client, baseline: Run, run: Run, rtol: float | None, atol: float | None, limit: int | None
) -> tuple[TensorDifferences, Conclusion]:
    arguments = run_pair(db, baseline, run) | {"rtol": rtol, "atol": atol, "limit": limit}
    found = db.query(_FIRST_DIFFERENCES, arguments)
    width = len(fields(Coverage))
    coverage = Coverage(*found.tuples[0][:width])
    rows = [row[width:] for row in found.tuples[: coverage.differing_outputs]]
    differing = Rows(found.columns[width:], rows)
    ids = [baseline.run_id, run.run_id]
    if coverage.outputs:
        totals = "SELECT tensors FROM run_totals WHERE run_id = %s"
        recorded = {each.name: db.value(totals, [each.run_id]) for each in (baseline, run)}
        notes = tuple(report.tensor_notes(coverage, recorded))
    else:
        notes = (report.nothing_compared(db.value("SELECT _why_nothing_compared(%s, %s)", ids)),)
    shown = _first(differing, limit, coverage.differing_outputs)
    tensors = TensorDifferences(coverage.pairs, shown, notes)
    if not differing:
        return tensors, report.on_agreement(tensors, coverage)
    first, added = differing[0], None
    is_unexplained = first["evidence"] != "values" or first["inputs_agree"] is False
    if is_unexplained and first["kind"] == "graph":
        added = db.value("SELECT _added_op_upstream(%s, %s, %s)", [*ids, first["op_id"]])
    return tensors, report.on_divergence(first, added)


def _op_changes(db: Client, baseline: Run, run: Run, limit: int | None) -> OpChanges:
    changes = pair_rows(db, "compare_ops", baseline, run)
    kinds = changes.column("change")
    changed = {row["op_id"] for row in changes if row["change"] not in ("added", "removed")}
    ids = [baseline.run_id, run.run_id]
    return OpChanges(
        matched=db.value("SELECT count(*) FROM _align_ops(%s, %s)", ids),
        added=kinds.count("added"),
        removed=kinds.count("removed"),
        changed=len(changed),
        changes=_first(changes, limit, len(changes)),
    )


def _has_source(db: Client, run: Run) -> bool:
    query = "SELECT count(text_digest) > 0 FROM _user_files WHERE run_id = %s"
    return bool(db.value(query, [run.run_id]))


def _parts(names: Iterable[str] | str | None) -> set[Part]:
    chosen = [names] if isinstance(names, str) else list(names or Part)
    if unknown := [name for name in chosen if name not in tuple(Part)]:
        raise UsageError(f"There is no part {unknown[0]!r}: choose from {', '.join(Part)}.")
    return set(map(Part, chosen))


def _first(rows: Rows, limit: int | None, total: int) -> Rows:
    kept = rows.tuples[:limit]
    return Rows(rows.columns, kept, hidden=total - len(kept))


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
