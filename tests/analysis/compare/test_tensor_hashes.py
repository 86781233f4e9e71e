"""The short cut through a comparison gives what going pair by pair gives."""

import random

import pytest

from archive.formats.dumps.summaries import Mode
from tests.support.dumps import Dump, health, vector

OPS = [f"op{number}" for number in range(120)]
COUNTS = ["size", "nan", "pos_inf", "neg_inf", "zero", "negative"]
OF_BOTH = """
    WITH pairs AS MATERIALIZED (
        SELECT min(b.run_id) AS old_id, min(r.run_id) AS new_id,
            array_agg(a.baseline_op_id) AS old_ops, array_agg(a.op_id) AS new_ops
        FROM runs AS b, runs AS r, _align_ops(b.run_id, r.run_id) AS a
        WHERE (b.name, r.name) = ('old', 'new')
    )
    SELECT c::text FROM pairs, {} AS c ORDER BY c.output_id
"""
SHORT_CUT = OF_BOTH.format("_compare_outputs(old_id, new_id, old_ops, new_ops, 0, 0)")
PAIR_BY_PAIR = OF_BOTH.format(
    "_compare_pair_by_pair(old_id, new_id, old_ops, new_ops, 0, 99, 0, 0)"
)


def random_trace(rng, mode):
    if mode == Mode.CURT_HEALTH:
        return {"mode": mode, "proto": vector([-1, rng.random() < 0.3])}
    if mode == Mode.SHAPE:
        rows = rng.choice([1, 2, 4])
        return {"mode": mode, "proto": vector([-1, 1, 2, 4, rows, 4 // rows, 0, 0, 0, 0])}
    if mode == Mode.FULL_TENSOR:
        return {"mode": mode, "proto": vector([rng.randint(1, 3)])}
    count = rng.choice(COUNTS)
    return {"proto": health(**{count: rng.randint(1, 2)})}


def random_pair(rng):
    """For one op, the traces of each step in either run. They differ in at most one way."""
    mode = rng.choice([Mode.FULL_HEALTH] * 4 + [Mode.CURT_HEALTH, Mode.SHAPE, Mode.FULL_TENSOR])
    turns = rng.choice([[1], [1], [3], [0, 1, 2]])
    old = [[random_trace(rng, mode) for _ in range(rng.choice(turns))] for _ in range(6)]
    new = [list(traces) for traces in old]
    step = rng.randrange(6)
    match rng.randrange(9):
        case 0 | 1:
            new[step:] = [[random_trace(rng, mode) for _ in traces] for traces in new[step:]]
        case 2:
            new[step].reverse()
        case 3:
            new[step].append(random_trace(rng, mode))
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
    return (old, new) if rng.random() < 0.5 else (new, old)


@pytest.mark.parametrize("seed", range(3))
def test_the_short_cut_agrees_with_going_pair_by_pair(archive, tmp_path, seed):
    rng = random.Random(seed)
    pairs = {name: random_pair(rng) for name in OPS}
    for name, count in zip(OPS, COUNTS, strict=False):
        pairs[name] = [[[{count: value}]] * 6 for value in (1, 2)]
    for side, run in enumerate(("old", "new")):
        dump = Dump(tmp_path / run)
        graph = dump.graph("f")
        for name in OPS:
            dump.op(graph, name, "Relu")
        for step in range(6 - side * seed):
            for name in OPS:
                for trace in pairs[name][side][step]:
                    dump.trace(graph, name, **trace)
            dump.call(graph)
        archive.ingest(dump.write())
    assert archive.sql(SHORT_CUT).tuples == archive.sql(PAIR_BY_PAIR).tuples
    assert 10 < len(archive.compare_tensors("old", "new")) < 100
