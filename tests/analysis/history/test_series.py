"""Runs without the tag `series` are grouped by their model and their place."""

import shutil
from itertools import count

import pytest

from archive.analysis.history.places import place_of
from tests.support.event_logs import START, write_training


def keras(*layers, name="sequential", width=8):
    """The configuration of a model with these classes of layer."""
    listed = [
        {"class_name": kind, "config": {"name": f"{kind.lower()}_{n}", "units": width}}
        for n, kind in enumerate(layers)
    ]
    return {"class_name": "Sequential", "config": {"name": name, "layers": listed}}


def profiled(**layers):
    """The ops of a Keras 3 step, of which Adam has the most."""
    adam = [f"adam/{op}_{n}" for op in ("Mul", "Sub", "Sqrt", "Pow", "Add") for n in range(12)]
    own = [f"net/{name}/{op}" for name, kind in layers.items() for op in (kind, "BiasAdd", "Relu")]
    return dict.fromkeys([*adam, *own, *(f"gradient_tape/{op}" for op in own)], 10)


def series_of(archive):
    query = "SELECT array_agg(run ORDER BY position) FROM run_series GROUP BY series ORDER BY 1"
    return [" ".join(names) for (names,) in archive.sql(query).tuples]


def test_the_optimisers_ops_do_not_make_two_models_one(runs):
    dense = profiled(dense="MatMul", dense_1="MatMul", dense_2="MatMul")
    convolutional = profiled(conv2d="Conv2D", conv2d_1="Conv2D", dense="MatMul")
    with_dropout = dense | profiled(dropout="Mul", dropout_1="Mul", dropout_2="Mul")
    runs.add_all([dense, convolutional, with_dropout], steps=1)
    assert series_of(runs.archive) == ["run0 run2", "run1"]


def test_a_tree_has_the_same_series_in_either_order_of_arrival(runs):
    dense, starts = ("Dense",) * 3, count(START, 1000)
    models = {
        "nightly/a1": keras(*dense),
        "nightly/b1": keras("Conv2D", *dense),
        "nightly/b2": None,  # It must not tie the two together.
        "nightly/a2": keras(*dense, "Dropout", "Dense", width=64),
        "nightly/c1": keras("LSTM", "Dense"),
        "experiments/x1": keras(*dense),
    }
    folders = [
        write_training(runs.folder / path, next(starts), model=model)
        for path, model in models.items()
    ]
    labels = []
    for order in (folders, folders[::-1]):
        for folder in order:
            runs.archive.ingest(folder, restore=True)
        assert series_of(runs.archive) == ["a1 a2", "b1 b2", "c1", "x1"]
        labels.append(runs.archive.sql("SELECT run, series FROM run_series ORDER BY 1").tuples)
        for folder in folders:
            runs.archive.delete(folder.name, reclaim=False)
    assert labels[0] == labels[1]


def test_runs_with_scalars_alone_are_grouped_by_what_they_log(runs):
    for n, (name, metric) in enumerate({"a1": "auc", "b1": "bleu", "a2": "auc"}.items()):
        write_training(runs.folder / name, START + 1000 * n, metrics={metric: [0.5]})
    runs.archive.ingest(runs.folder)
    assert series_of(runs.archive) == ["a1 a2", "b1"]


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("/n/ranker/2026-12-31", "/n/ranker/2027-01-01", True),
        ("/n/2026-12-01/ranker", "/n/2026-12-02/ranker", True),
        ("/n/2026/11/30", "/n/2026/12/01", True),
        ("/runs/Nov30_23-10-11_pod-a", "/runs/Dec01_23-10-12_pod-b", True),
        ("/ci/3f2a9c1/out/logs", "/ci/b81d07e/out/logs", True),
        ("/ci/build-17/logs", "/ci/build-18/logs", True),
        ("/logs/baseline", "/logs/wider2", True),
        ("s3://b/n/20261201-0100", "s3://b/n/20261202-0100", True),
        ("/n/2026-12-01/ranker", "/n/2026-12-01/convnet", False),
        ("/n/ranker-2026-12-01", "/n/convnet-2026-12-01", False),
        ("/n/resnet50/2026-12-01", "/n/resnet101/2026-12-01", False),
        ("/n/gpu-1/2026-12-01", "/n/gpu-2/2026-12-01", False),
        ("/n/2026-12-01", "/n/quick_try", False),
        ("/nightly/a", "/experiments/a", False),
    ],
)
def test_a_place_is_what_stays_the_same_from_night_to_night(one, other, is_same):
    assert (place_of(one) == place_of(other)) == is_same


def test_a_run_first_met_in_a_subfolder_joins_the_series_of_its_log_folder(runs):
    first = write_training(runs.folder / "n1", val_losses=[1.0])
    (first / "validation").rename(first / "eval_dev")
    runs.archive.ingest(first / "eval_dev")
    write_training(runs.folder / "n2", START + 1000)
    runs.archive.ingest(runs.folder)
    assert series_of(runs.archive) == ["n1 n2"]


def test_each_fit_of_a_nightly_job_has_a_series_but_a_notebooks_tries_share_one(runs):
    for start, folder in enumerate(["nightly/a", "nightly/b", "notebook/x", "notebook/x"]):
        for fit in range(2):
            write_training(runs.folder / folder, START + 86_400 * start + 100 * fit)
    runs.archive.ingest(runs.folder)
    found = [names.split() for names in series_of(runs.archive)]
    assert [len(names) for names in found] == [2, 2, 4]
    assert found[0] == ["a", "b"]


def test_a_series_goes_on_where_its_tree_has_moved_but_not_beside_a_few_copies(runs):
    old, new, tries = (runs.folder / name for name in ("old", "new", "tries"))
    for night in range(3):
        write_training(old / f"a{night}", START + 1000 * night)
    runs.archive.ingest(old)
    for name in ("a0", "a1"):
        shutil.copytree(old / name, tries / name)
    write_training(tries / "x", START + 9000)
    old.rename(new)
    for night in (3, 4):
        write_training(new / f"a{night}", START + 1000 * night)
        runs.archive.ingest(runs.folder)
    assert series_of(runs.archive) == ["a0 a1 a2 a3 a4", "x"]
