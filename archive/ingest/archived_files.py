"""Compares what a run has of each file with what the file holds now."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from archive.db.database import Connection
from archive.files.listing import InputFile
from archive.formats.text import storable
from archive.formats.tfrecord.framing import Damage, DamageKind, read_records
from archive.ingest.writer import fingerprint


@dataclass(frozen=True, slots=True)
class Gap:
    """Damage that was read past."""

    start: int
    # None for a single record.
    length: int | None

    @property
    def end(self) -> int:
        """The offset up to which it is known to reach."""
        return self.start + (self.length or 1)


@dataclass(frozen=True, slots=True)
class ArchivedFile:
    file_id: int
    kind: str
    name: str
    path: str
    byte_offset: int
    # None for a whole message, whose id is a hash of it.
    fingerprint: bytes | None
    gaps: Sequence[Gap]

    def is_at(self, file: InputFile) -> bool:
        """Whether this is that file, perhaps in a folder that was moved."""
        return self.path == storable(file.path) or self.name == storable(file.name)

    def lacks_all_of(self, gaps: Iterable[Gap]) -> bool:
        """Whether these gaps would cost no record that is archived."""
        return all(
            gap.start >= self.byte_offset
            or any(own.start <= gap.start and gap.end <= own.end for own in self.gaps)
            for gap in gaps
        )

    def is_continued_by(self, file: InputFile) -> bool:
        """Whether the file still holds what is archived, and perhaps more."""
        if file.size < self.byte_offset:
            return False
        with file.open() as stream:
            if not self.gaps:
                return fingerprint(stream, self.byte_offset) == self.fingerprint
            # Filling a gap changes the fingerprint, so go by where the records lie.
            edges = {self.byte_offset, *(gap.start for gap in self.gaps)}
            edges |= {gap.end for gap in self.gaps if gap.length}
            reached = 0
            for piece in read_records(stream, 0, file.size):
                if isinstance(piece, Damage):
                    if not self.lacks_all_of([Gap(piece.start, piece.stretch_bytes)]):
                        return False
                    edges -= {piece.start}
                else:
                    edges.difference_update(piece.offsets.tolist())
                reached = piece.end or reached
                if reached >= self.byte_offset:
                    break
            return edges <= {reached}

    def is_mended_in(self, file: InputFile) -> bool:
        """Whether a gap has been filled, wholly or in part, and nothing else has changed."""
        if not self.gaps or file.size < self.byte_offset:
            return False
        with file.open() as stream:
            firsts = (next(read_records(stream, gap.start, file.size), None) for gap in self.gaps)
            is_as_it_was = (
                all(
                    isinstance(first, Damage) and Gap(first.start, first.stretch_bytes) == gap
                    for first, gap in zip(firsts, self.gaps, strict=True)
                )
                and fingerprint(stream, self.byte_offset) == self.fingerprint
            )
        return not is_as_it_was and self.is_continued_by(file)


def archived_files(connection: Connection, run_id: int) -> list[ArchivedFile]:
    damage = defaultdict(list)
    for file_id, start, length in connection.execute(
        "SELECT source_id, byte_offset, lost_bytes FROM problems"
        " WHERE run_id = %s AND kind = ANY(%s) ORDER BY byte_offset",
        [run_id, [kind.value for kind in DamageKind]],
    ):
        damage[file_id].append(Gap(start, length))
    rows = connection.execute(
        "SELECT file_id, kind, name, path, byte_offset, fingerprint FROM files"
        " WHERE run_id = %s ORDER BY name",
        [run_id],
    )
    return [
        ArchivedFile(
            file_id, kind, name, path, end, digest, [g for g in damage[file_id] if g.start < end]
        )
        for file_id, kind, name, path, end, digest in rows
    ]
