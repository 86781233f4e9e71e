"""Ingest of RunMetadata: thousands of small profiles, and a thousand large ones."""

import random
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from archive.formats.protobuf.messages import Event, RunMetadata
from benchmarks.gate_simulation import write_event_file
from benchmarks.harness import Bench, bare_copy, command, median_cost
from benchmarks.ingestion import Figures

_COUNT = 4000
_START = 1_700_000_000
_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
# Each op's type, its usual nanoseconds, and the width of its output.
_OPS = [
    ("MatMul", 90_000, 128),
    ("BiasAdd", 9_000, 128),
    ("Relu", 6_000, 128),
    ("MatMul", 40_000, 10),
    ("BiasAdd", 4_000, 10),
    ("Softmax", 12_000, 10),
]


def small_profiles(bench: Bench) -> Figures:
    kept = bench.workloads.kept
    files = kept("small_profiles", partial(write_files, _COUNT))
    events = kept("small_profile_events", partial(write_events, _COUNT))
    with tempfile.TemporaryDirectory(dir=bench.workloads.folder) as scratch:
        folder = Path(shutil.copytree(files, Path(scratch, "steps")))
        last = max(folder.iterdir())
        rounds = []
        for _ in range(bench.repeats):
            content = last.read_bytes()
            last.unlink()
            with bench.empty_archive() as archive:
                whole, listing = command(archive, "ingest", folder), command(archive, "runs")
                last.write_bytes(content)
                rounds.append((whole, command(archive, "ingest", folder), listing))
    for label, index in ((f"{_COUNT:,} RunMetadata files of six ops", 0), ("one more of them", 1)):
        ratio = statistics.median(each[index].seconds / each[-1].seconds for each in rounds)
        cost = median_cost([each[index] for each in rounds])
        yield label, f"{cost}; {ratio:.1f} times `runs`"
    cost = median_cost([bench.ingest(events) for _ in range(bench.repeats)])
    yield "the same in one event file", f"{cost}; {cost.seconds / _COUNT * 1000:.2f} ms each"


def large_profiles(bench: Bench) -> Figures:
    folder = bench.workloads.repeated(bench.workloads.recorded("run_metadata"), 50)
    rounds = []
    for _ in range(bench.repeats):
        with bench.empty_archive() as archive:
            cost, run = command(archive, "ingest", folder), archive.runs()[0]
            rounds.append((cost, bare_copy(archive, "node_stats")))
    cost, floor = median_cost([cost for cost, _ in rounds]), statistics.median(s for _, s in rounds)
    yield (
        f"{run['profiles']:,} RunMetadata steps, {run['node_stats']:,} timing rows",
        f"{cost}; {cost.seconds / run['node_stats'] * 1e6:.1f} µs a row",
    )
    ratio = statistics.median(cost.seconds / seconds for cost, seconds in rounds)
    yield "bare COPY of its `node_stats`", f"{floor:.1f} s; ingest takes {ratio:.2f} times that"
    varying = bench.workloads.recorded("varying_batch")
    cost = median_cost([bench.ingest(varying) for _ in range(bench.repeats)])
    yield "200 such steps, whose batch size varies", str(cost)


def write_files(count: int, folder: Path) -> None:
    for step, (_, message) in enumerate(_steps(count)):
        (folder / f"step_{step:05}.pb").write_bytes(message)


def write_events(count: int, folder: Path) -> None:
    events = [
        Event(
            wall_time=time,
            step=step,
            tagged_run_metadata={"tag": b"step_%d" % step, "run_metadata": message},
        )
        for step, (time, message) in enumerate(_steps(count))
    ]
    write_event_file(folder / "train", _START, events)


def _steps(count: int) -> Iterator[tuple[float, bytes]]:
    """When each step ended, and its RunMetadata. Times, threads, addresses and batches vary."""
    noise, clock = random.Random(0), _START * 10**9
    for _ in range(count):
        batch, nodes = noise.choice([32, 32, 32, noise.randrange(1, 32)]), []
        clock += int(noise.lognormvariate(17, 0.3))
        for index, (_, usual_ns, _) in enumerate(_OPS):
            duration = int(usual_ns * noise.lognormvariate(0, 0.25))
            nodes.append(_node(index, batch, clock, duration, noise))
            clock += duration + noise.randrange(3000)
        message = RunMetadata(step_stats={"dev_stats": [{"device": _CPU, "node_stats": nodes}]})
        yield clock / 1e9, message.SerializeToString()


def _node(index: int, batch: int, start: int, duration: int, noise: random.Random) -> Any:
    op_type, _, width = _OPS[index]
    name, size = f"op_{index}/{op_type}", 4 * batch * width
    source = f"op_{index - 1}/{_OPS[index - 1][0]}" if index else "x"
    nanos = {
        "all_start": start,
        "op_start_rel": duration // 20,
        "op_end_rel": duration - duration // 10,
        "all_end_rel": duration,
        "scheduled": start - noise.randrange(2000),
    }
    records = [
        {"alloc_micros": start // 1000, "alloc_bytes": size},
        {"alloc_micros": (start + 2 * duration) // 1000, "alloc_bytes": -size},
    ]
    sizes = dict.fromkeys(["total_bytes", "peak_bytes", "live_bytes"], size)
    buffer = {"requested_bytes": size, "allocator_name": "cpu", "ptr": noise.getrandbits(41) << 6}
    shape = {"dim": [{"size": batch}, {"size": width}]}
    tensor = {"dtype": 1, "shape": shape, "allocation_description": buffer}
    return {
        "node_name": name,
        "timeline_label": f"{name} = {op_type}({source})",
        "thread_id": noise.randrange(4),
        "memory": [{"allocator_name": "cpu", **sizes, "allocation_records": records}],
        "output": [{"tensor_description": tensor}],
        **{f"{field}_nanos": value for field, value in nanos.items()},
        **{f"{field}_micros": value // 1000 for field, value in nanos.items()},
    }
