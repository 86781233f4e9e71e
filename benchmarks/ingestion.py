"""How fast ingest is, and how much room its result takes."""

import shutil
import statistics
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from archive import Archive
from benchmarks.harness import Bench, Cost, bare_copy, command, median_cost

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
_READERS = {
    "index_dump": "`DebugDataReader.update()` alone",
    "read_dump": "`DebugDataReader.update()`, then reading every value",
}


class _Round(NamedTuple):
    """Measured back to back, since a shared machine's speed drifts."""

    ingest: Cost
    tensorflow: float
    bare_copy: float


def traces(bench: Bench) -> Figures:
    dump = bench.workloads.big_dump()
    ours = yield from _rounds(bench, "traces", dump, "index_dump", "tensors", _TRACE_COLUMNS)
    yield _READERS["read_dump"], _against(bench, "read_dump", dump, ours)
    with bench.empty_archive() as archive:
        empty_size = archive.sql(_SIZE).tuples[0][0]
        command(archive, "ingest", dump)
        count = archive.runs()[0]["graph_traces"]
        size = (archive.sql(_SIZE).tuples[0][0] - empty_size) / count
        yield "space, with indexes and rollups", f"{size:.1f} bytes a trace"
        yield "space in Parquet", f"{_parquet_bytes(archive) / count:.1f} bytes a trace"
    yield _tenfold(bench, dump, ours)


def eager(bench: Bench) -> Figures:
    dump = bench.workloads.repeated(bench.workloads.recorded("eager"), 13)
    ours = yield from _rounds(bench, "eager executions", dump, "read_dump", "executions")
    yield _tenfold(bench, dump, ours)


def eager_keras(bench: Bench) -> Figures:
    dump = bench.workloads.recorded("eager_keras")
    yield from _rounds(bench, "executions of an eager `fit`", dump, "read_dump", "executions")


def values(bench: Bench) -> Figures:
    dump = bench.workloads.recorded("values")
    ours = yield from _rounds(bench, "`FULL_TENSOR` traces", dump, "read_dump", "tensor_values")
    if shutil.disk_usage(dump).free > 15 * _bytes_in(dump):
        label, result = _tenfold(bench, dump, ours)
        yield f"{label}, whose repeated values are stored once", result


def _rounds(
    bench: Bench, what: str, dump: Path, work: str, table: str, columns: str | None = None
) -> Generator[tuple[str, str], None, Cost]:
    """Sets ingest against TensorFlow's `work` and a bare COPY of `table`; returns its median."""
    rounds = []
    for _ in range(bench.repeats):
        theirs = bench.tensorflow_takes(work, dump)
        with bench.empty_archive() as archive:
            cost = command(archive, "ingest", dump)
            run = archive.runs()[0]
            rounds.append(_Round(cost, theirs, bare_copy(archive, table, columns)))
    ours = median_cost([each.ingest for each in rounds])
    count = max(run["executions"], run["graph_traces"])
    yield (
        f"ingest of {count:,} {what}, {_bytes_in(dump) / 1e6:,.0f} MB",
        f"{ours}; {count / ours.seconds:,.0f} a second",
    )
    yield (
        _READERS[work],
        f"{statistics.median(each.tensorflow for each in rounds):.1f} s;"
        f" {_spread([each.tensorflow / each.ingest.seconds for each in rounds])} times ingest",
    )
    yield (
        f"bare COPY of ready rows into `{table}`",
        f"{statistics.median(each.bare_copy for each in rounds):.2f} s; ingest takes"
        f" {_spread([each.ingest.seconds / each.bare_copy for each in rounds])} times that",
    )
    return ours


def _tenfold(bench: Bench, dump: Path, ours: Cost) -> tuple[str, str]:
    cost = bench.ingest(bench.workloads.repeated(dump, 10))
    return (
        "ingest of ten times that dump",
        f"{cost}; {cost.seconds / ours.seconds:.1f} times as long",
    )


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _against(bench: Bench, work: str, folder: Path, ours: Cost) -> str:
    theirs = bench.tensorflow_takes(work, folder)
    return f"{theirs:.1f} s; {theirs / ours.seconds:.1f} times ingest"


def _spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _parquet_bytes(archive: Archive) -> int:
    with tempfile.TemporaryDirectory() as folder:
        command(archive, "export", "latest", "--to", "parquet", "--output", folder)
        return _bytes_in(Path(folder))
