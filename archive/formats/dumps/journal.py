"""The journal that `record` keeps beside a dump's files, with a JSON object in each record."""

import json
from collections.abc import Mapping
from typing import Any

from archive.formats.errors import FormatError
from archive.formats.text import storable

JOURNAL_SUFFIX = "replay"


def decode_entry(payload: bytes) -> dict[str, Any]:
    try:
        entry = json.loads(payload)
    except (ValueError, RecursionError):
        raise FormatError("it is not JSON") from None
    if not isinstance(entry, dict):
        raise FormatError("it is not a JSON object")
    return entry


def field_of(entry: Mapping[str, Any], name: str, kind: type, item: type | None = None) -> Any:
    """Gives a field that is None or of this type; for a list, with items of the type `item`."""
    if (value := entry.get(name)) is None:
        return None
    if kind is list and type(value) is list:
        return [_checked(name, each, item) for each in value]
    return _checked(name, value, kind)


def _checked(name: str, value: Any, kind: type | None) -> Any:
    is_small_integer = type(value) is int and abs(value) < 2**31
    if kind is float and is_small_integer:
        return float(value)
    if type(value) is not kind or (kind is int and not is_small_integer):
        raise FormatError(f"its {name} cannot be {value!r:.40}")
    return storable(value) if isinstance(value, str) else value
