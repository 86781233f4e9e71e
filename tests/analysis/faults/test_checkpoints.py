"""A tracer that is packed and unpacked after every execution finds what an undisturbed one does."""

import json
import random

import psycopg

from archive.analysis.faults.origins import checkpoints
from archive.analysis.faults.origins.loading import loaded_program
from archive.analysis.faults.origins.passes import read_passes
from archive.analysis.faults.origins.tracer import Tracer
from archive.analysis.marks import Marks
from tests.support import random_dumps

PROCESSES = "SELECT DISTINCT run_id, set_id FROM outputs WHERE nonfinite_count > 0"


def trace(dependencies, set_id, is_interrupted):
    program = dependencies.program
    outputs = [e for e in program.outputs.values() if e.nonfinite_count and e.set_id == set_id]
    in_datasets = [each for each in outputs if program.is_in_dataset(each.op)]
    in_passes = [each for each in outputs if each not in in_datasets]
    tracer = Tracer(dependencies, in_datasets)
    for at in read_passes(program, in_passes, 0, 0) if in_passes else ():
        tracer.follow(at)
        if is_interrupted and at.seq is not None:
            state = json.loads(json.dumps(checkpoints.pack(tracer)))
            checkpoints.unpack(program, state, tracer := Tracer(dependencies, in_datasets))
    return list(map(described, tracer.finish()))


def described(origin):
    shown, spread = origin.shown, origin.spread()
    return (
        (shown.output, shown.kinds, shown.cause, shown.follows_bad_variable),
        (shown.at.number, shown.at.seq, shown.at.op, list(shown.at.input_ids)),
        (origin.first.at.step, origin.latest.at.step, origin.fault and origin.fault.at.number),
        (origin.count, origin.all_kinds, origin.effect),
        (list(spread.path), spread.tensors, spread.variables, spread.masked_by),
    )


def assert_alike(url):
    with psycopg.connect(url, options="-c search_path=tfarchive") as connection:
        processes = connection.execute(PROCESSES).fetchall()
        for run_id, set_id in processes:
            with loaded_program(Marks(connection, run_id)) as (dependencies, _):
                assert trace(dependencies, set_id, True) == trace(dependencies, set_id, False) != []
    assert len(processes) > 3


def test_on_the_samples(samples_url):
    assert_alike(samples_url)


def test_on_random_trainings(archive, db_url, tmp_path):
    for seed in range(3):
        random_dumps.write_eager(tmp_path / f"eager{seed}", random.Random(seed))
        random_dumps.write_graphs(tmp_path / f"graphs{seed}", random.Random(seed))
    archive.ingest(tmp_path)
    assert_alike(db_url)
