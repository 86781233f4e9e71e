"""Follows inf and NaN through one pass: a call of a function, or a run of a Session."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from archive.analysis.faults.origins import attribution, op_types
from archive.analysis.faults.origins.attribution import INF, NAN, UNKNOWN_KINDS, Cause, Taint
from archive.analysis.faults.origins.dependencies import Gap, Sources, Wiring
from archive.analysis.faults.origins.program import Edge, Graph, Op, Output, Role

Event = tuple[Output, int]


class Earlier(Enum):
    """Values that an earlier pass left behind. An argument is known by its position instead."""

    VARIABLES = auto()
    DATA = auto()


class Fate(StrEnum):
    VARIABLE = "variable"
    CHECK = "check"
    RESULT = "result"
    UNFINISHED = "unfinished"
    STORED = "stored"
    ABSORBED = "absorbed"


class Setting(NamedTuple):
    """With the pass's non-finite tensors, all that its analysis depends on."""

    call: Op | None = None
    argument_count: int = 0
    # The position and kinds of each argument that is known to hold inf or NaN.
    arguments: tuple[tuple[int, int], ...] = ()
    earlier: frozenset[Earlier] = frozenset()
    is_last: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """A non-finite tensor, or what stands for one from outside the pass."""

    output: Output | None
    kinds: int
    # Its order among the tensors of the pass, or among those from outside it.
    index: int
    parents: Sequence["Node"] = ()
    # Set where it is an origin.
    cause: Cause | None = None
    outside: Earlier | int | None = None
    blamed: Taint["Node"] = attribution.BLAMELESS


class Arrival(NamedTuple):
    node: Node
    fate: Fate
    op: Op | None


@dataclass(slots=True)
class Flow:
    nodes: list[Node] = field(default_factory=list)
    origins: list[Node] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    # Updates that may have taken these values. A later read of a variable will tell.
    possible_writes: list[Arrival] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)
    # What a call may have returned inside an Optional, which has no recorded health.
    packed: list[Node] = field(default_factory=list)
    outsiders: list[Node] = field(default_factory=list)
    used: set[Earlier | int] = field(default_factory=set)
    ops: set[Op] = field(default_factory=set)
    _reach: dict[Node, list[Node]] = field(default_factory=dict)

    def reach(self, first: Node) -> list[Node]:
        """The tensors that hold a value from this one."""
        if not self._reach:
            for node in self.nodes:
                for culprit in node.blamed.culprits:
                    self._reach.setdefault(culprit, []).append(node)
        return self._reach.get(first, [])


class _Pool:
    """Tensors that could have crossed a gap. It keeps one of each sort, so it stays small."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[object, ...], Node] = {}

    def add(self, node: Node) -> None:
        self._nodes[node.blamed, node.kinds, node.output and node.output.size] = node

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())


def follow(wiring: Wiring, events: Sequence[Event], setting: Setting) -> Flow:
    """`events` are the non-finite tensors, each after any that fed it."""
    return _Follower(wiring, setting).run(events)


class _Follower:
    def __init__(self, wiring: Wiring, setting: Setting) -> None:
        self._wiring, self._setting = wiring, setting
        self._called = setting.call.graph if setting.call else None
        self._flow = Flow()
        self._nodes: dict[Output, list[Node]] = defaultdict(list)
        self._written, self._returned, self._loose, self._any = _Pool(), _Pool(), _Pool(), _Pool()
        self._reads: dict[Edge, Node] = {}
        self._arguments = {at: _from_outside(at, kinds) for at, kinds in setting.arguments}
        self._earlier = {each: _from_outside(each, UNKNOWN_KINDS) for each in setting.earlier}
        self._flow.outsiders += (*self._arguments.values(), *self._earlier.values())

    def run(self, events: Sequence[Event]) -> Flow:
        for output, kinds in events:
            node = Node(output, kinds, len(self._flow.nodes))
            self._explain(node, output)
            self._flow.nodes.append(node)
            self._flow.ops.add(output.op)
            self._flow.used.update(p.outside for p in node.parents if p.outside is not None)
            if output.op.kind == "graph":
                self._nodes[output].append(node)
                self._send_on(node, output)
            else:
                self._flow.results.append(node)
        for op in self._wiring.ends_fed_unseen:
            if op_types.writes_variable(op.type):
                likely, _ = self._candidates(op, self._wiring.sources(op))
                self._flow.possible_writes += (Arrival(each, Fate.VARIABLE, op) for each in likely)
        if (call := self._setting.call) and call.graph and not call.outputs:
            self._flow.packed, _ = self._candidates(call, self._sources(call))
        return self._flow

    def _explain(self, node: Node, output: Output) -> None:
        op = output.op
        sources = self._sources(op)
        parents = self._seen(sources.direct)
        input_kinds = [each.kinds for each in parents]
        is_unexplained = not parents or attribution.needs_another_source(
            op.type, node.kinds, input_kinds
        )
        if is_unexplained and (crossed := self._cross_gap(node, output, sources)):
            parents += crossed
            # With no input of the same kind, the op is as likely a cause as what came before.
            is_unexplained = op.type in op_types.SINGULAR and not _of_same_kind(node, crossed)
        known_kinds = None if sources.gaps or sources.across else _kinds_of(parents)
        made = attribution.own_kinds(op.type, node.kinds, known_kinds)
        node.parents, taints = parents, [each.blamed for each in parents]
        if is_unexplained:
            made = node.kinds
            node.cause = self._cause(node, output, sources)
        elif made:
            node.cause = Cause.COMPUTED
        if made:
            self._flow.origins.append(node)
        inherited = attribution.inherit(
            node.kinds if is_unexplained else node.kinds & ~made, taints
        )
        own = attribution.blame(made, [node])
        node.blamed = attribution.inherit(node.kinds, [inherited, own]) if made else inherited

    def _sources(self, op: Op) -> Sources:
        if op.kind == "graph":
            return self._wiring.sources(op)
        if op.graph is None:
            return Sources(gaps={Gap.CALL_RESULT, Gap.UNTRACED})
        returned = self._wiring.results(op.graph)
        return replace(returned, direct=[], across=returned.direct + returned.across)

    def _seen(self, outputs: Iterable[Output]) -> list[Node]:
        return [node for output in outputs for node in self._nodes.get(output, ())]

    def _cross_gap(self, node: Node, output: Output, sources: Sources) -> list[Node]:
        """The earlier tensors that best account for this one, though no edge says so."""
        op = output.op
        likely, possible = self._candidates(op, sources)
        if self._is_lost(output, sources) and Earlier.VARIABLES in self._earlier:
            possible.append(self._earlier[Earlier.VARIABLES])
        is_copy = op.kind == "call" or op_types.only_moves(op.type)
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
            likely += (self._reads[edge] for edge in op.inputs[:1] if edge in self._reads)
            likely += filter(None, [self._earlier.get(Earlier.VARIABLES)])
        if Gap.DATA in sources.gaps:
            likely += filter(None, [self._earlier.get(Earlier.DATA)])
        if Gap.CALL_RESULT in sources.gaps:
            likely += self._returned_by(sources.callees) or self._returned
        if Gap.UNTRACED in sources.gaps:
            possible += (*self._any, *self._arguments.values())
        for argument in sources.arguments:
            graph = argument.graph
            assert graph is not None
            if graph is self._called:
                likely += self._passed_to(argument, graph)
            elif graph.role is Role.DATASET:
                likely += self._returned
            elif graph.role is not Role.SESSION:
                likely += self._loose
                possible += (*self._returned, *self._arguments.values())
                possible += (each for each in self._any if _could_pass_on(each, graph))
        return likely, possible

    def _returned_by(self, callees: Sequence[Graph | None]) -> list[Node]:
        if None in callees:
            return []
        returned = (self._wiring.results(each) for each in callees if each)
        return [node for found in returned for node in self._seen(found.direct + found.across)]

    def _passed_to(self, argument: Op, graph: Graph) -> Iterable[Node]:
        if len(graph.arguments) != self._setting.argument_count:
            return self._arguments.values()
        return filter(None, [self._arguments.get(graph.arguments[argument])])

    def _is_lost(self, output: Output, sources: Sources) -> bool:
        """Whether a ring buffer cut the pass short, between this op and one of its inputs."""
        if not self._wiring.program.caveats & {"ring_buffer", "missing_traces"}:
            return False
        return output.op.kind == "call" or any(
            each.first_seq > (output.first_nonfinite_seq or 0) for each in sources.direct
        )

    def _cause(self, node: Node, output: Output, sources: Sources) -> Cause:
        op, gaps = output.op, sources.gaps
        if op.type in op_types.CONSTANTS:
            return Cause.CONSTANT
        if attribution.own_kinds(op.type, node.kinds, None) == node.kinds:
            return Cause.COMPUTED
        if op.kind == "call":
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
        if graph.role is not Role.FUNCTION or graph.is_nested:
            return False
        if self._setting.call is None:
            return True
        # Another thread ran it, or it raised, unless the call could have called it.
        return self._called is not None and not self._wiring.may_call(self._called)

    def _send_on(self, node: Node, output: Output) -> None:
        op, graph = output.op, output.op.graph
        assert graph is not None
        self._any.add(node)
        if node.cause is Cause.VARIABLE:
            self._reads.update((edge, node) for edge in op.inputs[:1])
            if output.was_finite_at_first:
                self._flow.arrivals.append(Arrival(node, Fate.STORED, None))
        for end in self._wiring.ends_fed_by.get(output, ()):
            if end.type in op_types.CHECKS:
                self._flow.arrivals.append(Arrival(node, Fate.CHECK, end))
            elif end.type in op_types.CHOICES:
                if attribution.has_nan(node.kinds):
                    self._flow.arrivals.append(Arrival(node, Fate.RESULT, end))
            else:
                self._flow.arrivals.append(Arrival(node, Fate.VARIABLE, end))
                self._written.add(node)
        home = _function_of(graph)
        is_cut_off = (
            self._setting.is_last and home.role is Role.FUNCTION and self._is_cut_off(output)
        )
        # In a first call that has not returned, consumers that are yet to run look untraced.
        is_under_way = is_cut_off and self._setting.call is None
        if output in self._wiring.returned and home is not self._called and not is_under_way:
            self._returned.add(node)
            if self._is_outermost(home) or home.role is Role.DATASET:
                self._flow.arrivals.append(Arrival(node, Fate.RESULT, None))
        elif graph.nested_calls and not op.consumers:
            self._loose.add(node)
        elif is_cut_off:
            self._flow.arrivals.append(Arrival(node, Fate.UNFINISHED, None))

    def _is_cut_off(self, output: Output) -> bool:
        return any(
            sum(each.tensor_count for each in taker.outputs if each.position == 0)
            < output.tensor_count
            for taker in self._wiring.takers(output.op)
            if taker.type not in op_types.NEVER_FLOAT and not taker.bodies
        )


def _from_outside(source: Earlier | int, kinds: int) -> Node:
    node = Node(None, kinds, source if isinstance(source, int) else -source.value, outside=source)
    node.blamed = attribution.blame(kinds, [node])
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


def _kinds_of(nodes: Iterable[Node]) -> int:
    return attribution.combined(node.kinds for node in nodes)


def _of_same_kind(node: Node, candidates: Sequence[Node]) -> list[Node]:
    """Those that hold a kind that it holds, provided that they account for its NaN."""
    wanted = (NAN if node.kinds & NAN else 0) | (INF if node.kinds & INF else 0)
    alike = [each for each in candidates if each.kinds & wanted]
    is_nan_new = node.kinds != UNKNOWN_KINDS and node.kinds & NAN & ~_kinds_of(alike)
    return [] if is_nan_new else alike
