"""One profile, decoded and ready to be written, whichever format it came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from archive.formats.lanes import RowKind
from archive.formats.message_columns import Ints
from archive.formats.step_stats import UNKNOWN, Times
from archive.ingest.profiles.nodes import TimedNode, fitting
from archive.store.ids import content_id


@dataclass(frozen=True)
class ProfileSource:
    """Where a message was found."""

    profile_id: int
    file_id: int
    file_name: str
    # The record's position in its file; 0 for a bare file.
    seq: int
    carrier: str
    tag: str | None
    event_step: int | None
    wall_time: float | None


class Thread(NamedTuple):
    lane: str
    thread_id: int
    name: str


@dataclass(frozen=True, slots=True)
class Timings:
    """A profile's timing rows, as columns."""

    nodes: Sequence[TimedNode]
    times: Times
    nested_ns: Ints
    thread_ids: Ints
    readings: Ints
    reading_counts: Ints

    def total_us(self, kind: RowKind) -> float | None:
        """None if no row of the kind has a usable duration."""
        is_kind = np.fromiter([node.kind is kind for node in self.nodes], bool, len(self.nodes))
        counted = is_kind & (self.times.duration >= 0)
        if not counted.any():
            return None
        nested = self.nested_ns[counted]
        own = self.times.duration[counted] - np.where(nested == UNKNOWN, 0, nested)
        return float(own.sum(dtype=np.float64)) / 1000

    def allocated_bytes(self) -> int | None:
        return fitting(sum(filter(None, map(attrgetter("allocated_bytes"), self.nodes))))

    def op_set_id(self) -> int | None:
        op_ids = set(map(attrgetter("op_id"), self.nodes)) - {None}
        if not op_ids:
            return None
        return content_id("op set", np.sort(np.fromiter(op_ids, "<i8", len(op_ids))).tobytes())


@dataclass(frozen=True, slots=True)
class Profile:
    source: ProfileSource
    timings: Timings
    threads: Sequence[Thread]
    devices: frozenset[str]
    start_ns: int | None
    span_ns: int | None
    has_gpu_trace: bool
    is_capture: bool = False
    host: str | None = None
    session_name: str | None = None
    session_version: int | None = None
    has_memory_trace: bool = False
    peak_bytes: int | None = None
