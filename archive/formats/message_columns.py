"""Reads one field from thousands of serialised messages at a time, with NumPy.

This is no general parser. It takes only what protobuf itself has just serialised, which is well
formed and has its fields in order of number, and the caller must ask for them in that order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from archive.formats.wire import LENGTH_DELIMITED, VARINT, encode_varint, read_varint

Ints = NDArray[np.int64]

# Reads run ahead of a message's end by a key and a number, at most.
_PADDING = bytes(24)
_LOW_BITS = np.uint64(0x0101_0101_0101_0101)
_HIGH_BITS = np.uint64(0x8080_8080_8080_8080)
# Closes the gaps between seven-bit groups: in pairs, then fours, then all eight.
_GAPS = [
    (np.uint64(low), np.uint64(low << width), np.uint64(width // 8))
    for low, width in (
        (0x007F_007F_007F_007F, 8),
        (0x0000_3FFF_0000_3FFF, 16),
        (0x0000_0000_0FFF_FFFF, 32),
    )
]


@dataclass(slots=True)
class _Buffer:
    data: bytes
    octets: NDArray[np.uint8]
    # The eight bytes at every offset, aligned or not.
    words: NDArray[np.uint64]
    # What `remainders` is made from, and the byte ranges that it leaves out.
    remainder: NDArray[np.uint8]
    cuts: list[tuple[Ints, Ints]] = field(default_factory=list)

    def read_varints(self, at: Ints) -> tuple[Ints, Ints]:
        """The numbers, and the offsets after them."""
        word = self.words[at]
        last_bytes = ~word & _HIGH_BITS
        mask = last_bytes ^ (last_bytes - np.uint64(1))
        length = ((mask & _LOW_BITS) * _LOW_BITS >> np.uint64(56)).view(np.int64)
        word &= mask
        for low, high, gap in _GAPS:
            word = word & low | (word & high) >> gap
        value = word.view(np.int64)
        if not last_bytes.all():
            is_long = last_bytes == 0
            ninth = self.octets[at + 8].astype(np.int64) * is_long
            # A tenth byte holds the sign bit alone, and is there when the ninth's top bit is set.
            value |= ninth << 56
            length += is_long
            length += ninth >> 7
        return value, at + length


class MessageColumns:
    """A cursor in each of many messages of one type."""

    def __init__(self, buffer: _Buffer, starts: Ints, ends: Ints, owners: Ints, depth: int) -> None:
        self._buffer = buffer
        self._at = starts.copy()
        self._ends = ends
        self._depth = depth
        # For each message, the index of the one that holds it.
        self.owners = owners

    @classmethod
    def within(cls, holders: Sequence[Any], number: int) -> Self:
        """The messages in one repeated field of the holders, which only strings may precede."""
        parts = [holder.SerializeToString() for holder in holders]
        data = b"".join([*parts, _PADDING])
        offsets = pairwise([0, *accumulate(map(len, parts))])
        found = [_occurrences(data, start, end, number) for start, end in offsets]
        starts, ends = np.fromiter(chain.from_iterable(found), np.int64).reshape(-1, 2).T.copy()
        owners = np.arange(len(parts)).repeat([len(bounds) // 2 for bounds in found])
        octets = np.frombuffer(data, np.uint8)
        words: NDArray[np.uint64] = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        columns = cls(_Buffer(data, octets, words, octets.copy()), starts, ends, owners, 0)
        columns._cut(np.concatenate([[0], ends])[:-1], starts)
        return columns

    def __len__(self) -> int:
        return len(self._at)

    def numbers(self, number: int, *, cut: bool = False) -> Ints:
        """An integer field, 0 where absent. `cut` leaves it out of the `remainders`."""
        values = np.zeros(len(self), np.int64)
        rows, starts, value_starts = self._find(number, VARINT)
        if len(rows):
            values[rows], ends = self._buffer.read_varints(value_starts)
            self._at[rows] = ends
            if cut:
                self._buffer.cuts.append((starts, ends))
        return values

    def skip(self, number: int) -> None:
        """Passes over a string, or a message that is not repeated."""
        self._delimited(number)

    def strings(self, number: int) -> list[bytes]:
        rows, _, starts, ends = self._delimited(number)
        bounds = np.zeros((2, len(self)), np.int64)
        bounds[:, rows] = starts, ends
        data = self._buffer.data
        return [data[start:end] for start, end in zip(*bounds.tolist(), strict=True)]

    def messages(self, number: int) -> "MessageColumns":
        """Every occurrence of a message field, in order."""
        rounds = [self._delimited(number)]
        while len(rounds[-1][0]):
            rounds.append(self._delimited(number, rounds[-1][0]))
        found = np.concatenate(rounds, axis=1)
        if len(rounds) > 2:
            found = found[:, found[0].argsort(kind="stable")]
        owners, length_starts, starts, ends = found
        # A length changes with the fields that are cut. The depth keeps the nesting unambiguous.
        self._buffer.remainder[length_starts] = self._depth
        self._cut(length_starts + 1, starts)
        return MessageColumns(self._buffer, starts, ends, owners, self._depth + 1)

    def finish(self) -> None:
        """Passes over the fields that a newer writer has added."""
        self._cut(self._at, self._ends)

    def remainders(self) -> list[bytes]:
        """For each outermost message, bytes that are equal just if its uncut fields are."""
        cuts = self._buffer.cuts
        # The ranges are disjoint, and stable sorting is quick on these ascending runs.
        starts, ends = (
            np.sort(np.concatenate(side), kind="stable") for side in zip(*cuts, strict=True)
        )
        edges = np.column_stack([starts, ends]).ravel()
        lengths = np.diff(edges, prepend=0, append=len(self._buffer.data))
        is_kept = np.zeros(len(lengths), bool)
        is_kept[::2] = True
        kept = self._buffer.remainder[is_kept.repeat(lengths)].tobytes()
        cut_before = np.concatenate([[0], (ends - starts).cumsum()])
        bounds = self._ends - cut_before[starts.searchsorted(self._ends)]
        return [kept[start:end] for start, end in pairwise([0, *bounds.tolist()])]

    def _cut(self, starts: Ints, ends: Ints) -> None:
        wanted = starts < ends
        self._buffer.cuts.append((starts[wanted], ends[wanted]))

    def _find(
        self, number: int, wire_type: int, among: Ints | None = None
    ) -> tuple[Ints, Ints, Ints]:
        """The messages whose cursor is at this field, where it starts, and where its value does."""
        at, ends = (self._at, self._ends) if among is None else (self._at[among], self._ends[among])
        key = encode_varint(number << 3 | wire_type)
        is_here = at < ends
        for index, byte in enumerate(key):
            is_here &= self._buffer.octets[index:].take(at) == byte
        (rows,) = is_here.nonzero()
        starts = at[rows]
        return rows if among is None else among[rows], starts, starts + len(key)

    def _delimited(self, number: int, among: Ints | None = None) -> tuple[Ints, Ints, Ints, Ints]:
        """The messages that have the field, and where its length starts, its content, its end."""
        rows, _, length_starts = self._find(number, LENGTH_DELIMITED, among)
        lengths = self._buffer.octets.take(length_starts).astype(np.int64)
        starts = length_starts + 1
        if len(rows) and lengths.max() >= 0x80:
            lengths, starts = self._buffer.read_varints(length_starts)
        self._at[rows] = ends = starts + lengths
        return rows, length_starts, starts, ends


def _occurrences(data: bytes, start: int, end: int, number: int) -> list[int]:
    """Start, end, start, end... of a repeated field. This loop runs for every node of a step."""
    key = number << 3 | LENGTH_DELIMITED
    at = start
    while at < end and data[at] < key and data[at] & 7 == LENGTH_DELIMITED:
        length, at = read_varint(data, at + 1)
        at += length
    bounds: list[int] = []
    while at < end and data[at] == key:
        if data[at + 1] < 0x80:
            length, at = data[at + 1], at + 2
        elif data[at + 2] < 0x80:
            length, at = data[at + 1] - 0x80 + (data[at + 2] << 7), at + 3
        else:
            length, at = read_varint(data, at + 1)
        bounds += (at, at := at + length)
    return bounds
