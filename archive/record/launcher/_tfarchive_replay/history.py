"""Keeps the recent steps, with the values of their variables, and runs them again on copies."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .._tfarchive_probes import pass_on_if_signalled
from . import runtime
from .functions import Call, Method, StepGraph
from .loops import Place

# A window closes at this many steps or seconds, if its copy has cost little enough by then.
_WINDOW_STEPS, _WINDOW_SECONDS, _COPY_SHARE, _MOST_WINDOW_STEPS = 16, 5.0, 0.01, 256
# The step after a copy pays for it, unmeasured, at about this rate.
_COPIED_BYTES_PER_SECOND = 2e9
_MOST_BATCH_BYTES = 128 << 20
# Of the variables: the window's, and a replay's before and after its step.
_LEAST_COPIES = 3


@dataclass(eq=False)
class Series:
    """The steps that are counted together: of one tf.function, or one phase of a Keras model."""

    name: str
    # What the names of its scalars begin with.
    prefix: str
    count: int = 0
    # The next step to observe.
    due: int = 0
    observed: dict[int, bool] = field(default_factory=dict)  # Whether with all its tensors.
    tensors_written: int = 0
    last_whole: int = 0
    # The positions of the results that have held inf or NaN.
    bad_results: set[int] = field(default_factory=set)
    # The same of the data that its steps are given, and the latest step that added to them.
    bad_inputs: set[int] = field(default_factory=set)
    newly_bad_at: int | None = None
    investigations: int = 0
    skips_in_a_row: int = 0
    steps_per_call: int = 1
    # For a loop of the program's own: the iterator that feeds it, and its place in that.
    iterator: int | None = None
    epoch: int = -1
    batch: int = -1
    logged_epoch: int = -1
    # For eager steps of Keras: the total and count of the loss tracker after the latest one.
    tracked: tuple[float, float] = (0.0, 0.0)

    def follow(
        self, phase: str | None, iterator: int | None = None, batch: int | None = None
    ) -> Place:
        """Places the next step of a loop. An epoch is what one iterator of a dataset gives."""
        if iterator is None:
            return Place(phase)
        if iterator != self.iterator:
            self.iterator, self.epoch, self.batch = iterator, self.epoch + 1, -1
        self.batch = self.batch + 1 if batch is None else batch
        return Place(phase, self.epoch, self.batch)


@dataclass(eq=False)
class Step:
    graph: StepGraph
    call: Call
    series: Series
    number: int
    place: Place
    device: str
    # The values of the variables that the steps before it in its window do not account for.
    start: dict[int, Any] = field(default_factory=dict)
    loss: float | None = None
    is_skipped: bool | None = None
    error: str | None = None
    # The dataset that its batch came from.
    dataset: Any = None
    # Whether its replay left inf or NaN in a variable.
    has_spoilt: bool = False

    @property
    def batch(self) -> list[Any]:
        """All that it took, apart from variables and other resources."""
        return [*(self.call.inputs[each] for each in self.graph.data), *self.call.taken]

    @property
    def data(self) -> list[Any]:
        """Its batch, without the constants that it has captured and the numbers that it drew."""
        graph, call = self.graph, self.call
        read = sum(len(node.dtypes) for node in graph.taken_in)
        return [*call.inputs[: graph.given], *call.taken[:read]]


@dataclass(eq=False)
class Window:
    """Steps that follow each other. Each can be reached by running those before it again."""

    steps: list[Step] = field(default_factory=list)
    # The ids of the variables whose present values the steps account for.
    known: set[int] = field(default_factory=set)
    # The variables that the steps have written since they were last checked, by id.
    unchecked: dict[int, Any] = field(default_factory=dict)
    # The values that were read for calls under way. The first step to end takes those it needs.
    unclaimed: dict[int, Any] = field(default_factory=dict)
    # The graphs whose variables are all known, and are unchecked if they write them.
    graphs: dict[StepGraph, list[int]] = field(default_factory=dict)
    variable_bytes: int = 0
    batch_bytes: int = 0
    opened_at: float = field(default_factory=time.perf_counter)

    @property
    def has_training(self) -> bool:
        return any(step.graph.names.is_training for step in self.steps)

    def forget(self, key: int) -> None:
        """Notes that something other than a step has written the variable."""
        if key in self.known:
            self.known.remove(key)
            self.graphs.clear()

    def add(self, step: Step) -> None:
        self.steps.append(step)
        if self.unclaimed and step.graph.method is Method.REPLAYED:
            ids = (step.call.inputs[position]._id for position in step.graph.variables)
            step.start = {key: self.unclaimed.pop(key) for key in ids if key in self.unclaimed}
        self.batch_bytes += sum(map(runtime.byte_size, [*step.batch, *(step.call.outputs or ())]))

    def prepare(self, graph: StepGraph, inputs: list[Any]) -> None:
        """Reads those of a step's variables that the window does not account for."""
        ids = [inputs[position]._id for position in graph.variables]
        if self.graphs.get(graph) == ids:
            return
        for position in graph.variables:
            if (handle := inputs[position])._id not in self.known:
                self.known.add(handle._id)
                self.unclaimed[handle._id] = value = runtime.on_host(runtime.read(handle))
                self.variable_bytes += runtime.byte_size(value)
        self.graphs[graph] = ids
        self.unchecked.update((inputs[each]._id, inputs[each]) for each in graph.written)


class History:
    """The present window, and the one before it for the steps that lead up to a fault."""

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self.window, self.previous = Window(), Window()
        self.check_seconds = 0.0

    def memory_for(self, handles: Iterable[Any]) -> int:
        """The least memory with which a step on these variables can be replayed."""
        return _LEAST_COPIES * sum(runtime.byte_size(runtime.read(each)) for each in handles)

    def is_full(self) -> bool:
        window = self.window
        steps, seconds = len(window.steps), time.perf_counter() - window.opened_at
        # Reading the variables for the next window takes as many ops as checking them.
        cost = 2 * self.check_seconds + window.variable_bytes / _COPIED_BYTES_PER_SECOND
        is_long = steps >= _WINDOW_STEPS or seconds >= _WINDOW_SECONDS
        room = min((self.memory - _LEAST_COPIES * window.variable_bytes) / 2, _MOST_BATCH_BYTES)
        is_large = steps >= _MOST_WINDOW_STEPS or window.batch_bytes >= room
        return is_large or (is_long and cost <= _COPY_SHARE * seconds)

    def advance(self) -> None:
        """Opens a new window. Steps that only evaluate do not push out the last that trained."""
        if self.window.has_training or not self.previous.has_training:
            self.previous = self.window
        needed = (_LEAST_COPIES + 1) * self.previous.variable_bytes + 2 * self.previous.batch_bytes
        if needed > self.memory:
            self.previous = Window()
        self.window = Window()

    def release(self) -> None:
        self.window, self.previous = Window(), Window()


class ReplayError(Exception):
    """A step that ran for the program does not run in a replay."""

    def __init__(self, step: Step, cause: Exception) -> None:
        super().__init__(" ".join(str(getattr(cause, "message", cause)).split()))
        self.step = step


class Sandbox:
    """Copies of variables, on which a window's steps are run again."""

    def __init__(self, may_compile: bool) -> None:
        self._may_compile = may_compile
        self._handles: dict[int, Any] = {}

    def inputs_of(self, step: Step) -> list[Any]:
        """The step's inputs with copies for its variables, which are set as it found them."""
        inputs = list(step.call.inputs)
        for position in step.graph.variables:
            real = inputs[position]
            if real._id in step.start:
                self._handles[real._id] = runtime.new_variable(step.start[real._id], real.device)
            inputs[position] = self._handles[real._id]
        return inputs

    def run(self, step: Step) -> list[Any]:
        """Runs a step again unobserved, and gives its inputs."""
        if step.graph.method is not Method.REPLAYED:
            return []
        inputs = self.inputs_of(step)
        if step.graph.written:
            step.graph.run_again(inputs, step.call, step.device, self._may_compile)
        return inputs

    def reach(self, window: Window, wanted: list[Step]) -> Iterator[Step]:
        """Yields each wanted step when its turn has come. The caller must then run it."""
        last = max((i for i, step in enumerate(window.steps) if step in wanted), default=-1)
        for step in window.steps[: last + 1]:
            if step in wanted:
                yield step
                continue
            try:
                self.run(step)
            except Exception as error:
                pass_on_if_signalled(error)
                raise ReplayError(step, error) from error
