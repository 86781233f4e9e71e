"""Workers that are processes of this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from typing import Any

from archive.db.database import Database
from archive.errors import UnavailableError
from archive.ingest.progress import Progress
from archive.ingest.workers import Results, T, Task

_PROGRESS_SECONDS = 0.2
_WORKER_DIED = "A worker process died, perhaps for lack of memory"

# Forking would share the parent's connection, and its threads' locks.
_context = multiprocessing.get_context("spawn")
# In a worker: the bytes that each task has dealt with, in memory that the parent shares.
_meters: Any = None


class Processes:
    def __init__(
        self, database: Database, count: int, most_tasks: int, retries: int, progress: Progress
    ) -> None:
        self.has_retried = False
        self._database = database
        self._count = min(count, most_tasks)
        self._retries = retries
        self._progress = progress
        # Without a lock, which a killed worker could take with it. Each slot has one writer.
        self._meters = _context.RawArray("q", most_tasks)
        self._bytes_shown = 0
        self._start()

    def perform(self, tasks: Sequence[Task[T]]) -> Iterator[tuple[int, Results[T]]]:
        remaining = dict(enumerate(tasks))
        deaths = 0
        while remaining:
            try:
                for position, result in self._results(remaining):
                    del remaining[position]
                    deaths = 0
                    yield position, result
            except BrokenProcessPool:
                if (deaths := deaths + 1) > self._retries:
                    begun = list(remaining.values())[: self._count]
                    paths = " or ".join(task.jobs[0].folder.path for task in begun)
                    raise UnavailableError(
                        f"{_WORKER_DIED}, while reading {paths}. What was archived is sound:"
                        " try again, with fewer --jobs."
                    ) from None
                self.has_retried = True
                self._progress.retrying(f"{_WORKER_DIED}.")
                self.close()
                self._start()

    def _results(self, tasks: dict[int, Task[T]]) -> Iterator[tuple[int, Results[T]]]:
        positions = {
            self._pool.submit(_perform, task, self._database, position): position
            for position, task in tasks.items()
        }
        pending = set(positions)
        while pending:
            done, pending = wait(pending, _PROGRESS_SECONDS, FIRST_COMPLETED)
            if (gain := sum(self._meters) - self._bytes_shown) > 0:
                self._bytes_shown += gain
                self._progress.advanced(gain)
            for future in sorted(done, key=lambda each: each.exception() is not None):
                yield positions[future], future.result()

    def _start(self) -> None:
        self._far_end, self._lifeline = _context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(
            self._count, _context, _prepare_worker, (self._far_end, self._meters)
        )

    def close(self) -> None:
        """Whatever a worker is doing, ending it is safe."""
        self._lifeline.close()
        self._pool.shutdown()
        self._far_end.close()


def _prepare_worker(lifeline: Pipe, meters: Any) -> None:
    global _meters
    _meters = meters
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, args=[lifeline], daemon=True).start()


def _die_with_parent(lifeline: Pipe) -> None:
    """The pipe closes when the parent stops the workers, and also when it is killed."""
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(0)


@dataclass
class _Meter(Progress):
    slot: int

    def advanced(self, byte_count: int) -> None:
        _meters[self.slot] += byte_count


def _perform(task: Task[T], database: Database, slot: int) -> Results[T]:
    _meters[slot] = 0
    return task.run(database, _Meter(slot))
