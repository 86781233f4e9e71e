"""Runs the program, and stays beside it until it ends."""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from archive.errors import UsageError
from archive.record.command import PythonCommand
from archive.record.endings import (
    EXCEPTION_FILES,
    RESERVED_BYTES,
    UncaughtException,
    read_exception,
)
from archive.record.events import LauncherEvents
from archive.record.folder import RESERVE_FILE
from archive.record.settings import Settings
from archive.record.signals import SignalRelay

_POLL_SECONDS = 0.05
# How long a program that is being stopped may take over its own SIGTERM handler.
_GRACE_SECONDS = 30


class Supervisor:
    """One run of the program. `stop` and `events` may be used from another thread."""

    def __init__(
        self,
        command: PythonCommand,
        settings: Settings,
        folder: Path,
        notify: Callable[[str], None],
    ) -> None:
        self.settings = settings
        self._command = command
        self._notify = notify
        self._stop = threading.Event()
        self.was_stopped = False
        self.raised: UncaughtException | None = None
        try:
            self._control = tempfile.TemporaryDirectory(prefix="tfarchive-launcher-")
            control = Path(self._control.name)
            self.events = LauncherEvents(control / "events", settings, folder)
            paths = {"folder": str(folder), "reserve": str(folder / RESERVE_FILE)}
            (control / "settings").write_text(json.dumps({**asdict(settings), **paths}))
            for name in EXCEPTION_FILES:
                (control / name).write_bytes(b" " * RESERVED_BYTES)
        except OSError as error:
            raise UsageError(f"Cannot write to the temporary folder: {error.strerror}.") from error

    def stop(self) -> None:
        self._stop.set()

    def run(self, relay: SignalRelay) -> int:
        """Runs the program, and gives its exit code, or minus the signal that killed it."""
        with self._control as control:
            program = self._start(Path(control))
            try:
                returncode = self._watch(program, relay)
                self.raised = read_exception(Path(control), returncode)
                return returncode
            finally:
                program.terminate()  # Only an exception leaves it running.

    def _start(self, control: Path) -> "subprocess.Popen[bytes]":
        words = self._command.isolated or self._command.words
        try:
            # Descriptors that the shell opened are the program's. Ours all close on exec.
            return subprocess.Popen(words, env=self._command.environment(control), close_fds=False)
        except OSError as error:
            raise UsageError(f"Cannot run {words[0]}: {error.strerror}.") from error

    def _watch(self, program: "subprocess.Popen[bytes]", relay: SignalRelay) -> int:
        kill_at = float("inf")
        while True:
            with suppress(subprocess.TimeoutExpired):
                program.wait(_POLL_SECONDS)
            relay.pass_on(program)
            for message in self.events.read():
                self._notify(message)
            if program.returncode is not None:
                return program.returncode
            if self._stop.is_set() and not self.was_stopped:
                self.was_stopped, kill_at = True, time.monotonic() + _GRACE_SECONDS
                program.terminate()
            if time.monotonic() > kill_at:
                program.kill()
