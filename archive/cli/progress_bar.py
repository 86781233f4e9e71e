"""An ingest's progress on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from archive import text
from archive.cli.output import notice
from archive.ingest.progress import Progress


class _ProgressBar(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("Looking for input", total=None)

    def scanned(self, total_bytes: int) -> None:
        self._display.update(self._task, total=total_bytes, description="Reading")

    def reading(self, run: str) -> None:
        self._display.update(self._task, description=text.inert(run))

    def advanced(self, byte_count: int) -> None:
        self._display.advance(self._task, byte_count)

    def retrying(self, reason: str) -> None:
        notice(f"retrying: {reason}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as display:
        yield _ProgressBar(display)
