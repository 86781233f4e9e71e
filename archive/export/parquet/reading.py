"""Copies an exported run's files into the tables."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from archive.db.copy import copy_rows, insert_new
from archive.db.database import Connection
from archive.db.locks import source_text_lock
from archive.db.run_tables import RECORDED_TABLES, USER_TABLES
from archive.db.tables.dumps import source_files, source_texts
from archive.db.tables.runs import problems, run_identities, runs
from archive.export.parquet.manifest import Manifest, file_name
from archive.export.parquet.tables import EXPORTED_TABLES, read_table
from archive.files.listing import InputFile
from archive.formats.errors import FormatError


class ExportReader:
    """Loads an export. It first checks every file against the manifest, and raises FormatError."""

    def __init__(self, manifest: Manifest, files: Mapping[str, InputFile]) -> None:
        self._manifest = manifest
        self._files = files
        if unknown := manifest.tables.keys() - {table.name for table in EXPORTED_TABLES}:
            raise FormatError(f"it holds the table {min(unknown)}, which this tfarchive lacks")
        for table, expected in manifest.tables.items():
            name = file_name(table)
            if name not in files:
                raise FormatError(f"{name} is missing")
            with files[name].open() as stream:
                digest = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
            if digest.hexdigest() != expected.sha256:
                raise FormatError(f"{name} fails its checksum")

    def create_run(self, connection: Connection, run_id: int, name: str) -> None:
        """Creates the run as the user left it, with its tags and verdict and none of its rows."""
        row = self.run_row() | {"run_id": run_id, "name": name, "named_after": None}
        copy_rows(connection, runs, [list(row.values())], list(row))
        for table in USER_TABLES:
            self._load(connection, table, run_id)

    def run_row(self) -> dict[str, Any]:
        for columns in self._batches(runs):
            # Release 0.1 did not record the version.
            return {"analysis_version": 0} | {name: values[0] for name, values in columns.items()}
        raise FormatError(f"{file_name(runs.name)} holds no run")

    def load_rows(self, connection: Connection, run_id: int) -> None:
        """Loads the rows into a run that has none, in the open transaction."""
        for table in RECORDED_TABLES:
            if table is not source_files:
                self._load(connection, table, run_id)
        # Last, because every ingest needs this lock, and it is held until the commit.
        source_text_lock(connection)
        self._load_source_texts(connection)
        self._load(connection, source_files, run_id)
        for columns in self._batches(problems):
            rows = [(run_id, *row) for row in zip(*columns.values(), strict=True)]
            insert_new(connection, problems, rows, ["run_id", *columns])

    def claim_identities(self, connection: Connection, run_id: int) -> None:
        """Gives the run its identities, with their facts. It takes none from another run."""
        for columns in self._batches(run_identities):
            keys = columns["identity"]
            connection.execute(
                "DELETE FROM run_identities"
                " WHERE identity = ANY(%b) AND (run_id IS NULL OR run_id = %s)",
                [keys, run_id],
            )
            # Release 0.1 exported no facts.
            given = {"run_id": [run_id] * len(keys), "is_legacy": [True] * len(keys)} | columns
            rows = list(zip(*given.values(), strict=True))
            insert_new(connection, run_identities, rows, list(given))

    def _load_source_texts(self, connection: Connection) -> None:
        for columns in self._batches(source_texts):
            digests = columns["text_digest"]
            stored = connection.execute(
                "SELECT text_digest FROM source_texts WHERE text_digest = ANY(%b)", [digests]
            )
            known = {digest for (digest,) in stored}
            rows = zip(*columns.values(), strict=True)
            new = [row for row, digest in zip(rows, digests, strict=True) if digest not in known]
            copy_rows(connection, source_texts, new, list(columns))

    def _load(self, connection: Connection, table: sa.Table, run_id: int) -> None:
        for columns in self._batches(table):
            rows = ((run_id, *row) for row in zip(*columns.values(), strict=True))
            copy_rows(connection, table, rows, ["run_id", *columns])

    def _batches(self, table: sa.Table) -> Iterator[dict[str, list[Any]]]:
        if table.name in self._manifest.tables:
            with self._files[file_name(table.name)].open() as stream:
                yield from read_table(table, stream)
