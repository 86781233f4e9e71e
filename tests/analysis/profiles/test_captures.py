from tests.support.profiles import CPU, GPU, capture


def on_host(**lines):
    return capture({"/host:CPU": lines})


def step(number, start, duration):
    return ("train", start, duration, {"step_num": number})


def test_an_op_that_encloses_ops_keeps_only_its_own_time(store):
    compute = [
        ("ExecutorState::Process", 0, 90),
        ("loop:While", 10, 60),
        ("call:PartitionedCall", 15, 30),
        ("mm:MatMul", 20, 20),
        ("mm:MatMul", 50, 10),
        ("Iterator::Root::Prefetch", 80, 5),
    ]
    run = store(on_host(python=[step(4, 0, 100)], compute=compute, other=[("neg:Neg", 20, 5)]))
    assert run.rows("op_name, host_us, executions", "op_timings", "ORDER BY 1") == [
        ("call", 10, 1),
        ("loop", 20, 1),
        ("mm", 30, 2),
        ("neg", 5, 1),
    ]
    assert run.one("step, step_us, host_us", "profile_summary") == (4, 100, 65)


def test_an_eager_op_counts_once_and_without_its_dispatch(store):
    python = [
        ("EagerLocalExecute: MatMul", 0, 50),
        ("EagerKernelExecute", 30, 15),
        ("MatMul:MatMul", 31, 13),
        ("EagerLocalExecute: Relu", 60, 9),
        ("EagerKernelExecute", 62, 4),
    ]
    run = store(on_host(python=python))
    assert run.rows("step, graph, op_name, host_us", "op_timings", "ORDER BY 3") == [
        (0, "(profile: eager)", "MatMul", 15),
        (0, "(profile: eager)", "Relu", 4),
    ]


def test_without_markers_each_functions_calls_are_its_steps(store):
    calls = [
        (f"EagerLocalExecute: __inference_step_{counter}", 100 * index, 50)
        for index, counter in enumerate([7, 7, 31])
    ]
    compute = [("mul:Mul", 10, 1), ("mul:Mul", 110, 2), ("mul:Mul", 70, 9)]
    compiled = ("__inference_step_31:__inference_step_31", 210, 3)
    run = store(on_host(python=[*calls, compiled], compute=compute, tf_data=[("mul:Mul", 20, 4)]))
    assert run.rows("tag, step, step_us, host_us", "profile_summary", "ORDER BY profile") == [
        ("step", 0, 50, 5),
        ("step", 1, 50, 2),
        ("step #2", 0, 50, 3),
        (None, None, None, 9),
    ]
    assert run.rows("graph, op_name, op_type", "ops", "ORDER BY position") == [
        ("(profile)", "mul", "Mul"),
        ("(profile: input)", "mul", "Mul"),
        ("(profile)", "step", "XlaLaunch"),
    ]


def test_kernels_count_once_in_the_step_that_launched_them(store):
    kernel = {"tf_op": "mm:MatMul", "kernel_details": "regs:32", "correlation_id": 1}
    launch = ("cuLaunchKernel", 12, 2, {"correlation_id": 1})
    planes = {
        "/host:CPU": {"python": [step(0, 0, 50), step(1, 50, 50), ("mm:MatMul", 10, 5), launch]},
        "/device:GPU:0": {
            "Stream #7(Kernel)": [("gemm", 60, 70, kernel), ("Memset", 1, 2)],
            "Stream #8(MemcpyH2D)": [("MemcpyH2D", 55, 3, {"memcpy_details": "size:4"})],
            "Framework Ops": [("mm:MatMul", 60, 70)],
            "Steps": [step(0, 60, 70)],
        },
    }
    run = store(capture(planes))
    timings = "step, device, op_name, host_us, kernel_us, copy_us"
    assert run.rows(timings, "op_timings", "ORDER BY 1, 2") == [
        (0, CPU, "mm", 5, None, None),
        (0, GPU, "mm", None, 70, None),
        (1, GPU, "MemcpyH2D", None, None, 3),
    ]
    assert run.rows("step_us", "profile_summary", "ORDER BY step") == [(70,), (50,)]


def test_the_hosts_of_a_step_are_not_added_together(store):
    planes = {"/host:CPU": {"python": [step(3, 0, 50), ("mm:MatMul", 10, 5)]}}
    run = store(capture(planes, "a"), capture(planes, "b"))
    assert run.rows("step, host, host_us", "op_timings", "ORDER BY 2") == [(3, "a", 5), (3, "b", 5)]


def test_awkward_events_do_not_block_a_capture(store):
    space = on_host(python=[("a\0:Neg", 0, -5), ("b:Neg", 1 << 40, 2)])
    space.planes[0].lines[0].timestamp_ns = (1 << 63) - 1
    space.planes[0].lines[0].events.add(metadata_id=404, num_occurrences=3)
    run = store(space)
    assert run.rows("op_name, host_us", "op_timings", "ORDER BY 1") == [(r"a\x00", None), ("b", 2)]
