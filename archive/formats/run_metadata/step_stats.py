"""Splits the rows of a StepStats into what repeats on every step and what does not.

Touching each field of each node from Python is what makes reading them slow. Here only the
numbers that change are read, a column at a time, and the rest of a row becomes two look-up keys:
one for the node, and one for its sizes. Protobuf parses the first row with each key, and rewrites
rows that are encoded unusually.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from archive.formats.errors import FormatError
from archive.formats.protobuf.message_columns import MessageColumns, Octets, UnusualEncodingError
from archive.formats.protobuf.messages import NodeExecStats, RunMetadata, StepStats, message_class
from archive.formats.run_metadata.bare import parse_whole
from archive.formats.tfrecord.payloads import Ints

# Stands for NULL in a column of times.
UNKNOWN = np.iinfo(np.int64).min
_MAX_MICROS = np.iinfo(np.int64).max // 1000

READINGS_PER_ALLOCATOR = 2
READINGS_PER_BUFFER = 3

_LABEL_SIZES = re.compile(r"(?:\[[^\]]*MB\] )*")

_RunMetadataOutline = message_class("RunMetadataOutline")
_StepStatsOutline = message_class("StepStatsOutline")


@dataclass(frozen=True, slots=True)
class Times:
    """The rows' times, in nanoseconds. The compute times count from the start."""

    start: Ints
    duration: Ints
    compute_start: Ints
    compute_end: Ints
    scheduled: Ints


@dataclass(frozen=True, slots=True)
class AllocatorUse:
    """An entry for each node and allocator, and one for each of their allocation records."""

    nodes: Ints
    peak_bytes: Ints
    bytes_in_use: Ints
    record_entries: Ints
    record_micros: Ints
    record_bytes: Ints


@dataclass(frozen=True, slots=True)
class NodeColumns:
    # Equal for rows with the same name, and the same label after its sizes.
    node_keys: list[bytes]
    # Equal for rows that differ only in those, and in times, thread and readings.
    footprint_keys: list[bytes]
    times: Times
    thread_ids: Ints
    allocators: AllocatorUse
    # Node after node: each allocator's live bytes and bytes in use, each allocation record's time,
    # then each output's and referenced tensor's allocation id, single reference flag and address.
    readings: Ints
    reading_counts: Ints


@dataclass(frozen=True, slots=True)
class DeviceRows:
    name: str
    thread_names: Mapping[int, str]
    # For `parse_row`.
    rows: list[bytes]


@dataclass(frozen=True, slots=True)
class TracedStep:
    devices: list[DeviceRows]
    # Of all the devices' rows, in order.
    columns: NodeColumns
    # The message without its step stats.
    rest: RunMetadata


def read_traced_steps(messages: Sequence[bytes]) -> list[TracedStep | FormatError]:
    """Reads each RunMetadata, or says why not. Only `parse_row` checks what is in the keys.

    Their rows are read together, since NumPy takes as long for six rows as for six hundred.
    """
    try:
        return _read_together(messages, rewriting=False)
    except UnusualEncodingError:
        return _read_together(messages, rewriting=True)


def parse_row(row: bytes) -> NodeExecStats:
    """Words damage as rewriting does, so that a report does not depend on the row's neighbours."""
    try:
        return parse_whole(NodeExecStats, row)
    except FormatError:
        raise FormatError("the binary StepStats is damaged") from None


def split_label(label: str) -> tuple[str, str]:
    """Splits a label into its leading sizes, such as `[cpu 0.4MB 0.4MB] `, and the rest."""
    rest = _LABEL_SIZES.sub("", label, count=1)
    return label.removesuffix(rest), rest


def _rewritten(outline: Any) -> Any:
    """Encodes it as protobuf does, without the fields that a newer TensorFlow has added."""
    stats = parse_whole(StepStats, outline.SerializeToString())
    stats.DiscardUnknownFields()
    return _StepStatsOutline.FromString(stats.SerializeToString())


def _read_together(messages: Sequence[bytes], *, rewriting: bool) -> list[TracedStep | FormatError]:
    opened: list[tuple[list[DeviceRows], RunMetadata] | FormatError] = []
    rows: list[bytes] = []
    bounds = [0]
    for serialised in messages:
        try:
            devices, rest = _take_apart(serialised, rewriting=rewriting)
        except FormatError as error:
            opened.append(error)
            continue
        opened.append((devices, rest))
        for device in devices:
            rows += device.rows
        bounds.append(len(rows))
    columns = _divided(_read_nodes(rows), bounds)
    return [
        each if isinstance(each, FormatError) else TracedStep(each[0], next(columns), each[1])
        for each in opened
    ]


def _take_apart(serialised: bytes, *, rewriting: bool) -> tuple[list[DeviceRows], RunMetadata]:
    """Gives the devices' rows, and the rest of the message."""
    outline = parse_whole(_RunMetadataOutline, serialised)
    stats = _rewritten(outline.step_stats) if rewriting else outline.step_stats
    devices = [
        DeviceRows(device.device, dict(device.thread_names), device.node_stats[:])
        for device in stats.dev_stats
    ]
    outline.ClearField("step_stats")
    return devices, parse_whole(RunMetadata, outline.SerializeToString())


def _divided(columns: NodeColumns, bounds: Sequence[int]) -> Iterator[NodeColumns]:
    """Gives the columns of the rows between each two bounds."""
    times, use = columns.times, columns.allocators
    entry_bounds = use.nodes.searchsorted(bounds)
    record_bounds = use.record_entries.searchsorted(entry_bounds)
    reading_bounds = np.append(0, columns.reading_counts.cumsum())[bounds]
    edges = (bounds, entry_bounds.tolist(), record_bounds.tolist(), reading_bounds.tolist())
    for rows, entries, records, readings in zip(
        *(starmap(slice, pairwise(each)) for each in edges), strict=True
    ):
        yield NodeColumns(
            columns.node_keys[rows],
            columns.footprint_keys[rows],
            Times(*(getattr(times, name)[rows] for name in Times.__slots__)),
            columns.thread_ids[rows],
            AllocatorUse(
                use.nodes[entries] - rows.start,
                use.peak_bytes[entries],
                use.bytes_in_use[entries],
                use.record_entries[records] - entries.start,
                use.record_micros[records],
                use.record_bytes[records],
            ),
            columns.readings[readings],
            columns.reading_counts[rows],
        )


def _read_nodes(rows: Sequence[bytes]) -> NodeColumns:
    """Reads NodeExecStats rows by the field numbers of protos/run_metadata.proto."""
    nodes = MessageColumns.of(rows)
    nodes.set_aside(1)
    with nodes.cutting():
        micros = [nodes.numbers(number) for number in (2, 3, 4, 5)]
    allocators, live_bytes = _read_allocators(nodes.messages(6))
    output_nodes, output_buffers = _read_outputs(nodes.messages(7))
    nodes.set_tail_aside(8, _after_sizes)
    with nodes.cutting():
        micros.append(nodes.numbers(9))
        thread_ids = nodes.numbers(10) & 0xFFFF_FFFF
    referenced = nodes.messages(11)
    referenced_buffers = _read_buffers(referenced)
    nodes.skip(12)
    with nodes.cutting():
        nanos = [nodes.numbers(number) for number in (13, 14, 15, 16, 17)]
    nodes.finish()
    start, compute_start, compute_end, duration, scheduled = map(_finest, nanos, micros)
    scheduled[scheduled == 0] = UNKNOWN

    groups = [
        (allocators.nodes, np.column_stack([live_bytes, allocators.bytes_in_use])),
        (allocators.nodes[allocators.record_entries], allocators.record_micros[:, None]),
        (output_nodes, output_buffers),
        (referenced.owners, referenced_buffers),
    ]
    owners = np.concatenate([rows.repeat(values.shape[1]) for rows, values in groups])
    readings = np.concatenate([values.ravel() for _, values in groups])
    return NodeColumns(
        nodes.asides(),
        nodes.remainders(),
        Times(start, duration, compute_start, compute_end, scheduled),
        thread_ids,
        allocators,
        readings[owners.argsort(kind="stable")],
        np.bincount(owners, minlength=len(nodes)),
    )


def _after_sizes(octets: Octets, starts: Ints, ends: Ints) -> Ints:
    """Finds where `split_label` would split each label. No field has `[` for its key."""
    places = starts.copy()
    (rows,) = (octets[starts] == ord("[")).nonzero()
    if not len(rows):
        return places
    closers = np.append((octets == ord("]")).nonzero()[0], len(octets) - len("] "))
    while len(rows):
        after = closers[closers.searchsorted(places[rows])] + len("] ")
        is_size = (octets[places[rows]] == ord("[")) & (after <= ends[rows])
        for back, byte in enumerate(reversed(b"MB] "), 1):
            is_size &= octets[after - back] == byte
        rows = rows[is_size]
        places[rows] = after[is_size]
    return places


def _finest(nanos: Ints, micros: Ints) -> Ints:
    if nanos.all():
        return nanos
    fits = (micros >= -_MAX_MICROS) & (micros <= _MAX_MICROS)
    return np.where(nanos != 0, nanos, np.where(fits, micros * 1000, UNKNOWN))


def _read_allocators(entries: MessageColumns) -> tuple[AllocatorUse, Ints]:
    entries.skip(1)
    entries.numbers(2)
    peak_bytes = entries.numbers(3)
    with entries.cutting():
        live_bytes, in_use = entries.numbers(4), entries.numbers(5)
    records = entries.messages(6)
    entries.finish()
    with records.cutting():
        micros = records.numbers(1)
    sizes = records.numbers(2)
    records.finish()
    use = AllocatorUse(entries.owners, peak_bytes, in_use, records.owners, micros, sizes)
    return use, live_bytes


def _read_outputs(outputs: MessageColumns) -> tuple[Ints, Ints]:
    outputs.numbers(1)
    tensors = outputs.message(3)
    outputs.finish()
    tensors.numbers(1)
    tensors.skip(2)
    buffers = tensors.message(4)
    tensors.finish()
    return outputs.owners[tensors.owners[buffers.owners]], _read_buffers(buffers)


def _read_buffers(buffers: MessageColumns) -> Ints:
    buffers.numbers(1)
    buffers.numbers(2)
    buffers.skip(3)
    with buffers.cutting():
        allocation_ids, is_single, addresses = (buffers.numbers(number) for number in (4, 5, 6))
    buffers.finish()
    return np.column_stack([allocation_ids, is_single != 0, addresses])
