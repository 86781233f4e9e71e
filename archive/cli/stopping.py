"""Turns SIGTERM and Ctrl-C into an orderly end."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Docker kills after 10 seconds. An ingest may end at any point, so a hung clean-up is abandoned.
_GRACE_SECONDS = 5


@contextmanager
def until_stopped() -> Iterator[None]:
    """Runs the block until either signal comes, even in a query, and then ends it normally."""
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [0])
    deadline.daemon = True
    is_stopping = False

    def stop(*_: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            deadline.start()
            raise KeyboardInterrupt  # On which psycopg cancels the query that is under way.

    previous = {each: signal.signal(each, stop) for each in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    except BaseException:
        # The interruption may have become another error on its way out.
        if not is_stopping:
            raise
    finally:
        deadline.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler)
