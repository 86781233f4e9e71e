"""Attribute values and shapes, written to be read."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from archive.formats.errors import FormatError
from archive.formats.protobuf.messages import AttrValue, TensorProto, TensorShapeProto
from archive.formats.tensors.dtypes import dtype_name
from archive.formats.tensors.values import decode_tensor, to_array
from archive.formats.text import storable

_MAX_SHOWN_CHARACTERS = 1000
_MAX_SHOWN_ELEMENTS = 16

_KINDS = {"s": "string", "i": "int", "f": "float", "b": "bool", "func": "function"}


@dataclass(frozen=True, slots=True)
class Attribute:
    kind: str | None
    text: str | None
    # Whether the text says all that the value does.
    is_whole: bool


def shape_of(shape: TensorShapeProto) -> list[int] | None:
    return None if shape.unknown_rank else [dimension.size for dimension in shape.dim]


def describe_attribute(value: AttrValue) -> Attribute:
    field = value.WhichOneof("value")
    if field is None:
        return Attribute(None, None, True)
    if field == "list":
        lists = [(described.name, items) for described, items in value.list.ListFields()]
        parts = [_describe(name, item) for name, items in lists for item in items]
        kind = f"list({_KINDS.get(lists[0][0], lists[0][0])})" if len(lists) == 1 else "list"
        text = f"[{', '.join(part for part, _ in parts)}]"
        is_whole = len(lists) < 2 and all(whole for _, whole in parts)
        # The strings of a list are not quoted, so a comma in one hides where it ends.
        is_whole &= all(item and b"," not in item for item in value.list.s)
    else:
        kind = _KINDS.get(field, field)
        text, is_whole = _describe(field, getattr(value, field))
    if len(text) > _MAX_SHOWN_CHARACTERS:
        return Attribute(kind, text[:_MAX_SHOWN_CHARACTERS] + "…", False)
    return Attribute(kind, text, is_whole)


def _describe(field: str, value: Any) -> tuple[str, bool]:
    match field:
        case "s":
            text = storable(value)
            return text, text.encode() == value
        case "b":
            return str(value).lower(), True
        case "f":
            return str(np.float32(value)), True
        case "type":
            return dtype_name(value), True
        case "shape":
            return _shape_text(value), not any(dimension.name for dimension in value.dim)
        case "tensor":
            return _tensor_text(value), False
        case "func":
            return storable(value.name), not value.attr
    return storable(str(value)), True


def _shape_text(shape: TensorShapeProto) -> str:
    sizes = shape_of(shape)
    return "unknown" if sizes is None else str(sizes)


def _tensor_text(tensor: TensorProto) -> str:
    text = dtype_name(tensor.dtype) + _shape_text(tensor.tensor_shape)
    sizes = shape_of(tensor.tensor_shape)
    if sizes is None or not 0 < math.prod(sizes) <= _MAX_SHOWN_ELEMENTS:
        return text
    try:
        value = decode_tensor(tensor, max_value_bytes=_MAX_SHOWN_CHARACTERS)
        if value.content is None:
            return text
        elements = to_array(value.dtype, value.shape, value.content).ravel()
    except FormatError:
        return text
    shown = (storable(item) if isinstance(item, bytes) else str(item) for item in elements)
    return f"{text} {', '.join(shown)}"
