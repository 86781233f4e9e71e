"""Writes a graph of ops in Graphviz's DOT language."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from archive.text import code_place

# Graphviz refuses a string of 16 kB, and nobody could read a label near that.
_LONGEST_LINE = 500


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str | None = None
    file: str | None = None
    line: int | None = None
    is_nonfinite: bool | None = None
    first_nonfinite_step: int | None = None


@dataclass(frozen=True)
class Edge:
    producer: str
    consumer: str
    slot: int | None
    is_control: bool


def around(op: str, depth: int, edges: list[Edge]) -> set[str]:
    """Names what feeds the op and what it feeds, each to `depth` edges."""
    fed = _reach(op, depth, ((edge.producer, edge.consumer) for edge in edges))
    return fed | _reach(op, depth, ((edge.consumer, edge.producer) for edge in edges))


def _reach(start: str, depth: int, links: Iterable[tuple[str, str]]) -> set[str]:
    following = defaultdict(set)
    for source, target in links:
        following[source].add(target)
    reached, frontier = {start}, {start}
    while frontier and depth:
        frontier = {target for source in frontier for target in following[source]} - reached
        reached |= frontier
        depth -= 1
    return reached


def write(title: str, known: list[Node], edges: list[Edge], focus: str | None) -> str:
    """Writes the graph. Nodes are numbered, so that a name only ever stands inside a label."""
    nodes = {node.name: node for node in known}
    for edge in edges:
        for name in (edge.producer, edge.consumer):
            nodes.setdefault(name, Node(name))
    numbers = {name: number for number, name in enumerate(nodes)}
    lines = [
        f'graph [label={_label(title)}, labelloc=t, fontname="Helvetica"]',
        'node [shape=box, style=rounded, fontname="Helvetica", fontsize=10]',
        'edge [fontname="Helvetica", fontsize=9]',
        *(f"n{numbers[name]} [{_attributes(node, name == focus)}]" for name, node in nodes.items()),
    ]
    for edge in edges:
        style = " [style=dashed]" if edge.is_control else ""
        slot = f' [label="{edge.slot}"]' if edge.slot else ""
        lines.append(f"n{numbers[edge.producer]} -> n{numbers[edge.consumer]}{style or slot}")
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _attributes(node: Node, is_focus: bool) -> str:
    lines = [node.name, node.op_type or "(not recorded)"]
    if node.file:
        lines.append(code_place(node.file, node.line))
    settings = ["penwidth=3"] if is_focus else []
    if node.is_nonfinite:
        step = node.first_nonfinite_step
        lines.append("inf or NaN" + ("" if step is None else f" from step {step}"))
        settings.append('style="rounded,filled", fillcolor="#fbd9d3"')
    return ", ".join([f"label={_label(*lines)}", *settings])


def _label(*lines: str) -> str:
    return '"' + "\\n".join(map(_literal, lines)) + '"'


def _literal(text: str) -> str:
    """Escapes text, since Graphviz expands backslashes and HTML entities even within quotes."""
    if len(text) > _LONGEST_LINE:
        text = text[:_LONGEST_LINE] + "..."
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return shown.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
