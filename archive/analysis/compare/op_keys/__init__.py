"""Names each op so that other runs can find it, and stores what matching two runs needs."""

from archive.analysis.compare.op_keys.graphs import read_graphs
from archive.analysis.compare.op_keys.keys import op_keys
from archive.analysis.compare.op_keys.signatures import Signatures
from archive.db.analysis_version import ANALYSIS_VERSION
from archive.db.copy import copy_rows, update_rows
from archive.db.database import Connection
from archive.db.tables.ops import graph_signatures, ops

# A digest of all that read_graphs reads. Tables that only grow are merely counted.
_HASH = "sum(hashtextextended(({})::text, 0))"
_DIGESTS = {
    "ops": _HASH.format("op_id, graph, op_type, stack_id, position"),
    "op_inputs": _HASH.format("op_id, position, input_op_id, input_slot"),
    "outputs": _HASH.format("op_id, position, element_count"),
    "profiled_outputs": _HASH.format("op_id, slot, shape"),
    **dict.fromkeys(["stacks", "stack_frames", "source_files", "debugged_graphs"], "count(*)"),
    "file_sets": "count(wall_time)",
}
_BASIS = "SELECT md5(concat_ws(' ', %(version)s::integer, {}))".format(
    ", ".join(
        f"(SELECT {of} FROM {table} WHERE run_id = %(run)s)" for table, of in _DIGESTS.items()
    )
)


def assign_op_keys(connection: Connection, run_id: int) -> None:
    """Stores the run's op keys and signatures, unless only more steps of the same ops arrived."""
    [(basis,)] = connection.execute(_BASIS, {"run": run_id, "version": ANALYSIS_VERSION})
    is_current = connection.execute(
        "SELECT FROM graph_signatures WHERE run_id = %(run)s AND basis = %(basis)s"
        " AND NOT EXISTS (SELECT FROM ops WHERE run_id = %(run)s AND op_key IS NULL) LIMIT 1",
        {"run": run_id, "basis": basis},
    ).rowcount
    if is_current:
        return
    graphs = [Signatures(graph) for graph in read_graphs(connection, run_id)]
    update_rows(connection, ops, run_id, ["op_id"], ["op_key"], list(op_keys(graphs)))
    connection.execute("DELETE FROM graph_signatures WHERE run_id = %s", [run_id])
    rows = [
        {"run_id": run_id, "number": number, "basis": basis, **signatures.columns()}
        for number, signatures in enumerate(graphs)
    ]
    copy_rows(
        connection, graph_signatures, [[row[c.name] for c in graph_signatures.c] for row in rows]
    )
