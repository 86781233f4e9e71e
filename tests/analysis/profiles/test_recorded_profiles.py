"""Files that TensorFlow wrote give the answers of its own readers."""

from statistics import median

import pytest

from archive.formats.captures.planes import capture_span
from archive.ingest.importers.run_metadata import RunMetadataImporter
from tests.support.profiles import read_file
from tests.support.samples import SAMPLES, expected, public, sample

RUN_METADATA_FILES = [
    (name, file)
    for name in SAMPLES
    if "rm_" in name
    for file in expected(name)
    if file != "columns"
]
MEDIAN = "percentile_cont(0.5) WITHIN GROUP (ORDER BY {})"


def messages_in(folder):
    return [item for path in sorted(folder.iterdir()) for item in read_file(path)]


def recorded_totals(run, profile):
    """For each lane and node, the columns of expected.json. Micros are truncated clock readings."""
    here = f"AND profile = {profile}"
    memory = dict(run.rows("seq, sum(total_bytes)", "node_memory", f"{here} GROUP BY 1"))
    outputs = dict(
        run.rows(
            "seq, coalesce(sum(requested_bytes), 0)",
            "node_outputs",
            f"{here} AND output_slot IS NOT NULL GROUP BY 1",
        )
    )
    totals = {}
    for seq, lane, name, start, duration in run.rows(
        "seq, lane, node_name, start_ns, duration_ns", "node_timings", here
    ):
        micros = (start + duration) // 1000 - start // 1000
        figures = [1, micros, duration, memory.get(seq, 0), outputs.get(seq, 0)]
        before = totals.setdefault(lane, {}).get(name, [0] * 5)
        totals[lane][name] = [a + b for a, b in zip(before, figures, strict=True)]
    return totals


def graph_sizes(run, profile, role):
    sizes = []
    uses = f"AND profile = {profile} AND role = '{role}'"
    for (graph_id,) in run.rows("graph_id", "profile_graphs", uses):
        counts = "count(*) - count(function), count(DISTINCT function), count(function)"
        sizes.append(run.one(counts, "graph_nodes", f"AND graph_id = {graph_id}"))
    return sorted(sizes)


def expected_sizes(graphs):
    return sorted((g["nodes"], g["functions"], g["function_nodes"]) for g in graphs)


@pytest.mark.parametrize(("name", "file"), RUN_METADATA_FILES)
def test_run_metadata_agrees_with_tensorflows_reader(store, name, file):
    known = expected(name)[file]
    messages = known.get("run_metadata", [known])
    run = store(*read_file(sample(name) / file))
    stored = run.rows(
        "position, step, session_name, session_version, host_us", "profiles", "ORDER BY seq"
    )
    for (profile, step, *session, host_us), message in zip(stored, messages, strict=True):
        assert step == message.get("step", 0)
        assert session == (message["session_metadata"] or [None, None])
        totals = recorded_totals(run, profile)
        assert totals.keys() == message["devices"].keys()
        for lane, device in message["devices"].items():
            assert [sum(column) for column in zip(*totals[lane].values(), strict=True)] == (
                device["total"]
            )
            assert {node: totals[lane][node] for node in device["nodes"]} == device["nodes"]
        nanos = sum(device["total"][2] for device in message["devices"].values())
        assert (host_us or 0) == pytest.approx(nanos / 1000)

        here = f"AND profile = {profile}"
        assert run.one("sum(host_us)", "op_timings", here) == (pytest.approx(host_us),)
        assert run.one("count(*), coalesce(sum(max_compute_us), 0)", "node_costs", here) == (
            message["cost_graph_nodes"],
            message["cost_graph_compute_cost"],
        )
        assert graph_sizes(run, profile, "partition") == expected_sizes(message["partition_graphs"])
        for stage in ("pre", "post"):
            assert graph_sizes(run, profile, f"{stage}_optimization") == expected_sizes(
                function[stage] for function in message["function_graphs"]
            )


@pytest.mark.parametrize(
    ("name", "median_us"),
    [("profiler_fast", 2372), ("profiler_slow", 7970), ("profiler_fast_busy", 4423)],
)
def test_a_capture_has_a_profile_for_each_step(store, name, median_us):
    (path,) = sample(name).rglob("*.xplane.pb")
    ((space, place),) = read_file(path)
    run = store((space, place))
    assert run.rows("step, host", "profile_summary", "ORDER BY profile") == [
        (step, "vm") for step in range(12)
    ]
    wide = run.one(MEDIAN.format("host_us"), "op_timings", "AND op_name = 'wide/MatMul'")
    assert wide == (pytest.approx(median_us, abs=1),)
    assert run.rows("1", "op_timings", "AND (op_name ~ '::|Eager' OR allocated_bytes >= 0)") == []
    assert run.one("bool_and(host_us < step_us)", "profile_summary") == (True,)
    assert 0 < run.one("min(start_ns) / 1e9::float8", "profiles")[0] - capture_span(space)[0] < 1


def test_a_message_is_dated_by_its_first_row(store):
    ((message, place),) = read_file(sample("rm_session") / "run_metadata.pb")
    (start_ns,) = store((message, place)).one("min(start_ns)", "node_timings")
    assert RunMetadataImporter().span(message)[0] == start_ns / 1e9


@pytest.mark.parametrize("folder", ["alexnet_gpu", "alexnet_gpu_step_stats"])
def test_public_gpu_lanes_are_counted_once(store, folder):
    run = store(*messages_in(public(folder)))
    figures = (223_596, 1_023, 1_965)
    assert run.one("sum(kernel_us), sum(copy_us), sum(host_us)", "op_timings") == figures
    assert run.one("kernel_us, copy_us, host_us, node_stats", "profiles") == (*figures, 397)


def test_public_files_from_2017(store):
    old = store(*messages_in(public("old_gpu_names")))
    assert old.one("node_stats, copy_us, kernel_us", "profiles") == (67, 21, 0)
    assert old.one("count(*)", "devices") == (2,)
    tiny = store(*messages_in(public("tiny_2017")))
    assert (tiny.added["node_stats"], *tiny.one("count(*)", "profile_graphs")) == (3, 1)


def test_public_slowdown_shows_in_the_step_time(store):
    pinned, unpinned = (store(*messages_in(public(f"matmul_{n}"))) for n in ("pinned", "unpinned"))
    step_two = pinned.one("sum(kernel_us), sum(copy_us)", "op_timings", "AND step = 2")
    assert step_two == (175_907, 112_700)
    for run, step_ms in ((pinned, 284), (unpinned, 847)):
        spans = dict(run.rows("step, step_us", "profile_summary"))
        assert sorted(spans) == list(range(2, 10))
        assert median(spans.values()) / 1000 == pytest.approx(step_ms, abs=1)


def test_public_steps_come_from_the_tags(store):
    for path in public("mnist_cnn_runs").iterdir():
        tags = store(*read_file(path)).rows("tag, step", "profile_summary")
        assert len({step for _, step in tags}) == 10
        assert all(int(tag.removeprefix("step")) == step for tag, step in tags)


def test_public_workers_keep_their_own_devices(store):
    run = store(*messages_in(public("three_workers_cut")))
    assert run.added == {"profiles": 1, "node_stats": 194}
    assert run.one("count(DISTINCT device), sum(executions)", "op_timings") == (3, 194)


def test_public_tf2_records_have_graphs_and_no_timings(store):
    keras = store(*messages_in(public("tf2_keras_graph")))
    roles = keras.rows("role, count(*), max(node_count)", "profile_graphs", "GROUP BY 1 ORDER BY 1")
    assert roles[0][:2] == ("partition", 2)
    assert roles[1:] == [("post_optimization", 1, 65), ("pre_optimization", 1, 83)]
    empty = store(*messages_in(public("tf2_empty_payloads")))
    assert empty.one("count(*), count(step_us), count(host_us)", "profile_summary") == (50, 0, 0)
