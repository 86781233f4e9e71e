"""Ids derived from content. They are stored, so these derivations never change."""

from functools import lru_cache
from hashlib import blake2b


def content_digest(*parts: bytes | str | int) -> bytes:
    digest = blake2b(digest_size=16)
    for part in parts:
        data = part if isinstance(part, bytes) else str(part).encode("utf-8", "surrogateescape")
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()


def content_id(*parts: bytes | str | int) -> int:
    """Derives a bigint. It need only be unique within a run, where no collision is likely."""
    return int.from_bytes(content_digest(*parts)[:8], "little", signed=True)


def device_id(name: str) -> int:
    return content_id("device", name)


def graph_op_id(graph_id: str, op_name: str) -> int:
    return content_id("graph op", graph_id, op_name)


def function_id(graph_id_or_op_type: str) -> int:
    return content_id("function", graph_id_or_op_type)


@lru_cache(maxsize=1 << 14)
def frame_id(recorded_id: bytes) -> int:
    return content_id("frame", recorded_id)
