"""Recognises and reads a bare RunMetadata, in whichever form it was saved."""

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from archive.formats import limits
from archive.formats.errors import FormatError, UnfinishedError
from archive.formats.protobuf import signatures, textual, unframed
from archive.formats.protobuf.messages import RunMetadata, StepStats

DIGEST_BYTES = 16

# Arithmetic on x86 gives NaN a sign, which text and JSON do not keep.
_NAN_SPELLINGS = [
    (struct.pack("<I", 0xFFC0 << 16), struct.pack("<I", 0x7FC0 << 16)),
    (struct.pack("<Q", 0xFFF8 << 48), struct.pack("<Q", 0x7FF8 << 48)),
]


@dataclass(frozen=True, slots=True)
class _Form:
    begins_like: Callable[[Any, bytes], bool]
    parse: Callable[[Any, bytes], Any]
    max_bytes: int


_FORMS = (
    _Form(signatures.begins_like, unframed.parse_binary, limits.MAX_UNFRAMED_BYTES),
    _Form(textual.begins_like, textual.parse, limits.MAX_TEXT_BYTES),
)


def looks_like_run_metadata(head: bytes, size: int) -> bool:
    """Recognises RunMetadata from `head`, the first HEAD_BYTES of a file of `size` bytes."""
    return _recognise(head[:size]) is not None


def read_run_metadata(stream: IO[bytes], size: int) -> RunMetadata | None:
    """Reads the first `size` bytes of a file. A bare StepStats comes back in a RunMetadata.

    None means that the file is something else. UnfinishedError means that it ends early and may
    still be growing; any other FormatError, that it is damaged or past a limit.
    """
    recognised = _recognise(unframed.read_head(stream, size))
    if recognised is None:
        return None
    form, message_type = recognised
    with unframed.within_resources():
        message = form.parse(message_type, unframed.read_plain(stream, size, form.max_bytes))
        message = _as_run_metadata(message)
    return message if _records_anything(message) else None


def parse_whole(message_class: Any, data: bytes) -> Any:
    """Parses what came in an intact record, and so is never unfinished."""
    try:
        with unframed.within_resources():
            return unframed.parse_binary(message_class, data)
    except UnfinishedError as error:
        raise FormatError(str(error)) from None


def message_digest(message: Any) -> bytes:
    """Hashes a message, such as a graph, alike for its binary, text and JSON forms."""
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    serialised = _as_run_metadata(known).SerializeToString(deterministic=True)
    for signed, unsigned in _NAN_SPELLINGS:
        serialised = serialised.replace(signed, unsigned)
    return hashlib.sha256(serialised).digest()[:DIGEST_BYTES]


def _recognise(head: bytes) -> tuple[_Form, Any] | None:
    head = unframed.plain_head(head)
    for form in _FORMS:
        for message_type in (RunMetadata, StepStats):
            if form.begins_like(message_type, head):
                return form, message_type
    return None


def _as_run_metadata(message: Any) -> Any:
    return RunMetadata(step_stats=message) if type(message) is StepStats else message


def _records_anything(message: RunMetadata) -> bool:
    """Whether it has content. Lenient parsing makes an empty message of somebody else's data."""
    graphs = list(message.partition_graphs)
    for function in message.function_graphs:
        graphs += function.partition_graphs
        graphs += (function.pre_optimization_graph, function.post_optimization_graph)
    return (
        any(
            signatures.DEVICE_NAME.match(device.device.encode())
            or any(node.node_name for node in device.node_stats)
            for device in message.step_stats.dev_stats
        )
        or any(node.name for node in message.cost_graph.node)
        or any(graph.library.function or any(node.op for node in graph.node) for graph in graphs)
    )
