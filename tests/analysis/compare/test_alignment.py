import re

import pytest

from tests.support.dumps import Dump


def matches(archive, baseline, run, kind=None):
    """Each matched name of the baseline, with all its names in the run."""
    found = {}
    for row in archive.align_ops(baseline, run):
        if row["matched_by"] and kind in (None, row["kind"]):
            found.setdefault(row["baseline_op_name"], set()).add(row["op_name"])
    return found


def unmatched(archive, baseline, run):
    rows = [row for row in archive.align_ops(baseline, run) if not row["matched_by"]]
    removed = [row["baseline_op_name"] for row in rows if row["op_id"] is None]
    return removed, [row["op_name"] for row in rows if row["op_id"] is not None]


def test_an_inserted_layer_and_its_gradients_are_the_only_additions(samples):
    pairs = matches(samples, "train_healthy", "train_shifted")
    assert pairs["add"] == {"add_1"}
    assert pairs["dense_1/MatMul"] == {"dense_2/MatMul"}
    # The gradient of the weights, and not the new one of the layer's input.
    assert pairs["gradient_tape/dense/MatMul/MatMul"] == {"gradient_tape/dense_1/MatMul/MatMul_1"}
    removed, added = unmatched(samples, "train_healthy", "train_shifted")
    assert removed == []
    assert [name.removeprefix("gradient_tape/") for name in added] == [
        *("dense/MatMul/ReadVariableOp/resource", "dense/MatMul/ReadVariableOp", "dense/MatMul"),
        *("Softmax", "Const", "MatMul", "add"),
        *("dense_1/MatMul/MatMul", "MatMul/MatMul", "mul_5", "Sum_2/reduction_indices", "Sum_2"),
        *("sub_2", "mul_6", "dense/MatMul/MatMul", "mul_1/x", "mul_1", "AssignSubVariableOp"),
    ]


@pytest.mark.parametrize(
    "pair",
    [("train_healthy", "train_shifted"), ("rm_fast", "rm_slow"), ("mode_shape", "mode_no_tensor")],
)
def test_keys_outlast_renumbering_new_shapes_and_another_mode(samples, pair):
    rows = [row for row in samples.align_ops(*pair) if row["baseline_op_id"] is not None]
    assert rows
    assert [row["op_key"] for row in rows] == [row["baseline_op_key"] for row in rows]


def test_every_op_has_a_key_of_its_own(samples):
    [row] = samples.sql(
        "SELECT count(*) AS ops, count(DISTINCT (run_id, op_key)) FILTER (WHERE op_key IS NOT NULL)"
        " AS keys, count(DISTINCT kind) AS kinds FROM ops"
    )
    assert (row["keys"], row["kinds"]) == (row["ops"], 4)


@pytest.mark.parametrize(
    ("run", "layers"),
    [
        ("layers_16_32_8", {"dense": "dense", "dense_1": "dense_2", "dense_2": "dense_3"}),
        ("layers_32_16_8_batch", {"dense": "dense_1", "dense_1": "dense_2", "dense_2": "dense_3"}),
    ],
)
def test_keras_layers_are_followed_when_their_names_pass_to_others(revisions, run, layers):
    pairs = matches(revisions, "layers_16_8", run)
    of_layers = {name: found for name, found in pairs.items() if "/dense" in name}
    assert len(of_layers) > 25
    for name, found in of_layers.items():
        layer = re.search(r"dense(_\d)?", name)[0]
        assert {re.search(r"dense(_\d)?", each)[0] for each in found} == {layers[layer]}, name
    assert pairs["adam/AssignSubVariableOp_2"] == {"adam/AssignSubVariableOp_4"}
    assert unmatched(revisions, "layers_16_8", run)[0] == []


def test_removing_a_layer_gives_the_pairs_that_inserting_it_does(revisions):
    forth = revisions.align_ops("layers_16_8", "layers_16_32_8")
    back = revisions.align_ops("layers_16_32_8", "layers_16_8")
    assert {(row["baseline_op_id"], row["op_id"]) for row in forth} == {
        (row["op_id"], row["baseline_op_id"]) for row in back
    }


@pytest.mark.parametrize(
    "pair",
    [
        ("layers_16_8", "layers_16_32_8"),
        ("blocks_3", "blocks_5"),
        ("session_16_8", "session_16_32_8"),
    ],
)
def test_a_key_does_not_pass_to_an_inserted_layer(revisions, pair):
    rows = revisions.align_ops(*pair)
    owners = {row["baseline_op_key"]: row["baseline_op_id"] for row in rows}
    shared = [row for row in rows if row["op_key"] and row["op_key"] in owners]
    assert len(shared) > len(rows) / 3
    assert all(owners[row["op_key"]] == row["baseline_op_id"] for row in shared)


def test_a_deeper_loop_adds_blocks_at_its_end(revisions):
    pairs = matches(revisions, "blocks_3", "blocks_5")
    assert [pairs[name] for name in ("Tanh", "Tanh_2", "MatMul_3")] == [
        {"Tanh"},
        {"Tanh_2"},
        {"MatMul_5"},
    ]
    removed, added = unmatched(revisions, "blocks_3", "blocks_5")
    assert (removed, len(added)) == ([], 24)


def test_edited_lines_of_a_moved_script_keep_their_ops(revisions):
    assert unmatched(revisions, "blocks_3", "blocks_edited") == (
        [],
        ["Abs", "gradient_tape/Abs/Sign", "gradient_tape/Abs/mul"],
    )
    pairs = matches(revisions, "blocks_3", "blocks_edited", "graph")
    assert all(found == {name} for name, found in pairs.items())


def test_eager_ops_are_matched_across_edited_lines(revisions):
    rows = revisions.sql(
        "SELECT a.op_name, a.matched_by FROM align_ops('eager', 'eager_edited') AS a"
        " JOIN op_details AS d ON d.run = 'eager_edited' AND d.op_id = a.op_id"
        " WHERE d.code ~ 'softmax|RATE' ORDER BY d.position"
    )
    assert rows.tuples == [
        ("Abs", None),
        *((name, "edited") for name in ("Softmax", "Mul", "Mul", "AssignSubVariableOp")),
    ]


@pytest.mark.parametrize("run", ["session_16_32_8", "session_16_32_8_bare"])
def test_run_metadata_is_matched_with_and_without_graphs(revisions, run):
    pairs = matches(revisions, "session_16_8", run)
    assert [pairs[f"MatMul{n}"] for n in ("", "_1", "_2")] == [
        {"MatMul"},
        {"MatMul_2"},
        {"MatMul_3"},
    ]
    assert pairs["gradients/Tanh_1_grad/TanhGrad"] == {"gradients/Tanh_2_grad/TanhGrad"}
    assert unmatched(revisions, "session_16_8", run)[0] == []


def test_loops_and_their_gradients_are_matched_across_tensorflow_versions(samples):
    assert unmatched(samples, "tf24_loop_gradient", "loop_gradient")[0] == []


def test_the_training_graph_is_not_matched_with_a_validation_graph_or_an_idle_trace(samples):
    rows = samples.align_ops("tf24_keras_fit", "keras_fit")
    graphs = {(row["baseline_graph"], row["graph"]) for row in rows if row["matched_by"]}
    assert {old for old, new in graphs if new == "one_step_on_data"} == {"train_function #2"}


@pytest.mark.parametrize(
    "pair",
    [("train_healthy", "mirrored"), ("train_healthy", "keras_fit"), ("rm_fast", "rm_session")],
)
def test_unrelated_programs_share_no_op(samples, pair):
    assert matches(samples, *pair) == {}


def test_retraces_are_told_apart_by_their_sizes(archive, tmp_path):
    for name, sizes in (("before", [4, 8]), ("after", [8, 2, 4])):
        dump = Dump(tmp_path / name)
        for size in sizes:
            graph = dump.graph("f")
            dump.op(graph, "Exp", "Exp")
            dump.trace(graph, "Exp", size=size)
            dump.call(graph)
        archive.ingest(dump.write())
    rows = [row for row in archive.align_ops("before", "after") if row["kind"] == "graph"]
    assert [(row["baseline_graph"], row["graph"]) for row in rows] == [
        ("f #2", "f"),
        (None, "f #2"),
        ("f", "f #3"),
    ]


def test_a_growing_run_is_keyed_again_only_when_it_has_new_ops(archive, tmp_path):
    def state():
        [row] = archive.sql(
            "SELECT xmin::text AS written, (SELECT count(op_key) FROM ops) AS keys"
            " FROM graph_signatures WHERE kind = 'graph'"
        )
        return row["written"], row["keys"]

    dump = Dump(tmp_path / "live")
    graph = dump.graph("f")
    states = []
    for new_op in ("Exp", None, "Log"):
        if new_op:
            dump.op(graph, new_op, new_op)
        dump.trace(graph, "Exp")
        dump.call(graph)
        dump._location("Log")  # The script's text does not change while it runs.
        archive.ingest(dump.write())
        states.append(state())
    assert states[0] == states[1]
    assert [keys for _, keys in states] == [2, 2, 3]
