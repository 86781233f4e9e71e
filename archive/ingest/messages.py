"""The words for what happens in an ingest, which its summary and its log share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from archive import text
from archive.db.rows import Row
from archive.formats.text import storable
from archive.ingest.problems import Problem
from archive.ingest.report import IngestReport, Outcome, RunReport, Unapplied
from archive.text import record_counts


@dataclass(frozen=True, slots=True)
class Event:
    level: str
    name: str
    message: str
    # For a program that reads the log.
    facts: Mapping[str, object] = field(default_factory=dict)


def of_run(run: RunReport) -> Event:
    added = {kind: run.added[kind] for kind in record_counts.NOUNS if kind in run.added}
    gains = record_counts.counts(added)
    facts = {"run": run.run, "run_id": run.run_id, **added}
    return Event("info", run.outcome.value, f"{run.run}: {gains}" if gains else run.run, facts)


def of_problem(problem: Problem) -> Event:
    place = "" if problem.byte_offset is None else f" at byte {problem.byte_offset:,}"
    facts = asdict(problem) | {"file": storable(problem.file), "detail": storable(problem.detail)}
    return Event("warning", "problem", f"{facts['file']}{place}: {facts['detail']}", facts)


def of_totals(report: IngestReport, database: str) -> Event:
    outcomes = report.outcomes
    tally = [f"{outcomes[outcome]:,} {outcome.value}" for outcome in Outcome if outcomes[outcome]]
    if damaged := len({problem.file for problem in report.problems}):
        tally.append(f"{text.plural(damaged, 'file')} with problems")
    facts = {f"{outcome.value}_runs": outcomes[outcome] for outcome in Outcome}
    facts |= {"new_problems": len(report.problems), "known_problems": report.known_problems}
    return Event("info", "done", f"{', '.join(tally) or 'No runs'}, in {database}.", facts)


def of_known_problems(report: IngestReport) -> Iterator[Event]:
    if count := report.known_problems:
        message = f"{text.plural(count, 'problem')} reported earlier; see the view ingest_problems."
        yield Event("warning", "known", message, {"known_problems": count})


def of_caveats(caveats: Iterable[Row]) -> Iterator[Event]:
    runs_by_gap = defaultdict(list)
    for caveat in caveats:
        if caveat["kind"] != "damaged":
            runs_by_gap[caveat["kind"], caveat["detail"], caveat["remedy"]].append(caveat["run"])
    for (kind, detail, remedy), runs in runs_by_gap.items():
        message = f"{_some(runs)}: {detail} {remedy or ''}".rstrip()
        yield Event("info", "note", message, {"kind": kind, "runs": runs})


def of_omissions(report: IngestReport) -> Iterator[Event]:
    """What was renamed or left alone, and what was asked for in vain."""
    for renamed in report.renamed:
        yield Event("info", "renamed", str(renamed), asdict(renamed))
    if report.waiting:
        message = f"a dump needs its metadata record, not yet in {_some(report.waiting)}."
        yield Event("info", "waiting", message)
    if report.deleted:
        message = f"deleted runs in {_some(report.deleted)}; --restore brings them back."
        yield Event("info", "skipped", message)
    if report.packed:
        message = f"compressed dump files in {_some(report.packed)}; unpack them first."
        yield Event("warning", "skipped", message)
    if report.copies:
        places = _some([f"{each.folder} (as {each.run})" for each in report.copies])
        yield Event("info", "copy", f"archived already, from another path: {places}.")
    if report.unmatched:
        yield Event("warning", "untagged", f"--path-tags does not match {_some(report.unmatched)}.")
    by_key = defaultdict(list)
    for each in report.unapplied:
        by_key[each.key].append(each)
    for key, cases in by_key.items():
        message = _unapplied_name(cases) if key is None else _unapplied_tag(key, cases)
        yield Event("warning", "kept", message)


def _unapplied_name(cases: Sequence[Unapplied]) -> str:
    names = _some([f"{each.kept} (not {each.wanted})" for each in cases])
    return (
        f"--name was not applied to {names}: it goes only to a folder's newest run, when that is"
        " first ingested. `tfarchive rename` changes a name."
    )


def _unapplied_tag(key: str, cases: Sequence[Unapplied]) -> str:
    runs = _some([f"{each.run} (has {each.kept!r}, not {each.wanted!r})" for each in cases])
    return f"the tag {key!r} was not applied to {runs}. `tfarchive tag` changes it."


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(map(storable, names[:3]))
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3:,} more"
