"""Puts a stored verdict into words, and into the message that a team gets."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from archive import text
from archive.analysis.check.failures import Failure
from archive.analysis.check.report import Report
from archive.analysis.check.result import CheckResult, Part
from archive.analysis.runs.references import resolve
from archive.db.client import Client
from archive.db.rows import Row
from archive.text.lines import and_more

_FAILURES_SHOWN = 5
_CHANGES_SHOWN = 6
_RUNS_SHOWN = 15
_LONGEST_LINE = 800
_ALL_NEWS = (
    'tfarchive sql "SELECT run, summary, next_command FROM check_results'
    " WHERE verdict = 'fail' AND NOT is_repeat ORDER BY checked_at DESC\""
)
# A name that neither a shell nor a chat gives any meaning to.
_PLAIN_NAME = re.compile(r"[^\W_](?:[\w./-]*[^\W_])?")


def summary(result: CheckResult, failures: Sequence[Failure]) -> str:
    """Says in a few words what is wrong, such as `slower, more memory`."""
    return ", ".join(dict.fromkeys(map(_in_brief, failures))) or text.words(result.verdict)


def _in_brief(failure: Failure) -> str:
    match failure.part:
        case Part.HEALTH:
            brief = {"ending": "crashed", "fault": "inf or NaN"}
            return brief.get(failure.row["metric"]) or text.words(failure.row["metric"])
        case Part.LEARNING:
            return text.words(failure.row["metric"])
        case Part.STEP | Part.OPS:
            return "slower"
        case Part.MEMORY:
            return "more memory"
        case "metrics" if failure.is_divergence:
            return "diverged"
        case "metrics" if failure.has_ended_early:
            return "ended early"
        case "metrics":
            return f"worse {failure.row['metric'].rpartition('/')[2].removeprefix('epoch_')}"
    return f"{failure.part} failed"


def detail(db: Client, result: CheckResult, failures: Sequence[Failure]) -> str:
    """Gives a line for each failure, and for what changed there; without any, what was judged."""
    report = Report(result)
    if not failures:
        return report.scope()
    lines = [report.finding(each.row).sentence for each in failures[:_FAILURES_SHOWN]]
    lines.append(and_more(len(failures) - len(lines)) or "")
    if failures[0].row["metric"] == "fault":  # Its row names only the op.
        lines.insert(0, report.lead() or "")
    if baseline := _nearest_baseline(result, failures[0]):
        query = "SELECT summary FROM compare_context(%s, %s)"
        if changes := db.query(query, [baseline, result.run], _CHANGES_SHOWN):
            listed = filter(None, [*changes.column("summary"), and_more(changes.hidden)])
            lines.append(f"Changed since {baseline}: {', '.join(listed)}.")
    return "\n".join(_shortened(text.inert(line)) for line in lines if line)


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..."


def next_command(db: Client, result: CheckResult, failures: Sequence[Failure]) -> str | None:
    """Gives the command that tells more of the first failure. It is safe to paste into a shell."""
    if not failures:
        return None
    first, baseline = failures[0], _nearest_baseline(result, failures[0])
    if first.has_ended_early and first.row["metric"] is None:
        return f"tfarchive show {_argument(db, result.run)}"
    if (
        baseline is None
        or first.part in (Part.HEALTH, Part.LEARNING)
        or not math.isfinite(first.row["run_value"] or 0)
    ):
        return f"tfarchive why {_argument(db, result.run)}"
    return f"tfarchive compare {_argument(db, baseline)} {_argument(db, result.run)}"


def _nearest_baseline(result: CheckResult, failure: Failure) -> str | None:
    return next(iter(failure.row["level_runs"] or result.baselines), None)


def _argument(db: Client, run: str) -> str | int:
    return run if _PLAIN_NAME.fullmatch(run) else resolve(db, run).run_id


@dataclass(frozen=True)
class Message:
    """News as plain text. Some services always read a title as markup, so it has plain words."""

    title: str
    body: str

    @classmethod
    def of(cls, news: Sequence[Row]) -> Self:
        """Takes stored verdicts, the oldest first."""
        title, lines = _in_full(news[0]) if len(news) == 1 else _digest(news)
        # Chats find @everyone even in plain text.
        return cls(title, "\n".join(lines).replace("@", "\N{FULLWIDTH COMMERCIAL AT}"))


def _in_full(stored: Row) -> tuple[str, list[str]]:
    run, summary = stored["run"], stored["summary"]
    title = f"{run}: {summary}"
    if not all(map(_PLAIN_NAME.fullmatch, [run, *summary.replace(",", "").split()])):
        title = f"Run {stored['run_id']} failed its check"
    return title, [
        text.inert(f"{run} failed its check: {summary}."),
        stored["detail"],
        text.inert(f"Its files: {stored['location']}"),
        f"Look further: {stored['next_command']}",
    ]


def _digest(news: Sequence[Row]) -> tuple[str, list[str]]:
    lines = [
        text.inert(f"{each['run']}: {each['summary']}. Look further: {each['next_command']}")
        for each in reversed(news[-_RUNS_SHOWN:])
    ]
    lines += filter(None, [and_more(len(news) - len(lines)), f"To list all news: {_ALL_NEWS}"])
    return f"{len(news):,} earlier runs failed their checks", lines
