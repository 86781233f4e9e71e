"""The op outputs of a run: their ids, and the rollups that are written with their tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from archive.analysis.tensors.steps.rollups import UNKNOWN
from archive.db.copy import Row, copy_rows, update_rows
from archive.db.database import Connection
from archive.db.tables.tensors import outputs
from archive.formats.dumps.summaries import TensorGroup
from archive.formats.tensors.dtypes import dtype_name
from archive.formats.tfrecord.payloads import Ints

_NO_MINIMUM = np.iinfo(np.int64).max


class OutputSite(NamedTuple):
    """With a dtype, this identifies an output within its file set."""

    op_id: int
    slot: int | None
    position: int
    # A trace's device_id, or an eager tensor's device_number.
    device: int | None
    mode: str


# How each rollup column combines, and the value that stands for "nothing yet", stored as NULL.
_ROLLUPS: dict[str, tuple[np.ufunc, int]] = {
    "first_seq": (np.minimum, _NO_MINIMUM),
    "tensor_count": (np.add, 0),
    "checked_count": (np.add, 0),
    "nonfinite_count": (np.add, 0),
    "tail_count": (np.add, 0),
    "element_total": (np.add, UNKNOWN),
    "nan_total": (np.add, UNKNOWN),
    "pos_inf_total": (np.add, UNKNOWN),
    "neg_inf_total": (np.add, UNKNOWN),
    "zero_total": (np.add, UNKNOWN),
    "first_step": (np.minimum, _NO_MINIMUM),
    "last_step": (np.maximum, UNKNOWN),
    "first_nonfinite_seq": (np.minimum, _NO_MINIMUM),
    "first_nonfinite_step": (np.minimum, _NO_MINIMUM),
    "last_nonfinite_step": (np.maximum, UNKNOWN),
}
_NOTHING = np.array([nothing for _, nothing in _ROLLUPS.values()])
_PACKED_ROLLUPS = " || ".join(
    f"int8send(coalesce({name}::bigint, {nothing}))" for name, (_, nothing) in _ROLLUPS.items()
)
_INDEX = {name: index for index, name in enumerate(_ROLLUPS)}
_FIRST_TENSOR = ("symbolic_id", "rank", "shape", "element_count")
_DTYPE_CODES = 1 << 32


class Outputs:
    """The eager or the graph outputs of one file set. Throw it away if a transaction fails."""

    def __init__(self, connection: Connection, run_id: int, set_id: int, kind: str) -> None:
        self._connection = connection
        self._scope = (run_id, set_id, kind)
        self._device_column = "device_id" if kind == "graph" else "device_number"
        self._sites: list[OutputSite] = []
        self._ids: dict[tuple[tuple[Any, ...], str | None], int] = {}
        self._recent: dict[int, int] = {}
        self._new: dict[int, Row] = {}
        (self._count,) = connection.execute(
            "SELECT coalesce(max(output_id) + 1, 0) FROM outputs WHERE run_id = %s", [run_id]
        ).fetchall()[0]
        self._rollups = np.tile(_NOTHING[:, None], self._count)
        stored = connection.execute(
            f"SELECT output_id, {_PACKED_ROLLUPS}, dtype, op_id, slot, position,"
            f" {self._device_column}, mode FROM outputs"
            " WHERE (run_id, set_id, kind) = (%s, %s, %s)",
            self._scope,
            binary=True,
        ).fetchall()
        # A plain tuple finds the same entry as an OutputSite.
        self._ids.update(((row[3:], row[2]), row[0]) for row in stored)
        rollups = np.frombuffer(b"".join(row[1] for row in stored), ">i8")
        self._rollups[:, [row[0] for row in stored]] = rollups.reshape(-1, len(_ROLLUPS)).T
        self._flushed_counts = self._rollups[_INDEX["tensor_count"]].copy()

    def add_site(self, site: OutputSite) -> int:
        """Returns the number by which a TensorGroup refers to the site."""
        self._sites.append(site)
        return len(self._sites) - 1

    def add(self, group: TensorGroup, rows: Mapping[str, Ints]) -> Ints:
        """Counts the tensors in, given their seq, step and execution_seq; returns their ids."""
        ids = self._identify(group, rows["seq"])
        seq, step = rows["seq"], rows["step"]
        has_step = step != UNKNOWN
        self._roll("first_seq", ids, seq)
        self._roll("tensor_count", ids, 1)
        self._roll("tail_count", ids[rows["execution_seq"] == UNKNOWN], 1)
        self._roll("first_step", ids[has_step], step[has_step])
        self._roll("last_step", ids, step)
        columns = group.columns()
        for name in ("element", "nan", "pos_inf", "neg_inf", "zero"):
            if (counts := columns.get(f"{name}_count")) is not None:
                totals = self._rollups[_INDEX[f"{name}_total"]]
                totals[ids] = np.maximum(totals[ids], 0)
                self._roll(f"{name}_total", ids, counts)
        if (is_bad := group.is_nonfinite) is not None:
            self._roll("checked_count", ids, 1)
            if is_bad.any():
                self._roll("nonfinite_count", ids[is_bad], 1)
                self._roll("first_nonfinite_seq", ids[is_bad], seq[is_bad])
                self._roll("first_nonfinite_step", ids[is_bad & has_step], step[is_bad & has_step])
                self._roll("last_nonfinite_step", ids[is_bad], step[is_bad])
        return ids

    def flush(self) -> None:
        counts = self._rollups[_INDEX["tensor_count"]]
        changed = np.flatnonzero(counts[: len(self._flushed_counts)] != self._flushed_counts)
        updated = [(each, *self._stored_form(each)) for each in changed.tolist()]
        run_id = self._scope[0]
        update_rows(self._connection, outputs, run_id, ["output_id"], list(_ROLLUPS), updated)
        columns = (
            *("run_id", "set_id", "kind", "output_id", "op_id", "slot", "position"),
            *(self._device_column, "mode", "dtype", *_FIRST_TENSOR, *_ROLLUPS),
        )
        added = [
            (*self._scope, each, *row, *self._stored_form(each)) for each, row in self._new.items()
        ]
        copy_rows(self._connection, outputs, added, columns)
        self._new.clear()
        self._flushed_counts = counts[: self._count].copy()

    def _roll(self, name: str, ids: Ints, values: Ints | int) -> None:
        _ROLLUPS[name][0].at(self._rollups[_INDEX[name]], ids, values)

    def _stored_form(self, output_id: int) -> list[int | None]:
        values = self._rollups[:, output_id].tolist()
        return [None if value in (UNKNOWN, _NO_MINIMUM) else value for value in values]

    def _identify(self, group: TensorGroup, seq: Ints) -> Ints:
        keys = group.site * _DTYPE_CODES + (
            0 if group.dtype is None else group.dtype % _DTYPE_CODES
        )
        distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        ids = list(map(self._recent.get, distinct.tolist()))
        if None in ids:
            for index, first in enumerate(firsts.tolist()):
                if ids[index] is None:
                    ids[index] = self._recent[int(distinct[index])] = self._id_of(group, first)
        found: NDArray[Any] = np.array(ids)
        # Groups come in no order, so a new output's first tensor may be in a later one.
        first_seq = self._rollups[_INDEX["first_seq"]]
        earlier = np.flatnonzero(seq[firsts] < first_seq[found])
        # Several sites can share an output, so the earliest tensor is given the last word.
        for index in earlier[np.argsort(-seq[firsts[earlier]])].tolist():
            output_id, first = int(found[index]), int(firsts[index])
            columns = (getattr(group, name) for name in _FIRST_TENSOR)
            facts = [None if column is None else column[first].tolist() for column in columns]
            self._new[output_id] = (*self._new[output_id][:6], *facts)
        return found[inverse]

    def _id_of(self, group: TensorGroup, index: int) -> int:
        site = self._sites[group.site[index]]
        dtype = None if group.dtype is None else dtype_name(int(group.dtype[index]))
        output_id: int = self._ids.setdefault((site, dtype), self._count)
        if output_id == self._count:
            self._new[output_id] = (*site, dtype)
            self._count += 1
            if self._count > self._rollups.shape[1]:
                room = np.tile(_NOTHING[:, None], self._count)
                self._rollups = np.concatenate([self._rollups, room], axis=1)
        return output_id
