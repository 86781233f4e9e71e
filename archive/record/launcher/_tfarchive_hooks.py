"""Keeps a recorder going on every thread, and saves its data however the process ends."""

from __future__ import annotations

import _thread
import atexit
import faulthandler
import functools
import json
import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._tfarchive_dump import Dump
from ._tfarchive_probes import pass_on_if_signalled, tensorflow, wrap
from ._tfarchive_profile import Profile
from ._tfarchive_startup import report_event, report_uncaught

_TICK_SECONDS = 0.5


def begin(control: str) -> None:
    settings = json.loads(Path(control, "settings").read_bytes())
    reported = set()

    def report(event: str, detail: str = "") -> None:
        if event not in reported:
            reported.add(event)
            report_event(control, event, detail)

    recorder = _recorder_for(settings["mode"])(settings, report)
    _ProcessHooks(recorder, report, control).install()
    report("recording")


def _recorder_for(mode: str) -> Any:
    if mode != "REPLAY":
        return Profile if mode == "PROFILE" else Dump
    from ._tfarchive_replay.recorder import Replay

    return Replay


class _ProcessHooks:
    def __init__(self, recorder: Any, report: Callable[..., None], control: str) -> None:
        self._control = control
        self._recorder = recorder
        self._report = report
        self._pid = os.getpid()
        self._op_callbacks = tensorflow("framework.op_callbacks")

    def install(self) -> None:
        self._attach_to_threads()
        self._catch_sigterm()
        self._save_before_abrupt_exits()
        atexit.register(self._prepare_to_end)
        os.register_at_fork(after_in_child=self._disable_in_child)

    def _prepare_to_end(self) -> None:
        self._attempt(self._recorder.save)
        self._attempt(functools.partial(report_uncaught, self._control))
        _release_sigterm()

    def _attempt(self, action: Callable[[], None]) -> None:
        if os.getpid() == self._pid:
            try:
                action()
            except Exception as error:
                self._report("failed", f"{type(error).__name__}: {error}")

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
            pass_on_if_signalled(error)
            self._report("failed", f"{type(error).__name__}: {error}")
        # TensorFlow gives a tuple, and uses what comes back where the op itself returns a list.
        return outputs if graph is None or outputs is None else list(outputs)

    def _attach_to_threads(self) -> None:
        """Has every thread add the op callback, which TensorFlow keeps for each separately."""
        profiler = getattr(threading, "_profile_hook", None)

        def on_thread_start(*_: object) -> None:
            sys.setprofile(profiler)
            self._attach()

        threading.setprofile(on_thread_start)
        self._attach()

        # Threads that are running already are met when they first make a tensor or call a function.
        earlier = {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        if earlier:

            def ensure_initialized(initialize: Any, context: object) -> None:
                if threading.get_ident() in earlier:
                    earlier.remove(threading.get_ident())
                    self._attach()
                initialize(context)

            wrap(tensorflow("eager.context").Context, "ensure_initialized", ensure_initialized)

    def _catch_sigterm(self) -> None:
        """Has SIGTERM wake our thread, through faulthandler's handler and a pipe.

        A Python handler would wait for TensorFlow to return, and the program would see it. This one
        is in C, and a handler of the program's simply replaces it.
        """
        read_end, write_end = os.pipe()
        os.set_blocking(write_end, False)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.register(signal.SIGTERM, write_end, all_threads=True)
        # Not through `threading`, whose list of threads some programs wait to see empty.
        _thread.start_new_thread(self._tick_until_sigterm, (read_end,))

    def _tick_until_sigterm(self, read_end: int) -> None:
        poll = select.poll()
        poll.register(read_end, select.POLLIN)
        while not (events := poll.poll(_TICK_SECONDS * 1000)) or events[0][1] != select.POLLIN:
            if events:  # The program closed every descriptor.
                poll.unregister(read_end)
            self._attempt(self._recorder.tick)
        self._prepare_to_end()
        os.kill(self._pid, signal.SIGTERM)

    def _save_before_abrupt_exits(self) -> None:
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
        def saving(original: Any, *arguments: Any, **keywords: Any) -> Any:
            if is_the_end(*arguments):
                self._prepare_to_end()
            return original(*arguments, **keywords)

        wrap(module, name, saving)
        getattr(module, name).__module__ = module.__name__  # Where pickle looks for it.

    def _disable_in_child(self) -> None:
        _release_sigterm()
        self._recorder.disable()


def _release_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # Else the program has taken it over.
        faulthandler.unregister(signal.SIGTERM)
