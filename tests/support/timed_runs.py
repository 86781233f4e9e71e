"""Runs with the op timings that a test asks for, ingested from event files."""

from itertools import count

import numpy as np

from archive.formats.protobuf.messages import Event, RunMetadata
from tests.support.dumps import framed
from tests.support.profiles import CPU

# Microseconds a step.
OPS = {"conv": 4000, "dense": 3000, "pool": 2000, "norm": 900, "loss": 60, "cast": 40}


def changed(factor=1, **factors):
    """OPS, all times `factor`, and some by a factor of their own."""
    return {name: time * factor * factors.get(name, 1) for name, time in OPS.items()}


def serial_step(ops, start_us, memory=None):
    """The ops run one after another. A name can end in = and a type, and in @ and a device."""
    message, lanes = RunMetadata(), {}
    for place, time in ops.items():
        name, _, device = place.partition("@")
        name, _, op_type = name.partition("=")
        if device not in lanes:
            lanes[device] = message.step_stats.dev_stats.add(device=device or CPU)
        node = lanes[device].node_stats.add(
            node_name=name, all_start_micros=start_us, all_end_rel_micros=round(time)
        )
        if ":" not in name:
            op_type = op_type or f"Op{name.rstrip('_0123456789')[:4]}"
            node.timeline_label = f"{name} = {op_type}()"
        if size := (memory or {}).get(name):
            node.memory.add(allocator_name="cpu", total_bytes=size, peak_bytes=size)
        start_us += round(time)
    return message


class TimedRuns:
    def __init__(self, archive, url, folder):
        self.archive, self.url, self.folder = archive, url, folder
        self._days = count()
        self._random = np.random.default_rng(0)

    def write(self, ops=OPS, *, steps=8, noise=0.01, memory=None, day=None):
        """`ops` can also be a list, with the ops of each step."""
        number = next(self._days)
        started = 1_700_000_000 + 86_400 * (number if day is None else day) + number
        events = [Event(wall_time=started, file_version=b"brain.Event:2")]
        for step, times in enumerate(ops if isinstance(ops, list) else [ops] * steps):
            noisy = {name: t * self._random.lognormal(0, noise) for name, t in times.items()}
            message = serial_step(noisy, (started + step) * 10**6, memory)
            tagged = {"tag": b"step", "run_metadata": message.SerializeToString()}
            events.append(Event(wall_time=started + step, step=step, tagged_run_metadata=tagged))
        folder = self.folder / f"run{number}"
        folder.mkdir()
        data = b"".join(framed(event.SerializeToString()) for event in events)
        (folder / f"events.out.tfevents.{started}.host").write_bytes(data)
        return folder

    def add(self, ops=OPS, *, name=None, tags=None, **how):
        """Gives the run's name."""
        folder = self.write(ops, **how)
        self.archive.ingest(folder, name=name, tags=tags)
        return name or folder.name

    def add_all(self, all_ops, *, tags=None, **how):
        folders = [self.write(ops, **how) for ops in all_ops]
        self.archive.ingest(*folders, tags=tags)
        return [folder.name for folder in folders]


def figures(archive, baseline, run, *thresholds):
    return {row["metric"]: row for row in archive.compare_runs(baseline, run, *thresholds)}


def alarms(archive, baseline, run, *thresholds):
    """The ops that are called anything but unchanged."""
    rows = archive.compare_timings(baseline, run, *thresholds)
    assert rows
    return {row["op_name"]: row["verdict"] for row in rows if row["verdict"] != "unchanged"}
