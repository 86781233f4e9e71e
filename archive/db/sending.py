"""Sends the data of a COPY from a second thread, so that the server never waits for the next rows.

Many systems let a local socket hold only 200 kB, which the server takes in within 3 ms. Without the
thread, it would then be idle until the caller had made more and came back to write.
"""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.copy import LibpqWriter
from psycopg.waiting import Wait

_MAX_WAITING_BYTES = 2 << 20


class BackgroundWriter(LibpqWriter):
    """A failure to send is raised by a later `write`, or at the end of the COPY."""

    def __init__(self, cursor: psycopg.Cursor[Any]) -> None:
        super().__init__(cursor)
        self._sender = ThreadPoolExecutor(max_workers=1)
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._waiting_bytes = 0
        self._is_stopped = False

    def write(self, data: Buffer) -> None:
        """Takes data that the caller will not change."""
        while self._waiting_bytes > _MAX_WAITING_BYTES:
            self._await_oldest()
        self._waiting.append(
            (self._sender.submit(self.connection.wait, self._send(data)), len(data))
        )
        self._waiting_bytes += len(data)

    def finish(self, exc: BaseException | None = None) -> None:
        try:
            while self._waiting and exc is None:
                self._await_oldest()
        except BaseException as error:
            self.finish(error)
            raise
        self._is_stopped = True
        self._sender.shutdown(cancel_futures=True)
        super().finish(exc)

    def _await_oldest(self) -> None:
        sent, size = self._waiting.popleft()
        self._waiting_bytes -= size
        sent.result()

    def _send(self, data: Buffer) -> Generator[Wait, Any, None]:
        """An operation for `Connection.wait`, which resumes it at least ten times a second."""
        pgconn = self.connection.pgconn
        while not pgconn.put_copy_data(data) and not self._is_stopped:
            yield Wait.W
        while pgconn.flush() and not self._is_stopped:
            yield Wait.W
