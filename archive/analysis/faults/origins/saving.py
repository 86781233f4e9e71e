"""Writes origins and their evidence, as rows of the tables in db/tables/origins.py."""

from collections.abc import Iterator, Sequence

from archive.analysis.faults.diagnosis import Effect
from archive.analysis.faults.origins.evidence import Evidence, Operand, Tensor
from archive.analysis.faults.origins.nonfinite import kind_names
from archive.analysis.faults.origins.reasons import reason
from archive.analysis.faults.origins.spread import Spread
from archive.db.copy import Row, copy_rows
from archive.db.database import Connection
from archive.db.ids import content_id
from archive.db.tables.origins import PLACE_COLUMNS, origin_hops, origin_tensors, origins

_HOPS_AT_EACH_END = 6


def replace_origins(
    connection: Connection, run_id: int, processes: Sequence[list[Evidence]]
) -> None:
    """Stores the origins of each process, in place of those that the run had."""
    facts: list[Row] = []
    tensors: list[Row] = []
    hops: list[Row] = []
    for position, evidence in enumerate(_in_order(processes)):
        output, spread = evidence.origin.shown.output, evidence.origin.spread()
        key = (run_id, content_id(output.set_id, output.op.op_id, output.device_id or ""))
        facts.append((*key, position, *_facts(evidence, spread)))
        tensors += ((*key, *row) for row in _tensors(evidence))
        hops += ((*key, *row) for row in _hops(spread))
    for table, rows in ((origins, facts), (origin_tensors, tensors), (origin_hops, hops)):
        connection.execute(f"DELETE FROM {table.name} WHERE run_id = %s", [run_id])
        copy_rows(connection, table, rows)


def _in_order(processes: Sequence[list[Evidence]]) -> list[Evidence]:
    """Sorts by time within a process. Between processes, only steps can be compared."""
    keyed = []
    for number, found in enumerate(processes):
        latest_step = 0
        for index, evidence in enumerate(sorted(found, key=_time_in_process)):
            latest_step = max(latest_step, _step(evidence) or 0)
            keyed.append(((latest_step, number, index), evidence))
    return [evidence for _, evidence in sorted(keyed, key=lambda pair: pair[0])]


def _time_in_process(evidence: Evidence) -> tuple[int, ...]:
    shown, fault, tensor = evidence.origin.shown, evidence.origin.fault, evidence.own.tensor
    # A fault of the input pipeline, which is pass 0, counts from when it did harm.
    number = shown.at.number or (fault.at.number if fault else 0)
    seq = tensor.seq if tensor and shown.at.seq is not None else 0
    op = shown.output.op
    is_nested = op.is_in_graph and bool(op.graph and op.graph.is_nested)
    return number, is_nested and not evidence.cause.is_certain, seq, *shown.output.creation_order


def _step(evidence: Evidence) -> int | None:
    """The origin's step. One outside the steps, as in a dataset, has that in which it did harm."""
    fault = evidence.origin.fault
    return fault.at.step if fault and evidence.own.step is None else evidence.own.step


def _facts(evidence: Evidence, spread: Spread) -> Row:
    origin, shown = evidence.origin, evidence.origin.shown
    output, tensor = shown.output, evidence.own.tensor
    variables = max(spread.variables, evidence.variables_by_gradient)
    # A metric's running total is a result, though it is kept in a variable.
    fate = Effect.RESULT if origin.effect is Effect.VARIABLE and not variables else origin.effect
    return (
        *(output.set_id, output.op.op_id, output.slot, output.device_id, output.dtype),
        *(origin.fault is not None, evidence.cause.is_certain, shown.follows_bad_variable),
        *(evidence.cause.value, fate.value, reason(evidence, spread)),
        *(_step(evidence), tensor and tensor.seq),
        *(origin.first.at.step, origin.latest.at.step, origin.count),
        *(kind_names(shown.kinds), kind_names(origin.all_kinds)),
        evidence.forward_op and evidence.forward_op.op_id,
        *(spread.tensors, variables),
        tensor and tensor.wall_time,
        spread.masked_by and spread.masked_by.op_id,
        *[None] * len(PLACE_COLUMNS),
    )


def _tensors(evidence: Evidence) -> Iterator[Row]:
    for position, operand in enumerate((evidence.own, *evidence.inputs)):
        yield position, 0, *_figures(operand, operand.tensor)
        for tensor in operand.before:
            yield position, (operand.step or 0) - (tensor.step or 0), *_figures(operand, tensor)


def _figures(operand: Operand, tensor: Tensor | None) -> Row:
    op_id = operand.output.op.op_id if operand.output else None
    if tensor is None:
        return operand.name, op_id, *[None] * 10
    nonfinite = (tensor.nan_count, tensor.pos_inf_count, tensor.neg_inf_count)
    return (
        *(operand.name, op_id, tensor.step, tensor.is_nonfinite, tensor.element_count),
        *((0, 0, 0) if tensor.is_nonfinite is False else nonfinite),
        *(tensor.zero_count, tensor.negative_count, *tensor.extremes),
    )


def _hops(spread: Spread) -> Iterator[Row]:
    """Keeps both ends of a long path, and the op in which it turns to NaN."""
    first_nan, last = spread.first_nan, len(spread.path) - 1
    for index, hop in enumerate(spread.path):
        if index == first_nan or min(index, last - index) < _HOPS_AT_EACH_END:
            yield index, hop.op.op_id, kind_names(hop.kinds)
