"""Reads the non-finite tensors of one process, grouped into passes, without holding them all."""

import heapq
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from archive.analysis.faults.origins.attribution import (
    KIND_BITS,
    NAN,
    NEG_INF,
    POS_INF,
    UNKNOWN_KINDS,
)
from archive.analysis.faults.origins.flow import Event
from archive.analysis.faults.origins.program import Graph, Op, Output, Program, Role
from archive.db.database import Connection

# A tensor travels as one integer: its output, then its kinds.
_CODE = f"""
    output_id << {KIND_BITS} | CASE WHEN nan_count IS NULL THEN {UNKNOWN_KINDS} ELSE
        (neg_inf_count > 0)::int * {NEG_INF} + (pos_inf_count > 0)::int * {POS_INF}
        + (nan_count > 0)::int * {NAN} END
"""
_NONFINITE = "run_id = %(run)s AND is_nonfinite AND output_id = ANY(%(outputs)b::int[])"
_BY_EXECUTION = f"""
    SELECT execution_seq, string_agg(int4send({_CODE}), '' ORDER BY seq, output_id)
    FROM tensors WHERE {_NONFINITE} AND execution_seq IS NOT NULL GROUP BY 1 ORDER BY 1
"""
_TAIL = f"""
    SELECT {_CODE}, step FROM tensors WHERE {_NONFINITE} AND execution_seq IS NULL
    ORDER BY seq, output_id
"""
_EXECUTIONS = """
    SELECT seq, op_id, step, input_tensor_ids, output_tensor_ids FROM executions
    WHERE run_id = %(run)s AND set_id = %(set)s AND seq >= %(first)s ORDER BY seq
"""
_ROWS_PER_FETCH = 2000
# A row of _BY_EXECUTION can be a whole call of a large graph.
_PASSES_PER_FETCH = 200


class Pass(NamedTuple):
    """An execution, or a stretch of the traces that follow the last one."""

    codes: tuple[int, ...]
    step: int | None
    seq: int | None = None
    op: Op | None = None
    input_ids: Sequence[int] = ()
    output_ids: Sequence[int] = ()
    is_last: bool = False


class PassReader:
    def __init__(
        self, connection: Connection, run_id: int, program: Program, outputs: Sequence[Output]
    ) -> None:
        """`outputs` are those of one file set whose tensors are to be read."""
        self._connection, self._program = connection, program
        self._parameters = {
            "run": run_id,
            "set": outputs[0].set_id,
            "outputs": [each.output_id for each in outputs],
        }

    def __iter__(self) -> Iterator[Pass]:
        yield from self._executions()
        yield from self._tail()

    def _stream(self, name: str, query: str, size: int, **more: int) -> Iterator[tuple[Any, ...]]:
        with self._connection.cursor(f"origins_{name}", binary=True) as cursor:
            cursor.execute(query, self._parameters | more)
            while rows := cursor.fetchmany(size):
                yield from rows

    def _executions(self) -> Iterator[Pass]:
        """Every execution from the first with inf or NaN on, since a finite one may absorb it."""
        groups = self._stream("tensors", _BY_EXECUTION, _PASSES_PER_FETCH)
        if (first := next(groups, None)) is None:
            return
        executions = self._stream("executions", _EXECUTIONS, _ROWS_PER_FETCH, first=first[0])
        merged = heapq.merge(executions, [first], groups, key=itemgetter(0))
        for seq, rows in groupby(merged, itemgetter(0)):
            (_, op_id, step, input_ids, output_ids), *found = rows
            packed = found[0][1] if found else b""
            codes = tuple(dict.fromkeys(struct.unpack(f">{len(packed) // 4}i", packed)))
            yield Pass(codes, step, seq, self._program.ops[op_id], input_ids, output_ids)

    def _tail(self) -> Iterator[Pass]:
        """Steps there are counted for each op, so only ops that ran equally often share them."""
        codes: dict[int, None] = {}
        steps: dict[int, int] = {}
        for code, step in self._stream("tail", _TAIL, _ROWS_PER_FETCH):
            if step is not None:
                count = self._program.outputs[code >> KIND_BITS].tensor_count
                if steps.setdefault(count, step) != step:
                    yield Pass(tuple(codes), steps[max(steps)])
                    codes, steps = {}, {count: step}
            codes[code] = None
        if codes:
            yield Pass(tuple(codes), steps[max(steps)] if steps else None, is_last=True)


def decode(program: Program, codes: Iterable[int]) -> list[Event]:
    return [(program.outputs[code >> KIND_BITS], code & UNKNOWN_KINDS) for code in codes]


def in_causal_order(events: Sequence[Event], called: Graph | None) -> tuple[Event, ...]:
    """Puts each tensor after those that fed it, and the call's results last.

    A graph that runs once in the pass is put in order of creation, whatever the order of its
    records. In one that may run many times, only the records tell the iterations apart.
    """
    traces = [event for event in events if event[0].op.kind == "graph"]
    places: dict[Graph, list[int]] = defaultdict(list)
    for place, (output, _) in enumerate(traces):
        graph = output.op.graph
        if graph and (graph is called or graph.role is Role.SESSION or _is_top(graph, called)):
            places[graph].append(place)
    for taken in places.values():
        ordered = sorted((traces[place] for place in taken), key=_creation_order)
        for place, event in zip(taken, ordered, strict=True):
            traces[place] = event
    results = sorted(
        (event for event in events if event[0].op.kind != "graph"), key=_creation_order
    )
    return (*traces, *results)


def dataset_events(outputs: Iterable[Output]) -> list[Event]:
    """Dataset functions run on many threads with no calls, so all their runs count as one pass."""
    events = []
    for output in outputs:
        totals = zip((NEG_INF, POS_INF, NAN), output.totals, strict=True)
        events.append((output, sum(kind for kind, total in totals if total) or UNKNOWN_KINDS))
    return sorted(events, key=_creation_order)


def _is_top(graph: Graph, called: Graph | None) -> bool:
    return not called and graph.role is Role.FUNCTION and not graph.is_nested


def _creation_order(event: Event) -> tuple[int, int, int]:
    return event[0].place
