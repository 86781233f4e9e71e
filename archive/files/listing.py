"""Lists and opens the files under the paths and URLs that the user gave."""

import errno
import os
import stat
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from archive.errors import UsageError
from archive.files.object_stores import StoredObject, is_url, store_at, store_of, unavailable
from archive.files.ranged_stream import RangedStream


class UnlistableError(UsageError):
    """A given path that is missing, or that cannot even be looked at."""

    def __init__(self, root: str, reason: str) -> None:
        super().__init__(f"Nothing to ingest at {root}: {reason}.")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class InputFile:
    path: str
    size: int
    # Changes whenever the content may have.
    stamp: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def changed_at(self) -> float | None:
        """When it was last written to, or copied or moved here, in Unix seconds, if known."""
        return Path(self.path).stat().st_ctime

    def open(self) -> IO[bytes]:
        """Opens it, unless it is shorter than it was listed, as on a mount that lags behind."""
        stream = Path(self.path).open("rb")  # noqa: SIM115 - the caller closes it
        if (size := os.fstat(stream.fileno()).st_size) < self.size:
            stream.close()
            raise OSError(f"it has {size:,} bytes, but had {self.size:,} a moment ago")
        return stream

    def head(self, count: int) -> bytes:
        with self.open() as stream:
            return stream.read(count)


@dataclass(frozen=True, slots=True)
class _InputObject(InputFile):
    """One version of an object. Once replaced, it counts as not found."""

    version: str
    # A few others of its listing. If they are denied too, the credentials are at fault.
    probes: tuple[StoredObject, ...] = field(compare=False)

    def changed_at(self) -> None:
        return None

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], RangedStream(self._read, self.size))

    def head(self, count: int) -> bytes:
        return self._read(0, min(count, self.size)) if count and self.size else b""

    def _read(self, start: int, end: int) -> bytes:
        store = store_of(self.path)
        try:
            return store.read(StoredObject(self.path, self.size, self.version), start, end)
        except PermissionError as error:
            for probe in self.probes:
                with suppress(OSError):
                    store.read(probe, 0, 1)
                    break
            else:
                raise unavailable(self.path, error) from None
            raise PermissionError(errno.EACCES, "the store denies access to it") from None


@dataclass(frozen=True, slots=True)
class Folder:
    path: str
    files: tuple[InputFile, ...]
    # The one file that the user named, if they did not name the whole folder.
    only: str | None = None


@dataclass(frozen=True, slots=True)
class Unlisted:
    """A file or folder that could not even be looked at."""

    path: str
    kind: str
    reason: str


_Entry = InputFile | Unlisted | os.DirEntry[str]


def walk(root: str) -> Iterator[Folder | Unlisted]:
    """Every folder at or under `root`, once each, following symbolic links."""
    if is_url(root):
        yield from _walk_objects(root)
        return
    path = os.path.abspath(root)  # noqa: PTH100 - a link's own name is the one the user chose
    try:
        mode = Path(path).stat().st_mode
    except FileNotFoundError:
        raise UnlistableError(root, "it does not exist") from None
    except OSError as error:
        raise UnlistableError(root, f"it cannot be read ({error.strerror})") from None
    if stat.S_ISDIR(mode):
        yield from _walk_tree(path)
    elif stat.S_ISREG(mode):
        yield _folder_of(Path(path))
    else:
        raise UnlistableError(root, "it is neither a file nor a folder")


def _walk_objects(root: str) -> Iterator[Folder]:
    """Lists them flat, which costs a request for a thousand objects however deep they lie."""
    store, url = store_at(root), root.rstrip("/")
    objects = store.objects(url, at_any_depth=True)
    if not objects:
        raise UnlistableError(root, "there is no such bucket, or nothing under that prefix")
    only = None
    if [each.url for each in objects] == [url]:
        url, _, only = url.rpartition("/")
        objects = store.objects(url, at_any_depth=False)
    objects.sort(key=lambda each: each.url)
    filled = [each for each in objects if each.size]
    probes = tuple(dict.fromkeys([*filled[:: len(filled) // 3 + 1], *filled[-1:]]))
    folders: dict[str, list[InputFile]] = defaultdict(list, {url: []})
    for each in objects:
        if each.url != url:
            # In Google's zonal buckets, an object grows without getting a new version.
            stamp = f"{each.size}:{each.version}"
            file = _InputObject(each.url, each.size, stamp, each.version, probes)
            folders[each.url.rpartition("/")[0]].append(file)
    for path, files in folders.items():
        yield Folder(path, tuple(files), only)


def _folder_of(file: Path) -> Folder:
    try:
        files = tuple(each for each in _entries(str(file.parent)) if isinstance(each, InputFile))
    except OSError:
        files = (_input_file(str(file), file.stat()),)
    return Folder(str(file.parent), files, only=file.name)


def _walk_tree(root: str) -> Iterator[Folder | Unlisted]:
    visited: set[str] = set()
    waiting = deque([(root, os.path.realpath(root))])
    while waiting:
        path, real_path = waiting.popleft()
        if real_path in visited:
            continue
        visited.add(real_path)
        try:
            entries = _entries(path)
        except FileNotFoundError:
            continue
        except OSError as error:
            yield _unlisted(path, error)
            continue
        yield Folder(path, tuple(each for each in entries if isinstance(each, InputFile)))
        for entry in reversed(entries):
            if isinstance(entry, Unlisted):
                yield entry
            elif isinstance(entry, InputFile):
                continue
            elif not entry.is_symlink():
                waiting.appendleft((entry.path, f"{real_path.rstrip('/')}/{entry.name}"))
            elif Path(real_path).is_relative_to(target := os.path.realpath(entry.path)):
                yield Unlisted(entry.path, "symlink_loop", "the link leads to a folder it is in")
            else:
                # Links go last, so that a run is named after its folder and not after `newest`.
                waiting.append((entry.path, target))


def _entries(folder: str) -> list[_Entry]:
    """The regular files and the folders, by name. Pipes and devices would block a reader."""
    with os.scandir(folder) as listing:
        return sorted(_examined(listing), key=lambda entry: entry.path)


def _examined(listing: Iterator[os.DirEntry[str]]) -> Iterator[_Entry]:
    for entry in listing:
        try:
            if entry.is_dir():
                yield entry
            elif stat.S_ISREG((status := entry.stat()).st_mode):
                yield _input_file(entry.path, status)
        except FileNotFoundError:
            continue
        except OSError as error:
            yield _unlisted(entry.path, error)


def _input_file(path: str, status: os.stat_result) -> InputFile:
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return InputFile(path, status.st_size, stamp)


def _unlisted(path: str, error: OSError) -> Unlisted:
    kind = "symlink_loop" if error.errno == errno.ELOOP else "unreadable"
    return Unlisted(path, kind, error.strerror or str(error))
