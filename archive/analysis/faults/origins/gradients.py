"""Finds the forward op of a gradient op, whose own stack only points at `tape.gradient`."""

import re
from collections.abc import Iterable

from archive.analysis.faults.origins.program import Graph, Op, Program

_PREFIX = re.compile(r"(.*/)?(gradient_tape|gradients(_\d+)?)/")
_GRADIENT_OF = re.compile(r"(.+?)_grad(_\d+)?/")
# Gradients that are built from ordinary ops: the forward type, by the type of the op that takes
# the forward op's input, and of the one that takes its output.
_TAKES_INPUT = {"Reciprocal": "Log", "Pow": "Pow"}
_TAKES_OUTPUT = {"Mul": "Exp"}


def find_forward_op(program: Program, op: Op) -> Op | None:
    """Finds a graph op's forward op, if its name or its edges single one out."""
    if not op.graph or not (prefix := _PREFIX.match(op.name)):
        return None
    inner = op.name[prefix.end() :]
    named = _GRADIENT_OF.match(inner)
    name = named[1] if named else inner.rpartition("/")[0]
    for graph in _forward_graphs(program, op.graph):
        if name in graph.ops_by_name:
            return graph.ops_by_name[name]
    inputs = filter(None, (program.ops.get(edge.op_id) for edge in op.inputs))
    producers = [each for each in inputs if not _PREFIX.match(each.name)]
    siblings = [c for each in producers for c in each.consumers if not _PREFIX.match(c.name)]
    return by_neighbours(op, producers, siblings)


def _forward_graphs(program: Program, graph: Graph) -> list[Graph]:
    if graph.name.startswith("__backward_") and graph.outer:
        return [graph.outer]
    name = graph.name.rpartition("_grad_")[0]
    return [each for each in program.graphs.values() if name and each.name == name] or [graph]


def by_neighbours(op: Op, producers: Iterable[Op], siblings: Iterable[Op]) -> Op | None:
    """Picks the forward op from those that made the op's inputs, or took the same inputs."""
    kind = op.type or ""
    own = kind.removesuffix("Grad") if kind.endswith("Grad") else None
    for ops, wanted in ((producers, _TAKES_OUTPUT), (siblings, _TAKES_INPUT)):
        found = {each for each in ops if each.type and each.type == (own or wanted.get(kind))}
        if len(found) == 1:
            return found.pop()
    return None
