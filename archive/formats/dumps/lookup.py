"""A dictionary of byte strings that looks up a whole block's keys at once, where they lie.

With a plain dict, ingesting a million traces takes about 4.1 s instead of 3.7.
"""

import numpy as np
from numpy.typing import NDArray

from archive.formats.tfrecord.payloads import Ints, Payloads

MISSING = -1
MAX_KEY_BYTES = 1024

_WORD_BYTES = 8
_MULTIPLIERS = np.cumprod(np.full(MAX_KEY_BYTES // _WORD_BYTES, 0x9E3779B97F4A7C15, np.uint64))
# Rebuilding costs about this much less for each entry than a miss costs the caller.
_ENTRIES_PER_MISS = 50


class BulkLookup:
    """A hit is exact. A key that is new, or that lies at the very end of a block, may be missed."""

    def __init__(self) -> None:
        self._entries: dict[bytes, int] = {}
        self._misses = 0
        self._build()

    def note_missed(self, key: bytes, value: int) -> None:
        if len(key) <= MAX_KEY_BYTES:
            self._entries[key] = value
            self._misses += 1

    def find(self, payloads: Payloads, offsets: Ints, lengths: Ints) -> Ints:
        """The value of each key, or MISSING."""
        is_stale = len(self._values) < len(self._entries)
        if is_stale and self._misses * _ENTRIES_PER_MISS >= len(self._entries):
            self._build()
        last_offset = len(payloads.block) - self._width
        if not len(self._values) or last_offset < 0:
            return np.full(len(offsets), MISSING)
        keys = self._words(payloads.gather(np.minimum(offsets, last_offset), self._width))
        keys &= self._masks.take(lengths, axis=0, mode="clip")
        rows = np.minimum(self._hashes.searchsorted(_hash(keys)), len(self._values) - 1)
        is_hit = (self._lengths[rows] == lengths) & (offsets <= last_offset)
        keys ^= self._keys.take(rows, axis=0)
        is_hit[np.flatnonzero(keys != 0) // keys.shape[1]] = False
        return np.where(is_hit, self._values[rows], MISSING)

    def _build(self) -> None:
        """Keys become rows of words, padded with zeros, in the order of their hashes."""
        lengths = np.fromiter(map(len, self._entries), np.int64, len(self._entries))
        self._width = (int(lengths.max(initial=0)) // _WORD_BYTES + 1) * _WORD_BYTES
        self._width = min(self._width, MAX_KEY_BYTES)
        self._masks = self._words(np.tri(self._width + 1, self._width, -1, np.uint8) * 0xFF)
        keys = self._words(np.array(list(self._entries), f"S{self._width}"))
        hashes = _hash(keys)
        order = hashes.argsort()
        self._keys, self._lengths, self._hashes = keys[order], lengths[order], hashes[order]
        self._values = np.fromiter(self._entries.values(), np.int64, len(order))[order]
        self._misses = 0

    def _words(self, rows: NDArray[np.generic]) -> NDArray[np.uint64]:
        return rows.view(np.uint64).reshape(-1, self._width // _WORD_BYTES)


def _hash(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return np.asarray(keys @ _MULTIPLIERS[: keys.shape[1]], np.uint64)
