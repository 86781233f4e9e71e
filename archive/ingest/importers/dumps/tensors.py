"""Writes tensors, eager or traced, with their values and rollups."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from archive.analysis.tensors.digests import DigestWriter
from archive.analysis.tensors.steps.rollups import UNKNOWN
from archive.db.copy import ColumnCopy, copy_columns, like_rows
from archive.db.database import Connection
from archive.db.tables.tensors import tensors
from archive.formats.dumps.summaries import STATISTICS, TensorCollector, TensorGroup
from archive.ingest.importers.dumps.outputs import Outputs
from archive.ingest.importers.dumps.values import ValueWriter

Columns = Mapping[str, NDArray[Any]]

_NONFINITE_COUNTS = ("nan_count", "pos_inf_count", "neg_inf_count")
_ALL_COLUMNS = tensors.columns.keys()


class TensorWriter:
    def __init__(self, connection: Connection, run_id: int, outputs: Outputs) -> None:
        self._connection = connection
        self._run_id = run_id
        self._outputs = outputs
        self._digests = DigestWriter(connection, run_id)
        self._copy = _LazyCopy(connection, run_id)
        self._values = ValueWriter(connection, run_id)
        # Rows that wait while values stream, since only one COPY can be open.
        self._held: list[dict[str, NDArray[Any]]] = []
        self._counts: Counter[str] = Counter()

    @contextmanager
    def batch(self) -> Iterator[Counter[str]]:
        """Inside, the connection is busy with COPY. Afterwards, the counts are complete."""
        self._counts = Counter()
        with self._copy, self._values:
            yield self._counts
            self.pause()
        self._outputs.flush()
        self._digests.flush()
        self._values.flush()

    def write(self, collected: TensorCollector, records: Columns) -> None:
        """`records` has each record's seq, wall_time, event_step, step and execution_seq."""
        for group in collected.groups():
            self._add_group(group, {name: each[group.record] for name, each in records.items()})
        if collected.values:
            self._copy.close()
            self._values.write(collected.values)
        else:
            self._send_held()

    def pause(self) -> None:
        """Frees the connection until the next write."""
        self._send_held()
        self._copy.close()

    def _send_held(self) -> None:
        self._values.close()
        for values in self._held:
            self._copy.write(len(values["seq"]), {"run_id": self._run_id, **values})
        self._held.clear()

    def _add_group(self, group: TensorGroup, rows: dict[str, NDArray[Any]]) -> None:
        columns = {**group.columns(), **rows, "output_id": self._outputs.add(group, rows)}
        self._digests.add(columns)
        is_nonfinite = columns.get("is_nonfinite", np.zeros(len(group.record), np.bool_))
        self._counts.update(tensors=len(group.record), nonfinite_tensors=int(is_nonfinite.sum()))
        is_null = {
            ("step",): rows["step"] == UNKNOWN,
            ("execution_seq",): rows["execution_seq"] == UNKNOWN,
            ("event_step",): rows["event_step"] == 0,
            _NONFINITE_COUNTS: ~is_nonfinite,
        }
        if group.mean is not None:
            is_null[STATISTICS] = np.isnan(group.mean)
        # Nearly every block of traces is uniform, and a slice spares copying its columns.
        is_uniform = all(mask.all() or not mask.any() for mask in is_null.values())
        for chosen in [slice(None)] if is_uniform else like_rows(*is_null.values()):
            nulls = {name for names, mask in is_null.items() if mask[chosen][0] for name in names}
            values = {
                name: columns[name][chosen]
                for name in _ALL_COLUMNS
                if name in columns and name not in nulls
            }
            self._held.append(values)


class _LazyCopy(ExitStack):
    """A COPY into tensors that names only the columns in use.

    Sending the others as NULL makes a million traces take 4.8 s instead of 4.2.
    """

    def __init__(self, connection: Connection, run_id: int) -> None:
        super().__init__()
        self._run_id = run_id
        self._connection = connection
        self._columns: set[str] = set()
        self._open: ColumnCopy | None = None

    def write(self, count: int, values: Mapping[str, NDArray[Any] | int]) -> None:
        if self._open is None or not self._columns.issuperset(values):
            self.close()
            self._columns.update(values)
            columns = [name for name in _ALL_COLUMNS if name in self._columns]
            copy = copy_columns(self._connection, tensors, columns, run_id=self._run_id)
            self.callback(setattr, self, "_open", None)
            self._open = self.enter_context(copy)
        self._open.write(count, values)
