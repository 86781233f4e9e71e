"""The views over dumps: a sample, a query, and the rows that it must give."""

import pytest

from archive import Archive
from tests.support.samples import sample


@pytest.fixture(scope="module")
def query(samples_url):
    with Archive(samples_url) as archive:
        yield lambda statement, *params: archive.sql(statement, params).tuples


@pytest.mark.parametrize(
    ("run", "finite", "nonfinite"),
    [
        ("mode_no_tensor", (None, None, None, None), (None, None, None, None)),
        ("mode_shape", (None, None, None, None), (None, None, None, None)),
        ("mode_curt_health", (False, 0, 0, None), (True, None, None, None)),
        ("mode_concise_health", (False, 0, 0, None), (True, 1, 1, None)),
        ("mode_full_health", (False, 0, 0, 3), (True, 1, 1, 1)),
        ("mode_full_tensor", (False, 0, 0, 3), (True, 1, 1, 1)),
    ],
)
def test_a_count_is_zero_only_where_it_was_measured(query, run, finite, nonfinite):
    assert query(
        "SELECT is_nonfinite, nan_count, neg_inf_count, positive_count FROM tensor_health"
        " WHERE run = %s AND op_name = 'Log' AND step < 2 ORDER BY step",
        run,
    ) == [finite, nonfinite]


def test_an_unchecked_execution_is_not_called_clean(query):
    assert query(
        "SELECT run, array_agg(nonfinite_outputs ORDER BY seq) FROM execution_details"
        " WHERE run IN ('mode_curt_health', 'mode_shape') GROUP BY run ORDER BY run"
    ) == [("mode_curt_health", [0, 1, 0, 1, 0]), ("mode_shape", [None] * 5)]


@pytest.mark.parametrize(
    ("view", "table"),
    [
        ("tensor_health", "tensors"),
        ("execution_details", "executions"),
        ("op_details", "ops"),
        ("op_edges", "op_inputs"),
    ],
)
def test_dangling_references_lose_no_rows(query, view, table):
    whole_rows = f"SELECT count(length(ROW(v.*)::text)) FROM {view} AS v"
    assert query(whole_rows) == query(f"SELECT count(*) FROM {table}")


def test_edges_and_graphs_are_named(query):
    assert query(
        "SELECT input_op_name, input_op_type, input_slot FROM op_edges"
        " WHERE run = 'mode_shape' AND op_name = 'Log'"
    ) == [("MatMul", "MatMul", 0)]
    assert query(
        "SELECT ops, calls, outer_graph IS NOT NULL FROM dump_graphs"
        " WHERE run = 'mode_shape' AND name = 'forward'"
    ) == [(10, 3, True)]


def test_a_stack_ends_in_the_line_that_the_source_has(query):
    assert query(
        "SELECT s.code FROM op_stacks AS s JOIN source_lines AS l USING (run, file, line)"
        " WHERE run = 'train_broken' AND op_name = 'Log' AND s.code = btrim(l.code)"
        " ORDER BY depth DESC LIMIT 1"
    )[0][0].startswith("log_probs = tf.math.log(probs)")
    assert query(
        "SELECT count(*) > 0, count(*) FILTER (WHERE code LIKE '%%' || chr(13)) FROM source_lines"
        " WHERE run = 'non_ascii'"
    ) == [(True, 0)]


def test_a_killed_dumps_frames_are_there_and_unknown(query):
    assert query(
        "SELECT count(*) > 0, count(file), count(code) FROM execution_stacks WHERE run = 'killed'"
    ) == [(True, 0, 0)]


def test_a_frame_recorded_twice_appears_once(archive, connection):
    archive.ingest(sample("mode_shape"))
    before = archive.stack("latest", "Log").tuples
    connection.execute(
        "CREATE TEMP TABLE again AS SELECT * FROM stack_frames; UPDATE again SET seq = seq + 1000;"
        " INSERT INTO stack_frames SELECT * FROM again"
    )
    assert archive.stack("latest", "Log").tuples == before != []
