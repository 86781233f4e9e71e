"""Reads a capture's allocations: each allocator's level in each step, and who held its peak.

Every event gives the allocator's level after it, so nothing is replayed. Its `peak_bytes_in_use`
is left alone, since that spans the life of the process.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

import numpy as np

from archive.formats.captures.op_names import allocating_op
from archive.formats.captures.ops import Ops
from archive.formats.captures.planes import Events, Plane, Sort
from archive.formats.captures.spans import NOWHERE, Flags, Span, Spans, rows_by_group
from archive.formats.run_metadata.lanes import RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.tfrecord.payloads import Ints

_ALLOCATION, _FREE = "MemoryAllocation", "MemoryDeallocation"
# No allocator holds a petabyte. Below that, a double counts bytes exactly.
_MOST_BYTES = 1 << 50
_MOST_IN_A_SUM = float(1 << 62)


class Step(Protocol):
    @property
    def ops(self) -> Ops: ...
    @property
    def window(self) -> Span | None: ...


class Holder(StrEnum):
    OP = "op"
    UNNAMED = "unnamed"
    EARLIER = "earlier"
    RESERVED = "reserved"


class Usage(NamedTuple):
    """An allocator in one step."""

    allocator: str
    peak_bytes: int
    end_bytes: int
    allocated_bytes: int
    capacity_bytes: int | None
    is_highest: bool


class Held(NamedTuple):
    """A part of an allocator's peak."""

    allocator: str
    holder: Holder
    op_name: str | None
    bytes: int
    buffers: int | None


@dataclass(frozen=True, slots=True)
class StepMemory:
    """`held` is of the allocators that reached their peak of the whole capture in this step."""

    usage: list[Usage] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)

    @property
    def peak_bytes(self) -> int | None:
        return max((each.peak_bytes for each in self.usage), default=None)

    @property
    def allocated_bytes(self) -> int | None:
        total = sum(each.allocated_bytes for each in self.usage)
        return min(total, int(_MOST_IN_A_SUM)) if self.usage else None


def allocated_by(ops: Ops, host: Plane) -> Ints:
    """Sums the bytes that each execution of an op asked for.

    It is UNKNOWN for kernels and XLA's instructions, whose buffers the op that starts them gets.
    """
    events = host.events.named(_ALLOCATION.__eq__)
    can_allocate = ops.where(lambda node: node.kind is RowKind.HOST and not node.hlo_op)
    own = ops[can_allocate]
    rows = own.running_at(events)
    allocated = np.full(len(ops), UNKNOWN)
    is_owned = rows != NOWHERE
    allocated[can_allocate] = _sums(rows[is_owned], _requested(events)[is_owned], len(own))
    return allocated


def memory_by_step(host: Plane, steps: Sequence[Step]) -> list[StepMemory]:
    """Gives the memory of each step. The one without a window takes what lies outside the rest."""
    windows = [step.window for step in steps]
    memory = [StepMemory() for _ in steps]
    events = host.events.named({_ALLOCATION, _FREE}.__contains__)
    events = events[_is_size(events.numbers("bytes_allocated"))]
    if not len(events) or not windows:
        return memory
    events = events[events.start.argsort(kind="stable")]
    owners = _steps_of_groups(events, steps)
    owners = np.where(owners == NOWHERE, _steps_at(events.start, windows), owners)
    codes, sorts = events.distinct("allocator_name", "index_on_host", "device_ordinal")
    names = sorted(set(map(_allocator, sorts)))
    numbers = {name: number for number, name in enumerate(names)}
    allocators = np.array([numbers[_allocator(sort)] for sort in sorts])[codes]
    for name, rows in zip(names, rows_by_group(allocators, len(names)), strict=True):
        allocator = _Allocator(name, events[rows])
        for step, usage in allocator.usage(owners[rows], windows):
            memory[step].usage.append(usage)
            if usage.is_highest:
                memory[step].held.extend(allocator.held_at_peak())
    return memory


def _steps_of_groups(events: Events, steps: Sequence[Step]) -> Ints:
    """Finds the one step whose ops have each event's group id. Devices can be far out of step."""
    owners: dict[int, int] = {}
    for index, step in enumerate(steps):
        for group in np.unique(step.ops.group_id).tolist() if step.window else ():
            owners[group] = NOWHERE if group in owners or group == UNKNOWN else index
    groups, codes = np.unique(events.numbers("group_id"), return_inverse=True)
    return np.array([owners.get(group, NOWHERE) for group in groups.tolist()], np.int64)[codes]


def _steps_at(times: Ints, windows: Sequence[Span | None]) -> Ints:
    """Finds each time's step. Without one for the rest, that goes to the step last begun."""
    known = sorted((window, step) for step, window in enumerate(windows) if window)
    if not known:
        return np.zeros(len(times), np.int64)
    spans, steps = Spans.listed([span for span, _ in known]), np.array([step for _, step in known])
    begun = np.maximum(spans.start.searchsorted(times, "right") - 1, 0)
    if None not in windows:
        return steps[begun]
    is_inside = (spans.start[begun] <= times) & (times <= spans.end[begun])
    return np.where(is_inside, steps[begun], windows.index(None))


def _allocator(sort: Sort) -> str:
    """A TPU's allocators have only a number."""
    if name := sort.stats.get("allocator_name"):
        # TensorFlow on Windows has recorded them with a NUL for their first letter.
        return str(name).replace(r"\x00PU_", "GPU_").replace(r"\x00pu_host", "gpu_host")
    if "index_on_host" in sort.stats:
        return f"TPU:{sort.stats['index_on_host']!s}"
    return f"device:{sort.stats.get('device_ordinal', 0)!s}"


class _Allocator:
    """One allocator's events, in order of time."""

    def __init__(self, name: str, events: Events) -> None:
        self._name, self._events = name, events
        self._is_allocation = np.isin(events.position, events.named(_ALLOCATION.__eq__).position)
        self._reserved = _sizes(events, "bytes_reserved")
        self._levels = events.numbers("bytes_allocated") + self._reserved
        self._peak = int(self._levels.argmax())

    def usage(self, steps: Ints, windows: Sequence[Span | None]) -> Iterator[tuple[int, Usage]]:
        """Yields the steps from the allocator's first event on. Each starts at the level before."""
        events, levels, count = self._events, self._levels, len(windows)
        starts = np.array([window.start if window else -1 for window in windows], np.int64)
        lasts = events.start.searchsorted(starts) - 1
        peaks = np.where(lasts >= 0, levels[lasts], 0)
        np.maximum.at(peaks, steps, levels)
        np.maximum.at(lasts, steps, np.arange(len(events)))
        allocated = _sums(steps, _requested(events) * self._is_allocation, count)
        available = int(events[np.array([self._peak])].numbers("bytes_available")[0])
        capacity = int(levels[self._peak]) + available if 0 <= available < _MOST_BYTES else None
        for step in np.flatnonzero(lasts >= 0).tolist():
            figures = (int(peaks[step]), int(levels[lasts[step]]), int(allocated[step]))
            yield step, Usage(self._name, *figures, capacity, bool(step == steps[self._peak]))

    def held_at_peak(self) -> Iterator[Held]:
        """Divides the peak among the buffers that were allocated by then and not yet freed."""
        reserved = int(self._reserved[self._peak])
        in_use = int(self._levels[self._peak]) - reserved
        newest_first = np.arange(self._peak, -1, -1)
        _, places = np.unique(self._events[newest_first].numbers("addr"), return_index=True)
        latest = newest_first[np.sort(places)]
        live = self._events[latest[self._is_allocation[latest]]]
        # If the capture lost some frees, the oldest buffers are the likeliest to be gone.
        live = live[_sizes(live, "allocation_bytes").cumsum(dtype=np.float64) <= in_use]
        codes, sorts = live.distinct("tf_op")
        sizes = _sums(codes, _sizes(live, "allocation_bytes"), len(sorts)).tolist()
        by_op: dict[str | None, tuple[int, int]] = {}
        for sort, size, count in zip(sorts, sizes, np.bincount(codes).tolist(), strict=True):
            op_name = allocating_op(sort.stats.get("tf_op"))
            earlier_size, earlier_count = by_op.get(op_name, (0, 0))
            by_op[op_name] = (earlier_size + size, earlier_count + count)
        for op_name, (size, count) in by_op.items():
            yield Held(self._name, Holder.OP if op_name else Holder.UNNAMED, op_name, size, count)
        for holder, size in ((Holder.EARLIER, in_use - sum(sizes)), (Holder.RESERVED, reserved)):
            if size:
                yield Held(self._name, holder, None, size, None)


def _requested(events: Events) -> Ints:
    """What was asked for repeats from run to run. What was given depends on the free chunks."""
    requested = _sizes(events, "requested_bytes")
    return np.where(requested > 0, requested, _sizes(events, "allocation_bytes"))


def _sizes(events: Events, stat: str) -> Ints:
    sizes = events.numbers(stat)
    return np.where(_is_size(sizes), sizes, 0)


def _is_size(numbers: Ints) -> Flags:
    return (numbers >= 0) & (numbers < _MOST_BYTES)


def _sums(groups: Ints, sizes: Ints, count: int) -> Ints:
    return np.minimum(np.bincount(groups, sizes, count), _MOST_IN_A_SUM).astype(np.int64)
