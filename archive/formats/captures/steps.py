"""Divides the ops of a profiler capture into steps, and finds how long each made the user wait."""

from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from archive.formats import limits
from archive.formats.captures.boundaries import Boundary, Source, computes_eagerly, find_boundaries
from archive.formats.captures.calls import spans_of
from archive.formats.captures.gaps import find_gaps
from archive.formats.captures.host import EAGER_EVENT, eager_op_type
from archive.formats.captures.ops import Context, Node, Ops
from archive.formats.captures.phases import Phase, Sign, phase_of, sign_of
from archive.formats.captures.reading import Capture
from archive.formats.captures.spans import NOWHERE, Flags, Span, Spans, rows_by_group
from archive.formats.captures.split import Split, split_windows
from archive.formats.run_metadata.lanes import RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.tfrecord.payloads import Ints

_NEW_ITERATOR_EVENTS = {f"{EAGER_EVENT}MakeIterator", f"{EAGER_EVENT}MultiDeviceIteratorInit"}
_FEWEST_PASSES = 3


@dataclass(frozen=True, slots=True)
class CapturedStep:
    """A step and its ops. Without a number, it holds the ops that ran outside every step."""

    ops: Ops
    number: int | None = None
    name: str | None = None
    phase: Phase | None = None
    start_ns: int | None = None
    # The longest of the host's time and each device's, since the host need not wait for them.
    duration_ns: int | None = None
    period_ns: int | None = None
    # The time that the period measures, or else the duration.
    window: Span | None = None
    split: Split | None = None


@dataclass(slots=True)
class _Step:
    boundary: Boundary
    rows: Ints
    phase: Phase | None
    # What its duration measures.
    longest: Span
    # From when the step before has done its work until this one has.
    turn: Span
    successor: "_Step | None" = None

    @property
    def window(self) -> Span:
        return Span(self.turn.start, self.successor.turn.start) if self.successor else self.longest

    @property
    def own(self) -> Span:
        """The time in which the host asked for the step, as far as that is known."""
        return self.window if self.boundary.source is Source.DEVICE else self.boundary.span


def divide_into_steps(capture: Capture) -> list[CapturedStep]:
    """Lists the steps in order, and then what ran outside them, if anything did."""
    boundaries = find_boundaries(capture)
    limits.check_count("steps", len(boundaries), limits.MAX_CAPTURE_STEPS)
    steps = _measure(capture, boundaries)
    if passes := _passes_of_predict(steps, capture):
        steps = _measure(capture, passes)
    _link(steps, capture)
    if any(step.boundary.source is Source.MARKER for step in steps):
        steps = [step for step in steps if _counts_beside_markers(step)]
    windows = Spans.listed([step.window for step in steps])
    working = _working_times(steps, capture)
    own = Spans.listed([step.own for step in steps])
    counts: Counter[object] = Counter()
    divided = []
    is_outside = np.ones(len(capture.ops), bool)
    are_calls = all(step.boundary.source is Source.CALL for step in steps)
    splits = split_windows(capture, windows, working, own, are_calls=are_calls)
    for step, split in zip(steps, splits, strict=True):
        boundary, is_timed = step.boundary, step.longest.length >= 0
        series = (boundary.label, step.phase if boundary.source is Source.EAGER_LOOP else None)
        divided.append(
            CapturedStep(
                capture.ops[step.rows],
                counts[series] if boundary.number is None else boundary.number,
                boundary.label,
                step.phase,
                boundary.span.start,
                duration_ns=step.longest.length if is_timed else None,
                period_ns=step.window.length if step.successor else None,
                window=step.window,
                split=split if is_timed else None,
            )
        )
        counts[series] += 1
        is_outside[step.rows] = False
    if is_outside.any() or not divided:
        divided.append(CapturedStep(capture.ops[is_outside]))
    return divided


def _passes_of_predict(steps: list[_Step], capture: Capture) -> list[Boundary]:
    """In a loop of Keras's `predict`, joins the batches of each call.

    Setting a call up can take far longer than its batches, and their median would not show it.
    """
    if any((s.boundary.source, s.phase) != (Source.CALL, Phase.PREDICT) for s in steps):
        return []
    starts = np.sort(_new_iterators(capture).start)
    boundaries = (step.boundary for step in steps)
    passes = [list(own) for _, own in groupby(boundaries, lambda b: bisect(starts, b.span.start))]
    if not _FEWEST_PASSES <= len(passes) < len(steps):
        return []
    return [replace(own[0], span=Span(own[0].span.start, own[-1].span.end)) for own in passes]


def _working_times(steps: list[_Step], capture: Capture) -> Spans:
    """When the steps computed. A marker can also enclose callbacks, as Keras's does."""
    turns = Spans.listed([span for step in steps for span in (step.turn, step.longest)])
    markers = Spans.listed([step.boundary.span for step in steps])
    if find_gaps(capture).lacks_device_trace:
        return turns
    eager = capture.host.events.named(computes_eagerly)
    asked = Spans.joined(spans_of(capture.calls), eager.spans[~capture.host.is_input(eager)])
    owners = markers.holding(asked.start)
    asking = asked[owners != NOWHERE].extents(owners[owners != NOWHERE], len(steps))
    is_work = capture.ops.where(_computes)
    for index, (step, span) in enumerate(zip(steps, asking.tolist(), strict=True)):
        ends = capture.ops.end[step.rows[is_work[step.rows]]]
        # Where the work was not recorded, the rest of the marker may be the wait for it.
        if step.boundary.source is Source.MARKER and span.length >= 0 and len(ends):
            for edges in (turns.start, turns.end):
                own = edges[2 * index : 2 * index + 2]
                own.clip(span.start, max(span.end, ends.max()), out=own)
    return turns


def _computes(node: Node) -> bool:
    if node.context is Context.INPUT:
        return False
    return not eager_op_type(node.event_name) or computes_eagerly(node.event_name)


def _new_iterators(capture: Capture) -> Spans:
    events = capture.host.events.named(_NEW_ITERATOR_EVENTS.__contains__)
    return events.spans[~capture.host.is_input(events)]


def _counts_beside_markers(step: _Step) -> bool:
    """Keras marks only the batches that train, so an unmarked call can be a step that validates."""
    return step.boundary.source is Source.MARKER or step.phase in (Phase.VALIDATION, Phase.PREDICT)


def _assign(capture: Capture, boundaries: list[Boundary]) -> Ints:
    """Finds each op's step: by a device's own line, else by its group, else by its launch."""
    ops = capture.ops
    spans = Spans.listed([boundary.span for boundary in boundaries])
    owners = spans.holding(ops.issued)
    if is_asynchronous := [call for call in capture.calls if call.is_asynchronous]:
        # Such work can begin after the call, and the step around it, have returned.
        starts = spans_of(is_asynchronous).start
        is_late = (owners == NOWHERE) & (ops.issued >= starts[0]) & ~_is_input(ops)
        owners[is_late] = spans.holding(starts[starts.searchsorted(ops.issued[is_late]) - 1])
    by_group = {b.group_id: row for row, b in enumerate(boundaries) if b.group_id != UNKNOWN}
    if by_group:
        ids, codes = np.unique(ops.group_id, return_inverse=True)
        grouped = np.array([by_group.get(key, NOWHERE) for key in ids.tolist()], np.int64)[codes]
        owners = np.where(grouped == NOWHERE, owners, grouped)
    for plane in {plane for boundary in boundaries for plane in boundary.on_devices}:
        rows = [row for row, boundary in enumerate(boundaries) if plane in boundary.on_devices]
        is_there = ops.where(lambda node: node.lane.name == plane)  # noqa: B023
        own = Spans.listed([boundaries[row].on_devices[plane] for row in rows])
        held = own.holding(ops.start[is_there])
        owners[is_there] = np.where(held == NOWHERE, owners[is_there], np.array(rows)[held])
    return owners


def _is_input(ops: Ops) -> Flags:
    return ops.where(lambda node: node.context is Context.INPUT)


def _measure(capture: Capture, boundaries: list[Boundary]) -> list[_Step]:
    ops = capture.ops
    signs = np.array([sign_of(node.op_name, node.op_type) for node in ops.nodes], np.int64)[
        ops.node
    ]
    lanes = np.unique([node.lane.name for node in ops.nodes], return_inverse=True)[1][ops.node]
    is_work = ~_is_input(ops) & ops.where(lambda node: node.kind is not RowKind.OTHER)
    signs[~is_work] = Sign.NONE
    if not any(call.is_asynchronous for call in capture.calls):
        # TensorFlow's calls wait for their work on the host. What outlasts one is not its work.
        is_work &= ops.where(lambda node: node.kind is not RowKind.HOST)
    owners = _assign(capture, boundaries)
    steps: list[_Step] = []
    for boundary, rows in zip(boundaries, rows_by_group(owners, len(boundaries)), strict=True):
        longest = turn = boundary.span
        if boundary.source is not Source.DEVICE:
            work = rows[is_work[rows]]
            extents = Spans(ops.start[work], ops.end[work]).extents(
                lanes[work], len(capture.planes)
            )
            longest = max([longest, *extents.tolist()], key=lambda span: span.length)
            # A host that runs ahead of its device does not make the steps any quicker.
            start = max(turn.start, steps[-1].turn.end) if steps else turn.start
            turn = Span(start, max(start, turn.end, int(extents.end.max(initial=0))))
        phase = phase_of(boundary.name, Sign(int(np.bitwise_or.reduce(signs[rows]))))
        steps.append(_Step(boundary, rows, phase, longest, turn))
    if any(step.phase is Phase.TRAIN for step in steps):
        # Among eager steps that train, those that read data and take no gradient validate.
        for step in steps:
            if step.boundary.source is Source.EAGER_LOOP:
                step.phase = step.phase or Phase.VALIDATION
    return steps


def _link(steps: list[_Step], capture: Capture) -> None:
    """Sets the successor of each step that the next of its loop follows directly."""
    loops: defaultdict[tuple[Source, str, Phase | None], list[int]] = defaultdict(list)
    for index, step in enumerate(steps):
        loops[step.boundary.source, step.boundary.name, step.phase].append(index)
    # A loop may call several functions in turn. Its period goes to the one that takes longest.
    by_time = sorted(loops, key=lambda key: sum(steps[i].longest.length for i in loops[key]))
    leaders = {key[2]: key for key in by_time}
    is_marked = any(source is Source.MARKER for source, _, _ in loops)
    new_iterators = _new_iterators(capture)
    for key, indices in loops.items():
        source, _, phase = key
        may_skip = source is Source.MARKER or leaders[phase] == key
        # An unmarked call that trains is a step whose marker was left out.
        allowed = {None} if is_marked else {None, phase}
        pairs = [
            (steps[first], steps[second])
            for first, second in pairwise(indices)
            if steps[second].turn.start > steps[first].turn.start
            and (may_skip or second == first + 1)
            and all(step.phase in allowed for step in steps[first + 1 : second])
        ]
        pairs = _numbered_in_turn(pairs)
        for step, successor in _within_epochs(pairs, new_iterators, phase):
            step.successor = successor


_Pairs = list[tuple[_Step, _Step]]


def _numbered_in_turn(pairs: _Pairs) -> _Pairs:
    """Keeps the pairs whose numbers differ as they mostly do: by 1, or by `steps_per_execution`."""
    strides = [(b.boundary.number or 0) - (a.boundary.number or 0) for a, b in pairs]
    counts = Counter(stride for stride in strides if stride >= 0)
    usual = max(sorted(counts), key=counts.__getitem__, default=None)
    return [pair for pair, stride in zip(pairs, strides, strict=True) if stride == usual]


def _within_epochs(pairs: _Pairs, new_iterators: Spans, phase: Phase | None) -> _Pairs:
    """Leaves out the pairs with an epoch's end between them, unless every step is an epoch."""
    gaps = Spans.listed([Span(a.boundary.span.end, b.boundary.span.start) for a, b in pairs])
    is_end = new_iterators.starts_in(gaps) > 0
    if phase is Phase.PREDICT or is_end.all():
        return pairs
    return [pair for pair, ends in zip(pairs, is_end.tolist(), strict=True) if not ends]
