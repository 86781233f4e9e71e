"""The causes of slowdowns in captures that the installed TensorFlow takes."""

import os
import subprocess
from pathlib import Path

import pytest

PYTHON = os.environ.get("TFARCHIVE_TEST_TENSORFLOW")
SAID = {
    "retracing": "traced 12 times, against 1.",
    "between_steps": "rather than `predict()`",
    "eager": "Turn `run_eagerly` off",
}


@pytest.mark.skipif(not PYTHON, reason="TFARCHIVE_TEST_TENSORFLOW names no interpreter")
def test_common_mistakes_fail_the_gate_by_name(archive, tmp_path):
    program = Path(__file__).with_name("programs") / "slow_loops.py"
    subprocess.run([PYTHON, program, tmp_path / "logs"], check=True)
    archive.ingest(tmp_path / "logs")
    for cause, said in SAID.items():
        fast, slow = f"{cause}_fast", f"{cause}_slow"
        assert archive.slowdown_causes(fast, slow)[0]["cause"] == cause
        [step] = archive.check(slow, fast, parts="step").findings
        assert step["outcome"] == "fail"
        assert said in step["detail"]
