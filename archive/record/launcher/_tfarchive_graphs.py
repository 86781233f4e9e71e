"""Edits serialised graphs: takes the probes out, and undoes what they did to the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ._tfarchive_probes import is_probe, tensorflow

# TensorFlow picks the first of each pair because a probe has state.
WITHOUT_STATE = {
    "StatefulPartitionedCall": "PartitionedCall",
    "If": "StatelessIf",
    "Case": "StatelessCase",
    "While": "StatelessWhile",
}
# For each copy of a function that was made to hold fewer probes, the name of its original.
COPIES: dict[str, str] = {}


def strip_graph(graph: Any) -> set[str]:
    """Edits a GraphDef in place, and returns the names of the functions that held probes."""
    probes = _probes(graph.node)
    _bypass(graph.node, probes)
    delete(graph.node, probes)
    _merge_copies(graph.library.function)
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
                    node.op = WITHOUT_STATE.get(node.op, node.op)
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
    """Edits a FunctionDef in place, and returns whether it held probes or called a copy."""
    probes = _probes(function.node_def)
    detach(function, probes)
    delete(function.node_def, probes)
    references = (each for node in function.node_def for each in function_attributes(node))
    copies = [reference for reference in references if reference.name in COPIES]
    for reference in copies:
        reference.name = COPIES[reference.name]
    return bool(probes or copies)


def rename_functions(graph: Any, names: dict[str, str]) -> None:
    for function in graph.library.function:
        function.signature.name = names.get(function.signature.name, function.signature.name)
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            node.op = names.get(node.op, node.op)
            for reference in function_attributes(node):
                reference.name = names.get(reference.name, reference.name)


def detach(function: Any, names: set[str]) -> None:
    """Has neither a FunctionDef nor any of its nodes wait for the named nodes."""
    for name, node in list(function.control_ret.items()):
        if node in names:
            del function.control_ret[name]
            function.signature.control_output.remove(name)
    _bypass(function.node_def, names)


def delete(nodes: Any, names: set[str]) -> None:
    for index in reversed(range(len(nodes))):
        if nodes[index].name in names:
            del nodes[index]
        elif "_class" in nodes[index].attr:  # Optimisers have ops share a device with probes.
            places = nodes[index].attr["_class"].list.s
            places[:] = [each for each in places if not is_probe(each.decode())]


def is_compiled(function: Any) -> bool:
    """Whether XLA must compile a FunctionDef."""
    return "_XlaMustCompile" in function.attr and bool(function.attr["_XlaMustCompile"].b)


def has_state(op_type: str) -> bool:
    definition = tensorflow("framework.op_def_registry").get(op_type)
    return definition is None or bool(definition.is_stateful)


def _merge_copies(functions: Any) -> None:
    """Deletes each copy, or renames it if its original is not there. Stripped, they are alike."""
    names = {function.signature.name for function in functions}
    for index in reversed(range(len(functions))):
        signature = functions[index].signature
        if (original := COPIES.get(signature.name)) in names:
            del functions[index]
        elif original:
            signature.name = original
            names.add(original)


def _probes(nodes: Any) -> set[str]:
    return {node.name for node in nodes if is_probe(node.name)}


def _bypass(nodes: Any, names: set[str]) -> None:
    """Leads control edges past the named nodes, so that ops with state keep their order."""
    passed = {f"^{node.name}": node for node in nodes if node.name in names}

    def awaited(edge: str) -> Iterator[str]:
        waiting, seen = [edge], set()
        while waiting:
            edge = waiting.pop()
            if edge not in passed:
                yield edge
            elif edge not in seen:
                seen.add(edge)
                waiting += [each for each in passed[edge].input if each.startswith("^")]

    for node in nodes:
        if any(edge in passed for edge in node.input):
            data = [edge for edge in node.input if not edge.startswith("^")]
            control = [each for edge in node.input[len(data) :] for each in awaited(edge)]
            node.input[:] = [*data, *dict.fromkeys(control)]


def _called_by(node: Any) -> list[str]:
    return [node.op, *(reference.name for reference in function_attributes(node))]


def function_attributes(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func
        yield from value.list.func
