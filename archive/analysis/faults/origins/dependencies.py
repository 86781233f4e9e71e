"""Which recorded tensors feed which, seen through the ops that TensorFlow does not trace."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property

from archive.analysis.faults.origins import op_types
from archive.analysis.faults.origins.program import Edge, Graph, Op, Output, Program, Role
from archive.analysis.runs.caveats import CaveatKind


class Gap(Enum):
    """A source of values that the dump does not show."""

    ARGUMENT = auto()
    CALL_RESULT = auto()
    VARIABLE = auto()
    DATA = auto()
    UNTRACED = auto()


@dataclass(slots=True)
class Sources:
    """Where an op's inputs, or a graph's results, come from."""

    # The op's inputs, for certain.
    direct: list[Output] = field(default_factory=list)
    # What crosses the border of a loop or branch. The dump does not say which goes where.
    across: list[Output] = field(default_factory=list)
    # The untraced arguments behind Gap.ARGUMENT.
    arguments: list[Op] = field(default_factory=list)
    # The functions that are probably behind Gap.CALL_RESULT.
    callees: list[Graph | None] = field(default_factory=list)
    gaps: set[Gap] = field(default_factory=set)


class Dependencies:
    """Searches a program's edges, and caches what it finds."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._is_filtered = bool(program.caveats & {CaveatKind.FILTERED, CaveatKind.UNRESOLVED_OPS})
        self.sources = cache(lambda op: self.search(ops=[op]))
        self.results = cache(self._results)
        self._callers: dict[Graph, bool] = {}

    def _results(self, graph: Graph) -> Sources:
        """What a graph returns."""
        found = self.search(ops=_returns(graph))
        if graph.role is Role.SESSION or not any(op.type == "Identity" for op in graph.ops):
            ends = (op for op in graph.ops if not self._is_consumed(op))
            found.direct += (output for op in ends for output in op.outputs)
        return found

    @cached_property
    def returned(self) -> set[Output]:
        """The outputs that a function or a Session's graph may return."""
        graphs = (graph for graph in self.program.graphs.values() if graph.role is not Role.BODY)
        return {
            each for found in map(self.results, graphs) for each in (*found.direct, *found.across)
        }

    @cached_property
    def _sinks(self) -> list[Op]:
        """The ops at which inf or NaN does harm: variable updates, numeric checks and choices."""
        decisions = op_types.CHECKS | op_types.CHOICES
        return [
            op
            for op in self.program.ops.values()
            if op.is_in_graph and (op.type in decisions or op_types.writes_variable(op.type))
        ]

    @cached_property
    def sinks_fed_by(self) -> dict[Output, list[Op]]:
        """The sinks that take each output."""
        fed = defaultdict(list)
        for op in self._sinks:
            for output in self.sources(op).direct:
                fed[output].append(op)
        return fed

    @cached_property
    def sinks_fed_unseen(self) -> list[Op]:
        """The sinks that directly take an argument, or the result of a loop, branch or call."""
        return [
            op
            for op in self._sinks
            if (found := self.sources(op)).across or found.gaps & {Gap.ARGUMENT, Gap.CALL_RESULT}
        ]

    def may_call(self, graph: Graph) -> bool:
        """Whether it calls a function, itself or in one of its bodies."""
        if graph not in self._callers:
            inner = (each for each in self.program.graphs.values() if each.outer is graph)
            self._callers[graph] = True  # Ends the search in a damaged dump with a cycle.
            self._callers[graph] = bool(graph.nested_calls) or any(
                each.role is Role.FUNCTION or self.may_call(each) for each in inner
            )
        return self._callers[graph]

    def consumers(self, op: Op) -> list[Op]:
        """The ops that consume its outputs, beyond any that only hand them on untraced."""
        found, seen, pending = [], {op}, list(op.consumers)
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                if not each.outputs and op_types.only_moves(each.type):
                    pending += each.consumers
                elif each.type not in op_types.SHAPE_READS:
                    found.append(each)
        return sorted(found, key=lambda each: each.position)

    def _is_consumed(self, op: Op) -> bool:
        """Whether a consumer ran. In a Session, only what is fetched does."""
        return any(
            each.outputs or each.bodies or each.type in op_types.NEVER_FLOAT
            for each in self.consumers(op)
        )

    def search(self, edges: Iterable[Edge] = (), ops: Iterable[Op] = ()) -> Sources:
        """Goes back from these edges and ops, through untraced ops, to recorded outputs."""
        found = Sources()
        pending = [(edge, False) for edge in edges]
        for op in ops:
            pending += self._edges_into(op, False, found)
        seen: set[Edge] = set()
        for edge, is_across in pending:
            if edge in seen:
                continue
            seen.add(edge)
            producer = self.program.ops.get(edge.op_id)
            if producer is None:
                found.callees.append(self.program.callees.get(edge.op_id))
                found.gaps.add(
                    Gap.CALL_RESULT if "PartitionedCall" in edge.op_name else Gap.UNTRACED
                )
            elif producer.outputs:
                # An untraced output of a traced op is no float, or is a list that holds some.
                traced = [each for each in producer.outputs if each.slot == edge.slot]
                (found.across if is_across else found.direct).extend(traced)
                if not traced and op_types.only_moves(producer.type):
                    pending += self._edges_into(producer, True, found)
            elif producer.type == "IdentityN":
                pending += [(each, is_across) for each in producer.inputs[edge.slot :][:1]]
            elif self._may_carry_floats(producer):
                pending += self._edges_into(producer, is_across, found)
                if self._hides_arithmetic(producer):
                    found.gaps.add(Gap.UNTRACED)
        return found

    def _may_carry_floats(self, untraced: Op) -> bool:
        if untraced.type in op_types.NEVER_FLOAT:
            return False
        return self._is_filtered or untraced.type not in {"Cast", "Const", *op_types.VARIABLE_READS}

    def _hides_arithmetic(self, untraced: Op) -> bool:
        kind = untraced.type or ""
        if untraced.bodies or kind in op_types.CALLS or op_types.only_moves(kind):
            return kind == "Merge"  # The way back into a TensorFlow 1 loop is not recorded.
        return self._is_filtered or "FFT" in kind or kind == "Complex"

    def _edges_into(self, op: Op, is_across: bool, found: Sources) -> list[tuple[Edge, bool]]:
        """The edges that lead into the op. Notes in `found` what leads into it by no edge."""
        if op.type in op_types.PLACEHOLDERS:
            if op.graph and (owner := op.graph.owner):
                return [(edge, True) for edge in _crossing(owner, inward=True)]
            found.gaps.add(Gap.ARGUMENT)
            found.arguments.append(op)
        elif op.bodies:
            return [(edge, True) for edge in _crossing(op, inward=False)]
        elif op.type in op_types.VARIABLE_READS:
            found.gaps.add(Gap.VARIABLE)
            return []
        elif op.type in op_types.DATA_READS:
            found.gaps.add(Gap.DATA)
            return []
        elif op.type in op_types.CALLS:
            found.gaps.add(Gap.CALL_RESULT)
        elif op.type is None or op.type in op_types.FOREIGN | op_types.LOOPS | op_types.BRANCHES:
            found.gaps.add(Gap.UNTRACED)
        return [(edge, is_across) for edge in value_inputs(op)]


def value_inputs(op: Op) -> list[Edge]:
    """Its inputs without indices, conditions and the variable that it updates."""
    if op_types.writes_variable(op.type):
        return op.inputs[1:]
    skipped = op_types.INDEX_INPUTS.get(op.type or "", ())
    return [edge for position, edge in enumerate(op.inputs) if position not in skipped]


def _returns(graph: Graph) -> list[Op]:
    """The ops that hold a graph's results: each an Identity, or a list, that nothing consumes."""
    return [
        op
        for op in graph.ops
        if not op.consumers and not op.outputs and op.inputs and op_types.only_moves(op.type)
    ]


def _crossing(owner: Op, *, inward: bool) -> list[Edge]:
    """The edges that enter or leave a loop or branch. A loop's go round, so do both."""
    is_loop = owner.type in op_types.LOOPS
    returned = [edge for body in owner.bodies for op in _returns(body) for edge in op.inputs]
    return [
        *(owner.inputs if inward or is_loop else ()),
        *(returned if is_loop or not inward else ()),
    ]
