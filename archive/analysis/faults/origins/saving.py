"""Writes origins and their evidence."""

from collections.abc import Iterator, Sequence

from psycopg import sql

from archive.analysis.faults.origins.attribution import NAN, Cause, kind_names
from archive.analysis.faults.origins.evidence import Evidence, Subject, Tensor
from archive.analysis.faults.origins.occurrences import Hop, Spread
from archive.analysis.faults.origins.reasons import reason
from archive.db.copy import Row, copy_rows
from archive.db.database import Connection
from archive.db.ids import content_id
from archive.db.tables.origins import origin_hops, origin_tensors, origins

_CERTAIN = (Cause.COMPUTED, Cause.CONSTANT)
_HOPS_AT_EACH_END = 6


def forget_origins(connection: Connection, run_id: int) -> None:
    for table in (origins, origin_tensors, origin_hops):
        statement = sql.SQL("DELETE FROM {} WHERE run_id = %s").format(sql.Identifier(table.name))
        connection.execute(statement, [run_id])


def save_origins(connection: Connection, run_id: int, processes: Sequence[list[Evidence]]) -> None:
    rows: list[Row] = []
    tensors: list[Row] = []
    hops: list[Row] = []
    for position, evidence in enumerate(_in_order(processes)):
        shown = evidence.origin.shown
        output = shown.output
        key = (run_id, content_id(output.set_id, output.op.op_id, output.device_id or ""))
        spread = evidence.origin.spread
        found = spread() if spread else Spread([Hop(output.op, shown.kinds)])
        rows.append((*key, position, *_facts(evidence, found)))
        tensors += ((*key, *row) for row in _tensors(evidence))
        hops += ((*key, *row) for row in _hops(found.path))
    copy_rows(connection, origins, rows)
    copy_rows(connection, origin_tensors, tensors)
    copy_rows(connection, origin_hops, hops)


def _in_order(processes: Sequence[list[Evidence]]) -> list[Evidence]:
    """By time within a process. Between processes, only steps can be compared."""

    def within_process(evidence: Evidence) -> tuple[int, ...]:
        shown = evidence.origin.shown
        seq = evidence.own.tensor.seq if evidence.own.tensor and shown.at.seq is not None else 0
        moment = evidence.origin.harmed_moment if shown.moment == 0 else shown.moment
        op = shown.output.op
        is_nested = op.kind == "graph" and bool(op.graph and op.graph.is_nested)
        return moment, is_nested and evidence.cause not in _CERTAIN, seq, *shown.output.place

    keyed = []
    for number, found in enumerate(processes):
        latest_step = 0
        for index, evidence in enumerate(sorted(found, key=within_process)):
            latest_step = max(latest_step, _step(evidence) or 0)
            keyed.append(((latest_step, number, index), evidence))
    return [evidence for _, evidence in sorted(keyed, key=lambda pair: pair[0])]


def _step(evidence: Evidence) -> int | None:
    """An op outside the steps, as in a dataset function, has the step in which it did harm."""
    return evidence.origin.harmed_step if evidence.own.step is None else evidence.own.step


def _facts(evidence: Evidence, spread: Spread) -> Row:
    origin, shown = evidence.origin, evidence.origin.shown
    output, tensor = shown.output, evidence.own.tensor
    by_gradient = max((g.spread().variables for g in evidence.gradients if g.spread), default=0)
    return (
        *(output.set_id, output.op.op_id, output.slot, output.device_id, output.dtype),
        *(origin.fault is not None, evidence.cause in _CERTAIN, shown.is_aftermath),
        *(evidence.cause.value, origin.fate.value, reason(evidence, spread, by_gradient)),
        *(_step(evidence), tensor and tensor.seq),
        *(origin.first.at.step, origin.latest.at.step, origin.count),
        *(kind_names(shown.kinds), kind_names(origin.all_kinds)),
        evidence.forward_op and evidence.forward_op.op_id,
        *(spread.tensors, max(spread.variables, by_gradient)),
    )


def _tensors(evidence: Evidence) -> Iterator[Row]:
    for position, subject in enumerate((evidence.own, *evidence.inputs)):
        yield position, 0, *_figures(subject, subject.tensor)
        for tensor in subject.before:
            yield position, (subject.step or 0) - (tensor.step or 0), *_figures(subject, tensor)


def _figures(subject: Subject, tensor: Tensor | None) -> Row:
    op_id = subject.output.op.op_id if subject.output else None
    if tensor is None:
        return subject.name, op_id, *[None] * 10
    nonfinite = (tensor.nan_count, tensor.pos_inf_count, tensor.neg_inf_count)
    return (
        *(subject.name, op_id, tensor.step, tensor.is_nonfinite, tensor.element_count),
        *((0, 0, 0) if tensor.is_nonfinite is False else nonfinite),
        *(tensor.zero_count, tensor.negative_count, *(tensor.extremes or (None, None))),
    )


def _hops(path: Sequence[Hop]) -> Iterator[Row]:
    """Both ends of a long path, and the op in which it turns to NaN."""
    turn = next((index for index, hop in enumerate(path) if hop.kinds & NAN), 0)
    for index, hop in enumerate(path):
        if index == turn or min(index, len(path) - 1 - index) < _HOPS_AT_EACH_END:
            yield index, hop.op.op_id, kind_names(hop.kinds)
