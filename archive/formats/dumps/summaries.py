"""What each debug mode records about a tensor, as columns for many tensors at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from archive.formats.errors import FormatError
from archive.formats.limits import MAX_TENSOR_ELEMENTS, MAX_TENSOR_RANK
from archive.formats.tensors.dtypes import FLOAT32, FLOAT64
from archive.formats.tensors.values import (
    PlainForm,
    TensorValue,
    decode_tensor,
    plain_form,
    to_array,
)
from archive.formats.tfrecord.payloads import Ints

Floats = NDArray[np.float64]

_MAX_DTYPE = 255
_SHAPE_MODE_DIMENSIONS = 6


class Mode(IntEnum):
    UNSPECIFIED = 0
    NO_TENSOR = 1
    CURT_HEALTH = 2
    CONCISE_HEALTH = 3
    FULL_HEALTH = 4
    SHAPE = 5
    FULL_NUMERICS = 6
    FULL_TENSOR = 7
    REDUCE_INF_NAN_THREE_SLOTS = 8


_COUNTS = ("element_count", "neg_inf_count", "pos_inf_count", "nan_count")
# Of the finite elements. Where there are none, they are NaN.
STATISTICS = ("minimum", "maximum", "mean", "norm")

# The float64 vector of each summarising mode, by position. "" marks what is not a column: the
# device, which is always -1, the positive count, which the others imply, the dimensions, and in
# FULL_NUMERICS the denormals and the four statistics, which are no whole numbers.
VECTOR_LAYOUTS: dict[int, tuple[str, ...]] = {
    Mode.CURT_HEALTH: ("symbolic_id", "is_nonfinite"),
    Mode.CONCISE_HEALTH: ("symbolic_id", *_COUNTS),
    Mode.FULL_HEALTH: (
        *("symbolic_id", "", "dtype", "rank"),
        *(*_COUNTS, "negative_count", "zero_count", ""),
    ),
    Mode.SHAPE: ("symbolic_id", "dtype", "rank", "element_count", *[""] * _SHAPE_MODE_DIMENSIONS),
    Mode.FULL_NUMERICS: (
        *("", "", "dtype", "rank", *[""] * _SHAPE_MODE_DIMENSIONS),
        *(*_COUNTS, "", "negative_count", "zero_count", "", *[""] * len(STATISTICS)),
    ),
}
# In both modes that have dimensions, they begin here.
_FIRST_DIMENSION = 4


def mode_name(mode: int) -> str:
    return Mode(mode).name if 0 <= mode < len(Mode) else f"unknown({mode})"


@dataclass(frozen=True, slots=True)
class TensorGroup:
    """Tensors about which the same things are known. A column that is None was not recorded.

    Those that are not blank come in the order of their records.
    """

    record: Ints
    site: Ints
    symbolic_id: Ints | None = None
    dtype: Ints | None = None
    rank: Ints | None = None
    shape: Ints | None = None
    element_count: Ints | None = None
    is_nonfinite: NDArray[np.bool_] | None = None
    nan_count: Ints | None = None
    pos_inf_count: Ints | None = None
    neg_inf_count: Ints | None = None
    zero_count: Ints | None = None
    negative_count: Ints | None = None
    value_digest: NDArray[np.void] | None = None
    minimum: Floats | None = None
    maximum: Floats | None = None
    mean: Floats | None = None
    norm: Floats | None = None

    def columns(self) -> dict[str, NDArray[Any]]:
        named = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: column for name, column in named if column is not None}


class TensorCollector:
    """Sorts the tensors of a block of records into groups.

    The caller numbers each tensor's record and site. A tensor that cannot be understood still
    comes out, with nothing known about it, and its record is listed in `failures`.
    """

    def __init__(self, max_value_bytes: int) -> None:
        self.values: dict[bytes, TensorValue] = {}
        self.failures: dict[int, str] = {}
        self._max_value_bytes = max_value_bytes
        self._groups: list[TensorGroup] = []
        self._blank: list[tuple[int, int]] = []
        self._vectors: dict[int, list[tuple[int, int, bytes]]] = defaultdict(list)
        self._plain: dict[PlainForm, list[tuple[int, int, bytes]]] = defaultdict(list)
        self._whole: dict[tuple[int, int], list[tuple[int, int, TensorValue]]] = defaultdict(list)

    def add(self, record: int, site: int, mode: int, proto: Any) -> None:
        try:
            if not proto.dtype or mode == Mode.NO_TENSOR:
                self._blank.append((record, site))
            elif mode in VECTOR_LAYOUTS:
                content = _vector_bytes(mode, proto)
                self._vectors[mode].append((record, site, content))
            elif mode != Mode.FULL_TENSOR:
                raise FormatError(f"its debug mode, {mode_name(mode)}, is not understood")
            elif (form := plain_form(proto)) and form.fits(content := proto.tensor_content):
                self._plain[form].append((record, site, content))
            else:
                value = decode_tensor(proto, max_value_bytes=self._max_value_bytes)
                self._add_value(record, site, value)
        except FormatError as error:
            self._fail(record, site, str(error))

    def add_blanks(self, record: Ints, site: Ints) -> None:
        self._groups.append(TensorGroup(record, site))

    def add_vectors(self, record: Ints, site: Ints, mode: int, vectors: Floats) -> None:
        is_sound = _is_sound(mode, vectors)
        if not is_sound.all():
            for index in np.flatnonzero(~is_sound):
                reason = f"its {mode_name(mode)} summary holds impossible numbers"
                self._fail(int(record[index]), int(site[index]), reason)
            record, site, vectors = record[is_sound], site[is_sound], vectors[is_sound]
        if len(record):
            self._groups += _vector_groups(record, site, mode, vectors)

    def groups(self) -> list[TensorGroup]:
        """Gives the groups so far. Only then are `values` and `failures` complete."""
        for mode, added in self._vectors.items():
            record, site, contents = zip(*added, strict=True)
            vectors = np.frombuffer(b"".join(contents), "<f8").reshape(len(added), -1)
            self.add_vectors(_ints(record), _ints(site), mode, vectors)
        for form, added in self._plain.items():
            record, site, contents = zip(*added, strict=True)
            values = form.decode(contents, max_value_bytes=self._max_value_bytes)
            for each in zip(record, site, values, strict=True):
                self._add_value(*each)
        self._groups += map(_value_group, self._whole.values())
        if self._blank:
            self.add_blanks(*_ints(self._blank).T)
        for added_singly in (self._vectors, self._plain, self._whole, self._blank):
            added_singly.clear()
        return self._groups

    def _add_value(self, record: int, site: int, value: TensorValue) -> None:
        value = self.values.setdefault(value.digest, value)
        self._whole[value.dtype, len(value.shape)].append((record, site, value))

    def _fail(self, record: int, site: int, reason: str) -> None:
        self.failures.setdefault(record, reason)
        self._blank.append((record, site))


def _ints(numbers: Sequence[Any]) -> Ints:
    return np.array(numbers, np.int64)


def _vector_bytes(mode: int, proto: Any) -> bytes:
    length = len(VECTOR_LAYOUTS[mode])
    content: bytes = proto.tensor_content
    if proto.dtype == FLOAT64 and len(content) == 8 * length:
        return content
    value = decode_tensor(proto, max_value_bytes=8 * length)
    if value.dtype not in (FLOAT32, FLOAT64) or value.shape != (length,) or not value.content:
        raise FormatError(f"its {mode_name(mode)} summary is not a vector of {length} floats")
    return to_array(value.dtype, value.shape, value.content).astype("<f8").tobytes()


def _is_sound(mode: int, vectors: Floats) -> NDArray[np.bool_]:
    layout = VECTOR_LAYOUTS[mode]
    bounds = {"dtype": _MAX_DTYPE, "rank": MAX_TENSOR_RANK}
    least = [-1 if name in ("symbolic_id", "") else 0 for name in layout]
    most = [bounds.get(name, MAX_TENSOR_ELEMENTS) for name in layout]
    with np.errstate(invalid="ignore"):
        sound = (vectors >= least) & (vectors <= most) & (vectors == np.floor(vectors))
    if mode == Mode.FULL_NUMERICS:
        sound[:, -len(STATISTICS) :] = True
    return np.ones(len(vectors), np.bool_) if sound.all() else np.asarray(sound.all(axis=1))


def _vector_groups(record: Ints, site: Ints, mode: int, vectors: Floats) -> Iterator[TensorGroup]:
    whole = vectors[:, : -len(STATISTICS)] if mode == Mode.FULL_NUMERICS else vectors
    numbers = whole.T.astype(np.int64, order="C")
    columns: dict[str, Any] = {
        name: column for name, column in zip(VECTOR_LAYOUTS[mode], numbers, strict=False) if name
    }
    if "nan_count" in columns:
        columns["is_nonfinite"] = sum(columns[name] for name in _COUNTS[1:])
    if mode == Mode.FULL_NUMERICS:
        finite = columns["element_count"] - columns["is_nonfinite"]
        columns |= _statistics(finite, *vectors[:, -len(STATISTICS) :].T)
    if "is_nonfinite" in columns:
        columns["is_nonfinite"] = columns["is_nonfinite"] > 0
    if mode not in (Mode.SHAPE, Mode.FULL_NUMERICS):
        yield TensorGroup(record, site, **columns)
        return
    for rank in np.unique(columns["rank"]).tolist():
        rows = columns["rank"] == rank
        # Above six dimensions, TensorFlow keeps the last six.
        kept = numbers[_FIRST_DIMENSION:][:_SHAPE_MODE_DIMENSIONS, rows].T[:, :rank]
        shape = np.pad(kept, ((0, 0), (rank - kept.shape[1], 0)), constant_values=-1)
        chosen = {name: column[rows] for name, column in columns.items()}
        yield TensorGroup(record[rows], site[rows], shape=shape, **chosen)


def _statistics(
    finite: Ints, minimum: Floats, maximum: Floats, mean: Floats, variance: Floats
) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        norm = np.sqrt(finite) * np.hypot(np.sqrt(variance), mean)
    figures = zip(STATISTICS, (minimum, maximum, mean, norm), strict=True)
    return {name: np.where(finite > 0, column, np.nan) for name, column in figures}


def _value_group(added: list[tuple[int, int, TensorValue]]) -> TensorGroup:
    """Makes a group of values that have one dtype and rank."""
    record, site, values = zip(*sorted(added, key=itemgetter(0)), strict=True)
    columns: dict[str, Any] = {}
    for name in ("dtype", "shape", *_COUNTS, "zero_count", "negative_count"):
        column = [getattr(value, name) for value in values]
        if None not in column:
            columns[name] = _ints(column)
    if "nan_count" in columns:
        columns["is_nonfinite"] = sum(columns[name] for name in _COUNTS[1:]) > 0
    return TensorGroup(
        _ints(record),
        _ints(site),
        rank=np.full(len(values), len(values[0].shape)),
        value_digest=np.frombuffer(b"".join(value.digest for value in values), "V16"),
        **columns,
    )
