"""Writes the FULL_TENSOR values that a run lacks."""

from collections.abc import Mapping
from contextlib import ExitStack

import psycopg

from archive.analysis.marks import Marks
from archive.analysis.runs.tallies import count_values_in
from archive.db.copy import open_row_copy
from archive.db.database import Connection
from archive.db.tables.tensors import tensor_values
from archive.formats.tensors.values import TensorValue

_MAX_KNOWN_DIGESTS = 100_000


class ValueWriter(ExitStack):
    """Keeps its COPY open until it is closed. Throw it away if a transaction fails.

    Asking which values are stored ends the COPY and leaves the server idle. So it remembers those
    that it has met, and while they are all that the run has, it need not ask.
    """

    def __init__(self, connection: Connection, run_id: int) -> None:
        super().__init__()
        self._connection = connection
        self._run_id = run_id
        self._known: set[bytes] = set()
        self._knows_all: bool | None = None
        self._sent: list[bytes] = []
        self._copy: psycopg.Copy | None = None

    def write(self, values: Mapping[bytes, TensorValue]) -> None:
        if len(self._known) > _MAX_KNOWN_DIGESTS:
            self._known, self._knows_all = set(), False
        if unknown := values.keys() - self._known:
            self._known |= self._stored_among(unknown)
        for digest, value in values.items():
            if digest not in self._known:
                self._known.add(digest)
                self._send(value)

    def flush(self) -> None:
        """Ends a batch, once the COPY is closed."""
        if self._sent:
            count_values_in(Marks(self._connection, self._run_id), self._sent)
            self._sent = []

    def _stored_among(self, digests: set[bytes]) -> set[bytes]:
        if self._knows_all is None:
            query = "SELECT FROM tensor_values WHERE run_id = %s ORDER BY value_digest LIMIT 1"
            self._knows_all = not self._connection.execute(query, [self._run_id]).rowcount
        if self._knows_all:
            return set()
        self.close()
        found = self._connection.execute(
            "SELECT value_digest FROM tensor_values WHERE run_id = %s AND value_digest = ANY(%b)",
            [self._run_id, list(digests)],
            prepare=False,
        )
        return {digest for (digest,) in found}

    def _send(self, value: TensorValue) -> None:
        if self._copy is None:
            self.callback(setattr, self, "_copy", None)
            self._copy = self.enter_context(open_row_copy(self._connection, tensor_values))
        self._sent.append(value.digest)
        self._copy.write_row(
            (
                *(self._run_id, value.digest, value.dtype, list(value.shape), value.byte_size),
                *(value.minimum, value.maximum, value.mean, value.norm, value.content),
            )
        )
