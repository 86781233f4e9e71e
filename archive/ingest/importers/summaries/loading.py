"""Loads an event file whose run is known."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

from archive.db.ids import content_id
from archive.files.listing import InputFile
from archive.formats.errors import FormatError, LimitError
from archive.formats.event_files.events import EventDecoder
from archive.formats.event_files.summaries import Summaries
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Records, read_records
from archive.ingest.importers.profiles.catalog import NodeCatalog
from archive.ingest.importers.profiles.profile import Profile, ProfileSource
from archive.ingest.importers.profiles.writer import ProfileWriter
from archive.ingest.importers.run_metadata import read_profiles
from archive.ingest.importers.summaries.writer import SummaryWriter, resumed_decoder
from archive.ingest.plan import Input
from archive.ingest.problems import Problem
from archive.ingest.writer import Batch, Chunk, FileKey, RunWriter


def load_event_file(item: Input[Any], writer: RunWriter) -> None:
    """Stores what the run lacks of the file."""
    key, file = item.key, item.scanned.file
    writer.adopt_better_name(key, file)
    if _register(item, writer):
        writer.add_records(key, file, partial(_EventLoader, writer, key, file))


def _register(item: Input[Any], writer: RunWriter) -> bool:
    """Notes the file's split. If release 0.1 archived part of it, reads that part's summaries.

    False if this copy of the file no longer has that part.
    """
    connection, ids = writer.connection, [writer.run_id, item.key.file_id]
    split = item.split
    known = connection.execute(
        "SELECT split FROM event_files WHERE run_id = %s AND file_id = %s", ids
    ).fetchone()
    if known and split in (None, *known):
        return True
    if known is None and writer.refuses(item.key, item.scanned.file):
        return False
    with connection.transaction():
        connection.execute(
            "INSERT INTO event_files VALUES (%s, %s, %s)"
            " ON CONFLICT (run_id, file_id) DO UPDATE SET split = excluded.split",
            [*ids, split],
        )
        writer.add_counts({} if known else _read_passed_over(item, writer))
    return True


def _read_passed_over(item: Input[Any], writer: RunWriter) -> Counter[str]:
    counts: Counter[str] = Counter()
    if end := writer.archived_bytes(item.key):
        summaries, seq = SummaryWriter(writer.connection, writer.run_id, item.key.file_id), 0
        with item.scanned.file.open() as stream:
            for piece in read_records(stream, 0, end):
                if isinstance(piece, Records):
                    counts["scalars"] += summaries.add(piece.payloads, seq)[1]
                if summaries.is_full:
                    summaries.flush()
                seq += len(piece.payloads) if isinstance(piece, Records) else 1
        summaries.flush()
        writer.has_grown |= summaries.has_written
    return +counts


def has_more(item: Input[Any], writer: RunWriter) -> bool:
    """Tells whether the file has gained a summary or a RunMetadata."""
    file, decoder = (
        item.scanned.file,
        resumed_decoder(writer.connection, writer.run_id, item.key.file_id),
    )
    with file.open() as stream:
        pieces = read_records(stream, writer.archived_bytes(item.key), file.size)
        blocks = (decoder.decode(each.payloads) for each in pieces if isinstance(each, Records))
        return any(len(found.values) or found.others for found in blocks)


class _EventLoader:
    def __init__(self, writer: RunWriter, key: FileKey, file: InputFile) -> None:
        self._file_id = key.file_id
        self._file_name, self._path = storable(file.name), file.path
        self._summaries = SummaryWriter(writer.connection, writer.run_id, key.file_id)
        self._profiles = ProfileWriter(writer.connection, writer.run_id)
        self._nodes = NodeCatalog()
        earlier = writer.connection.execute(
            "SELECT DISTINCT tag, carrier FROM profiles WHERE run_id = %s AND file_id = %s",
            [writer.run_id, key.file_id],
        )
        self._decoder = EventDecoder(dict(earlier.fetchall()))
        reported = writer.connection.execute(
            "SELECT detail FROM problems"
            " WHERE source_id = %s AND kind = 'past_limit' AND byte_offset < %s",
            [key.file_id, writer.archived_bytes(key)],
        )
        self._limits_met = {detail for (detail,) in reported}

    def load(self, batch: Batch) -> Mapping[str, int]:
        counts: Counter[str] = Counter()
        chunks = iter(batch)
        for first in chunks:
            counts += self._profiles.stream(self._read(chain([first], chunks), batch, counts))
            self._summaries.flush()
        return +counts

    def _read(
        self, chunks: Iterator[Chunk], batch: Batch, counts: Counter[str]
    ) -> Iterator[Profile]:
        """Yields profiles and buffers summaries, until those must be written."""
        for chunk in chunks:
            found, points = self._summaries.add(chunk.payloads, chunk.first_seq)
            counts["scalars"] += points
            for source, profile in read_profiles(self._carried_by(chunk, found), self._nodes):
                if isinstance(profile, FormatError):
                    found.rejected[source.seq - chunk.first_seq] = profile
                else:
                    yield profile
            for index, error in sorted(found.rejected.items()):
                if isinstance(error, LimitError):
                    self._note_limit(batch, int(chunk.offsets[index]), error)
                else:
                    batch.reject(chunk, index, str(error))
            if self._summaries.is_full:
                return

    def _note_limit(self, batch: Batch, offset: int, error: LimitError) -> None:
        """Reports each limit once, since a program that passes one does so on every step."""
        detail = f"This record and any later ones like it were left out: {error}."
        if detail not in self._limits_met:
            self._limits_met.add(detail)
            batch.problems.append(Problem(self._path, offset, "past_limit", detail))

    def _carried_by(self, chunk: Chunk, found: Summaries) -> Iterator[tuple[bytes, ProfileSource]]:
        indexes = list(found.others)
        found.others.clear()  # They are copies of the records.
        for index in indexes:
            seq = chunk.first_seq + index
            try:
                all_carried = self._decoder.decode(chunk.payloads[index])
            except FormatError as error:
                found.rejected[index] = error
                continue
            for position, carried in enumerate(all_carried):
                yield (
                    carried.payload,
                    ProfileSource(
                        profile_id=content_id("profile", self._file_id, seq, position),
                        file_id=self._file_id,
                        file_name=self._file_name,
                        seq=seq,
                        carrier=carried.carrier.value,
                        tag=carried.tag,
                        event_step=carried.step,
                        wall_time=carried.wall_time or None,
                    ),
                )
