"""Measures what the default mode of `tfarchive record` costs a transformer, and prints a table.

    python benchmarks/replay_overhead.py /path/to/python-with-tensorflow [STEPS]

The recorded training, with its ingest, and an unrecorded one take turns of a second each. So a
machine whose speed drifts treats both alike.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from archive import Archive, text

PROGRAM = Path(__file__).parent / "tensorflow_side/transformer.py"
TFARCHIVE = [sys.executable, "-m", "archive"]
STEPS, SIZED_STEPS, TURN_SECONDS = 10_000, 1_000, 1
FEWEST_STEPS = 100  # Two epochs.


class Job:
    """A process group that runs only when it is given a turn."""

    def __init__(self, launcher, python, result, steps, variant):
        words = [*launcher, python, PROGRAM, result, str(steps), variant]
        self._process = subprocess.Popen(words, start_new_session=True)
        self._signal(signal.SIGSTOP)
        self._result, self._turns = result, []

    def _signal(self, number):
        if self.is_running:
            os.killpg(self._process.pid, number)

    @property
    def is_running(self):
        return self._process.poll() is None

    def take_turn(self):
        started = time.time()
        self._signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            if self._process.wait(TURN_SECONDS):
                sys.exit("The training failed.")
        self._signal(signal.SIGSTOP)
        self._turns.append((started, time.time()))

    def close(self):
        self._signal(signal.SIGKILL)

    def seconds(self, since=0, until=float("inf")):
        return sum(max(0, min(end, until) - max(start, since)) for start, end in self._turns)

    def figures(self):
        """A steady step is the mean of the training's second half."""
        result = json.loads(self._result.read_text())
        marks = result["marks"][(len(result["marks"]) - 1) // 2 :]
        steps = (len(marks) - 1) * result["steps_between_marks"]
        (since, cpu_since), (until, cpu_until) = marks[0], marks[-1]
        step, cpu = self.seconds(since, until) / steps, (cpu_until - cpu_since) / steps
        return {**result, "step": step, "cpu": cpu, "total": self.seconds()}


def in_turns(launchers, python, scratch, steps, variant):
    with ExitStack() as stack:
        jobs = []
        for number, launcher in enumerate(launchers):
            jobs.append(Job(launcher, python, scratch / f"{number}.json", steps, variant))
            stack.callback(jobs[-1].close)
        while running := [job for job in jobs if job.is_running]:
            for job in running:
                job.take_turn()
    return [job.figures() for job in jobs]


def measure(archive, python, scratch, steps, variant):
    record = [*TFARCHIVE, "record", "--"]
    plain, recorded = in_turns([[], record], python, scratch, steps, variant)
    if plain["losses"] != recorded["losses"]:
        sys.exit("Recording changed the losses.")
    if steps != SIZED_STEPS:
        in_turns([record], python, scratch, SIZED_STEPS, variant)
    size = archive.runs(limit=1)[0]["size_bytes"]
    ratios = (f"{recorded[key] / plain[key]:.3f}x" for key in ("step", "cpu", "total"))
    memory = text.size(max(0, recorded["peak_bytes"] - plain["peak_bytes"]))
    return [variant, f"{plain['step'] * 1000:.1f} ms", *ratios, memory, text.size(size)]


def main(python, steps=STEPS):
    if (steps := int(steps)) < FEWEST_STEPS:
        sys.exit(f"A steady step takes at least {FEWEST_STEPS} steps to measure.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("TFARCHIVE_DB", None)
        os.environ.update(TFARCHIVE_HOME=f"{scratch}/home", TF_CPP_MIN_LOG_LEVEL="2")
        try:
            with Archive() as archive:
                archive.runs()  # Starts the server.
                rows = [measure(archive, python, Path(scratch), steps, v) for v in ("plain", "xla")]
        finally:
            subprocess.run([*TFARCHIVE, "db", "stop"], check=False)
    header = ["", "unrecorded step", "steady step", "its CPU time", f"{steps:,} steps in all"]
    header += ["more memory", f"archive of {SIZED_STEPS:,} steps"]
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
