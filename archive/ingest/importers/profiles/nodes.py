"""What ran, and where: the part of a timing row that is described once and then looked up."""

import struct
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from archive.db.ids import content_id, device_id
from archive.db.tables import profiles as tables
from archive.db.tables.ops import ops
from archive.formats.captures.hlo import SourceLine
from archive.formats.run_metadata.lanes import Lane, RowKind
from archive.formats.run_metadata.node_names import is_runtime_node
from archive.ingest.importers.batch import RowBatch

PROFILE_GRAPH = "(profile)"

COUNTED_KINDS = (RowKind.HOST, RowKind.KERNEL, RowKind.COPY)
KIND_NUMBERS = {kind: number for number, kind in enumerate(RowKind)}

# What each step needs of a node. Joined, these are columns, with no loop over the nodes in Python.
NODE_SUMMARY = np.dtype([(name, "<i8") for name in ("node_id", "op_id", "kind")])
_pack_summary = struct.Struct("<3q").pack
_device_id = lru_cache(maxsize=256)(device_id)


class Op(NamedTuple):
    """A profiled op. The type is part of it, since optimisation can reuse a name."""

    graph: str
    name: str
    type: str | None


@dataclass(slots=True, eq=False)
class TimedNode:
    lane: Lane
    kind: RowKind
    op: Op
    name: str
    label: str | None
    hlo_op: str | None = None
    source: SourceLine | None = None
    node_id: int = field(init=False)
    op_id: int | None = field(init=False)
    # One item of NODE_SUMMARY.
    summary: bytes = field(init=False)
    is_buffered: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        op_id = _op_id(self.op)
        place = (op_id, self.lane.name, self.lane.device, self.kind.value)
        compiled = (self.hlo_op, *(self.source or ())) if self.hlo_op else ()
        self.node_id = content_id(ascii((*place, self.name, self.label, *compiled)))
        self.op_id = op_id if self.kind in COUNTED_KINDS else None
        self.summary = _pack_summary(self.node_id, op_id, KIND_NUMBERS[self.kind])

    def add_to(self, batch: RowBatch) -> None:
        op = self.op
        self.is_buffered = True
        if self.op_id is not None:
            batch.add(ops, self.op_id, [("profiled", None, op.graph, op.name, op.type)])
        place = (self.op_id, _device_id(self.lane.device), self.lane.name, self.kind.value)
        names = (is_runtime_node(op.name, op.type), self.name, self.label, self.hlo_op)
        source = self.source or (None, None)
        batch.add(tables.timed_nodes, self.node_id, [(*place, *names, *source)])


@lru_cache(maxsize=1 << 15)
def _op_id(op: Op) -> int:
    return content_id("profiled op", op.graph, op.name, op.type or "")


def fitting(size: int) -> int | None:
    """The size or time itself, or None if it is negative or too large for a bigint."""
    return size if 0 <= size < 1 << 63 else None
