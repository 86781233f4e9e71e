"""Gets hold of what a call takes in by itself: batches from an iterator, and random numbers.

The call runs a definition that differs from the program's only in handing these tensors out too.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._tfarchive_graphs import COPIES, function_attributes
from .copies import Draft
from .graphs import Node, callees, text
from .runtime import Function, Queue, unique


class Tap(NamedTuple):
    """Tensors of one function, by their names in its definition."""

    function: Any
    tensors: list[str]
    dtypes: list[int]

    @classmethod
    def on_outputs(cls, nodes: Sequence[Node]) -> Tap:
        names = [f"{node.definition.name}:{port}" for node in nodes for port in node.ports]
        return cls(nodes[0].source, names, [dtype for node in nodes for dtype in node.dtypes])


def write_tapped(
    function: Any, queued: Sequence[tuple[Tap, Queue]], returned: Tap | None
) -> Function:
    """Copies a function, and those on the way to each tap. `returned` become further results."""
    definitions: list[Any] = []
    written: dict[str, str] = {}

    def write(each: Any) -> str:
        name = text(each.name)
        if name not in written:
            nodes = each.cached_definition.node_def
            children = {text(f.name): write(f) for node in nodes for f in callees(each, node)}
            taps = [(tap, queue) for tap, queue in queued if tap.function.name == each.name]
            written[name] = name
            if taps or each is function or any(old != new for old, new in children.items()):
                draft = Draft(copy.deepcopy(each.cached_definition))
                for node in draft.definition.node_def:
                    for reference in function_attributes(node):
                        reference.name = children.get(reference.name, reference.name)
                for tap, queue in taps:
                    draft.enqueue(queue, tap.tensors)
                if returned and each is function:
                    for tensor, dtype in zip(returned.tensors, returned.dtypes):
                        draft.add_result(tensor, dtype)
                written[name] = draft.definition.signature.name = unique(name)
                COPIES[written[name]] = name
                definitions.append(draft.definition)
        return written[name]

    write(function)
    return Function(definitions)
