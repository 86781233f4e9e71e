"""Hashes that say, each on other evidence, which op of a graph an op is.

30_alignment.sql pairs the ops of two runs by them. Each list has an entry for each
op, and 0 where the op has no such signature.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache, cached_property

from archive.analysis.compare.op_keys import names
from archive.analysis.compare.op_keys.anchors import Attachment, GraphParts, numbered
from archive.analysis.compare.op_keys.graphs import Graph
from archive.analysis.compare.op_keys.names import fingerprint

_NEIGHBOURHOOD_DEPTH = 2
_UNATTACHED = Attachment(anchor=-1, role=0)


class Signatures:
    """The hashes of one graph's ops.

    From loose to strict: `types` hash an op's type, `functions` add its name and the user's
    function, `lines` that function's statement, and `sites` the user's whole stack.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._ops = ops = graph.ops
        self._label = label = cache(fingerprint)  # Most labels repeat, layer after layer.
        named = [(op, op.type if graph.kind == "eager" else names.stem(op.name)) for op in ops]
        self.types = [label(op.type) for op in ops]
        self.functions = [
            label(op.type, stem, tuple(f.function for f in op.frames[-1:])) for op, stem in named
        ]
        self.lines = [
            label(op.type, stem, tuple(f[:2] for f in op.frames[-1:])) for op, stem in named
        ]
        self.sites = [label(op.type, stem, tuple(f[:2] for f in op.frames)) for op, stem in named]
        parts = GraphParts(graph, self.sites)
        self.backbone, self.feeders = parts.backbone, parts.feeders
        self.attachments = parts.attachments
        self.site_counts = Counter(self.sites)

    def columns(self) -> dict[str, object]:
        """The graph's row of graph_signatures, whose comments say what each hash is made of."""
        graph, ops, every = self.graph, self._ops, range(len(self._ops))
        attachments = [self.attachments.get(index, _UNATTACHED) for index in every]
        inputs = [[(edge.other, edge.port) for edge in op.inputs] for op in ops]
        edges = [(index, edge) for index in every for edge in ops[index].inputs]
        links = {(ops[edge.other].type, ops[index].type) for index, edge in edges}
        counted = {i: (self.sites[i], self.site_counts[self.sites[i]]) for i in self.backbone}
        sized = {i: self._label(detail, ops[i].size) for i, detail in self._details.items()}
        return {
            "kind": graph.kind,
            "name": graph.name,
            "caller": graph.caller and fingerprint(*graph.caller[:2]),
            "has_run": graph.has_run,
            "structure": fingerprint(graph.kind, self.sites, inputs, self._numbering),
            "sizes": fingerprint([op.size for op in ops]),
            "distinct_lines": sorted(set(self.lines)),
            "distinct_links": sorted(fingerprint(*link) for link in links),
            "op_ids": [op.op_id for op in ops],
            "is_feeder": [index in self.feeders for index in every],
            "anchors": [each.anchor + 1 for each in attachments],  # SQL counts ops from 1.
            "roles": [each.role for each in attachments],
            "types": self.types,
            "functions": self.functions,
            "lines": self.lines,
            "by_code": [self.sites[index] if self.has_own_site(index) else 0 for index in every],
            # It changes when a like op is added upstream.
            "by_counted_ancestry": self._chained(counted, is_upstream=True),
            "by_sized_ancestry": self._chained(sized, is_upstream=True),
            "by_detail": self._listed(self._details),
            "by_sized_descendants": self._chained(sized, is_upstream=False),
            "by_size": self._listed({i: sized[i] for i in sized if ops[i].size is not None}),
            "by_width": self._by_width(),
            "by_ancestry": self._chained(self.layered, is_upstream=True),
            "by_neighbourhood": self._by_neighbourhood(),
            "by_order": self._by_order(),
            "by_name": self._by_name(),
            "producers": [edge.other + 1 for _, edge in edges],
            "consumers": [index + 1 for index, _ in edges],
            "ports": [edge.port for _, edge in edges],
        }

    def has_own_site(self, index: int) -> bool:
        """A dump's gradients have none, since they all share one line."""
        is_backward = index in self.attachments and index not in self.feeders
        return self.graph.kind == "profiled" or not is_backward

    def _by_width(self) -> list[int]:
        """By the size of the layer's smallest variable, which does not change with the batch."""
        widths: dict[str, int] = {}
        for index, attachment in self.attachments.items():
            op, scope = self._ops[index], self._scope(attachment.anchor)
            if op.type == "ReadVariableOp" and op.size and op.name.startswith(f"{scope}/"):
                widths[scope] = min(op.size, widths.get(scope, op.size))
        return self._listed(
            {
                index: self._label(detail, "width", widths[self._scope(index)])
                for index, detail in self._details.items()
                if self._scope(index) in widths
            }
        )

    def _by_neighbourhood(self) -> list[int]:
        around = self.neighbourhoods({index: self.lines[index] for index in self.backbone})
        linked = [index for index in sorted(around) if self._is_linked(index)]
        placed = numbered(around[index] for index in linked)
        return self._listed({i: fingerprint(*each) for i, each in zip(linked, placed, strict=True)})

    def _by_order(self) -> list[int]:
        """As the k-th of n like ops, for those that a line or a scope says something about."""
        return [
            fingerprint(line, self._numbering[index] if self._numbering else place, count)
            if self.has_own_site(index)
            and (self._ops[index].frames or self._scope(index) or not self._is_computed(index))
            else 0
            for index, (line, place, count) in enumerate(numbered(self.lines))
        ]

    def _by_name(self) -> list[int]:
        """By name, only for profiled ops without edges, of which nothing better is known."""
        return [
            fingerprint(op.type, op.name)
            if self.graph.kind == "profiled" and not self._is_linked(index)
            else 0
            for index, op in enumerate(self._ops)
        ]

    def neighbourhoods(self, labels: Mapping[int, int]) -> dict[int, int]:
        """Hashes each backbone op with what lies within two edges of it, up and down."""
        above, below = labels, labels
        for _ in range(_NEIGHBOURHOOD_DEPTH):
            above = {i: self._label(labels[i], self._above(i, above)) for i in self.backbone}
            below = {i: self._label(labels[i], self._below(i, below)) for i in self.backbone}
        return {index: self._label(above[index], below[index]) for index in self.backbone}

    @cached_property
    def layered(self) -> dict[int, int]:
        """The site, with the types in its scope: a Dense with an activation is not one without."""
        contents: defaultdict[str, set[str]] = defaultdict(set)
        for index in self.backbone:
            if scope := self._scope(index):
                contents[scope].add(self._ops[index].type)
        layers = {scope: self._label(*sorted(types)) for scope, types in contents.items()}
        return {i: self._label(self.sites[i], layers.get(self._scope(i))) for i in self.backbone}

    @cached_property
    def _details(self) -> dict[int, int]:
        return {
            index: self._label(
                layered,
                self._ops[index].route,
                tuple(frame.exact_code for frame in self._ops[index].frames),
            )
            for index, layered in self.layered.items()
        }

    @cached_property
    def _numbering(self) -> list[list[int]]:
        """Each profiled op's counter, from the first of its kind. Sorting by name hides gaps."""
        if self.graph.kind != "profiled":
            return []
        firsts: dict[int, int] = {}
        totals = [sum(names.counters(op.name)) for op in self._ops]
        return [
            [total - firsts.setdefault(line, total)]
            for line, total in zip(self.lines, totals, strict=True)
        ]

    def _chained(self, labels: Mapping[int, object], *, is_upstream: bool) -> list[int]:
        """Hashes each backbone op with all that it comes from, or with all that comes of it."""
        hashes: dict[int, int] = {}
        beside = self._above if is_upstream else self._below
        for index in self.backbone if is_upstream else reversed(self.backbone):
            hashes[index] = fingerprint(labels[index], beside(index, hashes))
        return self._listed(hashes)

    def _above(self, index: int, hashes: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
        inputs = self._ops[index].inputs
        return tuple((port, hashes.get(other, self.lines[other])) for other, port in inputs)

    def _below(self, index: int, hashes: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
        consumers = self._ops[index].consumers
        return tuple(sorted((port, hashes[other]) for other, port in consumers if other in hashes))

    def _scope(self, index: int) -> str:
        return self._ops[index].name.rpartition("/")[0]

    def _is_linked(self, index: int) -> bool:
        return bool(self._ops[index].inputs or self._ops[index].consumers)

    def _is_computed(self, index: int) -> bool:
        return self._is_linked(index) and index not in self.feeders

    def _listed(self, hashes: Mapping[int, int]) -> list[int]:
        return [hashes.get(index, 0) for index in range(len(self._ops))]
