"""The op_key: the best name for an op that its own run can give.

It holds no shape, no counter and no line number. Where only order tells ops apart, it holds their
number too: once one is inserted the keys are new, rather than passed on to other ops.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from archive.derive.op_keys import names
from archive.derive.op_keys.anchors import numbered
from archive.derive.op_keys.names import fingerprint
from archive.derive.op_keys.signatures import Signatures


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
    for index, (anchor, role) in signatures.attachments.items():
        if index not in found:
            found[index] = fingerprint(found[anchor], role)
    return [found[index] for index in range(len(sites))]


def _of_lookalikes(signatures: Signatures, unique: dict[int, int]) -> dict[int, int]:
    """Backbone ops that share a site, as a model's layers do."""
    ops, sites = signatures.graph.ops, signatures.sites
    lookalikes = sorted(index for index in signatures.backbone if index not in unique)
    if signatures.graph.kind == "eager":
        placed = numbered((sites[index], ops[index].route) for index in lookalikes)
        return {index: fingerprint(*each) for index, each in zip(lookalikes, placed, strict=True)}

    # The first and the last layer are known by what they touch, however many lie between.
    landmarks = {index for index in unique if not _is_in_lookalike(signatures, index, unique)}
    beside = {e.other for index in landmarks for e in (*ops[index].inputs, *ops[index].consumers)}
    near = beside | {
        edge.other
        for index in beside
        if index not in signatures.attachments
        for edge in (*ops[index].inputs, *ops[index].consumers)
    }
    around = signatures.neighbourhoods(signatures.layered) if lookalikes else {}
    counts = Counter(around.values())
    placed_sites = numbered(sites[index] for index in lookalikes)
    return {
        index: around[index] if index in near and counts[around[index]] == 1 else fingerprint(*each)
        for index, each in zip(lookalikes, placed_sites, strict=True)
    }


def _is_in_lookalike(signatures: Signatures, index: int, unique: dict[int, int]) -> bool:
    """The only Relu among several Dense layers is no landmark: the next revision has two."""
    ops = signatures.graph.ops
    scope = ops[index].name.rpartition("/")[0]
    return bool(scope) and any(
        edge.other not in unique and ops[edge.other].name.rpartition("/")[0] == scope
        for edge in ops[index].inputs
    )
