"""An ingest as a log: a line for each event, plain or JSON, and nothing said twice."""

import json
import sys
from collections.abc import Hashable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

import typer

from archive import text
from archive.cli.failures import without_passwords
from archive.cli.output import notice
from archive.db.rows import Rows
from archive.errors import ArchiveError
from archive.ingest import messages
from archive.ingest.messages import Event, Level
from archive.ingest.progress import Progress
from archive.ingest.report import IngestReport, RunReport


class IngestLog(Progress):
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._said: set[Hashable] = set()
        self._not_found: list[str] = []
        self._failures: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Logs a failure as an event too, so that a reader of JSON meets nothing else."""
        if isinstance(error, ArchiveError):
            self.failed(error)
            raise typer.Exit(error.exit_code)

    def write(self, *events: Event) -> None:
        for event in events:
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
            self.write(Event(Level.WARNING, "retrying", reason))
            self._failures.add("retrying")

    def failed(self, error: Exception) -> None:
        if (message := str(error)) not in self._failures:
            self.write(Event(Level.ERROR, "failed", message))
            self._failures.add(message)

    def reported(self, report: IngestReport, caveats: Rows) -> None:
        """Logs what is in the report, but for what an earlier one has said."""
        if self._failures:
            self.write(messages.RECOVERED)
            self._failures.clear()
        self.write(*map(messages.of_problem, report.problems))
        fresh = [row for row in caveats if self._is_news((row["run_id"], row["kind"]))]
        self.write(*messages.of_caveats(fresh))
        omissions = replace(
            report,
            awaited={
                path: why for path, why in report.awaited.items() if self._is_news((why, path))
            },
            deleted=[each for each in report.deleted if self._is_news(("deleted", each))],
            copies=list(filter(self._is_news, report.copies)),
            unmatched=[each for each in report.unmatched if self._is_news(("unmatched", each))],
            unapplied=list(filter(self._is_news, report.unapplied)),
        )
        self.write(*messages.of_omissions(omissions))

    def summarised(self, report: IngestReport, database: str) -> None:
        self.write(*messages.of_known_problems(report), messages.of_totals(report, database))

    def polled(self, report: IngestReport, caveats: Rows, database: str) -> None:
        self.reported(report, caveats)
        # A path can lose its input more than once, as a mount comes and goes.
        news = [sentence for sentence in report.not_found if sentence not in self._not_found]
        self.write(*(Event(Level.INFO, "waiting", sentence) for sentence in news))
        self._not_found = report.not_found
        if self._is_news("summary"):
            self.summarised(report, database)

    def _is_news(self, subject: Hashable) -> bool:
        is_news = subject not in self._said
        self._said.add(subject)
        return is_news
