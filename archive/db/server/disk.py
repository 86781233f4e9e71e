"""Keeps a way out of a full disk.

PostgreSQL needs room to start, to accept a connection, and even to delete. So a file holds some in
reserve, and is emptied for as long as that work takes.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from archive.errors import UnavailableError

RESERVE_BYTES = 256 << 20
# With less than this, the write-ahead log alone could fill the disk.
_LOW_BYTES = 3 << 30
# With less than this, the disk counts as full, and nothing is ingested.
_FULL_BYTES = 8 << 20
# What the reserve leaves free for queries, which write a little too.
_HEADROOM_BYTES = 2 << 20

_SETTINGS_FILE = "low_space.conf"
_INCLUDE = f"\ninclude_if_exists = '{_SETTINGS_FILE}'\n".encode()
# Deleting a row logs more than the row's size, so the log has to be cut short all the while.
_SHORT_LOG = """\
min_wal_size = 32MB
max_wal_size = 32MB
wal_recycle = off
wal_compression = on
checkpoint_completion_target = 0
checkpoint_warning = 0
"""


@dataclass(frozen=True)
class Disk:
    """The file system that holds the data folder."""

    data: Path
    reload_settings: Callable[[], None]

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.data if self.data.exists() else self.data.parent).free

    def is_full(self) -> bool:
        return self.data.exists() and self.free_bytes() < _FULL_BYTES

    def lacks_room(self) -> bool:
        """Whether new data would use up the room that deleting needs."""
        return self.is_full() or (self._settings.exists() and self.free_bytes() < RESERVE_BYTES)

    def full_error(self) -> UnavailableError:
        return UnavailableError(
            f"The disk that holds {self.data.parent} is full: make room with `tfarchive prune`"
            " or `tfarchive delete`, or by removing other files, and try again."
        )

    def keep_reserve(self) -> None:
        """Tops the reserve up, unless it is in use."""
        with self._reserve(wait=False) as reserve:
            if reserve:
                self._refill(reserve, _size(reserve))

    @contextmanager
    def using_reserve(self, *, wait: bool) -> Iterator[bool]:
        """If space is low, frees the reserve meanwhile and keeps the log short. Says whether.

        Without `wait`, it makes do with the room that another user of the reserve has freed.
        """
        if not (self.data / "PG_VERSION").exists() or self.free_bytes() >= _LOW_BYTES:
            yield False
            return
        with self._reserve(wait=wait) as reserve:
            if not reserve:
                yield False
                return
            former_size = _size(reserve)
            try:
                reserve.truncate(0)
                with suppress(OSError):  # There may have been no reserve.
                    self._shorten_log()
                yield True
            finally:
                self._refill(reserve, former_size)

    @property
    def _settings(self) -> Path:
        return self.data / _SETTINGS_FILE

    @contextmanager
    def _reserve(self, *, wait: bool) -> Iterator[IO[bytes] | None]:
        """Opens and locks the reserve; None if it is in use, or if no file can be made."""
        with ExitStack() as files:
            try:
                descriptor = os.open(self.data.with_name("reserve"), os.O_RDWR | os.O_CREAT, 0o600)
                reserve = files.enter_context(os.fdopen(descriptor, "r+b", buffering=0))
                fcntl.flock(reserve, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except OSError:
                reserve = None
            yield reserve

    def _shorten_log(self) -> None:
        with (self.data / "postgresql.conf").open("r+b") as settings:
            if _INCLUDE not in settings.read():
                settings.write(_INCLUDE)
        self._settings.write_text(_SHORT_LOG)
        self._settings.chmod(0o644)  # Root's server runs under another user id.
        self.reload_settings()

    def _refill(self, reserve: IO[bytes], former_size: int) -> None:
        """Grows the reserve to its former size, or beyond that to a third of the room."""
        if self._settings.exists():
            self._settings.unlink()
            self.reload_settings()
        size = _size(reserve)
        room = size + self.free_bytes()
        wanted = min(RESERVE_BYTES, max(former_size, room // 3))
        # Something else may keep taking the headroom, so the last of the reserve gives none.
        least = min(RESERVE_BYTES // 2, shutil.disk_usage(self.data).total // 10, room)
        wanted = min(wanted, max(room - _HEADROOM_BYTES, least))
        if wanted > size:
            with suppress(OSError):  # Somebody else took the room first.
                _grow(reserve, size, wanted)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _grow(file: IO[bytes], size: int, wanted: int) -> None:
    """Grows the file in steps, since an allocation that fails gives nothing."""
    for offset in range(size, wanted, _HEADROOM_BYTES):
        length = min(_HEADROOM_BYTES, wanted - offset)
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), offset, length)
        else:  # macOS
            os.pwrite(file.fileno(), bytes(length), offset)
