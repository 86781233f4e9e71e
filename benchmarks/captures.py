"""Ingest of a profiler capture of 100 MB, beside XProf's conversion of it."""

import statistics
import subprocess

from benchmarks.harness import Bench
from benchmarks.ingestion import Figures
from benchmarks.workloads import TENSORFLOW_SIDE


def large_capture(bench: Bench) -> Figures:
    folder = bench.workloads.recorded("capture")
    [path] = folder.rglob("*.xplane.pb")
    megabytes = path.stat().st_size / 1e6
    ours, theirs = [], []
    for _ in range(bench.repeats):
        ours.append(bench.ingest(folder))
        if bench.xprof_python:
            script = [bench.xprof_python, str(TENSORFLOW_SIDE / "convert.py"), str(path)]
            theirs.append(subprocess.run(script, check=True, capture_output=True).stdout.split())
    cost = sorted(ours, key=lambda each: each.seconds)[len(ours) // 2]
    yield (
        f"ingest of a capture of {megabytes:.0f} MB",
        f"{cost}; {cost.peak_megabytes / megabytes:.1f} times the file in memory",
    )
    if theirs:
        seconds, peak = (statistics.median(map(float, each)) for each in zip(*theirs, strict=True))
        yield (
            "XProf's table of ops",
            f"{seconds:.2f} s, {peak:.0f} MB; ingest takes {cost.seconds / seconds:.1f} times that",
        )
