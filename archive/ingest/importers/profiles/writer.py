"""Buffers a run's profiles, and writes them in the caller's transaction."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple, fields
from itertools import chain, filterfalse
from operator import attrgetter

import numpy as np

from archive.db.copy import ColumnCopy, Row, copy_columns, like_rows, stored_ids
from archive.db.database import Connection
from archive.db.ids import device_id
from archive.db.tables import profiles as tables
from archive.db.tables.memory import allocator_steps, peak_holders
from archive.db.tables.runs import devices
from archive.formats.captures.split import Split
from archive.formats.run_metadata.lanes import RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints, Lists
from archive.ingest.importers.batch import RowBatch
from archive.ingest.importers.profiles.graphs import GraphReader
from archive.ingest.importers.profiles.older_captures import delete_older_captures
from archive.ingest.importers.profiles.profile import Profile, Timings

# The most rows that wait in memory.
_MAX_PENDING_ROWS = 200_000
# What a profile counts as beside its rows. So small ones, too, are committed about once a second.
_ROWS_PER_PROFILE = 128
# Small profiles are packed together, until they have this many rows.
_ROWS_PER_WRITE = 4096

_NO_SPLIT = (None,) * len(fields(Split))
# The columns of node_stats that may be UNKNOWN, and where Timings has them.
_TIME_COLUMNS = {
    "start_ns": "times.start",
    "duration_ns": "times.duration",
    "nested_ns": "nested_ns",
    "compute_start_ns": "times.compute_start",
    "compute_end_ns": "times.compute_end",
    "scheduled_ns": "times.scheduled",
}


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
        self._profile_count = 0
        self._capture_files: set[int] = set()

    @property
    def is_full(self) -> bool:
        rows = self._batch.row_count + self._timing_rows
        return rows + self._profile_count * _ROWS_PER_PROFILE > _MAX_PENDING_ROWS

    def flush(self) -> Counter[str]:
        """Writes in the open transaction, under the run's lock. Returns what to add to totals."""
        if not self._timings:
            return Counter()
        replaced: Counter[str] = Counter()
        if self._capture_files:
            replaced = delete_older_captures(self._connection, self._run_id, self._capture_files)
            self._capture_files.clear()
        stored = stored_ids(self._connection, tables.profiles, self._run_id, self._timings)
        with self._copying() as copy:
            counts = self._send_timings(copy, skipping=stored)
        self._flush_batch()
        counts.subtract(replaced)
        return counts

    def stream(self, profiles: Iterator[Profile]) -> Counter[str]:
        """Adds and flushes profiles that the run lacks. The server takes in one profile's timings
        while the next is decoded, so the iterator must leave the connection alone."""
        counts: Counter[str] = Counter()
        for first in profiles:
            with self._copying() as copy:
                for profile in chain([first], profiles):
                    self.add(profile)
                    if self._timing_rows >= _ROWS_PER_WRITE:
                        counts += self._send_timings(copy)
                    if self.is_full:
                        break
                counts += self._send_timings(copy)
            self._flush_batch()
        return counts

    def _copying(self) -> AbstractContextManager[ColumnCopy]:
        return copy_columns(
            self._connection, tables.node_stats, run_id=self._run_id, in_background=True
        )

    def _flush_batch(self) -> None:
        self._batch.flush(self._connection, self._run_id)
        self._profile_count = 0

    def _send_timings(self, copy: ColumnCopy, skipping: Container[int] = ()) -> Counter[str]:
        new = {key: timings for key, timings in self._timings.items() if key not in skipping}
        group, rows = {}, 0
        for profile_id, timings in new.items():
            group[profile_id] = timings
            if (rows := rows + len(timings.nodes)) >= _ROWS_PER_WRITE:
                _copy_timings(copy, self._run_id, group)
                group, rows = {}, 0
        if rows:
            _copy_timings(copy, self._run_id, group)
        self._timings, self._timing_rows = {}, 0
        return Counter(profiles=len(new), node_stats=sum(len(t.nodes) for t in new.values()))

    def add(self, profile: Profile) -> None:
        profile_id, timings = profile.source.profile_id, profile.timings
        if profile_id in self._timings:
            return
        self._timings[profile_id] = timings
        self._timing_rows += len(timings.nodes)
        self._profile_count += 1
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
        if profile.message is not None and profile.message.ListFields():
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
        return _NO_SPLIT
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


def _copy_timings(copy: ColumnCopy, run_id: int, by_profile: Mapping[int, Timings]) -> None:
    profiles = by_profile.values()

    def joined(name: str) -> Ints:
        return np.concatenate(list(map(attrgetter(name), profiles)))

    counts = np.array([len(each.nodes) for each in profiles])
    always = {
        "position": Lists.ranges(np.zeros_like(counts), counts).values,
        "profile_id": np.array(list(by_profile)).repeat(counts),
        "node_id": np.concatenate([each.summaries["node_id"] for each in profiles]),
        "thread_id": joined("thread_ids"),
    }
    times = {column: joined(name) for column, name in _TIME_COLUMNS.items()}
    has_sizes = np.array([each.sizes is not None for each in profiles]).repeat(counts)
    size_ids = np.concatenate(
        [e.sizes.ids if e.sizes else np.zeros(len(e.nodes), np.int64) for e in profiles]
    )
    readings, widths = joined("readings"), joined("reading_counts")
    first_readings = widths.cumsum() - widths
    for rows in like_rows(widths, has_sizes, *(time == UNKNOWN for time in times.values())):
        values = {name: column[rows] for name, column in always.items()}
        values |= {name: time[rows] for name, time in times.items() if time[rows[0]] != UNKNOWN}
        if has_sizes[rows[0]]:
            values["footprint_id"] = size_ids[rows]
        if width := widths[rows[0]]:
            values["readings"] = readings[first_readings[rows, None] + np.arange(width)]
        copy.write(len(rows), {"run_id": run_id, **values})
