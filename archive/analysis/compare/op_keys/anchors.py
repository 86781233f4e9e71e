"""Splits a graph into its backbone and the ops that exist for the sake of a backbone op.

Constants, variable reads, gradients and updates look alike all over a graph. Each is known by
its anchor, the backbone op that it serves, and by its role there, so it goes where its anchor goes.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from archive.analysis.compare.op_keys import names
from archive.analysis.compare.op_keys.graphs import Graph, Op
from archive.analysis.compare.op_keys.names import fingerprint

_T = TypeVar("_T", bound=Hashable)

_SOURCES = {"Const", "Placeholder", "PlaceholderWithDefault", "VarHandleOp", "Variable", "_Arg"}
_READERS = {"ReadVariableOp", "Identity", "Cast"}


@dataclass(frozen=True, slots=True)
class Attachment:
    """The backbone op that an op serves, and a role that is unique among that one's ops."""

    anchor: int
    role: int


@dataclass(frozen=True)
class GraphParts:
    """A graph's ops by what they are for, as indexes into its list of ops."""

    # Producers come before their consumers, except around a cycle.
    backbone: list[int]
    # Constants, arguments and variables, and the ops that merely read them.
    feeders: set[int]
    attachments: dict[int, Attachment]


def split_graph(graph: Graph, sites: Sequence[int]) -> GraphParts:
    ops = graph.ops
    order = _inputs_first(ops)
    if graph.kind == "eager":
        return GraphParts(order, set(), {})
    feeders: set[int] = set()
    for index in order:
        op = ops[index]
        is_fed = op.type in _READERS and all(edge.other in feeders for edge in op.inputs)
        if op.consumers and (op.type in _SOURCES or is_fed):
            feeders.add(index)
    attached = _attach_gradients(ops, [i for i in order if i not in feeders], sites)
    _attach_updates(ops, feeders, sites, attached)
    _attach_suppliers(ops, order, feeders, sites, attached)
    members = sorted(attached)
    for index, (found, place, count) in zip(
        members, numbered(attached[i] for i in members), strict=True
    ):
        if count > 1:
            attached[index] = Attachment(found.anchor, fingerprint(found.role, place, count))
    backbone = [index for index in order if index not in attached]
    return GraphParts(backbone, feeders, {index: attached[index] for index in members})


def numbered(values: Iterable[_T]) -> list[tuple[_T, int, int]]:
    """Each value, with its place among its equals and their number."""
    counts: Counter[_T] = Counter()
    placed = []
    for value in values:
        placed.append((value, counts[value]))
        counts[value] += 1
    return [(value, place, counts[value]) for value, place in placed]


def _inputs_first(ops: Sequence[Op]) -> list[int]:
    order: list[int] = []
    is_seen = [False] * len(ops)
    pending = [(index, False) for index in reversed(range(len(ops)))]
    while pending:
        index, is_ready = pending.pop()
        if is_ready:
            order.append(index)
        elif not is_seen[index]:
            is_seen[index] = True
            pending.append((index, True))
            pending += [(edge.other, False) for edge in ops[index].inputs]
    return order


def _attach_gradients(
    ops: Sequence[Op], computing: Sequence[int], sites: Sequence[int]
) -> dict[int, Attachment]:
    """Attaches gradient ops, and all that follows from them, to the forward op concerned."""
    forward: set[int] = set()
    backward: dict[int, None] = {}
    for index in computing:
        op = ops[index]
        if names.is_gradient(op.name) or any(edge.other in backward for edge in op.inputs):
            backward[index] = None
        else:
            forward.add(index)
    in_order = [index for index in computing if index in forward]
    by_name = {ops[index].name.rpartition("/")[0]: index for index in reversed(in_order)}
    by_name |= {ops[index].name: index for index in in_order}

    attached: dict[int, Attachment] = {}
    for index in backward:
        op = ops[index]
        inputs = [edge.other for edge in op.inputs]
        candidates: list[int] = []
        if names.is_gradient(op.name):
            candidates += [by_name[n] for n in names.forward_names(op.name) if n in by_name]
            candidates += [each for each in inputs if each in forward]
        # A global norm feeds every update, and says nothing about any of them.
        parents = sorted((i for i in inputs if i in attached), key=lambda i: len(ops[i].consumers))
        candidates += [attached[parent].anchor for parent in parents]
        if candidates and op.type != "IdentityN":  # That one bundles the gradients of all.
            ties = _ties(ops, index, candidates[0], attached)
            attached[index] = Attachment(candidates[0], fingerprint(sites[index], ties))
    return attached


def _ties(
    ops: Sequence[Op], index: int, anchor: int, attached: Mapping[int, Attachment]
) -> list[tuple[int, str, int]]:
    """How an op's inputs relate to its anchor. That tells a MatMul's two gradients apart."""
    operands = {edge.other: edge.port for edge in ops[anchor].inputs}
    ties = []
    for source, port in ops[index].inputs:
        if source == anchor:
            ties.append((port, "result", 0))
        elif source in operands:
            ties.append((port, "operand", operands[source]))
        elif source in attached and attached[source].anchor == anchor:
            ties.append((port, "sibling", attached[source].role))
    return ties


def _attach_updates(
    ops: Sequence[Op], feeders: set[int], sites: Sequence[int], attached: dict[int, Attachment]
) -> None:
    """Attaches an update that is computed from other variables to the user of its variable."""
    anchors = {attachment.anchor for attachment in attached.values()}
    for index, op in enumerate(ops):
        if (
            not (op.type.startswith("Assign") and op.inputs)
            or index in attached
            or index in anchors
        ):
            continue
        user, port = op.inputs[0]
        while user in feeders and ops[user].consumers[0].other > user:
            user, port = ops[user].consumers[0]
        if user in anchors:
            attached[index] = Attachment(user, fingerprint(sites[index], "updates", port))


def _attach_suppliers(
    ops: Sequence[Op],
    order: Sequence[int],
    feeders: set[int],
    sites: Sequence[int],
    attached: dict[int, Attachment],
) -> None:
    """Attaches feeders, and ops that only the backward pass reads, to their first consumer."""
    anchors = {attachment.anchor for attachment in attached.values()}
    for index in reversed(order):
        consumers = ops[index].consumers
        if index in attached or index in anchors or not consumers:
            continue
        if index in feeders or all(edge.other in attached for edge in consumers):
            consumer, port = next((e for e in consumers if e.other not in attached), consumers[0])
            served = attached.get(consumer) or Attachment(consumer, 0)
            anchors.add(served.anchor)
            role = fingerprint(sites[index], "feeds", served.role, port)
            attached[index] = Attachment(served.anchor, role)
