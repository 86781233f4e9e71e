"""A function's definition as a graph of nodes, with its nested calls written out in place."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _tfarchive_graphs as definitions
from .._tfarchive_probes import tensorflow

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
LOOPS = frozenset({"While", "StatelessWhile"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
ARGUMENT = "Placeholder"

_registry = tensorflow("framework.op_def_registry")


class Edge(NamedTuple):
    node: Node
    slot: int

    @property
    def dtype(self) -> int:
        return self.node.dtypes[self.slot]


@dataclass(eq=False)
class Node:
    # Unique in its graph. A node of an inlined call has the call's name in front.
    name: str
    op: str
    dtypes: list[int]
    # The function that defines it, and its NodeDef there; for an argument, its ArgDef.
    source: Any
    definition: Any
    # What a FunctionDef calls each output, after the node's name.
    ports: list[str] = field(default_factory=list)
    inputs: list[Edge] = field(default_factory=list)
    controls: list[Node] = field(default_factory=list)
    # The graphs of a loop or branch, in the order of its attributes.
    bodies: list[Graph] = field(default_factory=list)
    # The inlined call that it came from.
    caller: Node | None = None
    is_stateful: bool = False
    # Whether XLA compiles it in the real step.
    is_compiled: bool = False

    @property
    def outputs(self) -> list[Edge]:
        return [Edge(self, slot) for slot in range(len(self.dtypes))]

    @property
    def device(self) -> str:
        own = getattr(self.definition, "device", "")
        return own or (self.caller.device if self.caller else "")


@dataclass(eq=False)
class Graph:
    # The AtomicFunction.
    source: Any
    # Whether it is a body within a compiled function.
    in_xla: bool
    arguments: list[Node] = field(default_factory=list)
    # Each after those that it needs.
    nodes: list[Node] = field(default_factory=list)
    results: list[Edge] = field(default_factory=list)
    # The nodes that run although no result needs them.
    effects: list[Node] = field(default_factory=list)
    # For the function and each inlined call: its AtomicFunction, and its tensors by name and slot.
    tensors: list[tuple[Any, dict[tuple[str, int], Edge]]] = field(default_factory=list)

    def graphs(self) -> Iterator[Graph]:
        """Yields it and its bodies, at any depth."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.graphs()

    def all_nodes(self) -> Iterator[Node]:
        return (node for graph in self.graphs() for node in graph.nodes)


class _Imported:
    """Stands for an AtomicFunction where a function came from a GraphDef, and has none."""

    _cached_graph, children = None, ()

    def __init__(self, name: str) -> None:
        context = tensorflow("eager.context").context()
        self.name, self.cached_definition = name.encode(), context.get_function_def(name)
        self.graph_debug_info = context.get_graph_debug_info(name)


def text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def is_compiled(function: Any) -> bool:
    return definitions.is_compiled(function.cached_definition)


def callees(function: Any, node: Any) -> list[Any]:
    """The AtomicFunctions that a NodeDef of the function names."""
    names = [each.name for each in definitions.function_attributes(node)]
    known = (each for each in function.children if hasattr(each, "_cached_graph"))
    children = {text(each.name): each for each in known} if names else {}
    return [children.get(name) or _Imported(name) for name in names]


def parse(function: Any, is_inlined: Callable[[Node, Any], bool], in_xla: bool = False) -> Graph:
    """Reads an AtomicFunction, and leaves out the ops that TensorFlow would not run.

    `is_inlined` is asked of each call and loop, with the function that it runs. A loop that is
    inlined runs once.
    """
    graph = Graph(function, in_xla)
    graph.arguments = [
        Node(each.name, ARGUMENT, [each.type], function, each)
        for each in function.cached_definition.signature.input_arg
    ]
    given = [Edge(each, 0) for each in graph.arguments]
    graph.results, graph.effects = _add(graph, function, given, None, is_inlined)
    live, waiting = set(), [*graph.effects, *(each.node for each in graph.results)]
    while waiting:
        if (node := waiting.pop()) not in live:
            live.add(node)
            waiting += [each.node for each in node.inputs] + node.controls
    graph.nodes = [node for node in graph.nodes if node in live]
    return graph


def _add(
    graph: Graph,
    function: Any,
    given: list[Edge],
    caller: Node | None,
    is_inlined: Callable[[Node, Any], bool],
) -> tuple[list[Edge], list[Node]]:
    """Adds a function's nodes. Returns its results, and the nodes with which it is done."""
    definition = function.cached_definition
    edges = {each.name: edge for each, edge in zip(definition.signature.input_arg, given)}
    named = getattr(function._cached_graph, "inputs", ())
    tensors = {(each.op.name, 0): edge for each, edge in zip(named, given)}
    graph.tensors.append((function, tensors))
    done: dict[str, list[Node]] = {}
    effects = []
    in_xla = is_compiled(function) or (caller.is_compiled if caller else graph.in_xla)
    for each in _in_order(definition.node_def):
        node = _node(function, each, caller)
        node.is_compiled = in_xla
        node.inputs = [edges[name] for name in each.input if name[0] != "^"]
        controls = (name[1:] for name in each.input if name[0] == "^")
        node.controls = [other for name in controls for other in done.get(name, ())]
        if caller and (node.is_stateful or node.op in CALLS):
            node.controls += caller.controls
        called = callees(function, each) if node.op in CALLS | LOOPS | BRANCHES else []
        if node.op in LOOPS:
            main = next(f for f in called if text(f.name) == each.attr["body"].func.name)
        else:
            main = called[0] if node.op in CALLS else None
        if main is not None and is_inlined(node, main):
            outputs, inner = _add(graph, main, node.inputs, node, is_inlined)
            end = Node(node.name, "NoOp", [], function, None, controls=inner + node.controls)
            graph.nodes.append(end)
            done[each.name] = [end]
            effects += inner
        else:
            if node.op not in CALLS:
                node.bodies = [parse(body, is_inlined, in_xla) for body in called]
            outputs, done[each.name] = node.outputs, [node]
            graph.nodes.append(node)
            if node.is_stateful and node.op != "ReadVariableOp":
                effects.append(node)
        for slot, (port, edge) in enumerate(zip(node.ports, outputs)):
            edges[f"{each.name}:{port}"] = tensors[each.name, slot] = edge
    effects += (node for name in definition.control_ret.values() for node in done[name])
    results = [edges[definition.ret[each.name]] for each in definition.signature.output_arg]
    return results, list(dict.fromkeys(effects))


def _node(function: Any, definition: Any, caller: Node | None) -> Node:
    name = f"{caller.name}/{definition.name}" if caller else definition.name
    node = Node(name, definition.op, [], function, definition, caller=caller)
    if (op := _registry.get(definition.op)) is None:
        raise NotImplementedError(f"it calls {definition.op} in the manner of TensorFlow 1")
    node.is_stateful = op.is_stateful

    def attribute(key: str) -> Any:
        if key in definition.attr:
            return definition.attr[key]
        return next(each.default_value for each in op.attr if each.name == key)

    for output in op.output_arg:
        if output.type_list_attr:
            dtypes = list(attribute(output.type_list_attr).list.type)
        else:
            count = attribute(output.number_attr).i if output.number_attr else 1
            dtypes = [output.type or attribute(output.type_attr).type] * count
        node.dtypes += dtypes
        node.ports += [f"{output.name}:{index}" for index in range(len(dtypes))]
    return node


def _in_order(node_defs: Any) -> Iterator[Any]:
    """Yields NodeDefs in their order of creation, except where one was given later inputs."""
    nodes = list(node_defs)
    positions = {node.name: position for position, node in enumerate(nodes)}
    takers: list[list[int]] = [[] for _ in nodes]
    lacking = []
    for position, node in enumerate(nodes):
        names = {
            each.lstrip("^").partition(":")[0]
            for each in node.input
            if each[0] == "^" or ":" in each
        }
        needed = [positions[name] for name in names if name in positions]
        lacking.append(len(needed))
        for each in needed:
            takers[each].append(position)
    ready = [position for position, count in enumerate(lacking) if not count]
    while ready:
        position = heapq.heappop(ready)
        yield nodes[position]
        for taker in takers[position]:
            lacking[taker] -= 1
            if not lacking[taker]:
                heapq.heappush(ready, taker)


def behind_identities(edge: Edge) -> Edge:
    while edge.node.op in ("Identity", "IdentityN"):
        edge = edge.node.inputs[edge.slot]
    return edge


def argument_positions(graph: Graph) -> Callable[[Edge], int | None]:
    """Makes a function that tells which of the graph's arguments a resource is, at any depth."""
    outer: dict[Node, Edge] = {}
    for node in graph.all_nodes():
        for body in node.bodies:
            outer.update(zip(body.arguments, node.inputs[node.op in BRANCHES :]))
    positions = {node: position for position, node in enumerate(graph.arguments)}

    def position_of(edge: Edge) -> int | None:
        while True:
            node, slot = edge = behind_identities(edge)
            if node in outer:
                edge = outer[node]
            elif node.op in LOOPS:
                edge = node.inputs[slot]
            else:
                return positions.get(node)

    return position_of
