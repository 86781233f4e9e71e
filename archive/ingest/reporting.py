"""Completes a report with what only the archive knows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from psycopg import sql

from archive.db.database import Connection
from archive.formats.text import storable
from archive.ingest.naming import log_folder
from archive.ingest.problems import Problem
from archive.ingest.report import RECORD_KINDS, Copy, IngestReport, Outcome, RunReport
from archive.ingest.scan import DUMP, Found, Root, recall

Totals = Mapping[int, Counter[str]]

_SOUGHT = "debugger dump, RunMetadata or profiler capture"


def read_totals(connection: Connection) -> Totals:
    columns = sql.SQL(", ").join(map(sql.Identifier, RECORD_KINDS))
    rows = connection.execute(sql.SQL("SELECT run_id, {} FROM run_totals").format(columns))
    return {row[0]: Counter(dict(zip(RECORD_KINDS, row[1:], strict=True))) for row in rows}


def recount(runs: Sequence[RunReport], before: Totals, after: Totals) -> Iterator[RunReport]:
    """For runs that an attempt may have added to before it failed, and took its counts with it."""
    for run in runs:
        added = after.get(run.run_id, Counter()) - before.get(run.run_id, Counter())
        if run.run_id not in before:
            yield replace(run, outcome=Outcome.NEW, added=added)
        elif added and run.outcome not in (Outcome.NEW, Outcome.RESTORED):
            yield replace(run, outcome=Outcome.EXTENDED, added=added)
        else:
            yield run


def find_copies(connection: Connection, by_folder: Mapping[str, IngestReport]) -> list[Copy]:
    """Of log folders that were read, those that added nothing to a run archived from elsewhere."""
    met = [(path, run) for path, part in sorted(by_folder.items()) for run in part.runs]
    if not (idle := [(path, run) for path, run in met if not run.has_changed]):
        return []
    rows = connection.execute(
        "SELECT run_id, location FROM runs WHERE run_id = ANY(%b::int[])",
        [[run.run_id for _, run in idle]],
    )
    homes = {run_id: log_folder(location) for run_id, location in rows}
    return [
        Copy(path, run.run)
        for path, run in idle
        if homes.get(run.run_id) not in (None, storable(path))
    ]


def audit(
    connection: Connection,
    report: IngestReport,
    roots: Sequence[Root],
    unreported_since: datetime | None,
) -> IngestReport:
    """Adds the known problems, the paths without input, and the problems that were stored by an
    attempt which did not live to report them."""
    report = replace(report, problems=list(report.problems), barren_paths={})
    reported = {(storable(each.file), each.byte_offset, each.kind) for each in report.problems}
    rows = connection.execute(
        "SELECT file, byte_offset, kind, detail, found_at >= %s FROM problems"
        " WHERE run_id = ANY(%b::int[]) OR file = ANY(%b::text[]) OR file ^@ ANY(%b::text[])"
        " ORDER BY file, byte_offset, kind",
        [
            unreported_since,
            [run.run_id for run in report.runs],
            [storable(root.path) for root in roots],
            [storable(root.path).rstrip("/") + "/" for root in roots],
        ],
    ).fetchall()
    for file, byte_offset, kind, detail, is_unreported in rows:
        if (file, byte_offset, kind) in reported:
            continue
        if is_unreported:
            report.problems.append(Problem(file, byte_offset, kind, detail))
        else:
            report.known_problems += 1
    # What is damaged or unreadable may well be input, and has been reported as it is.
    troubled = {file for file, _, kind, *_ in rows if kind not in ("bad_tags", "symlink_loop")}
    for root in roots:
        inside = storable(root.path).rstrip("/") + "/"
        is_troubled = any(f"{file}/".startswith(inside) for file in troubled)
        if reason := root.failure or (not is_troubled and _why_barren(connection, root)):
            report.barren_paths[root.given] = reason
    return report


def _why_barren(connection: Connection, root: Root) -> str | None:
    if root.has_exports:
        return None
    if any(each.kind == DUMP or (each.is_unchanged and _has_run(each)) for each in root.inputs):
        return None
    # What a file holds is known only now that it has been read.
    inputs = recall(connection, {each.file for each in root.inputs}).values()
    if any(map(_has_run, inputs)):
        return None
    if count := sum(each.searched_bytes is not None for each in inputs):
        subject = "its event file holds" if count == 1 else f"its {count:,} event files hold"
        return (
            f"{'it holds' if root.is_file else subject} no RunMetadata, and scalars, images and"
            " other summaries are not archived; `tfarchive record` captures what is"
        )
    if root.is_file:
        hint = "; if it holds one, unpack it first" if root.packed else ""
        return f"it is not a {_SOUGHT}{hint}" if root.byte_count else "it is empty"
    hint = f"; if {storable(root.packed)} holds one, unpack it first" if root.packed else ""
    return f"none of its files is a {_SOUGHT}{hint}" if root.file_count else "it holds no files"


def _has_run(found: Found) -> bool:
    """Be it one that the user deleted."""
    return found.kind is not None and found.searched_bytes is None
