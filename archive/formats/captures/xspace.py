"""Recognises and reads the captures of `tf.profiler`."""

from typing import IO

from archive.formats.limits import MAX_UNFRAMED_BYTES
from archive.formats.protobuf import unframed
from archive.formats.protobuf.messages import XSpace
from archive.formats.protobuf.signatures import begins_like


def looks_like_xspace(head: bytes, size: int) -> bool:
    return begins_like(XSpace, unframed.plain_head(head[:size]))


def read_xspace(stream: IO[bytes], size: int) -> XSpace | None:
    """Reads a capture; None for another kind of file. Raises as `read_run_metadata` does."""
    if not looks_like_xspace(unframed.read_head(stream, size), size):
        return None
    with unframed.within_resources():
        return unframed.parse_binary(XSpace, unframed.read_plain(stream, size, MAX_UNFRAMED_BYTES))
