"""Tells from the first bytes of a binary message whether it is of a given type.

Protobuf has no magic number, and its parser accepts most messages as an empty one of any other
type. So the bytes are walked against the schema until they either contradict it or show something
that only this type holds, such as a named op with a start time.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from archive.formats.errors import FormatError, UnfinishedError
from archive.formats.limits import MAX_NESTING
from archive.formats.protobuf import wire

DEVICE_NAME = re.compile(rb"/(job|device|host|cpu|gpu|custom):[ -~]+\Z", re.IGNORECASE)
_NAME = re.compile(rb"[^\x00-\x1f\x7f]+\Z")
_OP_TYPE = re.compile(rb"[A-Za-z_][\w>.\-\x80-\xff]*\Z")
_PLANE_NAME = re.compile(rb"/(host|device|custom):|(Host Threads|Task Environment)\Z")
_ANYTHING = re.compile(b"")

# A message type is proved by any one of its rows: these fields, with values like these.
_PROOFS: dict[str, list[dict[str, re.Pattern[bytes]]]] = {
    "NodeExecStats": [
        {"node_name": _NAME, time: _ANYTHING}
        for time in (
            "all_start_micros",
            "all_start_nanos",
            "all_end_rel_micros",
            "all_end_rel_nanos",
        )
    ],
    "CostGraphDef.Node": [
        {"name": _NAME, "device": DEVICE_NAME},
        {"name": _NAME, "compute_cost": _ANYTHING},
    ],
    "NodeDef": [{"name": _NAME, "op": _OP_TYPE}],
    "Summary.Value": [{"tag": _NAME}],
    "XPlane": [{"name": _PLANE_NAME}],
    "XEvent": [{"metadata_id": _ANYTHING, "duration_ps": _ANYTHING, "stats": _ANYTHING}],
}
# Other messages begin with a device name too, so this counts only if nothing contradicts it.
_HINTS = {"DeviceStepStats": [{"device": DEVICE_NAME}]}

_WIRE_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: wire.FIXED64,
    FieldDescriptor.TYPE_FIXED64: wire.FIXED64,
    FieldDescriptor.TYPE_FLOAT: wire.FIXED32,
    FieldDescriptor.TYPE_BYTES: wire.LENGTH_DELIMITED,
    FieldDescriptor.TYPE_MESSAGE: wire.LENGTH_DELIMITED,
    FieldDescriptor.TYPE_STRING: wire.LENGTH_DELIMITED,
}


def begins_like(message_class: Any, head: bytes) -> bool:
    """Whether these first bytes of a binary message show it to be of this type."""
    is_hinted = False
    try:
        for type_name, values in _walk(message_class.DESCRIPTOR, head, 0, len(head), depth=0):
            if _matches(_PROOFS.get(type_name, []), values):
                return True
            is_hinted = is_hinted or _matches(_HINTS.get(type_name, []), values)
    except UnfinishedError:
        pass
    except FormatError:
        return False
    return is_hinted


def _matches(rows: list[dict[str, re.Pattern[bytes]]], values: dict[str, bytes]) -> bool:
    return any(
        all(pattern.match(values[name]) for name, pattern in row.items())
        for row in rows
        if row.keys() <= values.keys()
    )


def _walk(
    descriptor: Any, head: bytes, start: int, end: int, depth: int
) -> Iterator[tuple[str, dict[str, bytes]]]:
    """After each field of a telling type, yields that type and the message's fields so far."""
    type_name, fields = _declarations(descriptor)
    is_telling = type_name in _PROOFS or type_name in _HINTS
    values: dict[str, bytes] = {}
    for field in wire.read_fields(head, start, end):
        declared = fields.get(field.number)
        # The outermost message ends where the head does, so its last field may reach further.
        if (depth and field.end > end) or depth > MAX_NESTING:
            raise FormatError("a field does not fit in its message")
        if declared is None:
            if not depth:
                raise FormatError("the message begins with a field of another type")
            continue
        if not can_encode(field.wire_type, declared):
            raise FormatError(f"{declared.full_name} is encoded as another type")
        if declared.message_type is not None:
            yield from _walk(declared.message_type, head, field.start, field.end, depth + 1)
        if is_telling:
            values[declared.name] = head[field.start : field.end]
            yield type_name, values


@cache
def _declarations(descriptor: Any) -> tuple[str, dict[int, Any]]:
    return descriptor.full_name.partition(".")[2], dict(descriptor.fields_by_number)


@cache
def can_encode(wire_type: int, declared: Any) -> bool:
    # Protobuf 6 replaced `label` with `is_repeated`. The default value tells in every version.
    if wire_type == wire.LENGTH_DELIMITED and declared.default_value == []:
        return True
    return wire_type == _WIRE_TYPES.get(declared.type, wire.VARINT)
