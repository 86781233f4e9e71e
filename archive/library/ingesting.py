"""Adding to the archive."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from archive.errors import UsageError
from archive.library.base import ArchiveBase
from archive.library.rows import Rows

if TYPE_CHECKING:
    from archive.ingest.progress import Progress
    from archive.ingest.report import IngestReport


class Ingesting(ArchiveBase):
    def ingest(
        self,
        *paths: str | os.PathLike[str],
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        max_value_bytes: int | None = None,
        batch_size: int | None = None,
        restore: bool = False,
        progress: "Progress | None" = None,
    ) -> "IngestReport":
        """Archives whatever is new under the paths, and is safe to repeat after any failure.

        Damaged input raises nothing: it is in the report, and the rest is archived.
        """
        # Readers should not pay for importing the decoders.
        from archive.ingest.options import IngestOptions
        from archive.ingest.pipeline import ingest

        if self._read_only:
            raise UsageError("This archive was opened read-only.")
        sizes = {"max_value_bytes": max_value_bytes, "batch_size": batch_size}
        chosen = {key: size for key, size in sizes.items() if size is not None}
        options = IngestOptions(name=name, tags=dict(tags or {}), restore=restore, **chosen)
        return ingest(self.database, paths, options, progress)

    def caveats_of(self, run_ids: Iterable[int]) -> Rows:
        """What the data of these runs cannot show."""
        return self._query(
            "SELECT * FROM run_caveats WHERE run_id = ANY(%s) ORDER BY run_id, kind",
            [list(run_ids)],
        )
