"""Passes signals on to the program, so that it gets each of them once."""

import signal
import subprocess
import threading
from contextlib import suppress
from typing import Any, Self

_ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_RELAYED = (*_ENDINGS, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_SECONDS = 0.2


class SignalRelay:
    """Ctrl-C and most schedulers signal the whole process group, and `kill` this process alone.

    A handler cannot tell which it was, so an idle process in the same group serves as a witness:
    what killed it has reached the program too.
    """

    def __init__(self) -> None:
        self._caught: list[int] = []
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _RELAYED:
                # What is ignored, as under nohup, stays so for the program.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._catch)
        self._witness = _start_witness()
        return self

    def __exit__(self, *_: object) -> None:
        self._witness.communicate()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @property
    def is_told_to_end(self) -> bool:
        """Whether a signal that means "end" has come since the last were passed on."""
        return any(number in _ENDINGS for number in self._caught)

    def pass_on(self, program: "subprocess.Popen[bytes]") -> None:
        if not self._caught:
            return
        with suppress(subprocess.TimeoutExpired):
            self._witness.wait(_WITNESS_SECONDS)
        caught, self._caught = self._caught, []
        witnessed = self._witness.returncode
        if witnessed is not None:
            self._witness.communicate()
            self._witness = _start_witness()
        for number in dict.fromkeys(caught):
            if -number != witnessed:
                program.send_signal(number)

    def _catch(self, number: int, _: object) -> None:
        self._caught.append(number)


def _start_witness() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
