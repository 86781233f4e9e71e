"""The traces of one function share their steps. The scripts in programs/ wrote these dumps."""

import random
import zipfile
from itertools import pairwise
from pathlib import Path

import pytest

from archive import Archive
from archive.analysis.tensors.descriptions import State
from tests.support.digest import digest
from tests.support.dumps import SUFFIXES, Dump, dump_file, record_offsets
from tests.support.queries import column_of, rows_of

pytestmark = pytest.mark.slow

CALL_STEPS = """
    SELECT step FROM execution_details WHERE run = %s AND kind = 'call' AND code LIKE %s
    ORDER BY seq
"""


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retraced")
    with zipfile.ZipFile(Path(__file__).with_name("retraced.zip")) as packed:
        packed.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def retraced(dumps, make_database):
    with Archive(make_database()) as opened:
        opened.ingest(dumps)
        yield opened


@pytest.mark.parametrize(
    ("run", "code", "steps"),
    [
        ("varying", "train_step(", range(14)),
        ("namesakes", "three namesakes", [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]),
        ("namesakes", "first line", [0, 2, 4, 6]),
        ("namesakes", "second line", [1, 3, 5, 7]),
        ("namesakes", "student trains", [0, 2, 4, 6]),
        ("namesakes", "student predicts", [1, 3, 5, 7]),
        ("namesakes", "# teacher", range(4)),
        ("namesakes", "forward", range(4)),
        ("namesakes", "backward", range(4)),
        ("namesakes", "folds", [0, 1, 0, 1, 2, 0, 1, 2]),
        ("keras_partial", "model.fit", [0, 1, 2, 0, 1, 3, 4, 5, 2, 3]),
        ("keras_partial", "model.evaluate", [4]),
        ("keras_partial", "model.train_on_batch", [6]),
    ],
)
def test_a_step_counts_the_calls_of_a_function(retraced, run, code, steps):
    assert retraced.sql(CALL_STEPS, [run, f"%{code}%"]).column("step") == list(steps)


@pytest.mark.parametrize("op", ["Log", "Fill", "__inference_train_step_*"])
def test_traces_eager_ops_and_results_have_the_steps_of_the_calls(retraced, op):
    assert retraced.tensors("varying", op=op).column("step") == list(range(14))


def test_the_result_of_a_trace_is_one_output_and_each_call_keeps_its_stack(retraced):
    results = (
        "SELECT first_step, tensor_count FROM outputs JOIN op_details AS p USING (run_id, op_id)"
        " WHERE run = 'varying' AND p.kind = 'call' ORDER BY 1"
    )
    stacks = (
        "SELECT array_agg(line ORDER BY depth) FROM execution_stacks"
        " WHERE run = 'varying' AND op_type ~ 'train_step' GROUP BY seq ORDER BY seq"
    )
    first, _, _, fourth, _, _, seventh, *_ = column_of(retraced, stacks)

    assert rows_of(retraced, results) == [(0, 5), (1, 5), (2, 4)]
    assert first != fourth == seventh


def test_why_follows_an_op_through_the_traces(retraced):
    diagnosis = retraced.why("varying", "varying_reordered")

    [fault], [mask] = diagnosis.faults, diagnosis.harmless
    assert (fault.op_name, fault.step, fault.is_new_fault) == ("Log", 10, False)
    assert [each.step for each in fault.lead_up if each.role == "output"] == [6, 7, 8, 9, 10]
    assert (mask.first_step, mask.last_step, mask.occurrences) == (0, 13, 14)


def test_the_heat_map_has_an_op_once_in_each_step(retraced):
    heat_map = retraced.heat_map("varying", search="Log", only_nonfinite=False)

    columns = zip(*heat_map.cells, strict=True)
    states = [[each.state for each in cells if each.tensors] for cells in columns]
    assert states == [[State.FINITE]] * 10 + [[State.NEG_INF]] + [[State.FINITE]] * 3


@pytest.mark.parametrize(("run", "step"), [("varying", 10), ("varying_reordered", 5)])
def test_compare_pairs_steps_whichever_trace_ran_them(retraced, run, step):
    rows = retraced.sql(
        "SELECT * FROM compare_tensors('varying_healthy', %s, all_outputs => true)"
        " WHERE op_name = 'Log'",
        [run],
    )

    assert rows[0]["step"] == step
    assert sum(rows.column("compared_tensors")) == 14


def test_a_retraced_run_has_no_caveat_and_verifies(retraced):
    assert rows_of(retraced, "SELECT kind FROM run_caveats WHERE run ~ 'varying'") == []
    assert set(retraced.verify().column("verdict")) == {"ok"}


@pytest.mark.parametrize(
    ("seconds", "graphs", "median"), [([9, 1, 9, 3], "aabb", 2), ([9, 8, 8, 1], "abcc", 8)]
)
def test_step_time_leaves_out_tracing_unless_most_calls_trace(
    archive, tmp_path, seconds, graphs, median
):
    dump = Dump(tmp_path)
    traces = {name: dump.graph("step") for name in dict.fromkeys(graphs)}
    for took, name in zip(seconds, graphs, strict=True):
        dump.now += took
        dump.call(traces[name])

    archive.ingest(dump.write())

    figure = "SELECT value / 1e6 FROM run_figures WHERE metric = 'dump_step_time'"
    assert column_of(archive, figure) == [pytest.approx(median, abs=0.01)]


@pytest.mark.parametrize("calls", [0, 4])
def test_traces_whose_calls_were_never_written_count_on_across_graphs(
    archive, dumps, tmp_path, calls
):
    for source in (dumps / "varying").iterdir():
        (tmp_path / source.name).write_bytes(source.read_bytes())
    whole = dump_file(tmp_path, "execution").read_bytes()
    ends = record_offsets(whole)
    after_call = [b for a, b in pairwise(ends) if b"__inference" in whole[a:b]]
    dump_file(tmp_path, "execution").write_bytes(whole[: [0, *after_call][calls]])

    archive.ingest(tmp_path, batch_size=17)

    assert archive.tensors("latest", op="Log").column("step") == list(range(14))


@pytest.mark.parametrize(
    ("run", "seed"), [("varying", 0), ("varying", 1), ("namesakes", 2), ("keras_partial", 3)]
)
def test_steps_do_not_depend_on_how_the_files_grow(
    archive, db_url, make_database, dumps, tmp_path, run, seed
):
    sources = [dump_file(dumps / run, suffix) for suffix in SUFFIXES]
    # The even seeds bring the calls and traces before what explains them.
    order = random.Random(seed).sample(sources[1:], 5) if seed % 2 else sources[:0:-1]
    for source in sources:
        (tmp_path / source.name).write_bytes(b"" if source in order else source.read_bytes())
    for share in (random.Random(seed).uniform(0.3, 0.8), 1):
        for source in order:
            whole = source.read_bytes()
            (tmp_path / source.name).write_bytes(whole[: int(len(whole) * share)])
            archive.ingest(tmp_path, name=run)

    with Archive(at_once := make_database()) as other:
        other.ingest(dumps / run)
    assert digest(db_url) == digest(at_once)
