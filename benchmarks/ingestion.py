"""How fast ingest is, and how much room its result takes."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from archive import Archive
from benchmarks.harness import Bench, Cost, bare_copy, command

Figures = Iterator[tuple[str, str]]

_SIZE = (
    "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
    " WHERE relnamespace = 'tfarchive'::regnamespace AND relkind = 'r'"
)
# What a finite FULL_HEALTH trace fills in.
_TRACE_COLUMNS = (
    "run_id, output_id, seq, step, wall_time, element_count, zero_count, negative_count,"
    " execution_seq, rank, is_nonfinite"
)
_DUMP_READERS = {"read_dump": "reading every value", "index_dump": "`update()` alone"}
_EVENT_READERS = {"read_nodes": "reading every field", "read_timings": "reading only the times"}


class _Round(NamedTuple):
    """Measured back to back, since a shared machine's speed drifts."""

    ingest: Cost
    indexing: float
    bare_copy: float


def traces(bench: Bench) -> Figures:
    dump = bench.workloads.big_dump()
    rounds = []
    for _ in range(bench.repeats):
        indexing = bench.tensorflow_takes("index_dump", dump)
        with bench.empty_archive() as archive:
            empty_size = archive.sql(_SIZE).tuples[0][0]
            cost = command(archive, "ingest", dump)
            count = archive.runs()[0]["graph_traces"]
            size = (archive.sql(_SIZE).tuples[0][0] - empty_size) / count
            if not rounds:
                parquet_size = _parquet_bytes(archive) / count
            rounds.append(_Round(cost, indexing, bare_copy(archive, "tensors", _TRACE_COLUMNS)))
    ours = sorted((each.ingest for each in rounds), key=lambda cost: cost.seconds)[len(rounds) // 2]
    yield f"ingest of {count:,} traces", f"{ours}; {count / ours.seconds:,.0f} traces/s"
    yield (
        "`DebugDataReader.update()` alone",
        f"{statistics.median(each.indexing for each in rounds):.1f} s;"
        f" {_spread([each.indexing / each.ingest.seconds for each in rounds])} times ingest",
    )
    yield "the same, then reading every value", _against(bench, "read_dump", dump, ours)
    yield (
        "bare COPY of ready rows",
        f"{statistics.median(each.bare_copy for each in rounds):.2f} s; ingest takes"
        f" {_spread([each.ingest.seconds / each.bare_copy for each in rounds])} times that",
    )
    yield "space, with indexes and rollups", f"{size:.1f} bytes a trace"
    yield "space in Parquet", f"{parquet_size:.1f} bytes a trace"
    tenfold = bench.ingest(bench.workloads.repeated(dump, 10))
    yield (
        "ingest of ten times that dump",
        f"{tenfold}; {tenfold.seconds / ours.seconds:.1f} times as long",
    )


def other_inputs(bench: Bench) -> Figures:
    recorded, repeated = bench.workloads.recorded, bench.workloads.repeated
    for label, folder, table, readers in (
        ("eager executions", repeated(recorded("eager"), 13), "executions", _DUMP_READERS),
        ("FULL_TENSOR", recorded("values"), "tensor_values", _DUMP_READERS),
        ("RunMetadata", repeated(recorded("run_metadata"), 50), "node_stats", _EVENT_READERS),
        ("RunMetadata, varying batch", recorded("varying_batch"), "node_stats", _EVENT_READERS),
    ):
        with bench.empty_archive() as archive:
            ours = command(archive, "ingest", folder)
            run = archive.runs()[0]
            floor = bare_copy(archive, table)
        megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        records = max(run[name] for name in ("executions", "graph_traces", "node_stats"))
        yield f"{label}: {records:,} records, {megabytes:,.0f} MB", str(ours)
        yield f"bare COPY of its `{table}`", f"{floor:.1f} s"
        for work, meaning in readers.items():
            yield f"TensorFlow, {meaning}", _against(bench, work, folder, ours)


def _against(bench: Bench, work: str, folder: Path, ours: Cost) -> str:
    theirs = bench.tensorflow_takes(work, folder)
    return f"{theirs:.1f} s; {theirs / ours.seconds:.1f} times ingest"


def _spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _parquet_bytes(archive: Archive) -> int:
    with tempfile.TemporaryDirectory() as folder:
        command(archive, "export", "latest", "--to", "parquet", "--output", folder)
        return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
