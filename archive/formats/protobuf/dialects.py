"""Adapts what TensorFlow writes as text or JSON where protobuf would refuse it for our messages."""

import base64
import math
import re
from typing import Any

from archive.formats.protobuf.messages import TensorProto, message_class

STRING_OR_COMMENT = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|#[^\n]*"""

_ENUM_NAME = re.compile(r"\b(?:DT|TFT)_[A-Z0-9_]+\b")
_KNOWN_ENUM_NAMES = {
    *TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_name,
    *message_class("FullTypeDef").DESCRIPTOR.fields_by_name["type_id"].enum_type.values_by_name,
}
_FLOAT32_MAX = 3.4028234663852886e38
_FLOAT32_MAX_PRINTED = 3.4028235e38


def adapt_text(text: str) -> str:
    """Turns enum names from a newer TensorFlow into 0, which stands for "invalid"."""
    if _KNOWN_ENUM_NAMES.issuperset(_ENUM_NAME.findall(text)):
        return text
    tokens = f"{STRING_OR_COMMENT}|{_ENUM_NAME.pattern}"
    return re.sub(tokens, lambda token: str(_known_or_zero(token[0])), text)


def adapt_json_object(entries: dict[str, Any]) -> dict[str, Any]:
    for key in _JSON_ADAPTERS.keys() & entries.keys():
        adapt, value = _JSON_ADAPTERS[key], entries[key]
        entries[key] = list(map(adapt, value)) if isinstance(value, list) else adapt(value)
    return entries


def _known_or_zero(value: Any) -> Any:
    is_enum_name = isinstance(value, str) and _ENUM_NAME.fullmatch(value)
    return 0 if is_enum_name and value not in _KNOWN_ENUM_NAMES else value


def _within_float32(value: Any) -> Any:
    """Rounds down the largest float32, which protobuf prints as a number that it then refuses."""
    if isinstance(value, float) and abs(value) == _FLOAT32_MAX_PRINTED:
        return math.copysign(_FLOAT32_MAX, value)
    return value


def _with_text_in_base64(value: Any) -> Any:
    """Encodes the fields that are strings to TensorFlow and bytes to us, as JSON spells bytes."""
    if isinstance(value, dict):
        for key in _TEXT_KEYS & value.keys():
            if isinstance(value[key], str):
                value[key] = base64.b64encode(value[key].encode()).decode()
    return value


_TEXT_KEYS = {
    "name",
    "device",
    "container",
    "typeName",
    "type_name",
    "maybeTypeName",
    "maybe_type_name",
}
_JSON_ADAPTERS = {
    key: adapter
    for adapter, keys in (
        (_known_or_zero, "type dtype typeId type_id"),
        (_within_float32, "f floatVal float_val scomplexVal scomplex_val"),
        (_with_text_in_base64, "dim variantVal variant_val resourceHandleVal resource_handle_val"),
    )
    for key in keys.split()
}
