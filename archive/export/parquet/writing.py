"""Exports a run: a file for each table, and the manifest."""

import hashlib
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from io import RawIOBase
from typing import IO, Any, cast
from urllib.parse import quote

import sqlalchemy as sa
from psycopg.rows import dict_row

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.database import Connection
from archive.db.rows import Rows
from archive.db.schema import expected_schema
from archive.errors import UnavailableError, UnknownRunError, UsageError
from archive.export.parquet.destinations import Destination, destination
from archive.export.parquet.manifest import (
    MANIFEST_NAME,
    Coverage,
    Manifest,
    NewerExportError,
    TableFile,
    file_name,
)
from archive.export.parquet.tables import EXPORTED_TABLES, has_rows, write_table
from archive.formats.errors import FormatError

# A file's name has at most 255 bytes.
_LONGEST_KEY = 240


@dataclass(frozen=True, slots=True)
class ExportedRun:
    run: str
    path: str
    rows: int
    size_bytes: int
    is_pruned: bool
    is_settled: bool


def export_runs(db: Client, runs: Iterable[RunRef], output: str) -> Rows:
    """Writes each run into a folder of its own under a path or URL."""
    exported = []
    for run_id in dict.fromkeys([resolve(db, run).run_id for run in runs]):
        with db.snapshot() as connection:
            exported.append(astuple(_export_run(connection, run_id, output)))
    return Rows([field.name for field in fields(ExportedRun)], exported)


def _export_run(connection: Connection, run_id: int, output: str) -> ExportedRun:
    """Exports a run, in the open snapshot. It replaces an earlier export that holds no more."""
    coverage = Coverage.of(connection, run_id)
    if coverage is None:
        raise UnknownRunError("The run has just been deleted.")
    [(name, is_settled, identities)] = connection.execute(
        "SELECT name, is_settled, ARRAY(SELECT encode(identity, 'hex') FROM run_identities AS i"
        " WHERE i.run_id = r.run_id ORDER BY 1) FROM runs AS r WHERE run_id = %s",
        [run_id],
    )
    connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")  # Keeps rows in order.
    with destination(output, _folder_name(name)) as place:
        _require_replaceable(place, identities, coverage)
        with place.replaced():
            tables = {
                table.name: _write_file(connection, table, run_id, place)
                for table in EXPORTED_TABLES
                if has_rows(connection, table, run_id)
            }
            if not coverage.is_pruned:
                _require_all_rows(connection, run_id, tables)
            revision = expected_schema().revisions[-1]
            manifest = Manifest(name, revision, identities, coverage, tables).to_bytes()
            with place.create(MANIFEST_NAME) as stream:
                stream.write(manifest)
    rows = sum(file.rows for file in tables.values())
    size = sum(file.size for file in tables.values()) + len(manifest)
    return ExportedRun(name, place.path, rows, size, coverage.is_pruned, is_settled)


def _write_file(
    connection: Connection, table: sa.Table, run_id: int, place: Destination
) -> TableFile:
    with place.create(file_name(table.name)) as stream:
        sink = _HashingSink(stream)
        rows = write_table(connection, table, run_id, cast(IO[bytes], sink))
    return TableFile(rows, sink.tell(), sink.digest.hexdigest())


def _folder_name(run: str) -> str:
    """Names a Hive partition, which DuckDB and Spark turn back into the column `run`."""
    key = quote(run, safe="")
    if len(key) > _LONGEST_KEY:
        digest = hashlib.sha256(run.encode()).hexdigest()[:16]
        key = f"{quote(run[:18], safe='')}~{digest}"
    return f"run={key}"


def _require_all_rows(connection: Connection, run_id: int, tables: dict[str, TableFile]) -> None:
    """Checks the row counts, since the nodes of a cluster share no snapshot."""
    with connection.cursor(row_factory=dict_row) as cursor:
        [totals] = cursor.execute(
            "SELECT executions, tensors, node_stats FROM run_totals WHERE run_id = %s", [run_id]
        )
    for name, count in totals.items():
        if count != (tables[name].rows if name in tables else 0):
            raise UnavailableError(
                f"The run was not exported, because its {name} disagree with their count:"
                " try again, and if that fails too, see `tfarchive verify`."
            )


def _require_replaceable(place: Destination, identities: list[str], coverage: Coverage) -> None:
    """Refuses a folder that holds anything which the new export would not."""
    names = place.names_in(place.path)
    # The files of an export that was cut short are worth nothing without their manifest.
    if {file_name(table.name) for table in EXPORTED_TABLES}.issuperset(names):
        return
    holds = "files that are not an export"
    if MANIFEST_NAME in names:
        try:
            with place.open(MANIFEST_NAME) as stream:
                earlier = Manifest.read(stream)
        except NewerExportError:
            holds = "an export from a newer tfarchive"
        except FormatError:
            holds = "a damaged export"
        else:
            if set(earlier.identities).isdisjoint(identities):
                holds = "another run of that name"
            elif not coverage.covers(earlier.extent):
                holds = "more of this run than the archive does"
            elif {MANIFEST_NAME, *map(file_name, earlier.tables)}.issuperset(names):
                return
    raise UsageError(f"{place.path} holds {holds}: move it away, or choose another output.")


class _HashingSink(RawIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self.digest = hashlib.sha256()
        self._stream = stream
        self._size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.digest.update(data)
        self._stream.write(data)
        self._size += len(data)
        return len(data)

    def tell(self) -> int:
        return self._size
