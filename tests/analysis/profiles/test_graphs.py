from archive.formats.protobuf.messages import AttrValue, RunMetadata
from tests.support.profiles import CPU, GPU, row, step_stats


def test_a_graph_on_every_step_is_stored_once_whatever_its_librarys_order(store):
    body = [{"name": "y", "op": "Neg", "input": ["x:output:1"]}]
    functions = [{"signature": {"name": name}, "node_def": body} for name in "fg"]
    graphs = [
        {"node": [{"name": "a", "op": "f"}], "library": {"function": library}}
        for library in (functions, functions[::-1])
    ]
    run = store(*(RunMetadata(partition_graphs=[graph]) for graph in graphs))
    assert run.one("count(*), count(DISTINCT graph_id)", "profile_graphs") == (2, 1)
    assert run.one("count(*)", "graph_nodes") == (3,)
    assert run.rows("function, node_count", "graph_functions", "ORDER BY 1") == [("f", 1), ("g", 1)]
    edge = run.one("input_name, input_output, input_slot", "graph_edges", "AND function = 'f'")
    assert edge == ("x", "output", 1)


def test_attributes_are_readable_and_lose_nothing(store):
    large = {"dtype": 1, "tensor_shape": {"dim": [{"size": 1 << 50}]}, "float_val": [1]}
    attributes = {
        "a": {"type": 19},
        "b": {"list": {"i": [1, 2]}},
        "c": {"s": b"\0\xff"},
        "d": {"f": float("nan")},
        "e": {"tensor": {"dtype": 1, "float_val": [0.5]}},
        "f": {"tensor": large},
        "g": {"tensor": {"dtype": 1, "tensor_content": b"x"}},
    }
    run = store(RunMetadata(partition_graphs=[{"node": [{"op": "Const", "attr": attributes}]}]))
    stored = run.rows("kind, value, encoded", "graph_attributes", "ORDER BY attribute")
    assert [(kind, value, encoded is None) for kind, value, encoded in stored] == [
        ("type", "float16", True),
        ("list(int)", "[1, 2]", True),
        ("string", r"\x00\xff", False),
        ("float", "nan", True),
        ("tensor", "float32[] 0.5", False),
        ("tensor", f"float32[{1 << 50}]", False),
        ("tensor", "float32[]", False),
    ]
    assert AttrValue.FromString(stored[5][2]) == AttrValue(tensor=large)


def test_an_ops_inputs_lead_through_a_transfer_to_the_producer(store):
    channel = {"tensor_name": {"s": b"edge_1"}}
    send = {"name": "t/_0", "op": "_Send", "input": ["split:2"], "attr": channel}
    receive = {"name": "t/_1", "op": "_Recv", "attr": channel}
    graphs = [
        {"node": [{"name": "split", "op": "Split"}, send]},
        {"node": [receive, {"name": "neg", "op": "Neg", "input": ["t/_1"]}]},
    ]
    lanes = (CPU, row("split", label="")), (GPU, row("neg", 5, label=""))
    run = store(step_stats(*lanes, partition_graphs=graphs))
    (split, split_type), (neg, _) = run.rows("op_id, op_type", "ops", "ORDER BY position")
    assert split_type == "Split"
    assert run.one("op_id, input_op_id, input_slot", "op_inputs") == (neg, split, 2)


def test_a_cost_graph_is_stored_once_with_each_steps_costs(store):
    def costing(micros):
        output = {"size": 4, "alias_input_port": -1, "dtype": 1}
        edges = {"input_info": [{"preceding_node": 7, "preceding_port": 1}], "control_input": [7]}
        nodes = [
            {"name": "a", "id": 7, "output_info": [output]},
            {"name": "b", "id": 9, "compute_cost": micros, **edges},
        ]
        return RunMetadata(cost_graph={"node": nodes, "cost": [{"cost": 2, "dimension": "flops"}]})

    run = store(costing(10), costing(12))
    assert run.one("count(*)", "cost_nodes") == (2,)
    costs = run.rows("step, max_compute_us", "node_costs", "AND node_name = 'b' ORDER BY 1")
    assert costs == [(0, 10), (1, 12)]
    edges = run.rows(
        "input_cost_node_id, input_slot", "cost_edges", "AND step = 1 ORDER BY position"
    )
    assert edges == [(7, 1), (7, None)]
    assert run.one("size_bytes, aliased_input", "cost_outputs", "AND step = 1") == (4, None)
    assert run.one("dimension, cost", "cost_totals", "AND step = 1") == ("flops", 2)
