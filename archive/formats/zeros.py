"""Finds the stretches of zeros that a copy in progress leaves in a file without checksums."""

import re
import struct

# A message has shorter ones of its own in every other number.
_ZEROS = re.compile(b"\0" * 16 + b"+")
_RANGE = struct.Struct("<QQ")


def zero_ranges(content: bytes) -> bytes:
    """Packs the start and end of each stretch of zeros."""
    return b"".join(_RANGE.pack(*match.span()) for match in _ZEROS.finditer(content))


def with_zeros(content: bytes, ranges: bytes) -> bytes:
    """Rebuilds the content as it was before these ranges were filled in."""
    earlier = bytearray(content)
    for start, end in _RANGE.iter_unpack(ranges):
        earlier[start:end] = bytes(len(earlier[start:end]))
    return bytes(earlier)
