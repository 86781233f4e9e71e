from collections import defaultdict

import pytest

from archive.analysis.tensors import heat_maps
from archive.analysis.tensors.descriptions import State, tensor_name
from tests.support.dumps import Dump

CLEAN_OR_UNKNOWN = {State.FINITE, State.UNCHECKED, State.ABSENT, State.UNREAD}


def states(heat_map):
    return {
        (output["op_name"], step): cell.state
        for output, cells in zip(heat_map.outputs, heat_map.cells, strict=True)
        for step, cell in zip(heat_map.steps, cells, strict=True)
    }


@pytest.mark.parametrize(
    "run",
    ["train_broken", "control_flow", "ring_overflow", "mode_no_tensor", "mode_curt_health"],
)
def test_every_cell_agrees_with_the_tensors_behind_it(samples, run):
    verdicts = defaultdict(list)
    for tensor in samples.tensors(run):
        verdicts[tensor["output_id"], tensor["step"]].append(tensor["is_nonfinite"])
    found = samples.heat_map(run, only_nonfinite=False, steps=1000, limit=1000)
    for output, cells in zip(found.outputs, found.cells, strict=True):
        for step, cell in zip(found.steps, cells, strict=True):
            behind = verdicts.pop((output["output_id"], step), [])
            assert (cell.tensors, cell.nonfinite_tensors) == (len(behind), behind.count(True))
            assert (cell.state is State.FINITE) == (set(behind) == {False})
            assert (cell.state is State.ABSENT) == (not behind)
            assert (cell.state not in CLEAN_OR_UNKNOWN) == (True in behind)
    assert not verdicts


def test_rows_come_in_the_order_in_which_inf_and_nan_reached_them(samples):
    found = samples.heat_map("train_broken")
    assert found.outputs.column("op_name")[:4] == ["mask", "add", "Log", "mul"]
    log = [states(found)["Log", step] for step in (7, 8, 9)]
    assert log == [State.FINITE, State.NEG_INF, State.NAN]
    assert [onset.first_step for onset in found.onsets] == [0, 8, 9]
    assert found.onsets[1].op_id == found.outputs[2]["op_id"]


def test_a_later_function_follows_the_fault_although_its_steps_start_again(samples):
    fault = samples.why("keras_fault").faults[0]
    outputs = samples.heat_map("keras_fault", limit=1000).outputs
    assert 0 in outputs.column("first_nonfinite_step")
    assert (outputs[0]["op_id"], outputs[0]["first_nonfinite_step"]) == (fault.op_id, 3)


def test_a_map_opens_at_its_focus_and_pages_without_loss(samples):
    whole = samples.heat_map("train_broken").outputs
    found = samples.heat_map(
        "train_broken", focus_op_id=whole[20]["op_id"], focus_step=12, steps=6, limit=10
    )
    assert found.steps == [10, 11, 12, 13, 14, 15]
    assert (found.offset, found.outputs.hidden) == (16, len(whole) - 26)
    assert found.outputs.column("output_id") == whole.column("output_id")[16:26]


def test_what_the_budget_did_not_reach_is_never_shown_as_clean(archive, tmp_path, monkeypatch):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("f")
    dump.op(graph, "x", "Add")
    for repeats in (1, 30, 1, *[1] * 27):
        for repeat in range(repeats):
            dump.trace(graph, "x", nan=repeat == 29)
        dump.call(graph)
    archive.ingest(dump.write())
    monkeypatch.setattr(heat_maps, "TENSOR_BUDGET", 10)
    found = states(archive.heat_map("run", first_step=0))
    assert (found["x", 0], found["x", 2]) == (State.FINITE, State.UNREAD)
    assert found["x", 1] in (
        State.UNREAD,
        State.NAN,
    )  # Any ten of its tensors may be the ones read.
    assert archive.neighbourhood("run", output_id=_output(archive, "x"), step=1).tensor["nan_count"]


def _output(archive, op):
    return archive.tensors("run", op=op)[0]["output_id"]


def described(neighbours):
    return [
        (each.op_name, each.tensor["is_nonfinite"] if each.tensor else each.why_no_tensor)
        for each in neighbours
    ]


def test_a_tensor_comes_with_its_inputs_consumers_stack_and_nearby_steps(samples):
    (log,) = samples.tensors("train_broken", op="Log", step=8)
    found = samples.neighbourhood("train_broken", output_id=log["output_id"], step=8)
    assert found.tensor == log
    assert [(tensor_name(each.tensor), each.tensor["zero_count"]) for each in found.inputs] == [
        ("Softmax_1:0", 1)
    ]
    assert ("mul", True) in described(found.consumers)
    assert 38 in found.stack.column("line")
    assert found.nearby_steps.column("is_nonfinite") == [False] * 4 + [True] * 5


def test_in_a_loop_each_repeat_has_the_inputs_of_its_own_iteration(archive, tmp_path):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("f")
    dump.op(graph, "once", "Const")
    dump.op(graph, "a", "Neg")
    dump.op(graph, "b", "AddN", inputs=["a:0", "once:0", "untraced:0"])
    dump.trace(graph, "once")
    for iteration in range(3):
        dump.trace(graph, "b", nan=iteration == 1)  # Recorded before its input, as in parallel.
        dump.trace(graph, "a", nan=iteration == 1)
    dump.call(graph)
    archive.ingest(dump.write())
    found = archive.neighbourhood("run", output_id=_output(archive, "b"), step=0)
    assert (found.repeat_number, found.repeats) == (2, 3)
    assert described(found.inputs) == [
        ("a", True),
        ("once", "its repeats cannot be paired"),
        ("untraced", "not recorded"),
    ]
    later = archive.neighbourhood("run", op_id=found.output["op_id"], step=0, seq=found.next_seq)
    assert described(later.inputs)[0] == ("a", False)


def test_eager_ops_are_linked_by_their_tensor_ids(archive, tmp_path):
    dump = Dump(tmp_path / "run")
    zero = dump.execute("Sub", zero=4)
    dump.execute("Exp", nan=1)
    dump.execute("Mul", [dump.execute("RealDiv", [zero, 999], nan=4)], nan=4)
    archive.ingest(dump.write())
    (tensor,) = archive.tensors("run", op="RealDiv")
    found = archive.neighbourhood("run", output_id=tensor["output_id"], step=tensor["step"])
    assert described(found.inputs) == [("Sub", False), ("input 1", "no producer found")]
    assert described(found.consumers) == [("Mul", True)]
