"""A run's ops, graphs and recorded outputs, held in memory."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any

from archive.analysis.faults.origins import op_types
from archive.analysis.faults.origins.nonfinite import NAN, NEG_INF, POS_INF, UNKNOWN_KINDS, Kinds
from archive.analysis.runs.caveats import CaveatKind
from archive.db.database import Connection

_BODY = re.compile(r"(^|_)(body|cond|true|false|branch\d+)_\d+(_|$)")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")
_PASSES_THROUGH = """AND frame_ids && ARRAY(
    SELECT frame_id FROM stack_frames WHERE run_id = %(run)s AND function IN ({}))
"""
_IN_BACKWARD_PASS = _PASSES_THROUGH.format("'imperative_grad', '_gradient_function'")
_IN_METRIC = _PASSES_THROUGH.format("'update_state'")
# The last fields of an Output.
_ROLLUPS = f"""
    tensor_count, nonfinite_count, first_nonfinite_seq, first_nonfinite_step, coalesce(nullif(
        {NEG_INF} * (neg_inf_total > 0 IS TRUE)::int + {POS_INF} * (pos_inf_total > 0 IS TRUE)::int
        + {NAN} * (nan_total > 0 IS TRUE)::int, 0), {UNKNOWN_KINDS})
"""


class OpKind(StrEnum):
    GRAPH = "graph"
    EAGER = "eager"
    CALL = "call"


class Role(Enum):
    """What a graph is for. A body is that of a loop or a branch."""

    SESSION = auto()
    FUNCTION = auto()
    BODY = auto()
    DATASET = auto()


@dataclass(frozen=True, slots=True)
class Edge:
    """An input of an op. The op that it names may have no record."""

    op_id: int
    op_name: str
    slot: int


@dataclass(eq=False, slots=True)
class Graph:
    name: str
    role: Role = Role.FUNCTION
    outer: "Graph | None" = None
    # For a body, the loop or branch that runs it.
    owner: "Op | None" = None
    is_called: bool = False
    function_id: int | None = None
    # TensorFlow keeps no record of a nested call, nor of what is passed to it.
    nested_calls: dict[int, str] = field(default_factory=dict)
    ops: list["Op"] = field(default_factory=list)
    ops_by_name: dict[str, "Op"] = field(default_factory=dict)
    arguments: dict["Op", int] = field(default_factory=dict)

    @property
    def is_nested(self) -> bool:
        """Whether it was built inside a function."""
        return bool(self.outer and self.outer.outer)

    @property
    def is_top_function(self) -> bool:
        return self.role is Role.FUNCTION and not self.is_nested


@dataclass(eq=False, slots=True)
class Op:
    op_id: int
    kind: OpKind
    name: str
    type: str | None
    position: int
    stack_id: int | None
    # For a call, the graph that it runs.
    graph: Graph | None
    # Whether its stack passes through a tape's backward pass.
    is_in_backward_pass: bool = False
    # Whether it passes through a Keras metric, whose variables are no weights.
    is_in_metric: bool = False
    inputs: list[Edge] = field(default_factory=list)
    consumers: list["Op"] = field(default_factory=list)
    bodies: list[Graph] = field(default_factory=list)
    outputs: list["Output"] = field(default_factory=list)
    # The same op in each trace of its function, itself included.
    in_all_traces: list["Op"] = field(default_factory=list)

    @property
    def is_in_graph(self) -> bool:
        return self.kind is OpKind.GRAPH

    @property
    def is_gradient(self) -> bool:
        return self.is_in_backward_pass or bool(_GRADIENT_SCOPE.search(self.name))

    @property
    def is_call(self) -> bool:
        return self.kind is OpKind.CALL


@dataclass(eq=False, slots=True)
class Output:
    """An op output whose health was recorded, with its rollup."""

    op: Op
    output_id: int
    set_id: int
    slot: int | None
    position: int
    device_id: int | None
    dtype: str | None
    size: int | None
    first_seq: int
    tensor_count: int
    nonfinite_count: int
    first_nonfinite_seq: int | None
    first_nonfinite_step: int | None
    all_kinds: Kinds

    @property
    def was_finite_at_first(self) -> bool:
        return self.first_nonfinite_seq != self.first_seq

    @property
    def creation_order(self) -> tuple[int, int, int]:
        """An order that does not depend on how the rows arrived."""
        return self.op.position, self.position, self.first_seq


class Program:
    """Loads them, and infers the links between graphs that TensorFlow does not record."""

    def __init__(self, connection: Connection, run_id: int, caveats: set[str]) -> None:
        self.connection, self.run_id, self.caveats = connection, run_id, caveats
        self.graphs: dict[str, Graph] = defaultdict(lambda: Graph(""))
        self.ops: dict[int, Op] = {}
        self.outputs: dict[int, Output] = {}
        self._load_graphs()
        self._load_ops()
        self._match_traces()
        self._load_edges()
        self._load_outputs()
        self._find_owners()
        self.callees = dict(self._guess_callees())

    def count_again(self, connection: Connection, caveats: set[str]) -> None:
        """Brings the outputs' rollups up to date, for a run that has only gained steps."""
        self.connection, self.caveats = connection, caveats
        for output_id, *rollups in self._rows(f"SELECT output_id, {_ROLLUPS} FROM outputs"):
            if each := self.outputs.get(output_id):
                each.tensor_count, each.nonfinite_count, *rest = rollups
                each.first_nonfinite_seq, each.first_nonfinite_step, each.all_kinds = rest

    @property
    def has_lost_traces(self) -> bool:
        return bool(self.caveats & {CaveatKind.RING_BUFFER, CaveatKind.MISSING_TRACES})

    def _rows(self, select: str, more: str = "") -> list[tuple[Any, ...]]:
        query = f"{select} WHERE run_id = %(run)s {more}"
        return self.connection.execute(query, {"run": self.run_id}, binary=True).fetchall()

    def _load_graphs(self) -> None:
        rows = self._rows(
            "SELECT graph_id, name, outer_graph_id, function_id FROM debugged_graphs",
            "ORDER BY set_id, seq",
        )
        for graph_id, name, outer_id, function_id in rows:
            graph = self.graphs[graph_id]
            graph.function_id = function_id
            graph.name, graph.outer = name, self.graphs[outer_id] if outer_id else None
            if name.startswith("Dataset_"):
                graph.role = Role.DATASET
            elif _BODY.search(name):
                graph.role = Role.BODY
            elif not outer_id and not name:
                graph.role = Role.SESSION

    def _load_ops(self) -> None:
        backward = {row[0] for row in self._rows("SELECT stack_id FROM stacks", _IN_BACKWARD_PASS)}
        metrics = {row[0] for row in self._rows("SELECT stack_id FROM stacks", _IN_METRIC)}
        rows = self._rows(
            "SELECT op_id, kind, op_name, op_type, coalesce(position, 2147483647), stack_id,"
            " graph_id FROM ops",
            "AND kind <> 'profiled' ORDER BY position, op_name, op_id",
        )
        for op_id, kind, name, op_type, position, stack_id, graph_id in rows:
            graph = self.graphs[graph_id] if graph_id else None
            op = self.ops[op_id] = Op(op_id, OpKind(kind), name, op_type, position, stack_id, graph)
            op.is_in_backward_pass, op.is_in_metric = stack_id in backward, stack_id in metrics
            if graph and op.is_call:
                graph.is_called = True
            elif graph and op.is_in_graph:
                graph.ops.append(op)
                graph.ops_by_name[name] = op
                if op.type in op_types.PLACEHOLDERS:
                    graph.arguments[op] = len(graph.arguments)

    def _match_traces(self) -> None:
        lines = {row[0]: row[1:] for row in self._rows("SELECT stack_id, file, line FROM stacks")}
        alike: dict[object, list[Op]] = defaultdict(list)
        for op in self.ops.values():
            function_id = op.graph and op.is_in_graph and op.graph.function_id
            key = (function_id, op.name, op.type, lines.get(op.stack_id)) if function_id else op
            op.in_all_traces = alike[key]
            op.in_all_traces.append(op)

    def _load_edges(self) -> None:
        rows = self._rows(
            "SELECT op_id, input_op_id, input_op_name, input_slot FROM op_inputs",
            "AND NOT is_control ORDER BY op_id, position",
        )
        for op_id, input_id, input_name, slot in rows:
            if not (op := self.ops.get(op_id)) or not op.graph:
                continue
            op.inputs.append(Edge(input_id, input_name, slot))
            if producer := self.ops.get(input_id):
                producer.consumers.append(op)
            if producer.type in op_types.CALLS if producer else "PartitionedCall" in input_name:
                op.graph.nested_calls[input_id] = input_name

    def _load_outputs(self) -> None:
        rows = self._rows(
            "SELECT op_id, output_id, set_id, slot, position, device_id, dtype, element_count,"
            f" first_seq, {_ROLLUPS} FROM outputs",
            "AND checked_count > 0 ORDER BY set_id, first_seq, position",
        )
        for op_id, *facts in rows:
            if op := self.ops.get(op_id):
                output = Output(op, *facts)
                self.outputs[output.output_id] = output
                op.outputs.append(output)

    def _find_owners(self) -> None:
        """Finds the loop or branch of each body. It names none, but is created right after them."""
        owners = {
            graph: [op for op in graph.ops if op.type in op_types.LOOPS | op_types.BRANCHES]
            for graph in self.graphs.values()
        }
        for graph in self.graphs.values():
            if graph.role is Role.BODY and graph.is_called:
                graph.role = Role.FUNCTION
            if graph.role is not Role.BODY or not graph.ops or not graph.outer:
                continue
            candidates = owners[graph.outer]
            index = bisect(candidates, graph.ops[0].position, key=lambda op: op.position)
            if index < len(candidates):
                graph.owner = candidates[index]
                graph.owner.bodies.append(graph)

    def _guess_callees(self) -> Iterator[tuple[int, Graph]]:
        """Pairs nested calls with functions in order: one is built where it is first called."""
        built: dict[Graph, list[Graph]] = defaultdict(list)
        for graph in self.graphs.values():
            if graph.role is Role.FUNCTION and graph.outer and graph.ops:
                built[graph.outer].append(graph)
        for graph, callees in built.items():
            names = graph.nested_calls
            scopes = {name.rpartition("/")[0] for name in names.values()}
            if len(names) == len(callees) and len(scopes) == 1:
                in_order = sorted(names, key=lambda op_id: (len(names[op_id]), names[op_id]))
                yield from zip(in_order, callees, strict=True)

    def is_in_dataset(self, op: Op) -> bool:
        graph = op.graph if op.is_in_graph else None
        for _ in self.graphs:  # Bounded, since a damaged dump could hold a cycle.
            if graph is None or graph.role is Role.DATASET:
                break
            graph = graph.outer
        return graph is not None and graph.role is Role.DATASET
