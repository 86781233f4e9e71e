"""Estimates the room that a run takes, without reading its millions of rows."""

from functools import partial

from archive.analysis.marks import Marks, Source
from archive.analysis.runs.tallies import tally_executions, tally_values
from archive.db.run_tables import RECORDED_TABLES, for_each_table
from archive.db.tables import Retention, is_large
from archive.db.tables.dumps import op_creations, stack_frames, stacks
from archive.db.tables.ops import graph_signatures, op_inputs, ops
from archive.db.tables.rollups import run_sizes
from archive.db.tables.runs import files
from archive.db.tables.tensors import calls

# A row with its index entries and digest, by column of run_totals, as measured on large runs.
_BYTES_PER_COUNTED_ROW = {"tensors": 104, "executions": 250, "node_stats": 158, "scalars": 27}
# Beside a row's own bytes: its pointer in the page, and an entry in the primary key.
_ROW_OVERHEAD_BYTES = 45
_VALUE_ROW_BYTES = 180
_CALL_ROW_BYTES = 96 + _ROW_OVERHEAD_BYTES

# The rows of `files` hold paths, which would make the size depend on where the run was read.
_MEASURED = [
    table
    for table in RECORDED_TABLES
    if not is_large(table) and table not in (files, run_sizes, calls)
]
# The largest of those that further steps leave alone.
_OF_PROGRAM = [op_creations, stack_frames, stacks, ops, op_inputs, graph_signatures]


def measure_size(marks: Marks) -> None:
    connection, run_id = marks.connection, marks.run_id
    aggregate = f"sum(pg_column_size(t.*) + {_ROW_OVERHEAD_BYTES})"
    measure = partial(for_each_table, connection, run_id, aggregate=aggregate)
    sizes = measure(table for table in _MEASURED if table not in _OF_PROGRAM)
    basis = marks.basis(Source.PROGRAM, Source.PROFILES)
    sizes |= marks.result("size of the program", basis, lambda: measure(_OF_PROGRAM))
    detail = sum(
        sizes[table.name] for table in _MEASURED if table.info["retention"] is Retention.PRUNED
    )
    summary = sum(sizes.values()) - detail
    counted = " + ".join(f"{name} * {size}" for name, size in _BYTES_PER_COUNTED_ROW.items())
    if marks.set_ids:
        values = tally_values(marks)
        detail += values.stored_bytes + values.values * _VALUE_ROW_BYTES
        summary += _CALL_ROW_BYTES * sum(e.executions for e in tally_executions(marks) if e.is_call)
    connection.execute(
        f"INSERT INTO run_sizes SELECT run_id, %s, %s + {counted} FROM run_totals WHERE run_id = %s"
        " ON CONFLICT (run_id) DO UPDATE"
        " SET (summary_bytes, detail_bytes) = (excluded.summary_bytes, excluded.detail_bytes)",
        [summary, detail, run_id],
    )
