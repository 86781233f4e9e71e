"""Health counts, extremes, mean and norm of a tensor, in bounded memory and without overflow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from archive.formats.tensors.dtypes import Kind

# Up to here, plain Python beats the fixed cost of a dozen NumPy calls.
_FEW_ELEMENTS = 48
# Half a megabyte of float64: every pass after the first reads from the processor's cache.
_CHUNK_ELEMENTS = 1 << 16
# Magnitudes whose squares neither overflow nor vanish.
_SAFE_TO_SQUARE = (1e-140, 1e140)
# A power of two, so exact, and small enough that no sum of shrunk elements overflows.
_SHRINK = 2.0**-64


class Statistics(NamedTuple):
    nan_count: int | None = None
    pos_inf_count: int | None = None
    neg_inf_count: int | None = None
    zero_count: int | None = None
    negative_count: int | None = None
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    norm: float | None = None


def measure(values: NDArray[Any], repeats: int, kind: Kind) -> Statistics:
    """Measures the flat `values` followed by `repeats` more copies of the last one."""
    tally = _Tally()
    if kind is not Kind.COMPLEX and len(values) <= _FEW_ELEMENTS:
        listed = values.tolist()
        tally.add_few(listed)
        if repeats:
            tally.add_few(listed[-1:], repeats)
        return tally.of_reals()

    add = tally.add_complex if kind is Kind.COMPLEX else tally.add_many
    with np.errstate(all="ignore"):
        for start in range(0, len(values), _CHUNK_ELEMENTS):
            add(values[start : start + _CHUNK_ELEMENTS])
        if repeats:
            add(values[-1:], repeats)
    return tally.of_complex() if kind is Kind.COMPLEX else tally.of_reals()


def measure_each(arrays: Sequence[NDArray[Any]], kind: Kind) -> Iterator[Statistics]:
    """As `measure` to the last bit, for flat arrays of one length, which share NumPy's calls."""
    length = len(arrays[0])
    at_once = _CHUNK_ELEMENTS // length
    if kind is Kind.COMPLEX or length <= _FEW_ELEMENTS or at_once < 2:
        yield from (measure(each, 0, kind) for each in arrays)
        return
    for start in range(0, len(arrays), at_once):
        chosen = arrays[start : start + at_once]
        with np.errstate(all="ignore"):
            rows = np.concatenate(chosen).astype(np.float64).reshape(-1, length)
            figures = (each.tolist() for each in (rows.min(1), rows.max(1), rows.sum(1)))
            columns = zip(chosen, rows, rows == 0, rows < 0, *figures, strict=True)
        for array, row, is_zero, is_negative, low, high, total in columns:
            if math.isfinite(total):
                tally = _Tally(zero=_count(is_zero), negative=_count(is_negative))
                tally.add_reals(low, high, total, total * _SHRINK)
                tally.add_finite(length, _norm(row, max(-low, high)), 1)
                yield tally.of_reals()
            else:
                yield measure(array, 0, kind)


@dataclass(slots=True)
class _Tally:
    """Running totals. `weight` says how many elements each given value stands for."""

    nan: int = 0
    pos_inf: int = 0
    neg_inf: int = 0
    finite: int = 0
    zero: int = 0
    negative: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    total: float = 0.0
    shrunk_total: float = 0.0
    norm: float = 0.0

    def add_few(self, values: list[float], weight: int = 1) -> None:
        total = sum(values)
        shrunk_total = total * _SHRINK
        if not math.isfinite(total):
            self.nan += sum(map(math.isnan, values)) * weight
            self.pos_inf += values.count(math.inf) * weight
            self.neg_inf += values.count(-math.inf) * weight
            values = list(filter(math.isfinite, values))
            total = sum(values)
            shrunk_total = sum(value * _SHRINK for value in values)
        if values:
            low = min(values)
            if low < 0:
                self.negative += len([value for value in values if value < 0]) * weight
            self.zero += values.count(0) * weight
            self.add_reals(low, max(values), total * weight, shrunk_total * weight)
            self.add_finite(len(values), math.hypot(*values), weight)

    def add_many(self, chunk: NDArray[Any], weight: int = 1) -> None:
        values = chunk.astype(np.float64)
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            self.nan += _count(np.isnan(values)) * weight
            self.pos_inf += _count(values == math.inf) * weight
            self.neg_inf += _count(values == -math.inf) * weight
            values = values[np.isfinite(values)]
            if not len(values):
                return
            low, high = float(values.min()), float(values.max())
        self.zero += _count(values == 0) * weight
        self.negative += _count(values < 0) * weight
        total = float(values.sum())
        shrunk_total = total * _SHRINK if math.isfinite(total) else float((values * _SHRINK).sum())
        self.add_reals(low, high, total * weight, shrunk_total * weight)
        self.add_finite(len(values), _norm(values, max(-low, high)), weight)

    def add_complex(self, chunk: NDArray[Any], weight: int = 1) -> None:
        """Counts an element as NaN if either part is, else +inf if either part is, else -inf."""
        values = chunk.astype(np.complex128)
        finite = values[np.isfinite(values)]
        if len(finite) < len(values):
            numbers = values[~np.isnan(values)]
            pos_inf = _count((numbers.real == math.inf) | (numbers.imag == math.inf))
            self.nan += (len(values) - len(numbers)) * weight
            self.pos_inf += pos_inf * weight
            self.neg_inf += (len(numbers) - len(finite) - pos_inf) * weight
        if len(finite):
            parts = finite.view(np.float64)
            self.zero += _count(finite == 0) * weight
            self.add_finite(len(finite), _norm(parts, float(np.abs(parts).max())), weight)

    def add_reals(self, low: float, high: float, total: float, shrunk_total: float) -> None:
        if low < self.minimum:
            self.minimum = float(low)
        if high > self.maximum:
            self.maximum = float(high)
        self.total += total
        self.shrunk_total += shrunk_total

    def add_finite(self, count: int, norm: float, weight: int) -> None:
        self.finite += count * weight
        self.norm = math.hypot(self.norm, norm * math.sqrt(weight))

    def of_reals(self) -> Statistics:
        counts = (self.nan, self.pos_inf, self.neg_inf, self.zero, self.negative)
        if not self.finite:
            return Statistics(*counts)
        mean = self.total / self.finite
        if not math.isfinite(mean):
            mean = self.shrunk_total / self.finite / _SHRINK
        # Rounding can carry the mean of nearly equal values just past them.
        mean = min(max(mean, self.minimum), self.maximum)
        return Statistics(*counts, self.minimum, self.maximum, mean, self.norm)

    def of_complex(self) -> Statistics:
        """Gives counts and norm only: complex numbers have no sign, order or real mean."""
        norm = self.norm if self.finite else None
        return Statistics(self.nan, self.pos_inf, self.neg_inf, self.zero, norm=norm)


def _count(flags: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(flags))


def _norm(values: NDArray[np.float64], peak: float) -> float:
    scale = 1.0
    if peak and not _SAFE_TO_SQUARE[0] < peak < _SAFE_TO_SQUARE[1]:
        scale, values = peak, values / peak
    # Not `dot`, which wakes the threads of the linear algebra library.
    return scale * math.sqrt(np.einsum("i,i", values, values))
