"""Log trees that real programs wrote, against TensorBoard's reader and their known answers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from archive import Archive
from tests.support.queries import rows_of
from tests.support.samples import public

pytestmark = pytest.mark.slow

TENSORFLOW = os.environ.get("TFARCHIVE_TEST_TENSORFLOW")
TREES = ("../samples/keras_logs", "t4_keras", "keras_tuner", "torch_scalars", "estimator")
NIGHT = "2026-12-"
RESUMED = f"{NIGHT}03"

_READ_WITH_TENSORBOARD = """
import json, sys
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.util.tensor_util import make_ndarray
logs = EventMultiplexer(tensor_size_guidance={"scalars": 0}, purge_orphaned_data=False)
logs.AddRunsFromDirectory(sys.argv[1]).Reload()
print(json.dumps([
    (folder, tag, each.step, float(make_ndarray(each.tensor_proto)))
    for folder, tags in logs.PluginRunToTagToContent("scalars").items()
    for tag in tags
    for each in logs.Tensors(folder, tag)
]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The event files alone, since captures take longer and hold no metrics."""
    folder = tmp_path_factory.mktemp("trees")
    for tree in map(public, TREES):
        shutil.copytree(tree, folder / tree.name, ignore=shutil.ignore_patterns("plugins"))
    return folder


@pytest.fixture(scope="module")
def logs(make_database, folder):
    with Archive(make_database()) as archive:
        assert not archive.ingest(folder).problems
        yield archive


@pytest.mark.skipif(not TENSORFLOW, reason="TFARCHIVE_TEST_TENSORFLOW is not set")
def test_counts_and_values_are_what_tensorboard_reads(logs, folder):
    command = [TENSORFLOW, "-c", _READ_WITH_TENSORBOARD, folder]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert sum(logs.runs().column("scalars")) == len(theirs) > 72_000

    resumed = {tuple(point[:3]): point for point in theirs if RESUMED in point[0]}
    kept = [*resumed.values(), *(point for point in theirs if RESUMED not in point[0])]
    places = {run["run"]: Path(run["location"]).relative_to(folder) for run in logs.runs()}
    ours = rows_of(logs, "SELECT run, coalesce(split, ''), name, step, value FROM metrics")
    assert sorted([str(places[run] / split), *rest] for run, split, *rest in ours) == sorted(kept)


def test_hyperparameters_come_from_the_plugin_and_from_the_model(logs):
    def params(run, *names):
        found = {row["name"]: row["value"] for row in logs.params(run)}
        return [found[name] for name in names]

    names = ("width", "wide.units", "optimizer", "learning_rate", "jit_compile")
    assert params(f"{NIGHT}07", *names) == ["2048", "2048", "Adam", "0.1", "false"]
    assert params("xla", *names) == ["512", "512", "Adam", "0.001", "true"]
    assert float(*params("001/execution0", "lr")) == pytest.approx(0.00676212)


def test_only_the_two_bad_nights_fail(logs):
    nights = [f"{NIGHT}{night:02}" for night in range(2, 14)]
    verdicts = {night: logs.check(night, parts="metrics").verdict for night in nights}
    bad = {f"{NIGHT}07": "fail", f"{NIGHT}13": "fail"}
    assert verdicts == dict.fromkeys(nights, "pass") | bad


def test_history_names_the_parameter_that_changed(logs):
    [trend] = logs.history(run=RESUMED, metrics="val_loss").trends
    assert [change.run for change in trend.changes] == [f"{NIGHT}07", f"{NIGHT}13"]
    assert trend.changes[0].changed_there == ("learning_rate 0.001 > 0.1",)
