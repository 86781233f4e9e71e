"""Writes the profiles and dumps that lie in log folders. event_logs.py writes the event files."""

from datetime import UTC, datetime
from pathlib import Path

from archive.formats.protobuf.messages import RunMetadata
from tests.support.dumps import Dump
from tests.support.event_logs import event, of_plugin
from tests.support.profiles import capture, marker

HOUR = 3600


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return Path(path)


def run_metadata(started, microseconds=5):
    node = {"node_name": "op", "all_start_micros": int(started * 1e6)}
    rows = [node | {"all_end_rel_micros": microseconds}]
    stats = {"dev_stats": [{"device": "/device:CPU:0", "node_stats": rows}]}
    return RunMetadata(step_stats=stats).SerializeToString()


def write_steps(folder, start, microseconds=5, steps=range(3)):
    """Bare RunMetadata files, two seconds apart."""
    for step in steps:
        write(folder / f"step_{step}.pb", run_metadata(start + 2 * step, microseconds))
    return folder


def write_capture(folder, at, *, zone=None, host="host"):
    """Two steps. Given a zone, it has no clock, and only its folder's name has the local time."""
    duration = 10 + int(at) % 997
    ops = [("dense/MatMul:MatMul", 2000 * step + 1, duration) for step in range(2)]
    markers = [marker(step, 2000 * step, 1500) for step in range(2)]
    space = capture({"/host:CPU": {"main": markers, "worker": ops}}, host)
    for line in space.planes[0].lines:
        line.timestamp_ns = int(at * 1e9) if zone is None else 0
    name = f"{datetime.fromtimestamp(at + (zone or 0), UTC):%Y_%m_%d_%H_%M_%S}"
    return write(folder / f"plugins/profile/{name}/{host}.xplane.pb", space.SerializeToString())


def keras_trace(at):
    """The event that Keras writes as it ends a capture."""
    tensor = {"dtype": 7, "string_val": [b""]}
    return event(2, at, of_plugin("batch_2", "graph_run_metadata_graph", tensor))


def write_dump(folder, start, seconds=30, **choices):
    dump = Dump(folder, started=int(start), **choices)
    graph = dump.graph("step")
    dump.op(graph, "Log", "Log")
    for _ in range(2):
        dump.now += seconds / 2
        dump.trace(graph, "Log")
        dump.call(graph)
    return dump.write()
