"""How an ingest looks on the screen, while it runs and when it is done."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress

from archive import Archive, UnavailableError, text
from archive.cli.output import notice, say
from archive.db.rows import Rows
from archive.ingest import messages
from archive.ingest.messages import Event
from archive.ingest.progress import Progress
from archive.ingest.report import IngestReport, RunReport
from archive.text.record_counts import NOUNS

_MOST_LISTED = 20


class _Notices(Progress):
    def retrying(self, reason: str) -> None:
        notice(f"retrying: {reason}")


def progress_on_terminal() -> AbstractContextManager[Progress]:
    if not sys.stderr.isatty():
        return nullcontext(_Notices())
    from archive.cli.progress_bar import progress_bar  # Rich is slow to import.

    return progress_bar()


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
            event = messages.of_run(run)
            say(f"{event.name:<9} {event.message}")
    if report.runs or report.problems:
        say(messages.of_totals(report, database).message)


def print_findings(report: IngestReport, caveats: Rows) -> None:
    """Problems, gaps and what was left alone. These are notices, so they go to stderr."""
    _notify(map(messages.of_problem, report.problems[:_MOST_LISTED]))
    if (unlisted := len(report.problems) - _MOST_LISTED) > 0:
        notice(f"{text.plural(unlisted, 'more problem')} in the view ingest_problems.")
    _notify(messages.of_known_problems(report))
    _notify(messages.of_caveats(caveats))
    _notify(messages.of_omissions(report))


def _notify(events: Iterable[Event]) -> None:
    for event in events:
        notice(text.inert(f"{event.name}: {event.message}"))
