"""Reads a profiler capture: finds its ops on the host and the devices, and its calls."""

from dataclasses import dataclass, replace

import numpy as np

from archive.formats.captures.calls import Call, find_calls
from archive.formats.captures.devices import with_device_ops
from archive.formats.captures.host import Host, eager_op_type
from archive.formats.captures.input_pipeline import NEXT_ELEMENT
from archive.formats.captures.memory import allocated_by
from archive.formats.captures.ops import Context, Ops
from archive.formats.captures.planes import Plane, read_planes
from archive.formats.captures.spans import NOWHERE, Flags, rows_by_group
from archive.formats.protobuf.messages import XSpaceOutline
from archive.formats.run_metadata.lanes import RowKind
from archive.formats.text import storable


@dataclass(frozen=True)
class Capture:
    planes: list[Plane]
    host: Host
    # In order of time.
    ops: Ops
    calls: list[Call]
    hostnames: list[str]
    errors: list[str]
    warnings: list[str]

    @property
    def has_device_trace(self) -> bool:
        return bool(self.ops.where(lambda node: node.kind is not RowKind.HOST).any())

    def thread_names(self) -> dict[tuple[str, int], str]:
        return {(plane.name, line.id): line.name for plane in self.planes for line in plane.lines}


def read_capture(space: XSpaceOutline) -> Capture:
    planes = read_planes(space)
    texts = [list(map(storable, each)) for each in (space.hostnames, space.errors, space.warnings)]
    del space  # It is twice the size of the file.
    host = Host(planes)
    ops = _with_eager_ops_once(with_device_ops(host.ops(), planes))
    is_wait = ops.where(lambda node: NEXT_ELEMENT.fullmatch(node.op_type or ""))
    ops = ops.moved(is_wait, Context.INPUT)[np.lexsort((ops.end, ops.start))]
    ops = replace(ops, allocated=allocated_by(ops, host.events.plane))
    return Capture(planes, host, _with_nesting(ops), find_calls(host), *texts)


def _with_eager_ops_once(ops: Ops) -> Ops:
    """Drops the event `MatMul:MatMul` inside an eager MatMul, and marks its kernels as eager."""
    is_eager = ops.where(lambda node: eager_op_type(node.event_name))
    types = {ops.nodes[index].op_type for index in np.unique(ops.node[is_eager]).tolist()}
    numbers = {op_type: number for number, op_type in enumerate(types)}
    codes = [
        numbers.get(n.op_type, NOWHERE) if n.op_name == n.op_type else NOWHERE for n in ops.nodes
    ]
    is_inside: Flags = np.zeros(len(ops), bool)
    issued = ops.issued
    for rows in rows_by_group(np.array(codes, np.int64)[ops.node], len(types)):
        outer, inner = rows[is_eager[rows]], rows[~is_eager[rows]]
        is_inside[inner] = ops.spans[outer].holding(issued[inner]) != NOWHERE
    is_repeat = is_inside & ops.where(lambda node: node.kind is RowKind.HOST)
    return ops.moved(is_inside & ~is_repeat, Context.EAGER)[~is_repeat]


def _with_nesting(ops: Ops) -> Ops:
    """Sets `nested`: the time that a call or loop spent in the ops that it encloses."""
    rows = np.flatnonzero(ops.where(lambda node: node.kind is RowKind.HOST) & (ops.end > ops.start))
    ids, threads = np.unique(ops.thread_id[rows], return_inverse=True)
    spans = ops.spans[rows]
    parents = spans.shifted(spans.offsets_apart(threads, len(ids))[threads]).parents()
    nested = np.zeros(len(ops), np.int64)
    np.add.at(nested, rows[parents[parents != NOWHERE]], spans.length[parents != NOWHERE])
    nested = np.maximum(nested, ops.nested)  # What waits for XLA has its instructions' time.
    return replace(ops, nested=np.minimum(nested, np.maximum(ops.spans.length, 0)))
