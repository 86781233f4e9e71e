"""Imports a run that `tfarchive export` wrote, in one transaction: whole, or not at all."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import psycopg

from archive.analysis.history.series import assign_series
from archive.analysis.runs.names import MAX_NAME_LENGTH
from archive.analysis.stages import reanalyse
from archive.db.ids import content_id
from archive.db.locks import registry_transaction
from archive.db.partitions import ensure_partitions
from archive.db.run_tables import RECORDED_TABLES, delete_rows
from archive.export.parquet.manifest import (
    MANIFEST_NAME,
    STAGING_PREFIX,
    Coverage,
    Manifest,
    NewerExportError,
)
from archive.formats.errors import FormatError
from archive.ingest.importer import Candidate, Importer, OvertakenError
from archive.ingest.importers.legacy import describe_legacy_run
from archive.ingest.naming import free_name, hand_over
from archive.ingest.parts import DELETED, Part, Role
from archive.ingest.plan import Input, Plan
from archive.ingest.problems import FILE_FAILURES, Problem, from_failure
from archive.ingest.registry import add_missing_tags
from archive.ingest.seen_files import ScannedFile
from archive.ingest.writer import RunWriter, read_totals

if TYPE_CHECKING:
    from archive.export.parquet.reading import ExportReader

# Every export has both, so one that has lost its manifest is still recognised.
_MARKER_NAMES = (MANIFEST_NAME, "run_identities.parquet")


class _ConflictError(FormatError):
    """The export is sound, but taking it would lose something that the archive has."""


class ParquetImporter(Importer["_Export"]):
    """Of a run that the archive has already, it reads only the manifest."""

    kind = "parquet"
    goes_by_names = True
    is_whole_run = True

    def recognise(self, candidate: Candidate) -> bool:
        if not any(name in candidate.siblings for name in _MARKER_NAMES):
            return False
        return not candidate.scanned.folder.rpartition("/")[2].startswith(STAGING_PREFIX)

    def set_of(self, file_name: str) -> str:
        return "the whole folder"

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input["_Export"]]:
        with _reporting_failure(plan):
            export = _Export(files, plan)
            yield Input(files[0], Part(b"", Role.TRAINING, run_id=export.find_run()), export)

    def load(self, inputs: Sequence[Input["_Export"]], writer: RunWriter) -> None:
        export = inputs[0].content
        with _reporting_failure(export.plan):
            if export.new:
                export.add(writer, export.new)
            else:
                export.update(writer)
        writer.progress.advanced(export.plan.folder.changed_bytes)


@contextmanager
def _reporting_failure(plan: Plan) -> Iterator[None]:
    """Makes a failure the one problem of the export's folder. Without one, it has none."""
    path, problems = plan.folder.path, []
    try:
        yield
    except FormatError as error:
        kinds = {NewerExportError: "newer_export", _ConflictError: "conflicting_export"}
        kind = kinds.get(type(error), "damaged_export")
        problems = [Problem(path, None, kind, f"The export was not ingested: {error}.")]
    except (*FILE_FAILURES, psycopg.IntegrityError) as error:
        problems = [from_failure(path, error)]
    plan.failed.add(path, None, problems, source_id=content_id("export", path))


class _Export:
    def __init__(self, files: Sequence[ScannedFile], plan: Plan) -> None:
        self.plan = plan
        self._connection = plan.connection
        self._files = {each.file.name: each.file for each in files}
        if MANIFEST_NAME not in self._files:
            raise FormatError(f"it lacks {MANIFEST_NAME}, so it was not written or copied whole")
        with self._files[MANIFEST_NAME].open() as stream:
            self._manifest = Manifest.read(stream)
        self._identities = list(map(bytes.fromhex, self._manifest.identities))
        # Set if the run is new to the archive.
        self.new: ExportReader | None = None

    def find_run(self) -> int:
        """The run that it is a copy of, DELETED, or the id that it will get."""
        if (known := self._known_run()) is not None:
            return known
        self.new = self._checked_reader()
        [row] = self._connection.execute("SELECT nextval(pg_get_serial_sequence('runs', 'run_id'))")
        return int(row[0])

    def _known_run(self) -> int | None:
        known = set(self.plan.look_up(self._identities).values())
        if len(known - {DELETED}) > 1:
            raise _ConflictError("its files belong to several runs of this archive")
        return max(known, default=None)

    def add(self, writer: RunWriter, reader: "ExportReader") -> None:
        connection, run_id = self._connection, writer.run_id
        writer.progress.reading(self._manifest.run)
        ensure_partitions(connection, run_id)
        with connection.transaction():
            # Naming holds up every other ingest, so it comes last. No run is named by a number.
            reader.create_run(connection, run_id, str(run_id))
            add_missing_tags(connection, {run_id: writer.options.tags})
            reader.load_rows(connection, run_id)
            with registry_transaction(connection):
                if self._known_run() is not None:
                    raise OvertakenError
                row, wanted = reader.run_row(), self._wanted_name()
                name = free_name(connection, wanted, row["started_at"] or row["archived_at"])
                connection.execute("UPDATE runs SET name = %s WHERE run_id = %s", [name, run_id])
                reader.claim_identities(connection, run_id)
                is_asked_for = writer.options.name is not None
                renamed = hand_over(connection, wanted, run_id) if is_asked_for else []
            self._fit_in(run_id)
            writer.added = self._totals(run_id)
        self.plan.renamed += renamed

    def _wanted_name(self) -> str:
        """The export's own name, or the one asked for, which for several exports is a prefix."""
        if (asked := self.plan.options.name) is None:
            return self._manifest.run
        return self.plan.folder.run_name or f"{asked}/{self._manifest.run}"[-MAX_NAME_LENGTH:]

    def update(self, writer: RunWriter) -> None:
        connection, run_id, offered = self._connection, writer.run_id, self._manifest.extent
        if (held := Coverage.of(connection, run_id)) is None:
            raise OvertakenError
        stays_pruned = held.is_pruned and not writer.options.restore_pruned
        if stays_pruned or offered.is_pruned or held.covers(offered):
            return
        if not offered.covers(held):
            raise _ConflictError("it lacks records that the archive has, or has summaries of")
        writer.progress.reading(self._manifest.run)
        reader = self._checked_reader()
        ensure_partitions(connection, run_id)
        with connection.transaction():
            writer.replaced_totals = self._totals(run_id)
            self._replace_rows(run_id, reader)
            writer.added, writer.has_grown = self._totals(run_id), True

    def _replace_rows(self, run_id: int, reader: "ExportReader") -> None:
        """Replaces the run's rows with the export's. It keeps its id, name, tags and pin."""
        connection = self._connection
        delete_rows(connection, run_id, RECORDED_TABLES)
        # Its files may have grown while it was pruned, so the next scan must look at them.
        connection.execute("DELETE FROM seen_files WHERE run_id = %s", [run_id])
        reader.load_rows(connection, run_id)
        with registry_transaction(connection):
            reader.claim_identities(connection, run_id)
            connection.execute(
                "UPDATE runs SET pruned_at = NULL, is_settled = %(is_settled)s,"
                " analysis_version = %(analysis_version)s,"
                " started_at = least(started_at, %(started_at)s) WHERE run_id = %(run_id)s",
                reader.run_row() | {"run_id": run_id},
            )
        self._fit_in(run_id)

    def _checked_reader(self) -> "ExportReader":
        from archive.export.parquet.reading import ExportReader  # Needs the extra.

        return ExportReader(self._manifest, self._files)

    def _fit_in(self, run_id: int) -> None:
        """Redoes the run's series, which depends on the others, and its analysis if it is old."""
        describe_legacy_run(self._connection, run_id)
        assign_series(self._connection, run_id)
        reanalyse(self._connection, run_id)

    def _totals(self, run_id: int) -> Counter[str]:
        if (totals := read_totals(self._connection, run_id).get(run_id)) is None:
            raise FormatError("it holds no counts")
        return totals
