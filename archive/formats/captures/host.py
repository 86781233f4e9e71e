"""Reads the threads of a capture's host: the ops that TensorFlow ran, eagerly or in graphs."""

import re
from dataclasses import replace

import numpy as np

from archive.formats.captures.ops import Context, Node, Ops, function_name, op_of
from archive.formats.captures.planes import Events, Plane
from archive.formats.captures.spans import NOWHERE, Flags, Spans
from archive.formats.protobuf.messages import XPlaneOutline
from archive.formats.run_metadata.lanes import LOCAL_TASK, Lane, LaneRole, RowKind
from archive.formats.run_metadata.step_stats import UNKNOWN

EAGER_EVENT = "EagerLocalExecute: "
EAGER_KERNEL_EVENT = "EagerKernelExecute"
ITERATOR_EVENT = "Iterator::"

_HOST_PLANES = ("/host:CPU", "Host Threads")
_INPUT_LINE = "tf_data"
_DATASET_FUNCTION_EVENT = "InstantiatedCapturedFunction::"
_EXECUTOR_EVENT = "ExecutorState::Process"
_OP_EVENT = re.compile(r"([^\s:]+):([A-Z_][\w>]*)(?:#.*#)?")


class Host:
    """The host's events, and which of them were work of the input pipeline."""

    def __init__(self, planes: list[Plane]) -> None:
        plane = max(
            (plane for plane in planes if plane.name in _HOST_PLANES),
            key=lambda plane: len(plane.events),
            default=Plane(XPlaneOutline()),
        )
        self.events = events = plane.events
        self.lane = Lane(plane.name, f"{LOCAL_TASK}/device:CPU:0", LaneRole.EXECUTOR)
        self._offsets = events.spans.offsets_apart(events.line, len(plane.lines))
        # A dataset's function can run on any thread. Its executor has the id of its call.
        functions = events.named(lambda name: name.startswith(_DATASET_FUNCTION_EVENT))
        executors = events.named(_EXECUTOR_EVENT.__eq__)
        ids = executors.numbers("id")
        self._producing = Spans.union(
            self.by_thread(events.named(lambda name: name.startswith(ITERATOR_EVENT))),
            self.by_thread(executors[np.isin(ids, functions.numbers("id")) & (ids != UNKNOWN)]),
        )

    def by_thread(self, events: Events) -> Spans:
        """The events' spans, moved so that those of different threads never overlap."""
        return events.spans.shifted(self._offsets[events.line])

    def is_inside_pipeline(self, events: Events) -> Flags:
        """Tells which events a stage of tf.data encloses."""
        return self._producing.encloses(self.by_thread(events))

    def is_input(self, events: Events) -> Flags:
        """Tells which events are inside the pipeline, or on one of its threads."""
        lines = [line.name.startswith(_INPUT_LINE) for line in events.plane.lines]
        is_on_thread: Flags = np.array(lines, bool)[events.line]
        return is_on_thread | self.is_inside_pipeline(events)

    def ops(self) -> Ops:
        return Ops.joined([self._graph_ops(), self._eager_ops()])

    def _graph_ops(self) -> Ops:
        events = self.events.named(_OP_EVENT.fullmatch)
        events = events[~events.has("step_num")]
        name_ids, codes = np.unique(events.name_id, return_inverse=True)
        names = [events.plane.names[name_id] for name_id in name_ids.tolist()]
        nodes = [
            Node(self.lane, RowKind.HOST, Context.GRAPH, match[0], *op_of(match[1], match[2]))
            for match in filter(None, map(_OP_EVENT.fullmatch, names))
        ]
        return Ops.of(events, codes, nodes).moved(self.is_input(events), Context.INPUT)

    def _eager_ops(self) -> Ops:
        events = self.events.named(eager_op_type)
        # Around an eager op's kernel lies the dispatch, which builds the kernel on first use.
        kernels = self.events.named(EAGER_KERNEL_EVENT.__eq__)
        parents = Spans.joined(self.by_thread(events), self.by_thread(kernels)).parents()
        owners = parents[len(events) :]
        is_owned = (owners != NOWHERE) & (owners < len(events))
        start, end = events.start.copy(), events.end.copy()
        start[owners[is_owned]] = kernels.start[is_owned]
        end[owners[is_owned]] = kernels.end[is_owned]

        codes, sorts = events.distinct()
        types = [sort.name.removeprefix(EAGER_EVENT) for sort in sorts]
        nodes = [Node(self.lane, RowKind.HOST, Context.EAGER, EAGER_EVENT + t, t, t) for t in types]
        ops = Ops.of(replace(events, start=start, end=end), codes, nodes)
        return ops.moved(self.is_input(events), Context.INPUT)


def eager_op_type(event_name: str) -> str | None:
    """The type of the op that an event runs eagerly; None for a function, or any other event."""
    called = event_name.removeprefix(EAGER_EVENT)
    return called if called != event_name and function_name(called) is None else None
