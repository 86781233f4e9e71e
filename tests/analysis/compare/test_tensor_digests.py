"""The short cut through a comparison gives what going pair by pair gives."""

import random

import pytest

from archive.analysis.tensors.digests import STEPS_PER_BLOCK
from archive.formats.dumps.summaries import Mode
from tests.support.dumps import Dump, health, vector

OPS = [f"op{number}" for number in range(120)]
COUNTS = ["size", "nan", "pos_inf", "neg_inf", "zero", "negative"]
EVERY_OUTPUT = "SELECT * FROM compare_tensors('old', 'new', 0, 1, all_outputs => true)"
MODES = [Mode.FULL_HEALTH] * 3 + [
    Mode.CURT_HEALTH,
    Mode.SHAPE,
    Mode.FULL_TENSOR,
    Mode.FULL_NUMERICS,
]


def random_trace(rng, mode):
    if mode == Mode.CURT_HEALTH:
        return {"mode": mode, "proto": vector([-1, rng.random() < 0.3])}
    if mode == Mode.SHAPE:
        rows = rng.choice([1, 2, 4])
        return {"mode": mode, "proto": vector([-1, 1, 2, 4, rows, 4 // rows, 0, 0, 0, 0])}
    if mode == Mode.FULL_TENSOR:
        return {"mode": mode, "proto": vector([rng.randint(1, 3)])}
    if mode == Mode.FULL_NUMERICS:
        # Of rank 7, a dimension is unknown, and so shapes prove nothing.
        shape = [rng.choice([6, 7, 7]), *rng.choice([(1, 4), (2, 2)]), 1, 1, 1, 1]
        counts = [4, 0, 0, rng.choice([0, 1, 2]), 0, 0, 0, 0]
        return {"mode": mode, "proto": vector([-1, -1, 1, *shape, *counts, 1, 1, 1, 1])}
    count = rng.choice(COUNTS)
    return {"proto": health(**{count: rng.randint(1, 2)})}


def random_pair(rng):
    """For one op, the traces of each step in either run. They differ in a way or two."""
    mode = rng.choice(MODES)
    turns = rng.choice([[1], [1], [3], [0, 1, 2]])
    old = [[random_trace(rng, mode) for _ in range(rng.choice(turns))] for _ in range(6)]
    new = [list(traces) for traces in old]
    for _ in range(rng.randint(1, 2)):
        change(rng, mode, new)
    return (old, new) if rng.random() < 0.5 else (new, old)


def change(rng, mode, new):
    step = rng.randrange(6)
    match rng.randrange(10):
        case 0 | 1:
            new[step:] = [[random_trace(rng, mode) for _ in traces] for traces in new[step:]]
        case 2:
            new[step].reverse()
        case 3:
            new[step] = [*new[step], random_trace(rng, mode)]
        case 4:
            new[step:] = [[]] * (6 - step)
        case 5:
            new[:step] = [[]] * step
        case 6:
            odd = [
                {"mode": Mode.NO_TENSOR},
                {"proto": health(dtype=2)},
                {"device": "/device:GPU:0"},
            ]
            new[step] = [rng.choice(odd)]
        case 7:
            new[step] = [{"mode": mode, "proto": {"dtype": 0}}]
        case 8:
            new[step] = []


def write_run(archive, folder, rng, traces_of, steps):
    """Ingests a dump as it grows. Its steps straddle two blocks, and calls come after traces."""
    dump = Dump(folder)
    step_graph, other_graph = dump.graph("f"), dump.graph("g")
    for name in OPS:
        dump.op(step_graph, name, "Relu")
    for _ in range(STEPS_PER_BLOCK - 3):
        dump.call(step_graph)
    for step in range(steps):
        for name in OPS:
            for trace in traces_of[name][step]:
                dump.trace(step_graph, name, **trace)
        if step == rng.randrange(3):
            archive.ingest(dump.write(), batch_size=rng.randint(100, 400))
        # The other function's calls count from 0, so an output's steps are out of order.
        dump.call(other_graph if step in (3, 4) else step_graph)
    archive.ingest(dump.write())


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 7))]
)
def test_the_short_cut_agrees_with_going_pair_by_pair(archive, connection, tmp_path, seed):
    rng = random.Random(seed)
    pairs = {name: random_pair(rng) for name in OPS}
    for name, count in zip(OPS, COUNTS, strict=False):
        pairs[name] = [[[{count: value}]] * 6 for value in (1, 2)]
    for side, run in enumerate(("old", "new")):
        traces_of = {name: pair[side] for name, pair in pairs.items()}
        write_run(archive, tmp_path / run, rng, traces_of, steps=6 - side * (seed % 3))
    assert archive.verify().is_sound
    by_digests = archive.sql(EVERY_OUTPUT)
    differing = by_digests.where(lambda row: row["rank"]).tuples
    assert 10 < len(differing) < 100
    for limit in (0, 1, 7):
        first = archive.compare("old", "new", "tensors", rtol=0, atol=1, limit=limit).tensors.rows
        assert (first.tuples, first.hidden) == (differing[:limit], len(differing) - limit)
    connection.execute("DELETE FROM tensor_digests")
    assert archive.sql(EVERY_OUTPUT).tuples == by_digests.tuples


@pytest.fixture
def late_difference(archive, tmp_path):
    """The runs old and new, which differ in the second turn of step 200 and from then on."""
    for run in ("old", "new"):
        dump = Dump(tmp_path / run)
        graph = dump.graph("f")
        dump.op(graph, "Relu", "Relu")
        for step in range(300 if run == "old" else 290):
            dump.trace(graph, "Relu")
            dump.trace(graph, "Relu", zero=run == "new" and step >= 200)
            dump.call(graph)
        archive.ingest(dump.write())
    [found] = archive.compare_tensors("old", "new")
    assert (found["step"], found["seq"], found["compared_tensors"]) == (200, 401, 580)
    return [found]


def test_only_the_first_step_that_differs_is_read(archive, connection, late_difference):
    connection.execute("DELETE FROM tensors WHERE step <> 200")
    assert list(archive.compare_tensors("old", "new")) == late_difference


def test_a_run_that_lacks_digests_is_compared_by_its_rows(archive, connection, late_difference):
    connection.execute("DELETE FROM tensor_digests WHERE block = 1")
    assert list(archive.compare_tensors("old", "new")) == late_difference
    assert archive.verify(repair=True).column("verdict") == ["repaired"] * 2
    assert archive.sql("SELECT bool_and(_is_digested(run_id)) FROM runs").tuples == [(True,)]


def test_a_row_that_is_too_long_only_counts(archive, connection, monkeypatch, tmp_path):
    monkeypatch.setattr("archive.analysis.tensors.digests._MOST_DIGESTS_PER_ROW", 5)
    for run in ("old", "new"):
        dump = Dump(tmp_path / run)
        graph = dump.graph("f")
        dump.op(graph, "Relu", "Relu")
        for step in range(9):
            dump.trace(graph, "Relu", zero=run == "new" and step == 7)
            dump.call(graph)
        archive.ingest(dump.write(), batch_size=4)
    stored = connection.execute("SELECT DISTINCT tensor_count, digests FROM tensor_digests")
    assert stored.fetchall() == [(9, None)]
    assert archive.compare_tensors("old", "new").column("step") == [7]
