"""Finds the kernels and copies that ran on a capture's devices."""

import re

import numpy as np

from archive.formats.captures.ops import Context, Node, Ops, op_of
from archive.formats.captures.planes import Plane, Sort
from archive.formats.run_metadata.lanes import LOCAL_TASK, Lane, LaneRole, RowKind
from archive.formats.run_metadata.node_names import describes_copy, launching_op
from archive.formats.run_metadata.step_stats import UNKNOWN

_GPU_PLANE = re.compile(r"/device:GPU:\d+")
# A GPU plane's other lines ("Framework Ops", "XLA Ops", "Steps"...) are derived from its streams.
_STREAM_LINE = "Stream #"
_MEMORY_STATS = ("memset_details", "memalloc_details", "memfree_details")


def with_device_ops(host_ops: Ops, planes: list[Plane]) -> Ops:
    """Adds what ran on the devices to what ran on the host."""
    gpus = [plane for plane in planes if _GPU_PLANE.match(plane.name)]
    launches = _launch_times(planes) if gpus else {}
    return Ops.joined([host_ops, *(_read_streams(plane, launches) for plane in gpus)])


def _launch_times(planes: list[Plane]) -> dict[int, int]:
    """Finds when the host asked for each kernel or copy, by correlation id."""
    times: dict[int, int] = {}
    for plane in planes:
        if plane.name.startswith("/host:"):
            events = plane.events[plane.events.has("correlation_id")]
            ids = events.numbers("correlation_id")
            times.update(zip(ids.tolist(), events.start.tolist(), strict=True))
    return times


def _read_streams(plane: Plane, launches: dict[int, int]) -> Ops:
    lane = Lane(plane.name, LOCAL_TASK + plane.name.partition(" ")[0], LaneRole.STREAM)
    events = plane.events.on_lines(lambda line: line.name.startswith(_STREAM_LINE))
    codes, sorts = events.distinct("tf_op", "kernel_details", "memcpy_details", *_MEMORY_STATS)
    launched = [launches.get(key, UNKNOWN) for key in events.numbers("correlation_id").tolist()]
    nodes = [_describe(lane, sort) for sort in sorts]
    return Ops.of(events, codes, nodes, np.array(launched, np.int64))


def _describe(lane: Lane, sort: Sort) -> Node:
    name, stats = sort.name, sort.stats
    if "memcpy_details" in stats or describes_copy(name):
        kind = RowKind.COPY
    elif name.startswith("Memset") or any(stat in stats for stat in _MEMORY_STATS):
        kind = RowKind.OTHER
    else:
        kind = RowKind.KERNEL
    tf_op = str(stats.get("tf_op") or "").removesuffix(":")
    named = op_of(*launching_op(tf_op)) if tf_op else (name, None)
    details = stats.get("kernel_details") or stats.get("memcpy_details")
    return Node(lane, kind, Context.GRAPH, name, *named, str(details) if details else None)
