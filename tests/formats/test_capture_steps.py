"""Each way that a capture shows its steps, in a small capture. Times are in microseconds."""

from dataclasses import astuple

import pytest

from archive.formats.captures.reading import read_capture
from archive.formats.captures.steps import divide_into_steps
from archive.formats.protobuf.messages import XSpaceOutline
from tests.support.profiles import call, capture, eager, marker

GRADIENT = "gradient_tape/model/dense/MatMul:MatMul"


def steps_of(devices=(), **threads):
    space = capture({"/host:CPU": threads, **dict(devices)}).SerializeToString()
    steps = divide_into_steps(read_capture(XSpaceOutline.FromString(space)))
    steps = [step for step in steps if step.number is not None]
    for step in steps:
        parts = astuple(step.split)[:4]
        assert min(parts) >= 0
        assert sum(parts) == (step.period_ns or step.duration_ns)
    return steps


def periods(steps):
    return [step.period_ns and step.period_ns / 1000 for step in steps]


def split(step):
    """Input, compute, copies, and between steps."""
    return tuple(time / 1000 for time in astuple(step.split)[:4])


def gpu(**lines):
    return {"/device:GPU:0": {name.replace("stream", "Stream #"): v for name, v in lines.items()}}


def test_the_time_between_steps_is_in_the_period():
    steps = steps_of(python=[marker(n, 100 * n, 10) for n in range(3)])
    assert periods(steps) == [100, 100, None]
    assert split(steps[0]) == (0, 10, 0, 90)


@pytest.mark.parametrize(
    ("ops", "expected"), [([(GRADIENT, 6, 8)], (0, 10, 0, 90)), ([], (0, 95, 0, 5))]
)
def test_a_callback_inside_the_marker_is_no_compute_if_the_work_was_recorded(ops, expected):
    python = [marker(0, 0, 95), *call("train", 5, 10), *eager("WriteScalarSummary", 90)]
    step = steps_of(python=[*python, marker(1, 100, 95)], compute=ops)[0]
    assert (step.duration_ns, split(step)) == (95_000, expected)


@pytest.mark.parametrize(("calls", "expected"), [(3, [100, 100, None]), (2, [5, 95, 5, None])])
def test_in_a_loop_of_predict_a_step_is_a_whole_call(calls, expected):
    python = []
    for start in range(0, 100 * calls, 100):
        python += eager("MakeIterator", start)
        python += [*call("predict_function", start + 2, 4), *call("predict_function", start + 7, 4)]
    assert periods(steps_of(python=python)) == expected


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([0, 1, 2, 0, 1], [10, 10, None, 10, None]),
        ([0, 1, 2, 50, 51], [10, 10, None, 10, None]),
        ([0, 8, 16, 24, 0], [10, 10, 10, None, None]),
    ],
)
def test_a_step_has_a_period_only_if_the_next_follows_it(numbers, expected):
    markers = [marker(number, 10 * place, 5) for place, number in enumerate(numbers)]
    assert periods(steps_of(python=markers)) == expected


def test_an_epochs_end_is_in_no_period_unless_every_step_is_an_epoch():
    markers = [marker(n, start, 5) for n, start in enumerate([0, 10, 90, 100])]
    assert periods(steps_of(python=[*markers, *eager("MakeIterator", 80)])) == [10, None, 10, None]
    always = [event for start in (7, 80, 97) for event in eager("MakeIterator", start)]
    assert periods(steps_of(python=[*markers, *always])) == [10, 80, 10, None]


def test_keras_phases_are_told_apart_by_their_ops():
    python, compute = [], []
    ops = {1: GRADIENT, 2: "compile_loss/mse/Mean:Mean", 3: "model/dense/MatMul:MatMul"}
    for place, trace in enumerate([1, 1, 2, 2, 1, 3, 3]):
        python += call("multi_step_on_iterator", 10 * place, 6, trace, count=2)
        compute.append((ops[trace], 10 * place + 2, 1))
    steps = steps_of(python=python, compute=compute)
    assert [(step.phase, step.number) for step in steps] == [
        *(("train", 0), ("train", 1), ("validation", 0), ("validation", 1)),
        *(("train", 2), ("predict", 0), ("predict", 1)),
    ]
    assert periods(steps) == [10, None, 10, None, None, 10, None]


def test_validation_between_marked_batches_is_found_and_breaks_the_period():
    python = [marker(n, start, 8, "Profiled batch") for n, start in enumerate([0, 10, 50])]
    python += [*call("test_function", 20, 5), *call("test_function", 30, 5)]
    steps = steps_of(python=python)
    assert [step.phase for step in steps] == ["train", "train", *["validation"] * 2, "train"]
    assert periods(steps) == [10, None, 10, None, None]


def test_steps_whose_markers_were_left_out_are_no_time_between_steps():
    python = [event for n in range(7) for event in call("train_step", 10 * n + 1, 5)]
    steps = steps_of(python=[*python, *(marker(n, 10 * n, 8) for n in (0, 3, 6))])
    assert periods(steps) == [None] * 3


def test_a_loop_of_two_functions_has_one_period():
    python = [
        event
        for n in range(3)
        for event in (*call("critic", 100 * n, 10, 1), *call("generator", 100 * n + 20, 60, 2))
    ]
    steps = steps_of(python=python)
    assert periods(steps) == [None, 100, None, 100, None, None]
    assert split(steps[1]) == (0, 70, 0, 30)


def test_a_function_that_is_traced_on_every_call_is_still_one_function():
    python = [e for n in range(3) for e in call("step", 100 * n, 90, n, count=n + 1, tracing=80)]
    steps = steps_of(python=python)
    assert [(step.name, step.number) for step in steps] == [("step", n) for n in range(3)]
    assert {(step.split.traces, step.split.tracing) for step in steps} == {(1, 80_000)}


def test_input_is_the_consumers_wait_and_names_the_stage_that_was_busy():
    python, producer = [], []
    for start in (0, 100, 200):
        python += [
            *eager("IteratorGetNext", start, 82),
            ("Iterator::Root::Prefetch", start + 1, 80),
            *call("train_step", start + 82, 16),
        ]
        producer += [
            ("Iterator::Root::Prefetch::Map", start - 18, 100),
            ("Iterator::Root::Prefetch::Map::BatchV2", start - 18, 20),
            ("Iterator::Root::Prefetch::Map::BatchV2::Map", start - 18, 19),
            ("read:PyFunc", start + 3, 70),
        ]
    step = steps_of(python=python, tf_data_iterator_resource=producer)[0]
    assert split(step) == (82, 16, 0, 2)
    assert (step.split.input_stage, step.split.input_stage_time) == ("Map after Batch", 80_000)


def test_a_datasets_function_is_no_part_of_the_model_on_whichever_thread():
    pool = [
        ("ExecutorState::Process", 0, 80, {"id": 7}),
        ("read:EagerPyFunc", 1, 78),
        *call("inner", 2, 5),
        *eager("IteratorGetNext", 85, 5),
        ("Iterator::Root::FlatMap", 84, 8),
    ]
    [step] = steps_of(
        python=[marker(0, 0, 100), ("IteratorGetNextOp::DoCompute", 0, 80)],
        tf_Compute=pool,
        tf_data=[("InstantiatedCapturedFunction::RunAsync", 0, 1, {"id": 7})],
    )
    assert split(step) == (80, 20, 0, 0)


def test_copies_and_waits_count_only_while_no_kernel_runs():
    copy = ("MemcpyH2D", 25, 25, {"memcpy_details": "size:4"})
    [step] = steps_of(
        gpu(stream1=[("gemm", 10, 5), ("gemm", 40, 50)], stream2=[copy]),
        python=[marker(0, 0, 100), ("IteratorGetNextOp::DoCompute", 0, 30)],
    )
    assert split(step) == (20, 65, 15, 0)


def test_a_host_that_runs_ahead_of_its_device_makes_no_step_quicker():
    python = [marker(n, 5 * n, 4) for n in range(4)]
    python += [("cuLaunchKernel", 5 * n + 1, 1, {"correlation_id": n}) for n in range(4)]
    kernels = [("gemm", 2 + 100 * n, 100, {"correlation_id": n}) for n in range(4)]
    assert periods(steps_of(gpu(stream1=kernels), python=python)) == [102, 100, 100, None]


def test_a_checkpoint_that_is_saved_in_the_background_delays_no_step():
    python = [marker(n, 10 * n, 8) for n in range(3)]
    assert periods(steps_of(python=python, saver=[("save:SaveV2", 1, 900)])) == [10, 10, None]


def test_jax_work_that_begins_after_the_call_returned_is_its_step():
    python = [
        ("PjitFunction(update)", 100 * n + inner, 4 - 2 * inner)
        for n in range(3)
        for inner in (0, 1)
    ]
    python.append(("backend_compile_and_load", 1, 1))
    steps = steps_of(python=python, pool=[("dot:Dot", 100 * n + 10, 80) for n in range(3)])
    assert [(step.name, len(step.ops), step.split.traces) for step in steps] == [
        ("update", 1, traces) for traces in (1, 0, 0)
    ]
    assert split(steps[1]) == (0, 90, 0, 10)


@pytest.mark.parametrize("is_marked", [False, True])
def test_jax_calls_that_queue_up_take_as_long_as_their_work(is_marked):
    python = [("PjitFunction(<lambda>)", 3 * n + 1, 1) for n in range(4)]
    python += [marker(n, 3 * n, 2) for n in range(4) if is_marked]
    stats = {"hlo_op": "dot", "hlo_module": "jit__lambda_"}
    pool = [("dot", 20 + 100 * n, 100, {**stats, "run_id": 50 + n}) for n in range(4)]
    steps = steps_of(python=python, pool=pool)
    assert [len(step.ops) for step in steps] == [1] * 4
    assert periods(steps)[1:] == [100, 100, None]


def test_the_steps_lines_of_devices_whose_clocks_disagree():
    def device(origin, duration):
        starts = list(enumerate([origin, origin + 30]))
        return {
            "Stream #1": [("gemm", start + 1, 5) for _, start in starts],
            "Steps": [
                (str(n), start, duration, {"step_name": f"train {n + 4}"}) for n, start in starts
            ],
        }

    steps = steps_of({"/device:GPU:0": device(0, 19), "/device:GPU:1": device(900, 21)})
    assert [(s.number, s.phase, s.duration_ns, len(s.ops)) for s in steps] == [
        (number, "train", 21_000, 2) for number in (4, 5)
    ]
    assert periods(steps) == [30, None]


def test_group_ids_are_steps_where_nothing_else_marks_them():
    compute = [("mm:MatMul", 50 * n + at, 5, {"group_id": n + 3}) for n in (0, 1) for at in (0, 9)]
    steps = steps_of(compute=compute, tf_data=[("read:PyFunc", 20, 5, {"group_id": 9})])
    assert [(step.number, step.duration_ns) for step in steps] == [(0, 14_000), (1, 14_000)]
    assert periods(steps) == [50, None]


def eager_thread(*actions):
    """Takes op types, which run for 1 of every 2 microseconds, and pauses."""
    events, now = [], 0
    for action in actions:
        events += eager(action, now) if isinstance(action, str) else []
        now += 2 if isinstance(action, str) else action
    return events


LAYERS = ["MatMul", "Relu"] * 3
UPDATES = ["Square", "Sqrt", "RealDiv", "Mul", "AssignSubVariableOp"] * 6
TRAINING = [*LAYERS, "Mean", *["ReluGrad", "MatMul"] * 3, *UPDATES]


@pytest.mark.parametrize("pause", [0, 500])
@pytest.mark.parametrize("first", [[], ["IteratorGetNext"]])
def test_an_eager_loop_is_found_by_its_repetition(first, pause):
    ops = [*first, *TRAINING]
    steps = steps_of(python=eager_thread("Fill", "Mul", *[*ops, pause] * 12, "Sum", "Sum"))
    assert [(len(step.ops), step.phase) for step in steps] == [(len(ops), "train")] * 12
    assert periods(steps) == [2 * len(ops) + pause] * 11 + [None]
    assert steps[3].split.between == (pause + 1) * 1000
    assert steps[3].split.eager == steps[3].split.compute


def test_eager_validation_is_not_pooled_with_training():
    epoch = ["IteratorGetNext", *TRAINING] * 5 + ["IteratorGetNext", *LAYERS, "Mean"] * 2
    steps = steps_of(python=eager_thread(*epoch * 2))
    assert [step.phase for step in steps] == (["train"] * 5 + ["validation"] * 2) * 2
    assert periods(steps[:7]) == [88, 88, 88, 88, None, 16, None]


def test_neither_an_epoch_nor_a_layer_is_taken_for_an_eager_step():
    epochs = steps_of(python=eager_thread(*(TRAINING * 12 + ["Sum"]) * 20))
    assert [len(step.ops) for step in epochs] == [len(TRAINING)] * 240
    assert len(steps_of(python=eager_thread(*(LAYERS * 10 + ["Softmax"]) * 5))) == 5


def test_eager_ops_that_do_not_repeat_are_one_step():
    assert (
        len(
            steps_of(python=eager_thread(*["Abs", "Neg", "Exp", "Abs", "Log", "Sin", "Abs", "Cos"]))
        )
        == 1
    )


@pytest.mark.parametrize(
    ("functions", "names"),
    [
        ("add sin cos relu mean std exp log add sum max", ["eager loop"]),
        ("split update", ["split", "update"]),
    ],
)
def test_jax_outside_jit_is_an_eager_loop(functions, names):
    calls = enumerate(functions.split() * 4)
    steps = steps_of(python=[(f"PjitFunction({name})", 3 * n, 2) for n, name in calls])
    assert [step.name for step in steps] == names * 4


@pytest.mark.parametrize(("fusions", "expected"), [(0, (100, 6)), (4, (12, 6))])
def test_jax_outside_jit_is_eager_unless_a_compiled_function_does_the_work(fusions, expected):
    python, pool = [], []
    for start in (0, 100, 200):
        python.append(marker(start // 100, start, 100))
        python += [(f"PjitFunction(f{n})", start + 2 * n, 2) for n in range(6)]
        if fusions:
            python.append(("PjitFunction(update)", start + 12, 1))
            stats = {"hlo_op": "dot", "hlo_module": "jit_update", "run_id": start}
            pool += [("dot", start + 13 + 20 * n, 20, stats) for n in range(fusions)]
    step = steps_of(python=python, pool=pool)[1]
    assert (step.split.eager / 1000, step.split.eager_ops) == expected


@pytest.mark.parametrize("is_marked", [False, True])
def test_an_optimizer_outside_the_function_is_eager_with_pythons_time(is_marked):
    python = []
    for start in (0, 1000, 2000):
        python += call("gradients", start, 100)
        python += [event for n in range(30) for event in eager("Mul", start + 100 + 20 * n)]
        python += [marker(start // 1000, start, 990)] * is_marked
    step = steps_of(python=python, pool=[(GRADIENT, 1000 * n + 5, 90) for n in range(3)])[1]
    assert (step.split.eager / 1000, step.split.eager_ops) == (581, 30)
