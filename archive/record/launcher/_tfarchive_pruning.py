"""Takes the probes off ops that a function would not run, since a probe makes its op run.

TensorFlow skips what feeds neither a result nor an op with state. It also inlines calls, branches
and loops, and then skips what only their unused outputs need. So a caller that leaves outputs
unused is given a copy of the function with fewer probes.

Only the definition that runs is edited. The Python graph keeps every probe, because a gradient may
later make results of its intermediates.
"""

from __future__ import annotations

import copy
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ._tfarchive_graphs import (
    COPIES,
    WITHOUT_STATE,
    delete,
    detach,
    function_attributes,
    has_state,
    is_compiled,
    strip_function,
)
from ._tfarchive_probes import is_probe, tensorflow, wrap

_PROBE = "DebugIdentityV2"
_READS = tensorflow("framework.auto_control_deps_utils").RESOURCE_READ_OPS
_CALLS = {*WITHOUT_STATE, *WITHOUT_STATE.values()}


def probe_only_what_runs(report: Callable[..., None]) -> None:
    atomic = tensorflow("eager.polymorphic_function.atomic_function")
    # For each edited function, where its ops were made. Errors quote this, and an edit loses it.
    stacks: dict[str, Any] = {}

    def text(name: Any) -> str:
        return name.decode() if isinstance(name, bytes) else str(name)

    def debug_info(original: Any, context: Any, name: Any) -> Any:
        name = COPIES.get(text(name), text(name))
        return stacks[name] if name in stacks else original(context, name)

    def prune(function: Any) -> None:
        context, name, definition = (
            function._bound_context,
            text(function.name),
            function.definition,
        )
        children = {text(each.name): each for each in function.children}
        library = _Library({key: each.cached_definition for key, each in children.items()})
        if is_compiled(definition):
            is_changed = library.strip(definition)
        else:
            is_in_dataset = name.startswith("__inference_Dataset_")
            is_changed = library.prune(
                definition, frozenset(range(len(definition.ret))), is_in_dataset
            )
        if not is_changed:
            return
        for key, each in library.copies.items():
            if not context.has_function(key):
                context.add_function_def(each)
            twin = children[COPIES[key]]
            function.children.append(
                atomic.AtomicFunction(
                    key, context, twin.function_type, [*function.children], cached_graph=twin.graph
                )
            )
        stacks[name] = function.graph_debug_info
        context.remove_function(name)
        context.add_function_def(definition)

    def from_func_graph(
        original: Any, name: Any, graph: Any, attrs: Any, function_type: Any = None, **keywords: Any
    ) -> Any:
        if stacks.pop(text(name), None) is not None:  # It would clash with its edited self.
            keywords["overwrite"] = True
        function = original(name, graph, attrs, function_type, **keywords)
        try:
            prune(function)
        except Exception as error:
            report("failed", f"{type(error).__name__}: {error}")
        return function

    wrap(tensorflow("eager.context").Context, "get_graph_debug_info", debug_info)
    wrap(atomic, "from_func_graph", from_func_graph)


@dataclass
class _Needs:
    """What a function works out for some of its outputs."""

    names: set[str] = field(default_factory=set)  # Of nodes and arguments.
    outputs: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # Of each call.


class _Library:
    """The functions that one function calls, at any depth."""

    def __init__(self, functions: dict[str, Any]) -> None:
        self.copies: dict[str, Any] = {}
        self._functions = functions
        self._effects: dict[str, bool] = {}
        self._arguments: dict[tuple[str, frozenset[int]], set[int]] = {}

    def strip(self, function: Any) -> bool:
        """Takes all probes out of a FunctionDef, since XLA has no kernels for them.

        They get there with a function that was traced elsewhere, and with gradients.
        """
        is_changed = strip_function(function)
        for reference in (r for node in function.node_def for r in function_attributes(node)):
            key = f"{reference.name}_for_xla"
            if key not in self.copies and reference.name in self._functions:
                called = copy.deepcopy(self._functions[reference.name])
                if self.strip(called):
                    called.signature.name = key
                    self.copies[key], COPIES[key] = called, reference.name
            if key in self.copies:
                reference.name, is_changed = key, True
        return is_changed

    def prune(self, function: Any, outputs: frozenset[int], is_in_dataset: bool = False) -> bool:
        """Edits a FunctionDef of which only `outputs` are used, and returns whether it changed."""
        _stop_awaiting_unused_reads(function)
        needs = self._needs(function, outputs)
        nodes = {node.name: node for node in function.node_def}

        def is_needed(probe: Any) -> bool:
            name = _source(probe.input[0])
            if name in nodes and nodes[name].op == "DebugNumericSummaryV2":
                name = _source(nodes[name].input[0])
            elif is_probe(name) and name in nodes and nodes[name].op == "Const":  # NO_TENSOR
                name = probe.attr["op_name"].s.decode()
            if name in nodes and self._is_call(nodes[name]):
                return probe.attr["output_slot"].i in needs.outputs[name]
            return name in needs.names or is_probe(name)  # Vectorising makes loops of probes.

        probes = (node for node in nodes.values() if is_probe(node.name) and node.op == _PROBE)
        needless = {probe.name for probe in probes if not is_needed(probe)}
        is_changed, unawaited = bool(needless), set()
        for call in filter(self._is_call, nodes.values()):
            used = frozenset(needs.outputs[call.name])
            has_all = len(used) == len(call.attr["T" if _is_loop(call) else "Tout"].list.type)
            if has_all and {*self._inputs(call, set(used))} >= {*call.input}:
                continue
            # Only probes gave it state, and to wait for a call can be to wait for all its outputs.
            if call.op in WITHOUT_STATE and not self._has_effects(call):
                unawaited.add(call.name)
                call.op = call.op if used else WITHOUT_STATE[call.op]
            if is_in_dataset and call.op.endswith("Call"):
                is_changed |= _withhold_arguments(function, call, needs.names)
            for reference, wanted in _callees(call, used):
                name = self._copy(reference.name, wanted)
                is_changed |= name != reference.name
                reference.name = name
        detach(function, unawaited | needless)
        delete(function.node_def, needless)
        return is_changed or bool(unawaited)

    def _copy(self, name: str, outputs: frozenset[int]) -> str:
        """Names a function that is like this one, and has only the probes that `outputs` need."""
        key = f"{name}_for_{zlib.crc32(str(sorted(outputs)).encode())}"
        if key not in self.copies:
            function = copy.deepcopy(self._functions[name])
            if not self.prune(function, outputs):
                return name
            function.signature.name = key
            function.signature.is_stateful = any(has_state(node.op) for node in function.node_def)
            self.copies[key], COPIES[key] = function, COPIES.get(name, name)
        return key

    def _needs(self, function: Any, outputs: frozenset[int]) -> _Needs:
        nodes = {node.name: node for node in function.node_def if not is_probe(node.name)}
        waiting = [function.ret[function.signature.output_arg[index].name] for index in outputs]
        waiting += [f"^{name}" for name in function.control_ret.values()]
        effects = (node for node in nodes.values() if self._has_effects(node))
        waiting += [f"^{node.name}" for node in effects if node.op not in _READS]
        needs = _Needs()
        calls: dict[str, Any] = {}
        while waiting or calls:
            if (
                not waiting
            ):  # Calls come last, so that each is gone through for many outputs at once.
                name, call = calls.popitem()
                waiting += self._inputs(call, needs.outputs[name])
                continue
            edge = waiting.pop()
            name = _source(edge)
            is_new, node = name not in needs.names, nodes.get(name)
            needs.names.add(name)
            if node is not None and self._is_call(node):
                slots = set() if edge.startswith("^") else {int(edge.rpartition(":")[2])}
                if is_new or not slots <= needs.outputs[name]:
                    needs.outputs[name] |= slots
                    calls[name] = node
            elif node is not None and is_new:
                waiting += node.input
        return needs

    def _inputs(self, call: Any, outputs: set[int]) -> list[str]:
        """The edges that a call needs for some of its outputs."""
        edges = [edge for edge in call.input if edge.startswith("^")]
        if not outputs and not self._has_effects(call):
            return edges
        used: set[int] = set()
        for reference, wanted in _callees(call, frozenset(outputs)):
            used |= self._used_arguments(reference.name, wanted)
        if _is_loop(call):  # What one iteration uses, the one before must give.
            used |= outputs | {0, 1}  # TensorFlow's own counter and limit.
            used &= set(range(len(call.attr["T"].list.type)))
            edges += [f"{call.name}:output:{index}" for index in used]
        elif not call.op.endswith("Call"):  # The first input chooses the branch.
            used = {0, *(index + 1 for index in used)}
        return edges + [call.input[index] for index in used]

    def _used_arguments(self, name: str, outputs: frozenset[int]) -> set[int]:
        if (name, outputs) not in self._arguments:
            function = self._functions[name]
            names = self._needs(function, outputs).names
            arguments = enumerate(function.signature.input_arg)
            self._arguments[name, outputs] = {i for i, each in arguments if each.name in names}
        return self._arguments[name, outputs]

    def _has_effects(self, node: Any) -> bool:
        """Whether the node has state, apart from probes."""
        if not self._is_call(node):
            return not is_probe(node.name) and has_state(node.op)
        names = [reference.name for reference in function_attributes(node)]
        for name in names:
            if name not in self._effects:
                self._effects[name] = any(map(self._has_effects, self._functions[name].node_def))
        return any(self._effects[name] for name in names)

    def _is_call(self, node: Any) -> bool:
        if node.op not in _CALLS or is_probe(node.name):
            return False
        return all(reference.name in self._functions for reference in function_attributes(node))


def _stop_awaiting_unused_reads(function: Any) -> None:
    """Undoes that TensorFlow waits for a read of a variable if any op takes it, even a probe."""
    takers: dict[str, set[bool]] = defaultdict(set)
    for node in function.node_def:
        for edge in node.input:
            takers[edge.partition(":")[0]].add(is_probe(node.name))
    reads = (node.name for node in function.node_def if node.op in _READS)
    detach(function, {name for name in reads if takers[name] == {True}})


def _withhold_arguments(function: Any, call: Any, needed: set[str]) -> bool:
    """Passes empty tensors for those that nothing needs: tf.data inlines no call with state."""
    is_changed = False
    for position, dtype in enumerate(call.attr["Tin"].list.type):
        edge = call.input[position]
        is_plain = tensorflow("framework.dtypes").as_dtype(dtype).is_numpy_compatible
        if ":" in edge and _source(edge) not in needed and is_plain:
            empty = function.node_def.add(name=f"{call.name}/unused_{position}", op="Const")
            empty.attr["dtype"].type = empty.attr["value"].tensor.dtype = dtype
            empty.attr["value"].tensor.tensor_shape.dim.add(size=0)
            call.input[position], is_changed = f"{empty.name}:output:0", True
    return is_changed


def _callees(call: Any, outputs: frozenset[int]) -> list[tuple[Any, frozenset[int]]]:
    """The call's references to functions, and the outputs that it needs of each."""
    if _is_loop(call):
        condition = frozenset([0] if outputs or call.op == "While" else [])
        return [(call.attr["body"].func, outputs), (call.attr["cond"].func, condition)]
    return [(reference, outputs) for reference in function_attributes(call)]


def _is_loop(call: Any) -> bool:
    return call.op in ("While", "StatelessWhile")


def _source(edge: str) -> str:
    return edge.lstrip("^").partition(":")[0]
