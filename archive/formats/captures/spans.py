"""Stretches of time, in nanoseconds, and the arithmetic of many at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archive.formats.tfrecord.payloads import Ints

Flags = NDArray[np.bool_]
NOWHERE = -1


class Span(NamedTuple):
    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass(frozen=True, eq=False)
class Spans:
    """Spans as columns. They may overlap, and come in any order."""

    start: Ints
    end: Ints

    @staticmethod
    def listed(spans: list[Span]) -> "Spans":
        return Spans(*np.array(spans, np.int64).reshape(-1, 2).T)

    @staticmethod
    def joined(*parts: "Spans") -> "Spans":
        return Spans(
            np.concatenate([np.zeros(0, np.int64), *(part.start for part in parts)]),
            np.concatenate([np.zeros(0, np.int64), *(part.end for part in parts)]),
        )

    @staticmethod
    def union(*parts: "Spans") -> "Spans":
        """The time that any of them covers, as disjoint spans in order."""
        spans = Spans.joined(*parts)
        spans = spans[spans.length > 0]
        order = spans.start.argsort(kind="stable")
        start, reach = spans.start[order], np.maximum.accumulate(spans.end[order])
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return Spans(start[opens], reach[np.roll(opens, -1)])

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Ints | Flags) -> "Spans":
        return Spans(self.start[rows], self.end[rows])

    @property
    def length(self) -> Ints:
        return self.end - self.start

    def tolist(self) -> list[Span]:
        return list(map(Span, self.start.tolist(), self.end.tolist()))

    def shifted(self, by: Ints) -> "Spans":
        return Spans(self.start + by, self.end + by)

    def extent(self) -> Span | None:
        return Span(int(self.start.min()), int(self.end.max())) if len(self) else None

    def without(self, other: "Spans") -> "Spans":
        """The time that these cover and the others do not, as disjoint spans in order."""
        own, other = Spans.union(self), Spans.union(other)
        edges = np.sort(np.concatenate([own.start, own.end, other.start, other.end]))
        pieces = Spans(edges[:-1], edges[1:])
        return Spans.union(pieces[own.encloses(pieces) & ~other.encloses(pieces)])

    def within(self, other: "Spans") -> "Spans":
        """The time that both cover, as disjoint spans in order."""
        return self.without(self.without(other))

    def time_in(self, windows: "Spans") -> Ints:
        """How much of each window these cover."""
        own = Spans.union(self)
        before, ends = np.append(0, own.length.cumsum()), np.append(0, own.end)

        def covered_until(times: Ints) -> Ints:
            begun = own.start.searchsorted(times)
            covered: Ints = before[begun] - np.where(begun, (ends[begun] - times).clip(0), 0)
            return covered

        return (covered_until(windows.end) - covered_until(windows.start)).clip(0)

    def starts_in(self, windows: "Spans") -> Ints:
        """How many of these start in each window."""
        starts = np.sort(self.start)
        counts: Ints = starts.searchsorted(windows.end) - starts.searchsorted(windows.start)
        return counts.clip(0)

    def holding(self, times: Ints) -> Ints:
        """For each time, the outermost span that holds it, or NOWHERE. Of two, the later."""
        outer = self.outermost()
        if not len(outer):
            return np.full(len(times), NOWHERE)
        place = self.start[outer].searchsorted(times, "right") - 1
        return np.where((place >= 0) & (times <= self.end[outer[place]]), outer[place], NOWHERE)

    def encloses(self, others: "Spans") -> Flags:
        """Tells for each of the others whether one of these encloses it."""
        holder = self.holding(others.start)
        ends_inside: Flags = others.end <= np.append(self.end, 0)[holder]
        return ends_inside & np.not_equal(holder, NOWHERE)

    def outermost(self) -> Ints:
        """The rows that no other encloses, in order of time."""
        order = self._outer_first()
        return order[_reaches_further(self.end[order])]

    def parents(self) -> Ints:
        """For each span, the innermost other that encloses it, or NOWHERE."""
        order = self._outer_first()
        end = self.end[order]
        parent = np.where(_reaches_further(end), NOWHERE, np.arange(len(end)) - 1)
        unsure = np.flatnonzero(parent != NOWHERE)
        # A span that ends too early to be the parent passes the search on to its own candidate.
        while len(unsure := unsure[end[parent[unsure]] < end[unsure]]):
            parent[unsure] = parent[parent[unsure]]
        found = np.empty_like(order)
        found[order] = np.where(parent == NOWHERE, NOWHERE, order[parent])
        return found

    def extents(self, groups: Ints, count: int) -> "Spans":
        """From each group's first start to its last end. An empty group ends before it starts."""
        start, end = np.full(count, 1 << 62), np.zeros(count, np.int64)
        np.minimum.at(start, groups, self.start)
        np.maximum.at(end, groups, self.end)
        return Spans(start, end)

    def offsets_apart(self, threads: Ints, count: int) -> Ints:
        """What to add to each thread's times, so that the threads lie one after another."""
        extents = self.extents(threads, count)
        room = extents.length.clip(0) + 1
        offsets: Ints = room.cumsum() - room - extents.start
        return offsets

    def _outer_first(self) -> Ints:
        return np.lexsort((-self.end, self.start))


def _reaches_further(ends: Ints) -> Flags:
    """Tells which ends are later than all before them."""
    further = np.ones(len(ends), bool)
    further[1:] = ends[1:] > np.maximum.accumulate(ends)[:-1]
    return further


def rows_by_group(groups: Ints, count: int) -> list[Ints]:
    """Lists the rows of each group from 0 to `count`, in their order."""
    order = groups.argsort(kind="stable")
    return np.split(order, groups[order].searchsorted(np.arange(count + 1)))[1:-1]
