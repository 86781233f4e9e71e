"""TensorFlow's checksum: CRC-32C, rotated and offset so that a checksum can itself be checked."""

import google_crc32c
import numpy as np

from archive.formats.tfrecord.payloads import Payloads, at_every_offset

CHECKSUM_BYTES = 4

_MASK_DELTA = 0xA282EAD8
_ONES = 0xFFFFFFFF


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ONES


def count_intact(payloads: Payloads) -> int:
    """Counts the payloads before the first that fails the checksum that follows it."""
    crcs = np.fromiter(map(google_crc32c.value, payloads), np.uint32, len(payloads))
    stored = at_every_offset(payloads.block, "<u4")[payloads.ends]
    is_bad = (crcs >> 15 | crcs << 17) + np.uint32(_MASK_DELTA) != stored
    return int(is_bad.argmax()) if is_bad.any() else len(payloads)


def are_all_intact(payloads: Payloads, header_bytes: int) -> bool:
    """Checks the consecutive records that start a block in one pass, and as strictly.

    A CRC is the remainder of a division. A payload with its first four bytes inverted, followed by
    its inverted CRC, leaves no remainder, and nor does any series of those with zeros between.
    """
    series = np.frombuffer(payloads.block, np.uint8, payloads.ends[-1] + CHECKSUM_BYTES).copy()
    header = f"V{header_bytes}"
    at_every_offset(series, header)[payloads.starts - header_bytes] = np.zeros((), header)
    words = at_every_offset(series, "<u4")
    rotated = words[payloads.ends] - np.uint32(_MASK_DELTA)
    words[payloads.ends] = ~(rotated << 15 | rotated >> 17)
    words[payloads.starts] ^= np.uint32(_ONES)
    # The library inverts the remainder on the way in and on the way out.
    return bool(google_crc32c.extend(_ONES, series) == _ONES)
