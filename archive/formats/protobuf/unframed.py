"""Reads files that are one message with no framing, binary or gzipped, within the limits."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from google.protobuf.message import DecodeError

from archive.formats import limits
from archive.formats.errors import FormatError, LimitError, UnfinishedError
from archive.formats.protobuf import wire

_GZIP_MAGIC = b"\x1f\x8b\x08"
_GZIP_WINDOW = zlib.MAX_WBITS | 16


def read_head(stream: IO[bytes], size: int) -> bytes:
    stream.seek(0)
    return stream.read(min(size, limits.HEAD_BYTES))


def plain_head(head: bytes) -> bytes:
    """Gives the start of the file's content, decompressed as far as it is sound."""
    if not head.startswith(_GZIP_MAGIC):
        return head
    decompressor, plain = zlib.decompressobj(_GZIP_WINDOW), b""
    # In small pieces, since an error discards the output of the piece that it is in.
    with suppress(zlib.error):
        for start in range(0, len(head), 128):
            plain += decompressor.decompress(head[start : start + 128], limits.HEAD_BYTES)
            if len(plain) >= limits.HEAD_BYTES:
                break
    return plain[: limits.HEAD_BYTES]


def read_plain(stream: IO[bytes], size: int, limit: int) -> bytes:
    """Reads the content of the file's first `size` bytes, decompressed."""
    limits.check_size("the file's size", size, limit)
    stream.seek(0)
    data = stream.read(size)
    if not data.startswith(_GZIP_MAGIC):
        return data
    limit = min(limit, limits.MAX_DECOMPRESSED_BYTES)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as plain:
            # Seeking measures the content without keeping it, so a refusal takes no memory.
            limits.check_size("the file's decompressed size", plain.seek(limit + 1), limit)
            plain.seek(0)
            return plain.read()
    except EOFError:
        raise UnfinishedError("the gzip data ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FormatError(f"the gzip data is damaged ({error})") from None


def parse_binary(message_class: Any, data: bytes) -> Any:
    """Parses a message. Raises UnfinishedError if the only fault is that it ends early."""
    descriptor = message_class.DESCRIPTOR
    try:
        return message_class.FromString(data)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise nested_too_deeply() from None
        if "alloc failed" in str(error):
            raise MemoryError from None
    if _ends_early(descriptor, data):
        raise UnfinishedError(f"the {descriptor.name} ends early, after {len(data):,} bytes")
    raise FormatError(f"the binary {descriptor.name} is damaged")


def _ends_early(descriptor: Any, data: bytes) -> bool:
    try:
        for field in wire.read_fields(data, 0, len(data)):
            if field.end > len(data):
                return field.number in descriptor.fields_by_number
    except FormatError as error:
        return isinstance(error, UnfinishedError)
    return False


def nested_too_deeply() -> LimitError:
    return LimitError(f"messages are nested past the limit of {limits.MAX_NESTING} levels")


@contextmanager
def within_resources() -> Iterator[None]:
    """Raises LimitError when a file exhausts the stack or the memory, so that others go on."""
    try:
        yield
    except RecursionError:
        raise nested_too_deeply() from None
    except MemoryError:
        raise LimitError("the file needs more memory than this process may use") from None
