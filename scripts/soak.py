"""Kills watchers while TensorFlow writes, and compares the result with one clean ingest.

    python -m scripts.soak --python /path/to/python-with-tensorflow

It uses a private server of its own, and exits with 1 if the two archives differ.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archive import Archive
from archive.db.server import PrivateServer
from tests.support.digest import digest

JOB = Path(__file__).parents[1] / "examples" / "programs" / "endless.py"
PATIENCE_SECONDS = 300
# The share of kills that are preceded by a crash of the server.
CRASH_SHARE = 0.1


class Soak:
    def __init__(self, folder: Path, python: str, seed: int) -> None:
        self.logs = folder / "logs"
        self.server = PrivateServer(folder / "watched")
        self.crashes = 0
        self._folder = folder
        self._python = python
        self._random = random.Random(seed)

    def run(self, kills: int) -> None:
        self.server.start()
        with self._training():
            for number in range(1, kills + 1):
                self._kill_a_watcher(crash=number == 2 or self._random.random() < CRASH_SHARE)
                print(f"\r{number} kills, {self.crashes} crashes", end="", file=sys.stderr)
            print(file=sys.stderr)
        with self._watcher() as watcher:
            self._await_poll(watcher, outcome="ok")
            watcher.terminate()
            if watcher.wait(PATIENCE_SECONDS) != 0:
                raise SystemExit("The last watcher did not stop cleanly.")

    def _kill_a_watcher(self, crash: bool) -> None:
        with self._watcher() as watcher:
            # A kill during Python's start would prove nothing.
            self._await_poll(watcher)
            time.sleep(self._random.expovariate(1 / 0.6))
            if crash:
                self.server.stop(immediately=True)
                self.server.start()
                self.crashes += 1
                self._await_poll(watcher)
                time.sleep(self._random.random())
            _require_alive(watcher, "A watcher")

    @contextmanager
    def _training(self) -> Iterator[None]:
        with self._process([self._python, str(JOB), str(self.logs)], "job.log") as job:
            while not any(p.stat().st_size for p in self.logs.rglob("*.graph_execution_traces")):
                _require_alive(job, "The TensorFlow job")
                time.sleep(0.2)
            yield
            _require_alive(job, "The TensorFlow job")

    @contextmanager
    def _watcher(self) -> Iterator[subprocess.Popen[bytes]]:
        command = [sys.executable, "-m", "archive", "ingest", str(self.logs), "--watch"]
        command += ["--db", self.server.url(), "--interval", "0.02"]
        command += ["--batch-size", self._random.choice(["50", "1000", "250000"])]
        with self._process(command, "watchers.log") as watcher:
            yield watcher

    @contextmanager
    def _process(self, command: list[str], log_name: str) -> Iterator[subprocess.Popen[bytes]]:
        """It ends by SIGKILL."""
        with (
            (self._folder / log_name).open("ab") as log,
            subprocess.Popen(command, stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def _await_poll(self, watcher: subprocess.Popen[bytes], outcome: str | None = None) -> None:
        """Until a poll has begun from now on, or has ended with the outcome."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        with Archive(self.server.url()) as archive:
            before = max(archive.ingests(limit=1).column("ingest_id"), default=0)
            while not any(
                row["ingest_id"] > before and outcome in (None, row["outcome"])
                for row in archive.ingests(limit=2)
            ):
                _require_alive(watcher, "A watcher")
                if time.monotonic() > deadline:
                    raise SystemExit("A watcher has stopped making progress.")
                time.sleep(0.02)


def _require_alive(process: subprocess.Popen[bytes], who: str) -> None:
    if process.poll() is not None:
        raise SystemExit(f"{who} ended by itself, with the code {process.returncode}.")


def differing_tables(soak: Soak, clean: PrivateServer) -> list[str]:
    clean.start()
    with Archive(clean.url()) as archive:
        report = archive.ingest(soak.logs)
    with Archive(soak.server.url()) as archive:
        cut_short = archive.ingests().column("outcome").count("interrupted")
    added = report.added
    print(
        f"{len(report.runs)} runs, {added['graph_traces']:,} traces, {added['executions']:,}"
        f" executions, {added['scalars']:,} scalars and {added['profiles']:,} profiles;"
        f" {soak.crashes} crashes of the server; {cut_short} ingests were cut short."
    )
    watched, expected = map(digest, (soak.server.url(), clean.url()))
    return [table for table in expected if watched[table] != expected[table]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", required=True, help="an interpreter that has TensorFlow")
    parser.add_argument("--kills", type=int, default=100, help="how many watchers to kill")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="tfarchive-soak-"))
    print(f"Seed {arguments.seed}. Logs and archives are in {folder}, and stay after a failure.")
    soak, clean = Soak(folder, arguments.python, arguments.seed), PrivateServer(folder / "clean")
    try:
        soak.run(arguments.kills)
        different = differing_tables(soak, clean)
    finally:
        soak.server.stop()
        clean.stop()
    if different:
        print(f"After {arguments.kills} kills, these tables differ: {', '.join(different)}.")
        return 1
    print(f"After {arguments.kills} kills, the archive equals one clean ingest.")
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
