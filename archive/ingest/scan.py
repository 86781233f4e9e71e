"""Finds the inputs under the given paths, opening only the files that have changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from archive.db.database import Connection
from archive.files.listing import Folder, InputFile, UnlistableError, Unlisted, walk
from archive.files.redaction import logged_path
from archive.files.temporary_names import is_temporary
from archive.formats.detection import FileFormat
from archive.ingest.importer import Candidate, Importer
from archive.ingest.importers import IMPORTERS
from archive.ingest.log_folders import enclosing_folders, log_folder
from archive.ingest.naming import name_folders
from archive.ingest.options import IngestOptions
from archive.ingest.plan import LogFolder
from archive.ingest.problems import (
    Problem,
    clear_path_problems,
    from_failure,
    path_source,
    record_problems,
    review_problems,
)
from archive.ingest.seen_files import ScannedFile, recall, remember
from archive.ingest.tag_sources import TAG_FILE_NAMES

_PACKED_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z")

Listing = list[Folder | Unlisted]


@dataclass
class GivenPath:
    """One of the paths that the user gave, and what was found there."""

    as_typed: str
    path: str
    # Why it could not even be looked at.
    failure: str | None = None
    is_listed: bool = False
    is_file: bool = False
    files: list[InputFile] = field(default_factory=list)
    # Those of the files that an importer recognises.
    inputs: list[ScannedFile] = field(default_factory=list)

    @property
    def packed(self) -> str | None:
        """The name of a file that may hold input, were it unpacked."""
        return next((file.name for file in self.files if _is_packed(file)), None)


@dataclass(frozen=True, slots=True)
class Scan:
    given: list[GivenPath]
    # The log folders, and then the whole runs.
    folders: list[LogFolder]
    new_problems: list[Problem]
    # Folders with newly met input that somebody compressed, each with its kind.
    packed: dict[str, str]
    # Newly met folders of the profiler that hold no capture, as before TensorFlow 2.2.
    other_profiles: set[str]


def scan(connection: Connection, paths: Sequence[str], options: IngestOptions) -> Scan:
    """Lists the paths, has the importers recognise the files, and groups them by log folder.

    It stores what it learns of files that are no input, and of those it cannot read. A path that
    cannot be listed holds up no other. If none can, that is an error, except for a watcher.
    """
    listings = {path: _list(path) for path in paths}
    failures = [each for each in listings.values() if isinstance(each, UnlistableError)]
    if failures and len(failures) == len(listings) and not options.is_watch:
        raise failures[0]
    entries = [entry for each in listings.values() if isinstance(each, list) for entry in each]
    folders = [each for each in entries if isinstance(each, Folder)]
    known = recall(connection, (file for each in folders for file in each.files), options.restore)
    sorter = _Sorter(known)
    given = [sorter.add(path, listing) for path, listing in listings.items()]
    new_problems = []
    with connection.transaction():
        remember(connection, sorter.foreign.values())
        clear_path_problems(connection, [*(each.path for each in folders), *sorter.foreign])
        review_problems(connection, entries)
        for problem in sorter.problems:
            new_problems += record_problems(connection, None, path_source(problem.file), [problem])
    packed = {
        each.folder: importer.kind
        for _, each in sorted(sorter.foreign.items())
        for importer in (IMPORTERS if _is_packed(each.file) else ())
        if importer.name_prefix and each.file.name.startswith(importer.name_prefix)
    }
    other_profiles = {e.folder for e in sorter.foreign.values() if "/plugins/profile/" in e.folder}
    other_profiles -= {*packed, *(each.folder for path in given for each in path.inputs)}
    return Scan(given, sorter.folders(options), new_problems, packed, other_profiles)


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

    def __init__(self, known: dict[InputFile, ScannedFile]) -> None:
        self.problems: list[Problem] = []
        # By path, the changed files that no importer recognises.
        self.foreign: dict[str, ScannedFile] = {}
        self._known = known
        self._whole_runs: dict[str, tuple[ScannedFile, ...]] = {}
        self._inputs: dict[str, dict[str, ScannedFile]] = defaultdict(dict)
        self._siblings: dict[str, list[ScannedFile]] = defaultdict(list)
        self._tag_files: dict[str, dict[str, ScannedFile]] = defaultdict(dict)

    def add(self, as_typed: str, listing: Listing | UnlistableError) -> GivenPath:
        given = GivenPath(as_typed, logged_path(as_typed))
        if isinstance(listing, UnlistableError):
            return replace(given, failure=listing.reason)
        for entry in listing:
            if isinstance(entry, Unlisted):
                detail = f"It was passed over: {entry.reason}."
                self.problems.append(Problem(entry.path, None, entry.kind, detail))
            else:
                self._add_folder(entry, given)
        return given

    def _add_folder(self, folder: Folder, given: GivenPath) -> None:
        files = {file.name: self._known[file] for file in folder.files}
        given.is_listed, given.is_file = True, folder.only is not None
        given.files += (file for file in folder.files if folder.only in (None, file.name))
        inputs = list(self._recognise(files, folder.only))
        given.inputs += inputs
        if inputs and inputs[0].kind in {each.kind for each in IMPORTERS if each.is_whole_run}:
            self._whole_runs[folder.path] = tuple(inputs)
            return
        home = log_folder(folder.path)
        for each in inputs:
            self._inputs[home][each.file.path] = each
        for name, each in files.items():
            if name.lower() in TAG_FILE_NAMES:
                self._tag_files[home][each.file.path] = each
            elif folder.only and not each.has_changed:
                self._siblings[home].append(each)

    def _recognise(self, files: dict[str, ScannedFile], only: str | None) -> Iterator[ScannedFile]:
        """Yields the inputs. Of a file that was named alone, it takes the whole set."""
        names = list(files)
        if only is not None:
            names = _set_of(only, files) if only in files else []
        for name in names:
            if name.lower() in TAG_FILE_NAMES:
                continue
            scanned = files[name]
            try:
                importer = _importer_for(Candidate(scanned, files))
            except FileNotFoundError:
                continue
            except OSError as error:
                self.problems.append(from_failure(scanned.file.path, error))
                continue
            kind = importer.kind if importer else None
            if scanned.has_changed or kind not in (None, scanned.kind):
                scanned = scanned.as_changed(kind)
            if scanned.kind:
                yield scanned
            elif scanned.has_changed:
                self.foreign[scanned.file.path] = scanned

    def _absorb_sides(self) -> None:
        """Adds folders such as eval/ to the log folder around them."""
        event_files = {
            home: [each.file for each in inputs.values()]
            for home, inputs in self._inputs.items()
            if any(each.kind == FileFormat.EVENTS.value for each in inputs.values())
        }
        for side, home in enclosing_folders(event_files).items():
            self._inputs[home] |= self._inputs.pop(side)
            self._siblings[home] += self._siblings[side]
            self._tag_files[home] |= self._tag_files[side]

    def folders(self, options: IngestOptions) -> list[LogFolder]:
        self._absorb_sides()
        names = name_folders(self._inputs, options.name or options.default_name)
        log_folders = [
            LogFolder(
                home,
                names[home],
                tuple(inputs.values()),
                tuple(self._siblings[home]),
                tuple(self._tag_files[home].values()),
            )
            for home, inputs in sorted(self._inputs.items())
        ]
        name = options.name if options.name and len(self._whole_runs) == 1 else ""
        return log_folders + [
            LogFolder(path, name, files, is_whole_run=True)
            for path, files in self._whole_runs.items()
        ]


def _importer_for(candidate: Candidate) -> Importer[Any] | None:
    """Asks the importers in turn. Of an unchanged file, only those that need not open it."""
    asked = (each for each in IMPORTERS if each.goes_by_names or candidate.scanned.has_changed)
    return next((each for each in asked if each.recognise(candidate)), None)


def _set_of(name: str, files: dict[str, ScannedFile]) -> list[str]:
    """The names of the files that are read together with this one."""
    with suppress(OSError):  # It is reported when the file is recognised.
        if importer := _importer_for(Candidate(files[name], files)):
            alike = (each for each in files if importer.set_of(each) == importer.set_of(name))
            return [e for e in alike if e == name or importer.recognise(Candidate(files[e], files))]
    return [name]
