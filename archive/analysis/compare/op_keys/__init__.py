"""Names each op so that other runs can find it, and stores what matching two runs needs."""

from archive.analysis.compare.op_keys.anchors import Attachment
from archive.analysis.compare.op_keys.graphs import read_graphs
from archive.analysis.compare.op_keys.keys import op_keys
from archive.analysis.compare.op_keys.names import fingerprint
from archive.analysis.compare.op_keys.signatures import Signatures
from archive.db.analysis_version import ANALYSIS_VERSION
from archive.db.copy import Row, copy_rows, update_rows
from archive.db.database import Connection
from archive.db.tables.ops import graph_signatures, ops

_UNATTACHED = Attachment(anchor=-1, role=0)

# A digest of all that read_graphs reads. Tables that only grow are merely counted.
_BASIS = """
    SELECT md5(concat_ws(' ',
        %(version)s::integer,
        (
            SELECT sum(hashtextextended((op_id, graph, op_type, stack_id, position)::text, 0))
            FROM ops WHERE run_id = %(run)s
        ),
        (
            SELECT sum(hashtextextended((op_id, position, input_op_id, input_slot)::text, 0))
            FROM op_inputs WHERE run_id = %(run)s
        ),
        (
            SELECT sum(hashtextextended((op_id, position, element_count)::text, 0))
            FROM outputs WHERE run_id = %(run)s
        ),
        (
            SELECT sum(hashtextextended((op_id, slot, shape)::text, 0))
            FROM profiled_outputs WHERE run_id = %(run)s
        ),
        (SELECT count(*) FROM stacks WHERE run_id = %(run)s),
        (SELECT count(*) FROM stack_frames WHERE run_id = %(run)s),
        (SELECT count(*) FROM source_files WHERE run_id = %(run)s),
        (SELECT count(*) FROM debugged_graphs WHERE run_id = %(run)s),
        (SELECT count(wall_time) FROM file_sets WHERE run_id = %(run)s)
    ))
"""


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
    rows = [(run_id, number, basis, *_stored(each)) for number, each in enumerate(graphs)]
    copy_rows(connection, graph_signatures, rows)


def _stored(signatures: Signatures) -> Row:
    """A graph's row of graph_signatures, from `kind` on. SQL counts ops from 1."""
    graph, feeders = signatures.graph, signatures.feeders
    attachments = [
        signatures.attachments.get(index, _UNATTACHED) for index in range(len(graph.ops))
    ]
    edges = [(index, edge) for index, op in enumerate(graph.ops) for edge in op.inputs]
    return (
        *(graph.kind, graph.name, graph.caller and fingerprint(*graph.caller[:2]), graph.has_run),
        signatures.structure(signatures.sites),
        fingerprint([op.size for op in graph.ops]),
        *signatures.features(),
        [op.op_id for op in graph.ops],
        [index in feeders for index in range(len(graph.ops))],
        [each.anchor + 1 for each in attachments],
        [each.role for each in attachments],
        signatures.types,
        signatures.functions,
        signatures.lines,
        signatures.by_code(),
        signatures.by_counted_ancestry(),
        signatures.by_sized_ancestry(),
        signatures.by_detail(),
        signatures.by_sized_descendants(),
        signatures.by_size(),
        signatures.by_width(),
        signatures.by_ancestry(),
        signatures.by_neighbourhood(),
        signatures.by_order(),
        signatures.by_name(),
        [edge.other + 1 for _, edge in edges],
        [index + 1 for index, _ in edges],
        [edge.port for _, edge in edges],
    )
