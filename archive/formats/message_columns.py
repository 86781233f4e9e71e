"""Reads one field from thousands of serialised messages at a time, with NumPy.

This is no general parser. It takes messages as protobuf writes them, with their fields in order of
number, and the caller must ask for every field in that order. Any other bytes are refused.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from archive.formats.wire import LENGTH_DELIMITED, VARINT, encode_varint

Ints = NDArray[np.int64]
# Some of the messages by index, or all of them, which spares NumPy a gather and a scatter.
_Rows = Ints | slice

# Reads run ahead of a message's end by a key and a number, at most.
_PADDING = bytes(24)
_MAX_LENGTH_BYTES = 4
_NONE = np.zeros(0, np.int64)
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


class UnusualEncodingError(Exception):
    """The bytes may still be sound. Only protobuf can say."""


@dataclass(slots=True)
class _Buffer:
    data: bytes
    octets: NDArray[np.uint8]
    # The eight bytes at every offset, aligned or not.
    words: NDArray[np.uint64]
    # What `remainders` is made from, and the byte ranges that it leaves out.
    remainder: NDArray[np.uint8]
    cuts: list[tuple[Ints, Ints]] = field(default_factory=lambda: [(_NONE, _NONE)])

    def read_varints(self, at: Ints) -> tuple[Ints, Ints]:
        """The numbers, and the offsets after them."""
        first = self.octets.take(at)
        if first.max() < 0x80:
            return first.astype(np.int64), at + 1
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
            ninth = self.octets.take(at + 8) * is_long
            # A tenth byte holds the sign bit alone, and is there when the ninth's top bit is set.
            if (self.octets.take(at[ninth >= 0x80] + 9) != 1).any():
                raise UnusualEncodingError
            value |= ninth.astype(np.int64) << 56
            length += is_long + (ninth >> 7)
        return value, at + length

    def cut(self, starts: Ints, ends: Ints) -> None:
        wanted = starts < ends
        self.cuts.append((starts[wanted], ends[wanted]))


class MessageColumns:
    """A cursor in each of many messages of one type. Any step may raise UnusualEncodingError."""

    def __init__(self, buffer: _Buffer, starts: Ints, ends: Ints, owners: Ints, depth: int) -> None:
        self._buffer = buffer
        self._at = starts.copy()
        self._ends = ends
        self._depth = depth
        # For each message, the index of the one that holds it.
        self.owners = owners

    @classmethod
    def of(cls, messages: Sequence[bytes]) -> Self:
        data = b"".join([*messages, _PADDING])
        lengths = np.fromiter(map(len, messages), np.int64, len(messages))
        ends = lengths.cumsum()
        octets = np.frombuffer(data, np.uint8)
        words: NDArray[np.uint64] = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        buffer = _Buffer(data, octets, words, octets.copy())
        return cls(buffer, ends - lengths, ends, np.zeros_like(ends), 0)

    def __len__(self) -> int:
        return len(self._at)

    def numbers(self, number: int) -> Ints:
        """An integer field, 0 where absent."""
        values = np.zeros(len(self), np.int64)
        rows, starts = self._find(number, VARINT)
        if len(starts):
            values[rows], self._at[rows] = self._buffer.read_varints(starts)
        return values

    def skip(self, number: int) -> None:
        """Passes over a string, or a message that is not repeated, without checking its content."""
        self._delimited(number)

    def strings(self, number: int) -> list[bytes]:
        rows, _, starts, ends = self._delimited(number)
        bounds = np.zeros((2, len(self)), np.int64)
        bounds[:, rows] = starts, ends
        data = self._buffer.data
        return [data[start:end] for start, end in zip(*bounds.tolist(), strict=True)]

    def message(self, number: int) -> "MessageColumns":
        """A message field that is not repeated, where it is present."""
        return self._enter(*self._delimited(number))

    def messages(self, number: int) -> "MessageColumns":
        """Every occurrence of a repeated message field, in order."""
        rounds = [self._delimited(number)]
        while len(rounds[-1][0]):
            rounds.append(self._delimited(number, rounds[-1][0]))
        if len(rounds) <= 2:
            return self._enter(*rounds[0])
        found = np.concatenate(rounds, axis=1)
        return self._enter(*found[:, found[0].argsort(kind="stable")])

    @contextmanager
    def cutting(self) -> Iterator[None]:
        """Leaves the numbers that are read inside out of the `remainders`."""
        starts = self._at.copy()
        yield
        self._buffer.cut(starts, self._at)

    def finish(self) -> None:
        """Call it after the last field. Until then, what has been read may be wrong."""
        if (self._at != self._ends).any():
            raise UnusualEncodingError

    def remainders(self) -> list[bytes]:
        """For each outermost message, bytes that are equal only if its uncut fields are."""
        # The ranges are disjoint, and stable sorting is quick on these ascending runs.
        starts, ends = (
            np.sort(np.concatenate(side), kind="stable")
            for side in zip(*self._buffer.cuts, strict=True)
        )
        edges = np.column_stack([starts, ends]).ravel()
        lengths = np.diff(edges, prepend=0, append=len(self._buffer.data))
        is_kept = np.zeros(len(lengths), bool)
        is_kept[::2] = True
        kept = self._buffer.remainder[is_kept.repeat(lengths)].tobytes()
        cut_before = np.concatenate([[0], (ends - starts).cumsum()])
        bounds = self._ends - cut_before[starts.searchsorted(self._ends)]
        return [kept[start:end] for start, end in pairwise([0, *bounds.tolist()])]

    def _enter(self, rows: Ints, length_starts: Ints, starts: Ints, ends: Ints) -> "MessageColumns":
        # A length changes with the fields that are cut. The depth keeps the nesting unambiguous.
        self._buffer.remainder[length_starts] = self._depth
        self._buffer.cut(length_starts + 1, starts)
        return MessageColumns(self._buffer, starts, ends, rows, self._depth + 1)

    def _find(self, number: int, wire_type: int, among: Ints | None = None) -> tuple[_Rows, Ints]:
        """The messages whose cursor is at this field, and where its value starts."""
        at, ends = (self._at, self._ends) if among is None else (self._at[among], self._ends[among])
        if not len(at):
            return _NONE, _NONE
        key = encode_varint(number << 3 | wire_type)
        is_here = at < ends
        for index, byte in enumerate(key):
            is_here &= self._buffer.octets[index:].take(at) == byte
        if among is None and is_here.all():
            return slice(None), at + len(key)
        (rows,) = is_here.nonzero()
        return rows if among is None else among[rows], at[rows] + len(key)

    def _delimited(self, number: int, among: Ints | None = None) -> tuple[Ints, Ints, Ints, Ints]:
        """The messages that have the field, and where its length starts, its content, its end."""
        rows, length_starts = self._find(number, LENGTH_DELIMITED, among)
        if not len(length_starts):
            return _NONE, _NONE, _NONE, _NONE
        lengths, starts = self._buffer.read_varints(length_starts)
        ends = starts + lengths
        if (starts - length_starts).max() > _MAX_LENGTH_BYTES or (ends > self._ends[rows]).any():
            raise UnusualEncodingError
        self._at[rows] = ends
        return (
            np.arange(len(self)) if isinstance(rows, slice) else rows,
            length_starts,
            starts,
            ends,
        )
