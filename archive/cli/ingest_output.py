"""How an ingest looks on the screen, while it runs and when it is done."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from archive.cli import text
from archive.cli.output import notice, say
from archive.formats.text import storable
from archive.ingest.progress import Progress
from archive.ingest.report import IngestReport, Outcome
from archive.library.rows import Rows

_NOUNS = {
    "executions": "execution",
    "graph_traces": "graph trace",
    "graph_ops": "graph op",
    "stack_frames": "stack frame",
    "source_files": "source file",
    "profiles": "profile",
    "node_stats": "node timing",
}
_MOST_LISTED = 20


class _ProgressBar(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("Looking for input", total=None)

    def scanned(self, total_bytes: int) -> None:
        self._display.update(self._task, total=total_bytes)

    def reading(self, run: str) -> None:
        self._display.update(self._task, description=text.inert(run))

    def advanced(self, byte_count: int) -> None:
        self._display.advance(self._task, byte_count)


@contextmanager
def progress_on_terminal() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Progress()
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


def run_rows(report: IngestReport) -> Rows:
    """One row for each run, with the records that it gained."""
    tuples = [
        (run.run, run.outcome.value, *(run.added.get(name, 0) for name in _NOUNS), run.run_id)
        for run in report.runs
    ]
    return Rows(["run", "outcome", *_NOUNS, "run_id"], tuples)


def print_summary(report: IngestReport, database: str) -> None:
    for run in report.runs:
        if run.has_changed or len(report.runs) == 1:
            gains = _gains(run.added)
            say(f"{run.outcome.value:<9} {run.run}{f': {gains}' if gains else ''}")
    outcomes = Counter(run.outcome for run in report.runs)
    tally = [f"{outcomes[outcome]:,} {outcome.value}" for outcome in Outcome if outcomes[outcome]]
    if damaged := len({problem.file for problem in report.problems}):
        tally.append(f"{text.plural(damaged, 'file')} with problems")
    if tally:
        say(f"{', '.join(tally)}, in {database}.")


def print_findings(report: IngestReport, caveats: Rows) -> None:
    """Problems, gaps and what was left alone. These are notices, so they go to stderr."""
    for problem in report.problems[:_MOST_LISTED]:
        place = "" if problem.byte_offset is None else f" at byte {problem.byte_offset:,}"
        notice(
            f"problem: {text.inert(storable(problem.file))}{place}: {text.inert(problem.detail)}"
        )
    if (unlisted := len(report.problems) - _MOST_LISTED) > 0:
        notice(f"{text.plural(unlisted, 'more problem')} in the view ingest_problems.")
    runs_by_gap = defaultdict(list)
    for caveat in caveats:
        if caveat["kind"] != "damaged":
            runs_by_gap[caveat["detail"], caveat["remedy"]].append(caveat["run"])
    for (detail, remedy), runs in runs_by_gap.items():
        notice(text.inert(f"note: {_some(runs)}: {detail} {remedy or ''}".rstrip()))
    if report.waiting:
        notice(f"waiting: a dump needs its metadata record, not yet in {_some(report.waiting)}.")
    if report.deleted:
        notice(f"skipped: deleted runs in {_some(report.deleted)}; --restore brings them back.")


def _gains(added: Mapping[str, int]) -> str:
    return ", ".join(text.plural(added[key], noun) for key, noun in _NOUNS.items() if key in added)


def _some(names: list[str]) -> str:
    shown = ", ".join(text.inert(storable(name)) for name in names[:3])
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3:,} more"
