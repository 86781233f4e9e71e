"""Loads a .replay file, in which `record` notes steps, layers, variables and inputs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from archive.db.copy import Row, copy_rows
from archive.db.tables import learning
from archive.formats.dumps.journal import decode_entry, field_of
from archive.formats.errors import FormatError
from archive.ingest.writer import Batch, FileKey, RunWriter

# For each kind of entry: its table, and the tables of the lists in it.
_TABLES: dict[str, tuple[sa.Table, dict[str, sa.Table]]] = {
    "graph": (
        learning.step_graphs,
        {"layers": learning.step_layers, "arguments": learning.step_arguments},
    ),
    "watched": (learning.watched_steps, {}),
    "step": (learning.observed_steps, {"layers": learning.layer_readings}),
}
# Each record is held as Python objects until its batch is written.
_MAX_BATCH_RECORDS = 2_000


class JournalLoader:
    def __init__(self, writer: RunWriter, key: FileKey) -> None:
        self._connection, self._run_id, self._set_id = writer.connection, writer.run_id, key.set_id

    def load(self, batch: Batch) -> Mapping[str, int]:
        batch.limit(_MAX_BATCH_RECORDS)
        # By the graph, which a later entry may describe anew, or else by the record.
        entries: dict[str | int, list[tuple[sa.Table, Row]]] = {}
        for chunk in batch:
            for index, payload in enumerate(chunk.payloads):
                try:
                    entry, seq = decode_entry(payload), chunk.first_seq + index
                    rows = list(self._rows(entry, seq))
                except FormatError as error:
                    batch.reject(chunk, index, str(error))
                else:
                    is_graph = entry.get("kind") == "graph"
                    entries[field_of(entry, "graph_id", str) if is_graph else seq] = rows
        if graph_ids := [key for key in entries if isinstance(key, str)]:
            for table in (learning.step_graphs, learning.step_layers, learning.step_arguments):
                statement = f"DELETE FROM {table.name} WHERE run_id = %s AND graph_id = ANY(%s)"
                self._connection.execute(statement, [self._run_id, graph_ids])
        by_table = defaultdict(list)
        for table, row in (each for rows in entries.values() for each in rows):
            by_table[table].append(row)
        for table, its_rows in by_table.items():
            copy_rows(self._connection, table, its_rows)
        return {}

    def _rows(self, entry: Mapping[str, Any], seq: int) -> Iterator[tuple[sa.Table, Row]]:
        """Yields the entry's rows. One of a kind that a later version may add has none."""
        if (kind := field_of(entry, "kind", str)) not in _TABLES:
            return
        table, lists = _TABLES[kind]
        keys = {"run_id": self._run_id, "set_id": self._set_id, "seq": seq}
        yield table, _row(table, entry, keys)
        keys["graph_id"] = field_of(entry, "graph_id", str)
        for name, inner in lists.items():
            for position, item in enumerate(field_of(entry, name, list, dict) or ()):
                yield inner, _row(inner, item, {**keys, "position": position})


def _row(table: sa.Table, entry: Mapping[str, Any], keys: Mapping[str, Any]) -> Row:
    row = []
    for column in table.columns:
        item = column.type.item_type.python_type if isinstance(column.type, sa.ARRAY) else None
        value = keys.get(column.name)
        if value is None:
            value = field_of(entry, column.name, column.type.python_type, item)
        if value is None and not column.nullable:
            raise FormatError(f"it lacks its {column.name}")
        row.append(value)
    return row
