"""Asks about one run while it is analysed."""

from dataclasses import dataclass
from typing import Any

from psycopg.rows import namedtuple_row

from archive.db.database import Connection


@dataclass(frozen=True)
class RunRows:
    connection: Connection
    run_id: int

    def __call__(self, query: str, **parameters: object) -> list[Any]:
        """Gives named tuples. The query has the run's id as the parameter `run`."""
        with self.connection.cursor(row_factory=namedtuple_row) as cursor:
            cursor.execute(query, {"run": self.run_id, **parameters}, prepare=False)
            return cursor.fetchall()
