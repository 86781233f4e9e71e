"""Splits the rows of a StepStats into what repeats on every step and what does not.

Touching each field of each node from Python is what makes reading them slow. Here only the
numbers that change are read, a column at a time, and the rest of a node becomes a look-up key.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from archive.formats.message_columns import Ints, MessageColumns
from archive.formats.messages import DeviceStepStats

# Stands for NULL in a column of times.
UNKNOWN = np.iinfo(np.int64).min
_MAX_MICROS = np.iinfo(np.int64).max // 1000

READINGS_PER_ALLOCATOR = 2
READINGS_PER_BUFFER = 3


@dataclass(frozen=True, slots=True)
class Times:
    """In nanoseconds. The compute times count from the start."""

    start: Ints
    duration: Ints
    compute_start: Ints
    compute_end: Ints
    scheduled: Ints


@dataclass(frozen=True, slots=True)
class AllocatorUse:
    """An entry for each node and allocator, and one for each of their allocation records."""

    nodes: Ints
    names: list[bytes]
    peak_bytes: Ints
    bytes_in_use: Ints
    record_entries: Ints
    record_micros: Ints
    record_bytes: Ints


@dataclass(frozen=True, slots=True)
class NodeColumns:
    # Equal for nodes that differ only in times, thread and readings.
    keys: list[bytes]
    times: Times
    thread_ids: Ints
    allocators: AllocatorUse
    # Node after node: each allocator's live bytes and bytes in use, each allocation record's time,
    # then each output's and referenced tensor's allocation id, single reference flag and address.
    readings: Ints
    reading_counts: Ints


def read_node_columns(devices: Sequence[DeviceStepStats]) -> NodeColumns:
    """The numbers below are the field numbers of protos/run_metadata.proto."""
    nodes = MessageColumns.within(devices, 2)
    nodes.skip(1)
    micros = [nodes.numbers(number, cut=True) for number in (2, 3, 4, 5)]
    allocators, live_bytes = _read_allocators(nodes.messages(6))
    output_nodes, output_buffers = _read_outputs(nodes.messages(7))
    nodes.skip(8)
    micros.append(nodes.numbers(9, cut=True))
    thread_ids = nodes.numbers(10, cut=True)
    referenced = nodes.messages(11)
    referenced_buffers = _read_buffers(referenced)
    nodes.skip(12)
    start, compute_start, compute_end, duration, scheduled = (
        _finest(nodes.numbers(number, cut=True), coarse)
        for number, coarse in zip((13, 14, 15, 16, 17), micros, strict=True)
    )
    nodes.finish()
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
        nodes.remainders(),
        Times(start, duration, compute_start, compute_end, scheduled),
        thread_ids,
        allocators,
        readings[owners.argsort(kind="stable")],
        np.bincount(owners, minlength=len(nodes)),
    )


def _finest(nanos: Ints, micros: Ints) -> Ints:
    fits = (micros >= -_MAX_MICROS) & (micros <= _MAX_MICROS)
    return np.where(nanos != 0, nanos, np.where(fits, micros * 1000, UNKNOWN))


def _read_allocators(entries: MessageColumns) -> tuple[AllocatorUse, Ints]:
    names = entries.strings(1)
    entries.numbers(2)
    peak_bytes = entries.numbers(3)
    live_bytes = entries.numbers(4, cut=True)
    in_use = entries.numbers(5, cut=True)
    records = entries.messages(6)
    entries.finish()
    micros, sizes = records.numbers(1, cut=True), records.numbers(2)
    records.finish()
    use = AllocatorUse(entries.owners, names, peak_bytes, in_use, records.owners, micros, sizes)
    return use, live_bytes


def _read_outputs(outputs: MessageColumns) -> tuple[Ints, Ints]:
    outputs.numbers(1)
    tensors = outputs.messages(3)
    outputs.finish()
    tensors.numbers(1)
    tensors.skip(2)
    buffers = tensors.messages(4)
    tensors.finish()
    return outputs.owners[tensors.owners[buffers.owners]], _read_buffers(buffers)


def _read_buffers(buffers: MessageColumns) -> Ints:
    buffers.numbers(1)
    buffers.numbers(2)
    buffers.skip(3)
    readings = np.column_stack([buffers.numbers(number, cut=True) for number in (4, 5, 6)])
    buffers.finish()
    return readings
