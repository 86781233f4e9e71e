"""Splits a graph into its backbone and the ops that exist for the sake of a backbone op.

Constants, variable reads, gradients and updates look alike all over a graph. Each is known by
its anchor, the backbone op that it serves, and by its role there, so it goes where its anchor goes.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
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


class GraphParts:
    """A graph's ops by what they are for, as indexes into its list of ops."""

    def __init__(self, graph: Graph, sites: Sequence[int]) -> None:
        self._ops, self._sites = graph.ops, sites
        # Constants, arguments and variables, and the ops that merely read them.
        self.feeders: set[int] = set()
        self.attachments: dict[int, Attachment] = {}
        order = _inputs_first(graph.ops)
        if graph.kind != "eager":
            self._attach(order)
        # Producers come before their consumers, except around a cycle.
        self.backbone = [index for index in order if index not in self.attachments]

    def _attach(self, order: Sequence[int]) -> None:
        for index in order:
            op = self._ops[index]
            is_fed = op.type in _READERS and all(edge.other in self.feeders for edge in op.inputs)
            if op.consumers and (op.type in _SOURCES or is_fed):
                self.feeders.add(index)
        self._attach_gradients([index for index in order if index not in self.feeders])
        self._attach_updates()
        self._attach_suppliers(order)
        self.attachments = attached = dict(sorted(self.attachments.items()))
        for index, (found, place, count) in zip(attached, numbered(attached.values()), strict=True):
            if count > 1:
                attached[index] = Attachment(found.anchor, fingerprint(found.role, place, count))

    def _attach_gradients(self, computing: Sequence[int]) -> None:
        """Attaches gradient ops, and all that follows from them, to the forward op concerned."""
        ops, attached = self._ops, self.attachments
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

        for index in backward:
            op = ops[index]
            inputs = [edge.other for edge in op.inputs]
            candidates: list[int] = []
            if names.is_gradient(op.name):
                candidates += [by_name[n] for n in names.forward_names(op.name) if n in by_name]
                candidates += [each for each in inputs if each in forward]
            # A global norm feeds every update, and says nothing about any of them.
            parents = sorted(
                (i for i in inputs if i in attached), key=lambda i: len(ops[i].consumers)
            )
            candidates += [attached[parent].anchor for parent in parents]
            if candidates and op.type != "IdentityN":  # That one bundles the gradients of all.
                ties = self._ties(index, candidates[0])
                attached[index] = Attachment(candidates[0], fingerprint(self._sites[index], ties))

    def _ties(self, index: int, anchor: int) -> list[tuple[int, str, int]]:
        """How an op's inputs relate to its anchor. That tells a MatMul's two gradients apart."""
        ops, attached = self._ops, self.attachments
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

    def _attach_updates(self) -> None:
        """Attaches an update that is computed from other variables to the user of its variable."""
        ops, attached = self._ops, self.attachments
        anchors = {attachment.anchor for attachment in attached.values()}
        for index, op in enumerate(ops):
            is_update = op.type.startswith("Assign") and op.inputs
            if not is_update or index in attached or index in anchors:
                continue
            user, port = op.inputs[0]
            while user in self.feeders and ops[user].consumers[0].other > user:
                user, port = ops[user].consumers[0]
            if user in anchors:
                attached[index] = Attachment(user, fingerprint(self._sites[index], "updates", port))

    def _attach_suppliers(self, order: Sequence[int]) -> None:
        """Attaches feeders, and ops that only the backward pass reads, to their first consumer."""
        ops, attached = self._ops, self.attachments
        anchors = {attachment.anchor for attachment in attached.values()}
        for index in reversed(order):
            consumers = ops[index].consumers
            if index in attached or index in anchors or not consumers:
                continue
            if index in self.feeders or all(edge.other in attached for edge in consumers):
                consumer, port = next(
                    (e for e in consumers if e.other not in attached), consumers[0]
                )
                served = attached.get(consumer) or Attachment(consumer, 0)
                anchors.add(served.anchor)
                role = fingerprint(self._sites[index], "feeds", served.role, port)
                attached[index] = Attachment(served.anchor, role)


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
