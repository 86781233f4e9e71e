"""Records' payloads left in the block they were read in, where NumPy can reach all at once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def at_every_offset(data: Any, dtype: str) -> NDArray[Any]:
    """A view of a buffer whose n-th element starts at byte n, aligned or not."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


@dataclass(frozen=True, eq=False)
class Lists:
    """A list of integers for each of many rows, with all the elements end to end."""

    lengths: Ints
    values: Ints

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> Self:
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return cls(lengths, np.fromiter(chain.from_iterable(lists), np.int64))

    @classmethod
    def ranges(cls, starts: Ints, lengths: Ints, step: int = 1) -> Self:
        """Each list counts up from its start."""
        shifts = starts - (lengths.cumsum() - lengths) * step
        return cls(lengths, shifts.repeat(lengths) + np.arange(lengths.sum()) * step)

    def firsts(self) -> list[int | None]:
        """Each list's first element, if it has one."""
        firsts = np.full(len(self.lengths), None)
        is_filled = self.lengths > 0
        firsts[is_filled] = self.values[(self.lengths.cumsum() - self.lengths)[is_filled]]
        return list(firsts)


@dataclass(frozen=True, eq=False)
class Payloads(Sequence[bytes]):
    block: bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
        ends = np.cumsum(lengths)
        return cls(b"".join(payloads), ends - lengths, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[bytes]:
        slices: Iterable[slice] = map(slice, self.starts.tolist(), self.ends.tolist())
        return map(self.block.__getitem__, slices)

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> "Payloads": ...
    def __getitem__(self, index: int | slice) -> "bytes | Payloads":
        if isinstance(index, slice):
            return Payloads(self.block, self.starts[index], self.ends[index])
        return self.block[self.starts[index] : self.ends[index]]

    def gather(self, offsets: Ints, width: int) -> NDArray[np.void]:
        """Takes `width` bytes from each of the block's `offsets`."""
        return at_every_offset(self.block, f"V{width}")[offsets]
