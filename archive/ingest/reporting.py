"""Builds the report of an ingest, once, from what its steps returned and what the archive holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from archive.db.database import Connection
from archive.formats.text import storable
from archive.ingest.importers import IMPORTERS
from archive.ingest.log_folders import log_folder
from archive.ingest.naming import Renamed
from archive.ingest.options import IngestOptions
from archive.ingest.problems import Problem
from archive.ingest.registry import StoredRun, stored_runs
from archive.ingest.report import Copy, FolderReport, IngestReport, Outcome, RunReport, Unapplied
from archive.ingest.scan import GivenPath, Scan
from archive.ingest.seen_files import FileState, recall
from archive.ingest.tagging import WantedTags
from archive.ingest.writer import read_totals
from archive.text.record_counts import NOUNS

_STORED_PROBLEMS = """
    SELECT file, byte_offset, kind, detail, found_at >= %s FROM problems
    WHERE run_id = ANY(%b::int[]) OR file = ANY(%b::text[]) OR file ^@ ANY(%b::text[])
    ORDER BY file, byte_offset, kind
"""


@dataclass(frozen=True)
class Work:
    """What the steps of one ingest returned."""

    options: IngestOptions
    scan: Scan
    # By path, in the order of the scan.
    read: Mapping[str, FolderReport]
    tags: Sequence[WantedTags]
    tag_problems: list[Problem]
    released: list[Renamed]
    # An attempt that fails takes its counts and its problems with it. If there was one, these
    # are each run's totals at the start, and the time from which stored problems are news.
    totals_before: Mapping[int, Counter[str]] | None
    unreported_since: datetime | None


def build_report(connection: Connection, work: Work) -> IngestReport:
    read = work.read.values()
    stored = stored_runs(connection, {run_id for part in read for run_id in part.run_ids})
    by_folder = {path: _current_runs(part, stored) for path, part in work.read.items()}
    runs = list(_merged(connection, by_folder.values(), work.totals_before))
    renamed = [*(each for part in read for each in part.renamed), *work.released]
    met = [*work.scan.new_problems, *(p for part in read for p in part.problems)]
    met += work.tag_problems
    reported = {(storable(each.file), each.byte_offset, each.kind) for each in met}
    paths = [storable(given.path) for given in work.scan.given]
    insides = [path.rstrip("/") + "/" for path in paths]
    values = [work.unreported_since, [run.run_id for run in runs], paths, insides]
    problems, known_count = [], 0
    for *facts, is_unreported in connection.execute(_STORED_PROBLEMS, values):
        problems.append(problem := Problem(*facts))
        if (problem.file, problem.byte_offset, problem.kind) in reported:
            continue
        if is_unreported:
            met.append(problem)
        else:
            known_count += 1
    return IngestReport(
        runs=runs,
        problems=met,
        known_problems=known_count,
        awaited={path: why for part in read for path, why in part.awaited.items()},
        deleted=sorted(path for path, part in work.read.items() if part.has_deleted_run),
        # Log folders that were read, and added nothing to a run archived from elsewhere.
        copies=[
            Copy(folder.path, run.run)
            for folder in work.scan.folders
            if folder.has_changed and not folder.is_whole_run
            for run in by_folder[folder.path]
            if not run.has_changed and run.run_id in stored
            if log_folder(stored[run.run_id].location) != storable(folder.path)
        ],
        packed=work.scan.packed,
        without_data=_without_data(work, met),
        barren_paths={
            given.as_typed: reason
            for given in work.scan.given
            if (reason := _why_no_input(connection, given, problems))
        },
        renamed=renamed,
        unapplied=list(dict.fromkeys(_unapplied(connection, work, by_folder, renamed))),
        unmatched=[e.folder.path for e in work.tags if e.is_unmatched and e.folder.has_changed],
    )


def _without_data(work: Work, problems: Sequence[Problem]) -> list[str]:
    """The folders that look as if they held a run, and of which the report says nothing else."""
    troubled = {log_folder(each.file.rpartition("/")[0]) for each in problems}
    # Above its trials, a sweep has a file that only describes it.
    with_runs = [path for path, part in work.read.items() if part.run_ids]
    silent = (
        folder.path
        for folder in work.scan.folders
        if folder.has_changed and not folder.is_whole_run and folder.path not in troubled
        if not ((part := work.read[folder.path]).run_ids or part.has_deleted_run or part.awaited)
        if not any(each.startswith(f"{folder.path}/") for each in with_runs)
    )
    return sorted({*silent, *work.scan.other_profiles})


def _current_runs(folder: FolderReport, stored: Mapping[int, StoredRun]) -> list[RunReport]:
    """The runs that were read and those that needed no reading, by the names they have now."""
    runs = {run.run_id: run for run in folder.runs}
    for run_id in sorted(folder.run_ids & stored.keys()):
        outcome = Outcome.PRUNED if stored[run_id].is_pruned else Outcome.UNCHANGED
        run = runs.get(run_id, RunReport(run_id, "", outcome))
        runs[run_id] = replace(run, run=stored[run_id].name)
    return list(runs.values())


def _merged(
    connection: Connection,
    folders: Iterable[list[RunReport]],
    before: Mapping[int, Counter[str]] | None,
) -> Iterator[RunReport]:
    """Reports each run once, though it was met as an original and as its copy."""
    meetings = defaultdict(list)
    for runs in folders:
        for run in runs:
            meetings[run.run_id].append(run)
    after = {} if before is None else read_totals(connection)
    for run_id, runs in meetings.items():
        outcome = min((run.outcome for run in runs), key=list(Outcome).index)
        added = sum((Counter(run.added) for run in runs), Counter[str]())
        if before is not None:
            gains = after.get(run_id, Counter()) - before.get(run_id, Counter())
            gains = Counter({kind: gains[kind] for kind in NOUNS if gains[kind]})
            if run_id not in before:
                outcome, added = Outcome.NEW, gains
            elif gains and outcome not in (Outcome.NEW, Outcome.RESTORED):
                outcome, added = Outcome.EXTENDED, gains
        yield RunReport(run_id, runs[0].run, outcome, added)


def _unapplied(
    connection: Connection,
    work: Work,
    by_folder: Mapping[str, list[RunReport]],
    renamed: Sequence[Renamed],
) -> Iterator[Unapplied]:
    """The names and tags that were asked for, and that a run did not get."""
    tagged = [run.run_id for e in work.tags if e.offers for run in by_folder[e.folder.path]]
    rows = connection.execute(
        "SELECT run_id, key, value FROM run_tags WHERE run_id = ANY(%b::int[])", [tagged]
    )
    stored = {(run_id, key): value for run_id, key, value in rows}
    released = {each.former_name for each in renamed if each.successor_id is None}
    for wanted in work.tags:
        runs, name = by_folder[wanted.folder.path], wanted.folder.run_name
        holder = next((run for run in runs if run.run == name), None)
        for run in runs:
            # Beside the run that has the name, only a later arrival can have expected it.
            is_left_out = holder is None or (
                run.outcome is Outcome.NEW and holder.outcome is not Outcome.NEW
            )
            if work.options.name is not None and name and name not in released and is_left_out:
                yield Unapplied(run.run, None, name, run.run)
            for key, value in wanted.offers:
                if (kept := stored.get((run.run_id, key), value)) != value:
                    yield Unapplied(run.run, key, value, kept)


def _why_no_input(connection: Connection, given: GivenPath, problems: list[Problem]) -> str | None:
    """Why a path held nothing to ingest. None if it held something."""
    if given.failure:
        return given.failure
    # What is damaged or unreadable may well be input, and has been reported as it is.
    inside = storable(given.path).rstrip("/") + "/"
    troubled = (each.file for each in problems if each.kind not in ("bad_tags", "symlink_loop"))
    if any(f"{file}/".startswith(inside) for file in troubled):
        return None
    named = {each.kind for each in IMPORTERS if each.goes_by_names}
    if any(each.kind in named or each.state is FileState.ARCHIVED for each in given.inputs):
        return None
    # What the other files hold is known only now that they have been read.
    inputs = recall(connection, (each.file for each in given.inputs)).values()
    if any(each.kind and each.state is not FileState.NO_DATA for each in inputs):
        return None
    for importer in IMPORTERS:
        if count := sum(each.kind == importer.kind for each in inputs):
            return importer.why_no_data(count, given.is_file)
    *others, last = (each.description for each in IMPORTERS if each.description)
    sought = f"{', '.join(others)} or {last}"
    if given.is_file:
        hint = "; if it holds one, unpack it first" if given.packed else ""
        return f"it is not a {sought}{hint}" if any(f.size for f in given.files) else "it is empty"
    hint = f"; if {storable(given.packed)} holds one, unpack it first" if given.packed else ""
    return f"none of its files is a {sought}{hint}" if given.files else "it holds no files"
