"""Rows that belong to a content-derived id, and are written only if the run lacks that id."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from archive.db.copy import Row, copy_rows, stored_ids
from archive.db.database import Connection


class RowBatch:
    """Buffers rows for tables that begin with the run and such an id.

    Rows omit those two, and the derived columns at the end, which are filled in later.
    """

    def __init__(self) -> None:
        self._groups: defaultdict[sa.Table, dict[int, Sequence[Row]]] = defaultdict(dict)
        self.row_count = 0

    def add(self, table: sa.Table, owner_id: int, rows: Sequence[Row]) -> None:
        """Adds all the rows that the table holds for one id."""
        if rows and owner_id not in self._groups[table]:
            self._groups[table][owner_id] = rows
            self.row_count += len(rows)

    def add_numbered(self, table: sa.Table, owner_id: int, rows: Iterable[Row]) -> None:
        """Adds rows to a table whose third column is the row's position."""
        self.add(table, owner_id, [(position, *row) for position, row in enumerate(rows)])

    def flush(self, connection: Connection, run_id: int) -> None:
        """Writes the ids that the run lacks. Its lock keeps others from adding one meanwhile."""
        for table, groups in self._groups.items():
            stored = stored_ids(connection, table, run_id, groups)
            rows = [
                (run_id, owner_id, *row)
                for owner_id, group in groups.items()
                if owner_id not in stored
                for row in group
            ]
            if rows:
                copy_rows(connection, table, rows, table.columns.keys()[: len(rows[0])])
        self._groups.clear()
        self.row_count = 0
