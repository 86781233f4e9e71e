"""An ingest as a log: a line for each event, plain or JSON, and nothing said twice."""

import json
import sys
from collections.abc import Hashable
from datetime import UTC, datetime
from typing import Self

import typer

from archive import text
from archive.cli.failures import without_passwords
from archive.cli.output import notice
from archive.db.rows import Rows
from archive.errors import ArchiveError
from archive.ingest import messages
from archive.ingest.messages import Event
from archive.ingest.progress import Progress
from archive.ingest.report import IngestReport, RunReport


class IngestLog(Progress):
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._said: set[Hashable] = set()
        self._not_found: list[str] = []
        self._failures: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """The last word is an event too, so that a reader of JSON meets nothing else."""
        if isinstance(error, ArchiveError):
            self.failed(error)
            raise typer.Exit(error.exit_code)

    def write(self, *events: Event) -> None:
        for event in events:
            self._write(event)

    def _write(self, event: Event) -> None:
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        message = without_passwords(event.message)
        if self._as_json:
            line = {"time": time, "level": event.level, "event": event.name, "message": message}
            print(json.dumps(line | dict(event.facts)), file=sys.stderr, flush=True)
        else:
            notice(text.inert(f"{time} {event.level.upper():<7} {event.name}: {message}"))

    def ingested(self, run: RunReport) -> None:
        self.write(messages.of_run(run))

    def retrying(self, reason: str) -> None:
        # One outage is one line, however its symptoms vary.
        if not self._failures:
            self.write(Event("warning", "retrying", reason))
            self._failures.add("retrying")

    def failed(self, error: Exception) -> None:
        if (message := str(error)) not in self._failures:
            self.write(Event("error", "failed", message))
            self._failures.add(message)

    def reported(self, report: IngestReport, caveats: Rows) -> None:
        """Leaves out what an earlier report has said."""
        if self._failures:
            self.write(Event("info", "recovered", "Ingesting works again."))
            self._failures.clear()
        self.write(*map(messages.of_problem, report.problems))
        fresh = [row for row in caveats if self._is_news((row["run_id"], row["kind"]))]
        self.write(*messages.of_caveats(fresh))
        omissions = IngestReport(
            waiting=[each for each in report.waiting if self._is_news(("waiting", each))],
            deleted=[each for each in report.deleted if self._is_news(("deleted", each))],
            packed=report.packed,
            renamed=report.renamed,
            copies=[each for each in report.copies if self._is_news(each)],
            unmatched=[each for each in report.unmatched if self._is_news(("unmatched", each))],
            unapplied=[each for each in report.unapplied if self._is_news(each)],
        )
        self.write(*messages.of_omissions(omissions))

    def summarised(self, report: IngestReport, database: str) -> None:
        self.write(*messages.of_known_problems(report))
        self.write(messages.of_totals(report, database))

    def polled(self, report: IngestReport, caveats: Rows, database: str) -> None:
        self.reported(report, caveats)
        # A path can lose its input more than once, as a mount comes and goes.
        news = [sentence for sentence in report.not_found if sentence not in self._not_found]
        self.write(*(Event("info", "waiting", sentence) for sentence in news))
        self._not_found = report.not_found
        if self._is_news("summary"):
            self.summarised(report, database)

    def _is_news(self, subject: Hashable) -> bool:
        is_news = subject not in self._said
        self._said.add(subject)
        return is_news
