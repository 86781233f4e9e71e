"""A connection that is replaced when it fails."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from psycopg.pq import TransactionStatus

from archive.db.database import Connection, Database, translated_errors
from archive.errors import UnavailableError
from archive.ingest.progress import Progress

T = TypeVar("T")

# Waits of 0.25, 1 and 4 seconds outlast an ordinary restart of the server.
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 30


@dataclass
class Session:
    database: Database
    retries: int
    progress: Progress
    on_connect: Callable[[Connection], None] = lambda _: None
    has_retried: bool = False
    _connection: Connection | None = None

    def attempt(self, step: Callable[[Connection], T]) -> T:
        """Performs a step that is safe to repeat, on a fresh connection after each outage."""
        wait = _FIRST_WAIT_SECONDS
        for _ in range(self.retries):
            try:
                return self.attempt_once(step)
            except UnavailableError as error:
                self.close()
                self.has_retried = True
                self.progress.retrying(str(error))
                time.sleep(wait)
                wait = min(wait * 4, _LONGEST_WAIT_SECONDS)
        return self.attempt_once(step)

    def attempt_once(self, step: Callable[[Connection], T]) -> T:
        with translated_errors(), self.database.naming_a_full_disk():
            if self._connection is None:
                self._connection = self.database.connect_to_add()
                self.on_connect(self._connection)
            return step(self._connection)

    def close_unless_idle(self) -> None:
        """A failure may have left the connection in the middle of anything."""
        if self._connection and self._connection.info.transaction_status != TransactionStatus.IDLE:
            self.close()

    def close(self) -> None:
        if self._connection is not None:
            connection, self._connection = self._connection, None
            connection.close()
