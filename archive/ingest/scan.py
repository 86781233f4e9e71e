"""Finds the inputs under the given paths, opening only the files that have changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from psycopg import sql

from archive.db.copy import unnest
from archive.db.database import Connection
from archive.db.ids import content_digest
from archive.db.tables.runs import seen_files
from archive.files.listing import Folder, InputFile, UnlistableError, Unlisted, walk
from archive.files.redaction import logged_path
from archive.files.temporary_names import is_temporary
from archive.formats.detection import HEAD_BYTES, detect
from archive.formats.event_files.events import looks_like_debug_metadata
from archive.formats.tfrecord.framing import first_record
from archive.ingest.importers.parquet import is_export
from archive.ingest.naming import log_folder, name_folders
from archive.ingest.options import IngestOptions
from archive.ingest.problems import (
    Problem,
    clear_path_problems,
    from_failure,
    path_source,
    record_problems,
)
from archive.ingest.tag_sources import TAG_FILE_NAMES
from archive.ingest.vanished import review_problems

DUMP = "dump"
# In the order of reading: each file's records refer to those of the files before it.
DUMP_SUFFIXES = (
    *("metadata", "source_files", "stack_frames"),
    *("graphs", "execution", "graph_execution_traces"),
)
_DUMP_PREFIX = "tfdbg_events"
_PACKED_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z")

Listing = list[Folder | Unlisted]


@dataclass(frozen=True, slots=True)
class Found:
    """A file, with what the last scan remembered of it: its row of seen_files."""

    file: InputFile
    kind: str | None = None
    run_id: int | None = None
    searched_bytes: int | None = None
    fingerprint: bytes | None = None
    zero_ranges: bytes | None = None
    is_unchanged: bool = False

    @property
    def folder(self) -> str:
        return self.file.path.rpartition("/")[0] or "/"


@dataclass(frozen=True, slots=True)
class LogFolder:
    """The inputs that can belong to one another's runs: the unit of work of an ingest."""

    path: str
    run_name: str
    inputs: tuple[Found, ...]
    # Archived files beside one that the user named alone. A new message joins their run.
    bystanders: tuple[Found, ...] = ()
    tag_files: tuple[Found, ...] = ()

    @property
    def has_changed(self) -> bool:
        return not all(each.is_unchanged for each in self.inputs)

    @property
    def changed_bytes(self) -> int:
        return sum(each.file.size for each in self.inputs if not each.is_unchanged)


@dataclass
class Root:
    """One of the given paths, and what was found there."""

    given: str
    path: str
    # Why it could not be listed.
    failure: str | None = None
    is_file: bool = False
    has_exports: bool = False
    file_count: int = 0
    byte_count: int = 0
    inputs: list[Found] = field(default_factory=list)
    # The name of a file that may hold input, were it unpacked.
    packed: str | None = None


@dataclass(frozen=True, slots=True)
class Scan:
    roots: list[Root]
    folders: list[LogFolder]
    # Each holds one run, as `tfarchive export` wrote it.
    exports: list[Folder]
    new_problems: list[Problem]
    # Folders with newly met files of a dump that somebody compressed.
    packed_dumps: list[str]


def scan(
    connection: Connection,
    paths: Sequence[str],
    options: IngestOptions,
    may_be_missing: bool = False,
) -> Scan:
    """Also stores what it learns of files that are no input, and of those it cannot read.

    A path that cannot be listed holds up no other. If none can, that is an error, unless they
    `may_be_missing`.
    """
    listings = {path: _list(path) for path in paths}
    failures = [each for each in listings.values() if isinstance(each, UnlistableError)]
    if failures and len(failures) == len(listings) and not may_be_missing:
        raise failures[0]
    entries = [entry for each in listings.values() if isinstance(each, list) for entry in each]
    folders = [each for each in entries if isinstance(each, Folder)]
    known = recall(connection, {file for each in folders for file in each.files}, options.restore)
    sorter = _Sorter(known)
    roots = [sorter.add(path, listing) for path, listing in listings.items()]
    new_problems = []
    with connection.transaction():
        remember(connection, sorter.passed_over.values())
        clear_path_problems(connection, [*(each.path for each in folders), *sorter.passed_over])
        review_problems(connection, entries)
        for problem in sorter.problems:
            new_problems += record_problems(connection, None, path_source(problem.file), [problem])
    packed_dumps = {
        found.folder
        for found in sorter.passed_over.values()
        if found.file.name.startswith(_DUMP_PREFIX) and _is_packed(found.file)
    }
    log_folders = sorter.log_folders(options.name or options.default_name)
    exports = list(sorter.exports.values())
    return Scan(roots, log_folders, exports, new_problems, sorted(packed_dumps))


def _list(path: str) -> Listing | UnlistableError:
    try:
        return [_finished(each) if isinstance(each, Folder) else each for each in walk(path)]
    except UnlistableError as error:
        return error


def _finished(folder: Folder) -> Folder:
    """Leaves out the copies that are under way, unless the user named one."""
    files = (f for f in folder.files if f.name == folder.only or not is_temporary(f.path))
    return replace(folder, files=tuple(files))


def _is_packed(file: InputFile) -> bool:
    return file.name.lower().endswith(_PACKED_SUFFIXES)


class _Sorter:
    """Sorts the listed files into log folders."""

    def __init__(self, known: dict[InputFile, Found]) -> None:
        self.problems: list[Problem] = []
        # Changed files that turned out to be no input.
        self.passed_over: dict[str, Found] = {}
        self.exports: dict[str, Folder] = {}
        self._known = known
        self._inputs: dict[str, dict[str, Found]] = defaultdict(dict)
        self._bystanders: dict[str, list[Found]] = defaultdict(list)
        self._tag_files: dict[str, dict[str, Found]] = defaultdict(dict)

    def add(self, given: str, listing: Listing | UnlistableError) -> Root:
        if isinstance(listing, UnlistableError):
            return Root(given, logged_path(given), failure=listing.reason)
        root = Root(given, logged_path(given))
        for entry in listing:
            if isinstance(entry, Unlisted):
                detail = f"It was passed over: {entry.reason}."
                self.problems.append(Problem(entry.path, None, entry.kind, detail))
            elif is_export(entry):
                self.exports[entry.path] = entry
                root.has_exports = True
            else:
                self._add_folder(entry, root)
        return root

    def _add_folder(self, folder: Folder, root: Root) -> None:
        home = log_folder(folder.path)
        root.is_file = folder.only is not None
        for file in folder.files:
            found = self._known[file]
            if file.name.lower() in TAG_FILE_NAMES:
                self._tag_files[home][file.path] = found
            elif folder.only and found.is_unchanged:
                self._bystanders[home].append(found)
            if folder.only in (None, file.name):
                root.file_count += 1
                root.byte_count += file.size
                if root.packed is None and _is_packed(file):
                    root.packed = file.name
        for found in _classify(folder, self._known, self.problems):
            if found.kind:
                self._inputs[home][found.file.path] = found
                root.inputs.append(found)
            elif not found.is_unchanged:
                self.passed_over[found.file.path] = found

    def log_folders(self, chosen_name: str | None) -> list[LogFolder]:
        names = name_folders(self._inputs, chosen_name)
        return [
            LogFolder(
                home,
                names[home],
                tuple(inputs.values()),
                tuple(self._bystanders[home]),
                tuple(self._tag_files[home].values()),
            )
            for home, inputs in sorted(self._inputs.items())
        ]


def remember(connection: Connection, files: Iterable[Found]) -> None:
    """Lets later scans pass over these files for as long as they stay as they are."""
    rows = sorted(
        (
            *(_path_digest(f.file), f.file.stamp, f.kind, f.run_id),
            *(f.searched_bytes, f.fingerprint, f.zero_ranges),
        )
        for f in files
    )
    if rows:
        given, values = unnest(seen_files, seen_files.columns.keys(), rows)
        statement = sql.SQL(
            "INSERT INTO seen_files SELECT * FROM {} ON CONFLICT (path_digest) DO UPDATE"
            " SET (stamp, kind, run_id, searched_bytes, fingerprint, zero_ranges) ="
            " (excluded.stamp, excluded.kind, excluded.run_id, excluded.searched_bytes,"
            " excluded.fingerprint, excluded.zero_ranges)"
        )
        connection.execute(statement.format(given), values)


def _path_digest(file: InputFile) -> bytes:
    return content_digest(file.path)


def recall(
    connection: Connection, files: set[InputFile], restore: bool = False
) -> dict[InputFile, Found]:
    by_digest = {_path_digest(file): file for file in files}
    known = {file: Found(file) for file in files}
    rows = connection.execute(
        "SELECT path_digest, stamp, is_settled, pruned_at IS NOT NULL"
        " OR run_id IN (SELECT run_id FROM problems), kind, run_id, searched_bytes, fingerprint,"
        " zero_ranges FROM seen_files LEFT JOIN runs USING (run_id) WHERE path_digest = ANY(%b)",
        [list(by_digest)],
        binary=True,
    )
    for digest, stamp, is_settled, is_incomplete, *remembered in rows:
        found = Found(file := by_digest[digest], *remembered)
        may_return = restore and found.kind is not None and (found.run_id is None or is_incomplete)
        is_unchanged = stamp == file.stamp and is_settled is not False and not may_return
        known[file] = replace(found, is_unchanged=is_unchanged)
    return known


def _classify(
    folder: Folder, known: dict[InputFile, Found], problems: list[Problem]
) -> Iterator[Found]:
    by_name = {file.name: file for file in folder.files}

    def dump_prefix(name: str) -> str | None:
        prefix, _, suffix = name.rpartition(".")
        if suffix not in DUMP_SUFFIXES:
            return None
        metadata = by_name.get(f"{prefix}.metadata")
        is_dump = prefix.startswith(_DUMP_PREFIX) or (metadata and _is_metadata(known[metadata]))
        return prefix if is_dump else None

    chosen_prefix = dump_prefix(folder.only) if folder.only else None
    for name, file in by_name.items():
        found, prefix = known[file], dump_prefix(name)
        if folder.only not in (None, name) and (prefix is None or prefix != chosen_prefix):
            continue
        if name.lower() in TAG_FILE_NAMES:
            continue
        if prefix is not None:
            yield found if found.kind == DUMP else replace(found, kind=DUMP, is_unchanged=False)
        elif found.is_unchanged:
            yield found
        else:
            try:
                kind = detect(file.head(HEAD_BYTES), file.size) if file.size else None
            except FileNotFoundError:
                continue
            except OSError as error:
                problems.append(from_failure(file.path, error))
                continue
            yield replace(found, kind=kind.value if kind else None, run_id=None)


def _is_metadata(found: Found) -> bool:
    """For a file set that somebody renamed."""
    if found.is_unchanged:
        return found.kind == DUMP
    try:
        payload = first_record(found.file.head(HEAD_BYTES))
    except OSError:
        return False
    return payload is not None and looks_like_debug_metadata(payload)
