"""Lets a caller watch an ingest."""

from archive.ingest.report import RunReport


class Progress:
    """Ignores everything. Override what you need; an exception from it stops the ingest safely."""

    def scanned(self, total_bytes: int) -> None:
        """The paths are listed, and this much input is new or has changed."""

    def reading(self, run: str) -> None:
        """The files of this run come next."""

    def advanced(self, byte_count: int) -> None:
        """This much more of the input is dealt with."""

    def ingested(self, run: RunReport) -> None:
        """This run is new or has grown, and its log folder is done."""

    def retrying(self, reason: str) -> None:
        """Something failed, and will be tried again."""
