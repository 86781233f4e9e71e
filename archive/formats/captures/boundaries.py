"""Finds what marks the steps of a capture. Each source is tried in turn, the surest first."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from archive.formats.captures.calls import Call, jax_call_events, spans_of
from archive.formats.captures.eager_loops import find_iterations
from archive.formats.captures.host import EAGER_EVENT, eager_op_type
from archive.formats.captures.ops import Context
from archive.formats.captures.planes import Events
from archive.formats.captures.reading import Capture
from archive.formats.captures.spans import Span, Spans
from archive.formats.run_metadata.lanes import RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN

_STEPS_LINE, _MODULES_LINE = "Steps", "XLA Modules"
_NUMBERED = re.compile(r"(.*?) ?([0-9]{1,18})", re.DOTALL)
_MODULE = re.compile(r"(?:jit_|pmap_)?(.*?)(?:\(-?\d+\))?", re.DOTALL)
# Around a compiled step these run eagerly too, to feed it and to read and log its results.
_HOUSEKEEPING = re.compile(
    r"Dataset|Iterator|Optional|Summary|Var(?:iable|Handle|IsInit)|Resource|Dummy|Anonymous"
    r"|^_|^Identity|^Cast$|^Pack$|^Const$|^ConcatV2$|^StridedSlice$"
)
# JAX runs each operation outside `jit` as a function, so a loop of this many is an eager one.
FEWEST_EAGER_FUNCTIONS = 5

# The name, number and group of a step on a device's line.
_Identity = tuple[str, int | None, int]


class Source(Enum):
    MARKER = auto()
    CALL = auto()
    DEVICE = auto()
    GROUP = auto()
    EAGER_LOOP = auto()
    WHOLE_CAPTURE = auto()


@dataclass(frozen=True, slots=True)
class Boundary:
    source: Source
    # Steps of one loop have the same name. Their labels differ if several functions have it.
    name: str
    label: str | None
    span: Span
    # None if the capture gives none.
    number: int | None = None
    group_id: int = UNKNOWN
    # Where each device's own line puts the step, by plane.
    on_devices: dict[str, Span] = field(default_factory=dict)


def find_boundaries(capture: Capture) -> list[Boundary]:
    """Lists the steps in order of time. With markers, the calls outside them are listed too."""
    on_host = _markers(capture) or _eager_loop(capture) or list(map(_of_call, capture.calls))
    if on_host and _are_launches_known(capture):
        return on_host
    on_devices = _device_steps(capture, _STEPS_LINE) or _device_steps(capture, _MODULES_LINE)
    return on_devices or on_host or _groups(capture) or _whole(capture)


def computes_eagerly(event_name: str) -> bool:
    op_type = eager_op_type(event_name)
    return op_type is not None and not _HOUSEKEEPING.search(op_type)


def _are_launches_known(capture: Capture) -> bool:
    """Tells whether the devices' work can be traced to the host's steps."""
    ops = capture.ops
    on_device = ops.where(lambda node: node.kind is RowKind.KERNEL)
    is_tied = (ops.launched != UNKNOWN) | (ops.group_id != UNKNOWN)
    return bool(2 * np.count_nonzero(on_device & is_tied) >= np.count_nonzero(on_device))


def _markers(capture: Capture) -> list[Boundary]:
    events = capture.host.events
    events = events[events.numbers("step_num") != UNKNOWN]
    events = events[events.spans.outermost()]
    numbers, groups = events.numbers("step_num").tolist(), events.numbers("group_id").tolist()
    markers = [
        Boundary(Source.MARKER, name, name, span, number, group)
        for name, span, number, group in zip(
            events.names, events.spans.tolist(), numbers, groups, strict=True
        )
    ]
    if not markers:
        return []
    overlaps = events.spans.time_in(spans_of(capture.calls)).tolist()
    unmarked = [call for call, time in zip(capture.calls, overlaps, strict=True) if not time]
    return sorted([*markers, *map(_of_call, unmarked)], key=lambda boundary: boundary.span)


def _of_call(call: Call) -> Boundary:
    return Boundary(Source.CALL, call.function, call.label, call.span)


def _eager_loop(capture: Capture) -> list[Boundary]:
    """An eager loop may call small functions, and a compiled one runs a few ops eagerly."""
    host, calls = capture.host, spans_of(capture.calls)
    events = host.events.named(lambda name: name.startswith(EAGER_EVENT))
    events = events[~host.is_input(events)]
    eager = events.named(computes_eagerly)
    if eager.spans.without(calls).length.sum() > Spans.union(calls).length.sum():
        iterations = find_iterations(_on_busiest_thread(events, eager))
    elif len(jax := jax_call_events(host)):
        jax = _on_busiest_thread(jax, jax)
        iterations = find_iterations(jax)
        inside = jax[Spans.listed(iterations[1:2]).encloses(jax.spans)]
        if len(set(inside.names)) < FEWEST_EAGER_FUNCTIONS:
            return []
    else:
        return []
    return [Boundary(Source.EAGER_LOOP, "", "eager loop", span) for span in iterations]


def _on_busiest_thread(events: Events, counted: Events) -> Events:
    events = events[events.line == np.bincount(counted.line).argmax()]
    return events[events.spans.outermost()]


def _device_steps(capture: Capture, line_name: str) -> list[Boundary]:
    """Reads a line that each device has. The n-th like event on each of them is one step."""
    spans: defaultdict[tuple[_Identity, int], dict[str, Span]] = defaultdict(dict)
    for plane in capture.planes:
        if plane.name.startswith("/device:"):
            events = plane.events.on_lines(lambda line: line.name == line_name)
            seen: Counter[_Identity] = Counter()
            for identity, span in zip(_identify(events), events.spans.tolist(), strict=True):
                seen[identity] += 1
                spans[identity, seen[identity]][plane.name] = span
    found = [_across_devices(*identity, own) for (identity, _), own in spans.items()]
    return sorted(found, key=lambda boundary: boundary.span)


def _identify(events: Events) -> list[_Identity]:
    codes, sorts = events.distinct("step_name")
    named: list[tuple[str, int | None]] = []
    for sort in sorts:
        if sort.line.name != _STEPS_LINE:
            named.append((_MODULE.sub(r"\1", sort.name), None))
        elif match := _NUMBERED.fullmatch(str(sort.stats.get("step_name") or sort.name)):
            named.append((match[1], int(match[2])))
        else:
            named.append((sort.name, None))
    groups = events.numbers("group_id").tolist()
    return [(*named[code], group) for code, group in zip(codes.tolist(), groups, strict=True)]


def _across_devices(name: str, number: int | None, group: int, spans: dict[str, Span]) -> Boundary:
    """A step takes as long as on its slowest device. The devices' clocks need not agree."""
    start = min(span.start for span in spans.values())
    span = Span(start, start + max(span.length for span in spans.values()))
    return Boundary(Source.DEVICE, name, name or None, span, number, group, spans)


def _groups(capture: Capture) -> list[Boundary]:
    ops = capture.ops
    ops = ops[(ops.group_id != UNKNOWN) & ops.where(lambda n: n.context is not Context.INPUT)]
    ids, groups = np.unique(ops.group_id, return_inverse=True)
    spans = Spans(np.minimum(ops.issued, ops.start), ops.end).extents(groups, len(ids)).tolist()
    return [
        Boundary(Source.GROUP, "", None, span, group_id=group)
        for span, group in sorted(zip(spans, ids.tolist(), strict=True))
    ]


def _whole(capture: Capture) -> list[Boundary]:
    span = capture.ops.spans.extent()
    return [Boundary(Source.WHOLE_CAPTURE, "", None, span)] if span else []
