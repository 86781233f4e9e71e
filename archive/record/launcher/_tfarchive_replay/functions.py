"""Decides how each trace of a tf.function is recorded, and splits its calls into steps."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from . import runtime
from .copies import write_copy
from .effects import DATA_READS, Effect, effect_of
from .graphs import (
    CALLS,
    LOOPS,
    Edge,
    Graph,
    Node,
    argument_positions,
    behind_identities,
    callees,
    is_compiled,
    parse,
    text,
)
from .names import Names
from .runtime import FLOATS, RESOURCE, Function, Queue
from .taps import Tap, write_tapped

# The functions in which Keras runs `steps_per_execution` steps.
_KERAS_3_LOOP, _KERAS_3_STEP = "multi_step_on_iterator", "one_step_on_data"
_KERAS_2_LOOPS = ("train_function", "test_function")


class Method(Enum):
    REPLAYED = "replayed"
    # Every op of every call is written down, as in the debugger's own modes.
    TRACED = "traced"
    # Only its results and variables are checked.
    WATCHED = "watched"
    UNRECORDED = "unrecorded"


@dataclass
class Call:
    """What one step took and gave."""

    # Empty if it raised before they could be tapped.
    inputs: list[Any]
    # What its taps gave: the batch, then the random numbers. A step that raised may lack them.
    taken: list[Any] = field(default_factory=list)
    # None if it raised.
    outputs: list[Any] | None = None


def python_name(function: Any) -> str:
    return getattr(function._cached_graph, "name", None) or text(function.name)


class StepGraph:
    """The graph of one step, and how a replay must treat each of its arguments and ops."""

    def __init__(self, function: Any, inputs: Sequence[Any], loop: Node | None = None) -> None:
        self.function, self.id, self._loop = function, uuid.uuid4().hex[:16], loop
        self.is_compiled = is_compiled(function)
        self.graph = self._parse(lambda _: True)
        self.variables = [
            position
            for position, node in enumerate(self.graph.arguments)
            if node.dtypes == [RESOURCE] and runtime.variable_dtype(inputs[position])
        ]
        self.data = [i for i, node in enumerate(self.graph.arguments) if node.dtypes != [RESOURCE]]
        # How many of the arguments the caller gives. The function has captured the rest.
        captured = getattr(function._cached_graph, "external_captures", ())
        self.given = len(self.graph.arguments) - len(captured)
        self.written: list[int] = []
        self.taken_in: list[Node] = []
        self.drawn: list[Node] = []
        # Whether a replay draws other random numbers than the step, and whether XLA draws them.
        self.draws_anew = self.draws_in_xla = False
        self._is_pure = True
        self.method, self.reason = Method.REPLAYED, self._survey()
        if text(function.name).startswith(("__forward_", "__inference___backward_")):
            self.reason = "eager code calls it under a gradient tape"
        if self.reason:
            self.method = Method.WATCHED if self.is_compiled else Method.TRACED
        # What has been made of the graph so far, such as its copies, by what each is for.
        self.copies: dict[Any, Any] = {}
        if self.method is not Method.TRACED or not self.keep_xla_calls(inputs):
            self.names = Names(self.graph, self.taken_in, inputs)

    def _parse(self, inlines_xla: Callable[[Node], bool]) -> Graph:
        def is_inlined(node: Node, called: Any) -> bool:
            if node.op in LOOPS:
                return self._loop is not None and node.name == self._loop.name
            return not is_compiled(called) or inlines_xla(node)

        return parse(self.function, is_inlined)

    def keep_xla_calls(self, inputs: Sequence[Any]) -> bool:
        """Leaves nested XLA calls compiled, for ops that only XLA can run. False if it has none."""

        def inlines_xla(node: Node) -> bool:
            takes_variables = any(edge.dtype == RESOURCE for edge in node.inputs)
            return takes_variables and self.method is Method.REPLAYED

        graph = self._parse(inlines_xla)
        if sum(1 for _ in graph.all_nodes()) == sum(1 for _ in self.graph.all_nodes()):
            return False
        nodes = {node.name: node for node in graph.nodes}
        self.graph, self.copies = graph, {}
        self.taken_in = [nodes[node.name] for node in self.taken_in if node.name in nodes]
        self.drawn = [nodes[node.name] for node in self.drawn if node.name in nodes]
        self.names = Names(self.graph, self.taken_in, inputs)
        return True

    def _survey(self) -> str | None:
        """Sorts the ops with state. Returns why the step cannot be replayed, if it cannot."""
        position_of, top, reason = argument_positions(self.graph), set(self.graph.nodes), None
        written = set()
        for node in self.graph.all_nodes():
            effect = effect_of(node)
            in_loop = node.caller is not None and node.caller.op in LOOPS
            is_tappable = node in top and (node.caller is None or in_loop) and not node.is_compiled
            self._is_pure &= effect in (Effect.NONE, Effect.READS, Effect.WRITES)
            if effect in (Effect.READS, Effect.WRITES):
                positions = {position_of(edge) for edge in node.inputs if edge.dtype == RESOURCE}
                if not positions <= {*self.variables}:
                    reason = "it uses a variable that it is not given"
                elif effect is Effect.WRITES:
                    written |= positions
            elif effect is Effect.TAKES_IN and is_tappable and in_loop == bool(self._loop):
                self.taken_in.append(node)
            elif effect is Effect.TAKES_IN:
                what = "reads an iterator" if node.op in DATA_READS else "calls Python"
                reason = f"it {what} in a loop, a branch or a nested function"
            elif effect is Effect.DRAWS and is_tappable and not self._loop:
                self.drawn.append(node)
            elif effect is Effect.DRAWS:
                self.draws_anew = True
                self.draws_in_xla |= node.is_compiled
            elif effect is Effect.UNKNOWN:
                reason = f"its op {node.op} has state that cannot be copied"
        self.written = [position for position in self.variables if position in written]
        return reason

    @property
    def has_floats(self) -> bool:
        nodes = (*self.graph.arguments, *self.graph.all_nodes())
        return any(dtype in FLOATS for node in nodes for dtype in node.dtypes)

    def fed_by(self, call: Call) -> list[Node] | None:
        """The nodes whose outputs the call's taps hold. None if they lack the batch."""
        for nodes in (self.taken_in + self.drawn, self.taken_in):
            if len(call.taken) == sum(len(node.dtypes) for node in nodes):
                return nodes
        return None

    def run_again(self, inputs: list[Any], call: Call, device: str, may_compile: bool) -> None:
        """Repeats a step unobserved. The program's own function does so exactly, if it may."""
        if self._is_pure and may_compile and not self._loop:
            attrs = runtime.context().function_call_options.as_attrs()
            runtime.run(text(self.function.name), inputs, len(self.graph.results), device, **attrs)
            return
        if "plain" not in self.copies:
            self.copies["plain"] = Function(
                write_copy(self.graph, None, self.taken_in + self.drawn)
            )
        self.copies["plain"]([*inputs, *call.taken], device)


class Plan:
    """How the calls of one trace are run, and the steps that each of them holds."""

    def __init__(self, function: Any, inputs: Sequence[Any]) -> None:
        self.output_count = len(function.cached_definition.signature.output_arg)
        # What is called in place of the program's definition. Once set, it stays: random ops keep
        # their place in their sequence within it.
        self.substitute: Function | None = None
        self._before: Queue | None = None
        self._after: Queue | None = None
        # For a nested step, the position of each input among the call's; None if it is tapped.
        self._sources: list[int | None] | None = None
        self._is_loop = False
        # The position of the iterator that the call reads by itself.
        self.iterator: int | None = None
        name = python_name(function)
        if name == _KERAS_3_LOOP and self._tap_nested_steps(function, inputs):
            return
        loop = _loop_of_steps(function) if name in _KERAS_2_LOOPS else None
        self.step = step = StepGraph(function, inputs, loop and loop[0])
        if loop and step.method is not Method.REPLAYED:
            self.step = StepGraph(function, inputs)
        elif step.method is Method.REPLAYED and (step.taken_in or step.drawn):
            queued = []
            if step.taken_in:
                self._find_iterator(step.graph)
                tap = Tap.on_outputs(step.taken_in)
                self._before = Queue(tap.dtypes)
                queued.append((tap, self._before))
            if loop:
                self._after, self._is_loop = Queue(loop[1].dtypes), True
                queued.append((loop[1], self._after))
            drawn = Tap.on_outputs(step.drawn) if step.drawn else None
            self.substitute = write_tapped(function, queued, drawn)

    def _tap_nested_steps(self, function: Any, inputs: Sequence[Any]) -> bool:
        graph = parse(function, lambda *_: False)
        position_of = argument_positions(graph)
        calls = [
            (n, callees(n.source, n.definition)[0]) for n in graph.all_nodes() if n.op in CALLS
        ]
        calls = [(node, called) for node, called in calls if python_name(called) == _KERAS_3_STEP]
        if len({called.name for _, called in calls}) != 1:
            return False
        first, called = calls[0]
        sources = [position_of(edge) if edge.dtype == RESOURCE else None for edge in first.inputs]
        tapped = [slot for slot, source in enumerate(sources) if source is None]
        dtypes = [first.inputs[slot].dtype for slot in tapped]
        if RESOURCE in dtypes or not dtypes or not first.dtypes:
            return False
        step = StepGraph(called, [None if each is None else inputs[each] for each in sources])
        if step.method is not Method.REPLAYED or step.taken_in:
            return False
        step.draws_anew |= bool(step.drawn)
        step.drawn = []
        self.step, self._sources, self._is_loop = step, sources, True
        self._find_iterator(graph)
        self._before, self._after = Queue(dtypes), Queue(first.dtypes)
        queued = []
        for node, _ in calls:
            given = Tap(node.source, [node.definition.input[slot] for slot in tapped], dtypes)
            queued += [(given, self._before), (Tap.on_outputs([node]), self._after)]
        self.substitute = write_tapped(function, queued, None)
        return True

    def _find_iterator(self, graph: Graph) -> None:
        reads = (node.inputs[0] for node in graph.all_nodes() if node.op in DATA_READS)
        self.iterator = next(map(argument_positions(graph), reads), None)

    def step_inputs(self, inputs: Sequence[Any], tapped: Sequence[Any] = ()) -> list[Any]:
        """The inputs of a step, from those of its call. What is yet to be tapped is None."""
        if self._sources is None:
            return list(inputs)
        rest = iter(tapped)
        return [next(rest, None) if each is None else inputs[each] for each in self._sources]

    def steps_of(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> list[Call]:
        """Splits a call that has returned `outputs`, or has raised, into its steps."""
        before = self._before.take_each() if self._before else [[]]
        if not self._is_loop:
            taken = before[0] if before else []
            if outputs is None:
                return [Call(list(inputs), taken)]
            count = self.output_count
            return [Call(list(inputs), [*taken, *outputs[count:]], list(outputs[:count]))]
        after: list[Any] = self._after.take_each() if self._after else []
        pairs = zip(before, [*after, None])
        if self._sources is None:
            calls = [Call(list(inputs), taken, given) for taken, given in pairs]
        else:
            calls = [Call(self.step_inputs(inputs, taken), [], given) for taken, given in pairs]
        if outputs is None and len(before) == len(after):
            calls.append(Call([]))  # To raise at once can cancel the tap on a step's batch.
        return calls


def _loop_of_steps(function: Any) -> tuple[Node, Tap] | None:
    """Finds the loop whose last turn gives the function's results, and these in its body."""
    results: list[Edge] = [behind_identities(e) for e in parse(function, lambda *_: False).results]
    if (
        not results
        or results[0].node.op not in LOOPS
        or any(e.node is not results[0].node for e in results)
    ):
        return None
    loop = results[0].node
    name = loop.definition.attr["body"].func.name
    body = next(each.source for each in loop.bodies if text(each.source.name) == name)
    definition = body.cached_definition
    tensors = [definition.ret[definition.signature.output_arg[edge.slot].name] for edge in results]
    return loop, Tap(body, tensors, [edge.dtype for edge in results])
