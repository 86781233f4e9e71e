"""Kernels, TPU ops and XLA's instructions, under the user's own ops."""

import pytest

from archive.formats.captures import hlo
from tests.support.cli import tfarchive
from tests.support.devices import add_capture, compiled, instruction, program, with_programs
from tests.support.profiles import capture, marker

LONG_KERNEL = (
    "void Eigen::internal::EigenMetaKernel<" + "Eigen::TensorMap<float>, " * 60 + "long>()"
)
WIDE = "jit(step)/jvp(wide)/dot_general"


def on_gpu(*kernels, host=()):
    """Runs each pair of a kernel and its stats for 10 microseconds."""
    events = [(name, 100 + 10 * n, 10, stats) for n, (name, stats) in enumerate(kernels)]
    return capture({"/host:CPU": {"python": host}, "/device:GPU:0": {"Stream #7": events}})


@pytest.mark.parametrize(
    ("stats", "op"),
    [
        ({"tf_op": "dense/MatMul:MatMul"}, ("dense/MatMul", "MatMul")),
        ({"annotation": "dense/Relu:Relu#shape=(a::b[3])#"}, ("dense/Relu", "Relu")),
        ({"level 0": "dense/Relu:Relu"}, ("dense/Relu", "Relu")),
        ({"annotation": "call:PartitionedCall::a/Neg:Neg::cudnn"}, ("a/Neg", "Neg")),
        ({"annotation": "x/_3:_Send#from=a,to=b#::#edge_name=e#"}, ("x/_3", "_Send")),
        ({"annotation": "MakeTensorFromProto"}, ("MakeTensorFromProto", None)),
        ({"tf_op": "__inference_step_9:__inference_step_9"}, ("step", "XlaLaunch")),
        ({"annotation": "#edge_name=copy#", "correlation_id": 5}, ("inner", "Mul")),
        ({"correlation_id": 6}, ("Eigen::internal::EigenMetaKernel", None)),
        ({"tf_op": "XlaModule:"}, ("Eigen::internal::EigenMetaKernel", None)),
    ],
)
def test_a_kernel_belongs_to_the_op_that_it_names_or_that_launched_it(store, stats, op):
    launches = [("launch", 3, 1, {"correlation_id": 5}), ("launch", 50, 1, {"correlation_id": 6})]
    host = [("outer:While", 0, 9), ("inner:Mul", 2, 4), *launches]
    run = store(on_gpu((LONG_KERNEL, stats), host=host))
    timed = run.one("op_name, op_type, kernel, kernel_us", "kernel_timings")
    assert timed == (*op, LONG_KERNEL, 10)


STEP = program(
    instruction("gemm_fusion.1", WIDE, stack_frame_id=3),
    instruction("fusion.2", "dense/BiasAdd", "BiasAdd", source_file=b"/src/m.py", source_line=4),
    instruction("fusion.3", "jit(step)/reshape[new_sizes=(2, 3) by=a/b]"),
    instruction("fusion.4", "jit(step)/mul;jit(step)/add"),
    instruction("fusion.5"),
    instruction(
        "fusion.6", "n", "Neg", source_file=b"/e/tensorflow/python/framework/ops.py", source_line=9
    ),
    stack=[("/src/main.py", 2), ("/src/model.py", 12), ("/e/site-packages/flax/linear.py", 80)],
)


@pytest.mark.parametrize(
    ("kernel", "stats", "op"),
    [
        ("k", compiled("gemm_fusion.1", name="jit(step)"),
            (WIDE, "dot_general", "/src/model.py", 12)),
        ("k", compiled("fusion.2"), ("dense/BiasAdd", "BiasAdd", "/src/m.py", 4)),
        ("k", compiled("fusion.3"), ("jit(step)/reshape", "reshape", None, None)),
        ("k", compiled("fusion.4"), ("jit(step)/mul", "mul", None, None)),
        ("k", compiled("fusion.5", tf_op="XlaModule:"), ("fusion.5", "fusion", None, None)),
        ("k", compiled("fusion.5", name="jit(sin)/sin"), ("jit(sin)/sin", "sin", None, None)),
        ("k", compiled("fusion.5", name=WIDE), ("fusion.5", "fusion", None, None)),
        ("k", compiled("fusion.6"), ("n", "Neg", None, None)),
        ("k", compiled("dot.9", tf_op="a/MatMul:MatMul"), ("a/MatMul", "MatMul", None, None)),
        ("k", compiled("dot.9", tf_op="cluster_0:_XlaRun"), ("dot.9", "dot", None, None)),
        ("fusion_2", compiled("command_buffer.1"), ("dense/BiasAdd", "BiasAdd", "/src/m.py", 4)),
        ("sgemm<8>", compiled("command_buffer.1"), ("sgemm", None, None, None)),
    ],
)  # fmt: skip
def test_an_instruction_belongs_to_the_op_that_its_program_names(store, kernel, stats, op):
    other = program(instruction("fusion.2", "elsewhere"))
    programs = {"jit_step(6)": other, "jit_step(7)": STEP}
    run = store(with_programs(on_gpu((kernel, stats)), programs))
    assert run.one("op_name, op_type, file, line", "kernel_timings") == op


@pytest.mark.parametrize("limit", [None, "MAX_HLO_BYTES", "MAX_HLO_INSTRUCTIONS"])
def test_a_program_that_is_damaged_or_too_large_costs_only_its_names(store, monkeypatch, limit):
    if limit:
        monkeypatch.setattr(hlo, limit, 3)
    space = on_gpu(("k", compiled("fusion.2")), ("k", compiled("fusion.3", name="f/sub")))
    run = store(with_programs(space, {"jit_step(7)": STEP if limit else STEP[:-9]}))
    assert run.rows("op_name, kernel_us", "op_timings", "ORDER BY 1") == [
        ("f/sub", 10),
        ("fusion.2", 10),
    ]


def test_a_stack_that_is_a_circle_ends():
    looping = hlo.HloProto.FromString(STEP)
    looping.hlo_module.stack_frame_index.stack_frames[2].parent_frame_id = 3
    assert hlo.Program(looping.SerializeToString()).find("gemm_fusion.1").source is None


def test_what_waits_for_xla_on_a_cpu_keeps_only_its_own_time(store):
    def ran(name, start, duration):
        return (name, start, duration, compiled(name))

    lines = {
        "python": [
            marker(0, 0, 100),
            ("__inference_step_3:__inference_step_3", 10, 80),
            ran("fusion.2", 12, 8),
            ("end: fusion.2", 20, 0),
        ],
        "pool": [ran("while.1", 20, 50), ran("gemm_fusion.1", 22, 18)],
        "pool 2": [ran("gemm_fusion.1", 40, 25)],
    }
    run = store(with_programs(capture({"/host:CPU": lines}), {"jit_step(7)": STEP}))
    assert run.rows("op_name, host_us, executions", "op_timings", "ORDER BY 1") == [
        ("dense/BiasAdd", 8, 1),
        (WIDE, 43, 2),
        ("step", 29, 1),
        ("while.1", 7, 1),
    ]


def test_a_tpus_ops_are_timed_by_its_own_clock_and_count_once(store):
    def ran(text, start, on_device, **stats):
        clock = {"device_offset_ps": start * 10**6, "device_duration_ps": on_device * 10**6}
        return (text, start, 1, clock | stats)

    lines = {
        "XLA Ops": [
            ran("%while.1 = () while(...)", 0, 50),
            ran("%fusion = f32[] fusion()", 5, 30, tf_op="jit(f)/add:"),
            ran("%copy-done.4 = f32[] copy-done(...)", 60, 20),
        ],
        "Async XLA Ops": [("%copy-start.4 = () copy-start()", 0, 80)],
    }
    run = store(capture({"/device:TPU:0": lines, "/device:TPU:1": lines}))
    assert run.rows(
        "op_name, op_type, sum(kernel_us)", "op_timings", "GROUP BY 1, 2 ORDER BY 1"
    ) == [
        ("copy-done.4", "copy-done", 40),
        ("jit(f)/add", "add", 60),
        ("while.1", "while", 40),
    ]


@pytest.mark.parametrize(
    ("op_name", "scope"),
    [
        ("gradient_tape/replica_4/net/wide/MatMul", "gradient_tape/net/wide"),
        ("while/body/MatMul", "while/body"),
        ("MatMul", None),
        ("jit(step)/jit(main)/transpose(jvp(wide))/jit(relu)/max", "wide"),
        ("pmap(f)/jvp(Net)/while/body/checkpoint/Dense_0/dot_general", "Net/Dense_0"),
        ("jit(step)/transpose(jvp())/sub", None),
    ],
)
def test_a_scope_is_what_the_user_named(store, op_name, scope):
    assert store().connection.execute("SELECT _op_scope(%s)", [op_name]).fetchone() == (scope,)


def test_devices_and_replicas_add_up_and_can_be_seen_one_by_one(runs, open_web):
    def gpu(op, duration):
        return {"Stream #1": [(LONG_KERNEL, 10, duration, {"tf_op": f"{op}:MatMul"})]}

    name = "net/" * 300 + "MatMul"
    planes = {"/device:GPU:0": gpu(name, 30), "/device:GPU:1": gpu(f"replica_1/{name}", 50)}
    run = add_capture(runs, capture({"/host:CPU": {"python": [marker(0, 0, 99)]}, **planes}))

    def profile(*columns, **how):
        return [tuple(row[c] for c in columns) for row in runs.archive.profile(run, **how)]

    assert profile("op_name", "kernel_us", "devices") == [(name, 80, 2)]
    assert profile("op_name", "kernel_us", device="GPU:1") == [(f"replica_1/{name}", 50)]
    assert profile("kernel_us", by="device") == [(50,), (30,)]
    assert profile("kernel", "kernel_us", by="kernel", op=name) == [(LONG_KERNEL, 80)]
    assert "No profiled op matches" in runs.archive.profile(run, op="other").notices[0]
    for by in ("op", "kernel"):
        printed = tfarchive("profile", run, "--by", by, db=runs.url).stdout
        assert "GPU:* (2)" in printed
        assert max(map(len, printed.splitlines())) < 220
    page = open_web(runs.url).get(f"/runs/{run}/profile?by=kernel").text
    assert ">EigenMetaKernel&lt;TensorMap&lt;float&gt;" in page


def test_work_that_xla_hands_to_other_threads_counts_until_it_is_done(store):
    lines = {
        "python": [marker(0, 0, 100)],
        "pool": [
            ("gemm_fusion.1", 0, 2, compiled("gemm_fusion.1") | {"_p": 71}),
            ("fusion.3", 2, 1, compiled("fusion.3") | {"_p": 72}),
            ("fusion.2", 10, 5, compiled("fusion.2") | {"_p": 73}),
            ("end: fusion.2", 14, 0, {"_c": 73}),
        ],
        "pool 2": [("end: gemm_fusion.1", 50, 0, {"_c": 71}), ("end: fusion.3", 80, 0, {"_c": 72})],
    }
    run = store(with_programs(capture({"/host:CPU": lines}), {"jit_step(7)": STEP}))
    assert run.rows("op_type, host_us", "op_timings", "ORDER BY 2") == [
        ("BiasAdd", 5),
        ("reshape", 31),
        ("dot_general", 44),
    ]
