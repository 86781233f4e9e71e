"""Finds the inputs under the given paths, opening only the files that have changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from psycopg import sql

from archive.formats.detection import HEAD_BYTES, detect
from archive.formats.events import looks_like_debug_metadata
from archive.formats.framing import first_record
from archive.ingest.locations import Folder, InputFile, Unlisted, walk
from archive.ingest.naming import log_folder, name_folders
from archive.ingest.options import IngestOptions
from archive.ingest.problems import Problem, from_failure
from archive.store.copy import unnest
from archive.store.database import Connection
from archive.store.ids import content_digest
from archive.store.tables.runs import seen_files

DUMP = "dump"
# In the order of reading: each file's records refer to those of the files before it.
DUMP_SUFFIXES = (
    *("metadata", "source_files", "stack_frames"),
    *("graphs", "execution", "graph_execution_traces"),
)
_DUMP_PREFIX = "tfdbg_events"


@dataclass(frozen=True, slots=True)
class Found:
    """A file, with what the last scan remembered of it: its row of seen_files."""

    file: InputFile
    kind: str | None = None
    run_id: int | None = None
    searched_bytes: int | None = None
    fingerprint: bytes | None = None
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

    @property
    def changed_bytes(self) -> int:
        return sum(each.file.size for each in self.inputs if not each.is_unchanged)


@dataclass
class Scan:
    folders: list[LogFolder] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Folders that could be listed, and changed files that turned out to be no input.
    cleared_paths: list[str] = field(default_factory=list)
    # The given paths under which there was no input at all.
    barren_paths: list[str] = field(default_factory=list)


def scan(connection: Connection, paths: Sequence[str], options: IngestOptions) -> Scan:
    result = Scan()
    listings = {path: list(walk(path)) for path in paths}
    folders = [each for listing in listings.values() for each in listing if type(each) is Folder]
    known = _recall(connection, {file for each in folders for file in each.files}, options.restore)
    inputs: dict[str, dict[str, Found]] = defaultdict(dict)
    bystanders: dict[str, list[Found]] = defaultdict(list)
    passed_over: dict[str, Found] = {}
    for path, listing in listings.items():
        is_barren = True
        for entry in listing:
            if isinstance(entry, Unlisted):
                detail = f"It was passed over: {entry.reason}."
                result.problems.append(Problem(entry.path, None, entry.kind, detail))
                continue
            result.cleared_paths.append(entry.path)
            home = log_folder(entry.path)
            if entry.only:
                bystanders[home] += (known[f] for f in entry.files if known[f].is_unchanged)
            for found in _classify(entry, known, result.problems):
                if found.kind:
                    inputs[home][found.file.path] = found
                    is_barren = False
                elif not found.is_unchanged:
                    passed_over[found.file.path] = found
        if is_barren:
            result.barren_paths.append(path)
    remember(connection, list(passed_over.values()))
    result.cleared_paths += passed_over
    names = name_folders(inputs, options.name)
    result.folders = [
        LogFolder(home, names[home], tuple(found.values()), tuple(bystanders[home]))
        for home, found in sorted(inputs.items())
    ]
    return result


def remember(connection: Connection, files: Iterable[Found]) -> None:
    """Lets later scans pass over these files for as long as they stay as they are."""
    rows = sorted(
        (_path_digest(f.file), f.file.stamp, f.kind, f.run_id, f.searched_bytes, f.fingerprint)
        for f in files
    )
    if rows:
        given, values = unnest(seen_files, seen_files.columns.keys(), rows)
        statement = sql.SQL(
            "INSERT INTO seen_files SELECT * FROM {} ON CONFLICT (path_digest) DO UPDATE"
            " SET (stamp, kind, run_id, searched_bytes, fingerprint) = (excluded.stamp,"
            " excluded.kind, excluded.run_id, excluded.searched_bytes, excluded.fingerprint)"
        )
        connection.execute(statement.format(given), values)


def _path_digest(file: InputFile) -> bytes:
    return content_digest(file.path)


def _recall(connection: Connection, files: set[InputFile], restore: bool) -> dict[InputFile, Found]:
    by_digest = {_path_digest(file): file for file in files}
    known = {file: Found(file) for file in files}
    rows = connection.execute(
        "SELECT path_digest, stamp, kind, run_id, searched_bytes, fingerprint, is_settled,"
        " pruned_at FROM seen_files LEFT JOIN runs USING (run_id) WHERE path_digest = ANY(%b)",
        [list(by_digest)],
        binary=True,
    )
    for digest, stamp, kind, run_id, searched_bytes, fingerprint, is_settled, pruned_at in rows:
        file = by_digest[digest]
        may_return = restore and kind is not None and (run_id is None or pruned_at is not None)
        is_unchanged = stamp == file.stamp and is_settled is not False and not may_return
        known[file] = Found(file, kind, run_id, searched_bytes, fingerprint, is_unchanged)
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
        if prefix is not None:
            yield replace(found, kind=DUMP, is_unchanged=found.is_unchanged and found.kind == DUMP)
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
