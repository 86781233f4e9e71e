"""The method, on small made-up graphs that each pose one difficulty."""

import pytest

from archive import Archive
from archive.formats.dumps.summaries import Mode
from tests.support.dumps import Dump, vector

NAN, NEG, POS = {"nan": 1}, {"neg_inf": 1}, {"pos_inf": 1}
UNTRACED = ("Placeholder", "Identity", "AssignSubVariableOp", "While", "IsFinite", "ArgMax")


class Function:
    """A graph, given as lines of `name type inputs...`."""

    def __init__(self, dump, text, graph=None, *, traces_arguments=False):
        self.dump, self.graph, self.traced = dump, graph or dump.graph("step"), []
        for name, op_type, *inputs in map(str.split, text.split(";")):
            dump.op(self.graph, name, op_type, [f"{each}:0" for each in inputs], code=name)
            if op_type not in UNTRACED or (traces_arguments and op_type == "Placeholder"):
                self.traced.append(name)

    def trace(self, names=None, **bad):
        for name in self.traced if names is None else names:
            self.dump.trace(self.graph, name, **bad.get(name, {}))

    def call(self, result=None, inputs=(), **bad):
        self.trace(**bad)
        return self.dump.call(self.graph, inputs, **(result or {}))


@pytest.fixture(scope="module")
def shared(make_database):
    with Archive(make_database()) as archive:
        yield archive


@pytest.fixture
def dump(tmp_path):
    return Dump(tmp_path / "run")


@pytest.fixture
def found(shared, request):
    def ingest(dump, baseline=None, columns="verdict op_name step cause", name=request.node.name):
        shared.ingest(dump.write(), name=name)
        rows = shared.nonfinite_origins(name, baseline)
        return [tuple(row[each] for each in columns.split()) for row in rows]

    return ingest


ATTENTION = (
    "x Placeholder; v Placeholder; w ReadVariableOp v; scores MatMul x w; mask Const;"
    "add AddV2 scores mask; soft Softmax add; update AssignSubVariableOp v soft; out Identity soft"
)
MASKED = {"mask": NEG, "add": NEG}
SPOILT = {"w": NAN, "scores": NAN, "mask": NEG, "add": NAN, "soft": NAN}


@pytest.mark.parametrize(
    ("other", "cause", "summary"),
    [
        ("Mul", "computed", "Log gave NaN, as its input was negative."),
        ("Maximum", "argument", "either it was not finite, or Log is not defined for it."),
    ],
)
def test_the_logarithm_of_an_argument_is_not_taken_for_a_bad_batch(
    dump, found, shared, other, cause, summary
):
    step = Function(dump, f"x Placeholder; other {other} x x; log Log x; out Identity log")
    step.call()
    step.call(NAN, log=NAN)
    assert found(dump, name=other) == [("fault", "log", 1, cause)]
    assert shared.findings(other)[0]["summary"].endswith(summary)


def test_an_overflow_on_an_argument_is_not_taken_for_a_bad_batch(dump, found, shared):
    Function(dump, "x Placeholder; exp Exp x; out Identity exp").call(POS, exp=POS)
    assert found(dump, name="overflow") == [("fault", "exp", 0, "argument")]
    assert shared.findings("overflow")[0]["summary"].endswith("or the result was too large.")


def test_a_bad_batch_is_the_earliest_seen_and_explains_the_variables_after_it(dump, found):
    step = Function(dump, ATTENTION)
    step.call(**MASKED)
    step.call(NAN, scores=NAN, mask=NEG, add=NAN | NEG, soft=NAN)
    step.call(NAN, **SPOILT)
    assert found(dump) == [("fault", "scores", 1, "argument"), ("harmless", "mask", 0, "constant")]


def test_an_overflow_that_meets_the_mask_takes_the_blame_alone(dump, found):
    step = Function(dump, ATTENTION)
    step.call(NAN, [dump.execute("Mul"), 99], scores=POS, mask=NEG, add=NAN | NEG, soft=NAN)
    assert found(dump) == [("fault", "scores", 0, "computed"), ("harmless", "mask", 0, "constant")]


def test_without_kinds_the_mask_is_still_not_blamed(dump, found):
    def flagged(*names):
        return {
            name: {"mode": Mode.CURT_HEALTH, "proto": vector([-1, name in names])}
            for name in SPOILT
        }

    step = Function(dump, ATTENTION)
    step.call(**flagged("mask", "add"))
    step.call(NAN, **flagged("scores", "mask", "add", "soft"))
    step.call(NAN, **flagged(*SPOILT))
    assert found(dump, columns="verdict op_name") == [("fault", "scores"), ("harmless", "mask")]


def test_a_mask_that_does_harm_once_is_a_new_fault_of_that_step(tmp_path, found):
    good, bad = Dump(tmp_path / "good"), Dump(tmp_path / "bad")
    Function(good, ATTENTION).call(**MASKED)
    step = Function(bad, ATTENTION)
    for _ in range(40):
        step.call(**MASKED)
    step.call(NAN, soft=NAN, **MASKED)
    found(good, name="masked")
    columns = "verdict op_name step first_step in_baseline baseline_verdict is_new_fault"
    assert found(bad, "masked", columns) == [("fault", "mask", 40, 0, True, "harmless", True)]


def test_another_kind_of_value_at_the_same_op_is_not_in_the_baseline(tmp_path, found):
    good, bad = Dump(tmp_path / "good"), Dump(tmp_path / "bad")
    Function(good, ATTENTION).call(**MASKED)
    Function(bad, ATTENTION).call(mask=NAN, add=NAN)
    found(good, name="minus infinity")
    assert found(bad, "minus infinity", "op_name in_baseline") == [("mask", False)]


def test_an_overflow_behind_a_mask_is_an_origin_of_its_own(dump, found):
    step = Function(dump, "mask Const; exp Exp mask; out Identity exp")
    step.call(POS, mask=NEG, exp=POS)
    assert found(dump) == [("fault", "exp", 0, "computed"), ("harmless", "mask", 0, "constant")]


def test_a_variable_that_goes_bad_is_one_fault_however_it_is_read(dump, found):
    step = Function(dump, "v Placeholder; a ReadVariableOp v; b ReadVariableOp v; t Tanh a")
    step.call()
    step.call(a=POS, b=POS)
    assert found(dump) == [("fault", "a", 1, "variable")]


def test_record_order_does_not_decide(dump, found):
    step = Function(dump, "c Const; root Sqrt c; neg Neg root; out Identity neg")
    step.trace(["neg", "root", "c"], root=NAN, neg=NAN)
    dump.call(step.graph, **NAN)
    assert found(dump) == [("fault", "root", 0, "computed")]


def test_an_op_whose_inputs_record_was_lost_is_not_certain(dump, found):
    step = Function(dump, "c Const; root Sqrt c; neg Neg root; out Identity neg")
    step.call()
    step.trace(["neg"], neg=NAN)
    dump.call(step.graph, **NAN)
    assert found(dump) == [("fault", "neg", 1, "lost")]


def test_a_bodys_argument_never_outranks_a_certain_origin(dump, found):
    graph = dump.graph("step")
    dump.op(graph, "x", "Placeholder")
    body = dump.graph("while_body_8", outer=graph)
    loop = Function(
        dump, "arg Placeholder; neg Neg arg; out Identity neg", body, traces_arguments=True
    )
    step = Function(
        dump, "loop While x; c Const; root Sqrt c; sum AddV2 loop root; out Identity sum", graph
    )
    loop.trace(arg=NAN, neg=NAN)
    step.call(NAN, sum=NAN)
    loop.trace()
    step.call(NAN, root=NAN, sum=NAN)
    assert found(dump) == [("fault", "root", 1, "computed"), ("fault", "arg", 0, "inner_argument")]


@pytest.mark.parametrize(("after", "verdict"), [({}, "harmless"), (NAN, "fault")])
def test_what_a_nested_function_makes_is_judged_outside_it(dump, found, after, verdict):
    graph = dump.graph("step")
    inner = Function(
        dump, "c Const; root Sqrt c; out Identity root", dump.graph("inner", outer=graph)
    )
    step = Function(dump, "pick SelectV2 c StatefulPartitionedCall; out Identity pick", graph)
    inner.trace(root=NAN)
    step.call(after, pick=after)
    assert found(dump) == [(verdict, "root", 0, "computed")]


def test_of_two_nested_functions_only_the_one_that_leaks_is_a_fault(dump, found):
    graph = dump.graph("step")
    for name in ("first", "second"):
        inner = dump.graph(name, outer=graph)
        Function(dump, "c Const; root Sqrt c; out Identity root", inner).trace(root=NAN)
    text = "a Relu StatefulPartitionedCall; b Neg StatefulPartitionedCall_1; out Identity b"
    Function(dump, text, graph).call(NAN, b=NAN)
    assert found(dump, columns="verdict graph") == [("fault", "second"), ("harmless", "first")]


def test_an_eager_tensor_is_followed_into_a_call(dump, found):
    step = Function(dump, "x Placeholder; neg Neg x; out Identity neg")
    step.call(NAN, [dump.execute("Sqrt", [dump.execute("Mul")], **NAN)], neg=NAN)
    assert found(dump, columns="verdict op_name cause") == [("fault", "Sqrt", "computed")]


@pytest.mark.parametrize(("taker", "verdict"), [("Maximum", "harmless"), ("IsNan", "fault")])
def test_looking_at_an_eager_value_does_not_absorb_it(dump, found, taker, verdict):
    dump.execute(taker, [dump.execute("Log", [dump.execute("Mul")], **NEG)])
    assert found(dump, columns="verdict op_name") == [(verdict, "Log")]


@pytest.mark.parametrize("taker", ["Less", "ArgMax"])
@pytest.mark.parametrize(("value", "verdict"), [(NEG, "harmless"), (NAN, "fault")])
def test_an_eager_decision_absorbs_a_mask_but_no_nan(dump, found, taker, value, verdict):
    dump.execute(taker, [dump.execute("Log", [dump.execute("Mul")], **value)])
    assert found(dump, columns="verdict op_name") == [(verdict, "Log")]


@pytest.mark.parametrize(("value", "verdict"), [(NEG, "harmless"), (NAN, "fault")])
def test_a_prediction_from_nan_is_a_fault_and_one_from_a_mask_is_none(dump, found, value, verdict):
    Function(dump, "c Const; log Log c; best ArgMax log; out Identity best").call(log=value)
    assert found(dump, columns="verdict op_name") == [(verdict, "log")]


@pytest.mark.parametrize(("after", "verdict"), [({}, "harmless"), (NAN, "fault"), (None, "fault")])
def test_a_mask_that_a_function_returns_is_judged_by_what_becomes_of_it(
    dump, found, after, verdict
):
    mask = Function(dump, "mask Const; out Identity mask").call(NEG, mask=NEG)
    if after is not None:
        dump.execute("Softmax", [mask], **after)
    assert found(dump, columns="verdict op_name") == [(verdict, "mask")]


def test_a_gradient_is_the_fault_where_its_forward_op_does_no_harm(dump, found):
    step = Function(
        dump,
        "c Const; v Placeholder; Log Log c; safe Maximum Log; out Identity safe;"
        "gradient_tape/Reciprocal Reciprocal c; put AssignSubVariableOp v gradient_tape/Reciprocal",
    )
    step.call(**{"Log": NEG, "gradient_tape/Reciprocal": POS})
    assert found(dump, columns="verdict op_type") == [("fault", "Reciprocal"), ("harmless", "Log")]


@pytest.mark.parametrize(("batch", "verdict"), [({}, "harmless"), (NEG, "fault")])
def test_a_dataset_function_is_judged_by_what_the_iterator_yields(dump, found, batch, verdict):
    graph = dump.graph("Dataset_map_lambda")
    Function(dump, "c Const; log Log c; out Identity log", graph).trace(log=NEG)
    dump.execute("IteratorGetNext", **batch)
    assert found(dump, columns="verdict op_name") == [(verdict, "log")]


def test_a_session_that_fetches_an_op_rarely_does_not_blame_it(dump, found):
    graph = Function(dump, "c Const; root Sqrt c; loss Neg root; report Abs root", dump.root)
    for step in range(6):
        names = ["c", "root", "loss", *(["report"] if step % 3 == 2 else [])]
        graph.trace(names, **(dict.fromkeys(names[1:], NAN) if step >= 4 else {}))
    assert found(dump) == [("fault", "root", 4, "computed")]


def test_a_call_cut_off_blames_what_is_new_and_not_the_mask(dump, found):
    step = Function(
        dump, "mask Const; root Sqrt mask; c Const; log Log c; sum AddV2 log mask; out Identity sum"
    )
    step.call(mask=NEG)
    step.trace(["mask", "c", "log"], mask=NEG, log=NAN)
    assert found(dump, columns="verdict op_name fate") == [
        ("fault", "log", "unfinished"),
        ("harmless", "mask", "absorbed"),
    ]


def test_a_growing_run_is_judged_anew(dump, found):
    step = Function(dump, ATTENTION)
    step.call(**MASKED)
    assert found(dump) == [("harmless", "mask", 0, "constant")]
    step.call(NAN, soft=NAN, **MASKED)
    assert found(dump) == [("fault", "mask", 1, "constant")]
