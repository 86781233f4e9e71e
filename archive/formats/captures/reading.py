"""Reads a profiler capture: finds its ops, and the events that mark its steps."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate

from archive.formats.captures.planes import Plane, Span, read_planes
from archive.formats.protobuf.messages import XLine, XSpace
from archive.formats.run_metadata.lanes import LOCAL_TASK, Lane, LaneRole, RowKind
from archive.formats.run_metadata.node_names import describes_copy, launching_op
from archive.formats.text import storable

_HOST_PLANE = "/host:CPU"
_GPU_PLANE = re.compile(r"/device:GPU:\d+")
# A GPU plane's other lines ("Framework Ops", "XLA Ops", "Steps"...) are derived from its streams.
_STREAM_LINE = b"Stream #"
_INPUT_LINE = b"tf_data"

_OP_EVENT = re.compile(r"([^\s:]+):([A-Z_][\w>]*)(?:#.*#)?")
_EAGER_EVENT = "EagerLocalExecute: "
_EAGER_KERNEL_EVENT = "EagerKernelExecute"
_SESSION_EVENT = "SessionRun"
_FUNCTION = re.compile(r"__(?:inference|forward|backward)_(.*)_\d+")
_STEP_NUMBER = re.compile(r"-?\d{1,18}")


class Context(Enum):
    """Where an op ran. It stands in for the graph, which a capture does not name."""

    GRAPH = auto()
    EAGER = auto()
    INPUT = auto()


@dataclass(slots=True)
class OpEvent:
    lane: Lane
    kind: RowKind
    context: Context
    event_name: str
    op_name: str
    op_type: str | None
    span: Span
    thread_id: int
    label: str | None = None
    launched_ns: int | None = None
    nested_ns: int = 0

    @property
    def issued_ns(self) -> int:
        """When the host asked for the op. A kernel can run long after its step has returned."""
        return self.span.start if self.launched_ns is None else self.launched_ns


@dataclass(frozen=True, slots=True)
class Boundary:
    """A step marker, which has a number, or a call of a function."""

    name: str
    span: Span
    number: int | None = None


@dataclass(slots=True)
class Capture:
    ops: list[OpEvent] = field(default_factory=list)
    markers: list[Boundary] = field(default_factory=list)
    calls: list[Boundary] = field(default_factory=list)
    thread_names: dict[tuple[str, int], str] = field(default_factory=dict)
    has_gpu: bool = False


def read_capture(space: XSpace) -> Capture:
    capture = Capture()
    planes = read_planes(space)
    for plane in planes:
        if plane.name == _HOST_PLANE:
            for line in plane.lines:
                _read_thread(capture, plane, line)
    if gpus := [plane for plane in planes if _GPU_PLANE.match(plane.name)]:
        launches = _launch_times(planes)
        for plane in gpus:
            for line in plane.lines:
                if line.name.startswith(_STREAM_LINE):
                    _read_stream(capture, plane, line, launches)
    capture.ops = _with_eager_ops_once(capture.ops)
    _measure_nesting(capture.ops)
    return capture


def function_name(recorded: str) -> str | None:
    """Takes `train` from `__inference_train_812`, whose counter differs from run to run."""
    match = _FUNCTION.fullmatch(recorded)
    return match[1] if match else None


def _op_of(name: str, op_type: str | None) -> tuple[str, str | None]:
    # A function that XLA has compiled runs as one op, whose type is the function's name.
    if name == op_type and (function := function_name(name)):
        return function, "XlaLaunch"
    return name, op_type


def _read_thread(capture: Capture, plane: Plane, line: XLine) -> None:
    lane = Lane(plane.name, f"{LOCAL_TASK}/device:CPU:0", LaneRole.EXECUTOR)
    capture.thread_names[lane.name, line.id] = storable(line.display_name or line.name)
    context = Context.INPUT if line.name.startswith(_INPUT_LINE) else Context.GRAPH
    eager: list[OpEvent] = []
    kernels: list[Span] = []
    for name, span, event in plane.events(line):
        if name.startswith(_EAGER_EVENT):
            called = name.removeprefix(_EAGER_EVENT)
            if function_name(called) is None:
                op = OpEvent(lane, RowKind.HOST, Context.EAGER, name, called, called, span, line.id)
                eager.append(op)
            elif context is Context.GRAPH:
                capture.calls.append(Boundary(called, span))
        elif name == _EAGER_KERNEL_EVENT:
            kernels.append(span)
        elif _STEP_NUMBER.fullmatch(number := str(plane.stat(event, "step_num"))):
            capture.markers.append(Boundary(name, span, int(number)))
        elif name == _SESSION_EVENT:
            capture.calls.append(Boundary(name, span))
        elif match := _OP_EVENT.fullmatch(name):
            named = _op_of(match[1], match[2])
            capture.ops.append(OpEvent(lane, RowKind.HOST, context, name, *named, span, line.id))

    # Around an eager op's kernel lies the dispatch, which builds the kernel on first use.
    kernels.sort()
    for op in eager:
        index = bisect_left(kernels, (op.span.start,))
        if index < len(kernels) and kernels[index].end <= op.span.end:
            op.span = kernels[index]
    capture.ops += eager


def _launch_times(planes: list[Plane]) -> dict[object, int]:
    """Finds when the host asked for each kernel or copy, by correlation id."""
    return {
        correlation: span.start
        for plane in planes
        if plane.name.startswith("/host:") and "correlation_id" in plane.known_stats
        for line in plane.lines
        for _, span, event in plane.events(line)
        if (correlation := plane.stat(event, "correlation_id")) is not None
    }


def _read_stream(capture: Capture, plane: Plane, line: XLine, launches: dict[object, int]) -> None:
    lane = Lane(plane.name, LOCAL_TASK + plane.name.partition(" ")[0], LaneRole.STREAM)
    capture.thread_names[lane.name, line.id] = storable(line.name)
    capture.has_gpu = True
    for name, span, event in plane.events(line):
        stats = plane.all_stats(event)
        if "memcpy_details" in stats or describes_copy(name):
            kind = RowKind.COPY
        elif name.startswith("Memset") or any(str(stat).startswith("mem") for stat in stats):
            kind = RowKind.OTHER
        else:
            kind = RowKind.KERNEL
        tf_op = str(stats.get("tf_op") or "").removesuffix(":")
        named = _op_of(*launching_op(tf_op)) if tf_op else (name, None)
        details = stats.get("kernel_details") or stats.get("memcpy_details")
        op = OpEvent(lane, kind, Context.GRAPH, name, *named, span, line.id)
        op.label = str(details) if details else None
        op.launched_ns = launches.get(stats.get("correlation_id"))
        capture.ops.append(op)


def _with_eager_ops_once(ops: list[OpEvent]) -> list[OpEvent]:
    """Drops the event `MatMul:MatMul` inside an eager MatMul, and marks its kernels as eager."""
    eager: defaultdict[str | None, list[Span]] = defaultdict(list)
    for op in sorted((op for op in ops if op.context is Context.EAGER), key=lambda op: op.span):
        eager[op.op_type].append(op.span)
    latest_ends = {
        op_type: list(accumulate((span.end for span in spans), max))
        for op_type, spans in eager.items()
    }
    kept = []
    for op in ops:
        if op.context is Context.GRAPH and op.op_name == op.op_type and op.op_type in eager:
            begun = bisect_right(eager[op.op_type], op.issued_ns, key=lambda span: span.start)
            if begun and op.issued_ns <= latest_ends[op.op_type][begun - 1]:
                if op.kind is RowKind.HOST:
                    continue
                op.context = Context.EAGER
        kept.append(op)
    return kept


def _measure_nesting(ops: list[OpEvent]) -> None:
    """Sets `nested_ns`: the time that a call or loop spent in the ops that it encloses."""
    threads: defaultdict[int, list[OpEvent]] = defaultdict(list)
    for op in ops:
        if op.kind is RowKind.HOST and op.span.end > op.span.start:
            threads[op.thread_id].append(op)
    for thread in threads.values():
        enclosing: list[OpEvent] = []
        for op in sorted(thread, key=lambda op: (op.span.start, -op.span.end)):
            while enclosing and enclosing[-1].span.end < op.span.end:
                enclosing.pop()
            if enclosing:
                outer = enclosing[-1]
                nested = outer.nested_ns + op.span.end - op.span.start
                outer.nested_ns = min(nested, outer.span.end - outer.span.start)
            enclosing.append(op)
