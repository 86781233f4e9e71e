"""Real log trees give the runs that their owners would count, without any option."""

from collections import Counter
from pathlib import Path

import pytest

from tests.support.cli import tfarchive
from tests.support.queries import column_of, rows_of
from tests.support.samples import public

pytestmark = pytest.mark.slow

KERAS_LOGS = "../samples/keras_logs"
# Every other tree is one run.
RUN_COUNTS = {
    "alexnet_gpu_step_stats": 0,  # It is a copy of alexnet_gpu.
    "keras_tuner": 2,
    "mnist_cnn_runs": 3,
    "t4_keras": 2,
    "three_dumps_damaged": 3,
    "torch_scalars": 2,
}


def test_each_public_tree_has_its_runs(archive):
    root = public("").resolve()

    report = archive.ingest(root)

    locations = column_of(archive, "SELECT location FROM runs")
    found = Counter(Path(each).relative_to(root).parts[0] for each in locations)
    trees = [each.name for each in root.iterdir() if each.is_dir()]
    assert found == Counter({name: RUN_COUNTS.get(name, 1) for name in trees})
    assert report.without_data == []
    epochs = """
        SELECT run, count(*), bool_and(node_stats > 0) FROM metrics JOIN run_summary USING (run)
        WHERE run ^@ '20231107' AND (split, name) = ('train', 'epoch_loss') GROUP BY 1 ORDER BY 1
    """
    assert rows_of(archive, epochs) == [
        ("20231107-181932", 20, True),
        ("20231107-182425", 10, True),
    ]


def test_a_teams_tree_has_a_run_for_each_folder(archive, db_url):
    nights = [f"2026-12-{day:02}" for day in range(1, 14)]
    experiments = ["jax_2048", "jax_512", "slow_callback", "xla", "xla_wide"]

    said = tfarchive("ingest", public(KERAS_LOGS), db=db_url).stderr

    assert sorted(column_of(archive, "SELECT name FROM runs")) == nights + experiments
    assert "RunMetadata" not in said
    assert tfarchive("delete", "--yes", *experiments, db=db_url).code == 0
    check = tfarchive("check", "latest", "--baseline", "latest~1", db=db_url)
    assert (check.code, nights[-1] in check.stdout, nights[-2] in check.stdout) == (1, True, True)
    assert tfarchive("prune", "--keep-last", "7", "--yes", db=db_url).code == 0
    whole = "SELECT name FROM runs WHERE pruned_at IS NULL ORDER BY name"
    assert column_of(archive, whole) == nights[-7:]
