"""Writes a graph out as function definitions again, with probes on the tensors that are wanted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._tfarchive_graphs import WITHOUT_STATE, function_attributes
from .._tfarchive_probes import SCOPE, tensorflow
from .effects import Effect, effect_of
from .graphs import ARGUMENT, CALLS, Edge, Graph, Node
from .runtime import CPU, FLOAT32, FLOAT64, INT32, Function, Queue, numpy, proto, unique

_WITH_STATE = {without: op for op, without in WITHOUT_STATE.items()}
_SEEDED = re.compile(r"Stateless(Random|Truncated|Parameterized|Multinomial|Shuffle)")
# For each such op with its attributes, a compiled function that holds it alone.
_compiled: dict[bytes, Function] = {}
_registry = tensorflow("framework.op_def_registry")
_op_defs = tensorflow("framework.op_def_library")
_dtypes = tensorflow("framework.dtypes")


class Draft:
    """A FunctionDef to which ops can be added. Tensors go by their names in it."""

    def __init__(self, definition: Any) -> None:
        self.definition = definition
        self._queues: dict[Queue, str] = {}

    def add(self, op: str, inputs: Iterable[str] = (), device: str = "", **attrs: Any) -> str:
        """Adds an op in the probes' scope, and gives its first output, or else its name."""
        name = f"{SCOPE}{len(self.definition.node_def)}"
        node = self.definition.node_def.add(name=name, op=op, input=inputs, device=device)
        declared = _registry.get(op)
        for each in declared.attr:
            if each.name in attrs:
                value = _op_defs.value_to_attr_value(attrs[each.name], each.type, each.name)
                node.attr[each.name].CopyFrom(value)
        return f"{name}:{declared.output_arg[0].name}:0" if declared.output_arg else name

    def constant(self, value: Any, dtype: int) -> str:
        array = numpy.array(value, _dtypes.as_dtype(dtype).as_numpy_dtype)
        tensor = tensorflow("framework.tensor_util").make_tensor_proto(array)
        return self.add("Const", value=tensor, dtype=dtype)

    def enqueue(self, queue: Queue, tensors: Sequence[str], after: Iterable[str] = ()) -> str:
        if queue not in self._queues:
            shapes = [[None if n < 0 else n for n in each] for each in queue.attrs["shapes"]]
            self._queues[queue] = self.add(queue.op, (), CPU, **{**queue.attrs, "shapes": shapes})
        inputs = [self._queues[queue], *tensors, *(f"^{name}" for name in after)]
        return self.require(self.add("QueueEnqueueV2", inputs, CPU, Tcomponents=queue.dtypes))

    def require(self, name: str) -> str:
        """Has the node run on every call."""
        key = f"effect_{len(self.definition.control_ret)}_"
        self.definition.signature.control_output.append(key)
        self.definition.control_ret[key] = name
        self.definition.signature.is_stateful = True
        return name

    def add_result(self, tensor: str, dtype: int) -> None:
        name = f"result_{len(self.definition.ret)}_"
        self.definition.signature.output_arg.add(name=name, type=dtype)
        self.definition.ret[name] = tensor

    def as_float(self, tensor: str, dtype: int) -> tuple[str, int]:
        """The tensor in a dtype that every op has a kernel for."""
        if dtype in (FLOAT32, FLOAT64):
            return tensor, dtype
        return self.add("Cast", [tensor], SrcT=dtype, DstT=FLOAT32), FLOAT32

    def summarise(
        self, queue: Queue, number: int, tensor: str, dtype: int, after: Iterable[str]
    ) -> str:
        tensor, dtype = self.as_float(tensor, dtype)
        summary = self.add("DebugNumericSummary", [tensor], T=dtype, tensor_name="t")
        return self.enqueue(queue, [self.constant(number, INT32), summary], after)


# Adds the probes of one tensor, given the names of all tensors so far and the nodes that they must
# follow. Returns the names of the nodes that it added last.
Probe = Callable[[Draft, Edge, Mapping[Edge, str], Sequence[str]], "list[str]"]


def write_copy(
    graph: Graph, probe: Probe | None, fed: Sequence[Node] | None, awaits_probes: bool = False
) -> list[Any]:
    """Gives the definitions of a copy, the graph's own last.

    With `fed`, the copy is for a replay. It takes those nodes' outputs as further arguments,
    reports nothing, and is not compiled. Without, it does all that the original does.
    With `awaits_probes`, an op waits until its inputs are measured: to raise cancels all probes.
    """
    definitions: list[Any] = []
    _write(graph, probe, fed, awaits_probes, definitions)
    return definitions


def _write(
    graph: Graph,
    probe: Probe | None,
    fed: Sequence[Node] | None,
    awaits_probes: bool,
    into: list[Any],
) -> str:
    original = graph.source.cached_definition
    draft = Draft(proto("framework.function").FunctionDef())
    signature = draft.definition.signature
    signature.name, signature.is_stateful = unique(original.signature.name), True
    for position, attrs in original.arg_attr.items():
        draft.definition.arg_attr[position].CopyFrom(attrs)
    names: dict[Edge, str] = {}
    own = set(graph.nodes)
    replaced = [node for node in fed or () if node in own]
    for edge in (edge for node in (*graph.arguments, *replaced) for edge in node.outputs):
        names[edge] = f"argument_{len(names)}_"
        signature.input_arg.add(name=names[edge], type=edge.dtype)

    # For each node, the latest probes before or on it. A cause is then written before its effect.
    probes: dict[Node, list[str]] = {}
    for node in (*graph.arguments, *graph.nodes):
        earlier = list(dict.fromkeys(name for each in node.inputs for name in probes[each.node]))
        if node.op != ARGUMENT:
            is_left_out = node in replaced or (
                fed is not None and effect_of(node) is Effect.REPORTS
            )
            written = _write_node(draft, node, names, is_left_out, is_for_replay=fed is not None)
            if node.bodies or awaits_probes:
                written.input.extend(f"^{name}" for name in earlier)
            if node.bodies:
                written.op = _WITH_STATE.get(node.op, node.op) if probe else node.op
                bodies = {
                    body.source.cached_definition.signature.name: body for body in node.bodies
                }
                for reference in function_attributes(written):
                    reference.name = _write(bodies[reference.name], probe, fed, awaits_probes, into)
                earlier = [node.name] if probe else []
        added = (
            [n for edge in node.outputs for n in probe(draft, edge, names, earlier)]
            if probe
            else []
        )
        probes[node] = added or earlier
    for edge in graph.results:
        draft.add_result(names[edge], edge.dtype)
    for node in graph.effects:
        draft.require(node.name)
    into.append(draft.definition)
    return str(signature.name)


def _write_node(
    draft: Draft, node: Node, names: dict[Edge, str], is_left_out: bool, is_for_replay: bool
) -> Any:
    written = draft.definition.node_def.add()
    if is_left_out or node.definition is None:
        written.op = "NoOp"
    else:
        written.CopyFrom(node.definition)
        written.device = node.device
        written.input[:] = [names[edge] for edge in node.inputs]
        names.update(zip(node.outputs, (f"{node.name}:{port}" for port in node.ports)))
        for key in list(written.attr):
            # Colocation goes by names, which inlining changes.
            is_stale = key == "_class" and (is_for_replay or node.caller)
            if is_stale or (is_for_replay and key.startswith("_Xla") and node.op not in CALLS):
                del written.attr[key]
        if is_for_replay and node.is_compiled and _SEEDED.match(node.op):
            _compile_alone(written, node, names)
    written.name = node.name
    written.input.extend(f"^{each.name}" for each in dict.fromkeys(node.controls))
    return written


def _compile_alone(written: Any, node: Node, names: dict[Edge, str]) -> None:
    """Has XLA run a random op, since from the same seed it draws other numbers than TensorFlow."""
    draft = Draft(proto("framework.function").FunctionDef())
    inner = draft.definition.node_def.add(name="drawn", op=node.op)
    for key in (key for key in written.attr if not key.startswith("_")):
        inner.attr[key].CopyFrom(written.attr[key])
    key = inner.SerializeToString(deterministic=True)
    if key not in _compiled:
        draft.definition.signature.name = unique(node.op)
        draft.definition.attr["_XlaMustCompile"].b = True
        for position, edge in enumerate(node.inputs):
            inner.input.append(f"argument_{position}")
            draft.definition.signature.input_arg.add(name=inner.input[-1], type=edge.dtype)
        for port, dtype in zip(node.ports, node.dtypes):
            draft.add_result(f"drawn:{port}", dtype)
        _compiled[key] = Function([draft.definition])
    written.op = "PartitionedCall"
    written.ClearField("attr")
    written.attr["f"].func.name, written.attr["_XlaMustCompile"].b = _compiled[key].name, True
    written.attr["Tin"].list.type.extend(edge.dtype for edge in node.inputs)
    written.attr["Tout"].list.type.extend(node.dtypes)
    names.update((edge, f"{node.name}:output:{edge.slot}") for edge in node.outputs)
