"""Runs an ingest for the command line, and shows it: with a summary, or as a log."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import typer

from archive import Archive, UnavailableError, text
from archive.cli.ingest_log import IngestLog
from archive.cli.options import open_archive
from archive.cli.output import Format, notice, print_rows, say
from archive.cli.teller import Teller
from archive.db.rows import Rows
from archive.errors import ExitCode, UsageError
from archive.ingest import messages
from archive.ingest.entry_points import IngestChoices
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
def _progress_on_terminal() -> Iterator[Progress]:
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


def ingest_with_summary(paths: list[str], choices: IngestChoices, format: Format) -> None:
    with open_archive() as archive:
        with _progress_on_terminal() as progress:
            report = archive.ingest(*paths, progress=progress, **choices)
        if format is not Format.TABLE:
            _print_runs(report.runs, format)
        elif report.runs or report.problems:
            for run in report.runs:
                if run.has_changed or len(report.runs) == 1:
                    say(f"{run.outcome:<9} {messages.of_run(run).message}")
            say(messages.of_totals(report, archive.database.display).message)
        caveats = _new_caveats(archive, report)
    _notify(*map(messages.of_problem, report.problems[:_MOST_LISTED]))
    if (unlisted := len(report.problems) - _MOST_LISTED) > 0:
        notice(messages.of_unlisted_problems(unlisted))
    _notify(*messages.of_known_problems(report), *messages.of_caveats(caveats))
    _notify(*messages.of_omissions(report))
    _conclude(report)


def ingest_with_log(
    paths: list[str], choices: IngestChoices, format: Format, as_json: bool
) -> None:
    with IngestLog(as_json) as log, open_archive() as archive:
        report = archive.ingest(*paths, progress=log, **choices)
        if format is not Format.TABLE:
            _print_runs(report.runs, format)
        log.reported(report, _new_caveats(archive, report))
        log.summarised(report, archive.database.display)
        _conclude(report)


def watch(
    paths: list[str],
    choices: IngestChoices,
    seconds: float,
    urls: list[str],
    format: Format,
    as_json: bool,
) -> None:
    if format is Format.CSV:
        raise UsageError("--watch has no CSV; use --format jsonl or --log-format json.")
    with IngestLog(as_json) as log, open_archive() as archive:
        teller = Teller(archive, urls, log) if urls else None
        polls = archive.watch(*paths, interval=seconds, progress=log, **choices)
        log.write(messages.of_watching(paths, seconds))
        try:
            for poll in polls:
                if isinstance(poll, Exception):
                    log.failed(poll)
                    continue
                if format is not Format.TABLE:
                    _print_runs((run for run in poll.runs if run.has_changed), Format.JSONL)
                    sys.stdout.flush()
                log.polled(poll, _new_caveats(archive, poll), archive.database.display)
                if teller:
                    teller.tell([run.run_id for run in poll.runs])
        except KeyboardInterrupt:
            log.write(messages.STOPPED)


def _print_runs(runs: Iterable[RunReport], format: Format) -> None:
    """Prints one row for each run, with the records that it gained."""
    tuples = [
        (run.run, run.outcome.value, *(run.added.get(name, 0) for name in NOUNS), run.run_id)
        for run in runs
    ]
    print_rows(Rows(["run", "outcome", *NOUNS, "run_id"], tuples), format)


def _new_caveats(archive: Archive, report: IngestReport) -> Rows:
    """The caveats of the runs that changed. An outage now must not spoil a finished ingest."""
    if changed := [run.run_id for run in report.runs if run.has_changed]:
        # Closes the connection, which a watcher would otherwise leave idle for days.
        with suppress(UnavailableError), archive:
            return archive.caveats_of(changed)
    return Rows([], [])


def _notify(*events: Event) -> None:
    for event in events:
        notice(text.inert(f"{event.name}: {event.message}"))


def _conclude(report: IngestReport) -> None:
    if report.barren_paths:
        error = UsageError(" ".join(report.not_found))
        # New damage is reported this once, whereas a wrong path will still be wrong next time.
        if report.problems:
            error.exit_code = ExitCode.FINDING
        raise error
    if report.problems:
        raise typer.Exit(ExitCode.FINDING)
