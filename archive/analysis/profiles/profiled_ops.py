"""The order, inputs and outputs of profiled ops, which pruning keeps and comparisons read.

Each query reads one table, and the joins are made here: a run that has just been written has no
statistics yet, and the planner would join its thousands of rows in nested loops.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from archive.analysis.profiles.profiled_outputs import output_rows
from archive.db.copy import Row, copy_rows, update_rows
from archive.db.database import Connection
from archive.db.ids import content_id
from archive.db.tables.ops import op_inputs, ops
from archive.db.tables.profiles import profiled_outputs
from archive.formats.run_metadata.node_names import RECEIVE_TYPES, SEND_TYPES, Input, label_inputs

_NUMBERED_GRAPH = re.compile(r" #\d+$")
# Partitioning names a transfer after the node whose output it carries.
_TRANSFER_NAME = re.compile(r"(.+)/_\d+")


@dataclass(frozen=True, slots=True)
class _Op:
    graph: str
    name: str
    type: str | None


def analyse_profiled_ops(connection: Connection, run_id: int) -> None:
    """Stores the ops' order, inputs and outputs, unless pruned. It needs the profiles' order."""
    labels = _labels_in_order_of_first_run(connection, run_id)
    if not labels:
        return
    known = {
        op_id: _Op(_NUMBERED_GRAPH.sub("", graph), name, op_type)
        for op_id, graph, name, op_type in connection.execute(
            "SELECT op_id, graph, op_name, op_type FROM ops"
            " WHERE run_id = %s AND kind = 'profiled' ORDER BY position, op_id",
            [run_id],
        )
    }
    ordered = {op_id: known[op_id] for op_id in labels} | known
    rows = list(_numbered(ordered))
    update_rows(connection, ops, run_id, ["op_id"], ["position", "graph"], rows)

    timed = [run_id, list(labels)]
    connection.execute("DELETE FROM op_inputs WHERE run_id = %s AND op_id = ANY(%s)", timed)
    inputs = _input_rows(ordered, labels, _graph_inputs(connection, run_id))
    copy_rows(connection, op_inputs, [(run_id, *row) for row in inputs])
    connection.execute("DELETE FROM profiled_outputs WHERE run_id = %s AND op_id = ANY(%s)", timed)
    outputs = output_rows(connection, run_id)
    copy_rows(connection, profiled_outputs, [(run_id, *row) for row in outputs])


def _labels_in_order_of_first_run(connection: Connection, run_id: int) -> dict[int, str | None]:
    """Reads each op's timeline label, skipping profiles that timed the same ops as another."""
    firsts = connection.execute(
        "SELECT DISTINCT ON (op_set_id) position, profile_id FROM profiles"
        " WHERE run_id = %s AND op_set_id IS NOT NULL ORDER BY op_set_id, position",
        [run_id],
    )
    labels: dict[int, str | None] = {}
    seen: set[int] = set()
    for _, profile_id in sorted(firsts):
        in_order = connection.execute(
            "SELECT node_id FROM node_stats WHERE run_id = %s AND profile_id = %s"
            " GROUP BY node_id ORDER BY min(start_ns), min(position)",
            [run_id, profile_id],
        )
        places = {node: place for place, (node,) in enumerate(in_order) if node not in seen}
        seen.update(places)
        nodes = connection.execute(
            "SELECT node_id, op_id, CASE WHEN kind = 'host' THEN label END FROM timed_nodes"
            " WHERE run_id = %s AND node_id = ANY(%b::bigint[]) AND op_id IS NOT NULL",
            [run_id, list(places)],
            prepare=False,
        )
        for _, op_id, label in sorted(nodes, key=lambda node: places[node[0]]):
            labels[op_id] = labels.get(op_id) or label
    return labels


def _numbered(ordered: Mapping[int, _Op]) -> Iterator[Row]:
    """Gives each op a position and a graph. A name's second type goes to a second graph."""
    uses: Counter[tuple[str, str]] = Counter()
    for position, (op_id, op) in enumerate(ordered.items()):
        uses[op.graph, op.name] += 1
        number = uses[op.graph, op.name]
        yield op_id, position, op.graph if number == 1 else f"{op.graph} #{number}"


def _input_rows(
    ordered: Mapping[int, _Op],
    labels: Mapping[int, str | None],
    from_graphs: Mapping[tuple[str, str | None], Sequence[Input]],
) -> Iterator[Row]:
    producers = {(op.graph, op.name): op_id for op_id, op in reversed(list(ordered.items()))}
    for op_id, label in labels.items():
        op = ordered[op_id]
        inputs = from_graphs.get((op.name, op.type))
        for position, edge in enumerate(label_inputs(label or "") if inputs is None else inputs):
            name, slot = edge.name, edge.slot
            transfer = _TRANSFER_NAME.fullmatch(name)
            if transfer and (op.graph, name) not in producers:
                name, slot = transfer[1], None
            producer = producers.get((op.graph, name), content_id("untimed op", name))
            yield op_id, position, producer, name, slot, edge.is_control


def _graph_inputs(connection: Connection, run_id: int) -> dict[tuple[str, str | None], list[Input]]:
    """Reads nodes' inputs by name and type, from the earliest partitions that have the node.

    An edge between devices is cut into a send and a receive. Here it is joined again.
    """
    positions: dict[int, int] = dict(
        connection.execute("SELECT profile_id, position FROM profiles WHERE run_id = %s", [run_id])
    )
    partitions: defaultdict[int, list[int]] = defaultdict(list)
    for profile_id, graph_id in connection.execute(
        "SELECT profile_id, graph_id FROM graph_uses"
        " WHERE run_id = %s AND role = 'partition' AND function_index IS NULL ORDER BY position",
        [run_id],
    ):
        partitions[positions[profile_id]].append(graph_id)
    found: dict[tuple[str, str | None], list[Input]] = {}
    for graph_ids in dict.fromkeys(tuple(partitions[at]) for at in sorted(partitions)):
        found = _partition_inputs(connection, run_id, graph_ids) | found
    return found


def _partition_inputs(
    connection: Connection, run_id: int, graph_ids: Sequence[int]
) -> dict[tuple[str, str | None], list[Input]]:
    def select(query: str) -> list[tuple[Any, ...]]:
        return connection.execute(query, [run_id, list(graph_ids)]).fetchall()

    inputs: defaultdict[tuple[int, int], list[Input]] = defaultdict(list)
    for body, node, *edge in select(
        "SELECT body_id, node, input_name, input_output, input_slot, is_control"
        " FROM node_def_inputs WHERE run_id = %s AND body_id = ANY(%s) ORDER BY position"
    ):
        inputs[body, node].append(Input(*edge))
    channels = {
        (body, node): value
        for body, node, value in select(
            "SELECT body_id, node, value FROM node_def_attributes"
            " WHERE run_id = %s AND body_id = ANY(%s) AND name = 'tensor_name'"
        )
    }
    nodes = select(
        "SELECT body_id, node, name, op_type FROM node_defs"
        " WHERE run_id = %s AND body_id = ANY(%s) ORDER BY body_id, node"
    )
    sent = {
        channels[body, node]: inputs[body, node][0]
        for body, node, _, op_type in nodes
        if op_type in SEND_TYPES and (body, node) in channels and inputs[body, node]
    }
    received = {
        name: sent[channels[body, node]]
        for body, node, name, op_type in nodes
        if op_type in RECEIVE_TYPES and channels.get((body, node)) in sent
    }
    return {
        (name, op_type): [
            edge if edge.is_control else received.get(edge.name, edge)
            for edge in inputs[body, node]
        ]
        for body, node, name, op_type in nodes
    }
