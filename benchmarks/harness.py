"""Times real commands against a private server with its ordinary, durable settings."""

import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from archive import Archive
from benchmarks.workloads import TENSORFLOW_SIDE, Workloads


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_megabytes:.0f} MB"


@dataclass(frozen=True)
class Bench:
    workloads: Workloads
    repeats: int
    xprof_python: str | None = None

    @contextmanager
    def empty_archive(self) -> Iterator[Archive]:
        with (
            tempfile.TemporaryDirectory(dir=self.workloads.folder) as home,
            self.kept_archive(home) as archive,
        ):
            yield archive

    @contextmanager
    def kept_archive(self, name: str) -> Iterator[Archive]:
        """One that takes long to fill. Delete its folder to have it made anew."""
        archive = Archive(home=self.workloads.folder / name)
        try:
            archive.runs()
            yield archive
        finally:
            archive.close()
            archive.stop_server()

    def ingest(self, folder: Path) -> Cost:
        with self.empty_archive() as archive:
            return command(archive, "ingest", folder)

    def tensorflow_takes(self, work: str, folder: Path) -> float:
        """The seconds of a function of tensorflow_side/read.py."""
        script = [self.workloads.tensorflow_python, TENSORFLOW_SIDE / "read.py", work, folder]
        return float(subprocess.run(script, check=True, capture_output=True).stdout)

    def median_seconds(self, work: Callable[[], object]) -> float:
        return statistics.median(seconds_of(work) for _ in range(self.repeats))


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_cost(costs: Sequence[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def bare_copy(archive: Archive, table: str, columns: str | None = None) -> float:
    """Empties the table, and gives the seconds that one COPY takes to send its rows back."""
    target = f"{table} ({columns})" if columns else table
    with (
        archive.database.connect() as connection,
        connection.cursor() as cursor,
        tempfile.TemporaryFile() as rows,
    ):
        with cursor.copy(f"COPY (SELECT {columns or '*'} FROM {table}) TO STDOUT BINARY") as copy:
            rows.writelines(copy)
        connection.execute(f"TRUNCATE {table}")
        rows.seek(0)

        def load() -> None:
            with cursor.copy(f"COPY {target} FROM STDIN BINARY") as copy:
                while piece := rows.read(1 << 20):
                    copy.write(piece)
                    while connection.pgconn.flush():
                        select.select([], [connection], [])

        return seconds_of(load)


def command(archive: Archive | None, *arguments: str | Path) -> Cost:
    """The whole process, from its start to its exit. A verdict of `check` is no failure."""
    database = ["--db", archive.database_url()] if archive else []
    # An installed package has its bytecode.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    # A child's peak starts from its parent's size, so a small process stands in between.
    measured = subprocess.run(
        [sys.executable, "-Sc", _MEASURE, sys.executable, "-m", "archive", *arguments, *database],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    code, seconds, peak = measured.stdout.split()
    if int(code) not in ((0, 1) if arguments[0] == "check" else (0,)):
        raise RuntimeError(f"tfarchive {arguments} exited with {code}: {measured.stderr}")
    return Cost(float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(code, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
