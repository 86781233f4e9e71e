"""The default mode on real trainings: it changes nothing, and misses no inf or NaN.

To try Keras 2 as well, install tf-keras beside TensorFlow and set TFARCHIVE_TEST_KERAS=tf_keras.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from archive import Archive
from tests.record.harness import record

PYTHON = os.environ.get("TFARCHIVE_TEST_TENSORFLOW")
KERAS = os.environ.get("TFARCHIVE_TEST_KERAS", "keras")
PROGRAMS = Path(__file__).parent / "programs"
# The last one breaks the recorder.
CASES = """
    plain compiled scaled own_step own_loop with_a_generator mirrored with_a_queue in_threads freed
    broken
"""

pytestmark = pytest.mark.skipif(
    not PYTHON, reason="TFARCHIVE_TEST_TENSORFLOW names no interpreter that has TensorFlow"
)


def values(archive, name):
    query = "SELECT step, value FROM metrics WHERE name = %s AND split IS NULL ORDER BY step"
    found = archive.sql(query, [name])
    assert found.column("step") == list(range(len(found)))
    return found.column("value")


def contents(archive):
    queries = [
        "SELECT name, step, value FROM metrics",
        "SELECT name, value FROM run_params",
        "SELECT function, step, layer, variable, gradient_norm, activation_max FROM layer_health",
        "SELECT function, method, watched_steps, observed_steps FROM recorded_functions",
        "SELECT step, op_name, is_nonfinite FROM tensor_health",
        "SELECT kind, detail FROM run_caveats",
    ]
    return [sorted(map(repr, archive.sql(query).tuples)) for query in queries]


def test_trainings_run_as_they_do_alone_and_are_archived(archive, db_url, make_database, tmp_path):
    program = [PYTHON, PROGRAMS / "trainings.py", KERAS, *CASES.split()]
    (tmp_path / "alone").mkdir()
    alone = subprocess.check_output(program, cwd=tmp_path / "alone", text=True)
    result = record(db_url, "--keep=kept", *program, cwd=tmp_path)
    assert result.stdout == alone, result.stderr
    assert result.returncode == 4
    assert archive.sql("SELECT kind FROM run_caveats").column("kind") == ["recording_failed"]
    assert not archive.sql("SELECT * FROM findings('trainings') WHERE severity = 'fault'")

    functions = "SELECT function, method, watched_steps FROM recorded_functions"
    recorded = {name: rest for name, *rest in archive.sql(functions).tuples}
    for name in ("plain.fit", "compiled.fit", "scaled.fit", "own_step"):
        assert recorded[name] == ["replayed", 22]
    assert recorded["dequeue_step"] == ["traced", 3]
    assert recorded["mirrored_step"] == ["traced", 11]
    assert "(Session)" not in recorded  # An export builds a graph, but runs none.

    seen = json.loads(alone.splitlines()[-1])
    assert seen["freed"]
    assert values(archive, "own_step/loss") == pytest.approx(seen["own_loop"]["losses"])
    for prefix in ("", "compiled.fit/", "scaled.fit/"):
        losses, by_epoch = values(archive, f"{prefix}loss"), values(archive, f"{prefix}epoch_loss")
        assert [sum(losses[:11]) / 11, sum(losses[11:]) / 11] == pytest.approx(by_epoch, rel=1e-4)
    [whole] = seen["own_step"]["seen"]["whole_loss"]
    assert sum(values(archive, "terms.fit/loss")) / 6 == pytest.approx(whole, rel=1e-4)

    query = """
        SELECT step, epoch, batch, update_norm / gradient_norm FROM layer_health
        WHERE function = 'plain.fit' AND variable = 'out/kernel' AND step IN (8, 12) ORDER BY step
    """
    rates = [pytest.approx(rate, rel=1e-3) for rate in (0.125, 0.0625)]
    assert archive.sql(query).tuples == [(8, 0, 8, rates[0]), (12, 1, 1, rates[1])]

    with Archive(make_database()) as later:
        later.ingest(tmp_path / "kept", name="trainings")
        assert contents(later) == contents(archive)
    before = values(archive, "loss")
    archive.ingest(tmp_path / "logs")
    assert archive.runs().column("run") == ["trainings"]
    assert values(archive, "loss") == before


def test_faults_between_the_replayed_steps_are_found(archive, db_url, tmp_path):
    result = record(db_url, PYTHON, PROGRAMS / "faulty.py", KERAS, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    query = """
        SELECT step, epoch, batch, op_type FROM nonfinite_origins('faulty') WHERE verdict = 'fault'
    """
    origins = archive.sql(query).tuples
    assert {(41, 1, 11, "Log"), (19, None, None, "Sqrt")} <= {*origins}
    assert (26, 0, 26, "IteratorGetNext") in origins
    assert "Reciprocal" in [each[-1] for each in origins]
    found = {each["function"]: each for each in reversed(list(archive.findings("faulty")))}
    expected = {
        "silent": "Sqrt gave NaN, as its input was negative.",
        "checked": "The input target holds +inf in the training data.",
        "callback.fit": "A variable in the layer out holds NaN, though it was finite in step 59.",
        "frozen.fit": "No weight changes from the start: none is trainable.",
    }
    assert {name: found[name]["summary"] for name in expected} == expected
    assert found["callback.fit"]["advice"].startswith("Look at what sets it between steps")
    assert (found["pipeline.fit"]["phase"], found["pipeline.fit"]["step"]) == ("train", 19)
    assert [found["gradient.fit"][key] for key in ("input_name", "layer")] == ["size", "entry"]
    query = """
        SELECT function, step, phase FROM observed_steps JOIN step_graphs USING (run_id, graph_id)
        WHERE has_tensors AND step IN (19, 21) AND observed_steps.reason <> 'lead_up'
    """
    assert {*archive.sql(query).tuples} == {
        ("validation.evaluate", 21, "validation"),
        ("pipeline.fit", 19, "train"),
        ("silent", 19, None),
        ("lucky", 21, None),
    }
    raised = "SELECT batch FROM observed_steps WHERE reason = 'raised' ORDER BY batch"
    assert archive.sql(raised).column("batch") == [13, 27, None]
    [(kind, detail)] = archive.sql("SELECT kind, detail FROM run_caveats").tuples
    assert kind == "replay_differs"
    assert "step 21 of lucky" in detail
