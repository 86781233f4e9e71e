"""The part of a timing row that repeats on every step, described once and then looked up."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from archive.formats.attributes import shape_of
from archive.formats.dtypes import dtype_name
from archive.formats.lanes import Lane, RowKind
from archive.formats.messages import AllocationDescription, NodeExecStats
from archive.formats.node_names import is_runtime_node
from archive.formats.step_stats import READINGS_PER_ALLOCATOR, READINGS_PER_BUFFER
from archive.formats.text import storable
from archive.ingest.profiles.batch import RowBatch
from archive.store.ids import content_id, device_id
from archive.store.tables import profiles as tables
from archive.store.tables.ops import ops

PROFILE_GRAPH = "(profile)"

COUNTED_KINDS = (RowKind.HOST, RowKind.KERNEL, RowKind.COPY)
KIND_NUMBERS = {kind: number for number, kind in enumerate(RowKind)}

# What each step needs of a node. Joined, these are columns, with no loop over the nodes in Python.
NODE_SUMMARY = np.dtype([(name, "<i8") for name in ("node_id", "op_id", "allocated_bytes", "kind")])
_pack_summary = struct.Struct("<4q").pack
_device_id = lru_cache(maxsize=256)(device_id)


class Op(NamedTuple):
    """Optimisation can give one name different types in two graphs, and those are two ops."""

    graph: str
    name: str
    type: str | None


class NodeMemory(NamedTuple):
    """Rows of the tables of a timed node, without their keys."""

    allocated_bytes: int | None = None
    peak_bytes: int | None = None
    stats: tuple[Any, ...] = (None,) * 6
    allocators: Sequence[tuple[Any, ...]] = ()
    tensors: Sequence[tuple[Any, ...]] = ()


_NO_MEMORY = NodeMemory()


@dataclass(slots=True, eq=False)
class TimedNode:
    lane: Lane
    kind: RowKind
    op: Op
    name: str
    label: str | None
    memory: NodeMemory = _NO_MEMORY
    node_id: int = field(init=False)
    op_id: int | None = field(init=False)
    allocated_bytes: int | None = field(init=False)
    # One item of NODE_SUMMARY.
    summary: bytes = field(init=False)
    is_buffered: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        op_id = _op_id(self.op)
        place = (op_id, self.lane.name, self.lane.device, self.kind.value)
        self.node_id = content_id(ascii((*place, self.name, self.label, *self.memory)))
        self.op_id = op_id if self.kind in COUNTED_KINDS else None
        self.allocated_bytes = self.memory.allocated_bytes if self.kind is RowKind.HOST else None
        self.summary = _pack_summary(
            self.node_id, op_id, self.allocated_bytes or 0, KIND_NUMBERS[self.kind]
        )

    def add_to(self, batch: RowBatch) -> None:
        memory, op = self.memory, self.op
        self.is_buffered = True
        if self.op_id is not None:
            row = ("profiled", None, op.graph, op.name, op.type, None, None, None)
            batch.add(ops, self.op_id, [row])
        place = (self.op_id, _device_id(self.lane.device), self.lane.name, self.kind.value)
        names = (is_runtime_node(op.name, op.type), self.name, self.label)
        sizes = (self.allocated_bytes, memory.peak_bytes, *memory.stats)
        batch.add(tables.timed_nodes, self.node_id, [(*place, *names, *sizes)])
        batch.add_numbered(tables.timed_node_allocators, self.node_id, memory.allocators)
        batch.add_numbered(tables.timed_node_tensors, self.node_id, memory.tensors)


@lru_cache(maxsize=1 << 15)
def _op_id(op: Op) -> int:
    return content_id("profiled op", op.graph, op.name, op.type or "")


def fitting(size: int) -> int | None:
    """None for a size or time that is negative, or too large for a bigint."""
    return size if 0 <= size < 1 << 63 else None


def describe_memory(node: NodeExecStats) -> NodeMemory:
    """Each row says where its figures are in the readings, counting from 1 as SQL does."""
    entries = list(node.memory)
    reading = 1 + READINGS_PER_ALLOCATOR * len(entries)
    allocators = []
    for index, entry in enumerate(entries):
        records = [record.alloc_bytes for record in entry.allocation_records]
        sizes = (entry.total_bytes, entry.peak_bytes, records)
        readings = (1 + READINGS_PER_ALLOCATOR * index, reading)
        allocators.append((storable(entry.allocator_name), *sizes, *readings))
        reading += len(records)

    described: list[tuple[tuple[Any, ...], AllocationDescription | None]] = []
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

    return NodeMemory(
        fitting(sum(entry.total_bytes for entry in entries)),
        fitting(max((entry.peak_bytes for entry in entries), default=0)),
        _memory_stats(node),
        allocators,
        tensors,
    )


def _memory_stats(node: NodeExecStats) -> tuple[Any, ...]:
    if not node.HasField("memory_stats"):
        return _NO_MEMORY.stats
    stats = node.memory_stats
    return (
        stats.temp_memory_size,
        stats.persistent_memory_size,
        stats.device_temp_memory_size or None,
        stats.device_persistent_memory_size or None,
        list(stats.persistent_tensor_alloc_ids) or None,
        list(stats.device_persistent_tensor_alloc_ids) or None,
    )
