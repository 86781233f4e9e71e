"""Where an exported run goes. Its files are written aside, and put in place when all are there."""

import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import psycopg

from archive.errors import ArchiveError, UnavailableError, UsageError
from archive.export.parquet.manifest import MANIFEST_NAME, STAGING_PREFIX
from archive.files.flushing import flush_folder
from archive.files.object_stores import is_url, store_at, unavailable

# One part of an upload waits in memory, and S3 takes 10,000 of them.
_PART_BYTES = 16 << 20


@contextmanager
def destination(output: str, folder: str) -> Iterator["Destination"]:
    """Opens a run's folder. Failures of the disk or the store inside become the archive's own."""
    try:
        yield _BucketFolder(output, folder) if is_url(output) else _LocalFolder(output, folder)
    except (ArchiveError, psycopg.Error, MemoryError):
        raise
    except (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError) as error:
        if is_url(output) and isinstance(error, PermissionError):
            raise unavailable(output, error) from None
        raise UsageError(f"Cannot write to {output}: {error.strerror or error}.") from None
    except Exception as error:
        if is_url(output):  # Each library under fsspec has errors of its own.
            raise unavailable(output, error) from None
        if isinstance(error, OSError):
            raise UnavailableError(f"Cannot write to {output}: {error.strerror}.") from None
        raise


class Destination(ABC):
    """The folder of one run."""

    def __init__(self, output: str, folder: str) -> None:
        root = output.rstrip("/")
        self.path = f"{root}/{folder}"
        self._staging = f"{root}/{STAGING_PREFIX}{secrets.token_hex(8)}"

    @abstractmethod
    def names_in(self, folder: str) -> list[str]: ...

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Opens a new file. Call it inside `replaced`."""

    @contextmanager
    def replaced(self) -> Iterator[None]:
        """Makes what is created inside the folder's whole content, if nothing fails."""
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self._remove(self._staging)
            raise
        self._put_in_place()

    @abstractmethod
    def _remove(self, folder: str) -> None: ...

    @abstractmethod
    def _put_in_place(self) -> None: ...


class _LocalFolder(Destination):
    """A local folder. Everything is flushed, because the user is likely to prune next."""

    def open(self, name: str) -> IO[bytes]:
        return Path(self.path, name).open("rb")

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        Path(self._staging).mkdir(parents=True, exist_ok=True)
        with Path(self._staging, name).open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())

    def names_in(self, folder: str) -> list[str]:
        return [path.name for path in Path(folder).iterdir()] if Path(folder).exists() else []

    def _remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)

    def _put_in_place(self) -> None:
        earlier = f"{self._staging}-earlier"
        flush_folder(Path(self._staging))
        with suppress(FileNotFoundError):
            Path(self.path).rename(earlier)
        Path(self._staging).rename(self.path)
        flush_folder(Path(self.path).parent)
        self._remove(earlier)


class _BucketFolder(Destination):
    def __init__(self, output: str, folder: str) -> None:
        super().__init__(output, folder)
        self._files = store_at(output).files

    def open(self, name: str) -> IO[bytes]:
        return cast(IO[bytes], self._files.open(_key(self.path, name), "rb"))

    def create(self, name: str) -> IO[bytes]:
        stream = self._files.open(_key(self._staging, name), "wb", block_size=_PART_BYTES)
        return cast(IO[bytes], stream)

    def names_in(self, folder: str) -> list[str]:
        """Lists the folder, the manifest first."""
        try:
            listing = self._files.ls(_key(folder, ""), detail=False)
        except FileNotFoundError:
            return []
        names = filter(None, (path.rpartition("/")[2] for path in listing))
        return sorted(names, key=lambda name: name != MANIFEST_NAME)

    def _remove(self, folder: str) -> None:
        for name in self.names_in(folder):
            self._files.rm_file(_key(folder, name))

    def _put_in_place(self) -> None:
        """Copies the objects, which cannot be renamed. The manifest goes first and comes last."""
        self._remove(self.path)
        for name in reversed(self.names_in(self._staging)):
            self._files.cp_file(_key(self._staging, name), _key(self.path, name))
        self._remove(self._staging)


def _key(folder_url: str, name: str) -> str:
    return f"{folder_url.partition('://')[2]}/{name}"
