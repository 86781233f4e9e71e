"""The quick part of benchmarks/findings.py. One process runs all of it, to import Keras once."""

import os

import pytest

from benchmarks.findings import TRUTHS, mistake, record

PYTHON = os.environ.get("TFARCHIVE_TEST_TENSORFLOW")
PLAIN = [
    *("healthy.warm_up", "cases.dead_relu.bad", "cases.frozen.stop", "cases.high_lr.bad"),
    *("cases.where_grad.bad", "cases.fp16_stuck.bad"),
]
COMPILED = ["cases.nan_feature.bad"]


@pytest.mark.skipif(not PYTHON, reason="TFARCHIVE_TEST_TENSORFLOW is not set")
def test_each_training_gets_its_truth_as_the_first_finding(archive, db_url, tmp_path):
    record(db_url, PYTHON, tmp_path / "all", *PLAIN, "--xla", *COMPILED)

    query = (
        "SELECT function FROM recorded_functions WHERE function ~ 'fit' ORDER BY first_called_at"
    )
    functions, findings = archive.sql(query).column("function"), archive.findings("all")
    mistakes = {
        name: mistake(TRUTHS[name], [each for each in findings if each["function"] == function])
        for name, function in zip(PLAIN + COMPILED, functions, strict=True)
    }
    assert mistakes == dict.fromkeys(mistakes)
    assert set(findings.column("function")) <= set(functions)
