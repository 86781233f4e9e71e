"""The partition, function and cost graphs of a RunMetadata, as rows."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from google.protobuf import text_format

from archive.db.copy import Row
from archive.db.ids import content_id
from archive.db.tables import graphs as tables
from archive.formats.protobuf.messages import AttrValue, FunctionDef, GraphDef, NodeDef, RunMetadata
from archive.formats.run_metadata.attributes import describe_attribute, shape_of
from archive.formats.run_metadata.bare import message_digest
from archive.formats.run_metadata.lanes import canonical_device
from archive.formats.run_metadata.node_names import is_runtime_node, parse_input
from archive.formats.tensors.dtypes import dtype_name
from archive.formats.text import storable
from archive.ingest.importers.batch import RowBatch

_MAX_CACHED_ATTRIBUTE_BYTES = 200


class GraphReader:
    """Adds the rows of each graph to one batch only: the first that holds it."""

    def __init__(self) -> None:
        # A plain serialisation is a fraction of the cost of the digest that ids come from.
        self._ids_by_serialisation: dict[bytes, int] = {}
        self._described: set[int] = set()

    def add(self, message: RunMetadata, profile_id: int, batch: RowBatch) -> None:
        uses: list[tuple[str, int | None, int]] = []
        for index, function in enumerate(message.function_graphs):
            for role in ("pre_optimization", "post_optimization"):
                if function.HasField(f"{role}_graph"):
                    uses.append((role, index, self._add(getattr(function, f"{role}_graph"), batch)))
            uses += [("partition", index, self._add(g, batch)) for g in function.partition_graphs]

        # TensorFlow 2 lists the partitions of its functions again at the top level.
        copies = Counter(graph_id for role, _, graph_id in uses if role == "partition")
        for graph in message.partition_graphs:
            graph_id = self._add(graph, batch)
            copies[graph_id] -= 1
            if copies[graph_id] < 0:
                uses.append(("partition", None, graph_id))
        batch.add_numbered(tables.graph_uses, profile_id, uses)
        if message.cost_graph.node or message.cost_graph.cost:
            self._add_costs(_without(message.cost_graph), profile_id, batch)

    def _add_costs(self, graph: Any, profile_id: int, batch: RowBatch) -> None:
        """Stores a cost graph once, and for every step the compute costs, which keep changing."""
        compute_us = []
        for node in graph.node:
            compute_us.append(node.compute_cost)
            node.compute_cost = 0
        graph_id = content_id("cost graph", message_digest(graph))
        batch.add(tables.profile_costs, profile_id, [(graph_id, compute_us)])
        if graph_id not in self._described:
            self._described.add(graph_id)
            batch.add_numbered(tables.cost_nodes, graph_id, map(_cost_node_row, graph.node))
            outputs = [
                (index, slot, *_cost_output_row(output))
                for index, node in enumerate(graph.node)
                for slot, output in enumerate(node.output_info)
            ]
            batch.add(tables.cost_node_outputs, graph_id, outputs)
            totals = [(storable(total.dimension), total.cost) for total in graph.cost]
            batch.add_numbered(tables.aggregated_costs, graph_id, totals)

    def _add(self, graph: GraphDef, batch: RowBatch) -> int:
        serialisation = sha256(graph.SerializeToString()).digest()
        graph_id = self._ids_by_serialisation.get(serialisation)
        if graph_id is None:
            graph_id = content_id("graph", message_digest(_with_sorted_library(graph)))
            self._ids_by_serialisation[serialisation] = graph_id
        if graph_id not in self._described:
            self._described.add(graph_id)
            _add_graph(graph, graph_id, batch)
            bodies = [graph_id, *(self._add_function(f, batch) for f in _functions(graph))]
            batch.add_numbered(tables.graph_bodies, graph_id, [(body,) for body in bodies])
        return graph_id

    def _add_function(self, function: FunctionDef, batch: RowBatch) -> int:
        body_id = content_id("function def", message_digest(function))
        if body_id not in self._described:
            self._described.add(body_id)
            signature = function.signature
            row = (
                storable(signature.name),
                [storable(argument.name) for argument in signature.input_arg],
                [storable(function.ret.get(result.name, "")) for result in signature.output_arg],
                len(function.node_def),
                _as_text(_without(function, "node_def")),
            )
            batch.add(tables.function_defs, body_id, [row])
            _add_nodes(function.node_def, body_id, batch)
        return body_id


def _functions(graph: GraphDef) -> list[FunctionDef]:
    return sorted(graph.library.function, key=lambda function: function.signature.name)


def _with_sorted_library(graph: GraphDef) -> GraphDef:
    """Sorts the functions, which TensorFlow writes in the order of a hash table."""
    if len(graph.library.function) < 2:
        return graph
    ordered = _without(graph)
    ordered.library.ClearField("function")
    ordered.library.function.extend(_functions(graph))
    return ordered


def _without(message: Any, *fields: str) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    for field in fields:
        copy.ClearField(field)
    return copy


def _as_text(message: Any) -> str:
    return storable(text_format.MessageToString(message))


def _add_graph(graph: GraphDef, graph_id: int, batch: RowBatch) -> None:
    devices = {canonical_device(name) for name in {node.device for node in graph.node}}
    rest = _without(graph, "node", "debug_info")
    if rest.HasField("library"):
        rest.library.ClearField("function")
    row = (
        devices.pop() if len(devices) == 1 else None,
        len(graph.node),
        graph.versions.producer or graph.version or None,
        _as_text(rest) or None,
        graph.debug_info.SerializeToString(deterministic=True) or None,
    )
    batch.add(tables.graph_defs, graph_id, [row])
    _add_nodes(graph.node, graph_id, batch)


def _add_nodes(nodes: Sequence[NodeDef], body_id: int, batch: RowBatch) -> None:
    batch.add_numbered(tables.node_defs, body_id, map(_node_row, nodes))
    inputs = [
        (index, position, *parse_input(storable(text)))
        for index, node in enumerate(nodes)
        for position, text in enumerate(node.input)
    ]
    batch.add(tables.node_def_inputs, body_id, inputs)
    attributes = [
        (index, position, storable(name), *_attribute_row(node.attr[name]))
        for index, node in enumerate(nodes)
        for position, name in enumerate(sorted(node.attr))
    ]
    batch.add(tables.node_def_attributes, body_id, attributes)


def _node_row(node: NodeDef) -> Row:
    name, op_type, origin = storable(node.name), storable(node.op), node.experimental_debug_info
    return (
        name,
        op_type,
        canonical_device(node.device),
        is_runtime_node(name, op_type),
        [storable(original) for original in origin.original_node_names] or None,
        [storable(original) for original in origin.original_func_names] or None,
        _as_text(node.experimental_type) if node.HasField("experimental_type") else None,
    )


def _attribute_row(value: AttrValue) -> Row:
    encoded = value.SerializeToString(deterministic=True)
    if len(encoded) <= _MAX_CACHED_ATTRIBUTE_BYTES:
        return _small_attribute_row(encoded)
    return _describe(value, encoded)


@lru_cache(maxsize=4096)
def _small_attribute_row(encoded: bytes) -> Row:
    return _describe(AttrValue.FromString(encoded), encoded)


def _describe(value: AttrValue, encoded: bytes) -> Row:
    attribute = describe_attribute(value)
    return attribute.kind, attribute.text, None if attribute.is_whole else encoded


def _cost_node_row(node: Any) -> Row:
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


def _cost_output_row(output: Any) -> Row:
    return (
        dtype_name(output.dtype) if output.dtype else None,
        shape_of(output.shape) if output.HasField("shape") else None,
        output.size,
        output.alias_input_port if output.alias_input_port >= 0 else None,
    )
