"""Writes the scalars and hyperparameters of one event file, and counts its other summaries."""

from collections.abc import Iterable
from dataclasses import astuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray
from psycopg import sql

from archive.db.copy import Row, unnest
from archive.db.database import Connection
from archive.db.ids import content_id
from archive.db.tables.metrics import logged_params, summary_tags
from archive.formats.errors import FormatError
from archive.formats.event_files.params import SOURCE_OF_PLUGIN, Param, read_params
from archive.formats.event_files.summaries import Summaries, SummaryDecoder, Tag
from archive.formats.tfrecord.payloads import Payloads
from archive.ingest.importers.summaries.blocks import BlockWriter

# The most values that wait in memory.
_MAX_PENDING = 100_000

_ADD_TO_TAGS = """
    INSERT INTO summary_tags AS t SELECT * FROM {} ON CONFLICT (run_id, file_id, name_id) DO UPDATE
    SET value_count = t.value_count + excluded.value_count,
        first_wall_time = least(t.first_wall_time, excluded.first_wall_time),
        last_wall_time = greatest(t.last_wall_time, excluded.last_wall_time)
"""
_SET_PARAMS = """
    INSERT INTO logged_params SELECT * FROM {} ON CONFLICT (run_id, file_id, name_id) DO UPDATE
    SET (value, number, wall_time) = (excluded.value, excluded.number, excluded.wall_time)
"""


def resumed_decoder(connection: Connection, run_id: int, file_id: int) -> SummaryDecoder:
    known = connection.execute(
        "SELECT kind, name FROM summary_tags WHERE run_id = %s AND file_id = %s ORDER BY first_seq",
        [run_id, file_id],
    )
    return SummaryDecoder(map(Tag._make, known))


class SummaryWriter:
    """Buffers summaries for the caller's transaction. Throw it away if that fails."""

    def __init__(self, connection: Connection, run_id: int, file_id: int) -> None:
        self._connection = connection
        self._run_id, self._file_id = run_id, file_id
        self._decoder = resumed_decoder(connection, run_id, file_id)
        self._name_ids: list[int] = []
        self._blocks = BlockWriter(connection, run_id, file_id)
        self._upserts: list[tuple[str, sa.Table, list[Row]]] = []
        self._pending = 0

    @property
    def is_full(self) -> bool:
        return self._pending >= _MAX_PENDING

    @property
    def has_written(self) -> bool:
        return bool(self._name_ids)

    def add(self, payloads: Payloads, first_seq: int) -> tuple[Summaries, int]:
        """Takes the file's next records. Returns what they hold, and the number of scalars."""
        found = self._decoder.decode(payloads)
        self._name_ids += (content_id(*tag) for tag in self._decoder.tags[len(self._name_ids) :])
        points = found.values[self._decoder.are_scalars(found.values["tag"])]
        self._blocks.add(np.array(self._name_ids, np.int64)[points["tag"]], points)
        tags, params = list(self._tag_rows(found.values, first_seq)), self._param_rows(found)
        self._upserts += [(_ADD_TO_TAGS, summary_tags, tags), (_SET_PARAMS, logged_params, params)]
        self._pending += len(found.values) + len(params)
        return found, len(points)

    def flush(self) -> None:
        """Call it when it is full, and before the transaction ends."""
        self._blocks.flush()
        for upsert in self._upserts:
            self._upsert(*upsert)
        self._upserts, self._pending = [], 0

    def _tag_rows(self, values: NDArray[np.void], first_seq: int) -> Iterable[Row]:
        order = np.argsort(values["tag"], kind="stable")
        tags, firsts, counts = np.unique(
            values["tag"][order], return_index=True, return_counts=True
        )
        times = values["wall_time"][order]
        columns = (
            tags,
            values["record"][order[firsts]] + first_seq,
            counts,
            np.fmin.reduceat(times, firsts),
            np.fmax.reduceat(times, firsts),
        )
        for tag, *figures in zip(*(column.tolist() for column in columns), strict=True):
            yield self._name_ids[tag], *self._decoder.tags[tag], *figures

    def _param_rows(self, found: Summaries) -> list[Row]:
        latest: dict[int, tuple[Param, float]] = {}
        for record, (event, kinds) in found.others.items():
            for value, kind in zip(event.summary.value, kinds, strict=True):
                try:
                    source = SOURCE_OF_PLUGIN.get(kind)
                    for param in read_params(source, value) if source else ():
                        latest[content_id(param.source, param.name)] = param, event.wall_time
                except FormatError as error:
                    found.rejected[record] = error
        return [(key, *astuple(param), time) for key, (param, time) in latest.items()]

    def _upsert(self, statement: str, table: sa.Table, rows: list[Row]) -> None:
        if rows:
            keyed = [(self._run_id, self._file_id, *row) for row in rows]
            given, values = unnest(table, table.columns.keys(), keyed)
            self._connection.execute(sql.SQL(statement).format(given), values)
