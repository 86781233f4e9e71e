"""Memory from a capture's allocation events, and the gate's verdict on it."""

import pytest

from tests.support.cli import tfarchive
from tests.support.devices import Allocator, add_capture, allocating_steps
from tests.support.profiles import capture, marker

MB = 10**6


def test_a_peak_is_the_highest_level_captured_and_its_holders_add_up_to_it(store):
    gpu, host = Allocator(level=1000), Allocator("gpu_host_bfc")
    first = [gpu.allocate(12, 1, 300, "a"), gpu.allocate(13, 2, 50, "a"), gpu.free(40, 2)]
    second = [
        gpu.free(105, 9, 100),
        gpu.allocate(112, 2, 70, "(null)"),
        gpu.allocate(113, 3, 200, "__inference_step_4"),
        gpu.free(150, 1),
    ]
    python = [marker(0, 0, 90), marker(1, 100, 90), marker(2, 200, 90)]
    ops = [("a:Neg", 10, 9), ("a:Neg", 30, 9), ("b:Neg", 110, 9), ("b:Neg", 210, 9)]
    # Threads are recorded one after another, and not in order of time.
    lines = {"python": python, "pool": [*ops, *second, *first], "copy": [host.allocate(111, 1, 8)]}
    run = store(capture({"/host:CPU": lines}))

    assert run.rows("peak_bytes, allocated_bytes", "profile_summary", "ORDER BY step") == [
        (1350, 350),
        (1470, 278),
        (1170, 0),
    ]
    assert run.rows("allocator, peak_bytes, step", "memory_peaks", "ORDER BY 2") == [
        ("gpu_host_bfc", 8, 1),
        ("GPU_0_bfc", 1470, 1),
    ]
    of_gpu = "AND allocator = 'GPU_0_bfc' ORDER BY"
    assert run.rows("holder, op_name, bytes", "memory_at_peak", f"{of_gpu} 3") == [
        ("unnamed", None, 70),
        ("op", "step", 200),
        ("op", "a", 300),
        ("earlier", None, 900),
    ]
    assert run.rows("end_bytes, growth_bytes", "memory_by_step", f"{of_gpu} step") == [
        (1300, None),
        (1170, -130),
        (1170, 0),
    ]
    assert run.rows("allocated_bytes", "op_timings", "ORDER BY step") == [(350,), (270,), (0,)]


def test_a_tpus_peak_includes_what_its_programs_reserve(store):
    stats = {"index_on_host": 2, "bytes_reserved": 900, "bytes_allocated": 100}
    damaged = {"index_on_host": 2, "bytes_allocated": -5}
    events = [
        marker(0, 0, 9),
        ("MemoryDeallocation", 1, 0, stats),
        ("MemoryAllocation", 2, 0, damaged),
    ]
    run = store(capture({"/host:CPU": {"main": events}}))
    assert run.rows("allocator, peak_bytes, holder, bytes", "memory_at_peak", "ORDER BY 4") == [
        ("TPU:2", 1000, "earlier", 100),
        ("TPU:2", 1000, "reserved", 900),
    ]


def test_a_capture_without_allocations_has_unknown_memory(store):
    run = store(capture({"/host:CPU": {"python": [marker(0, 0, 9), ("a:Neg", 1, 2)]}}))
    assert run.one("peak_bytes, allocated_bytes", "profile_summary") == (None, None)
    assert run.rows("allocator", "memory_peaks") == []


@pytest.mark.parametrize(("steps", "leak", "growth"), [(6, 0, 0), (6, 500, 500), (3, 500, None)])
def test_growth_takes_several_steps_to_show(store, steps, leak, growth):
    run = store(allocating_steps([MB] * steps, leak=leak))
    assert run.one("growth_bytes", "memory_peaks") == (growth,)


@pytest.mark.parametrize(
    ("sizes", "how", "code", "said"),
    [
        ([MB] * 6, {}, 0, "Judged: memory"),
        ([2 * MB] * 6, {}, 1, "wide/MatMul"),
        ([MB] * 6, {"weights": 2 * MB}, 1, "2 MB > 3 MB"),
        ([MB, MB, MB, 2 * MB, MB, MB], {}, 0, "differ by about as much"),
        ([MB] * 6, {"leak": 20_000}, 1, "holds 20,000 more bytes after each step"),
    ],
)
def test_the_gate_fails_growth_but_not_the_scatter_of_steps(runs, sizes, how, code, said):
    baseline = add_capture(runs, allocating_steps([MB] * 6))
    run = add_capture(runs, allocating_steps(sizes, **how))
    result = tfarchive("check", run, "--baseline", baseline, "--only", "memory", db=runs.url)
    assert (result.code, said in result.stdout) == (code, True), result.stdout


def test_the_command_and_the_page_show_the_peak_its_holders_and_growth(runs, open_web):
    run = add_capture(runs, allocating_steps([5 * MB, MB, MB, MB, MB], leak=1000))
    printed = tfarchive("profile", run, db=runs.url).stdout
    for said in ("6 MB at the peak", "5 MB wide/MatMul", "holds 1 kB more after each step"):
        assert said in printed
    held = tfarchive("profile", run, "--peaks", "--format", "json", db=runs.url).json
    assert [(row["op_name"], row["bytes"]) for row in held] == [
        ("wide/MatMul", 5_001_000),
        (None, MB),
    ]
    assert "(allocated before" in tfarchive("profile", run, "--peaks", db=runs.url).stdout
    assert tfarchive("profile", run, "--peaks", "--step", "1", db=runs.url).code == 2
    web = open_web(runs.url)
    assert web.get(f"/api/profile?run={run}&peaks=true").json() == held
    assert "(allocated before the capture)" in web.get(f"/runs/{run}/profile").text


def test_a_gpus_memory_is_not_put_down_to_the_cpu_that_asked_for_it(runs):
    host = [marker(0, 0, 50), ("mm:MatMul", 10, 9), Allocator().allocate(12, 1, MB, "mm")]
    kernels = {"Stream #1": [("gemm", 20, 5, {"tf_op": "mm:MatMul"})]}
    run = add_capture(runs, capture({"/host:CPU": {"python": host}, "/device:GPU:0": kernels}))
    assert runs.archive.profile(run, by="type").column("allocated_bytes") == [MB]
    by_device = runs.archive.profile(run, by="device", sort="memory")
    assert by_device.column("allocated_bytes") == [None, None]
    assert "--peaks" in by_device.notices[-1]


def test_what_no_op_allocated_is_no_mismatch_to_verify(runs):
    host = [marker(0, 0, 50), ("mm:MatMul", 10, 9), Allocator("mklcpu").allocate(30, 1, MB)]
    run = add_capture(runs, capture({"/host:CPU": {"python": host}}))
    assert tfarchive("verify", run, db=runs.url).code == 0


def test_an_allocators_name_that_lost_its_first_letter_is_mended(store):
    host = [marker(0, 0, 50), Allocator("\0PU_0_bfc").allocate(30, 1, MB)]
    run = store(capture({"/host:CPU": {"python": host}}))
    assert run.one("allocator", "memory_peaks") == ("GPU_0_bfc",)
