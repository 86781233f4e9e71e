"""TFRecord framing for files that are known to be intact."""

import struct

from archive.formats.framing import masked_crc, read_records


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", masked_crc(part)) for part in (length, payload))


def payloads_of(path):
    with path.open("rb") as stream:
        pieces = read_records(stream, 0, path.stat().st_size)
        return [payload for piece in pieces for payload in piece.payloads]
