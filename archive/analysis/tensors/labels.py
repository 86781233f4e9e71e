"""Readable names for what a dump refers to by number."""

from collections import Counter

from archive.db.copy import update_rows
from archive.db.database import Connection
from archive.db.tables.dumps import debugged_graphs
from archive.db.tables.ops import ops

_OUTERMOST_GRAPH = "(top level)"


def label_graphs(connection: Connection, run_id: int) -> None:
    """Labels each graph. Names repeat, as with every retrace, so later ones become `name #2`."""
    graphs = connection.execute(
        "SELECT graph_id, name FROM debugged_graphs JOIN file_sets AS s USING (run_id, set_id)"
        " WHERE run_id = %s ORDER BY s.wall_time, s.prefix, seq",
        [run_id],
    )
    uses: Counter[str] = Counter()
    labels: dict[str, str] = {}
    for graph_id, recorded_name in graphs:
        if graph_id not in labels:
            name = recorded_name or _OUTERMOST_GRAPH
            uses[name] += 1
            labels[graph_id] = name if uses[name] == 1 else f"{name} #{uses[name]}"
    update_rows(connection, debugged_graphs, run_id, ["graph_id"], ["graph"], list(labels.items()))
    of_ops = [("graph", graph_id, label) for graph_id, label in labels.items()]
    update_rows(connection, ops, run_id, ["kind", "graph_id"], ["graph"], of_ops)


def resolve_eager_devices(connection: Connection, run_id: int) -> None:
    """Gives eager outputs the devices that their records name only by number."""
    connection.execute(
        """
        UPDATE outputs AS o SET device_id = d.device_id
        FROM (
            SELECT DISTINCT ON (set_id, device_number) set_id, device_number, device_id
            FROM debugged_devices WHERE run_id = %(run)s ORDER BY set_id, device_number, seq
        ) AS d
        WHERE o.run_id = %(run)s AND o.device_id IS NULL
            AND (o.set_id, o.device_number) = (d.set_id, d.device_number)
        """,
        {"run": run_id},
    )
