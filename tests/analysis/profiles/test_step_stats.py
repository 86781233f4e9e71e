import pytest

from archive.analysis.profiles import profiled_outputs
from archive.db.tables import TABLES
from archive.formats.protobuf.messages import RunMetadata
from tests.support.profiles import CPU, GPU, read_file, row, source, step_stats
from tests.support.samples import sample

TIMES = "op_name, host_us, kernel_us, copy_us"
KERNEL, COPY = row("conv:Conv2D", 10, 100), row("edge_3_x:MEMCPYHtoD", 5, 7)
VOLTA = "/gpu:0 (Tesla V100)/context#0/stream#"


@pytest.mark.parametrize(
    "lanes",
    [
        [("/device:GPU:0/stream:all", KERNEL), ("/device:GPU:0/memcpy", COPY)],
        [("/device:GPU:0/stream:all", KERNEL, COPY), ("/device:GPU:0/stream:7", KERNEL, COPY)],
        [("/gpu:0/stream:7", KERNEL), ("/gpu:0/stream:8", COPY), ("/gpu:0/memcpy", COPY)],
        [
            ("/device:GPU:0/stream:all", KERNEL, COPY),
            (f"{VOLTA}1:Kernel", KERNEL),
            (f"{VOLTA}2:MemcpyHtoD", COPY),
            ("/host:CPU", row("conv:Conv2D", 0, 3)),
            ("/device:GPU:0/sync", row("cuStreamSynchronize", 0, 50)),
        ],
    ],
)
def test_each_kernel_and_copy_counts_once_whichever_lanes_hold_it(store, lanes):
    executor = ("/job:localhost/replica:0/task:0/gpu:0", row("conv", 0, 3, "conv = Conv2D(x)"))
    run = store(step_stats(*lanes, executor))
    assert run.rows(f"device, {TIMES}, is_runtime", "op_timings", "ORDER BY op_name") == [
        (GPU, "conv", 3, 100, None, False),
        (GPU, "edge_3_x", None, None, 7, True),
    ]
    assert run.one("step_us, host_us, kernel_us, copy_us", "profile_summary") == (110, 3, 100, 7)


def test_an_ops_kernels_add_up_even_if_alike_annotated_or_on_another_clock(store):
    kernel = row("mm:MatMul#id=4,device=/job:a/device:GPU:0#::gemm", 0, 20, all_start_micros=99)
    streams = [(f"/device:GPU:0/stream:{name}", kernel, kernel) for name in ("all", 1)]
    run = store(step_stats((GPU, row("mm", 0, 2, label="")), *streams))
    assert run.one(f"{TIMES}, op_type", "op_timings") == ("mm", 2, 40, None, "MatMul")
    assert run.one("step_us", "profile_summary") == (2,)


def test_a_device_listed_twice_is_one_device_and_workers_are_not(store):
    first, second = (f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1))
    run = store(step_stats((first, row("a")), (second, row("a")), (first, row("a", 5))))
    assert run.rows("device, executions", "op_timings", "ORDER BY 1") == [(first, 2), (second, 1)]


def test_a_peak_is_not_a_sum(store):
    def allocating(name, start, size):
        records = [(start + 1, size), (start + 15, -size)]
        entry = {"allocator_name": "cpu", "total_bytes": size, "peak_bytes": size, "live_bytes": 3}
        entry["allocation_records"] = [{"alloc_micros": t, "alloc_bytes": b} for t, b in records]
        return row(name, start, memory=[entry])

    rows = [allocating("a", 0, 100), allocating("b", 10, 50), allocating("a", 20, 30), row("c")]
    run = store(step_stats((CPU, *rows)))
    assert run.one("allocated_bytes, peak_bytes", "profile_summary") == (180, 150)
    by_op = run.rows("allocated_bytes, peak_bytes", "op_timings", "ORDER BY op_name")
    assert by_op == [(130, 100), (50, 50), (0, 0)]
    records = run.rows("at_us, bytes", "node_allocations", "AND op_name = 'b' ORDER BY 1")
    assert records == [(11, 50), (25, -50)]
    assert run.one("live_bytes, allocator_bytes_in_use", "node_memory", "AND seq = 1") == (3, None)


def test_a_peak_is_that_of_one_allocator(store):
    def taking(**sizes):
        return [
            {"allocator_name": name, "allocation_records": [{"alloc_bytes": size}]}
            for name, size in sizes.items()
        ]

    rows = [row("a", memory=taking(x=1, y=20)), row("b"), row("c", memory=taking(y=300, x=4))]
    assert store(step_stats((CPU, *rows))).one("peak_bytes", "profile_summary") == (320,)


def test_what_was_not_measured_is_null(store):
    run = store(step_stats((CPU, row("a"))), RunMetadata())
    assert run.one("kernel_us, copy_us, allocated_bytes, peak_bytes", "op_timings") == (None,) * 4
    empty = run.one("step_us, host_us, peak_bytes", "profile_summary", "AND node_stats = 0")
    assert empty == (None,) * 3


def test_awkward_values_are_kept_and_spoil_no_total(store):
    huge = (1 << 63) - 1
    buffer = {"ptr": (1 << 64) - 1, "allocator_name": "\0", "allocation_id": -1}
    output = {"tensor_description": {"dtype": 77, "allocation_description": buffer}}
    rows = [
        row("nul\0", 0, 5, output=[output], thread_id=(1 << 32) - 1),
        row("backwards", 0, -4),
        row("far", 0, huge, all_start_micros=huge, memory=[{"total_bytes": huge}]),
        row("far", 0, huge, all_start_micros=-huge, memory=[{"total_bytes": huge}]),
    ]
    message = step_stats((CPU, *rows), session_metadata={"name": "\0"})
    message.step_stats.dev_stats[0].thread_names[(1 << 32) - 1] = "last"
    run = store((message, source(tag="\0", step=huge, wall_time=float("nan"))))
    assert run.rows("op_name, host_us, allocated_bytes", "op_timings", "ORDER BY 1") == [
        ("backwards", None, None),
        ("far", None, None),
        (r"nul\x00", 5, None),
    ]
    assert run.one("step, step_us, host_us", "profile_summary") == (huge, 5, 5)
    assert run.one("dtype, address, allocation_id", "node_outputs") == ("unknown(77)", "f" * 16, -1)
    timings = run.rows("duration_ns, thread", "node_timings", "ORDER BY seq LIMIT 2")
    assert timings == [(5000, "last"), (-4000, None)]


@pytest.mark.parametrize(
    ("places", "steps"),
    [
        ([source("e.9", 0, "step7", 0), source("e.9", 1, "step8", 30)], [0, 30]),
        ([source("e.9", 0, "step090", 0), source("e.9", 1, "step100", 0)], [90, 100]),
        ([source("e.9", 0, "train", 0), source("e.9", 1, "train", 0)], [0, 1]),
        ([source("vgg16_10_gpu0.json.gz"), source("vgg16_9_gpu0.json.gz")], [10, 9]),
        ([source("step_4_of_50.pb"), source("metadata.12")], [4, 12]),
        ([source("warm.pb"), source("cold.pb")], [0, 1]),
        ([source("m_5_1798200035.pb"), source("m_10_1798200070123.pb")], [5, 10]),
        ([source("m_5_20250612-080059.pb"), source("m_9_20250612-080103.pb")], [5, 9]),
        ([source("vgg16_2025-06-12T08:00:59.pb"), source("vgg16_2025-06-12T08:01:03.pb")], [0, 1]),
        ([source("m_7_1798200035.25.pb")], [7]),
        ([source("20250612_100.pb"), source("20250612_200.pb")], [100, 200]),
        ([source("filter3_10.pb"), source("filter3_20.pb")], [10, 20]),
        ([source("trainIter7_gpu0.pb"), source("m_ITER_8_gpu0.pb")], [7, 8]),
    ],
)
def test_steps_come_from_the_event_the_tag_the_file_name_or_the_order(store, places, steps):
    run = store(*((step_stats((CPU, row("a", 100 * i))), p) for i, p in enumerate(places)))
    assert [step for (step,) in run.rows("step", "op_timings", "ORDER BY profile")] == steps


def sized(name, batch, width=8):
    size = 4 * batch * width
    tensor = {"dtype": 1, "shape": {"dim": [{"size": batch}, {"size": width}]}}
    memory = [{"allocator_name": "cpu", "total_bytes": size, "peak_bytes": size}]
    label = f"[cpu {batch}.0MB] {name} = Tanh(x)"
    return row(name, label=label, memory=memory, output=[{"tensor_description": tensor}])


def test_a_new_batch_size_adds_its_sizes_once_and_no_node(store):
    batches = [1, 2, 3, 2]
    run = store(*(step_stats((CPU, sized("a", n), sized("b", n))) for n in batches))
    assert run.one("count(*)", "timed_nodes") == (2,)
    assert run.one("count(*)", "footprints") == (3,)
    for column, view, expected in (
        ("label", "node_timings", [f"[cpu {n}.0MB] b = Tanh(x)" for n in batches]),
        ("shape", "node_outputs", [[n, 8] for n in batches]),
        ("total_bytes", "node_memory", [32 * n for n in batches]),
        ("allocated_bytes", "op_timings", [32 * n for n in batches]),
    ):
        found = run.rows(column, view, "AND op_name = 'b' ORDER BY profile")
        assert [value for (value,) in found] == expected


def test_ops_that_swap_their_sizes_are_both_marked_as_varying(store):
    steps = [step_stats((CPU, sized("a", n), sized("b", 3 - n), sized("c", 1))) for n in (1, 2)]
    outputs = "ops JOIN profiled_outputs USING (run_id, op_id)"
    shapes = store(*steps).rows("op_name, shape", outputs, "ORDER BY 1")
    assert shapes == [("a", [-1, 8]), ("b", [-1, 8]), ("c", [1, 8])]


def test_a_name_with_two_types_is_two_ops_and_a_varying_size_is_marked(store, monkeypatch):
    monkeypatch.setattr(profiled_outputs, "_TIMING_ROWS_PER_PAGE", 1)

    def relu(op_type, batch):
        tensor = {"dtype": 1, "shape": {"dim": [{"size": batch}, {"size": 8}]}}
        label = f"[cpu 1MB 1MB] relu = {op_type}(x:1, y/_3, ^z)"
        return step_stats(
            (CPU, row("relu", batch, 1, label, output=[{"tensor_description": tensor}]))
        )

    run = store(relu("Relu", 2), relu("Relu", 3), relu("_FusedMatMul", 4))
    outputs = "ops JOIN profiled_outputs USING (run_id, op_id)"
    assert run.rows("graph, op_type, dtype, shape", outputs, "ORDER BY position") == [
        ("(profile)", "Relu", "float32", [-1, 8]),
        ("(profile) #2", "_FusedMatMul", "float32", [4, 8]),
    ]
    inputs = "DISTINCT position, input_op_name, input_slot, is_control"
    assert run.rows(inputs, "op_inputs", "ORDER BY 1") == [
        (0, "x", 1, False),
        (1, "y", None, False),
        (2, "z", None, True),
    ]


def test_rows_do_not_depend_on_order_batches_or_repeats(store):
    (path,) = (sample("rm_session") / "events").iterdir()
    items = read_file(path) + read_file(sample("rm_tf2") / "eager_run_metadata.pb")
    at_once, singly = store(*items), store()
    for item in reversed(items):
        singly.add(item)
    assert singly.add(*items).added.total() == 0
    for table in TABLES:
        if "run_id" in table.columns and table.name != "runs":
            first, second = (
                run.rows("to_jsonb(t) - 'run_id'", f"{table.name} AS t", "ORDER BY 1")
                for run in (at_once, singly)
            )
            assert first == second, table.name
