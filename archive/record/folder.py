"""Where a recording's files go."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from archive.errors import UsageError


class DumpFolder:
    """`keep` itself if it is empty, else a new folder in it; without `keep`, a temporary one."""

    def __init__(self, keep: Path | None) -> None:
        self._lock: int | None = None
        self._is_temporary = keep is None
        try:
            if keep is None:
                self.path = Path(tempfile.mkdtemp(prefix="tfarchive-record-")).resolve()
            else:
                self.path = self._claim(keep.expanduser().resolve())
        except OSError as error:
            place = keep or "a temporary folder"
            raise UsageError(f"Cannot record into {place}: {error.strerror}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release()
        if self._is_temporary and not self.sources():
            self.remove()

    def sources(self) -> list[Path]:
        """What to ingest: the folder, unless it has come to hold more than this recording."""
        dumps = sorted(self.path.glob("tfdbg_events.*"))
        captures = sorted(self.path.glob("plugins/profile/*/*.xplane.pb"))
        if not dumps and not captures:
            return []
        if set(self.path.iterdir()) <= {*dumps, self.path / "plugins"}:
            return [self.path]
        return [path for path in dumps if path.suffix == ".metadata"] + captures

    def _release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _claim(self, keep: Path) -> Path:
        keep.mkdir(parents=True, exist_ok=True)
        # The lock is for jobs that start together: a folder stays empty until TensorFlow is loaded.
        self._lock = os.open(keep, os.O_RDONLY)
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.access(keep, os.W_OK) and not any(keep.iterdir()):
                return keep
        self._release()
        return Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%dT%H%M%S}-", dir=keep))
