"""One profile, decoded and ready to be written, whichever format it came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from archive.db.ids import content_id
from archive.files.listing import InputFile
from archive.formats.captures.gaps import Gaps
from archive.formats.captures.memory import StepMemory
from archive.formats.captures.phases import Phase
from archive.formats.captures.split import Split
from archive.formats.protobuf.messages import RunMetadata
from archive.formats.run_metadata.lanes import RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN, Times
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints
from archive.ingest.importers.profiles.nodes import (
    COUNTED_KINDS,
    KIND_NUMBERS,
    NODE_SUMMARY,
    TimedNode,
)
from archive.ingest.importers.profiles.sizes import ProfileSizes
from archive.ingest.writer import FileKey

_IS_COUNTED = np.array([kind in COUNTED_KINDS for kind in KIND_NUMBERS])


@dataclass(frozen=True)
class ProfileSource:
    """Where a message was found."""

    profile_id: int
    file_id: int
    file_name: str
    # The record's position in its file; 0 for a bare file.
    seq: int
    carrier: str
    tag: str | None = None
    event_step: int | None = None
    wall_time: float | None = None

    @classmethod
    def of_file(cls, key: FileKey, file: InputFile) -> Self:
        """The source of a file that is one message."""
        profile_id = content_id("profile", key.file_id)
        return cls(profile_id, key.file_id, storable(file.name), 0, key.kind)


class Thread(NamedTuple):
    lane: str
    thread_id: int
    name: str


@dataclass(frozen=True)
class Timings:
    """A profile's timing rows, as columns."""

    nodes: Sequence[TimedNode]
    times: Times
    nested_ns: Ints
    thread_ids: Ints
    readings: Ints
    reading_counts: Ints
    sizes: ProfileSizes | None = None

    @cached_property
    def summaries(self) -> NDArray[np.void]:
        return np.frombuffer(b"".join(map(attrgetter("summary"), self.nodes)), NODE_SUMMARY)

    def total_us(self, kind: RowKind) -> float | None:
        """Sums the rows of one kind. None if none of them has a usable duration."""
        counted = (self.summaries["kind"] == KIND_NUMBERS[kind]) & (self.times.duration >= 0)
        if not counted.any():
            return None
        nested = self.nested_ns[counted]
        own = self.times.duration[counted] - np.where(nested == UNKNOWN, 0, nested)
        return float(own.sum(dtype=np.float64)) / 1000

    def allocated_bytes(self) -> int | None:
        on_host = self.summaries["kind"] == KIND_NUMBERS[RowKind.HOST]
        return self.sizes.allocated_bytes(on_host) if self.sizes else None

    def footprint_set_id(self) -> int | None:
        if not self.sizes:
            return None
        # Both ids are hashes, so this sum, which wraps round, is one that ignores the rows' order.
        return int(((self.summaries["node_id"] | 1) * (self.sizes.ids | 1)).sum())

    def op_set_id(self) -> int | None:
        op_ids = self.summaries["op_id"][_IS_COUNTED[self.summaries["kind"]]]
        if not len(op_ids):
            return None
        op_ids.sort()
        later = op_ids[1:][op_ids[1:] != op_ids[:-1]]
        return content_id("op set", op_ids[:1].tobytes() + later.tobytes())


@dataclass(frozen=True, slots=True)
class Profile:
    source: ProfileSource
    timings: Timings
    threads: Sequence[Thread]
    devices: frozenset[str]
    start_ns: int | None
    span_ns: int | None
    has_gpu_trace: bool
    host: str | None = None
    session_name: str | None = None
    session_version: int | None = None
    allocated_bytes: int | None = None
    peak_bytes: int | None = None
    # Holds the graphs and the costs.
    message: RunMetadata | None = None
    phase: Phase | None = None
    period_ns: int | None = None
    split: Split | None = None
    # What the whole file lacks. Only a capture has it.
    gaps: Gaps | None = None
    memory: StepMemory | None = None
