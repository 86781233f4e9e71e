"""How an ingest looks on the screen, while it runs and when it is done."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from archive import Archive, UnavailableError, text
from archive.cli.output import notice, say
from archive.db.rows import Rows
from archive.ingest import messages
from archive.ingest.messages import Event
from archive.ingest.progress import Progress
from archive.ingest.report import IngestReport, RunReport
from archive.text.record_counts import NOUNS

if TYPE_CHECKING:
    import rich.progress

_MOST_LISTED = 20


class _Notices(Progress):
    def retrying(self, reason: str) -> None:
        notice(f"retrying: {reason}")


class _ProgressBar(_Notices):
    def __init__(self, display: "rich.progress.Progress") -> None:
        self._display = display
        self._task = display.add_task("Looking for input", total=None)

    def scanned(self, total_bytes: int) -> None:
        self._display.update(self._task, total=total_bytes, description="Reading")

    def reading(self, run: str) -> None:
        self._display.update(self._task, description=text.inert(run))

    def advanced(self, byte_count: int) -> None:
        self._display.advance(self._task, byte_count)


@contextmanager
def progress_on_terminal() -> Iterator[Progress]:
    """Shows a progress bar if stderr is a terminal, and otherwise only retries."""
    if not sys.stderr.isatty():
        yield _Notices()
        return
    from rich import console, progress  # Rich is slow to import.

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    ) as display:
        yield _ProgressBar(display)


def run_rows(runs: Iterable[RunReport]) -> Rows:
    """One row for each run, with the records that it gained."""
    tuples = [
        (run.run, run.outcome.value, *(run.added.get(name, 0) for name in NOUNS), run.run_id)
        for run in runs
    ]
    return Rows(["run", "outcome", *NOUNS, "run_id"], tuples)


def new_caveats(archive: Archive, report: IngestReport) -> Rows:
    """The caveats of the runs that changed. An outage now must not spoil a finished ingest."""
    if changed := [run.run_id for run in report.runs if run.has_changed]:
        # Closes the connection, which a watcher would otherwise leave idle for days.
        with suppress(UnavailableError), archive:
            return archive.caveats_of(changed)
    return Rows([], [])


def print_summary(report: IngestReport, database: str) -> None:
    for run in report.runs:
        if run.has_changed or len(report.runs) == 1:
            event = messages.of_run(run)
            say(f"{event.name:<9} {event.message}")
    if report.runs or report.problems:
        say(messages.of_totals(report, database).message)


def print_findings(report: IngestReport, caveats: Rows) -> None:
    """Problems, gaps and what was left alone. These are notices, so they go to stderr."""
    _notify(map(messages.of_problem, report.problems[:_MOST_LISTED]))
    if (unlisted := len(report.problems) - _MOST_LISTED) > 0:
        notice(messages.of_unlisted_problems(unlisted))
    _notify(messages.of_known_problems(report))
    _notify(messages.of_caveats(caveats))
    _notify(messages.of_omissions(report))


def _notify(events: Iterable[Event]) -> None:
    for event in events:
        notice(text.inert(f"{event.name}: {event.message}"))
