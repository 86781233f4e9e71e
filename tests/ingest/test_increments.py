"""After each increment of a growing dump, the archive is what one ingest would have made."""

import os
import random
import shutil
import zipfile
from functools import partial

import pytest

from archive import Archive
from tests.support import random_dumps
from tests.support.digest import digest, lines
from tests.support.dumps import record_offsets
from tests.support.samples import ROOT, sample
from tests.support.trainings import from_step, write_training

SEEDS = range(int(os.environ.get("TFARCHIVE_TEST_EXHAUSTIVE", 0)) * 12 or 1)
POLLS = 9
STEADY = (".execution", ".graph_execution_traces", ".replay")


def _copy(source, folder, chance):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("expected.json"))


def _retraced(name, folder, chance):
    with zipfile.ZipFile(ROOT / "tests/analysis/tensors/retraced.zip") as packed:
        packed.extractall(folder.parent / "retraced")
    (folder.parent / "retraced" / name).rename(folder)


def _journal(folder, chance):
    dying = from_step(chance.randrange(20), "middle", dead_share=1.0)
    write_training(folder, dying, skipped=range(chance.randrange(9), 40), steps=40)


SAMPLES = (
    *("eager_fault", "keras_fault", "float16_fault", "train_broken", "control_flow"),
    *("awkward_calls", "loop_gradient", "mirrored", "parallel", "session_v1", "shared_run_id"),
    *("mode_curt_health", "ring_flushed", "filtered"),
)
QUICK = {"eager": random_dumps.write_eager, "graphs": random_dumps.write_graphs}
WRITERS = {
    **QUICK,
    "session": random_dumps.write_session,
    "journal": _journal,
    "recorded": partial(_copy, ROOT / "examples/recorded/houses"),
    **{name: partial(_retraced, name) for name in ("varying", "keras_partial")},
    **{name: partial(_copy, sample(name)) for name in SAMPLES},
}


def grow(folder, chance, polls=POLLS):
    """Cuts the folder's files back, and yields each time that they have grown, at last to the end.

    They mostly keep in step, but each falls behind now and then, or ends within a record.
    """
    whole = {path: path.read_bytes() for path in sorted(folder.iterdir())}
    sizes = dict.fromkeys(whole, 0)
    program_is_late = chance.random() < 0.3
    for share in sorted(chance.random() for _ in range(polls - 1)):
        for path, data in whole.items():
            if path.suffix == ".json":
                path.unlink(missing_ok=True)
                continue
            ends = record_offsets(data)
            if path.suffix in STEADY or path.name.startswith("events"):
                own = share + chance.choice([0, 0, chance.uniform(-0.2, 0.2)])
            else:
                own = 2 * share if program_is_late and path.suffix != ".metadata" else 1
            end = ends[min(max(int(own * len(ends)), 0), len(ends) - 1)]
            sizes[path] = max(sizes[path], end + chance.choice([0, 0, 0, 9]))
            if path.stat().st_size != min(sizes[path], len(data)):
                path.write_bytes(data[: sizes[path]])
        yield
    for path, data in whole.items():
        path.write_bytes(data)
    yield


def assert_as_one_ingest(postgres, connection, folder):
    with Archive(url := postgres.create_archive()) as whole:
        whole.ingest(folder)
    expected = digest(url)
    postgres.drop_database(url)
    unequal = [name for name, each in digest(connection).items() if each != expected[name]]
    assert not unequal, lines(connection, unequal[0])[:20]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "name", [e if e in QUICK else pytest.param(e, marks=pytest.mark.slow) for e in WRITERS]
)
def test_each_increment_gives_what_one_ingest_does(
    archive, connection, postgres, tmp_path, name, seed
):
    chance, folder = random.Random(f"{name} {seed}"), tmp_path / "run"
    WRITERS[name](folder, chance)
    for _ in grow(folder, chance):
        assert not archive.ingest(folder).problems
        # It analyses the run from the beginning, compares, and rolls that back.
        assert archive.verify().column("verdict") == ["ok"], archive.verify().tuples
    assert_as_one_ingest(postgres, connection, folder)
