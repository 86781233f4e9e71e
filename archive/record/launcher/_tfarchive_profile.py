"""Takes one profiler capture. It is held in memory until it ends, so it is bounded."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ._tfarchive_probes import tensorflow
from ._tfarchive_room import Room

# Where a Python thread waits while TensorFlow runs a function or a Session.
_WAITING_FOR_TENSORFLOW = ("quick_execute", "_call_tf_sessionrun")


class Profile:
    def __init__(self, settings: dict[str, Any], report: Callable[..., None]) -> None:
        self._settings = settings
        self._report = report
        self._profiler: Any = tensorflow("profiler.profiler_v2")
        self._room = Room(settings)
        self._lock = threading.RLock()
        self._session: Any = None
        self._is_over = False
        self._calls = 0
        self._has_run_an_op = False
        self._busy_seconds = 0.0
        self._last_tick = time.monotonic()
        self._new_session = self._profiler._pywrap_profiler.ProfilerSession
        self._profiler._pywrap_profiler.ProfilerSession = self._session_for_program

    def on_op(
        self, op_type: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any, graph: Any
    ) -> None:
        if self._is_over:
            return
        if self._session is None:
            self._start()  # No sooner: the profiler may wake a GPU that is yet to be configured.
        elif graph is None:
            self._has_run_an_op = True
            name = op_type.decode() if isinstance(op_type, bytes) else op_type
            self._calls += name.startswith("__inference_")
            if self._calls >= self._settings["profile_calls"]:
                self._end("calls")

    def tick(self) -> None:
        """Ends the capture when its time is up. Time counts only while ops run."""
        now = time.monotonic()
        elapsed, self._last_tick = now - self._last_tick, now
        if self._session is None:
            return
        places = (frame.f_code.co_name for frame in sys._current_frames().values())
        if self._has_run_an_op or any(place in _WAITING_FOR_TENSORFLOW for place in places):
            self._busy_seconds += elapsed
        self._has_run_an_op = False
        if self._busy_seconds >= self._settings["profile_seconds"]:
            self._end("seconds")

    def save(self) -> None:
        self._end("exit")

    def disable(self) -> None:
        self._is_over = True
        self._profiler._pywrap_profiler.ProfilerSession = self._new_session

    def _start(self) -> None:
        with self._lock:
            if self._is_over or self._session is not None or self._profiler._profiler is not None:
                return
            try:
                session = self._new_session()
                session.start(self._settings["folder"], {})
                self._session = session
            except Exception as error:
                self._is_over = True
                self._report("failed", f"{type(error).__name__}: {error}")

    def _end(self, cause: str) -> None:
        with self._lock:
            if self._session is None:
                return
            self._is_over = True
            session, self._session = self._session, None
            try:
                session.export_to_tb()
                self._report("captured", cause)
            except Exception as error:
                self._report("failed", f"{type(error).__name__}: {error}")
            self._room.release()

    def _session_for_program(self) -> Any:
        """Ends our capture when the program starts its own: TensorFlow allows one at a time."""
        self._end("program")
        return self._new_session()
