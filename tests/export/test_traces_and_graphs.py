import json
import shutil
import subprocess
from collections import defaultdict
from xml.etree import ElementTree

import pytest

from archive import Archive, UsageError
from tests.support.dumps import Dump
from tests.support.profiles import CPU, GPU, START_US, StoredRun, capture, row, step_stats


def slices(trace):
    return [event for event in trace["traceEvents"] if event["ph"] == "X"]


def names_by_track(trace):
    tracks = defaultdict(list)
    for event in slices(trace):
        tracks[event["pid"], event["tid"]].append(event["name"])
    return list(tracks.values())


def trace_of(connection, message):
    return Archive.using(connection).perfetto_trace(StoredRun(connection).add(message).run_id)


def drawn(dot):
    """The lines of text in each node, as Graphviz draws them, and the number of edges."""
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed.")
    result = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    assert result.stderr == b""
    svg = ElementTree.fromstring(result.stdout)
    nodes = svg.findall(".//{*}g[@class='node']")
    texts = [[text.text for text in node.findall("{*}text")] for node in nodes]
    return texts, len(svg.findall(".//{*}g[@class='edge']"))


def test_a_timeline_has_the_time_that_the_archive_counts(samples):
    trace = json.loads(json.dumps(samples.perfetto_trace("rm_slow", 5), allow_nan=False))
    drawn_us = {event["name"]: event["dur"] for event in slices(trace)}
    counted = {op["op_name"]: op["time_us"] for op in samples.profile("rm_slow", step=5)}
    assert "wide/MatMul" in counted
    assert drawn_us == pytest.approx(counted)
    assert min(event["ts"] for event in slices(trace)) == 0


def test_without_a_step_the_timeline_is_of_the_median_one(samples):
    step = samples.perfetto_trace("rm_slow")["otherData"]["step"]
    times = sorted(samples.typical_step("rm_slow", step=n)["step_us"] for n in range(12))
    assert samples.typical_step("rm_slow", step=step)["step_us"] == times[5]


def test_a_kernel_that_two_lanes_repeat_is_drawn_once(connection):
    kernel = row("conv:Conv2D", 5, 20)
    message = step_stats(
        (GPU, row("conv", 0, 3)),
        ("/device:GPU:0/stream:7", kernel),
        ("/device:GPU:0/stream:all", kernel),
    )
    drawn_once = [(e["cat"], e["ts"], e["dur"]) for e in slices(trace_of(connection, message))]
    assert sorted(drawn_once) == [("host", 0, 3), ("kernel", 5, 20)]


def test_ops_that_overlap_go_on_tracks_of_their_own(connection):
    ops = [row("a", 0, 10), row("b", 5, 10), row("c", 6, 1), row("d", 10, 2)]
    trace = trace_of(connection, step_stats((CPU, *ops)))
    assert names_by_track(trace) == [["a", "d"], ["b"], ["c"]]


def test_in_a_capture_an_enclosed_op_nests_and_a_straddling_one_does_not(connection):
    events = [("outer:While", 0, 10), ("inner:Add", 2, 3), ("late:Mul", 8, 5)]
    trace = trace_of(connection, capture({"/host:CPU": {"tf_Compute/1": events}}))
    assert names_by_track(trace) == [["outer", "inner"], ["late"]]


def test_a_lane_on_another_clock_is_shifted_and_says_so(connection):
    since_boot = row("conv:Conv2D", 9_000 - START_US, 20)
    message = step_stats((GPU, row("conv", 0, 3)), ("/device:GPU:0/stream:all", since_boot))
    trace = trace_of(connection, message)
    assert [event["ts"] for event in slices(trace)] == [0, 0]
    assert json.dumps(trace).count("own clock") == 1


@pytest.mark.parametrize(
    ("run", "step", "reason"),
    [("train_broken", None, "no op timings"), ("rm_fast", 99, "has steps 0 to 11")],
)
def test_a_missing_timeline_is_explained(samples, run, step, reason):
    with pytest.raises(UsageError, match=reason):
        samples.perfetto_trace(run, step)


def test_a_neighbourhood_has_the_inputs_and_consumers_and_marks_the_fault(samples):
    nodes, edges = drawn(samples.dot_graph("train_broken", op="Log:0", depth=1))
    assert {node[0] for node in nodes} == {"Softmax_1", "Log", "mul", "gradient_tape/mul/Mul"}
    assert ["Log", "Log", "train.py:38", "inf or NaN from step 8"] in nodes
    assert edges == 3


@pytest.mark.parametrize(("run", "ops"), [("train_broken", 57), ("rm_fast", 19), ("rm_tf2", 13)])
def test_graphs_of_dumps_timings_and_graph_defs_are_drawn_whole(samples, run, ops):
    nodes, edges = drawn(samples.dot_graph(run))
    assert len(nodes) == ops
    assert edges >= ops - 3


def test_names_stay_text_in_graphviz(archive, tmp_path):
    name = 'a"];x[label="<b>\\N&lt;é\\'
    dump = Dump(tmp_path / "run")
    graph = dump.graph('g"}')
    dump.op(graph, name, "Line\nbreak")
    dump.op(graph, "after", "Neg", inputs=[f"{name}:0"])
    archive.ingest(dump.write())
    nodes, edges = drawn(archive.dot_graph("run"))
    assert [node[:2] for node in nodes] == [[name, "Line\\nbreak"], ["after", "Neg"]]
    assert edges == 1


@pytest.mark.parametrize(
    ("run", "wanted", "reason"),
    [
        ("control_flow", {"graph": "inner*"}, "--graph 'inner #2'"),
        ("train_broken", {"graph": "other"}, "it has train_step"),
        ("train_broken", {"op": "log"}, "did you mean 'Log'"),
    ],
)
def test_an_unclear_graph_or_op_gets_the_choices(samples, run, wanted, reason):
    with pytest.raises(UsageError, match=reason):
        samples.dot_graph(run, **wanted)
