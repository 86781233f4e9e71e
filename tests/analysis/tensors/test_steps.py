"""Steps where no call marks them, and the user's own frame."""

import numpy as np
import pytest

from archive.analysis.tensors.steps.eager_loop import Head, find_loop
from archive.formats.dumps.summaries import Mode
from archive.formats.source_paths import user_paths
from tests.support.dumps import Dump, health
from tests.support.queries import column_of, rows_of


def trace_steps(archive, dump):
    archive.ingest(dump.write())
    return column_of(archive, "SELECT step FROM tensor_health WHERE kind = 'graph' ORDER BY seq")


def test_the_traces_of_a_call_that_raised_take_the_next_step(archive, tmp_path):
    dump = Dump(tmp_path)
    outer = dump.graph("step")
    body = dump.graph("while_body_7", outer=outer)
    for is_finished in (True, True, False):
        dump.trace(outer, "before")
        dump.trace(body, "inside")
        dump.trace(body, "inside")
        if is_finished:
            dump.trace(outer, "after")
            dump.call(outer)

    assert trace_steps(archive, dump) == [0] * 4 + [1] * 4 + [2] * 3


def test_a_nested_trace_between_two_unrecorded_calls_has_no_step(archive, tmp_path):
    dump = Dump(tmp_path)
    outer = dump.graph("step")
    body = dump.graph("while_body_7", outer=outer)
    for step in range(3):
        dump.trace(body, "inside")
        dump.trace(outer, "after")
        if step == 0:
            dump.call(outer)

    assert trace_steps(archive, dump) == [0, 0, 1, 1, None, 2]


def test_without_stacks_of_ops_the_graphs_called_from_one_line_are_one_function(archive, tmp_path):
    dump = Dump(tmp_path)
    full, partial, validation = (dump.graph("step") for _ in range(3))
    for graph in (full, full, partial):
        dump.call(graph)
    dump.execute("__inference_step_9", code="evaluate()", graph=validation)

    archive.ingest(dump.write())

    assert column_of(archive, "SELECT step FROM executions ORDER BY seq") == [0, 1, 2, 0]


def test_steps_counted_from_a_full_ring_are_listed_with_a_warning(archive, tmp_path):
    dump = Dump(tmp_path)
    for _ in range(1000):
        dump.execute("Log")

    archive.ingest(dump.write())

    for listing in (archive.tensors, archive.executions):
        [notice] = listing("latest", limit=1).notices
        assert "steps count from the first that was kept" in notice


def test_under_a_session_only_ops_outside_loops_are_counted(archive, tmp_path):
    dump = Dump(tmp_path)
    dump.op(dump.root, "while/Enter", "Enter")
    for _ in range(2):
        for name in ("while/mul", "while/mul", "gradients/while/mul_grad/Mul", "loss"):
            dump.trace(dump.root, name)

    assert trace_steps(archive, dump) == [None, None, None, 0, None, None, None, 1]


@pytest.mark.parametrize("batch_size", [3, None])
def test_an_eager_step_is_one_round_of_weight_updates(archive, tmp_path, batch_size):
    dump = Dump(tmp_path)
    variables = [dump.execute("VarHandleOp") for _ in range(2)]
    for _ in range(3):
        for variable in variables:
            dump.execute("MatMul", [variable])
        dump.execute("Mean")
        for variable in variables:
            dump.execute("AssignSubVariableOp", [variable])
    dump.execute("ArgMax")

    archive.ingest(dump.write(), batch_size=batch_size)

    steps = [None] * 2 + [0] * 5 + [1] * 5 + [2] * 5 + [None]
    assert column_of(archive, "SELECT step FROM executions ORDER BY seq") == steps
    assert column_of(archive, "SELECT step FROM tensors ORDER BY seq") == steps
    assert rows_of(archive, "SELECT min(first_step), max(last_step) FROM outputs") == [(0, 2)]


@pytest.mark.parametrize(
    ("sequence", "steps"),
    [
        ("sabFcabFcabFc", "-000011112222"),  # F is a function call
        ("sabcabcLabcabc", "-0001111222333"),  # L logs now and then
        ("aabaabaabaab", "000111222333"),  # an inner loop opens the step
        ("abcdef", "------"),
    ],
)
def test_without_updates_a_step_is_a_call_or_a_turn_of_the_loop(sequence, steps):
    op_ids = list(map(ord, sequence))
    op_types = {ord(op): "__inference_f_1" if op == "F" else op for op in sequence}
    loop = find_loop(Head(op_ids, [None] * len(op_ids), op_types))
    found = loop.steps(np.array(op_ids), 0)[0] if loop else [-1] * len(op_ids)

    assert "".join("-" if step < 0 else str(step) for step in found) == steps


@pytest.mark.parametrize(
    ("own", "libraries"),
    [
        (
            ["/home/a/train.py", "/tmp/ipykernel_1/2.py", "/home/a/lib/model.py"],
            [
                "/usr/lib/python3/dist-packages/tensorflow/python/eager/execute.py",
                "/opt/env/lib/python3.11/site-packages/transformers/trainer.py",
                "/usr/lib/python3.11/threading.py",
                "/tmp/__autograph_generated_file_x.py",
                "/home/a/<frozen runpy>",
                "/opt/env/bin/pytest",
            ],
        ),
        (
            ["C:\\work\\train.py", "C:\\work\\lib\\model.py"],
            ["C:\\Python311\\Lib\\site-packages\\keras\\src\\x.py", "C:\\Python311\\Lib\\runpy.py"],
        ),
        (
            ["/home/a/tensorflow/python/mnist.py", "/home/a/python/lib/m.py", "/a/keras/src/t.py"],
            ["/env/site-packages/tensorflow/python/ops/math_ops.py"],
        ),
        (["/src/train.py"], ["/src/env/tensorflow/python/ops.py", "/src/env/wrapt/wrappers.py"]),
        (
            ["/env/site-packages/trainer/task.py"],
            ["/env/site-packages/tensorflow/python/ops.py", "/env/site-packages/absl/app.py"],
        ),
    ],
)
def test_the_users_files_are_told_from_libraries(own, libraries):
    assert user_paths([*own, *libraries]) == set(own)


def test_an_output_has_the_size_of_its_first_tensor_however_many_come_with_it(archive, tmp_path):
    dump = Dump(tmp_path)
    for parts in (2, 3, 4):
        fields = {
            "op_type": b"Split",
            "num_outputs": parts,
            "output_tensor_device_ids": [1] * parts,
            "tensor_debug_mode": Mode.FULL_HEALTH,
            "tensor_protos": [health(size=12 // parts)] * parts,
        }
        dump.add("execution", execution=fields)

    archive.ingest(dump.write())

    sizes = archive.sql("SELECT element_count FROM outputs ORDER BY slot").column("element_count")
    assert sizes == [6, 6, 4, 3]
