import ml_dtypes
import numpy as np
import pytest

from archive.errors import UsageError
from archive.formats.dumps.summaries import Mode
from archive.formats.tensors.dtypes import DTYPES
from tests.support.dumps import Dump

CODES = {dtype.name: code for code, dtype in DTYPES.items()}


def ingest_values(archive, folder, arrays, **options):
    """A run of one step, in which the op v<n> makes the n-th array."""
    dump = Dump(folder)
    graph = dump.graph("f")
    for number, array in enumerate(arrays):
        dump.op(graph, f"v{number}", "Exp")
        proto = {
            "dtype": CODES[array.dtype.name],
            "tensor_shape": {"dim": [{"size": size} for size in array.shape]},
            "tensor_content": array.tobytes(),
        }
        dump.trace(graph, f"v{number}", mode=Mode.FULL_TENSOR, proto=proto)
    archive.ingest(dump.write(), **options)


def ingest_steps(archive, folder, steps):
    """Each step lists its traces, as an op and its zeros. The graph is a > Identity > b > c."""
    dump = Dump(folder)
    graph = dump.graph("f")
    dump.op(graph, "a", "Const")
    dump.op(graph, "Identity", "Identity", ["a:0"])
    dump.op(graph, "b", "Relu", ["Identity:0"])
    dump.op(graph, "c", "Tanh", ["b:0"])
    for traces in steps:
        for name, zeros in traces:
            dump.trace(graph, name, zero=zeros)
        dump.call(graph)
    archive.ingest(dump.write())


def summary(rows):
    return [(row["step"], row["op_name"], row["difference"], row["inputs_agree"]) for row in rows]


def test_the_first_divergence_by_value_is_the_changed_constant(revisions):
    first, second = revisions.compare_tensors("values", "values_scaled")[:2]
    assert (first["rank"], first["step"], first["op_name"]) == (1, 0, "mul/y")
    assert (first["evidence"], first["inputs_agree"]) == ("values", True)
    assert first["max_rel_error"] == pytest.approx(0.001, rel=1e-3)
    assert (second["op_name"], second["inputs_agree"]) == ("mul", False)
    assert not revisions.compare_tensors("values", "values_scaled", rtol=0.01, atol=0.001)


def test_eager_inputs_are_followed_by_tensor_id(revisions):
    first, second = revisions.compare_tensors("eager", "eager_scaled")[:2]
    assert (first["op_name"], first["step"]) == ("Mul", 0)
    assert "float(scale)" in first["code"]
    assert (second["op_name"], second["inputs_agree"]) == ("MatMul", False)


def test_a_cause_outranks_its_effect_whichever_was_recorded_first(archive, tmp_path):
    quiet = [("c", 0), ("b", 0), ("a", 0)]
    ingest_steps(archive, tmp_path / "old", [quiet, quiet])
    ingest_steps(archive, tmp_path / "new", [quiet, [("c", 2), ("b", 1), ("a", 0)], quiet])
    rows = archive.compare_tensors("old", "new")
    assert summary(rows) == [
        (1, "b", "1 zero instead of 0", True),
        (1, "c", "2 zero instead of 0", False),
    ]
    assert "in steps 0 to 1" in rows.notices[0]
    assert "4 of new" in rows.notices[1]


def test_the_tensors_of_a_loop_are_paired_turn_by_turn(archive, tmp_path):
    ingest_steps(archive, tmp_path / "old", [[("b", 1), ("b", 2), ("c", 1), ("c", 2)]])
    ingest_steps(archive, tmp_path / "new", [[("b", 1), ("b", 2), ("b", 3), ("c", 1), ("c", 3)]])
    assert [row["difference"] for row in archive.compare_tensors("old", "new")] == [
        "made 3 times in the step instead of 2",
        "3 zero instead of 2",
    ]


def test_different_modes_are_compared_by_what_both_record(samples):
    for other, evidence in (("mode_curt_health", "finiteness"), ("mode_shape", "shapes")):
        rows = samples.sql(
            f"SELECT * FROM compare_tensors('mode_full_tensor', '{other}', all_outputs => true)"
        )
        assert {(row["evidence"], row["difference"]) for row in rows} == {(evidence, None)}


def test_equal_counts_are_not_called_equal_values(revisions):
    [conclusion] = revisions.compare("blocks_3", "values", "tensors").conclusions
    assert "does not prove equal values" in conclusion.text


def test_a_difference_behind_an_inserted_layer_is_put_down_to_it(samples):
    [conclusion] = samples.compare("train_healthy", "train_shifted", "tensors").conclusions
    assert "depends on add, an op that the baseline lacks" in conclusion.text


def test_only_the_steps_that_a_ring_kept_are_compared(samples):
    rows = samples.sql(
        "SELECT kind FROM compare_tensors('train_broken', 'ring_overflow', all_outputs => true)"
    )
    assert set(rows.column("kind")) == {"eager"}


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        (("mode_shape", "mode_no_tensor"), "mode_no_tensor was recorded in NO_TENSOR mode"),
        (("rm_fast", "train_healthy"), "rm_fast recorded no tensors"),
        (("train_healthy", "mirrored"), "no matched op has comparable tensors"),
    ],
)
def test_nothing_compared_is_not_no_difference(samples, pair, reason):
    report = samples.compare(*pair, "tensors")
    assert report.tensors.compared == 0
    assert report.conclusions[0].text.startswith(f"Nothing was compared: {reason}")


def test_a_pruned_run_keeps_its_matches_and_says_that_its_tensors_are_gone(archive, tmp_path):
    ingest_steps(archive, tmp_path / "old", [[("b", 1)]])
    ingest_steps(archive, tmp_path / "new", [[("b", 2)]])
    archive.prune("old")
    report = archive.compare("old", "new")
    assert report.ops.matched == 5
    assert report.tensors.notes == ("Nothing was compared: the tensors of old were pruned.",)


def test_sql_decodes_every_element_as_numpy_does(archive, tmp_path):
    names = [
        *("float16", "float32", "float64", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, "complex64"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    ]
    edges = b"\0" * 8 + b"\1" + b"\0" * 7 + b"\xff" * 8 + b"\0" * 6 + b"\xf0\x7f"
    noise = edges + np.random.default_rng(0).bytes(480)
    arrays = [np.frombuffer(noise, dtype).reshape(2, -1) for dtype in names]
    ingest_values(archive, tmp_path / "run", arrays)
    for number, array in enumerate(arrays):
        rows = archive.sql(
            f"WITH one AS MATERIALIZED (SELECT * FROM tensor_health WHERE op_name = 'v{number}')"
            " SELECT e.* FROM one, tensor_elements(run, value_digest) AS e ORDER BY position"
        )
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(rows.column("value"), array.real.astype(float).ravel())
            if array.dtype.kind == "c":
                np.testing.assert_array_equal(rows.column("imaginary"), array.imag.ravel())
        assert rows.column("indexes") == list(map(list, np.ndindex(array.shape)))


def test_errors_are_right_at_the_edges_of_the_number_line(archive, tmp_path):
    cases = [
        ([np.nan, np.inf, 0.0, 1.0], [np.nan, np.inf, -0.0, 1 + 1e-9], None),
        ([1.7e308], [-1.7e308], (np.inf, np.inf, 1)),
        ([5e-324, 2.0], [1e300, 2.0], (1e300, np.inf, 1)),
        ([np.inf, 1.0], [-np.inf, np.nan], (np.inf, np.inf, 2)),
        ([0.0, 4.0], [5e-324, 5.0], (1.0, np.inf, 1)),
        ([2**60], [2**60 + 1], (0, 0, 1)),
    ]
    ingest_values(archive, tmp_path / "old", [np.array(old) for old, _, _ in cases])
    ingest_values(archive, tmp_path / "new", [np.array(new) for _, new, _ in cases])
    found = {
        row["op_name"]: (row["max_abs_error"], row["max_rel_error"], row["differing_elements"])
        for row in archive.compare_tensors("old", "new")
    }
    assert found == {f"v{n}": errors for n, (*_, errors) in enumerate(cases) if errors}


def test_values_that_were_left_out_are_judged_by_their_statistics(archive, tmp_path):
    values = np.arange(100, dtype="float32")
    ingest_values(archive, tmp_path / "old", [values, values], max_value_bytes=16)
    ingest_values(archive, tmp_path / "new", [values[::-1], values * 2], max_value_bytes=16)
    rows = archive.compare_tensors("old", "new")
    assert [(row["op_name"], row["evidence"]) for row in rows] == [("v1", "statistics")]
    assert "maximum moved by 99" in rows[0]["difference"]
    assert "not identical" in rows.notices[-1]
    assert archive.compare_tensors("old", "new", rtol=0, atol=0).column("op_name") == ["v0", "v1"]


@pytest.mark.parametrize("rtol", [-1, float("nan")])
def test_a_senseless_tolerance_is_refused(revisions, rtol):
    with pytest.raises(UsageError, match="tolerance"):
        revisions.compare_tensors("values", "values_scaled", rtol=rtol)


def test_the_order_in_which_a_pipelines_threads_ran_is_no_difference(archive, tmp_path):
    for name, order in (("old", [1, 2]), ("new", [2, 1])):
        dump = Dump(tmp_path / name)
        graph = dump.graph("Dataset_map_grab_batch")
        dump.op(graph, "GatherV2", "GatherV2")
        for negatives in order:
            dump.trace(graph, "GatherV2", negative=negatives)
        for negatives in sorted(order):
            dump.execute("IteratorGetNext", negative=negatives)
        archive.ingest(dump.write())
    tensors = archive.compare("old", "new").tensors
    assert (tensors.compared, len(tensors.rows)) == (2, 0)


def test_an_eager_op_that_differs_is_not_said_to_be_added(archive, tmp_path):
    for name, zeros in (("old", 0), ("new", 1)):
        dump = Dump(tmp_path / name)
        dump.execute("AddV2", zero=zeros)
        archive.ingest(dump.write())
    [conclusion] = archive.compare("old", "new", ["tensors"]).conclusions
    assert conclusion.text.endswith("1 zero instead of 0. Not all of its inputs were recorded.")
