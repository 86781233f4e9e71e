"""The layout of strings in `tensor_content`: every length as a varint, then all the bytes."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from archive.formats.errors import FormatError
from archive.formats.protobuf.wire import encode_varint, read_varint


def pack_lengths(lengths: Iterable[int]) -> bytearray:
    packed = bytearray()
    for length in lengths:
        if length < 0x80:
            packed.append(length)
        else:
            packed += encode_varint(length)
    return packed


def split_content(content: bytes, count: int) -> tuple[Sequence[int], memoryview]:
    """Gives the lengths of `count` strings, and their bytes end to end."""
    mismatch = FormatError(f"the tensor's {len(content):,} bytes do not hold {count:,} strings")
    if count > len(content):
        raise mismatch
    # When every length is below 128, the varints are the lengths.
    lengths: Sequence[int] = content[:count]
    position = count
    if not content[:count].isascii():
        lengths, position = array("I"), 0
        try:
            for _ in range(count):
                length, position = read_varint(content, position)
                lengths.append(length)
        except (FormatError, OverflowError):
            raise mismatch from None
    if sum(lengths) != len(content) - position:
        raise mismatch
    return lengths, memoryview(content)[position:]


def unpack_strings(content: bytes, count: int) -> list[bytes]:
    lengths, text = split_content(content, count)
    return [bytes(text[start:end]) for start, end in pairwise(accumulate(lengths, initial=0))]
