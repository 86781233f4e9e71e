"""Where an origin's value went within one pass."""

from collections.abc import Sequence

from archive.analysis.faults.origins.dependencies import Wiring
from archive.analysis.faults.origins.flow import Arrival, Fate, Flow, Node
from archive.analysis.faults.origins.occurrences import Hop, Spread


def path_to(first: Node, last: Node) -> list[Hop]:
    nodes = [last]
    while nodes[-1] is not first:
        nodes.append(next(each for each in nodes[-1].parents if _owes(each, first)))
    return [Hop(node.output.op, node.kinds) for node in reversed(nodes) if node.output]


def harmful_spread(flow: Flow, first: Node, arrival: Arrival, lead_in: Sequence[Hop]) -> Spread:
    path = [*lead_in, *path_to(first, arrival.node), *([Hop(arrival.op, 0)] if arrival.op else [])]
    variables = {
        each.op.inputs[0]
        for each in (arrival, *flow.arrivals)
        if each.fate is Fate.VARIABLE and each.op and _owes(each.node, first)
    }
    return Spread(path, len(flow.reach(first)), len(variables))


def absorbed_spread(wiring: Wiring, flow: Flow, first: Node) -> Spread:
    """Follows the value as far as it got, to the op that gave none of it back."""
    reached = flow.reach(first)
    for node in reversed(reached):
        takers = wiring.takers(node.output.op) if node.output else []
        if absorber := next((op for op in takers if op not in flow.ops and not op.bodies), None):
            return Spread([*path_to(first, node), Hop(absorber, 0)], len(reached))
    return Spread(path_to(first, reached[-1]), len(reached))


def _owes(node: Node, first: Node) -> bool:
    return first in node.blamed.nan or first in node.blamed.inf
