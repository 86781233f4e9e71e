"""Finds the stretches of zeros that a copy in progress leaves in a file without checksums."""

import re
import struct

# A message has shorter ones of its own in every other number.
_ZEROS = re.compile(b"\0" * 16 + b"+")
_RANGE = struct.Struct("<QQ")


def zero_ranges(content: bytes) -> bytes:
    """The start and end of each stretch, packed."""
    return b"".join(_RANGE.pack(*match.span()) for match in _ZEROS.finditer(content))


def with_zeros(content: bytes, ranges: bytes) -> bytes:
    """What the content was, if all that has happened since is that these ranges were filled."""
    earlier = bytearray(content)
    for start, end in _RANGE.iter_unpack(ranges):
        earlier[start:end] = bytes(len(earlier[start:end]))
    return bytes(earlier)
