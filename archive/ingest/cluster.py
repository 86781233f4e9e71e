"""Workers of a Dask cluster."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from socket import gethostname
from typing import Any

import psycopg

from archive.db.database import Database
from archive.errors import ArchiveError, UnavailableError, UsageError, missing_package
from archive.files.object_stores import is_url
from archive.ingest.log_entry import IngestKey
from archive.ingest.progress import Progress
from archive.ingest.workers import Results, T, Task

_CHECK_SECONDS = 2
# Long enough for a cluster that starts its workers on demand.
_WAIT_FOR_WORKERS_SECONDS = 600


class Cluster:
    def __init__(
        self, database: Database, address: str, key: IngestKey, progress: Progress
    ) -> None:
        # The scheduler repeats a dead worker's tasks without telling anyone.
        self.has_retried = True
        self._address = address
        self._progress = progress
        # By its address, so that a worker elsewhere does not start a private server of its own.
        self._destination = _Destination(Database(database.conninfo), database.is_private, key)
        try:
            from distributed import Client
        except ImportError:
            raise missing_package("--scheduler", "distributed") from None
        try:
            self._client: Any = Client(self._address, set_as_default=False)  # type: ignore[no-untyped-call]
        except OSError:
            raise UnavailableError(f"No Dask scheduler answers at {self._address}.") from None
        except (ValueError, TypeError) as error:
            raise UsageError(f"Cannot use the scheduler {self._address}: {error}.") from None

    def close(self) -> None:
        self._client.close()

    def perform(self, tasks: Sequence[Task[T]]) -> Iterator[tuple[int, Results[T]]]:
        # Impure tasks get random names, not a hash of arguments that hold the password.
        executor = self._client.get_executor(pure=False)
        positions = {
            executor.submit(partial(tfarchive_ingest, task, self._destination)): position
            for position, task in enumerate(tasks)
        }
        pending = set(positions)
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while pending:
            done, pending = wait(pending, _CHECK_SECONDS, FIRST_COMPLETED)
            for future in done:
                path = tasks[positions[future]].jobs[0].folder.path
                result, byte_count = self._result(future, path)
                self._progress.advanced(byte_count)
                yield positions[future], result
            if done or self._has_workers():
                deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
            elif time.monotonic() > deadline:
                raise UnavailableError(f"The Dask cluster at {self._address} has no workers.")

    def _has_workers(self) -> bool:
        if self._client.status == "running":
            with suppress(OSError):
                return bool(self._client.nthreads())
        raise self._lost()

    def _result(self, future: Future[tuple[T, int]], path: str) -> tuple[T, int]:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker:
            raise UnavailableError(
                f"Dask workers kept dying while reading {path}, perhaps for lack of memory."
                " What was archived is sound: try again."
            ) from None
        except CancelledError:
            raise self._lost() from None
        except (ImportError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "deserializ" not in str(error):
                raise
            raise UsageError(
                "The Dask scheduler and its workers need this version of tfarchive installed."
            ) from error

    def _lost(self) -> UnavailableError:
        return UnavailableError(f"The Dask scheduler at {self._address} was lost; try again.")


@dataclass(frozen=True, slots=True)
class _Destination:
    database: Database
    is_private: bool
    key: IngestKey

    def require_reachable(self) -> None:
        """Checks that this is the same archive. Elsewhere, `localhost` may lead to another."""
        try:
            with self.database.connect_unchecked() as connection:
                if self.key.is_known_to(connection):
                    return
        except psycopg.errors.UndefinedTable:
            pass
        except ArchiveError:
            if not self.is_private:
                raise
        where = "the private server" if self.is_private else "this archive by the URL given"
        raise UsageError(
            f"The Dask worker on {gethostname()} cannot reach {where}:"
            " pass --db with a URL that leads every worker to the same database."
        )


class _Meter(Progress):
    byte_count = 0

    def advanced(self, byte_count: int) -> None:
        self.byte_count += byte_count

    def retrying(self, reason: str) -> None:
        logging.getLogger(__name__).warning("%s Trying again.", reason)


def tfarchive_ingest(task: Task[T], destination: _Destination) -> tuple[Results[T], int]:
    """Runs on a worker. Dask names the task after this function."""
    destination.require_reachable()
    # Were the files not checked, a missing mount would pass for a quiet day.
    local = (job.folder for job in task.jobs if not is_url(job.folder.path))
    for file in (scanned.file for folder in local for scanned in folder.files):
        try:
            file.head(1)
        except FileNotFoundError:
            raise UsageError(
                f"The Dask worker on {gethostname()} does not see {file.path}:"
                " every worker needs the files at the same path."
            ) from None
        except OSError:
            pass  # The ingest reports it.
    meter = _Meter()
    return task.run(destination.database, meter), meter.byte_count
