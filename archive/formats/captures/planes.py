"""Decodes the planes of an XSpace: their events, with names looked up and times on one clock."""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from archive.formats import limits
from archive.formats.captures.event_columns import ValueField, decode_events, normalise_events
from archive.formats.captures.spans import Flags, Spans
from archive.formats.protobuf import unframed
from archive.formats.protobuf.messages import (
    XEventMetadata,
    XPlaneOutline,
    XSpace,
    XSpaceOutline,
    XStat,
)
from archive.formats.protobuf.signatures import begins_like
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints

# Times before 1973 are offsets, or come from a clock that is not Unix time.
EARLIEST_UNIX_NS = 10**17
# No clock is past 2116, and sums of times below that cannot overflow.
_LATEST_UNIX_NS = 1 << 62
_INTEGER = re.compile(r"-?[0-9]{1,18}")

StatValue = int | float | str | bytes | None


class Line(NamedTuple):
    """A thread, a stream, or a view that the profiler derived from those."""

    id: int
    name: str


class Sort(NamedTuple):
    """What a group of like events has in common."""

    name: str
    name_id: int
    line: Line
    stats: dict[str, StatValue]


class Plane:
    """A host or a device. `names` and `metadata` are indexed by the events' `name_id`."""

    def __init__(self, plane: XPlaneOutline, origin_ns: int = 0) -> None:
        self.name = storable(plane.name)
        self.lines = [Line(x.id, storable(x.display_name or x.name)) for x in plane.lines]
        self._stat_names = {key: storable(m.name) for key, m in plane.stat_metadata.items()}
        self.stats = self._by_name(plane.stats)

        columns = decode_events(plane.lines)
        self._strings = columns.strings
        self._stat_columns = defaultdict(list)
        for key, column in columns.stats.items():
            self._stat_columns[self._stat_names.get(key)].append(column)

        # Any part of a message keeps all of it in memory, and a copy does not.
        known = XPlaneOutline(event_metadata=plane.event_metadata).event_metadata
        keys = np.union1d(np.array(list(known), np.int64), np.unique(columns.metadata_ids))
        self.metadata = [known.get(key, XEventMetadata()) for key in keys.tolist()]
        self.names = [storable(metadata.name) for metadata in self.metadata]

        counts = np.array([len(line.events) for line in plane.lines], np.int64)
        bases = np.array([_on_clock(x.timestamp_ns, origin_ns) for x in plane.lines], np.int64)
        lines = np.arange(len(counts), dtype=np.int32).repeat(counts)
        start = np.add(columns.offsets_ns, bases[lines], out=columns.offsets_ns)
        end = np.add(columns.durations_ns, start, out=columns.durations_ns)
        name_ids = keys.searchsorted(columns.metadata_ids).astype(np.int32)
        positions = np.arange(len(lines), dtype=np.int32)
        self._columns: tuple[NDArray[Any], ...] = (positions, start, end, name_ids, lines)
        if columns.is_aggregate.any():  # Those have no time of their own.
            self._columns = tuple(column[~columns.is_aggregate] for column in self._columns)

    @property
    def events(self) -> "Events":
        return Events(self, *self._columns)

    def shared_stats(self, name_id: int) -> dict[str, StatValue]:
        """The stats that all events of one name have."""
        return self._by_name(self.metadata[name_id].stats)

    def look_up(self, stat: str, positions: Ints) -> tuple[NDArray[np.uint8], Ints]:
        """Gives the field and the undecoded value of a stat, for the events at these positions."""
        fields, values = np.zeros(len(positions), np.uint8), np.zeros(len(positions), np.int64)
        for column in self._stat_columns.get(stat, ()):
            rows = column.events.searchsorted(positions, "right") - 1
            found = column.events[rows] == positions
            fields[found], values[found] = column.fields[rows[found]], column.values[rows[found]]
        return fields, values

    def decode(self, field: int, value: int) -> StatValue:
        match field:
            case ValueField.DOUBLE:
                return float(*struct.unpack("<d", struct.pack("<q", value)))
            case ValueField.UNSIGNED:
                return value % (1 << 64)
            case ValueField.SIGNED:
                return value
            case ValueField.TEXT:
                return storable(self._strings[value])
            case ValueField.BYTES:
                return self._strings[value]
            case ValueField.REFERENCE:
                return self._stat_names.get(value)
        return None

    def _by_name(self, stats: Iterable[XStat]) -> dict[str, StatValue]:
        return {self._stat_names.get(stat.metadata_id, ""): self._value(stat) for stat in stats}

    def _value(self, stat: XStat) -> StatValue:
        field = stat.WhichOneof("value")
        if field == "ref_value":
            return self._stat_names.get(stat.ref_value)
        if field == "str_value":
            return storable(stat.str_value)
        return getattr(stat, field) if field else None


@dataclass(frozen=True, eq=False)
class Events:
    """Some of a plane's events, as columns. `line` is an index in the plane's lines."""

    plane: Plane
    position: Ints
    start: Ints
    end: Ints
    name_id: Ints
    line: Ints

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: Ints | Flags) -> "Events":
        columns = (self.position, self.start, self.end, self.name_id, self.line)
        return Events(self.plane, *(column[rows] for column in columns))

    @property
    def spans(self) -> Spans:
        return Spans(self.start, self.end)

    @property
    def names(self) -> list[str]:
        return [self.plane.names[name_id] for name_id in self.name_id.tolist()]

    def named(self, is_wanted: Callable[[str], object]) -> "Events":
        return self[np.array([bool(is_wanted(n)) for n in self.plane.names], bool)[self.name_id]]

    def on_lines(self, is_wanted: Callable[[Line], object]) -> "Events":
        return self[np.array([bool(is_wanted(x)) for x in self.plane.lines], bool)[self.line]]

    def has(self, stat: str) -> Flags:
        return self.plane.look_up(stat, self.position)[0].astype(bool)

    def numbers(self, stat: str) -> Ints:
        """Reads a stat that is an integer, or spelt as one; UNKNOWN where it is not."""
        fields, values = self.plane.look_up(stat, self.position)
        numbers = np.where(
            (fields == ValueField.UNSIGNED) | (fields == ValueField.SIGNED), values, UNKNOWN
        )
        if (is_text := (fields == ValueField.TEXT) | (fields == ValueField.REFERENCE)).any():
            codes, sorts = self[is_text].distinct(stat)
            texts = [str(sort.stats.get(stat)) for sort in sorts]
            spelt = [int(text) if _INTEGER.fullmatch(text) else UNKNOWN for text in texts]
            numbers[is_text] = np.array(spelt, np.int64)[codes]
        return numbers

    def distinct(self, *stats: str) -> tuple[Ints, list[Sort]]:
        """Groups the events by line, name and these stats. Gives each event's group, and those."""
        plane = self.plane
        keys = self.line.astype(np.int64) * len(plane.names) + self.name_id
        for stat in stats:
            fields, values = plane.look_up(stat, self.position)
            if fields.any():
                keys = (_ranks(keys) * len(self) + _ranks(values)) * 8 + fields.astype(np.int64)
        _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
        examples = self[firsts]
        sorts = [
            Sort(plane.names[name_id], name_id, plane.lines[line], plane.shared_stats(name_id))
            for name_id, line in zip(examples.name_id.tolist(), examples.line.tolist(), strict=True)
        ]
        for stat in stats:
            fields, values = plane.look_up(stat, examples.position)
            for row in np.flatnonzero(fields).tolist():
                sorts[row].stats[stat] = plane.decode(int(fields[row]), int(values[row]))
        return codes, sorts


def _ranks(values: Ints) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def _on_clock(timestamp_ns: int, origin_ns: int) -> int:
    if 0 <= timestamp_ns < EARLIEST_UNIX_NS:
        return timestamp_ns + origin_ns
    return timestamp_ns if _is_unix_time(timestamp_ns) else origin_ns


def _is_unix_time(time_ns: int) -> bool:
    return EARLIEST_UNIX_NS <= time_ns < _LATEST_UNIX_NS


def looks_like_xspace(head: bytes, size: int) -> bool:
    return begins_like(XSpace, unframed.plain_head(head[:size]))


def read_xspace(stream: IO[bytes], size: int) -> XSpaceOutline | None:
    """Reads a capture; None for another kind of file. Raises as `read_run_metadata` does.

    Its events stay serialised, since parsed they would take six times the room.
    """
    if not looks_like_xspace(unframed.read_head(stream, size), size):
        return None
    with unframed.within_resources():
        content = unframed.read_plain(stream, size, limits.MAX_UNFRAMED_BYTES)
        space = unframed.parse_binary(XSpaceOutline, content)
        limits.check_count("planes", len(space.planes), limits.MAX_CAPTURE_LINES)
        line_count = sum(len(plane.lines) for plane in space.planes)
        limits.check_count("threads and streams", line_count, limits.MAX_CAPTURE_LINES)
        lines = [line for plane in space.planes for line in plane.lines]
        limits.check_count("events", sum(len(x.events) for x in lines), limits.MAX_CAPTURE_EVENTS)
        for line in lines:
            normalise_events(line)
        return space


def read_planes(space: XSpaceOutline) -> list[Plane]:
    origin_ns = _recorded_start_ns(space) or 0
    return [Plane(plane, origin_ns) for plane in space.planes]


def capture_span(space: XSpaceOutline) -> tuple[float, float] | None:
    """Finds when profiling began and ended, in Unix seconds. None if the capture has no clock.

    Older versions put Unix times on the lines, and give no end.
    """
    line_starts = (line.timestamp_ns for plane in space.planes for line in plane.lines)
    start = _recorded_start_ns(space) or min(filter(_is_unix_time, line_starts), default=None)
    if start is None:
        return None
    return start / 1e9, max(start, _recorded_ns(space, "profile_stop_time") or 0) / 1e9


def _recorded_start_ns(space: XSpaceOutline) -> int | None:
    return _recorded_ns(space, "profile_start_time")


def _recorded_ns(space: XSpaceOutline, stat: str) -> int | None:
    for plane in space.planes:
        if plane.name == b"Task Environment":
            time = Plane(plane).stats.get(stat)
            if isinstance(time, int) and _is_unix_time(time):
                return time
    return None
