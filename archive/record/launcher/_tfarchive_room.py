"""Keeps a recording from taking the last of the disk, which AutoGraph and checkpoints need."""

from __future__ import annotations

import errno
import os
import resource
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

_MOST_HEADROOM = 1 << 30
_MOST_RESERVE = 4 << 20


class Room:
    """The headroom that a recording must leave free, and a reserve to give back when it stops.

    The reserve is for what the headroom cannot prevent: a quota, or one call that fills the disk.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._folder, self._reserve = Path(settings["folder"]), Path(settings["reserve"])
        disk = shutil.disk_usage(self._folder)
        self._headroom = min(disk.free // 4, _MOST_HEADROOM)
        self._kept_bytes = self._reserve.stat().st_size
        with suppress(OSError), self._reserve.open("ab") as reserve:
            reserve.write(os.urandom(min(disk.free // 4, _MOST_RESERVE)))  # Disks may compress.

    def require_headroom(self) -> None:
        """Raises if little room is left. It is quick enough to follow every op."""
        if shutil.disk_usage(self._folder).free < self._headroom:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def require_writable(self) -> None:
        """Raises if the folder can take no more: TensorFlow silently drops what it cannot write."""
        self.require_headroom()
        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if any(0 <= limit <= path.stat().st_size for path in self._folder.glob("tfdbg_events.*")):
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        with tempfile.TemporaryFile(dir=self._folder) as trial:
            trial.write(b" ")

    def release(self) -> None:
        with suppress(OSError):
            os.truncate(self._reserve, self._kept_bytes)
