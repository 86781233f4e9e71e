"""After each increment of a growing dump, the archive is what one ingest would have made."""

import math
import os
import random
import shutil
import zipfile
from contextlib import suppress
from functools import partial

import psycopg
import pytest

from archive import Archive
from archive.analysis.tensors.steps.eager_loop import HEAD_EXECUTIONS
from tests.support import random_dumps
from tests.support.digest import digest, lines
from tests.support.dumps import Dump, record_offsets
from tests.support.event_logs import START, simple_scalar, write_events
from tests.support.samples import ROOT, sample
from tests.support.trainings import from_step, write_training

SEEDS = range(int(os.environ.get("TFARCHIVE_TEST_EXHAUSTIVE", 0)) * 12 or 1)
POLLS = 9
BATCH_SIZES = (None, None, 700)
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


def _long_series(folder, chance):
    """Long enough that not all of it is read again. It may go back to an earlier step."""
    steps = [*range(40_000), *range(chance.choice([39_000, 40_000]), 43_000)]
    values = (chance.gauss(0, 1) if chance.random() < 0.9999 else math.nan for _ in steps)
    points = enumerate(zip(steps, values, strict=True))
    write_events(folder, START, [simple_scalar("loss", *each, START + at) for at, each in points])


def _long_eager(folder, chance):
    """Its loop is learnt before it ends, and its tensors fill many pages and blocks."""
    random_dumps.write_eager(folder, chance, steps=HEAD_EXECUTIONS // 4)


SAMPLES = (
    *("eager_fault", "keras_fault", "float16_fault", "train_broken", "control_flow"),
    *("awkward_calls", "loop_gradient", "mirrored", "parallel", "session_v1", "shared_run_id"),
    *("mode_curt_health", "mode_full_tensor", "ring_flushed", "filtered"),
)
QUICK = {"eager": random_dumps.write_eager, "graphs": random_dumps.write_graphs}
WRITERS = {
    **QUICK,
    "session": random_dumps.write_session,
    "long_eager": _long_eager,
    "long_series": _long_series,
    "journal": _journal,
    "recorded": partial(_copy, ROOT / "examples/recorded/houses"),
    **{name: partial(_retraced, name) for name in ("varying", "keras_partial")},
    **{name: partial(_copy, sample(name)) for name in SAMPLES},
}


def grow(folder, chance, polls=POLLS):
    """Cuts the folder's files back, and lets them grow. It yields whether they are whole again.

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
        yield False
    for path, data in whole.items():
        path.write_bytes(data)
    yield True


def ingest_without_analysis(archive, connection, folder):
    """Makes the last stage fail, as if the process had been killed in it."""
    connection.execute("ALTER TABLE run_sizes ADD CONSTRAINT refusal CHECK (false) NOT VALID")
    with suppress(psycopg.errors.CheckViolation):
        archive.ingest(folder)
    connection.execute("ALTER TABLE run_sizes DROP CONSTRAINT refusal")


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
    for is_whole in grow(folder, chance):
        if not is_whole and chance.random() < 0.2:
            ingest_without_analysis(archive, connection, folder)
            continue
        assert not archive.ingest(folder, batch_size=chance.choice(BATCH_SIZES)).problems
        # It analyses the run from the beginning, compares, and rolls that back.
        assert archive.verify().column("verdict") == ["ok"], archive.verify().tuples
    assert_as_one_ingest(postgres, connection, folder)


def _add_steps(dump, graph, count):
    for _ in range(count):
        dump.trace(graph, "Log", neg_inf=1)
        dump.trace(graph, "Softmax")
        dump.call(graph)
    return dump.write()


@pytest.mark.parametrize("cause", ["version", "verify"])
def test_an_increment_leaves_the_graph_and_earlier_steps_to_a_whole_analysis(
    archive, connection, tmp_path, cause
):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("attend")
    dump.op(graph, "Log", "Log")
    dump.op(graph, "Softmax", "Softmax", ["Log:0"])
    archive.ingest(_add_steps(dump, graph, 3))
    seen = "SELECT (SELECT min(owner) FROM source_files), all_kinds, occurrences FROM origins"
    connection.execute("UPDATE source_files SET owner = NULL")
    connection.execute("UPDATE tensors SET nan_count = 1 WHERE is_nonfinite AND step = 1")
    connection.execute("UPDATE outputs SET nan_total = 1 WHERE nonfinite_count > 0")

    archive.ingest(_add_steps(dump, graph, 2))
    assert connection.execute(seen).fetchall() == [(None, ["-inf"], 5)]

    if cause == "version":
        connection.execute("UPDATE runs SET analysis_version = analysis_version - 1")
        archive.ingest(dump.folder)
    else:
        archive.verify(repair=True)
    assert connection.execute(seen).fetchall() == [("user", ["-inf", "NaN"], 5)]
