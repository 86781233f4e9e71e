"""The file that makes a folder an exported run: it is written last, and vouches for the others."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import IO, Any, Self

from archive.db.database import Connection
from archive.db.schema import expected_schema
from archive.formats.errors import FormatError

# Spark passes over names that begin with an underscore.
MANIFEST_NAME = "_tfarchive.json"
STAGING_PREFIX = "_unfinished-"
FORMAT_VERSION = 1

_MAX_MANIFEST_BYTES = 64 << 20


class NewerExportError(FormatError):
    """The export is sound, for all we know, but not for this release to read."""


@dataclass(frozen=True, slots=True)
class TableFile:
    rows: int
    size: int
    sha256: str


@dataclass(frozen=True, slots=True)
class Coverage:
    """How much of a run some copy of it holds."""

    is_pruned: bool
    # By file_id: the records that have been read, damaged ones included.
    records: Mapping[str, int]

    @classmethod
    def of(cls, connection: Connection, run_id: int) -> Self | None:
        """Reads how much of the run the archive holds; None if there is no such run."""
        row = connection.execute(
            "SELECT pruned_at IS NOT NULL, (SELECT json_object_agg(file_id, next_seq) FROM files"
            " WHERE run_id = %(run)s AND next_seq > 0) FROM runs WHERE run_id = %(run)s",
            {"run": run_id},
        ).fetchone()
        return cls(row[0], row[1] or {}) if row else None

    def covers(self, other: "Coverage") -> bool:
        """Whether nothing is lost when this copy replaces the other."""
        if self.is_pruned and not other.is_pruned:
            return False
        return all(self.records.get(file, 0) >= count for file, count in other.records.items())


@dataclass(frozen=True, slots=True)
class Manifest:
    run: str
    schema_revision: str
    # In hexadecimal.
    identities: list[str]
    # Its name is a key of the file.
    extent: Coverage
    # By table. A table in which the run has no rows has no file.
    tables: Mapping[str, TableFile]

    def to_bytes(self) -> bytes:
        fields = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**fields, "sha256": _checksum(fields)}, indent=1).encode() + b"\n"

    @classmethod
    def read(cls, stream: IO[bytes]) -> Self:
        """Reads and checks a manifest. Raises FormatError."""
        try:
            fields = json.loads(stream.read(_MAX_MANIFEST_BYTES))
            if fields["format_version"] > FORMAT_VERSION:
                raise NewerExportError(
                    f"it has format version {fields['format_version']}, and this tfarchive reads"
                    f" up to {FORMAT_VERSION}, so install a newer one"
                )
            if fields.pop("sha256") != _checksum(fields):
                raise FormatError(f"{MANIFEST_NAME} fails its checksum")
            if fields["schema_revision"] not in expected_schema().revisions:
                raise NewerExportError("its tables are from a newer tfarchive, so install that")
            return cls(
                fields["run"],
                fields["schema_revision"],
                [bytes.fromhex(each).hex() for each in fields["identities"]],
                Coverage(**fields["extent"]),
                {name: TableFile(**file) for name, file in fields["tables"].items()},
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise FormatError(f"{MANIFEST_NAME} is not a valid manifest") from None


def file_name(table: str) -> str:
    return f"{table}.parquet"


def _checksum(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
