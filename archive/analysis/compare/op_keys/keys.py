"""The op_key: the best name for an op that its own run can give.

It holds no shape, no counter and no line number. Where only order tells ops apart, it holds their
number too: once one is inserted the keys are new, rather than passed on to other ops.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from archive.analysis.compare.op_keys import names
from archive.analysis.compare.op_keys.anchors import numbered
from archive.analysis.compare.op_keys.graphs import Edge
from archive.analysis.compare.op_keys.names import fingerprint
from archive.analysis.compare.op_keys.signatures import Signatures


def op_keys(graphs: Sequence[Signatures]) -> Iterator[tuple[int, str]]:
    """Each op's id and key. Retraces of a function repeat its ops, and are numbered."""
    uses: Counter[int] = Counter()
    for signatures in graphs:
        graph = signatures.graph
        # Keras gives its training and its validation graph one name.
        is_training = graph.kind == "graph" and any(names.is_gradient(op.name) for op in graph.ops)
        for op, identity in zip(graph.ops, _identities(signatures), strict=True):
            key = fingerprint(graph.kind, graph.name, is_training, identity)
            uses[key] += 1
            repeat = f"-{uses[key]}" if uses[key] > 1 else ""
            yield op.op_id, f"{key % 2**64:016x}{repeat}"


def _identities(signatures: Signatures) -> list[int]:
    sites = signatures.sites
    unique = {
        index: site
        for index, site in enumerate(sites)
        if signatures.site_counts[site] == 1 and signatures.has_own_site(index)
    }
    found = _of_lookalikes(signatures, unique) | unique
    for index, attachment in signatures.attachments.items():
        if index not in found:
            found[index] = fingerprint(found[attachment.anchor], attachment.role)
    return [found[index] for index in range(len(sites))]


def _of_lookalikes(signatures: Signatures, unique: dict[int, int]) -> dict[int, int]:
    """Tells apart the backbone ops that share a site, as a model's layers do."""
    ops, sites = signatures.graph.ops, signatures.sites
    lookalikes = sorted(index for index in signatures.backbone if index not in unique)
    if signatures.graph.kind == "eager":
        routes = numbered((sites[index], ops[index].route) for index in lookalikes)
        return {index: fingerprint(*each) for index, each in zip(lookalikes, routes, strict=True)}

    # The first layer is known by what it reads, and a last one that is unlike the rest by what
    # it feeds, however many layers lie between.
    marks = {index for index in range(len(ops)) if _is_landmark(signatures, index, unique)}
    after = _within_two_edges(marks, lambda index: ops[index].consumers)
    before = _within_two_edges(marks, lambda index: ops[index].inputs)
    layers = Counter(signatures.layered.values())
    around = signatures.neighbourhoods(signatures.layered) if lookalikes else {}
    counts = Counter(around.values())

    def is_placed(index: int) -> bool:
        is_unlike = layers[signatures.layered[index]] == 1
        return counts[around[index]] == 1 and (index in after or (is_unlike and index in before))

    placed = numbered(sites[index] for index in lookalikes)
    return {
        index: around[index] if is_placed(index) else fingerprint(*each)
        for index, each in zip(lookalikes, placed, strict=True)
    }


def _within_two_edges(start: set[int], edges_of: Callable[[int], list[Edge]]) -> set[int]:
    beside = {edge.other for index in start for edge in edges_of(index)}
    return beside | {edge.other for index in beside for edge in edges_of(index)}


def _is_landmark(signatures: Signatures, index: int, unique: Collection[int]) -> bool:
    ops = signatures.graph.ops
    op = ops[index]
    scope = op.name.rpartition("/")[0]
    if op.type == "Placeholder" and not scope:
        return True
    # The only Relu among several Dense layers is none: the next revision may have two.
    return index in unique and not any(
        scope and edge.other not in unique and ops[edge.other].name.startswith(f"{scope}/")
        for edge in op.inputs
    )
