"""How an ingest looks on the screen, while it runs and when it is done."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from rich import progress as bars
from rich.console import Console

from archive import Archive, UnavailableError
from archive.cli import ingest_events
from archive.cli.ingest_events import NOUNS, Event
from archive.cli.output import notice, say
from archive.ingest.progress import Progress
from archive.ingest.report import IngestReport, RunReport
from archive.library.rows import Rows
from archive.wording import text

_MOST_LISTED = 20


class _Notices(Progress):
    def retrying(self, reason: str) -> None:
        notice(f"retrying: {reason}")


class _ProgressBar(_Notices):
    def __init__(self, display: bars.Progress) -> None:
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
    if not sys.stderr.isatty():
        yield _Notices()
        return
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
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
    """An outage now must not spoil a finished ingest: they stay in the view run_caveats."""
    if changed := [run.run_id for run in report.runs if run.has_changed]:
        # Closes the connection, which a watcher would otherwise leave idle for days.
        with suppress(UnavailableError), archive:
            return archive.caveats_of(changed)
    return Rows([], [])


def print_summary(report: IngestReport, database: str) -> None:
    for run in report.runs:
        if run.has_changed or len(report.runs) == 1:
            event = ingest_events.of_run(run)
            say(f"{event.name:<9} {event.message}")
    if report.runs or report.problems:
        say(ingest_events.of_totals(report, database).message)


def print_findings(report: IngestReport, caveats: Rows) -> None:
    """Problems, gaps and what was left alone. These are notices, so they go to stderr."""
    _notify(map(ingest_events.of_problem, report.problems[:_MOST_LISTED]))
    if (unlisted := len(report.problems) - _MOST_LISTED) > 0:
        notice(f"{text.plural(unlisted, 'more problem')} in the view ingest_problems.")
    _notify(ingest_events.of_known_problems(report))
    _notify(ingest_events.of_caveats(caveats))
    _notify(ingest_events.of_omissions(report))


def _notify(events: Iterable[Event]) -> None:
    for event in events:
        notice(text.inert(f"{event.name}: {event.message}"))
