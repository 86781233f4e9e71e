"""How fast ingest is, and how much room its result takes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from archive import Archive
from benchmarks.harness import Bench, command, seconds_of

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


def traces(bench: Bench) -> Figures:
    dump = bench.workloads.big_dump()
    indexed, read = bench.tensorflow_reads("dump", dump)
    costs, floors = [], []
    for turn in range(bench.repeats):
        with bench.empty_archive() as archive:
            empty_size = archive.sql(_SIZE).tuples[0][0]
            costs.append(command(archive, "ingest", dump))
            count = archive.runs()[0]["graph_traces"]
            if turn == 0:
                size = (archive.sql(_SIZE).tuples[0][0] - empty_size) / count
                parquet_size = _parquet_bytes(archive) / count
            floors.append(_bare_copy_seconds(archive))
    ours = sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]
    floor = sorted(floors)[len(floors) // 2]
    yield f"ingest of {count:,} traces", f"{ours}; {count / ours.seconds:,.0f} traces/s"
    yield "`DebugDataReader.update()` alone", _against(indexed, ours.seconds)
    yield "the same, then reading every value", _against(read, ours.seconds)
    yield (
        "bare COPY of ready rows",
        f"{floor:.2f} s; ingest takes {ours.seconds / floor:.2f} times that",
    )
    yield "space, with indexes and rollups", f"{size:.1f} bytes a trace"
    yield "space in Parquet", f"{parquet_size:.1f} bytes a trace"
    tenfold = bench.ingest(bench.workloads.repeated(dump, 10))
    yield (
        "ingest of ten times that dump",
        f"{tenfold}; {tenfold.seconds / ours.seconds:.1f} times as long",
    )


def other_inputs(bench: Bench) -> Figures:
    workloads = bench.workloads
    for label, kind, folder in (
        ("eager executions", "dump", workloads.repeated(workloads.recorded("eager"), 13)),
        ("FULL_TENSOR", "dump", workloads.recorded("values")),
        ("RunMetadata", "events", workloads.repeated(workloads.recorded("run_metadata"), 50)),
    ):
        _, read = bench.tensorflow_reads(kind, folder)
        with bench.empty_archive() as archive:
            ours = command(archive, "ingest", folder)
            run = archive.runs()[0]
        megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        records = max(run[name] for name in ("executions", "graph_traces", "node_stats"))
        yield (
            f"{label}: {records:,} records, {megabytes:,.0f} MB",
            f"{ours}; TensorFlow reads it in {_against(read, ours.seconds)}",
        )


def _against(theirs: float, ours: float) -> str:
    return f"{theirs:.1f} s, {theirs / ours:.1f} times ingest"


def _parquet_bytes(archive: Archive) -> int:
    with tempfile.TemporaryDirectory() as folder:
        command(archive, "export", "latest", "--to", "parquet", "--output", folder)
        return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def _bare_copy_seconds(archive: Archive) -> float:
    """Empties the table tensors, and sends its rows back in one COPY."""
    out = (
        f"COPY (SELECT {_TRACE_COLUMNS} FROM tensors ORDER BY step NULLS FIRST, seq)"
        " TO STDOUT (FORMAT BINARY)"
    )
    with archive.database.connect() as connection, connection.cursor() as cursor:
        with cursor.copy(out) as copy:
            rows = b"".join(copy)
        connection.execute("TRUNCATE tensors")

        def load() -> None:
            with cursor.copy(f"COPY tensors ({_TRACE_COLUMNS}) FROM STDIN (FORMAT BINARY)") as copy:
                copy.write(rows)

        return seconds_of(load)
