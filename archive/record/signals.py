"""Passes signals on to the program, so that it gets each of them once."""

import signal
import subprocess
import threading
from contextlib import suppress
from typing import Any, Self

_TERMINATING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_RELAYED = (*_TERMINATING, signal.SIGUSR1, signal.SIGUSR2)
_SENTINEL_SECONDS = 0.2


class SignalRelay:
    """Catches this process's signals, and sends the program those that it did not get itself.

    Ctrl-C and most schedulers signal the whole process group, and `kill` this process alone. A
    handler cannot tell which it was, so an idle process in the same group serves as a sentinel:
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
        self._sentinel = _start_sentinel()
        return self

    def __exit__(self, *_: object) -> None:
        self._sentinel.communicate()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @property
    def is_told_to_end(self) -> bool:
        """Whether a signal that means "end" has come since the last were passed on."""
        return any(number in _TERMINATING for number in self._caught)

    def pass_on(self, program: "subprocess.Popen[bytes]") -> None:
        if not self._caught:
            return
        with suppress(subprocess.TimeoutExpired):
            self._sentinel.wait(_SENTINEL_SECONDS)
        caught, self._caught = self._caught, []
        sentinel_code = self._sentinel.returncode
        if sentinel_code is not None:
            self._sentinel.communicate()
            self._sentinel = _start_sentinel()
        for number in dict.fromkeys(caught):
            if -number != sentinel_code:
                program.send_signal(number)

    def _catch(self, number: int, _: object) -> None:
        self._caught.append(number)


def _start_sentinel() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
