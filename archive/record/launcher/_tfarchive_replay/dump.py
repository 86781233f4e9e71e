"""Writes graphs, tensors and calls into the debugger's dump, beside what it writes there itself."""

from __future__ import annotations

import linecache
import math
import os
import re
import socket
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._tfarchive_probes import tensorflow
from . import runtime
from .graphs import ARGUMENT, BRANCHES, CALLS, LOOPS, Edge, Graph, Node, text
from .runtime import FLOAT64, FLOATS, numpy, proto

FULL_HEALTH, FULL_NUMERICS = 4, 6
_ROOT = "outermost"
_MOST_DIMENSIONS = 6
# The debugger writes no tensor for these, and the analysis looks through them.
_UNTRACED = CALLS | LOOPS | BRANCHES | {"Identity", "IdentityN"}
_LIBRARY = re.compile(r"/(tensorflow/python|(tf_)?keras/src)/|/_tfarchive_")
_events = proto("protobuf.debug_event")
_native = tensorflow("client._pywrap_debug_events_writer")


class Summary(NamedTuple):
    """A tensor's counts, and statistics of its finite elements: what DebugNumericSummary gives."""

    size: float
    nans: float
    negative_infinities: float
    negatives: float
    zeros: float
    positives: float
    positive_infinities: float
    minimum: float
    maximum: float
    mean: float
    variance: float
    shape: Sequence[float]

    @classmethod
    def of_row(cls, row: Sequence[float]) -> Summary:
        return cls(*row[1:12], row[14 : 14 + int(row[13])])  # type: ignore[arg-type, call-arg]

    @classmethod
    def of_tensor(cls, tensor: Any) -> Summary:
        if (dtype := tensor._datatype_enum()) != FLOAT64:
            [tensor] = runtime.run("Cast", [tensor], 1, SrcT=dtype, DstT=runtime.FLOAT32)
        [row] = runtime.run(
            "DebugNumericSummary", [tensor], 1, T=tensor._datatype_enum(), tensor_name="t"
        )
        return cls.of_row(row._numpy().tolist())

    @property
    def is_finite(self) -> bool:
        return not (self.nans or self.negative_infinities or self.positive_infinities)

    def unless_nonfinite(self, figure: float) -> float:
        return figure if self.is_finite else math.nan if self.nans else math.inf

    @property
    def norm(self) -> float:
        squares = self.size * (self.variance + self.mean * self.mean) if self.size else 0.0
        return self.unless_nonfinite(math.sqrt(squares))

    def encode(self, into: Any, dtype: int) -> None:
        """Writes the vector that TensorFlow declares for FULL_NUMERICS. Denormals go uncounted."""
        shape = [*self.shape[-_MOST_DIMENSIONS:], *[0] * _MOST_DIMENSIONS][:_MOST_DIMENSIONS]
        vector = [
            *(-1, -1, dtype, len(self.shape), *shape, self.size),
            *(self.negative_infinities, self.positive_infinities, self.nans, -1),
            *(self.negatives, self.zeros, self.positives),
            *(self.minimum, self.maximum, self.mean, self.variance),
        ]
        into.dtype, into.tensor_content = FLOAT64, numpy.array(vector, "<f8").tobytes()
        into.tensor_shape.dim.add(size=len(vector))


class Site(NamedTuple):
    """What the dump calls a tensor of a graph."""

    graph_id: str
    op_name: str
    slot: int


def is_traced(edge: Edge) -> bool:
    is_opaque_call = edge.node.op in CALLS
    return edge.dtype in FLOATS and (is_opaque_call or edge.node.op not in _UNTRACED)


class DumpWriter:
    def __init__(self, callback: Any) -> None:
        self.callback = callback
        self._writer, self._folder = callback.get_writer(), callback.dump_root
        self._host = socket.gethostname()
        self._frames: dict[tuple[str, int, str], str] = {}
        self._files: dict[str, int] = {}
        self._lock = threading.RLock()
        self._has_root = False
        # The debugger would embed every file of TensorFlow and Keras that a stack passes through.
        callback._process_stack_frames = self.here

    def here(self) -> Any:
        return self._location(tensorflow("util.tf_stack").extract_stack())

    def _location(self, stack: Iterable[Any]) -> Any:
        keys = [(frame.filename, frame.lineno, frame.name) for frame in stack]
        ids = [
            self._frames.get(key) or self._add_frame(*key)
            for key in keys
            if "_tfarchive_" not in key[0]
        ]
        return _events.CodeLocation(host_name=self._host, stack_frame_ids=ids)

    def _add_frame(self, path: str, line: int, function: str) -> str:
        with self._lock:
            is_embedded = not _LIBRARY.search(path)
            if path not in self._files:
                self._files[path] = len(self._files)
                lines = (
                    [each.rstrip("\n") for each in linecache.getlines(path)] if is_embedded else []
                )
                whole = path if path.startswith("<") else os.path.abspath(path)  # noqa: PTH100
                source = _events.SourceFile(
                    file_path=_valid(whole), host_name=self._host, lines=map(_valid, lines)
                )
                self._writer.WriteSourceFile(source)
            frame = _events.StackFrameWithId(id=f"frame-{id(self):x}-{len(self._frames)}")
            at = frame.file_line_col
            at.file_index, at.line, at.func = self._files[path], line or 0, function
            at.code = "" if is_embedded else _valid(linecache.getline(path, line or 0).strip())
            self._writer.WriteStackFrameWithId(frame)
            return str(self._frames.setdefault((path, line, function), frame.id))

    def write_graph(
        self, graph: Graph, graph_id: str, renamed: dict[Node, str], called_from: Any
    ) -> dict[Edge, Site]:
        """Writes a graph and its bodies, whose ids begin with its own. Names each tensor."""
        if not self._has_root:
            self._has_root = True
            self._writer.WriteDebuggedGraph(_events.DebuggedGraph(graph_id=_ROOT))
        sites: dict[Edge, Site] = {}
        stacks: dict[bytes, Any] = {}
        bodies = {each: f"{graph_id}/{number}" for number, each in enumerate(graph.graphs())}
        bodies[graph] = graph_id

        def stack_of(node: Node) -> Any:
            if node.source.name not in stacks:
                info = node.source.graph_debug_info
                stacks[node.source.name] = tensorflow("util.tf_stack").LoadTracesFromDebugInfo(info)
            name, known = node.definition.name, stacks[node.source.name]
            key = next((k for k in (f"{name}@{text(node.source.name)}", name) if k in known), None)
            return self._location(known[key]) if key else called_from

        def write(each: Graph, outer_id: str) -> None:
            own_id = bodies[each]
            name = getattr(each.source._cached_graph, "name", None) or text(each.source.name)
            record = _events.DebuggedGraph(
                graph_id=own_id, graph_name=name, outer_context_id=outer_id
            )
            self._writer.WriteDebuggedGraph(record)
            for node in (*each.arguments, *each.nodes):
                if node.op == "NoOp":
                    continue
                for body in node.bodies:
                    write(body, own_id)
                op_name = renamed.get(node, node.name)
                sites.update((edge, Site(own_id, op_name, edge.slot)) for edge in node.outputs)
                creation = _events.GraphOpCreation(
                    op_type=node.op,
                    op_name=op_name,
                    graph_name=name,
                    graph_id=own_id,
                    input_names=[f"{sites[edge].op_name}:{edge.slot}" for edge in node.inputs],
                    num_outputs=len(node.dtypes),
                    code_location=called_from if node.op == ARGUMENT else stack_of(node),
                )
                self._writer.WriteGraphOpCreation(creation)

        write(graph, _ROOT)
        return sites

    def write_trace(self, site: Site, dtype: int, device: str, summary: Summary) -> None:
        event = _events.DebugEvent(wall_time=time.time())
        trace = event.graph_execution_trace
        trace.tfdbg_context_id, trace.op_name, trace.output_slot = site
        trace.tensor_debug_mode, trace.device_name = FULL_NUMERICS, device
        summary.encode(trace.tensor_proto, dtype)
        _native.WriteGraphExecutionTrace(self._folder, event)

    def write_execution(
        self,
        op_type: str,
        step: int,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        location: Any,
        graph_id: str | None = None,
    ) -> None:
        """Writes an eager op or a call. In FULL_NUMERICS, the event's step is the true one."""
        event = _events.DebugEvent(step=step)
        execution = event.execution
        execution.op_type, execution.graph_id = op_type, graph_id or ""
        execution.num_outputs, execution.tensor_debug_mode = len(outputs), FULL_NUMERICS
        execution.input_tensor_ids.extend(each._id for each in inputs)
        execution.code_location.CopyFrom(location)
        for tensor in outputs:
            execution.output_tensor_ids.append(tensor._id)
            execution.output_tensor_device_ids.append(
                self._writer.RegisterDeviceAndGetId(tensor.device)
            )
            summary = execution.tensor_protos.add()
            if runtime.is_float(tensor):
                Summary.of_tensor(tensor).encode(summary, tensor._datatype_enum())
        event.wall_time = time.time()
        _native.WriteExecution(self._folder, event)


def _valid(words: str) -> str:
    return words.encode(errors="replace").decode()
