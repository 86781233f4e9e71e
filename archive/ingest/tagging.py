"""Gives runs the tags that were asked for, and says which names and tags they did not get."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from archive.db.database import Connection
from archive.formats.errors import FormatError
from archive.ingest.options import IngestOptions
from archive.ingest.problems import Problem, from_failure, path_source, record_problems
from archive.ingest.report import IngestReport, Outcome, Unapplied
from archive.ingest.scan import Found, LogFolder, remember
from archive.ingest.tag_sources import MAX_TAG_FILE_BYTES, parse_tag_file

_ADD_MISSING = """
    INSERT INTO run_tags
    SELECT run_id, key, value
    FROM runs JOIN unnest(%b::int[], %b::text[], %b::text[]) AS given (run_id, key, value)
        USING (run_id)
    ORDER BY 1, 2 FOR KEY SHARE OF runs ON CONFLICT DO NOTHING
"""


@dataclass
class Labels:
    """What one log folder's runs should be tagged with."""

    folder: LogFolder
    # In order of precedence. Files come last, so that one which arrives late ends as one that
    # was there from the start.
    offers: list[tuple[str, str]] = field(default_factory=list)
    is_unmatched: bool = False
    # Each tag file that was opened, with what is wrong with it.
    files: list[tuple[Found, Problem | None]] = field(default_factory=list)

    @property
    def tags(self) -> dict[str, str]:
        return dict(reversed(self.offers))


def read_labels(folder: LogFolder, options: IngestOptions) -> Labels:
    labels = Labels(folder, list(options.tags.items()))
    if options.path_tags:
        from_path = options.path_tags.tags_of(folder.path)
        labels.offers += (from_path or {}).items()
        labels.is_unmatched = from_path is None
    if folder.has_changed or not all(found.is_unchanged for found in folder.tag_files):
        for found in folder.tag_files:
            _read_file(found, labels)
    return labels


def label_export(path: str, options: IngestOptions, is_alone: bool) -> Labels:
    """An export brings its own name and tags, and its path says nothing of the run."""
    name = options.name if options.name is not None and is_alone else ""
    return Labels(LogFolder(path, name, ()), list(options.tags.items()))


def _read_file(found: Found, labels: Labels) -> None:
    problem = None
    try:
        labels.offers += parse_tag_file(found.file.head(MAX_TAG_FILE_BYTES + 1)).items()
    except FileNotFoundError:
        return
    except OSError as error:
        problem = from_failure(found.file.path, error)
    except FormatError as error:
        problem = Problem(found.file.path, None, "bad_tags", f"No tag was taken from it: {error}.")
    labels.files.append((found, problem))


def apply_labels(
    connection: Connection,
    labelled: Sequence[Labels],
    reports: Mapping[str, IngestReport],
    options: IngestOptions,
) -> IngestReport:
    """A tag that a run has keeps its value. `reports` has the runs of each log folder."""
    result = IngestReport()
    wanted: dict[tuple[int, str], str] = {}
    for labels in labelled:
        for run in reports[labels.folder.path].runs:
            for key, value in labels.offers:
                wanted.setdefault((run.run_id, key), value)
        if labels.is_unmatched and labels.folder.has_changed:
            result.unmatched.append(labels.folder.path)
    with connection.transaction():
        if wanted:
            run_ids, keys = zip(*wanted, strict=True)
            connection.execute(_ADD_MISSING, [list(run_ids), list(keys), list(wanted.values())])
        for found, problem in (each for labels in labelled for each in labels.files):
            source = path_source(found.file.path)
            problems = [problem] if problem else []
            result.problems += record_problems(connection, None, source, problems)
            if problem is None or problem.kind != "unreadable":
                remember(connection, [found])
        rows = connection.execute(
            "SELECT run_id, key, value FROM run_tags WHERE run_id = ANY(%b::int[])",
            [list({run_id for run_id, _ in wanted})],
        )
    stored = {(run_id, key): value for run_id, key, value in rows}
    result.unapplied = list(dict.fromkeys(_unapplied(labelled, reports, stored, options)))
    return result


def _unapplied(
    labelled: Sequence[Labels],
    reports: Mapping[str, IngestReport],
    stored: Mapping[tuple[int, str], str],
    options: IngestOptions,
) -> Iterator[Unapplied]:
    for labels in labelled:
        runs, name = reports[labels.folder.path].runs, labels.folder.run_name
        holder = next((run for run in runs if run.run == name), None)
        for run in runs:
            # Beside the run that has the name, only a later arrival can have expected it.
            is_left_out = holder is None or (
                run.outcome is Outcome.NEW and holder.outcome is not Outcome.NEW
            )
            if options.name is not None and name and is_left_out:
                yield Unapplied(run.run, None, name, run.run)
            for key, value in labels.offers:
                if (kept := stored.get((run.run_id, key), value)) != value:
                    yield Unapplied(run.run, key, value, kept)
