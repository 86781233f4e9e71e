"""The ops of a capture: what ran, described once, and when it ran, as columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum, auto

import numpy as np

from archive.formats.captures.hlo import SourceLine
from archive.formats.captures.planes import Events
from archive.formats.captures.spans import Flags, Spans
from archive.formats.run_metadata.lanes import Lane, RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN
from archive.formats.tfrecord.payloads import Ints

_FUNCTION = re.compile(r"__(?:inference|forward|backward)_(.*)_\d+")


class Context(Enum):
    """Where an op ran. It stands in for the graph, which a capture does not name."""

    GRAPH = auto()
    EAGER = auto()
    INPUT = auto()


@dataclass(frozen=True, slots=True)
class Node:
    """What ran, and where."""

    lane: Lane
    kind: RowKind
    context: Context
    event_name: str
    op_name: str
    op_type: str | None
    label: str | None = None
    # The XLA instruction that it ran, and the user's line that made that.
    hlo_op: str | None = None
    source: SourceLine | None = None


@dataclass(frozen=True, eq=False)
class Ops:
    """Executions of ops. `node` is an index in `nodes`, which may hold some that no row uses."""

    nodes: Sequence[Node]
    node: Ints
    start: Ints
    end: Ints
    thread_id: Ints
    # When the host asked for it; UNKNOWN if that was its start, or is not recorded.
    launched: Ints
    # The step that the profiler put it in, or UNKNOWN.
    group_id: Ints
    # The time that it spent in the ops that it encloses.
    nested: Ints
    # The bytes that it asked for, or UNKNOWN.
    allocated: Ints

    @staticmethod
    def of(
        events: Events, codes: Ints, nodes: Sequence[Node | None], launched: Ints | None = None
    ) -> "Ops":
        """Makes each event an execution of `nodes[code]`, or leaves it out if that is None."""
        places: dict[Node, int] = {}
        indices = [places.setdefault(node, len(places)) if node else -1 for node in nodes]
        ops = Ops(
            list(places),
            np.array(indices, np.int64)[codes],
            events.start,
            events.end,
            np.array([line.id for line in events.plane.lines], np.int64)[events.line],
            np.full(len(events), UNKNOWN) if launched is None else launched,
            events.numbers("group_id"),
            *np.zeros((2, len(events)), np.int64),
        )
        return ops[ops.node >= 0] if -1 in indices else ops

    @staticmethod
    def joined(parts: Sequence["Ops"]) -> "Ops":
        nodes: list[Node] = []
        columns = [[np.zeros(0, np.int64)] * (len(fields(Ops)) - 1)]
        for part in parts:
            columns.append(replace(part, node=part.node + len(nodes))._columns())
            nodes += part.nodes
        return Ops(nodes, *map(np.concatenate, zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, rows: Ints | Flags) -> "Ops":
        return Ops(self.nodes, *(column[rows] for column in self._columns()))

    @property
    def spans(self) -> Spans:
        return Spans(self.start, self.end)

    @property
    def issued(self) -> Ints:
        """When the host asked for each. A kernel can run long after its step has returned."""
        return np.where(self.launched == UNKNOWN, self.start, self.launched)

    def where(self, is_wanted: Callable[[Node], object]) -> Flags:
        return np.array([bool(is_wanted(node)) for node in self.nodes], bool)[self.node]

    def running_at(self, events: Events) -> Ints:
        """For each event, the innermost of these host ops that its thread was in, or NOWHERE."""
        line_ids = np.array([line.id for line in events.plane.lines], np.int64)[events.line]
        ids, threads = np.unique(np.append(self.thread_id, line_ids), return_inverse=True)
        spans = Spans.joined(self.spans, Spans(events.start, events.start))
        parents = spans.shifted(spans.offsets_apart(threads, len(ids))[threads]).parents()
        found = parents[len(self) :]
        while (is_event := found >= len(self)).any():  # Another event at the same instant.
            found[is_event] = found[found[is_event] - len(self)]
        return found

    def moved(self, rows: Flags, context: Context) -> "Ops":
        """Gives these rows another context."""
        used, codes = np.unique(self.node[rows], return_inverse=True)
        node = self.node.copy()
        node[rows] = len(self.nodes) + codes
        variants = [replace(self.nodes[index], context=context) for index in used.tolist()]
        return replace(self, nodes=[*self.nodes, *variants], node=node)

    def _columns(self) -> list[Ints]:
        return [getattr(self, field.name) for field in fields(self)[1:]]


def function_name(recorded: str) -> str | None:
    """Takes `train` from `__inference_train_812`, whose counter differs from run to run."""
    match = _FUNCTION.fullmatch(recorded)
    return match[1] if match else None


def op_of(name: str, op_type: str | None) -> tuple[str, str | None]:
    """A function that XLA has compiled runs as one op, whose type is the function's name."""
    if name == op_type and (function := function_name(name)):
        return function, "XlaLaunch"
    return name, op_type
