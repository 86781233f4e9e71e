"""A function's first call, seen before it has returned."""

from tests.support.dumps import Dump


def first_call(folder, op_type, **counts):
    dump = Dump(folder)
    graph = dump.graph("step")
    dump.op(graph, "source", op_type)
    dump.op(graph, "Softmax", "Softmax", inputs=["source:0"])
    dump.op(graph, "Identity", "Identity", inputs=["Softmax:0"])
    dump.trace(graph, "source", **counts)
    return dump.write()


def test_a_mask_whose_softmax_is_yet_to_run_is_no_fault_and_the_run_unknown(archive, tmp_path):
    archive.ingest(first_call(tmp_path / "run", "Const", neg_inf=1))
    diagnosis = archive.why("run")

    assert (diagnosis.verdict, len(diagnosis.faults)) == ("unknown", 0)


def test_a_nan_in_mid_call_is_a_fault_that_has_reached_no_result_yet(archive, tmp_path):
    archive.ingest(first_call(tmp_path / "run", "Log", nan=1))

    assert [each.fate for each in archive.why("run").faults] == ["unfinished"]
