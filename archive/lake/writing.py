"""Exports a run. Its files are written aside, and put in place only when all are there."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import RawIOBase
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import quote

from fsspec.core import url_to_fs  # type: ignore[import-untyped]
from fsspec.implementations.local import LocalFileSystem  # type: ignore[import-untyped]
from psycopg.rows import dict_row

from archive.errors import UnavailableError, UnknownRunError, UsageError
from archive.formats.errors import FormatError
from archive.lake.manifest import (
    MANIFEST_NAME,
    STAGING_PREFIX,
    Extent,
    Manifest,
    NewerExportError,
    TableFile,
    file_name,
)
from archive.lake.tables import EXPORTED_TABLES, has_rows, write_table
from archive.store.database import Connection
from archive.store.schema import own_blueprint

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


def export_run(connection: Connection, run_id: int, output: str) -> ExportedRun:
    """Call it in a snapshot. An earlier export of the run is replaced, unless it holds more."""
    extent = Extent.of(connection, run_id)
    if extent is None:
        raise UnknownRunError("The run has just been deleted.")
    [(name, is_settled, identities)] = connection.execute(
        "SELECT name, is_settled, ARRAY(SELECT encode(identity, 'hex') FROM run_identities AS i"
        " WHERE i.run_id = r.run_id ORDER BY 1) FROM runs AS r WHERE run_id = %s",
        [run_id],
    )
    connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")  # Keeps rows in order.
    with _store_errors(output):
        place = _Place(output, _folder_name(name))
        place.require_replaceable(identities, extent)
        with place.staged():
            tables = {}
            for table in EXPORTED_TABLES:
                if has_rows(connection, table, run_id):
                    with place.create(file_name(table.name)) as sink:
                        rows = write_table(connection, table, run_id, cast(IO[bytes], sink))
                    tables[table.name] = TableFile(rows, sink.tell(), sink.digest.hexdigest())
            if not extent.is_pruned:
                _require_all_rows(connection, run_id, tables)
            revision = own_blueprint().revisions[-1]
            with place.create(MANIFEST_NAME) as sink:
                sink.write(Manifest(name, revision, identities, extent, tables).to_bytes())
    rows = sum(file.rows for file in tables.values())
    size = sum(file.size for file in tables.values()) + sink.tell()
    return ExportedRun(name, place.display, rows, size, extent.is_pruned, is_settled)


def _folder_name(run: str) -> str:
    """A Hive partition, which DuckDB and Spark turn back into the column `run`."""
    key = quote(run, safe="")
    if len(key) > _LONGEST_KEY:
        digest = hashlib.sha256(run.encode()).hexdigest()[:16]
        key = f"{quote(run[:18], safe='')}~{digest}"
    return f"run={key}"


def _require_all_rows(connection: Connection, run_id: int, tables: dict[str, TableFile]) -> None:
    """The nodes of a cluster share no snapshot, and whoever exports is about to prune."""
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


@contextmanager
def _store_errors(output: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError) as error:
        raise UsageError(f"Cannot write to {output}: {error.strerror or error}.") from error
    except OSError as error:
        raise UnavailableError(f"Cannot write to {output}: {error.strerror or error}.") from error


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


class _Place:
    """Where one run goes, on a disk or in an object store."""

    def __init__(self, output: str, folder: str) -> None:
        if "://" not in output:
            self._files, root = LocalFileSystem(), str(Path(output).absolute())
        else:
            try:
                self._files, root = url_to_fs(output, use_listings_cache=False)
            except (ImportError, ValueError) as error:
                raise UsageError(f"Cannot write to {output}: {error}.") from None
        self._is_local = isinstance(self._files, LocalFileSystem)
        self._root = root.rstrip("/")
        self._final = f"{self._root}/{folder}"
        self._staging = f"{self._root}/{STAGING_PREFIX}{secrets.token_hex(8)}"
        self.display = f"{output.rstrip('/')}/{folder}"

    def require_replaceable(self, identities: list[str], extent: Extent) -> None:
        try:
            with self._files.open(f"{self._final}/{MANIFEST_NAME}", "rb") as stream:
                earlier = Manifest.read(stream)
        except NewerExportError:
            holds = "an export from a newer tfarchive"
        except FormatError:
            holds = "a damaged export"
        except FileNotFoundError:
            ours = {file_name(table.name) for table in EXPORTED_TABLES}
            if ours.issuperset(self._names_in(self._final)):
                return
            holds = "files that are not an export"
        else:
            if set(earlier.identities).isdisjoint(identities):
                holds = "another run of that name"
            elif not extent.covers(earlier.extent):
                holds = "more of this run than the archive does"
            else:
                return
        raise UsageError(f"{self.display} holds {holds}: move it away, or choose another output.")

    @contextmanager
    def staged(self) -> Iterator[None]:
        """What is created inside becomes the run's folder, if nothing fails."""
        if self._is_local:
            self._files.makedirs(self._staging)
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self._remove(self._staging)
            raise
        if self._is_local:
            self._rename_into_place()
        else:
            self._copy_into_place()

    @contextmanager
    def create(self, name: str) -> Iterator[_HashingSink]:
        with self._files.open(f"{self._staging}/{name}", "wb") as stream:
            yield _HashingSink(stream)
            if self._is_local:
                stream.flush()
                os.fsync(stream.fileno())

    def _rename_into_place(self) -> None:
        replaced = f"{self._staging}-replaced"
        _sync_folder(self._staging)
        with suppress(FileNotFoundError):
            Path(self._final).rename(replaced)
        Path(self._staging).rename(self._final)
        _sync_folder(self._root or "/")
        self._remove(replaced)

    def _copy_into_place(self) -> None:
        """Objects cannot be renamed, so the manifest goes first and comes back last."""
        self._remove(self._final)
        for name in reversed(self._names_in(self._staging)):
            self._files.cp_file(f"{self._staging}/{name}", f"{self._final}/{name}")
        self._remove(self._staging)

    def _remove(self, folder: str) -> None:
        if self._is_local:
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
            return
        for name in self._names_in(folder):
            self._files.rm_file(f"{folder}/{name}")

    def _names_in(self, folder: str) -> list[str]:
        """The manifest first."""
        try:
            names = [path.rpartition("/")[2] for path in self._files.ls(folder, detail=False)]
        except FileNotFoundError:
            return []
        return sorted(filter(None, names), key=lambda name: name != MANIFEST_NAME)


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
