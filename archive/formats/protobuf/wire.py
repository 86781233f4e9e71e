"""The little of protobuf's wire format that its library does not expose."""

from collections.abc import Iterator
from typing import NamedTuple

from archive.formats.errors import FormatError, UnfinishedError

VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5
_MAX_VARINT_BYTES = 10
_FIXED_WIDTHS = {FIXED64: 8, FIXED32: 4}


class Field(NamedTuple):
    number: int
    wire_type: int
    # Where the value lies. It can end past the data, if that is only the start of a message.
    start: int
    end: int


def read_fields(data: bytes, start: int, end: int) -> Iterator[Field]:
    """Yields the fields from `start` to `end`. Raises UnfinishedError if `data` ends before."""
    position = start
    while position < end:
        key, value_start = read_varint(data, position)
        number, wire_type = key >> 3, key & 7
        if number and wire_type == VARINT:
            _, position = read_varint(data, value_start)
        elif number and wire_type == LENGTH_DELIMITED:
            length, value_start = read_varint(data, value_start)
            position = value_start + length
        elif number and wire_type in _FIXED_WIDTHS:
            position = value_start + _FIXED_WIDTHS[wire_type]
        else:
            raise FormatError(f"no field begins at byte {position:,}")
        yield Field(number, wire_type, value_start, position)


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Reads the number at `position`, and gives the position after it too."""
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for index, byte in enumerate(data[position : position + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    if position + _MAX_VARINT_BYTES > len(data):
        raise UnfinishedError("the data ends inside a field")
    raise FormatError(f"the number at byte {position:,} has no end")


def encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
