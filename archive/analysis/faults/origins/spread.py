"""The path of an origin's value, from op to op."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from archive.analysis.faults.diagnosis import Effect
from archive.analysis.faults.origins import op_types
from archive.analysis.faults.origins.dependencies import Dependencies
from archive.analysis.faults.origins.flow import Flow, Node, Sink
from archive.analysis.faults.origins.nonfinite import NAN, Kinds
from archive.analysis.faults.origins.program import Op


@dataclass(slots=True)
class Hop:
    op: Op
    # 0 for the op that ends the path, by absorbing or storing the value.
    kinds: Kinds


Path = Sequence[Hop]


@dataclass(slots=True)
class Spread:
    """One path from an origin, and how many tensors and variables its value reached in all."""

    path: Path
    tensors: int | None = None
    variables: int = 0
    # The `where` that hid the value from the results, and could not hide it from the gradient.
    masked_by: Op | None = None

    @property
    def first_nan(self) -> int:
        """The position in the path at which the value turns to NaN; 0 if it never does."""
        return next((index for index, hop in enumerate(self.path) if hop.kinds & NAN), 0)


def harmful_spread(
    dependencies: Dependencies, flow: Flow, first: Node, sink: Sink, before: Path
) -> Spread:
    """Follows the value from `first` to the sink. `before` is its path into the pass."""
    path = [*before, *_path(first, sink.node), *([Hop(sink.op, 0)] if sink.op else [])]
    variables = {
        each.op.inputs[0]
        for each in (sink, *flow.sinks)
        if each.effect is Effect.VARIABLE
        and each.op
        and each.node.attribution.includes(first)
        and not each.is_metric
    }
    masked_by = _mask_of(dependencies, flow, first, sink)
    return Spread(path, len(flow.reached[first]), len(variables), masked_by)


def _mask_of(dependencies: Dependencies, flow: Flow, first: Node, sink: Sink) -> Op | None:
    """Finds the `where` at which the value ends going forward, if only its gradient did harm."""
    ops = [hop.op for hop in _path(first, sink.node)]
    forward = list(takewhile(lambda op: not op.is_gradient, ops))
    if not forward or len(forward) == len(ops):
        return None
    masks, pending = [], [forward[-1]]
    for op in pending:
        for each in dependencies.consumers(op):
            if each.is_gradient or each.type in op_types.NEVER_FLOAT or each in pending:
                continue
            if each in flow.ops:
                pending.append(each)
            elif each.type in op_types.SELECTS:
                masks.append(each)
            else:
                return None
    return masks[-1] if masks else None


def harmless_spread(dependencies: Dependencies, flow: Flow, first: Node) -> Spread:
    """Follows the value as far as it got, to the op that absorbed it."""
    reached = flow.reached[first]
    for node in reversed(reached):
        consumers = dependencies.consumers(node.output.op) if node.output else []
        if absorber := next((op for op in consumers if op not in flow.ops and not op.bodies), None):
            return Spread([*_path(first, node), Hop(absorber, 0)], len(reached))
    return Spread(_path(first, reached[-1]), len(reached))


def _path(first: Node, last: Node) -> Path:
    nodes = [last]
    while nodes[-1] is not first:
        nodes.append(next(each for each in nodes[-1].parents if each.attribution.includes(first)))
    return [Hop(node.output.op, node.kinds) for node in reversed(nodes) if node.output]
