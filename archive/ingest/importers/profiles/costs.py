"""The cost graph of a RunMetadata, as rows."""

from typing import Any

from archive.db.copy import Row
from archive.db.ids import content_id
from archive.db.tables import graphs as tables
from archive.formats.protobuf.messages import CostGraphDef
from archive.formats.run_metadata.attributes import shape_of
from archive.formats.run_metadata.bare import message_digest
from archive.formats.run_metadata.lanes import canonical_device
from archive.formats.tensors.dtypes import dtype_name
from archive.formats.text import storable
from archive.ingest.importers.profiles.batch import RowBatch


class CostReader:
    """Stores each cost graph once, and for every step the compute costs, which keep changing."""

    def __init__(self) -> None:
        self._described: set[int] = set()

    def add(self, costs: CostGraphDef, profile_id: int, batch: RowBatch) -> None:
        if not costs.node and not costs.cost:
            return
        graph = CostGraphDef()
        graph.CopyFrom(costs)
        compute_us = []
        for node in graph.node:
            compute_us.append(node.compute_cost)
            node.compute_cost = 0
        graph_id = content_id("cost graph", message_digest(graph))
        batch.add(tables.profile_costs, profile_id, [(graph_id, compute_us)])
        if graph_id in self._described:
            return
        self._described.add(graph_id)
        batch.add_numbered(tables.cost_nodes, graph_id, map(_node_row, graph.node))
        outputs = [
            (index, slot, *_output_row(output))
            for index, node in enumerate(graph.node)
            for slot, output in enumerate(node.output_info)
        ]
        batch.add(tables.cost_node_outputs, graph_id, outputs)
        totals = [(storable(total.dimension), total.cost) for total in graph.cost]
        batch.add_numbered(tables.aggregated_costs, graph_id, totals)


def _node_row(node: Any) -> Row:
    return (
        node.id,
        storable(node.name),
        canonical_device(node.device),
        node.temporary_memory_size,
        node.persistent_memory_size,
        node.host_temp_memory_size,
        node.device_temp_memory_size,
        node.device_persistent_memory_size,
        node.compute_time,
        node.memory_time,
        node.is_final,
        node.inaccurate,
        [edge.preceding_node for edge in node.input_info],
        [edge.preceding_port for edge in node.input_info],
        list(node.control_input),
    )


def _output_row(output: Any) -> Row:
    return (
        dtype_name(output.dtype) if output.dtype else None,
        shape_of(output.shape) if output.HasField("shape") else None,
        output.size,
        output.alias_input_port if output.alias_input_port >= 0 else None,
    )
