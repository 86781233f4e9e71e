"""Buffers a run's profiles, and writes them in the caller's transaction."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import astuple, fields
from itertools import filterfalse
from operator import attrgetter

import numpy as np

from archive.db.copy import ColumnCopy, Row, copy_columns, like_rows
from archive.db.database import Connection
from archive.db.ids import device_id
from archive.db.tables import profiles as tables
from archive.db.tables.memory import allocator_steps, peak_holders
from archive.db.tables.runs import devices
from archive.formats.captures.split import Split
from archive.formats.run_metadata.lanes import RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints
from archive.ingest.importers.batch import RowBatch, stored_ids
from archive.ingest.importers.profiles.graphs import GraphReader
from archive.ingest.importers.profiles.older_captures import delete_older_captures
from archive.ingest.importers.profiles.profile import Profile, Timings

# The most rows that wait in memory.
_MAX_PENDING_ROWS = 200_000


class ProfileWriter:
    """Buffers profiles and writes those that the run lacks.

    It remembers what it has written, so throw it away if a transaction fails.
    """

    def __init__(self, connection: Connection, run_id: int) -> None:
        self._connection = connection
        self._run_id = run_id
        self._graphs = GraphReader()
        self._batch = RowBatch()
        self._timings: dict[int, Timings] = {}
        self._timing_rows = 0
        self._capture_files: set[int] = set()

    @property
    def is_full(self) -> bool:
        return self._batch.row_count + self._timing_rows > _MAX_PENDING_ROWS

    def flush(self) -> Counter[str]:
        """Writes in the open transaction, under the run's lock. Returns what to add to totals."""
        if not self._timings:
            return Counter()
        replaced: Counter[str] = Counter()
        if self._capture_files:
            replaced = delete_older_captures(self._connection, self._run_id, self._capture_files)
            self._capture_files.clear()
        stored = stored_ids(self._connection, tables.profiles, self._run_id, self._timings)
        with copy_columns(self._connection, tables.node_stats) as copy:
            counts = self._send_timings(copy, skipping=stored)
        self._batch.flush(self._connection, self._run_id)
        counts.subtract(replaced)
        return counts

    def stream(self, profiles: Iterator[Profile]) -> Counter[str]:
        """Adds and flushes profiles that the run lacks. The server takes in one profile's timings
        while the next is decoded, so the iterator must leave the connection alone."""
        counts: Counter[str] = Counter()
        is_full = True
        while is_full:
            is_full = False
            with copy_columns(self._connection, tables.node_stats) as copy:
                for profile in profiles:
                    self.add(profile)
                    counts += self._send_timings(copy)
                    if is_full := self.is_full:
                        break
            self._batch.flush(self._connection, self._run_id)
        return counts

    def _send_timings(self, copy: ColumnCopy, skipping: Container[int] = ()) -> Counter[str]:
        new = {key: timings for key, timings in self._timings.items() if key not in skipping}
        for profile_id, timings in new.items():
            _copy_timings(copy, self._run_id, profile_id, timings)
        self._timings, self._timing_rows = {}, 0
        return Counter(profiles=len(new), node_stats=sum(len(t.nodes) for t in new.values()))

    def add(self, profile: Profile) -> None:
        profile_id, timings = profile.source.profile_id, profile.timings
        if profile_id in self._timings:
            return
        self._timings[profile_id] = timings
        self._timing_rows += len(timings.nodes)
        self._batch.add(tables.profiles, profile_id, [_profile_row(profile)])
        self._batch.add_numbered(tables.profile_threads, profile_id, profile.threads)
        for name in profile.devices:
            self._batch.add(devices, device_id(name), [(name,)])
        for node in filterfalse(attrgetter("is_buffered"), timings.nodes):
            node.add_to(self._batch)
        for sizes in timings.sizes.distinct if timings.sizes else ():
            if not sizes.is_buffered:
                sizes.add_to(self._batch)
        if profile.gaps is not None:
            self._capture_files.add(profile.source.file_id)
            self._batch.add(tables.captures, profile.source.file_id, [astuple(profile.gaps)])
        if profile.memory is not None:
            self._batch.add_numbered(allocator_steps, profile_id, profile.memory.usage)
            self._batch.add_numbered(peak_holders, profile_id, profile.memory.held)
        if profile.message is not None:
            self._graphs.add(profile.message, profile_id, self._batch)


def _profile_row(profile: Profile) -> Row:
    source, timings = profile.source, profile.timings
    gpu_us: Sequence[float | None] = (None, None)
    if profile.has_gpu_trace:
        gpu_us = [timings.total_us(kind) or 0.0 for kind in (RowKind.KERNEL, RowKind.COPY)]
    return (
        source.file_id,
        storable(source.file_name),
        source.seq,
        str(source.carrier),
        profile.gaps is not None,
        None if source.tag is None else storable(source.tag),
        source.event_step,
        source.wall_time,
        profile.host,
        profile.session_name,
        profile.session_version,
        len(timings.nodes),
        timings.op_set_id(),
        timings.footprint_set_id(),
        profile.start_ns,
        _microseconds(profile.span_ns),
        timings.total_us(RowKind.HOST),
        *gpu_us,
        profile.allocated_bytes,
        profile.peak_bytes,
        *(None, None, None),  # The analysis derives the step, the position and the role.
        profile.phase and profile.phase.value,
        _microseconds(profile.period_ns),
        *_split_columns(profile),
    )


def _split_columns(profile: Profile) -> Row:
    if (split := profile.split) is None:
        return (None,) * len(fields(Split))
    is_device_missing = profile.gaps is not None and profile.gaps.lacks_device_trace
    return (
        split.input / 1000,
        split.compute / 1000,
        None if is_device_missing else split.transfer / 1000,
        split.between / 1000 if profile.period_ns or split.between else None,
        split.traces,
        split.tracing / 1000,
        split.eager_ops,
        split.eager / 1000,
        split.input_stage,
        split.input_stage_time / 1000 if split.input_stage else None,
    )


def _microseconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else nanoseconds / 1000


def _copy_timings(copy: ColumnCopy, run_id: int, profile_id: int, timings: Timings) -> None:
    if not timings.nodes:
        return
    times = {
        "start_ns": timings.times.start,
        "duration_ns": timings.times.duration,
        "nested_ns": timings.nested_ns,
        "compute_start_ns": timings.times.compute_start,
        "compute_end_ns": timings.times.compute_end,
        "scheduled_ns": timings.times.scheduled,
    }
    node_ids = timings.summaries["node_id"]
    first_readings = timings.reading_counts.cumsum() - timings.reading_counts
    for rows in like_rows(timings.reading_counts, *(time == UNKNOWN for time in times.values())):
        values: dict[str, Ints | int] = {
            "run_id": run_id,
            "position": rows,
            "profile_id": profile_id,
            "node_id": node_ids[rows],
            "thread_id": timings.thread_ids[rows],
        }
        values |= {name: time[rows] for name, time in times.items() if time[rows[0]] != UNKNOWN}
        if timings.sizes:
            values["footprint_id"] = timings.sizes.ids[rows]
        if width := timings.reading_counts[rows[0]]:
            values["readings"] = timings.readings[first_readings[rows, None] + np.arange(width)]
        copy.write(len(rows), values)
