"""Findings in dumps that were made by hand, and in runs that were pruned or moved."""

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.dumps import Dump
from tests.support.samples import ROOT
from tests.support.trainings import from_step, write_training

HOUSES = ROOT / "examples" / "recorded" / "houses"


def traced(folder, zeros=lambda step: {}, last_op="Relu"):
    """A training of 12 steps. `zeros` gives each op's count of zeros, out of 4."""
    dump = Dump(folder)
    graph = dump.graph("train_step")
    ops = {
        "hidden/MatMul/ReadVariableOp": "ReadVariableOp",
        "hidden/Relu": "Relu",
        "hidden/Softmax": "Softmax",
        "loss": last_op,
        "gradient_tape/hidden/ReluGrad": "ReluGrad",
        "sgd/mul": "Mul",
    }
    previous = []
    for name, op_type in ops.items():
        dump.op(graph, name, op_type, previous, code=f"{name}()")
        previous = [f"{name}:0"]
    dump.op(graph, "sgd/apply", "AssignSubVariableOp", ["variable:0", *previous])
    for step in range(12):
        for name in ops:
            dump.trace(graph, name, zero=zeros(step).get(name, 1))
        dump.call(graph)
    return dump.write()


def test_counts_of_zeros_and_the_graph_show_why_a_dump_did_not_learn(archive, tmp_path):
    traced(tmp_path / "dead", lambda step: {"hidden/Relu": 4} if step >= 5 else {})
    traced(tmp_path / "still", lambda step: {"sgd/mul": 4} if step >= 2 else {})
    traced(tmp_path / "twice", last_op="SoftmaxCrossEntropyWithLogits")
    traced(tmp_path / "margin_met", lambda step: {"loss": 4})
    traced(tmp_path / "accumulates", lambda step: {} if step % 4 == 0 else {"sgd/mul": 4})
    archive.ingest(tmp_path)

    query = "SELECT name, kind, layer, step FROM runs, findings(name) ORDER BY name"
    assert archive.sql(query).tuples == [
        ("dead", "dead_units", "hidden", 5),
        ("still", "no_updates", None, 2),
        ("twice", "double_softmax", "hidden", None),
    ]


@pytest.mark.parametrize(
    ("run", "summary", "line"),
    [
        ("train_broken", "Log gave -inf, as it took the logarithm of 0.", 38),
        (
            "eager_fault",
            "The gradient of Sqrt gave +inf, as a square root has no gradient at 0.",
            17,
        ),
        ("float16_fault", "Exp gave +inf, as float16 ends at 65,504.", 25),
        ("keras_fault", "RealDiv in the layer unit_length gave NaN, as it divided by 0.", 13),
    ],
)
def test_a_samples_fault_is_put_in_words(samples, run, summary, line):
    first = samples.findings(run)[0]
    assert (first["summary"], first["line"]) == (summary, line)


def test_a_keras_dump_made_by_hand_has_its_phase_epoch_and_batch(samples):
    first = samples.findings("keras_fault")[0]
    assert (first["phase"], first["epoch"], first["batch"]) == ("train", 0, 3)


def test_exactly_the_samples_with_a_fault_have_a_finding_and_none_has_a_warning(samples):
    query = "SELECT DISTINCT run, severity FROM run_faults, findings(run) ORDER BY run"
    faulty = "SELECT run, 'fault' FROM run_faults WHERE verdict = 'fault' ORDER BY run"
    assert samples.sql(query).tuples == samples.sql(faulty).tuples


@pytest.mark.parametrize("run", ["rm_fast", "mode_no_tensor"])
def test_a_run_that_does_not_show_its_layers_cannot_pass(samples, run):
    assert samples.check(run, parts=["learning"]).verdict == "too_little_evidence"


def test_a_bad_batch_is_told_without_the_line_of_fit(archive, db_url):
    archive.ingest(HOUSES)

    [found] = archive.findings("houses")
    names = ("kind", "input_name", "layer", "phase", "epoch", "batch", "line")
    assert [found[name] for name in names] == ["bad_input", "income", "features", "train", 0, 2, 12]
    for command in ("why", "check", "faults"):
        printed = tfarchive(command, "houses", db=db_url).stdout
        assert "houses.py:12" in printed
        assert "houses.py:16" not in printed
        assert "arliest seen" not in printed


@pytest.mark.slow
def test_findings_and_layers_outlast_pruning_and_a_move(archive, make_database, tmp_path):
    def answers(of):
        return [
            [{**row, "run_id": None} for row in rows.to_jsonable()]
            for run in ("houses", "dead", "by_hand")
            for rows in (of.findings(run), of.layer_health(run, variables=True))
        ]

    write_training(tmp_path / "dead", from_step(3, "first", dead_share=1.0))
    traced(tmp_path / "by_hand", lambda step: {"hidden/Relu": 4})
    archive.ingest(HOUSES, tmp_path)
    runs, before = archive.runs().column("run"), answers(archive)
    assert all(before[:-1])

    archive.export_parquet(*runs, output=tmp_path / "whole")
    archive.prune(*runs)
    assert answers(archive) == before
    archive.export_parquet(*runs, output=tmp_path / "pruned")
    for export in ("whole", "pruned"):
        with Archive(make_database()) as other:
            other.ingest(tmp_path / export)
            assert answers(other) == before
