"""Every real dump, against what TensorFlow's own readers found in it."""

from collections import Counter

import pytest

from tests.support.queries import rows_of
from tests.support.samples import SAMPLES, expected, public

DUMPS = [
    name
    for name, folder in SAMPLES.items()
    if (folder / "expected.json").exists() and "file_sets" in expected(name)
]
# TensorFlow stops at this sample's damage; the archive goes on.
INTACT_DUMPS = [name for name in DUMPS if name != "damaged_crc"]
FILE_SETS = [
    pytest.param(name, file_set, id=f"{name}-{index}")
    for name in INTACT_DUMPS
    for index, file_set in enumerate(expected(name)["file_sets"])
]
RECORD_TABLES = {
    "source_file": "source_files",
    "stack_frame_with_id": "stack_frames",
    "debugged_graph": "debugged_graphs",
    "debugged_device": "debugged_devices",
    "graph_op_creation": "op_creations",
    "execution": "executions",
    "debug_metadata": "file_sets",
}


class StoredSet:
    def __init__(self, connection, name, file_set):
        self._connection = connection
        [self._scope] = connection.execute(
            "SELECT run_id, set_id FROM file_sets JOIN runs USING (run_id)"
            " WHERE prefix = %s AND location = %s",
            [file_set["prefix"], str(SAMPLES[name])],
        ).fetchall()

    def rows(self, columns, source, rest=""):
        query = f"SELECT {columns} FROM {source} WHERE (run_id, set_id) = (%s, %s) {rest}"
        return self._connection.execute(query, self._scope).fetchall()

    def value(self, column, source, rest=""):
        return self.rows(column, source, rest)[0][0]


@pytest.fixture(scope="module")
def stored(samples):
    with samples.database.connect(read_only=True) as connection:
        yield lambda name, file_set: StoredSet(connection, name, file_set)


@pytest.mark.parametrize(("name", "file_set"), FILE_SETS)
def test_every_record_is_kept(stored, name, file_set):
    kept = stored(name, file_set)
    counts = {payload: kept.value("count(*)", table) for payload, table in RECORD_TABLES.items()}
    traces = kept.rows("op_type, device", "tensor_health", "AND kind = 'graph'")

    assert +Counter(counts, graph_execution_trace=len(traces)) == file_set["records"]
    assert Counter(op_type or "?" for op_type, _ in traces) == file_set["trace_op_types"]
    assert Counter(device for _, device in traces) == file_set["trace_devices"]
    assert (
        dict(kept.rows("op_type, count(*)", "op_creations", "GROUP BY 1"))
        == (file_set["graph_op_types"])
    )
    executed = kept.rows("op_type", "executions JOIN ops USING (run_id, op_id)")
    assert Counter(op_type for (op_type,) in executed) == file_set["execution_op_types"]
    assert [n for (n,) in kept.rows("name", "debugged_graphs", "ORDER BY seq")] == file_set[
        "graphs"
    ]
    assert kept.rows("tensorflow_version, coalesce(tfdbg_run_id, '')", "file_sets") == [
        (file_set["tensorflow_version"], file_set["tfdbg_run_id"])
    ]
    texts = "source_files JOIN source_texts USING (text_digest)"
    assert kept.value("coalesce(sum(cardinality(lines)), 0)", texts) == file_set["source_lines"]
    torn = kept.rows("kind, unread_bytes", "files", "AND unread_bytes > 0")
    assert dict(torn) == file_set["torn_tail_bytes"]


@pytest.mark.parametrize(("name", "file_set"), FILE_SETS)
def test_each_trace_belongs_to_the_call_that_follows_it(stored, name, file_set):
    kept = stored(name, file_set)
    traces = "tensors JOIN outputs USING (run_id, output_id)"
    per_call = dict(kept.rows("execution_seq, count(*)", traces, "AND kind = 'graph' GROUP BY 1"))
    calls = [seq for (seq,) in kept.rows("seq", "calls", "ORDER BY seq")]

    assert [per_call.get(seq, 0) for seq in calls] == file_set["traces_per_call"]
    assert per_call.get(None, 0) == file_set["traces_after_last_call"]


@pytest.mark.parametrize(("name", "file_set"), FILE_SETS)
@pytest.mark.parametrize(("kind", "key"), [("graph", "traces"), ("eager", "eager")])
def test_nonfinite_tensors_have_their_counts_and_the_users_line(stored, name, file_set, kind, key):
    known = file_set[f"nonfinite_{key}"]
    rows = stored(name, file_set).rows(
        "seq, output_slot, op_type, ARRAY[neg_inf_count, pos_inf_count, nan_count],"
        " file, line, function, code",
        "tensor_health",
        f"AND kind = '{kind}' AND is_nonfinite",
    )

    assert len(rows) == known["tensors"]
    totals = [sum(row[3][index] or 0 for row in rows) for index in range(3)]
    assert totals == list(known["elements"].values())
    found = {(seq, slot): rest for seq, slot, *rest in rows}
    for first in known["first_per_output"]:
        op_type, counts, *place = found[first["index"], first["slot"]]
        assert (op_type or "?") == first["op_type"]
        flag_only = first["neginf_posinf_nan"] is True
        assert counts == ([None] * 3 if flag_only else first["neginf_posinf_nan"])
        if first["source"]:
            assert place == list(first["source"].values())
        else:  # TensorFlow does not look for a worker's stacks in the chief's files.
            assert place[0] == ("/src/train/shared_run_id.py" if name == "shared_run_id" else None)


def test_a_flipped_bit_costs_one_trace_and_is_reported(samples):
    traces = "SELECT seq FROM tensor_health WHERE run = 'damaged_crc' AND kind = 'graph' ORDER BY 1"
    problems = "SELECT byte_offset, kind FROM ingest_problems WHERE run = 'damaged_crc'"

    assert [seq for (seq,) in rows_of(samples, traces)] == [0, 1, 3, 4, 5, 6, 7, 8]
    assert rows_of(samples, problems) == [(348, "bad_payload_checksum")]


@pytest.mark.parametrize(
    ("run", "op_name", "step"),
    [
        ("train_broken", "Log", 8),
        ("ring_overflow", "Log", 38),
        ("mirrored", "replica_1/Log", 2),
        ("session_v1", "Log", 3),
        ("control_flow", "Log", 1),
        ("mode_curt_health", "Log", 1),
        ("tf22_concise_health", "Log", 1),
    ],
)
def test_the_first_bad_step_is_the_known_one(samples, run, op_name, step):
    query = (
        "SELECT min(step) FROM tensor_health"
        f" WHERE run = '{run}' AND op_name = '{op_name}' AND is_nonfinite"
    )

    assert rows_of(samples, query) == [(step,)]


def test_validation_is_counted_apart_and_dataset_functions_have_no_step(samples):
    query = (
        "SELECT graph, min(step), max(step) FROM tensor_health"
        " WHERE run = 'keras_fit' AND kind = 'graph' GROUP BY 1"
    )
    steps = {graph: span for graph, *span in rows_of(samples, query)}

    assert steps.pop("one_step_on_data") == [0, 7]
    assert steps.pop("one_step_on_data #2") == [0, 1]
    assert steps
    assert all(g.startswith("Dataset_") and span == [None, None] for g, span in steps.items())


def test_a_proto_whose_slot_is_unknown_is_given_none(samples):
    query = "SELECT op_type, output_slot, dtype FROM tensor_health WHERE run = 'filtered'"

    assert ("Unique", None, "int32") in rows_of(samples, f"{query} AND kind = 'eager'")
    assert rows_of(samples, f"{query} AND kind = 'graph'") == [("Unique", 1, "int32")]


@pytest.mark.parametrize(
    ("run", "health", "caveat"),
    [
        ("mode_no_tensor", "unknown", "no_health"),
        ("mode_shape", "unknown", "no_health"),
        ("killed_ring", "unknown", "no_records"),
        ("filtered", "unknown", "filtered"),
        ("ring_flushed", "unknown", "missing_traces"),
        ("ring_overflow", "nonfinite", "ring_buffer"),
        ("killed", "nonfinite", "unfinished_file"),
        ("awkward_calls", "nonfinite", "untraced_function"),
        ("rm_tf2", "unknown", "no_timings"),
        ("keras_fit", "finite", None),
        ("keras_fit_2_per_call", "finite", None),
        ("tf24_keras_fit", "finite", None),
    ],
)
def test_health_is_finite_only_where_nothing_was_hidden(samples, run, health, caveat):
    kinds = [k for (k,) in rows_of(samples, f"SELECT kind FROM run_caveats WHERE run = '{run}'")]

    assert rows_of(samples, f"SELECT health FROM run_summary WHERE run = '{run}'") == [(health,)]
    assert caveat in kinds if caveat else not kinds


def test_one_folder_can_hold_two_runs_and_one_run_three_sets(samples):
    query = (
        "SELECT count(DISTINCT run_id), count(*) FROM runs JOIN file_sets USING (run_id)"
        " WHERE name LIKE '{}%'"
    )

    assert rows_of(samples, query.format("reused_root")) == [(2, 2)]
    assert rows_of(samples, query.format("shared_run_id")) == [(1, 3)]


def test_a_source_text_is_stored_once(samples):
    query = (
        "SELECT count(*), count(DISTINCT text_digest) FROM source_files JOIN runs USING (run_id)"
        " WHERE path = '/src/train/train.py' AND name IN ('train_healthy', 'train_broken')"
    )

    assert rows_of(samples, query) == [(2, 1)]


def test_public_dumps_keep_every_intact_frame(archive):
    report = archive.ingest(public("three_dumps_damaged"))
    summary = "SELECT stack_frames, problems, health FROM run_summary ORDER BY started_at"

    assert len(report.problems) == 2
    assert rows_of(archive, summary) == [
        (0, 0, "unknown"),
        (614, 0, "unknown"),
        (470, 2, "unknown"),
    ]


def test_public_empty_payloads_are_counted_and_explained(archive):
    archive.ingest(public("tf2_empty_payloads"))

    assert rows_of(archive, "SELECT profiles, node_stats FROM run_summary") == [(50, 0)]
    assert rows_of(archive, "SELECT kind FROM run_caveats") == [("empty_profiles",)]


def test_the_graph_that_keras_logs_by_itself_raises_no_caveat(archive):
    archive.ingest(public("tf2_keras_graph"))

    assert rows_of(archive, "SELECT kind FROM run_caveats") == []
