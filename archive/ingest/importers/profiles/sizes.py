"""The allocations and output sizes of timing rows, which the footprint tables hold.

They are stored apart from the node that they belong to. Like layers have like sizes, so a step with
a new batch size adds few rows, though every one of its timing rows differs from all before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import mul
from typing import Self

import numpy as np
from numpy.typing import NDArray

from archive.db.copy import Row
from archive.db.ids import content_id
from archive.db.tables import profiles as tables
from archive.formats.protobuf.messages import AllocationDescription, NodeExecStats
from archive.formats.run_metadata.attributes import shape_of
from archive.formats.run_metadata.step_stats import (
    READINGS_PER_ALLOCATOR,
    READINGS_PER_BUFFER,
    split_label,
)
from archive.formats.tensors.dtypes import dtype_name
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints
from archive.ingest.importers.batch import RowBatch
from archive.ingest.importers.profiles.nodes import fitting

_NO_STATS = (None,) * 6


@dataclass(slots=True, eq=False)
class NodeSizes:
    """The sizes in one timing row, as rows of the footprint tables without their keys."""

    label_prefix: str | None
    allocated_bytes: int | None
    peak_bytes: int | None
    stats: Row
    allocators: Sequence[Row]
    tensors: Sequence[Row]
    footprint_id: int = field(init=False)
    is_buffered: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        # A capture's rows have nothing else to tell them apart.
        total = (self.allocated_bytes,) if self.peak_bytes is None else ()
        facts = (self.label_prefix, self.stats, self.allocators, self.tensors, *total)
        self.footprint_id = content_id(ascii(facts))

    def add_to(self, batch: RowBatch) -> None:
        self.is_buffered = True
        row = (self.label_prefix, self.allocated_bytes, self.peak_bytes, *self.stats)
        batch.add(tables.footprints, self.footprint_id, [row])
        batch.add_numbered(tables.footprint_allocators, self.footprint_id, self.allocators)
        batch.add_numbered(tables.footprint_tensors, self.footprint_id, self.tensors)


@dataclass(frozen=True)
class ProfileSizes:
    """The sizes of all the timing rows of a profile."""

    distinct: Sequence[NodeSizes]
    # For each row, the index of its own.
    places: Ints

    @classmethod
    def of_allocations(cls, allocated: Ints) -> Self:
        """For rows that have only the bytes that they allocated, or UNKNOWN."""
        distinct, places = np.unique(allocated, return_inverse=True)
        sizes = map(fitting, distinct.tolist())
        return cls([NodeSizes(None, size, None, _NO_STATS, (), ()) for size in sizes], places)

    @cached_property
    def ids(self) -> Ints:
        return np.array([each.footprint_id for each in self.distinct], np.int64)[self.places]

    def allocator_numbers(self) -> Ints:
        """For each row and each allocator that it used, a number that stands for the name."""
        names = [name for each in self.distinct for name, *_ in each.allocators]
        numbers = {name: number for number, name in enumerate(names)}
        sizes = np.array([len(each.allocators) for each in self.distinct], np.int64)
        counts = sizes[self.places]
        shifts = (sizes.cumsum()[self.places] - counts.cumsum()).repeat(counts)
        entries: Ints = np.arange(len(shifts)) + shifts
        return np.array([numbers[name] for name in names], np.int64)[entries]

    def allocated_bytes(self, rows: NDArray[np.bool_]) -> int | None:
        uses = np.bincount(self.places[rows], minlength=len(self.distinct)).tolist()
        sizes = (each.allocated_bytes or 0 for each in self.distinct)
        return fitting(sum(map(mul, sizes, uses)))


def describe_sizes(node: NodeExecStats) -> NodeSizes:
    """Reads a node's sizes. Each row gives its place in the readings, from 1 as in SQL."""
    entries = list(node.memory)
    reading = 1 + READINGS_PER_ALLOCATOR * len(entries)
    allocators = []
    for index, entry in enumerate(entries):
        records = [record.alloc_bytes for record in entry.allocation_records]
        sizes = (entry.total_bytes, entry.peak_bytes, records)
        readings = (1 + READINGS_PER_ALLOCATOR * index, reading)
        allocators.append((storable(entry.allocator_name), *sizes, *readings))
        reading += len(records)

    described: list[tuple[Row, AllocationDescription | None]] = []
    for output in node.output:
        tensor = output.tensor_description
        dtype = dtype_name(tensor.dtype) if tensor.dtype else None
        shape = shape_of(tensor.shape) if dtype or tensor.HasField("shape") else None
        has_buffer = tensor.HasField("allocation_description")
        buffer = tensor.allocation_description if has_buffer else None
        described.append(((output.slot, dtype, shape), buffer))
    described += [((None, None, None), buffer) for buffer in node.referenced_tensor]
    tensors = []
    for facts, buffer in described:
        if buffer is None:
            tensors.append((*facts, None, None, None, None))
        else:
            allocator = storable(buffer.allocator_name) or None
            size = (buffer.requested_bytes, buffer.allocated_bytes or None)
            tensors.append((*facts, allocator, *size, reading))
            reading += READINGS_PER_BUFFER

    label_prefix, _ = split_label(storable(node.timeline_label))
    return NodeSizes(
        label_prefix or None,
        fitting(sum(entry.total_bytes for entry in entries)),
        fitting(max((entry.peak_bytes for entry in entries), default=0)),
        _memory_stats(node),
        allocators,
        tensors,
    )


def _memory_stats(node: NodeExecStats) -> Row:
    if not node.HasField("memory_stats"):
        return _NO_STATS
    stats = node.memory_stats
    return (
        stats.temp_memory_size,
        stats.persistent_memory_size,
        stats.device_temp_memory_size or None,
        stats.device_persistent_memory_size or None,
        list(stats.persistent_tensor_alloc_ids) or None,
        list(stats.device_persistent_tensor_alloc_ids) or None,
    )
