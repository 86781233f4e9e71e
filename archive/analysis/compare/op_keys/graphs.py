"""Reads a run's ops as graphs of one form, whether they were built, executed or timed.

It reads only tables that pruning keeps, and one table a query, since they have no statistics yet.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from archive.analysis.compare.op_keys import names
from archive.analysis.compare.op_keys.stacks import NO_STACK, Frame, Stack, read_stacks, select
from archive.db.database import Connection

_NUMBERED_GRAPH = re.compile(r" #(\d+)$")


class Edge(NamedTuple):
    """The op at an edge's other end, and which input of the consumer the edge is."""

    other: int
    port: int


@dataclass(slots=True)
class Op:
    op_id: int
    name: str
    type: str
    # The user's frames inside the graph's function, outermost first.
    frames: tuple[Frame, ...]
    # The library functions that an eager op ran through.
    route: int
    # The elements of its outputs; None if they were not recorded.
    size: int | None
    # `other` indexes the graph's ops.
    inputs: list[Edge] = field(default_factory=list)
    consumers: list[Edge] = field(default_factory=list)


@dataclass(frozen=True)
class Graph:
    """A function's graph, all of a run's eager ops and calls, or a lane of profiled ops."""

    kind: str
    name: str
    # The user's line that first called the function.
    caller: Frame | None
    has_run: bool
    ops: list[Op]


@dataclass(slots=True)
class _Stored:
    """A row of ops."""

    op_id: int
    kind: str
    graph_id: str | None
    graph: str
    name: str
    type: str | None
    stack_id: int | None


def read_graphs(connection: Connection, run_id: int) -> list[Graph]:
    """Reads the run's graphs: first those that ran, each kind in the order of building."""
    reader = _Reader(connection, run_id)
    graphs = [*reader.built(), *reader.executed(), *reader.profiled()]
    edges = reader.select(
        "SELECT op_id, position, input_op_id, coalesce(input_slot, 0) FROM op_inputs"
        " WHERE run_id = %s AND NOT is_control ORDER BY op_id, position"
    )
    _link(graphs, edges)
    graphs.sort(key=lambda graph: not graph.has_run)
    _share_sizes(graphs)
    return graphs


class _Reader:
    def __init__(self, connection: Connection, run_id: int) -> None:
        self.select = partial(select, connection, run_id)
        ops = self.select(
            "SELECT op_id, kind, graph_id, graph, op_name, op_type, stack_id"
            " FROM ops WHERE run_id = %s ORDER BY position, op_name, op_id"
        )
        self.stored = [_Stored(*row) for row in ops]
        sets = self.select(
            "SELECT set_id FROM file_sets WHERE run_id = %s ORDER BY wall_time, prefix"
        )
        self.set_order = {set_id: place for place, (set_id,) in enumerate(sets)}
        self.stacks = read_stacks(connection, run_id)
        self.sizes = self._read_sizes()

    def _read_sizes(self) -> dict[int, int | None]:
        """The output size of each op with a recorded tensor. Several devices count as one."""
        traced = self.select("SELECT op_id, position, element_count FROM outputs WHERE run_id = %s")
        profiled = self.select("SELECT op_id, slot, shape FROM profiled_outputs WHERE run_id = %s")
        known: defaultdict[int, dict[int, int]] = defaultdict(dict)
        shaped = (
            (op_id, slot, None if shape is None or -1 in shape else math.prod(shape))
            for op_id, slot, shape in profiled
        )
        for op_id, slot, count in (*traced, *shaped):
            slots = known[op_id]
            if count is not None:
                slots[slot] = max(count, slots.get(slot, 0))
        return {op_id: sum(slots.values()) if slots else None for op_id, slots in known.items()}

    def built(self) -> Iterable[Graph]:
        recorded = self.select(
            "SELECT graph_id, name, outer_graph_id, set_id FROM debugged_graphs"
            " WHERE run_id = %s ORDER BY seq"
        )
        recorded.sort(key=lambda row: self.set_order.get(row[3], 0))
        name_of = {graph_id: name for graph_id, name, *_ in recorded}
        outer_of = {graph_id: outer for graph_id, _, outer, *_ in recorded}
        members: dict[str | None, list[_Stored]] = {graph_id: [] for graph_id in name_of}
        for op in self.stored:
            if op.kind == "graph":
                members.setdefault(op.graph_id, []).append(op)
        called = {op.graph_id for op in self.stored if op.kind == "call"}
        callers = {graph_id: self._shared_frames(ops) for graph_id, ops in members.items()}
        for graph_id, ops in members.items():
            if not ops:
                continue
            outermost = graph_id
            for _ in recorded:  # A damaged dump can nest graphs in a circle.
                if not name_of.get(outer_of.get(outermost)):
                    break
                outermost = outer_of[outermost]
            # How the function came to be called says nothing about its ops.
            outside = callers[outermost]
            yield Graph(
                "graph",
                names.stem(name_of.get(graph_id, "")),
                outside[-1] if outside else None,
                graph_id in called or any(op.op_id in self.sizes for op in ops),
                [self._op(op, outside) for op in ops],
            )

    def executed(self) -> Iterable[Graph]:
        """The eager ops as one chain, in order of first execution, since they have no edges."""
        found = [op for op in self.stored if op.kind in ("eager", "call")]
        found.sort(key=lambda op: self.set_order.get(self._stack(op).set_id or 0, 0))
        ops = [self._op(op) for op in found]
        for earlier, op in enumerate(ops[1:]):
            op.inputs.append(Edge(earlier, 0))
        if ops:
            yield Graph("eager", "", None, True, ops)

    def profiled(self) -> Iterable[Graph]:
        """A graph for each lane, in order of name, since parallel ops start in no fixed order."""
        lanes: defaultdict[str, list[Op]] = defaultdict(list)
        for op in self.stored:
            if op.kind == "profiled":
                lanes[_NUMBERED_GRAPH.sub("", op.graph)].append(self._op(op))
        for name, ops in sorted(lanes.items()):
            ops.sort(key=lambda op: (names.natural_order(op.name), op.type, op.op_id))
            yield Graph("profiled", name, None, True, ops)

    def _stack(self, op: _Stored) -> Stack:
        return self.stacks.get(op.stack_id, NO_STACK)

    def _op(self, op: _Stored, outside: tuple[Frame, ...] = ()) -> Op:
        stack = self._stack(op)
        is_inside = stack.frames[: len(outside)] == outside
        return Op(
            op.op_id,
            op.name,
            names.type_family(op.type or ""),
            stack.frames[len(outside) :] if is_inside else stack.frames,
            0 if op.kind == "graph" else stack.route,
            self.sizes.get(op.op_id),
        )

    def _shared_frames(self, ops: Iterable[_Stored]) -> tuple[Frame, ...]:
        stacks = {self._stack(op).frames for op in ops} - {()}
        depth = 0
        for frames in zip(*stacks, strict=False):
            if len(set(frames)) > 1:
                break
            depth += 1
        return min(stacks, default=())[:depth]


def _link(graphs: Sequence[Graph], edges: Iterable[tuple[int, int, int, int]]) -> None:
    inputs: defaultdict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
    for op_id, port, producer_id, slot in edges:
        inputs[op_id][port] = (producer_id, slot)
    for graph in graphs:
        indexes = {op.op_id: index for index, op in enumerate(graph.ops)}
        # Keras passes all gradients through one IdentityN, which would hide whose each one is.
        bundles = {op.op_id: inputs[op.op_id] for op in graph.ops if op.type == "IdentityN"}
        for index, op in enumerate(graph.ops):
            for port, source in inputs.get(op.op_id, {}).items():
                producer_id, _ = bundles.get(source[0], {}).get(source[1], source)
                if producer_id in indexes:
                    op.inputs.append(Edge(indexes[producer_id], port))
            for producer, port in op.inputs:
                graph.ops[producer].consumers.append(Edge(index, port))


def _share_sizes(graphs: Sequence[Graph]) -> None:
    """Copies sizes to traces that never ran, like the first of a function with variables."""
    twins: dict[tuple[str, ...], Graph] = {}
    for graph in graphs:
        twin = twins.setdefault((graph.kind, graph.name, *(op.type for op in graph.ops)), graph)
        if not graph.has_run:
            for op, alike in zip(graph.ops, twin.ops, strict=True):
                op.size = alike.size
