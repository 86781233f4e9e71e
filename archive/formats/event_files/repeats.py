"""Finds the records of an event file that differ only in their time, step and numbers.

A training writes the same bytes around each point of a series. So protobuf need parse only the
first such record of a block, and NumPy reads the others. Whatever is written in an unusual way is
left to protobuf.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from archive.formats.protobuf.messages import Event
from archive.formats.tensors.dtypes import FLOAT32, FLOAT64, describe_dtype
from archive.formats.tfrecord.payloads import Ints, Payloads

_WALL_TIME_TAG, _STEP_TAG, _SUMMARY_TAG = 0x09, 0x10, 0x2A
_WALL_TIME_END = 9
_MAX_STEP_BYTES = 8
# The time, the longest step with its tag, and the summary's tag.
_HEAD_BYTES = _WALL_TIME_END + 1 + _MAX_STEP_BYTES + 1

# Fewer records than this are parsed sooner than they are compared.
_FEWEST = 8
# Each layout that is tried costs a pass over the records of one length.
_MAX_LAYOUTS = 8


@dataclass(frozen=True, slots=True)
class Repeats:
    """Records that are alike, in order. `numbers` has a column for each value of the summary."""

    records: Ints
    wall_times: NDArray[np.float64]
    steps: Ints
    numbers: NDArray[Any]

    @property
    def first(self) -> int:
        return int(self.records[0])


class _Layout(NamedTuple):
    """Where the numbers lie in an encoded summary, and their type."""

    offsets: tuple[int, ...]
    dtype: str


def find_repeats(payloads: Payloads) -> Iterator[Repeats]:
    records, wall_times, steps, starts = _read_heads(payloads)
    lengths = payloads.ends[records] - starts
    for rows in _groups(lengths):
        summaries = _as_matrix(payloads.gather(starts[rows], int(lengths[rows[0]])))
        for alike, numbers in _alike(summaries):
            found = rows[alike]
            yield Repeats(records[found], wall_times[found], steps[found], numbers)


def _read_heads(payloads: Payloads) -> tuple[Ints, NDArray[np.float64], Ints, Ints]:
    """Finds the records that are a time, perhaps a step, and a summary; and where that starts."""
    records = np.flatnonzero(payloads.ends - payloads.starts >= _HEAD_BYTES)
    starts = payloads.starts[records]
    heads = _as_matrix(payloads.gather(starts, _HEAD_BYTES))
    steps = np.zeros(len(records), np.int64)
    goes_on = heads[:, _WALL_TIME_END] == _STEP_TAG
    lengths = _WALL_TIME_END + goes_on.astype(np.int64)
    for index, digits in enumerate(heads[:, _WALL_TIME_END + 1 : -1].T):
        steps |= ((digits & 0x7F) * goes_on).astype(np.int64) << 7 * index
        lengths += goes_on
        goes_on &= digits >= 0x80
    is_usual = (heads[:, 0] == _WALL_TIME_TAG) & ~goes_on
    is_usual &= heads[np.arange(len(records)), lengths] == _SUMMARY_TAG
    wall_times = payloads.gather(starts[is_usual] + 1, 8).view("<f8")
    return records[is_usual], wall_times, steps[is_usual], (starts + lengths)[is_usual]


def _alike(summaries: NDArray[np.uint8]) -> Iterator[tuple[Ints, NDArray[Any]]]:
    """Groups summaries of one length that are equal but for their numbers, and reads those."""
    is_pending = np.ones(len(summaries), bool)
    for _ in range(_MAX_LAYOUTS):
        pending = np.flatnonzero(is_pending)
        if len(pending) < _FEWEST:
            return
        is_pending[pending[0]] = False
        if (layout := _layout_of(summaries[pending[0]].tobytes())) is None:
            continue
        rest = summaries[pending]
        numbers = rest.take(layout.offsets, axis=1).view(layout.dtype)
        rest[:, layout.offsets] = 0
        for rows in _groups(rest.view(f"S{rest.shape[1]}").ravel()):
            if _layout_of(summaries[pending[rows[0]]].tobytes()) == layout:
                is_pending[pending[rows]] = False
                with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
                    widened = numbers[rows].astype(np.float64)
                yield pending[rows], widened


def _layout_of(encoded: bytes) -> _Layout | None:
    """Finds the numbers of a summary that holds only scalars of one type, as protobuf writes them.

    It writes two other numbers into each value, and sees which bytes change.
    """
    try:
        event = Event.FromString(encoded)
    except DecodeError:
        return None
    if [field.name for field, _ in event.ListFields()] != ["summary"]:
        return None
    probes, dtypes = [], set()
    for filler in (b"\x01", b"\x02"):
        dtypes |= {_overwrite(value, filler) for value in event.summary.value}
        probes.append(np.frombuffer(event.SerializeToString(), np.uint8))
    if len(dtypes) != 1 or (dtype := dtypes.pop()) is None or len(probes[0]) != len(encoded):
        return None
    is_number = probes[0] != probes[1]
    if not (is_number | (probes[0] == np.frombuffer(encoded, np.uint8))).all():
        return None
    return _Layout(tuple(np.flatnonzero(is_number).tolist()), dtype)


def _overwrite(value: Any, filler: bytes) -> str | None:
    """Sets each byte of a value's only number, and gives its type. None if it has no such thing."""
    if value.HasField("simple_value"):
        value.simple_value = np.frombuffer(filler * 4, "<f4")[0]
        return "<f4"
    tensor = value.tensor
    if tensor.dtype not in (FLOAT32, FLOAT64):
        return None
    dtype = np.dtype("<f4" if tensor.dtype == FLOAT32 else "<f8")
    listed = getattr(tensor, describe_dtype(tensor.dtype).value_list)
    if len(tensor.tensor_content) == dtype.itemsize:
        tensor.tensor_content = filler * dtype.itemsize
    elif len(listed) == 1 and not tensor.tensor_content:
        listed[0] = np.frombuffer(filler * dtype.itemsize, dtype)[0]
    else:
        return None
    return dtype.str


def _groups(keys: NDArray[Any]) -> list[Ints]:
    """The positions of each key that is frequent enough, in order."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    edges = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, [len(keys)]])
    return [order[edges[i] : edges[i + 1]] for i in np.flatnonzero(np.diff(edges) >= _FEWEST)]


def _as_matrix(rows: NDArray[np.void]) -> NDArray[np.uint8]:
    return rows.view(np.uint8).reshape(len(rows), rows.itemsize)
