"""Adds files to a run, in batches that each commit their rows, counts and offset together."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass, field, fields, replace
from typing import IO, Protocol

import numpy as np
from numpy.typing import NDArray
from psycopg import sql
from psycopg.rows import dict_row

from archive.db.copy import copy_rows, stored_ids
from archive.db.database import Connection
from archive.db.ids import content_digest
from archive.db.statistics import Summariser
from archive.db.tables.runs import files as files_table
from archive.errors import UnavailableError
from archive.files.listing import InputFile
from archive.files.temporary_names import is_better_name
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, Records, read_records
from archive.formats.tfrecord.payloads import Payloads
from archive.ingest.options import IngestOptions
from archive.ingest.problems import FailedFiles, Problem, from_damage, record_problems
from archive.ingest.progress import Progress

# Bounds the memory of a batch, and the work that an interruption can cost.
BATCH_BYTES = 48 << 20

_FINGERPRINT_HEAD_BYTES = 4 << 10
_FINGERPRINT_TAIL_BYTES = 64 << 10


@dataclass(frozen=True, slots=True)
class FileKey:
    file_id: int
    kind: str
    set_id: int | None = None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """How far a file is archived: its row of the table files."""

    path: str
    byte_offset: int = 0
    next_seq: int = 0
    is_seq_exact: bool = True
    unread_bytes: int = 0
    fingerprint: bytes | None = None


@dataclass(frozen=True, slots=True)
class Chunk:
    """Intact records whose positions count up from `first_seq`."""

    payloads: Payloads
    offsets: NDArray[np.int64]
    first_seq: int
    is_seq_exact: bool


class Batch:
    """The records of one transaction, read as the loader asks for them."""

    def __init__(
        self, source: "_RecordSource", max_records: int, when_read: Callable[[int], None]
    ) -> None:
        self.problems: list[Problem] = []
        self._source = source
        self._room = self._max_records = max_records
        self._when_read = when_read

    def __iter__(self) -> Iterator[Chunk]:
        source = self._source
        first_seq, stop = source.checkpoint.next_seq, source.checkpoint.byte_offset + BATCH_BYTES
        while self._room > 0 and source.checkpoint.byte_offset < stop and not source.is_exhausted:
            piece = source.take(self._room)
            if isinstance(piece, Damage):
                self._room -= 1
                self.problems.append(from_damage(source.file.path, piece))
            else:
                self._room -= len(piece.payloads)
                yield piece
        self._when_read(source.checkpoint.next_seq - first_seq)

    def upcoming(self) -> Payloads | None:
        """The records that come next, in this batch or the next, unless they are too many."""
        piece = self._source.upcoming
        if isinstance(piece, Records) and len(piece.payloads) <= self._max_records:
            return piece.payloads
        return None

    def limit(self, max_records: int) -> None:
        """Shortens the batch, for a loader that holds all of it in memory."""
        self._room = min(self._room, max_records)

    def reject(self, chunk: Chunk, index: int, reason: str) -> None:
        """Reports a record that is intact and yet makes no sense."""
        detail = f"A record is not understood: {reason}."
        offset = int(chunk.offsets[index])
        self.problems.append(Problem(self._source.file.path, offset, "malformed", detail))


class Loader(Protocol):
    def load(self, batch: Batch) -> Mapping[str, int]:
        """Stores the batch in the open transaction; returns what to add to run_totals."""


@dataclass
class RunWriter:
    """Adds files to one run, and counts what they add. Use it only under the run's lock."""

    connection: Connection
    run_id: int
    options: IngestOptions
    progress: Progress
    failed: FailedFiles
    added: Counter[str] = field(default_factory=Counter)
    new_problems: list[Problem] = field(default_factory=list)
    has_grown: bool = False
    # What the run had before it was emptied and read again. `added` counts these too.
    replaced_totals: Counter[str] = field(default_factory=Counter)

    def trying(self, *paths: str) -> AbstractContextManager[None]:
        """Turns a failure that is the first file's fault into a problem of this run."""
        return self.failed.trying(*paths, run_id=self.run_id)

    def archived_bytes(self, key: FileKey) -> int:
        query = "SELECT byte_offset FROM files WHERE run_id = %s AND file_id = %s"
        row = self.connection.execute(query, [self.run_id, key.file_id]).fetchone()
        return int(row[0]) if row else 0

    def add_records(self, key: FileKey, file: InputFile, make_loader: Callable[[], Loader]) -> None:
        """Archives what a framed file has gained since its checkpoint."""
        stored = self._checkpoint(key, file)
        with file.open() as stream, Summariser(self.connection, self.run_id) as summariser:
            if self._refuses(key, stored, file, stream):
                return
            self.progress.advanced(stored.byte_offset)
            source = _RecordSource(file, stream, stored, self.progress)
            loader = None if source.is_exhausted else make_loader()
            while True:
                # Once a batch is read this process only waits, which frees a processor.
                batch = Batch(source, self.options.batch_size, when_read=summariser.note_sent)
                with self.connection.transaction():
                    counts = loader.load(batch) if loader else {}
                    reached = source.reached()
                    has_changed = replace(reached, path=stored.path) != stored
                    self._advance(key, stored, reached)
                    found = record_problems(
                        self.connection,
                        self.run_id,
                        key.file_id,
                        sorted(batch.problems, key=lambda problem: problem.byte_offset or 0),
                        since_offset=stored.byte_offset,
                    )
                    if has_changed:
                        self._add_to_totals(counts)
                self.added.update(counts)
                self.new_problems += found
                self.has_grown |= reached.byte_offset > stored.byte_offset
                stored = reached
                if source.is_exhausted:
                    return

    def add_whole_files(
        self, files: Mapping[FileKey, InputFile], write: Callable[[], Mapping[str, int]]
    ) -> None:
        """Archives unframed files in one transaction.

        `write` stores their rows, and returns what to add to run_totals.
        """
        with self.connection.transaction():
            known = stored_ids(
                self.connection, files_table, self.run_id, (k.file_id for k in files)
            )
            new = []
            for key, file in files.items():
                if key.file_id in known:
                    stored = self._checkpoint(key, file)
                    self._advance(key, stored, replace(stored, byte_offset=file.size, next_seq=1))
                else:
                    names = storable(file.name), storable(file.path)
                    new.append(
                        (self.run_id, key.file_id, key.kind, key.set_id, *names, file.size, 1)
                    )
            copy_rows(self.connection, files_table, new, _WHOLE_FILE_COLUMNS)
            counts = write()
            self._add_to_totals(counts)
        self.added.update(counts)
        self.has_grown = True

    def add_counts(self, counts: Mapping[str, int]) -> None:
        """Counts rows that the open transaction adds without advancing in any file."""
        self._add_to_totals(counts)
        self.added.update(counts)

    def refuses(self, key: FileKey, file: InputFile) -> bool:
        """Tells whether the file no longer holds what was archived from it, and reports that."""
        with file.open() as stream:
            return self._refuses(key, self._checkpoint(key, file), file, stream)

    def adopt_better_name(self, key: FileKey, file: InputFile) -> None:
        """Renames an archived file after this copy, if its name is better. Names give steps."""
        name, where = storable(file.name), "WHERE run_id = %s AND file_id = %s"
        ids = [self.run_id, key.file_id]
        stored = self.connection.execute(f"SELECT name, path FROM files {where}", ids).fetchone()
        if stored and is_better_name(name, storable(file.path), *stored):
            with self.connection.transaction():
                self.connection.execute(f"UPDATE files SET name = %s {where}", [name, *ids])
                self.connection.execute(f"UPDATE profiles SET file_name = %s {where}", [name, *ids])
                self._add_to_totals({})

    def _add_to_totals(self, counts: Mapping[str, int]) -> None:
        """Adds to the run's totals, and marks its analysis as out of date."""
        self.connection.execute(
            "UPDATE runs SET is_settled = false WHERE run_id = %s AND is_settled", [self.run_id]
        )
        if counts:
            sums = sql.SQL(", ").join(
                sql.SQL("{0} = {0} + %s").format(sql.Identifier(name)) for name in counts
            )
            statement = sql.SQL("UPDATE run_totals SET {} WHERE run_id = %s").format(sums)
            self.connection.execute(statement, [*counts.values(), self.run_id])

    def _checkpoint(self, key: FileKey, file: InputFile) -> Checkpoint:
        path = storable(file.path)
        row = self.connection.execute(_SELECT_CHECKPOINT, [self.run_id, key.file_id]).fetchone()
        if row:
            return Checkpoint(*row)
        with self.connection.transaction():
            self.connection.execute(
                "INSERT INTO files (run_id, file_id, kind, set_id, name, path)"
                " VALUES (%s, %s, %s, %s, %s, %s)",
                [self.run_id, key.file_id, key.kind, key.set_id, storable(file.name), path],
            )
            # Even an empty file changes what the run is known to lack.
            self._add_to_totals({})
        return Checkpoint(path)

    def _advance(self, key: FileKey, stored: Checkpoint, reached: Checkpoint) -> None:
        # The run's lock already excludes other writers, unless a pooler has mixed up sessions.
        if reached == stored:
            return
        values = [*astuple(reached), self.run_id, key.file_id, stored.byte_offset]
        if not self.connection.execute(_ADVANCE_CHECKPOINT, values).rowcount:
            raise UnavailableError("Another ingest wrote to this run at the same time; try again.")
        if reached.path != stored.path:
            self.connection.execute(
                "UPDATE problems SET file = %s, gone_at = NULL"
                " WHERE source_id = %s AND byte_offset IS NOT NULL",
                [reached.path, key.file_id],
            )

    def _refuses(
        self, key: FileKey, stored: Checkpoint, file: InputFile, stream: IO[bytes]
    ) -> bool:
        """Tells whether the file no longer holds what was archived from it, and reports that."""
        end = stored.byte_offset
        if file.size < end:
            kind, cause = "shrunk", f"It has {file.size:,} bytes, but {end:,} were archived"
        elif stored.fingerprint and stored.fingerprint != fingerprint(stream, end):
            kind, cause = "rewritten", f"It differs from what was archived from {stored.path}"
        else:
            return False
        self.progress.advanced(file.size)
        # A shorter one elsewhere is an earlier copy of a file that has grown since.
        if kind == "rewritten" or stored.path == storable(file.path):
            problem = Problem(file.path, None, kind, f"{cause}. The archive keeps what it has.")
            self.new_problems += record_problems(
                self.connection, self.run_id, key.file_id, [problem], since_offset=2**62
            )
        return True


_WHOLE_FILE_COLUMNS = (
    "run_id",
    "file_id",
    "kind",
    "set_id",
    "name",
    "path",
    "byte_offset",
    "next_seq",
)
_CHECKPOINT_COLUMNS = ", ".join(each.name for each in fields(Checkpoint))
_SELECT_CHECKPOINT = f"SELECT {_CHECKPOINT_COLUMNS} FROM files WHERE run_id = %s AND file_id = %s"
_ADVANCE_CHECKPOINT = (
    f"UPDATE files SET ({_CHECKPOINT_COLUMNS}) = (%s, %s, %s, %s, %s, %s)"
    " WHERE run_id = %s AND file_id = %s AND byte_offset = %s"
)


def read_totals(connection: Connection, run_id: int | None = None) -> dict[int, Counter[str]]:
    """The row of run_totals of one run, or of each."""
    where = "" if run_id is None else "WHERE run_id = %(run)s"
    with connection.cursor(row_factory=dict_row) as cursor:
        rows = cursor.execute(f"SELECT * FROM run_totals {where}", {"run": run_id})
        return {row.pop("run_id"): Counter(row) for row in rows}


def fingerprint(stream: IO[bytes], length: int) -> bytes:
    """A hash of both ends of the first `length` bytes: cheap, however long the file."""
    stream.seek(0)
    head = stream.read(min(length, _FINGERPRINT_HEAD_BYTES))
    tail_start = max(len(head), length - _FINGERPRINT_TAIL_BYTES)
    stream.seek(tail_start)
    return content_digest(head, stream.read(length - tail_start))


class _RecordSource:
    """Hands out a file's records, and keeps the checkpoint that follows those handed out."""

    def __init__(
        self, file: InputFile, stream: IO[bytes], start: Checkpoint, progress: Progress
    ) -> None:
        self.file = file
        self.checkpoint = start
        self._stream = stream
        self._progress = progress
        self._pieces = read_records(stream, start.byte_offset, file.size)
        self.upcoming = next(self._pieces, None)
        self._ends_in_damage = False

    @property
    def is_exhausted(self) -> bool:
        return self.upcoming is None

    def take(self, max_records: int) -> Chunk | Damage:
        piece, before = self.upcoming, self.checkpoint
        assert piece is not None
        if isinstance(piece, Records) and len(piece.payloads) > max_records:
            piece, self.upcoming = piece.split(max_records)
        else:
            self.upcoming = next(self._pieces, None)
        if piece.end is None:
            self._ends_in_damage = True
            return piece
        self._progress.advanced(piece.end - before.byte_offset)
        if isinstance(piece, Damage):
            is_exact = before.is_seq_exact and piece.is_one_record
            self.checkpoint = Checkpoint(before.path, piece.end, before.next_seq + 1, is_exact)
            return piece
        next_seq = before.next_seq + len(piece.payloads)
        self.checkpoint = Checkpoint(before.path, piece.end, next_seq, before.is_seq_exact)
        return Chunk(piece.payloads, piece.offsets, before.next_seq, before.is_seq_exact)

    def reached(self) -> Checkpoint:
        offset = self.checkpoint.byte_offset
        is_waiting = self.is_exhausted and not self._ends_in_damage
        return replace(
            self.checkpoint,
            path=storable(self.file.path),
            unread_bytes=self.file.size - offset if is_waiting else 0,
            fingerprint=fingerprint(self._stream, offset) if offset else None,
        )
