"""Reads the non-finite tensors of one process, grouped into passes, without holding them all."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from archive.analysis.faults.origins.nonfinite import NAN, NEG_INF, POS_INF, UNKNOWN_KINDS, Kinds
from archive.analysis.faults.origins.program import Graph, Op, Output, Program, Role

# A non-finite tensor. There is one for each record, so it is a bare pair.
Nonfinite = tuple[Output, Kinds]

# It travels from the database as one integer, its code: its output, then its kinds.
_KIND_BITS = UNKNOWN_KINDS.bit_length()
_CODE = f"""
    output_id << {_KIND_BITS} | CASE WHEN nan_count IS NULL THEN {UNKNOWN_KINDS} ELSE
        (neg_inf_count > 0)::int * {NEG_INF} + (pos_inf_count > 0)::int * {POS_INF}
        + (nan_count > 0)::int * {NAN} END
"""
# Without coalesce, the planner would look each of the outputs up in its statistics.
_NONFINITE = """
    run_id = %(run)s AND is_nonfinite AND coalesce(output_id = ANY(%(outputs)b::int[]), false)
"""
_BY_EXECUTION = f"""
    SELECT execution_seq, string_agg(int4send({_CODE}), '' ORDER BY seq, output_id)
    FROM tensors WHERE {_NONFINITE} AND execution_seq >= %(first)s GROUP BY 1 ORDER BY 1
"""
_AFTER_LAST_EXECUTION = f"""
    SELECT {_CODE}, step FROM tensors WHERE {_NONFINITE} AND execution_seq IS NULL
    ORDER BY seq, output_id
"""
_FIRST_EXECUTION = f"SELECT min(execution_seq) FROM tensors WHERE {_NONFINITE}"
_COUNT_FROM = f"""
    SELECT count(*) FROM tensors
    WHERE {_NONFINITE} AND (execution_seq >= %(first)s OR execution_seq IS NULL)
"""
_EXECUTIONS = """
    SELECT seq, op_id, step, input_tensor_ids, output_tensor_ids FROM executions
    WHERE run_id = %(run)s AND set_id = %(set)s AND seq >= %(first)s ORDER BY seq
"""
_ROWS_PER_FETCH = 2000
# A row of _BY_EXECUTION can be a whole call of a large graph.
_PASSES_PER_FETCH = 200


@dataclass(slots=True)
class Pass:
    """An execution, or one step's traces from among those that follow the last execution."""

    # Its order in the process, from 1. The input pipeline counts as pass 0.
    number: int
    codes: tuple[int, ...] = ()
    step: int | None = None
    seq: int | None = None
    op: Op | None = None
    input_ids: Sequence[int] = ()
    output_ids: Sequence[int] = ()
    is_last: bool = False


def read_passes(
    program: Program, outputs: Sequence[Output], first_seq: int, passes_before: int
) -> Iterator[Pass]:
    """Yields the passes in order, with the non-finite tensors of these outputs of one file set."""
    output_ids = [each.output_id for each in outputs]
    given = {"run": program.run_id, "set": outputs[0].set_id, "outputs": output_ids}
    numbers = count(passes_before + 1)

    def stream(name: str, query: str, size: int, **more: int) -> Iterator[tuple[Any, ...]]:
        with program.connection.cursor(f"origins_{name}", binary=True) as cursor:
            cursor.execute(query, given | more)
            while rows := cursor.fetchmany(size):
                yield from rows

    nonfinite = stream("tensors", _BY_EXECUTION, _PASSES_PER_FETCH, first=first_seq)
    next_seq, packed = next(nonfinite, (None, b""))
    if passes_before or next_seq is not None:
        # Every execution from the first with inf or NaN on, since a finite one may absorb it.
        first = first_seq if passes_before else next_seq or 0
        executions = stream("executions", _EXECUTIONS, _ROWS_PER_FETCH, first=first)
        for seq, op_id, step, taken, made in executions:
            codes: tuple[int, ...] = ()
            if seq == next_seq:
                codes = tuple(dict.fromkeys(struct.unpack(f">{len(packed) // 4}i", packed)))
                next_seq, packed = next(nonfinite, (None, b""))
            yield Pass(next(numbers), codes, step, seq, program.ops[op_id], taken, made)
        assert next_seq is None, "A tensor names an execution that is not there."
    yield from _by_step(program, stream("rest", _AFTER_LAST_EXECUTION, _ROWS_PER_FETCH), numbers)


def count_before(program: Program, outputs: Sequence[Output], seq: int) -> int:
    """Counts the outputs' non-finite tensors in the executions before `seq`, from the others."""
    given = {"run": program.run_id, "outputs": [each.output_id for each in outputs], "first": seq}
    [(later,)] = program.connection.execute(_COUNT_FROM, given, prepare=False)
    return sum(each.nonfinite_count for each in outputs) - int(later)


def first_call_with(program: Program, outputs: Sequence[Output]) -> int:
    """The seq of the first call by whose end one of these outputs had held inf or NaN, or 0."""
    given = {"run": program.run_id, "outputs": [each.output_id for each in outputs]}
    [(seq,)] = program.connection.execute(_FIRST_EXECUTION, given)
    return int(seq or 0)


def _by_step(
    program: Program, rows: Iterable[tuple[Any, ...]], numbers: Iterator[int]
) -> Iterator[Pass]:
    """Splits the traces that belong to no call into passes, one for each step.

    Without calls, an op's step is the number of times that it has run before, so steps agree only
    among ops that ran equally often. A pass ends when any such group moves to another step, and
    takes the step of the group that ran most often.
    """
    codes: dict[int, None] = {}
    steps: dict[int, int] = {}  # By how often the group ran.
    for code, step in rows:
        if step is not None:
            times_run = program.outputs[code >> _KIND_BITS].tensor_count
            if steps.setdefault(times_run, step) != step:
                yield Pass(next(numbers), tuple(codes), steps[max(steps)])
                codes, steps = {}, {times_run: step}
        codes[code] = None
    if codes:
        yield Pass(next(numbers), tuple(codes), steps[max(steps)] if steps else None, is_last=True)


def decode(program: Program, at: Pass) -> tuple[Nonfinite, ...]:
    """The pass's non-finite tensors, each after those that fed it, and the call's results last.

    A graph that runs once in the pass is put in order of creation, whatever the order of its
    records. In one that may run many times, only the records tell the iterations apart.
    """
    tensors = [(program.outputs[code >> _KIND_BITS], code & UNKNOWN_KINDS) for code in at.codes]
    if len(tensors) < 2:
        return tuple(tensors)
    called = at.op.graph if at.op else None
    traces = [each for each in tensors if each[0].op.is_in_graph]
    places: dict[Graph, list[int]] = defaultdict(list)
    for place, (output, _) in enumerate(traces):
        if (graph := output.op.graph) and _runs_once(graph, called):
            places[graph].append(place)
    for taken in places.values():
        ordered = _as_created(traces[place] for place in taken)
        for place, tensor in zip(taken, ordered, strict=True):
            traces[place] = tensor
    return (*traces, *_as_created(each for each in tensors if not each[0].op.is_in_graph))


def dataset_tensors(outputs: Iterable[Output]) -> list[Nonfinite]:
    """Makes one pass of all runs of dataset functions, which have many threads and no calls."""
    return _as_created((output, output.all_kinds) for output in outputs)


def _runs_once(graph: Graph, called: Graph | None) -> bool:
    return graph is called or graph.role is Role.SESSION or (not called and graph.is_top_function)


def _as_created(tensors: Iterable[Nonfinite]) -> list[Nonfinite]:
    return sorted(tensors, key=lambda tensor: tensor[0].creation_order)
