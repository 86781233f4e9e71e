"""Reads one field from thousands of serialised messages at a time, with NumPy.

This is no general parser. It takes messages as protobuf writes them, with their fields in order of
number, and the caller must ask for every field in that order. Any other bytes are refused.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from typing import Self

import numpy as np
from numpy.typing import NDArray

from archive.formats.protobuf.wire import FIXED64, LENGTH_DELIMITED, VARINT, encode_varint
from archive.formats.tfrecord.payloads import Ints, Lists, Payloads, at_every_offset

Octets = NDArray[np.uint8]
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
    """The bytes are not as protobuf writes them. They may still be sound."""


class _Ranges:
    """Disjoint ranges of a buffer, none of which crosses from one message to the next."""

    def __init__(self) -> None:
        self._ranges = [(_NONE, _NONE)]

    def add(self, starts: Ints, ends: Ints) -> None:
        wanted = starts < ends
        self._ranges.append((starts[wanted], ends[wanted]))

    def divide(self, octets: Octets, message_ends: Ints, *, inside: bool) -> list[bytes]:
        """Gives each message's bytes that are inside the ranges, or those that are outside."""
        # Stable sorting is quick on these ascending runs.
        starts, ends = (
            np.sort(np.concatenate(side), kind="stable") for side in zip(*self._ranges, strict=True)
        )
        lengths = np.diff(np.column_stack([starts, ends]).ravel(), prepend=0, append=len(octets))
        is_kept = np.zeros(len(lengths), bool)
        is_kept[int(inside) :: 2] = True
        kept = BytesIO(octets[is_kept.repeat(lengths)].tobytes())
        covered = np.append(0, (ends - starts).cumsum())[starts.searchsorted(message_ends)]
        bounds = covered if inside else message_ends - covered
        return list(map(kept.read, np.diff(bounds, prepend=0).tolist()))  # Quicker than slicing.


@dataclass(slots=True)
class _Buffer:
    block: bytes
    octets: Octets
    # The eight bytes at every offset, aligned or not.
    words: NDArray[np.uint64]
    # What `remainders` is made from, and the byte ranges that it leaves out.
    remainder: Octets
    cuts: _Ranges = field(default_factory=_Ranges)
    asides: _Ranges = field(default_factory=_Ranges)

    def read_varints(self, at: Ints) -> tuple[Ints, Ints]:
        """Reads a number at each offset, and gives the offsets after them too."""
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
        return cls._over(Payloads.of([*messages, _PADDING])[:-1])

    @classmethod
    def within(cls, messages: Payloads) -> Self:
        """As `of`, without taking them apart. Its `remainders` would include what lies between."""
        first, last = messages.starts[0], messages.ends[-1]
        block = b"".join((memoryview(messages.block)[first:last], _PADDING))
        return cls._over(Payloads(block, messages.starts - first, messages.ends - first))

    @classmethod
    def _over(cls, joined: Payloads) -> Self:
        octets = np.frombuffer(joined.block, np.uint8)
        buffer = _Buffer(joined.block, octets, at_every_offset(joined.block, "<u8"), octets.copy())
        return cls(buffer, joined.starts, joined.ends, np.zeros_like(joined.ends), 0)

    def __len__(self) -> int:
        return len(self._at)

    def numbers(self, number: int) -> Ints:
        """Reads an integer field, 0 where absent."""
        values = np.zeros(len(self), np.int64)
        rows, starts = self._find(number, VARINT)
        if len(starts):
            values[rows], self._at[rows] = self._buffer.read_varints(starts)
        return values

    def present_numbers(self, number: int) -> tuple[_Rows, Ints]:
        """Reads an integer field whose absence differs from 0. Also says who has it."""
        rows, starts = self._find(number, VARINT)
        if not len(starts):
            return _NONE, _NONE
        values, self._at[rows] = self._buffer.read_varints(starts)
        return rows, values

    def present_words(self, number: int) -> tuple[_Rows, Ints]:
        """As `present_numbers`, for the bits of a field of eight bytes, such as a double."""
        rows, starts = self._find(number, FIXED64)
        self._at[rows] = starts + 8
        return rows, self._buffer.words[starts].view(np.int64)

    def present_strings(self, number: int) -> tuple[_Rows, Payloads]:
        """As `present_numbers`, for a string."""
        rows, _, starts, ends = self._delimited(number)
        return rows, Payloads(self._buffer.block, starts, ends)

    def repeated_strings(self, number: int) -> tuple[Ints, Payloads]:
        """Reads every occurrence of a string or message, in order. Also says whose each is."""
        rows, _, starts, ends = self._repeated(number)
        return rows, Payloads(self._buffer.block, starts, ends)

    def packed_numbers(self, number: int) -> Lists:
        """Reads a repeated integer field."""
        counts = np.zeros(len(self), np.int64)
        rows, _, starts, ends = self._delimited(number)
        if not len(rows):
            return Lists(counts, _NONE)
        octets = self._buffer.octets
        if (octets.take(ends - 1) >= 0x80).any() or (starts == ends).any():
            raise UnusualEncodingError
        # A number begins after each byte that ends one, and a field's length is a number too.
        offsets = Lists.ranges(starts, ends - starts).values
        firsts = offsets[octets.take(offsets - 1) < 0x80]
        counts[rows] = np.diff(firsts.searchsorted(ends), prepend=0)
        return Lists(counts, self._buffer.read_varints(firsts)[0])

    def cursors(self) -> Ints:
        return self._at.copy()

    def read_since(self, cursors: Ints) -> Payloads:
        """The bytes of the fields that each message has passed since its cursor was there."""
        return Payloads(self._buffer.block, cursors, self.cursors())

    def skip(self, number: int) -> None:
        """Passes over a string, or a message that is not repeated, without checking its content."""
        self._delimited(number)

    def set_aside(self, number: int) -> None:
        """Moves a string field from the `remainders` to the `asides`."""
        starts = self._at.copy()
        with self.cutting():
            self.skip(number)
        self._buffer.asides.add(starts, self._at)

    def set_tail_aside(self, number: int, head_ends: Callable[[Octets, Ints, Ints], Ints]) -> None:
        """As `set_aside`, for one last field, whose head stays. That must not read as a field.

        `head_ends` is given the strings' starts and ends.
        """
        before = self._at.copy()
        rows, length_starts, starts, ends = self._delimited(number)
        tails = head_ends(self._buffer.octets, starts, ends)
        self._buffer.cuts.add(before[rows], starts)
        self._buffer.cuts.add(tails, ends)
        self._buffer.asides.add(before[rows], length_starts)
        self._buffer.asides.add(tails, ends)

    def message(self, number: int) -> "MessageColumns":
        """Enters a message field that is not repeated, where it is present."""
        return self._enter(*self._delimited(number))

    def messages(self, number: int) -> "MessageColumns":
        """Enters every occurrence of a repeated message field, in order."""
        return self._enter(*self._repeated(number))

    @contextmanager
    def cutting(self) -> Iterator[None]:
        """Leaves the fields that are read inside out of the `remainders`."""
        starts = self._at.copy()
        yield
        self._buffer.cuts.add(starts, self._at)

    def finish(self) -> None:
        """Checks that no field is left. Until then, what has been read may be wrong."""
        if (self._at != self._ends).any():
            raise UnusualEncodingError

    def remainders(self) -> list[bytes]:
        """Gives each outermost message a key that is equal only if its uncut fields are."""
        return self._buffer.cuts.divide(self._buffer.remainder, self._ends, inside=False)

    def asides(self) -> list[bytes]:
        """Gives each outermost message a key that is equal only if what was set aside is."""
        return self._buffer.asides.divide(self._buffer.octets, self._ends, inside=True)

    def _enter(self, rows: Ints, length_starts: Ints, starts: Ints, ends: Ints) -> "MessageColumns":
        # A length changes with the fields that are cut. The depth keeps the nesting unambiguous.
        self._buffer.remainder[length_starts] = self._depth
        self._buffer.cuts.add(length_starts + 1, starts)
        return MessageColumns(self._buffer, starts, ends, rows, self._depth + 1)

    def _find(self, number: int, wire_type: int, among: Ints | None = None) -> tuple[_Rows, Ints]:
        """Finds the messages whose cursor is at this field, and where its value starts."""
        at, ends = (self._at, self._ends) if among is None else (self._at[among], self._ends[among])
        key = encode_varint(number << 3 | wire_type)
        is_here = at < ends
        if not is_here.any():
            return _NONE, _NONE
        for index, byte in enumerate(key):
            is_here &= self._buffer.octets[index:].take(at) == byte
        if among is None and is_here.all():
            return slice(None), at + len(key)
        (rows,) = is_here.nonzero()
        return rows if among is None else among[rows], at[rows] + len(key)

    def _repeated(self, number: int) -> tuple[Ints, ...]:
        """As `_delimited`, for every occurrence in order."""
        rounds = [self._delimited(number)]
        while len(rounds[-1][0]):
            rounds.append(self._delimited(number, rounds[-1][0]))
        if len(rounds) <= 2:
            return rounds[0]
        found = np.concatenate(rounds, axis=1)
        return tuple(found[:, found[0].argsort(kind="stable")])

    def _delimited(self, number: int, among: Ints | None = None) -> tuple[Ints, Ints, Ints, Ints]:
        """Finds the messages that have the field, and where its length, content and end are."""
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
