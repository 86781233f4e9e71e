"""Edits serialised graphs: takes the probes out, and undoes what they did to the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ._tfarchive_probes import is_probe

# TensorFlow picks the first of each pair because a probe has state.
_WITHOUT_STATE = {
    "StatefulPartitionedCall": "PartitionedCall",
    "If": "StatelessIf",
    "Case": "StatelessCase",
    "While": "StatelessWhile",
}


def strip_graph(graph: Any, has_state: Callable[[str], bool]) -> set[str]:
    """Edits a GraphDef in place, and returns the names of the functions that held probes.

    `has_state` says whether a type of op is stateful.
    """
    _strip_nodes(graph.node)
    functions = {each.signature.name: each for each in graph.library.function}
    probed = {name for name, function in functions.items() if strip_function(function)}
    is_changed: dict[str, bool] = {}

    def restore_calls(nodes: Any) -> bool:
        calls_changed = False
        for node in nodes:
            called = [name for name in _called_by(node) if name in functions]
            if sum(map(restore, called)):
                calls_changed = True
                if not any(functions[name].signature.is_stateful for name in called):
                    node.op = _WITHOUT_STATE.get(node.op, node.op)
        return calls_changed

    def restore(name: str) -> bool:
        if name not in is_changed:
            is_changed[name] = name in probed
            function = functions[name]
            is_changed[name] |= restore_calls(function.node_def)
            if is_changed[name]:
                function.signature.is_stateful = any(
                    functions[node.op].signature.is_stateful
                    if node.op in functions
                    else has_state(node.op)
                    for node in function.node_def
                )
        return is_changed[name]

    restore_calls(graph.node)
    return set(filter(restore, functions))


def strip_function(function: Any) -> bool:
    """Edits a FunctionDef in place, and returns whether it held probes."""
    for name, node in list(function.control_ret.items()):
        if is_probe(node):
            del function.control_ret[name]
            function.signature.control_output.remove(name)
    return _strip_nodes(function.node_def)


def rename_functions(graph: Any, names: dict[str, str]) -> None:
    for function in graph.library.function:
        function.signature.name = names.get(function.signature.name, function.signature.name)
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            node.op = names.get(node.op, node.op)
            for reference in _function_attributes(node):
                reference.name = names.get(reference.name, reference.name)


def _strip_nodes(nodes: Any) -> bool:
    probes = {node.name: node for node in nodes if is_probe(node.name)}
    if not probes:
        return False

    def awaited(edge: str) -> Iterator[str]:
        """Follows a control edge past probes, so that ops with state keep their order."""
        waiting, seen = [edge], set()
        while waiting:
            edge = waiting.pop()
            if edge[1:] not in probes:
                yield edge
            elif edge not in seen:
                seen.add(edge)
                waiting += [each for each in probes[edge[1:]].input if each.startswith("^")]

    for node in nodes:
        if "_class" in node.attr:  # Optimisers have ops share a device with probes.
            places = node.attr["_class"].list.s
            places[:] = [each for each in places if not is_probe(each.decode())]
        if node.name not in probes and any(map(is_probe, node.input)):
            data = [edge for edge in node.input if not edge.startswith("^")]
            control = [each for edge in node.input[len(data) :] for each in awaited(edge)]
            node.input[:] = [*data, *dict.fromkeys(control)]
    for index in reversed(range(len(nodes))):
        if nodes[index].name in probes:
            del nodes[index]
    return True


def _called_by(node: Any) -> list[str]:
    return [node.op, *(reference.name for reference in _function_attributes(node))]


def _function_attributes(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func
        yield from value.list.func
