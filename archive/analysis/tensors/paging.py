"""Reads one page of a run's tensors or executions, of which there can be millions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from archive.db.client import Client, check_page
from archive.db.rows import Rows


@dataclass(frozen=True)
class Page:
    limit: int | None
    offset: int

    def __post_init__(self) -> None:
        check_page(self.limit, self.offset)

    def read(
        self, db: Client, statement: str, params: Mapping[str, Any], count_all: Callable[[], int]
    ) -> Rows:
        """Reads the page's rows. Unlike `Client.query`, it leaves the later ones uncomputed."""
        rows = db.query(
            f"{statement} LIMIT %(limit)s OFFSET %(offset)s",
            {**params, "limit": self.limit, "offset": self.offset},
        )
        if len(rows) == self.limit:
            rows.hidden = max(0, count_all() - self.offset - len(rows))
        return rows
