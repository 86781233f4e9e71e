"""The sentences of an ingest, which its summary and its log share."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from archive import text
from archive.db.rows import Row
from archive.files.redaction import logged_path
from archive.formats.text import storable
from archive.ingest.problems import Problem
from archive.ingest.report import IngestReport, Outcome, RunReport
from archive.text import record_counts


class Level(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Event:
    """One thing to tell the user."""

    level: Level
    name: str
    message: str
    # For a program that reads the log.
    facts: Mapping[str, object] = field(default_factory=dict)


RECOVERED = Event(Level.INFO, "recovered", "Ingesting works again.")
STOPPED = Event(Level.INFO, "stopped", "The next ingest carries on from here.")


def of_watching(paths: Iterable[str], seconds: float) -> Event:
    return Event(
        Level.INFO, "watching", f"{', '.join(map(logged_path, paths))}, every {seconds:g} s."
    )


def of_run(run: RunReport) -> Event:
    added = {kind: run.added[kind] for kind in record_counts.NOUNS if kind in run.added}
    gains = record_counts.counts(added)
    facts = {"run": run.run, "run_id": run.run_id, **added}
    return Event(Level.INFO, run.outcome.value, f"{run.run}: {gains}" if gains else run.run, facts)


def of_problem(problem: Problem) -> Event:
    place = "" if problem.byte_offset is None else f" at byte {problem.byte_offset:,}"
    facts = asdict(problem) | {"file": storable(problem.file), "detail": storable(problem.detail)}
    return Event(Level.WARNING, "problem", f"{facts['file']}{place}: {facts['detail']}", facts)


def of_unlisted_problems(count: int) -> str:
    return f"{text.plural(count, 'more problem')} in the view ingest_problems."


def of_totals(report: IngestReport, database: str) -> Event:
    outcomes = report.outcomes
    tally = [f"{outcomes[outcome]:,} {outcome.value}" for outcome in Outcome if outcomes[outcome]]
    if damaged := len({problem.file for problem in report.problems}):
        tally.append(f"{text.plural(damaged, 'file')} with problems")
    facts = {f"{outcome.value}_runs": outcomes[outcome] for outcome in Outcome}
    facts |= {"new_problems": len(report.problems), "known_problems": report.known_problems}
    return Event(Level.INFO, "done", f"{', '.join(tally) or 'No runs'}, in {database}.", facts)


def of_known_problems(report: IngestReport) -> Iterator[Event]:
    if count := report.known_problems:
        message = f"{text.plural(count, 'problem')} reported earlier; see the view ingest_problems."
        yield Event(Level.WARNING, "known", message, {"known_problems": count})


def of_caveats(caveats: Iterable[Row]) -> Iterator[Event]:
    gaps = (row for row in caveats if row["kind"] != "damaged")
    by_gap = _grouped((row["run"], (row["kind"], row["detail"], row["remedy"])) for row in gaps)
    for (kind, detail, remedy), runs in by_gap.items():
        message = f"{_some(runs)}: {detail} {remedy or ''}".rstrip()
        yield Event(Level.INFO, "note", message, {"kind": kind, "runs": runs})


def of_omissions(report: IngestReport) -> Iterator[Event]:
    """What was renamed or left alone, and what was asked for in vain."""
    for renamed in report.renamed:
        yield Event(Level.INFO, "renamed", str(renamed), asdict(renamed))
    for why, paths in _grouped(report.awaited.items()).items():
        yield Event(Level.INFO, "waiting", f"{why}, not yet in {_some(paths)}.")
    if report.deleted:
        message = f"deleted runs in {_some(report.deleted)}; --restore brings them back."
        yield Event(Level.INFO, "skipped", message)
    for kind, folders in _grouped(report.packed.items()).items():
        message = f"compressed {kind} files in {_some(folders)}; unpack them first."
        yield Event(Level.WARNING, "skipped", message)
    if report.without_data:
        message = f"no summaries and no .xplane.pb capture in {_some(report.without_data)}."
        yield Event(Level.INFO, "skipped", message)
    if report.copies:
        places = _some([f"{each.folder} (as {each.run})" for each in report.copies])
        yield Event(Level.INFO, "copy", f"archived already, from another path: {places}.")
    if report.unmatched:
        yield Event(
            Level.WARNING, "untagged", f"--path-tags does not match {_some(report.unmatched)}."
        )
    for key, cases in _grouped((each, each.key) for each in report.unapplied).items():
        if key is None:
            names = _some([f"{each.kept} (not {each.wanted})" for each in cases])
            message = (
                f"--name was not applied to {names}: it goes only to a folder's newest run, when"
                " that is first ingested or an earlier run has the name."
                " `tfarchive rename` changes a name."
            )
        else:
            runs = _some([f"{each.run} (has {each.kept!r}, not {each.wanted!r})" for each in cases])
            message = f"the tag {key!r} was not applied to {runs}. `tfarchive tag` changes it."
        yield Event(Level.WARNING, "kept", message)


def _grouped(pairs: Iterable[tuple[Any, Hashable]]) -> dict[Any, list[Any]]:
    """Lists the items by the key that each is paired with."""
    groups = defaultdict(list)
    for item, key in pairs:
        groups[key].append(item)
    return groups


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(map(storable, names[:3]))
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3:,} more"
