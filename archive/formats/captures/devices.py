"""Finds the work of a capture's GPUs and TPUs, and of XLA on its CPU, under the user's own ops."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from archive.formats.captures.calls import jax_launch_times
from archive.formats.captures.hlo import Programs
from archive.formats.captures.op_names import (
    LAUNCHING_TYPES,
    OP_STATS,
    UserOp,
    annotated_op,
    compiled_op,
    unattributed,
)
from archive.formats.captures.ops import Context, Node, Ops
from archive.formats.captures.planes import Events, Plane, Sort
from archive.formats.captures.spans import NOWHERE, Spans
from archive.formats.run_metadata.lanes import LOCAL_TASK, Lane, LaneRole, RowKind
from archive.formats.run_metadata.node_names import describes_copy
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints

_GPU_PLANE = re.compile(r"/device:GPU:\d+")
_TPU_PLANE = re.compile(r"/device:TPU:\d+")
# A device's other lines ("Framework Ops", "Async XLA Ops", "Steps"...) repeat or span these.
_STREAM_LINE = "Stream #"
_TPU_LINE = "XLA Ops"
_MEMORY_STATS = ("memset_details", "memalloc_details", "memfree_details")
_COMPLETION_EVENT = "end: "
_CONTROL_FLOW = re.compile(r"(while|call|cond|conditional)([._]\d+)*")


def with_device_ops(host_ops: Ops, planes: list[Plane]) -> Ops:
    """Adds what ran on the devices to what ran on the host."""
    programs = Programs(dict(_serialised_programs(planes)))
    hosts = [plane for plane in planes if plane.name.startswith("/host:")]
    gpus = [plane for plane in planes if _GPU_PLANE.match(plane.name)]
    launches = _Launches(hosts if gpus else [], host_ops)
    on_host = Ops.joined([host_ops, *(_read_instructions(plane, programs) for plane in hosts)])
    return Ops.joined(
        [
            _without_waiting(on_host),
            *(_read_streams(plane, launches, programs) for plane in gpus),
            *(_read_tpu(plane, programs) for plane in planes if _TPU_PLANE.match(plane.name)),
        ]
    )


def _serialised_programs(planes: list[Plane]) -> Iterator[tuple[str, bytes]]:
    for plane in planes:
        if plane.name == "/host:metadata":
            for name_id, name in enumerate(plane.names):
                if isinstance(program := plane.shared_stats(name_id).get("Hlo Proto"), bytes):
                    yield name, program


class _Launches:
    """When the host asked for each kernel or copy, and in which op."""

    def __init__(self, hosts: list[Plane], host_ops: Ops) -> None:
        self.ops = host_ops
        # The first stands for every kernel whose launch was not recorded.
        columns = [np.array([[UNKNOWN], [UNKNOWN], [NOWHERE]])]
        for plane in hosts:
            events = plane.events[plane.events.numbers("correlation_id") != UNKNOWN]
            found = (events.numbers("correlation_id"), events.start, host_ops.running_at(events))
            columns.append(np.array(found))
        launches = np.concatenate(columns, axis=1)
        self._ids, self._times, self._rows = launches[:, launches[0].argsort(kind="stable")]

    def of(self, kernels: Events) -> tuple[Ints, Ints]:
        """Gives each kernel's time of launch or UNKNOWN, and the node that did it or NOWHERE."""
        ids = kernels.numbers("correlation_id")
        places = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        is_found = self._ids[places] == ids
        rows = np.where(is_found, self._rows[places], NOWHERE)
        times = np.where(is_found, self._times[places], UNKNOWN)
        return times, np.append(self.ops.node, NOWHERE)[rows]


def _read_streams(plane: Plane, launches: _Launches, programs: Programs) -> Ops:
    lane = _device_lane(plane)
    events = plane.events.on_lines(lambda line: line.name.startswith(_STREAM_LINE))
    codes, sorts = events.distinct(*OP_STATS, "kernel_details", "memcpy_details", *_MEMORY_STATS)
    launched, launchers = launches.of(events)
    width = len(launches.ops.nodes) + 1
    pairs, codes = np.unique(codes * width + launchers + 1, return_inverse=True)
    launching = [None, *launches.ops.nodes]
    nodes = [
        _describe_kernel(lane, sorts[pair // width], launching[pair % width], programs)
        for pair in pairs.tolist()
    ]
    return Ops.of(events, codes, nodes, launched)


def _describe_kernel(lane: Lane, sort: Sort, launcher: Node | None, programs: Programs) -> Node:
    name, stats = sort.name, sort.stats
    if "memcpy_details" in stats or describes_copy(name):
        kind = RowKind.COPY
    elif name.startswith("Memset") or any(stat in stats for stat in _MEMORY_STATS):
        kind = RowKind.OTHER
    else:
        kind = RowKind.KERNEL
    hlo_op = str(stats["hlo_op"]) if stats.get("hlo_op") else None
    op = compiled_op(name, stats, programs) if hlo_op else annotated_op(stats)
    if op is None:
        op = UserOp(launcher.op_name, launcher.op_type) if launcher else unattributed(name)
    details = stats.get("kernel_details") or stats.get("memcpy_details")
    return _node(lane, kind, name, op, str(details) if details else None, hlo_op)


def _read_tpu(plane: Plane, programs: Programs) -> Ops:
    """Reads a core's instructions. An event's name is the instruction's whole text."""
    lane = _device_lane(plane)
    events = plane.events.on_lines(lambda line: line.name == _TPU_LINE)
    codes, sorts = events.distinct(*OP_STATS)
    nodes = []
    for sort in sorts:
        name, is_text, _ = sort.name.removeprefix("%").partition(" = ")
        if not is_text:
            name = storable(plane.metadata[sort.name_id].display_name) or name
        op = compiled_op(name, sort.stats, programs)
        nodes.append(_node(lane, RowKind.KERNEL, name, op, sort.name if is_text else None, name))
    spans = _on_device_clock(events)
    events = replace(events, end=events.start + spans.length)
    # A loop's event encloses those of its body.
    nested, parents = np.zeros(len(events), np.int64), spans.parents()
    lengths = np.maximum(spans.length, 0)
    np.add.at(nested, parents[parents != NOWHERE], lengths[parents != NOWHERE])
    return replace(Ops.of(events, codes, nodes), nested=np.minimum(nested, lengths))


def _on_device_clock(events: Events) -> Spans:
    """Gives the spans as the core timed them. Fitted to the host's clock, they can be 10% off."""
    offsets, durations = events.numbers("device_offset_ps"), events.numbers("device_duration_ps")
    if ((offsets < 0) | (durations < 0)).any():
        return events.spans
    return Spans(offsets // 1000, offsets // 1000 + (offsets % 1000 + durations) // 1000)


def _read_instructions(plane: Plane, programs: Programs) -> Ops:
    """Reads what XLA ran on the CPU. The launches of kernels have an `hlo_op` too."""
    events = plane.events[plane.events.has("hlo_op") & ~plane.events.has("correlation_id")]
    codes, sorts = events.distinct(*OP_STATS, "device_ordinal")

    def describe(sort: Sort) -> Node | None:
        if sort.stats.get("hlo_op") != sort.name:
            return None
        ordinal = sort.stats.get("device_ordinal")
        device = f"{LOCAL_TASK}/device:CPU:{max(ordinal, 0) if isinstance(ordinal, int) else 0}"
        op = compiled_op(sort.name, sort.stats, programs)
        lane = Lane(plane.name, device, LaneRole.EXECUTOR)
        return _node(lane, RowKind.HOST, sort.name, op, None, sort.name)

    nodes = list(map(describe, sorts))
    is_op = np.array([node is not None for node in nodes], bool)[codes]
    ops = Ops.of(events, codes, nodes, jax_launch_times(events))
    return _until_done(ops, _completion_times(events[is_op]))


def _completion_times(instructions: Events) -> Ints:
    """An instruction that hands its work to other threads returns early. An event marks its end."""
    ends = instructions.plane.events.named(lambda name: name.startswith(_COMPLETION_EVENT))
    ends = ends[ends.numbers("_c") != UNKNOWN]
    if not len(ends):
        return instructions.end
    ids, wanted = ends.numbers("_c"), instructions.numbers("_p")
    order = ids.argsort()
    rows = order[ids[order].searchsorted(wanted).clip(max=len(ids) - 1)]
    return np.maximum(instructions.end, np.where(ids[rows] == wanted, ends.start[rows], 0))


def _until_done(ops: Ops, done: Ints) -> Ops:
    """Gives work that was handed over the time in which no instruction had a thread of its own.

    Such work queues up, so of several that are under way the next to finish gets the time.
    """
    is_work = ~ops.where(lambda node: _CONTROL_FLOW.fullmatch(node.event_name))
    rows = np.flatnonzero(is_work & (done > ops.end))
    rows = rows[done[rows].argsort(kind="stable")]
    turns = Spans(np.maximum(ops.end[rows], np.append(0, done[rows])[:-1]), done[rows])
    end, nested = ops.end.copy(), ops.nested.copy()
    nested[rows] = turns.start - ops.end[rows] + ops.spans[is_work].time_in(turns)
    end[rows] = done[rows]
    return replace(ops, end=end, nested=nested)


def _without_waiting(ops: Ops) -> Ops:
    """Leaves what calls a program or runs a loop only the time in which no instruction ran.

    The instructions may run on any thread, so they need not lie inside its event.
    """

    def waits(node: Node) -> object:
        if node.hlo_op:
            return _CONTROL_FLOW.fullmatch(node.hlo_op)
        return node.op_type in LAUNCHING_TYPES and node.context is not Context.INPUT

    is_waiting = ops.where(waits)
    working = ops.spans[ops.where(lambda node: node.hlo_op) & ~is_waiting]
    nested = ops.nested.copy()
    nested[is_waiting] = working.time_in(ops.spans[is_waiting])
    return replace(ops, nested=nested)


def _device_lane(plane: Plane) -> Lane:
    return Lane(plane.name, LOCAL_TASK + plane.name.partition(" ")[0], LaneRole.STREAM)


def _node(
    lane: Lane, kind: RowKind, name: str, op: UserOp, label: str | None, hlo_op: str | None
) -> Node:
    return Node(lane, kind, Context.GRAPH, name, op.name, op.type, label, hlo_op, op.source)
