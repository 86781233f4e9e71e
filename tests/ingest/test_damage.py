"""Damage is reported once, and all that is intact around it is kept."""

import json
import os

import numpy as np
import pytest

from archive.formats.dumps.summaries import Mode
from archive.formats.protobuf.messages import DebugEvent
from archive.ingest.progress import Progress
from tests.support.cli import tfarchive
from tests.support.dumps import Dump, dump_file, record_offsets, vector
from tests.support.queries import column_of, rows_of
from tests.support.samples import copy_of, sample

TRACES = "graph_execution_traces"


def flip(path, record, within):
    """Flips a byte of a record, and returns the record's offset."""
    data = bytearray(path.read_bytes())
    offsets = record_offsets(data)
    data[(offsets[record + 1] if within < 0 else offsets[record]) + within] ^= 0x10
    path.write_bytes(data)
    return offsets[record]


@pytest.mark.parametrize(
    ("within", "kind"),
    [(1, "length"), (9, "length"), (30, "payload"), (-2, "payload")],
)
def test_a_flipped_byte_is_reported_once_with_its_place(archive, db_url, tmp_path, within, kind):
    folder = copy_of("mode_full_health", tmp_path / "run")
    traces = dump_file(folder, TRACES)
    offset = flip(traces, 2, within)

    first = tfarchive("ingest", str(folder), db=db_url)
    os.utime(traces)
    again = tfarchive("ingest", str(folder), db=db_url)

    assert (first.code, again.code) == (1, 0)
    assert traces.name in first.stderr
    assert rows_of(archive, "SELECT run, file, byte_offset, kind FROM ingest_problems") == [
        ("run", str(traces), offset, f"bad_{kind}_checksum")
    ]
    kept = "SELECT seq FROM tensor_health WHERE kind = 'graph' ORDER BY 1"
    assert column_of(archive, kept) == [0, 1, 3, 4, 5, 6, 7, 8]


def test_a_damaged_run_is_never_called_finite(archive, tmp_path):
    dump = Dump(tmp_path / "run")
    for _ in range(3):
        dump.execute("Log")
    archive.ingest(dump.write())
    assert column_of(archive, "SELECT health FROM run_summary") == ["finite"]

    with dump.path("execution").open("ab") as file:
        file.write(bytes(100))
    archive.ingest(dump.folder)

    assert column_of(archive, "SELECT health FROM run_summary") == ["unknown"]


def test_a_zeroed_tail_that_is_filled_in_later_heals(archive, tmp_path):
    folder = copy_of("mode_full_health", tmp_path / "run")
    traces = dump_file(folder, TRACES)
    data = traces.read_bytes()
    traces.write_bytes(data[: record_offsets(data)[4]].ljust(len(data), b"\0"))
    assert len(archive.ingest(folder).problems) == 1

    traces.write_bytes(data)
    archive.ingest(folder)

    assert rows_of(archive, "SELECT graph_traces, problems FROM run_summary") == [(9, 0)]


@pytest.mark.parametrize(("is_one_record", "line"), [(True, 16), (False, None)])
def test_lost_source_records_never_shift_a_frame_to_another_file(
    archive, tmp_path, is_one_record, line
):
    dump = Dump(tmp_path / "run")
    for index in range(1, 5):
        dump.add("source_files", source_file={"file_path": b"/src/%d.py" % index})
    frame = {"id": b"frame", "file_line_col": {"file_index": 3, "line": 16}}
    dump.add("stack_frames", stack_frame_with_id=frame)
    dump.add(
        "execution", execution={"op_type": b"Log", "code_location": {"stack_frame_ids": [b"frame"]}}
    )
    dump.write()
    data = dump.path("source_files").read_bytes()
    offsets = record_offsets(data)
    start, stop = offsets[1], offsets[1] + 4 if is_one_record else offsets[3]
    dump.path("source_files").write_bytes(data[:start] + bytes(stop - start) + data[stop:])

    archive.ingest(dump.folder)

    assert rows_of(archive, "SELECT file, line FROM stacks") == [(line and "/src/3.py", line)]


@pytest.mark.parametrize("is_archived_first", [False, True])
def test_damaged_metadata_loses_nothing_else(archive, tmp_path, is_archived_first):
    folder = copy_of("mode_full_health", tmp_path / "run")
    if is_archived_first:
        archive.ingest(folder)
    flip(dump_file(folder, "metadata"), 0, 20)

    assert len(archive.ingest(folder).problems) == 1
    assert rows_of(archive, "SELECT run, graph_traces FROM run_summary") == [("run", 9)]


def test_one_bad_file_blocks_no_other(archive, tmp_path):
    text = (sample("rm_session") / "run_metadata.json").read_text()
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "cut.json").write_text(text[: len(text) // 2])
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "a" / "knot").symlink_to(tmp_path / "a" / "knot")
    os.mkfifo(tmp_path / "a" / "pipe")
    copy_of("non_ascii", tmp_path / "b")

    report = archive.ingest(tmp_path)

    assert [run.run for run in report.runs] == ["b"]
    assert sorted(each.kind for each in report.problems) == ["cut_short", *["symlink_loop"] * 2]
    assert archive.ingest(tmp_path).problems == []

    (tmp_path / "a" / "cut.json").write_text(text)
    archive.ingest(tmp_path)
    assert column_of(archive, "SELECT DISTINCT kind FROM ingest_problems") == ["symlink_loop"]


def test_awkward_records_are_all_kept_and_json_stays_valid(archive, db_url, tmp_path):
    dump = Dump(tmp_path / "run", script=b"/src/\xff.py")
    graph = dump.graph("step")
    name = b"nul\0 bad\xff " + os.urandom(4000).hex().encode()
    dump.op(graph, name, "Log", inputs=[b"x:99999999999999", b"^y"], code=b"x = '\0\xfe'")
    dump.trace(graph, name, nan=1, dtype=200)
    dump.trace(graph, name, proto=vector([np.inf] * 11))
    dump.trace(graph, name, mode=77)
    dump.trace(graph, name, mode=Mode.FULL_TENSOR, proto=vector([np.nan, np.inf, -np.inf]))
    dump.add(TRACES, graph_id=b"bare", step=12)
    dump.add(TRACES, wall_time=np.nan, step=-3, graph_execution_trace={"op_name": b"lost"})
    dump.add("execution", wall_time=1e300, execution={"op_type": b"__inference_f_1"})
    dump.records[TRACES].append(b"\xff\xff\xff")
    dump.records["graphs"].append(DebugEvent().SerializeToString() + b"\xfa\x06\x01x")

    report = archive.ingest(dump.write())

    assert [each.kind for each in report.problems] == ["malformed"] * 3
    tensors = tfarchive("tensors", "run", "--format", "json", db=db_url).stdout
    rows = json.loads(tensors, parse_constant=pytest.fail)
    rows.sort(key=lambda row: row["seq"])
    assert [row["is_nonfinite"] for row in rows] == [True, None, None, True, None]
    assert rows[0]["op_name"].startswith("nul\\x00 bad\\xff ")
    assert (rows[0]["file"], rows[0]["code"]) == ("/src/\\xff.py", "x = '\\x00\\xfe'")
    assert column_of(archive, "SELECT event_step FROM tensors WHERE seq = 5") == [-3]
    others = rows_of(archive, "SELECT graph_id, event_step FROM other_events ORDER BY 1")
    assert others == [("bare", 12), *[(None, None)] * 4]
    for command in (["runs"], ["show", "run"], ["executions", "run"], ["why", "run"]):
        assert tfarchive(*command, db=db_url).code == 0


def test_equal_values_are_stored_once_and_large_ones_keep_their_statistics(archive, tmp_path):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("step")
    for values in ([1, 2], [1, 2], [3, 0, -4, np.nan]):
        dump.trace(graph, "x", mode=Mode.FULL_TENSOR, proto=vector(values))

    archive.ingest(dump.write(), max_value_bytes=16, batch_size=1)

    query = "SELECT is_value_kept, nan_count, minimum, norm FROM tensor_health WHERE seq = 2"
    assert rows_of(archive, query) == [(False, 1, -4, 5)]
    assert column_of(archive, "SELECT count(*) FROM tensor_values") == [2]
    assert "values_left_out" in column_of(archive, "SELECT kind FROM run_caveats")


@pytest.mark.parametrize("moment", ["scanned", "advanced"])
def test_a_file_that_seems_shorter_than_it_was_listed_is_read_again(archive, tmp_path, moment):
    folder = copy_of("train_broken", tmp_path / "run")
    traces = dump_file(folder, TRACES)
    whole, listed = traces.read_bytes(), traces.stat()

    def lag(_self, _bytes):
        is_open = archive.sql(f"SELECT FROM files WHERE kind = '{TRACES}'").tuples
        if moment == "scanned" or is_open:
            os.truncate(traces, 50_000)

    first = archive.ingest(folder, progress=type("Lagging", (Progress,), {moment: lag})())
    traces.write_bytes(whole)
    os.utime(traces, ns=(listed.st_atime_ns, listed.st_mtime_ns))
    archive.ingest(folder)

    assert [problem.kind for problem in first.problems] == ["unreadable"]
    [run] = archive.runs()
    assert (run["graph_traces"], run["problems"]) == (len(record_offsets(whole)) - 1, 0)
