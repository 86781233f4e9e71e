"""Ingests a run that `tfarchive export` wrote, in one transaction: whole, or not at all."""

from collections import Counter
from typing import TYPE_CHECKING

import psycopg
from psycopg.rows import dict_row

from archive.analysis.history.series import assign_series
from archive.analysis.runs.names import MAX_NAME_LENGTH
from archive.analysis.stages import reanalyse
from archive.db.database import Connection
from archive.db.ids import content_id
from archive.db.locks import registry_transaction, run_lock
from archive.db.partitions import ensure_partitions
from archive.db.run_tables import RECORDED_TABLES, delete_rows
from archive.export.parquet import require_parquet
from archive.export.parquet.manifest import (
    MANIFEST_NAME,
    STAGING_PREFIX,
    Coverage,
    Manifest,
    NewerExportError,
)
from archive.files.listing import Folder
from archive.formats.errors import FormatError
from archive.ingest.options import IngestOptions
from archive.ingest.problems import (
    FILE_FAILURES,
    Problem,
    from_failure,
    record_problems,
)
from archive.ingest.progress import Progress
from archive.ingest.registry import DELETED, Registry, add_missing_tags
from archive.ingest.renaming import Renamed
from archive.ingest.report import IngestReport, Outcome, RunReport

if TYPE_CHECKING:
    from archive.export.parquet.reading import ExportReader

# Every export has these, so one that has lost its manifest is still noticed.
_TELLTALE_NAMES = {MANIFEST_NAME, "run_identities.parquet"}


class _ConflictError(FormatError):
    """The export is sound, but taking it would lose something that the archive has."""


class _OvertakenError(Exception):
    """Somebody else added or removed the run meanwhile, so it must be looked up again."""


def is_export(folder: Folder) -> bool:
    is_staging = folder.path.rpartition("/")[2].startswith(STAGING_PREFIX)
    return not is_staging and any(file.name in _TELLTALE_NAMES for file in folder.files)


def ingest_export(
    connection: Connection,
    folder: Folder,
    options: IngestOptions,
    progress: Progress,
    *,
    is_alone: bool = True,
    wakes_pruned: bool = False,
) -> IngestReport:
    """Safe to repeat, and to run twice at once. Of a run that is here, only the manifest is read.

    `is_alone` says whether a name in `options` is the run's, or a prefix. With `wakes_pruned`, a
    pruned run comes back even without `options.restore`.
    """
    report, problems = IngestReport(), []
    try:
        export = _ExportIngest(connection, folder, options, progress, is_alone)
        if run := export.run(wakes_pruned or options.restore):
            report.runs.append(run)
            report.renamed = export.renamed
        else:
            report.deleted.append(folder.path)
    except (*FILE_FAILURES, psycopg.IntegrityError) as error:
        problems.append(_as_problem(folder.path, error))
    source = content_id("export", folder.path)
    report.problems += record_problems(connection, None, source, problems)
    return report


def _as_problem(path: str, error: Exception) -> Problem:
    if not isinstance(error, FormatError):
        return from_failure(path, error)
    kinds = {NewerExportError: "newer_export", _ConflictError: "conflicting_export"}
    kind = kinds.get(type(error), "damaged_export")
    return Problem(path, None, kind, f"The export was not ingested: {error}.")


class _ExportIngest:
    def __init__(
        self,
        connection: Connection,
        folder: Folder,
        options: IngestOptions,
        progress: Progress,
        is_alone: bool,
    ) -> None:
        self._connection = connection
        self._options = options
        self._progress = progress
        self.renamed: list[Renamed] = []
        self._files = {file.name: file for file in folder.files}
        if MANIFEST_NAME not in self._files:
            raise FormatError(f"it lacks {MANIFEST_NAME}, so it was not written or copied whole")
        with self._files[MANIFEST_NAME].open() as stream:
            self._manifest = Manifest.read(stream)
        self._identities = list(map(bytes.fromhex, self._manifest.identities))
        name = self._manifest.run
        if options.name is not None:
            name = options.name if is_alone else f"{options.name}/{name}"[-MAX_NAME_LENGTH:]
        self._registry = Registry(connection, name, options.tags, options.restore)

    def run(self, wakes_pruned: bool) -> RunReport | None:
        """None for a run that the user deleted."""
        while True:
            run_id = self._known_run()
            if run_id == DELETED:
                return None
            try:
                return self._add() if run_id is None else self._update(run_id, wakes_pruned)
            except _OvertakenError:
                continue

    def _known_run(self) -> int | None:
        known = set(self._registry.look_up(self._identities).values())
        if len(known - {DELETED}) > 1:
            raise _ConflictError("its files belong to several runs of this archive")
        return max(known, default=None)

    def _add(self) -> RunReport:
        connection, reader = self._connection, self._checked_reader()
        [(run_id,)] = connection.execute("SELECT nextval(pg_get_serial_sequence('runs', 'run_id'))")
        ensure_partitions(connection, run_id)
        with run_lock(connection, run_id), connection.transaction():
            # Naming holds up every other ingest, so it comes last. No run is named by a number.
            reader.create_run(connection, run_id, str(run_id))
            add_missing_tags(connection, [run_id], self._options.tags)
            reader.load_rows(connection, run_id)
            with registry_transaction(connection):
                if self._known_run() is not None:
                    raise _OvertakenError
                row = reader.run_row()
                name = self._registry.free_name(row["started_at"] or row["archived_at"])
                connection.execute("UPDATE runs SET name = %s WHERE run_id = %s", [name, run_id])
                self._claim_identities(run_id)
                if self._options.name is not None:
                    self.renamed = self._registry.take_name(run_id)
            self._fit_in(run_id)
            return self._report(run_id, Outcome.NEW, self._totals(run_id))

    def _update(self, run_id: int, wakes_pruned: bool) -> RunReport:
        connection, offered = self._connection, self._manifest.extent
        with run_lock(connection, run_id):
            held = Coverage.of(connection, run_id)
            if held is None:
                raise _OvertakenError
            if held.is_pruned and (offered.is_pruned or not wakes_pruned):
                return self._report(run_id, Outcome.PRUNED, Counter())
            if held.covers(offered) or offered.is_pruned:
                return self._report(run_id, Outcome.UNCHANGED, Counter())
            if not offered.covers(held):
                raise _ConflictError("it lacks records that the archive has, or has summaries of")
            reader = self._checked_reader()
            ensure_partitions(connection, run_id)
            with connection.transaction():
                before = Counter() if held.is_pruned else self._totals(run_id)
                self._replace_rows(run_id, reader)
                outcome = Outcome.RESTORED if held.is_pruned else Outcome.EXTENDED
                return self._report(run_id, outcome, self._totals(run_id) - before)

    def _replace_rows(self, run_id: int, reader: "ExportReader") -> None:
        """The run keeps its id, name, tags and pin."""
        connection = self._connection
        delete_rows(connection, run_id, RECORDED_TABLES)
        # Its files may have grown while it was pruned, so the next scan must look at them.
        connection.execute("DELETE FROM seen_files WHERE run_id = %s", [run_id])
        reader.load_rows(connection, run_id)
        with registry_transaction(connection):
            self._claim_identities(run_id)
            connection.execute(
                "UPDATE runs SET pruned_at = NULL, is_settled = %(is_settled)s,"
                " analysis_version = %(analysis_version)s,"
                " started_at = least(started_at, %(started_at)s) WHERE run_id = %(run_id)s",
                reader.run_row() | {"run_id": run_id},
            )
        self._fit_in(run_id)

    def _checked_reader(self) -> "ExportReader":
        require_parquet()
        from archive.export.parquet.reading import ExportReader

        self._progress.reading(self._manifest.run)
        return ExportReader(self._manifest, self._files)

    def _claim_identities(self, run_id: int) -> None:
        self._connection.execute(
            "INSERT INTO run_identities SELECT unnest(%b::bytea[]), %s ON CONFLICT (identity)"
            " DO UPDATE SET run_id = coalesce(run_identities.run_id, excluded.run_id)",
            [self._identities, run_id],
        )

    def _fit_in(self, run_id: int) -> None:
        """A run's series depends on the runs around it, and its analysis may be an older one."""
        assign_series(self._connection, run_id)
        reanalyse(self._connection, run_id)

    def _totals(self, run_id: int) -> Counter[str]:
        with self._connection.cursor(row_factory=dict_row) as cursor:
            row = cursor.execute("SELECT * FROM run_totals WHERE run_id = %s", [run_id]).fetchone()
        if row is None:
            raise FormatError("it holds no counts")
        return Counter({name: count for name, count in row.items() if name != "run_id"})

    def _report(self, run_id: int, outcome: Outcome, added: Counter[str]) -> RunReport:
        [(name,)] = self._connection.execute("SELECT name FROM runs WHERE run_id = %s", [run_id])
        return RunReport(run_id, name, outcome, +added)
