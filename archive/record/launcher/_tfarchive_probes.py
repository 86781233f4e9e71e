"""Probes are the ops that the debugger adds to a graph, to write down each tensor.

They have a name scope of their own, and no op takes data from them. So a graph without them is the
graph that the program made.
"""

from __future__ import annotations

import functools
import inspect
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

SCOPE = "tfarchive_probe/"


def is_probe(name: str) -> bool:
    """Whether the name is a probe's. Inlining and importing put more scopes in front."""
    return SCOPE in name


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function of a module or class. `wrapper` gets the original, then the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    with suppress(TypeError, ValueError):  # Keras reads signatures, and does not look behind this.
        wrapped.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    setattr(owner, name, wrapped)


def pass_on_if_signalled(error: BaseException) -> None:
    """Raises the error again if the program's signal handler raised it within our code."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (getattr(each, "func", each) for each in handlers)  # It may be a partial.
    codes = {getattr(each, "__code__", None) for each in functions}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def tensorflow(module: str) -> Any:
    return import_module(f"tensorflow.python.{module}")


@contextmanager
def adding_probes(graph: Any, tensors: Any) -> Iterator[None]:
    """Puts new ops into the probes' scope, and into the branch or loop of their tensors.

    A gradient puts some ops into the forward loop, and their probes must be there too.
    """
    # This clears the branch or loop too, and puts it back afterwards.
    with graph.control_dependencies(None), graph.name_scope(SCOPE):
        if tensors:
            graph._set_control_flow_context(tensors[0].op._get_control_flow_context())
        yield


def keep_probes_out_of_gradients() -> None:
    """Hides probes from the gradient of a branch or loop, which would make outputs of them."""

    def without_probes(original: Any, graph: Any) -> list[Any]:
        return [tensor for tensor in original(graph) if not is_probe(tensor.name)]

    for module in ("ops.cond_v2", "ops.while_v2"):
        wrap(tensorflow(module), "_get_intermediates", without_probes)


def keep_summaries_deterministic() -> None:
    """Has the CPU sum up tensors under op determinism, where the kernels for a GPU would raise."""
    is_required = getattr(tensorflow("framework.config"), "is_op_determinism_enabled", bool)

    def summarise(original: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_required():
            return original(*arguments, **keywords)
        with tensorflow("framework.ops").device("/device:CPU:0"):
            return original(*arguments, **keywords)

    wrap(tensorflow("ops.gen_debug_ops"), "debug_numeric_summary_v2", summarise)


class SessionProbes:
    """Has a Session run the probes, though it runs only what is asked of it.

    TensorFlow's own way is to hand the program other tensors, whose names would then be saved in
    signatures and collections.
    """

    def __init__(self, callback: Any) -> None:
        # For each graph, the name of each tensor's probe.
        self._probes: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()
        # For each session, the probes that each request passes.
        self._targets: WeakKeyDictionary[Any, dict[Any, list[Any]]] = WeakKeyDictionary()
        callback._process_v1_graph_mode_tensor = self._note_probe
        wrap(tensorflow("client.session").BaseSession, "_do_run", self._run)

    def _note_probe(self, op_type: str, tensor: Any, probe: Any, mode: Any) -> Any:
        self._probes.setdefault(tensor.graph, {})[tensor.name] = probe.op.name
        # These lists of a branch's or loop's tensors are saved with the graph.
        context = probe.op._get_control_flow_context()
        while context is not None:
            context._values -= {probe.name, probe.op.inputs[0].name} - {tensor.name}
            context = context.outer_context
        return tensor

    def order(self, graph: Any, op_type: str, op_name: str | None, inputs: Iterable[Any]) -> None:
        """Has a new op wait for its inputs' probes, so that causes are written first."""
        if op_type in ("While", "StatelessWhile"):
            return  # Its gradient will add inputs, which may not follow a control input.
        probes = self._probes.get(graph, {})
        for name in dict.fromkeys(tensor.name for tensor in inputs) if probes else ():
            if name in probes:
                probe = graph.get_operation_by_name(probes[name])
                graph.get_operation_by_name(op_name)._add_control_input(probe)

    def _run(
        self,
        run: Any,
        session: Any,
        handle: Any,
        targets: Any,
        fetches: Any,
        feeds: Any,
        *rest: Any,
    ) -> Any:
        if handle is None:  # A partial run takes no targets.
            fed = frozenset(each.deref().name for each in feeds)
            key = (tuple(targets), tuple(each.name for each in fetches), fed)
            known = self._targets.setdefault(session, {})
            if key not in known:
                probes = self._probes.get(session.graph, {})
                names = filter(None, map(probes.get, _computed(targets, fetches, fed)))
                known[key] = list(map(session.graph.get_operation_by_name, names))
            targets = [*targets, *known[key]]
        return run(session, handle, targets, fetches, feeds, *rest)


def _computed(targets: Any, fetches: Any, fed: frozenset[str]) -> list[str]:
    """The names of the tensors that a Session works out for a request."""
    waiting = [*targets, *(each.op for each in fetches if each.name not in fed)]
    reached = set()
    while waiting:
        op = waiting.pop()
        if op not in reached and not is_probe(op.name):
            reached.add(op)
            waiting += [each.op for each in op.inputs if each.name not in fed]
            waiting += op.control_inputs
    return [tensor.name for op in reached for tensor in op.outputs]
