"""Follows inf and NaN through one pass: a call of a function, or a run of a Session."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.origins import nonfinite, op_types
from archive.analysis.faults.origins.attribution import (
    UNATTRIBUTED,
    Attribution,
    attribute,
    inherit,
)
from archive.analysis.faults.origins.dependencies import Dependencies, Gap, Sources
from archive.analysis.faults.origins.nonfinite import INF, NAN, UNKNOWN_KINDS, Kinds
from archive.analysis.faults.origins.passes import Nonfinite
from archive.analysis.faults.origins.program import Edge, Graph, Op, Output, Role


class Carried(Enum):
    """Where an earlier pass can have left values. An argument is known by its position instead."""

    VARIABLES = auto()
    DATA = auto()


@dataclass(frozen=True, slots=True)
class Context:
    """All that a pass's flow depends on, besides its non-finite tensors."""

    call: Op | None = None
    argument_count: int = 0
    # The position and kinds of each argument that is known to hold inf or NaN.
    arguments: tuple[tuple[int, Kinds], ...] = ()
    carried: frozenset[Carried] = frozenset()
    is_last: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """A non-finite tensor, or without an `output` what stands for one from outside the pass."""

    output: Output | None
    kinds: Kinds
    # Its order among the tensors of the pass, or among those from outside it.
    index: int
    parents: Sequence["Node"] = ()
    # Set where it is an origin.
    cause: Cause | None = None
    attribution: Attribution["Node"] = UNATTRIBUTED


@dataclass(slots=True)
class Sink:
    """A place at which a tensor does harm, with the op that takes it there, if any does."""

    node: Node
    effect: Effect
    op: Op | None = None

    @property
    def is_metric(self) -> bool:
        return self.op is not None and self.op.is_in_metric


@dataclass
class Flow:
    """The non-finite tensors of a pass, each linked to those that it comes from."""

    outside: dict[Carried | int, Node]
    nodes: list[Node] = field(default_factory=list)
    origins: list[Node] = field(default_factory=list)
    sinks: list[Sink] = field(default_factory=list)
    # Updates that may have taken these values. A later read of a variable will tell.
    possible_writes: list[Sink] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)
    # What a call may have returned inside an Optional, which has no recorded health.
    in_optional: list[Node] = field(default_factory=list)

    @cached_property
    def ops(self) -> set[Op]:
        return {node.output.op for node in self.nodes if node.output}

    @cached_property
    def taken_in(self) -> set[Carried | int]:
        """The places outside the pass from which it took inf or NaN."""
        parents = {parent for node in self.nodes for parent in node.parents}
        return {source for source, node in self.outside.items() if node in parents}

    @cached_property
    def reached(self) -> dict[Node, list[Node]]:
        """For each origin or outside node, the tensors that hold a value from it."""
        reached = defaultdict(list)
        for node in self.nodes:
            for origin in node.attribution.origins:
                reached[origin].append(node)
        return reached

    @cached_property
    def distinct_sinks(self) -> list[Sink]:
        """The sinks that differ in effect or in their origins, the gravest first."""
        gravity = list(Effect).index
        distinct: dict[object, Sink] = {}
        for sink in sorted(self.sinks, key=lambda each: (gravity(each.effect), each.is_metric)):
            distinct.setdefault((sink.effect, sink.node.attribution), sink)
        return list(distinct.values())


class _Pool:
    """Tensors that could have crossed a gap. It keeps one of each sort, so it stays small."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[object, ...], Node] = {}

    def add(self, node: Node) -> None:
        self._nodes[node.attribution, node.kinds, node.output and node.output.size] = node

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())


class FlowBuilder:
    """Builds the flow of a pass from its non-finite tensors, each given after any that fed it."""

    def __init__(self, dependencies: Dependencies, context: Context) -> None:
        self._dependencies, self._context = dependencies, context
        self._called = context.call.graph if context.call else None
        self._nodes: dict[Output, list[Node]] = defaultdict(list)
        # The tensors so far: all, those written to variables, those that a function returned,
        # and those without a consumer in a graph with nested calls, which may have taken them.
        self._all, self._written, self._returned, self._unconsumed = (_Pool() for _ in range(4))
        self._variable_reads: dict[Edge, Node] = {}
        self._arguments = {at: _outside_node(at, kinds) for at, kinds in context.arguments}
        self._carried = {c: _outside_node(-c.value, UNKNOWN_KINDS) for c in context.carried}
        self._flow = Flow(dict([*self._arguments.items(), *self._carried.items()]))

    def build(self, tensors: Sequence[Nonfinite]) -> Flow:
        for output, kinds in tensors:
            node = Node(output, kinds, len(self._flow.nodes))
            self._explain(node, output)
            self._flow.nodes.append(node)
            if output.op.is_in_graph:
                self._nodes[output].append(node)
                self._find_sinks(node, output)
            else:
                self._flow.results.append(node)
        for op in self._dependencies.sinks_fed_unseen:
            if op_types.writes_variable(op.type):
                likely, _ = self._candidates(op, self._dependencies.sources(op))
                self._flow.possible_writes += (Sink(each, Effect.VARIABLE, op) for each in likely)
        if (call := self._context.call) and call.graph and not call.outputs:
            self._flow.in_optional, _ = self._candidates(call, self._sources(call))
        return self._flow

    def _explain(self, node: Node, output: Output) -> None:
        """Links a tensor to its parents, and makes it an origin of what they do not explain."""
        op = output.op
        sources = self._sources(op)
        node.parents = parents = self._seen(sources.direct)
        kinds = [each.kinds for each in parents]
        is_unexplained = not parents or nonfinite.needs_another_source(op.type, node.kinds, kinds)
        if is_unexplained and (crossed := self._cross_gap(node, output, sources)):
            parents += crossed
            # With no input of the same kind, the op is as likely a cause as what came before.
            is_unexplained = op.type in op_types.SINGULAR and not _of_same_kind(node, crossed)
        known_kinds = None if sources.gaps or sources.across else _kinds_of(parents)
        made = (
            node.kinds if is_unexplained else nonfinite.own_kinds(op.type, node.kinds, known_kinds)
        )
        inherited = node.kinds if is_unexplained else node.kinds & ~made
        node.attribution = inherit(inherited, [each.attribution for each in parents])
        if made:
            node.cause = self._cause(node, output, sources) if is_unexplained else Cause.COMPUTED
            node.attribution = inherit(node.kinds, [node.attribution, attribute(made, [node])])
            self._flow.origins.append(node)

    def _sources(self, op: Op) -> Sources:
        if op.is_in_graph:
            return self._dependencies.sources(op)
        if op.graph is None:
            return Sources(gaps={Gap.CALL_RESULT, Gap.UNTRACED})
        returned = self._dependencies.results(op.graph)
        return replace(returned, direct=[], across=returned.direct + returned.across)

    def _seen(self, outputs: Iterable[Output]) -> list[Node]:
        return [node for output in outputs for node in self._nodes.get(output, ())]

    def _cross_gap(self, node: Node, output: Output, sources: Sources) -> list[Node]:
        """The earlier tensors that best account for this one, though no edge says so."""
        op = output.op
        likely, possible = self._candidates(op, sources)
        if self._is_lost(output, sources) and Carried.VARIABLES in self._carried:
            possible.append(self._carried[Carried.VARIABLES])
        is_copy = op.is_call or op_types.only_moves(op.type)
        for candidates in (likely, possible):
            if alike := _of_same_kind(node, candidates):
                same_size = [n for n in alike if n.output and n.output.size == output.size]
                return same_size if is_copy and same_size else alike
        return [] if is_copy else likely

    def _candidates(self, op: Op, sources: Sources) -> tuple[list[Node], list[Node]]:
        """What was seen on its way into the op's gaps, and what merely could have gone there."""
        likely, possible = self._seen(sources.across), list[Node]()
        if Gap.VARIABLE in sources.gaps:
            likely += self._written
            likely += (
                self._variable_reads[edge] for edge in op.inputs[:1] if edge in self._variable_reads
            )
            likely += filter(None, [self._carried.get(Carried.VARIABLES)])
        if Gap.DATA in sources.gaps:
            likely += filter(None, [self._carried.get(Carried.DATA)])
        if Gap.CALL_RESULT in sources.gaps:
            likely += self._returned_by(sources.callees) or self._returned
        if Gap.UNTRACED in sources.gaps:
            possible += (*self._all, *self._arguments.values())
        for argument in sources.arguments:
            graph = argument.graph
            assert graph is not None
            if graph is self._called:
                likely += self._passed_to(argument, graph)
            elif graph.role is Role.DATASET:
                likely += self._returned
            elif graph.role is not Role.SESSION:
                likely += self._unconsumed
                possible += (*self._returned, *self._arguments.values())
                possible += (each for each in self._all if _could_pass_on(each, graph))
        return likely, possible

    def _returned_by(self, callees: Sequence[Graph | None]) -> list[Node]:
        if None in callees:
            return []
        returned = (self._dependencies.results(each) for each in callees if each)
        return [node for found in returned for node in self._seen(found.direct + found.across)]

    def _passed_to(self, argument: Op, graph: Graph) -> Iterable[Node]:
        if len(graph.arguments) != self._context.argument_count:
            return self._arguments.values()
        return filter(None, [self._arguments.get(graph.arguments[argument])])

    def _is_lost(self, output: Output, sources: Sources) -> bool:
        """Whether a ring buffer cut the pass short, between this op and one of its inputs."""
        if not self._dependencies.program.has_lost_traces:
            return False
        return output.op.is_call or any(
            each.first_seq > (output.first_nonfinite_seq or 0) for each in sources.direct
        )

    def _cause(self, node: Node, output: Output, sources: Sources) -> Cause:
        op, gaps = output.op, sources.gaps
        if op.type in op_types.CONSTANTS:
            return Cause.CONSTANT
        if nonfinite.is_all_its_own(op.type, node.kinds):
            return Cause.COMPUTED
        if op.is_call:
            if op.graph and self._is_lost(output, sources):
                return Cause.LOST
            return Cause.ARGUMENT if Gap.ARGUMENT in gaps else Cause.UNTRACED
        if Gap.VARIABLE in gaps:
            return Cause.VARIABLE
        if Gap.DATA in gaps:
            return Cause.DATA
        if op.type in op_types.PLACEHOLDERS and op.graph:
            if op.graph.role is Role.DATASET:
                return Cause.DATA
            return Cause.ARGUMENT if self._is_outermost(op.graph) else Cause.INNER_ARGUMENT
        if Gap.ARGUMENT in gaps:
            return Cause.INNER_ARGUMENT if node.parents else Cause.ARGUMENT
        is_guess = Gap.CALL_RESULT in gaps and op.type not in op_types.SINGULAR
        if is_guess or Gap.UNTRACED in gaps or op_types.only_moves(op.type):
            return Cause.UNTRACED
        return Cause.COMPUTED

    def _is_outermost(self, graph: Graph) -> bool:
        """Whether the graph's results went to the program, and not to another graph."""
        if graph is self._called or graph.role is Role.SESSION:
            return True
        if not graph.is_top_function:
            return False
        if self._context.call is None:
            return True
        # Another thread ran it, or it raised, unless the call could have called it.
        return self._called is not None and not self._dependencies.may_call(self._called)

    def _find_sinks(self, node: Node, output: Output) -> None:
        """Notes where a graph's tensor does harm, and where later tensors could get it from."""
        op, graph, sinks = output.op, output.op.graph, self._flow.sinks
        assert graph is not None
        self._all.add(node)
        if node.cause is Cause.VARIABLE:
            self._variable_reads.update((edge, node) for edge in op.inputs[:1])
            if output.was_finite_at_first:
                sinks.append(Sink(node, Effect.STORED))
        for consumer in self._dependencies.sinks_fed_by.get(output, ()):
            if consumer.type in op_types.CHECKS:
                sinks.append(Sink(node, Effect.CHECK, consumer))
            elif consumer.type not in op_types.CHOICES:
                sinks.append(Sink(node, Effect.VARIABLE, consumer))
                self._written.add(node)
            elif nonfinite.has_nan(node.kinds):
                sinks.append(Sink(node, Effect.RESULT, consumer))
        function = _function_of(graph)
        is_cut_off = (
            self._context.is_last and function.role is Role.FUNCTION and self._is_cut_off(output)
        )
        # In a first call that has not returned, consumers that are yet to run look untraced.
        is_under_way = is_cut_off and self._context.call is None
        is_returned = output in self._dependencies.returned and not is_under_way
        if is_returned and function is not self._called:
            self._returned.add(node)
            if self._is_outermost(function) or function.role is Role.DATASET:
                sinks.append(Sink(node, Effect.RESULT))
        elif graph.nested_calls and not op.consumers:
            self._unconsumed.add(node)
        elif is_cut_off:
            sinks.append(Sink(node, Effect.UNFINISHED))

    def _is_cut_off(self, output: Output) -> bool:
        """Whether a consumer ran less often than the op, as when the call ended between them."""
        return any(
            sum(each.tensor_count for each in consumer.outputs if each.position == 0)
            < output.tensor_count
            for consumer in self._dependencies.consumers(output.op)
            if consumer.type not in op_types.NEVER_FLOAT and not consumer.bodies
        )


def _outside_node(index: int, kinds: Kinds) -> Node:
    node = Node(None, kinds, index)
    node.attribution = attribute(kinds, [node])
    return node


def _function_of(graph: Graph) -> Graph:
    while graph.owner and graph.owner.graph:
        graph = graph.owner.graph
    return graph


def _could_pass_on(node: Node, callee: Graph) -> bool:
    graph = node.output.op.graph if node.output else None
    return (
        graph is not None
        and graph is not callee
        and (bool(graph.nested_calls) or graph is callee.outer)
    )


def _kinds_of(nodes: Iterable[Node]) -> Kinds:
    return nonfinite.combined(node.kinds for node in nodes)


def _of_same_kind(node: Node, candidates: Sequence[Node]) -> list[Node]:
    """The candidates that share a kind with the node, provided that they explain its NaN."""
    wanted = (node.kinds & NAN) | (INF if node.kinds & INF else 0)
    alike = [each for each in candidates if each.kinds & wanted]
    is_nan_new = nonfinite.has_nan(node.kinds) and not _kinds_of(alike) & NAN
    return [] if is_nan_new else alike
