"""Keeps a recorder going on every thread, and saves its data however the process ends."""

from __future__ import annotations

import atexit
import faulthandler
import functools
import json
import os
import select
import signal
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._tfarchive_dump import Dump
from ._tfarchive_profile import Profile
from ._tfarchive_startup import report, report_uncaught

if TYPE_CHECKING:
    from collections.abc import Callable

TICK_SECONDS = 0.5


def begin(control: str) -> None:
    settings = json.loads(Path(control, "settings").read_bytes())
    told = set()

    def tell(event: str, detail: str = "") -> None:
        if event not in told:
            told.add(event)
            report(control, event, detail)

    recorder = (Profile if settings["mode"] == "PROFILE" else Dump)(settings, tell)
    _Session(recorder, tell, control).start()
    tell("recording")


class _Session:
    def __init__(self, recorder: Dump | Profile, tell: Callable[..., None], control: str) -> None:
        self._control = control
        self._recorder = recorder
        self._tell = tell
        self._pid = os.getpid()
        self._op_callbacks = import_module("tensorflow.python.framework.op_callbacks")

    def start(self) -> None:
        self._follow_threads()
        self._catch_sigterm()
        self._save_before_sudden_ends()
        atexit.register(self._prepare_to_end)
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def _prepare_to_end(self) -> None:
        self._attempt(self._recorder.save)
        self._attempt(functools.partial(report_uncaught, self._control))
        _release_sigterm()

    def _attempt(self, action: Callable[[], None]) -> None:
        if os.getpid() == self._pid:
            try:
                action()
            except Exception as error:
                self._tell("failed", f"{type(error).__name__}: {error}")

    def _attach(self) -> None:
        self._op_callbacks.add_op_callback(self._on_op)

    def _on_op(
        self,
        op_type: Any,
        inputs: Any,
        attrs: Any,
        outputs: Any,
        op_name: Any = None,
        graph: Any = None,
    ) -> Any:
        try:
            self._recorder.on_op(op_type, inputs, attrs, outputs, op_name, graph)
        except Exception as error:  # It spoils the recording, and must not end the program.
            self._tell("failed", f"{type(error).__name__}: {error}")
        # TensorFlow gives a tuple, and uses what comes back where the op itself returns a list.
        return outputs if graph is None or outputs is None else list(outputs)

    def _follow_threads(self) -> None:
        """TensorFlow keeps op callbacks by thread, and only a thread can add its own."""
        profiler = getattr(threading, "_profile_hook", None)

        def on_thread_start(*_: object) -> None:
            sys.setprofile(profiler)
            self._attach()

        threading.setprofile(on_thread_start)
        self._attach()

        # Threads that are running already are met when they first make a tensor or call a function.
        earlier = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        if earlier:
            context = import_module("tensorflow.python.eager.context").Context
            initialize = context.ensure_initialized

            def ensure_initialized(instance: object) -> None:
                if threading.get_ident() in earlier:
                    earlier.remove(threading.get_ident())
                    self._attach()
                initialize(instance)

            context.ensure_initialized = ensure_initialized

    def _catch_sigterm(self) -> None:
        """A Python handler would wait for TensorFlow to return, and the program would see it.

        faulthandler's is in C, and writes to a pipe. A handler of the program's simply replaces it.
        """
        alarm, bell = os.pipe()
        os.set_blocking(bell, False)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.register(signal.SIGTERM, bell, all_threads=True)
        # Not through `threading`, whose list of threads some programs wait to see empty.
        import_module("_thread").start_new_thread(self._keep_watch, (alarm,))

    def _keep_watch(self, alarm: int) -> None:
        poll = select.poll()
        poll.register(alarm, select.POLLIN)
        while not (events := poll.poll(TICK_SECONDS * 1000)) or events[0][1] != select.POLLIN:
            if events:  # The program closed every descriptor.
                poll.unregister(alarm)
            self._attempt(self._recorder.tick)
        self._prepare_to_end()
        os.kill(self._pid, signal.SIGTERM)

    def _save_before_sudden_ends(self) -> None:
        def is_fatal(number: int) -> bool:
            endings = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
            return number == signal.SIGKILL or (
                number in endings and signal.getsignal(number) == signal.SIG_DFL
            )

        for name in ("_exit", "abort", "execv", "execve"):
            self._save_before(os, name, lambda *_: True)
        self._save_before(os, "kill", lambda pid, number: pid == self._pid and is_fatal(number))
        self._save_before(signal, "raise_signal", is_fatal)

    def _save_before(self, module: Any, name: str, is_the_end: Callable[..., bool]) -> None:
        original = getattr(module, name)

        @functools.wraps(original)
        def saving(*arguments: Any, **keywords: Any) -> Any:
            if is_the_end(*arguments):
                self._prepare_to_end()
            return original(*arguments, **keywords)

        saving.__module__ = module.__name__  # Where pickle looks for it.
        setattr(module, name, saving)

    def _leave_to_parent(self) -> None:
        _release_sigterm()
        self._recorder.abandon()


def _release_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # Else the program has taken it over.
        faulthandler.unregister(signal.SIGTERM)
