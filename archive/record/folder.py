"""Where a recording's files go."""

import fcntl
import os
import shutil
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from archive.errors import UsageError
from archive.formats.dumps.journal import JOURNAL_SUFFIX
from archive.formats.endings import ENDING_FILE_NAME, EndingFile
from archive.record.endings import RESERVED_BYTES

_CAPTURES = "plugins/profile/*/*.xplane.pb"
# Holds room for the ending, which must be written even when the disk has filled.
# The launcher lengthens it, to hold room for the program too.
RESERVE_FILE = ".tfarchive-reserve"


class DumpFolder:
    """The folder that one recording writes into.

    It is `keep` if that is empty, else a new folder in it; without `keep`, a temporary one.
    """

    def __init__(self, keep: Path | None) -> None:
        self._lock = ExitStack()
        self._is_temporary = keep is None
        self._has_ended = False
        self.unfinished = EndingFile(uuid.uuid4().hex, time.time())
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
        self._lock.close()
        with suppress(OSError):
            (self.path / RESERVE_FILE).unlink(missing_ok=True)
            if not self.sources():
                (self.path / ENDING_FILE_NAME).unlink(missing_ok=True)
        if self._is_temporary and not self.sources():
            self.remove()

    def begin(self) -> None:
        """Notes that the program has not ended, which stands if `record` is killed with it."""
        try:
            (self.path / ENDING_FILE_NAME).write_bytes(self.unfinished.encode())
            (self.path / RESERVE_FILE).write_bytes(b" " * RESERVED_BYTES)
        except OSError as error:
            raise UsageError(f"Cannot record into {self.path}: {error.strerror}.") from error

    def end(self, ending: EndingFile) -> None:
        """Writes how the program ended into the reserved room. Raises OSError."""
        self.path.mkdir(exist_ok=True)  # Long jobs outlive the files of some temporary folders.
        (self.path / RESERVE_FILE).touch()
        with (self.path / RESERVE_FILE).open("r+b") as file:
            file.write(ending.encode())
            file.truncate()
        (self.path / RESERVE_FILE).replace(self.path / ENDING_FILE_NAME)
        # It is a run even without data, or the run before would pass for the latest.
        self._has_ended = True

    def has_dump(self) -> bool:
        return any(path.stat().st_size for path in self.path.glob("tfdbg_events.*.metadata"))

    def dump_bytes(self) -> int:
        """The size of the debugger's own files; 0 if that cannot be told."""
        files = self.path.glob("tfdbg_events.*")
        try:
            return sum(each.stat().st_size for each in files if each.suffix[1:] != JOURNAL_SUFFIX)
        except OSError:
            return 0

    def has_capture(self) -> bool:
        return any(self.path.glob(_CAPTURES))

    def sources(self) -> list[Path]:
        """What to ingest: the folder, unless it has come to hold more than this recording."""
        dumps = sorted(self.path.glob("tfdbg_events.*"))
        captures = sorted(self.path.glob(_CAPTURES))
        endings = list(self.path.glob(ENDING_FILE_NAME))
        if not dumps and not captures and not (endings and self._has_ended):
            return []
        logs = self._event_files(dumps)
        ours = {*dumps, *logs, *endings, self.path / "plugins", self.path / RESERVE_FILE}
        if set(self.path.iterdir()) <= ours:
            return [self.path]
        return [path for path in dumps if path.suffix == ".metadata"] + logs + captures + endings

    def _event_files(self, dumps: list[Path]) -> list[Path]:
        """The event file that goes with a journal, as the program may log into the folder too."""
        journals = (path for path in dumps if path.suffix == f".{JOURNAL_SUFFIX}")
        named = (each.stem.replace("tfdbg_events", "events.out.tfevents", 1) for each in journals)
        return [self.path / name for name in named if (self.path / name).exists()]

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _claim(self, keep: Path) -> Path:
        keep.mkdir(parents=True, exist_ok=True)
        # The lock is for jobs that start together: a folder stays empty until TensorFlow is loaded.
        descriptor = os.open(keep, os.O_RDONLY)
        self._lock.callback(os.close, descriptor)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.access(keep, os.W_OK) and not any(keep.iterdir()):
                return keep
        self._lock.close()
        return Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%dT%H%M%S}-", dir=keep))
