"""What the launcher reports from inside the program, put into words."""

import errno
import os
from collections.abc import Iterator
from enum import StrEnum, auto
from pathlib import Path

from archive.record.settings import Settings

_XLA = (
    "The program compiles {detail} with XLA, which TensorFlow's debugger cannot follow, so only its"
    " results are recorded. The default mode, replay, sees into it."
)
_AUTO_JIT = (
    "{detail} turns on XLA auto-clustering. TensorFlow's debugger cannot follow XLA and keeps ops"
    " from being fused, so a fault that only fused code has will not show."
)
_WRITE_FAILURES = {
    errno.ENOSPC: "the disk that holds {folder} ran short of room",
    errno.EDQUOT: "the disk quota for {folder} was used up",
    errno.EFBIG: "a file reached the limit on file size (ulimit -f)",
}
_CAPTURE_ENDINGS = {
    "calls": "after {settings.profile_calls:,} function calls (--profile-calls)",
    "seconds": "after {settings.profile_seconds:g} s of work (--profile-seconds)",
    "program": "because the program started a profiler of its own",
}


class Event(StrEnum):
    """The first word of a line in the launcher's file of events. A detail follows it."""

    STARTED = auto()
    MISSING = auto()  # The interpreter has no TensorFlow.
    IMPORTING = auto()
    RECORDING = auto()
    CAPTURED = auto()
    XLA = auto()
    AUTO_JIT = auto()
    FAILED = auto()


class LauncherEvents:
    """The events so far. Only the first of each kind counts."""

    def __init__(self, path: Path, settings: Settings, folder: Path) -> None:
        self._folder = folder
        self._path = path
        self._settings = settings
        self._offset = 0
        self._details: dict[str, str] = {}
        path.touch()

    def __contains__(self, event: Event) -> bool:
        return event in self._details

    def read(self) -> Iterator[str]:
        """Takes in the new events, and gives what the user should hear of them."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                lines = [line for line in file if line.endswith(b"\n")]
        except FileNotFoundError:  # Long jobs outlive the files of some temporary folders.
            return
        self._offset += sum(map(len, lines))
        for line in lines:
            event, _, detail = line.decode(errors="replace").rstrip("\n").partition(" ")
            if event not in self._details:
                self._details[event] = detail
                if message := self.describe(event):
                    yield message

    @property
    def failure(self) -> str | None:
        """Why part of the program went unrecorded."""
        detail = self._details.get(Event.FAILED)
        for number, cause in _WRITE_FAILURES.items():
            if detail and os.strerror(number) in detail:
                return cause.format(folder=self._folder.parent)
        return detail

    @property
    def compiled_function(self) -> str | None:
        """The first function that the debugger could not see into, since XLA compiled it."""
        return (self._details[Event.XLA] or "a function") if Event.XLA in self else None

    def why_nothing_was_recorded(self) -> str:
        if Event.FAILED in self:
            return f"recording failed ({self.failure})."
        if Event.RECORDING in self:
            return (
                "the program's main process ran no TensorFlow op, or was killed before its data"
                " was saved. Worker processes are not recorded."
            )
        if Event.IMPORTING in self:
            return "the program's import of TensorFlow failed or was interrupted."
        if Event.MISSING in self:
            return (
                f"TensorFlow is not installed for {self._details[Event.STARTED]}. Name the"
                " interpreter that has it: tfarchive record -- /path/to/python train.py"
            )
        if Event.STARTED in self:
            return "the program's main process never imported TensorFlow."
        return "Python did not start, or a wrapper started it without PYTHONPATH."

    def describe(self, event: str) -> str | None:
        """What the user should hear of an event, if it has happened."""
        if (detail := self._details.get(event)) is None:
            return None
        match event:
            case Event.XLA:
                return _XLA.format(detail=detail or "a function")
            case Event.AUTO_JIT:
                return _AUTO_JIT.format(detail=detail)
            case Event.FAILED:
                return f"Recording failed, and the program goes on: {self.failure}"
            case Event.CAPTURED if detail in _CAPTURE_ENDINGS:
                ending = _CAPTURE_ENDINGS[detail].format(settings=self._settings)
                return f"The capture ended {ending}; the program goes on."
        return None
