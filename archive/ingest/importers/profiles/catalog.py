"""Turns the rows of a StepStats into timed nodes and sizes, and says what time counts as."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain, count, pairwise

import numpy as np

from archive.formats.protobuf.messages import NodeExecStats, RunMetadata
from archive.formats.run_metadata.lanes import Lane, LaneRole, RowKind
from archive.formats.run_metadata.node_names import describes_copy, label_op_type, launching_op
from archive.formats.run_metadata.step_stats import Times, TracedStep, parse_row, split_label
from archive.formats.text import storable
from archive.ingest.importers.profiles.nodes import PROFILE_GRAPH, Op, TimedNode
from archive.ingest.importers.profiles.sizes import NodeSizes, ProfileSizes, describe_sizes

# Sizes that never repeat make new entries without end, and new nodes of GPU copies, whose labels
# hold a size. Either takes about 1 kB.
_MOST_REMEMBERED = 30_000

# The lanes that hold kernels and copies, from the surest about which is which to the least.
GPU_ROLES = (LaneRole.COPIES, LaneRole.STREAM, LaneRole.ALL_STREAMS)


class NodeCatalog:
    """Remembers the nodes and sizes that it has met, so that each is parsed only once."""

    def __init__(self) -> None:
        self._known: defaultdict[Lane, dict[bytes, TimedNode]] = defaultdict(dict)
        self._sizes: dict[bytes, NodeSizes] = {}
        self._variants: dict[tuple[int, RowKind, str | None], TimedNode] = {}
        self._has_met_untyped = False

    def identify(self, step: TracedStep, lanes: Sequence[Lane]) -> list[TimedNode]:
        """The node of each row. Raises FormatError if a row is damaged."""
        keys = step.columns.node_keys
        remembered = sum(map(len, self._known.values())) + len(self._variants)
        if remembered > max(_MOST_REMEMBERED, 2 * len(keys)):
            self._known.clear()
            self._variants.clear()
        nodes = []
        bounds = [0, *accumulate(len(device.rows) for device in step.devices)]
        for device, lane, (start, end) in zip(step.devices, lanes, pairwise(bounds), strict=True):
            nodes += self._look_up(lane, keys[start:end], device.rows)
        if self._has_met_untyped:
            self._fill_in_types(step.rest, nodes)
        if any(lane.role in GPU_ROLES for lane in lanes):
            self._mark_repeats(lanes, bounds, nodes, step.columns.times)
        return nodes

    def sizes(self, step: TracedStep) -> ProfileSizes:
        """The sizes of each row. Raises FormatError if a row is damaged."""
        keys, known = step.columns.footprint_keys, self._sizes
        if len(known) > max(_MOST_REMEMBERED, 2 * len(keys)):
            known.clear()
        firsts: dict[bytes, int] = {}
        first_rows = np.fromiter(map(firsts.setdefault, keys, count()), np.int64, len(keys))
        if new := [key for key in firsts if key not in known]:
            rows = list(chain.from_iterable(device.rows for device in step.devices))
            for key in new:
                known[key] = describe_sizes(parse_row(rows[firsts[key]]))
        places = np.fromiter(firsts.values(), np.int64).searchsorted(first_rows)
        return ProfileSizes([known[key] for key in firsts], places)

    def _look_up(self, lane: Lane, keys: list[bytes], rows: list[bytes]) -> list[TimedNode]:
        known = self._known[lane]
        with suppress(KeyError):
            return list(map(known.__getitem__, keys))
        for key, row in zip(keys, rows, strict=True):
            if key not in known:
                known[key] = node = _describe(lane, parse_row(row))
                self._has_met_untyped |= node.op.type is None
        return list(map(known.__getitem__, keys))

    def _fill_in_types(self, message: RunMetadata, nodes: list[TimedNode]) -> None:
        """Takes each missing op type from another row or from a graph."""
        untyped = [index for index, node in enumerate(nodes) if node.op.type is None]
        if not untyped:
            return
        types = {node.op.name: node.op.type for node in nodes if node.op.type}
        types |= {
            storable(n.name): storable(n.op) for g in message.partition_graphs for n in g.node
        }
        for index in untyped:
            node = nodes[index]
            if op_type := types.get(node.op.name):
                nodes[index] = self._variant(node, node.kind, op_type)

    def _mark_repeats(
        self, lanes: Sequence[Lane], bounds: Sequence[int], nodes: list[TimedNode], times: Times
    ) -> None:
        """Marks GPU rows that another lane has too. No one lane is sure to hold them all."""
        counted: Counter[tuple[str, str, int, int]] = Counter()
        for role in GPU_ROLES:
            seen: Counter[tuple[str, str, int, int]] = Counter()
            for lane, (start, end) in zip(lanes, pairwise(bounds), strict=True):
                if lane.role is not role:
                    continue
                starts, durations = times.start[start:end], times.duration[start:end]
                spans = zip(starts.tolist(), durations.tolist(), strict=True)
                for index, span in enumerate(spans, start):
                    node = nodes[index]
                    event = (lane.device, node.op.name, *span)
                    seen[event] += 1
                    if seen[event] <= counted[event]:
                        nodes[index] = self._variant(node, RowKind.REPEAT, node.op.type)
            counted |= seen

    def _variant(self, node: TimedNode, kind: RowKind, op_type: str | None) -> TimedNode:
        key = (node.node_id, kind, op_type)
        if key not in self._variants:
            self._variants[key] = replace(node, kind=kind, op=node.op._replace(type=op_type))
        return self._variants[key]


def _describe(lane: Lane, row: NodeExecStats) -> TimedNode:
    name, (_, label) = storable(row.node_name), split_label(storable(row.timeline_label))
    if lane.role is LaneRole.EXECUTOR:
        op = Op(PROFILE_GRAPH, name, label_op_type(label))
    else:
        op = Op(PROFILE_GRAPH, *launching_op(name))
    kind = _kind(lane, name, label)
    return TimedNode(lane, kind, op, name, label or None)


def _kind(lane: Lane, name: str, label: str) -> RowKind:
    match lane.role:
        case LaneRole.EXECUTOR:
            return RowKind.HOST
        case LaneRole.HOST_TRACE:
            return RowKind.REPEAT
        case LaneRole.OTHER:
            return RowKind.OTHER
    is_copy = "memcpy" in lane.name.lower() or describes_copy(name) or describes_copy(label)
    return RowKind.COPY if is_copy else RowKind.KERNEL
