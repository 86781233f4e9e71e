"""Packs a file's scalars into blocks, which come out the same in whatever pieces it is read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from archive.db.copy import copy_columns, like_rows
from archive.db.database import Connection
from archive.db.tables.metrics import BLOCK_POINTS, scalar_blocks
from archive.formats.tfrecord.payloads import Ints

_COLUMNS = [column.name for column in scalar_blocks.columns if column.server_default is None]
_COUNTS = """
    SELECT name_id, value_count FROM summary_tags
    WHERE run_id = %s AND file_id = %s AND kind = 'scalars'
"""
_APPEND = """
    UPDATE scalar_blocks
    SET min_step = least(min_step, %(min_step)s), max_step = greatest(max_step, %(max_step)s),
        steps = steps || %(steps)b::bigint[], wall_times = wall_times || %(wall_times)b::float8[],
        numbers = numbers || %(numbers)b::float8[]
    WHERE run_id = %(run_id)s AND name_id = %(name_id)s AND file_id = %(file_id)s
        AND block = %(block)s
"""


class BlockWriter:
    """Buffers points, and writes them in the caller's transaction."""

    def __init__(self, connection: Connection, run_id: int, file_id: int) -> None:
        self._connection = connection
        self._ids = {"run_id": run_id, "file_id": file_id}
        self._written: dict[int, int] = dict(
            connection.execute(_COUNTS, [run_id, file_id]).fetchall()
        )
        self._name_ids: list[Ints] = []
        self._points: list[NDArray[np.void]] = []

    def add(self, name_ids: Ints, points: NDArray[np.void]) -> None:
        """Takes the next points of the file, each a VALUE, and the name of each."""
        if len(points):
            self._name_ids.append(name_ids)
            self._points.append(points)

    def flush(self) -> None:
        if not self._points:
            return
        name_ids = np.concatenate(self._name_ids)
        order = np.argsort(name_ids, kind="stable")
        name_ids, points = name_ids[order], np.concatenate(self._points)[order]
        self._name_ids, self._points = [], []
        blocks, places = np.divmod(self._positions(name_ids), BLOCK_POINTS)
        starts = np.flatnonzero((places == 0) | np.append(True, name_ids[1:] != name_ids[:-1]))
        lengths, is_new = np.diff(starts, append=len(points)), places[starts] == 0
        new, continued = [], []
        for alike in like_rows(is_new, lengths):
            firsts = starts[alike]
            matrix = points[firsts[:, None] + np.arange(lengths[alike[0]])]
            columns = {"name_id": name_ids[firsts], "block": blocks[firsts]} | _columns_of(matrix)
            if is_new[alike[0]]:
                new.append(columns)
            else:
                rows = zip(*(column.tolist() for column in columns.values()), strict=True)
                continued += [self._ids | dict(zip(columns, row, strict=True)) for row in rows]
        with copy_columns(self._connection, scalar_blocks, _COLUMNS) as copy:
            for columns in new:
                copy.write(len(columns["block"]), {**self._ids, **columns})
        with self._connection.cursor() as cursor:
            cursor.executemany(_APPEND, continued)

    def _positions(self, name_ids: Ints) -> Ints:
        """Numbers the points of each name, going on from those that are written."""
        positions = []
        distinct, counts = np.unique(name_ids, return_counts=True)
        for name_id, count in zip(distinct.tolist(), counts.tolist(), strict=True):
            before = self._written.get(name_id, 0)
            self._written[name_id] = before + count
            positions.append(np.arange(before, before + count))
        return np.concatenate(positions)


def _columns_of(blocks: NDArray[np.void]) -> dict[str, NDArray[Any]]:
    return {
        "min_step": blocks["step"].min(axis=1),
        "max_step": blocks["step"].max(axis=1),
        "steps": blocks["step"],
        "wall_times": blocks["wall_time"],
        "numbers": blocks["number"],
    }
