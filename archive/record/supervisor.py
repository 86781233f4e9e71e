"""Runs the program, and stays beside it until it ends."""

import json
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from archive.errors import UsageError
from archive.record.command import PythonCommand
from archive.record.endings import EXCEPTION_FILES, RESERVED_BYTES, completed_ending
from archive.record.events import Event, LauncherEvents
from archive.record.folder import RESERVE_FILE, DumpFolder
from archive.record.parameters import parameters_of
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
        folder: DumpFolder,
        notify: Callable[[str], None],
    ) -> None:
        self.settings, self.folder = settings, folder
        self._command = command
        self._notify = notify
        self._stop = threading.Event()
        self.was_stopped = False
        self.ending = folder.unfinished
        try:
            self._control = tempfile.TemporaryDirectory(prefix="tfarchive-launcher-")
            control = Path(self._control.name)
            self.events = LauncherEvents(control / "events", settings, folder.path)
            paths = {"folder": str(folder.path), "reserve": str(folder.path / RESERVE_FILE)}
            given = {**asdict(settings), **paths, "parameters": parameters_of(command.arguments)}
            (control / "settings").write_text(json.dumps(given))
            for name in EXCEPTION_FILES:
                (control / name).write_bytes(b" " * RESERVED_BYTES)
        except OSError as error:
            raise UsageError(f"Cannot write to the temporary folder: {error.strerror}.") from error

    def stop(self) -> None:
        self._stop.set()

    def run(self, relay: SignalRelay) -> int:
        """Runs the program and notes its `ending`. Gives its exit code, or minus a fatal signal."""
        with self._control as control:
            program = self._start(Path(control))
            self.ending = replace(self.ending, process=f"{socket.gethostname()}.{program.pid}")
            try:
                returncode = self._watch(program, relay)
            finally:
                program.terminate()  # Only an exception leaves it running.
            ending = completed_ending(
                self.ending, Path(control), returncode, self.was_stopped, self._command.arguments
            )
        # A capture that was cut short cannot be read at all.
        is_captured = Event.CAPTURED in self.events and not self.events.failure
        self.ending = replace(
            ending,
            has_data=self.folder.has_dump() or (is_captured and self.folder.has_capture()),
            recording_failure=self.events.failure,
            compiled_function=self.events.compiled_function,
            is_filtered=bool(self.settings.filter_tags),
        )
        return returncode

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
