"""Decodes the planes of an XSpace: their events, with names looked up and times on one clock."""

from collections.abc import Iterator
from typing import IO, NamedTuple

from archive.formats.limits import MAX_UNFRAMED_BYTES
from archive.formats.protobuf import unframed
from archive.formats.protobuf.messages import XEvent, XLine, XPlane, XSpace, XStat
from archive.formats.protobuf.signatures import begins_like
from archive.formats.text import storable

# Times before 1973 are offsets, or come from a clock that is not Unix time.
EARLIEST_UNIX_NS = 10**17

StatValue = int | float | str | bytes | None


class Span(NamedTuple):
    """A stretch of time, in nanoseconds."""

    start: int
    end: int


class Plane:
    def __init__(self, plane: XPlane, origin_ns: int = 0) -> None:
        self.name = storable(plane.name)
        self.lines = plane.lines
        self._plane = plane
        self._origin_ns = origin_ns
        self._event_names = {key: storable(m.name) for key, m in plane.event_metadata.items()}
        self._stat_names = {key: storable(m.name) for key, m in plane.stat_metadata.items()}
        self.known_stats = frozenset(self._stat_names.values())

    def events(self, line: XLine) -> Iterator[tuple[str, Span, XEvent]]:
        """Yields a line's events, but not aggregates, which have no time of their own."""
        base = line.timestamp_ns
        if base < EARLIEST_UNIX_NS:
            base += self._origin_ns
        for event in line.events:
            if not event.HasField("num_occurrences"):
                start = base + event.offset_ps // 1000
                span = Span(start, start + event.duration_ps // 1000)
                yield self._event_names.get(event.metadata_id, ""), span, event

    def stat(self, holder: XEvent | XPlane, name: str) -> StatValue:
        if name in self.known_stats:
            for stat in holder.stats:
                if self._stat_names.get(stat.metadata_id) == name:
                    return self._value(stat)
        return None

    def all_stats(self, event: XEvent) -> dict[str | None, StatValue]:
        """Merges the event's own stats over those that all events of its name share."""
        shared = self._plane.event_metadata.get(event.metadata_id)
        stats = [*(shared.stats if shared else ()), *event.stats]
        return {self._stat_names.get(stat.metadata_id): self._value(stat) for stat in stats}

    def _value(self, stat: XStat) -> StatValue:
        field = stat.WhichOneof("value")
        if field == "ref_value":
            return self._stat_names.get(stat.ref_value)
        if field == "str_value":
            return storable(stat.str_value)
        return getattr(stat, field) if field else None


def looks_like_xspace(head: bytes, size: int) -> bool:
    return begins_like(XSpace, unframed.plain_head(head[:size]))


def read_xspace(stream: IO[bytes], size: int) -> XSpace | None:
    """Reads a capture; None for another kind of file. Raises as `read_run_metadata` does."""
    if not looks_like_xspace(unframed.read_head(stream, size), size):
        return None
    with unframed.within_resources():
        return unframed.parse_binary(XSpace, unframed.read_plain(stream, size, MAX_UNFRAMED_BYTES))


def read_planes(space: XSpace) -> list[Plane]:
    origin_ns = _recorded_start_ns(space) or 0
    return [Plane(plane, origin_ns) for plane in space.planes]


def capture_start(space: XSpace) -> float | None:
    """Finds when profiling began, in Unix seconds. Older versions put Unix times on the lines."""
    line_starts = (line.timestamp_ns for plane in space.planes for line in plane.lines)
    start = _recorded_start_ns(space) or min(
        (start for start in line_starts if start >= EARLIEST_UNIX_NS), default=None
    )
    return None if start is None else start / 1e9


def _recorded_start_ns(space: XSpace) -> int | None:
    for plane in space.planes:
        if plane.name == b"Task Environment":
            start = Plane(plane).stat(plane, "profile_start_time")
            if isinstance(start, int) and EARLIEST_UNIX_NS <= start < 1 << 63:
                return start
    return None
