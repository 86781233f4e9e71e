"""Gives runs the tags that the options, their path and their tag files ask for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from archive.db.database import Connection
from archive.formats.errors import FormatError
from archive.ingest.options import IngestOptions
from archive.ingest.plan import LogFolder
from archive.ingest.problems import Problem, from_failure, path_source, record_problems
from archive.ingest.registry import add_missing_tags
from archive.ingest.report import FolderReport
from archive.ingest.seen_files import ScannedFile, remember
from archive.ingest.tag_sources import MAX_TAG_FILE_BYTES, parse_tag_file


@dataclass
class WantedTags:
    """What one log folder's runs should be tagged with."""

    folder: LogFolder
    # In order of precedence. Files come last, so that one which arrives late ends as one that
    # was there from the start.
    offers: list[tuple[str, str]]
    # Whether the pattern for tags does not match the folder's path.
    is_unmatched: bool = False
    # Each tag file that was opened, with what is wrong with it.
    files: dict[ScannedFile, list[Problem]] = field(default_factory=dict)

    @property
    def tags(self) -> dict[str, str]:
        return dict(reversed(self.offers))


def read_tags(folder: LogFolder, options: IngestOptions) -> WantedTags:
    wanted = WantedTags(folder, list(options.tags.items()))
    # A whole run brings its own tags, and its path says nothing of it.
    if options.path_tags and not folder.is_whole_run:
        from_path = options.path_tags.tags_of(folder.path)
        wanted.offers += (from_path or {}).items()
        wanted.is_unmatched = from_path is None
    if folder.has_changed or any(each.has_changed for each in folder.tag_files):
        for each in folder.tag_files:
            file, problems = each.file, []
            try:
                wanted.offers += parse_tag_file(file.head(MAX_TAG_FILE_BYTES + 1)).items()
            except FileNotFoundError:
                continue
            except OSError as error:
                problems = [from_failure(file.path, error)]
            except FormatError as error:
                detail = f"No tag was taken from it: {error}."
                problems = [Problem(file.path, None, "bad_tags", detail)]
            wanted.files[each] = problems
    return wanted


def apply_tags(
    connection: Connection, wanted: Sequence[WantedTags], read: Mapping[str, FolderReport]
) -> list[Problem]:
    """Tags the runs of each folder, changed or not. Returns the new problems of tag files."""
    by_run: dict[int, dict[str, str]] = defaultdict(dict)
    found = connection.execute(r"SELECT run_id FROM run_tags WHERE value ~ '.#|^#\s'")
    commented = {run_id for (run_id,) in found}
    for each in wanted:
        for run_id in read[each.folder.path].run_ids:
            by_run[run_id] = each.tags | by_run[run_id]
            if run_id in commented:
                _drop_comments(connection, run_id, each.folder)
    new_problems = []
    with connection.transaction():
        add_missing_tags(connection, by_run)
        for scanned, problems in (pair for each in wanted for pair in each.files.items()):
            source = path_source(scanned.file.path)
            new_problems += record_problems(connection, None, source, problems)
            if not any(problem.kind == "unreadable" for problem in problems):
                remember(connection, [scanned])
    return new_problems


def _drop_comments(connection: Connection, run_id: int, folder: LogFolder) -> None:
    """Mends the values that release 0.1 took from a tag file together with their comments."""
    mend = "UPDATE run_tags SET value = %s WHERE (run_id, key, value) = (%s, %s, %s)"
    for each in folder.tag_files:
        with suppress(OSError, FormatError):  # Reading its tags reports that.
            content = each.file.head(MAX_TAG_FILE_BYTES + 1)
            stored = parse_tag_file(content, with_comments=True)
            for key, value in parse_tag_file(content).items() - stored.items():
                connection.execute(mend, [value, run_id, key, stored[key]])
