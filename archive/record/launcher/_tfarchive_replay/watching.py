"""Checks every step for inf and NaN, and chooses the steps that are replayed and observed."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

from .._tfarchive_probes import pass_on_if_signalled
from . import runtime
from .functions import Method, StepGraph
from .history import History, ReplayError, Sandbox, Series, Step, Window
from .logs import Logs
from .observing import Observer, Reason, Request, tensor_count

_STEPS_BEFORE_A_FAULT = 3
# Of one series. A program that goes on failing must not be replayed without end.
_MOST_INVESTIGATIONS = 8
# Loss scaling skips a few updates in a row while it finds its scale, and no more.
_SUSPECT_SKIPS = (8, 32)
# All tensors are written for the first steps up to this many, and then for a few steps only.
_EARLY_TENSORS = 4000
_WHOLE_STEPS = frozenset(16**power for power in range(2, 8))
_LONGEST_WAY_TO_THE_LAST = 64
_LOSS = -1


def next_due(number: int) -> int:
    """Steps 0 to 8 are observed, then 12, 16, 24, 32, 48 and 64, and then each power of two."""
    if number < 8:
        return number + 1
    power = 1 << number.bit_length()
    return power * 3 // 4 if number < power * 3 // 4 <= 48 else power


class Watcher:
    def __init__(self, observer: Observer, logs: Logs, memory: int) -> None:
        self._observer, self._logs = observer, logs
        self.history = History(memory)
        # The ids of the variables that are known to hold inf or NaN.
        self._bad: set[int] = set()
        # Each run of XLA takes a seed from a count that the whole process shares.
        self._may_compile = True

    def admit(self, graph: StepGraph, inputs: Sequence[Any]) -> None:
        """Has a step only watched if copies of its variables would take more than is allowed."""
        self._may_compile &= not graph.draws_in_xla
        needed = self.history.memory_for(inputs[each] for each in graph.variables)
        if graph.method is Method.REPLAYED and needed >= self.history.memory:
            graph.method = Method.WATCHED
            graph.reason = f"replays need --replay-memory {needed // 10**6 + 1}MB or more"

    def forget(self, tensors: Sequence[Any]) -> None:
        """Notes that something other than a replayed step may have written these variables."""
        for each in tensors:
            if (key := getattr(each, "_id", None)) is not None:
                self.history.window.forget(key)
                self._bad.discard(key)

    def has_lost_weights(self, step: Step) -> bool:
        return bool(self._bad) and any(
            each.kind == "weight" and step.call.inputs[position]._id in self._bad
            for position, each in step.graph.names.variables.items()
        )

    def before_call(self, graph: StepGraph, series: Series, inputs: list[Any]) -> Window:
        """Keeps the values that the call must be replayed from, and gives their window."""
        is_replayed = graph.method is Method.REPLAYED
        is_due = is_replayed and series.due < series.count + series.steps_per_call
        if self.history.window.steps and (is_due or self.history.is_full()):
            self.close_window()
        window = self.history.window
        if is_replayed:
            window.prepare(graph, inputs)
            return window
        for position in graph.variables if graph.method is Method.TRACED else graph.written:
            window.forget(inputs[position]._id)
            if graph.method is Method.WATCHED:
                window.unchecked[inputs[position]._id] = inputs[position]
        return window

    def close_window(self) -> None:
        self.examine()
        self.history.advance()

    def after_call(self, steps: list[Step]) -> None:
        """Looks at what the steps of one call gave, and observes those that call for it."""
        suspects, due = [], []
        for step in steps:
            series, outputs = step.series, step.call.outputs or []
            bad = {position for position, each in enumerate(outputs) if not runtime.is_finite(each)}
            if step.loss is not None and not math.isfinite(step.loss) and not bad:
                bad.add(_LOSS)
            self._logs.watched(step, is_finite=not bad)
            if step.graph.method is Method.TRACED:
                continue
            if step.error and not step.call.inputs:
                self._observer.write_unobserved(step, Reason.RAISED, time.time())
                continue
            series.skips_in_a_row = series.skips_in_a_row + 1 if step.is_skipped else 0
            is_new = not bad <= series.bad_results and not self.has_lost_weights(step)
            if is_new or step.error or series.skips_in_a_row in _SUSPECT_SKIPS:
                suspects.append(step)
            series.bad_results |= bad
            if self._has_new_bad_input(step) or step.number >= series.due:
                series.due = next_due(step.number)
                due.append(step)
            self.history.window.add(step)
        if suspects or due or steps[-1].error:
            self.examine(suspects, due)
        if steps[-1].error:  # It may have written some variables and not others.
            self.history.advance()

    def _has_new_bad_input(self, step: Step) -> bool:
        """Checks the batch too, since a fused op can swallow a NaN and give a finite loss."""
        series = step.series
        for position, each in enumerate(step.data):
            # To fetch each batch from an accelerator would cost too much.
            is_checked = position not in series.bad_inputs and "CPU" in each.backing_device
            if is_checked and not runtime.is_finite(each):
                series.bad_inputs.add(position)
                series.newly_bad_at = step.number
        return series.newly_bad_at == step.number

    def observe_the_last(self, is_the_end: bool) -> None:
        """Observes the latest step of each training, unless one shortly before it was observed."""
        self.examine()
        seen: set[Series] = set()
        for window in (self.history.window, self.history.previous):
            latest: dict[Series, Step] = {}
            for position, step in enumerate(window.steps):
                is_near = position < _LONGEST_WAY_TO_THE_LAST or step.series not in latest
                if step.graph.names.is_training and step.series not in seen and is_near:
                    latest[step.series] = step
            seen.update(latest)
            wanted = {
                step: Request(Reason.LAST, is_whole=not self.has_lost_weights(step))
                for series, step in latest.items()
                if is_the_end or step.number >= 1.25 * series.last_whole
            }
            self._observe(window, wanted)

    def examine(self, suspects: Sequence[Step] = (), due: Sequence[Step] = ()) -> None:
        """Checks the variables, and observes the steps that went wrong and those that are due."""
        window = self.history.window
        wanted = {
            step: Request(Reason.SCHEDULED, is_whole)
            for step in due
            if (is_whole := self._is_whole(step)) or step.graph.names.is_training or not step.number
        }
        spoilt = self._newly_spoilt()
        culprit = self._find_culprit(spoilt) if spoilt else None
        if spoilt:
            suspects = [*suspects, culprit or next(iter(spoilt.values()))[0]]
        earlier: dict[Step, Request] = {}
        for step in dict.fromkeys(suspects):
            step.series.investigations += 1
            if step.series.investigations > _MOST_INVESTIGATIONS and not spoilt:
                continue
            reason = Reason.SKIPPED if step.is_skipped and step is not culprit else Reason.NONFINITE
            wanted[step] = Request(Reason.RAISED if step.error else reason, is_whole=True)
            for held, requests in ((self.history.previous, earlier), (window, wanted)):
                for each in held.steps:
                    distance = step.number - each.number if each.series is step.series else 0
                    is_lacking = each not in requests or not requests[each].is_whole
                    if 0 < distance <= _STEPS_BEFORE_A_FAULT and is_lacking:
                        requests[each] = Request(Reason.LEAD_UP, is_whole=True)
        self._observe(self.history.previous, earlier)
        self._observe(window, wanted)
        if spoilt and not (culprit and culprit.has_spoilt):
            self._observer.write_unexplained(*next(iter(spoilt.values())))

    def _newly_spoilt(self) -> dict[int, tuple[Step, int]]:
        """Finds the variables that have come to hold inf or NaN, and are not known to follow.

        Each comes with the latest step that wrote it, and its position in that.
        """
        window, started = self.history.window, time.perf_counter()
        unchecked = (each for key, each in window.unchecked.items() if key not in self._bad)
        bad = {each._id for each in unchecked if not runtime.is_finite(runtime.read(each))}
        self.history.check_seconds = time.perf_counter() - started
        found = {}
        for step in window.steps if bad else ():
            is_spent = step.series.investigations > 2 * _MOST_INVESTIGATIONS
            for position in () if is_spent or self.has_lost_weights(step) else step.graph.written:
                is_tracker = step.graph.names.variables[position].kind == "metric"
                key = step.call.inputs[position]._id
                if key in bad and not (is_tracker and step.series.bad_results):
                    found[key] = (step, position)
        self._bad |= bad
        return found

    def _is_whole(self, step: Step) -> bool:
        if step.graph.method is not Method.REPLAYED or self.has_lost_weights(step):
            return False
        is_early = step.series.tensors_written + tensor_count(step.graph) <= _EARLY_TENSORS
        return is_early or step.number in (0, step.series.newly_bad_at, *_WHOLE_STEPS)

    def _find_culprit(self, spoilt: dict[int, Any]) -> Step | None:
        """Runs the window again, to find the first step after which such a variable is bad."""
        sandbox = Sandbox(self._may_compile)
        for step in self.history.window.steps:
            own = [each for each in step.graph.written if step.call.inputs[each]._id in spoilt]
            if step.error:
                return step
            if step.graph.method is Method.REPLAYED:
                try:
                    inputs = sandbox.run(step)
                except Exception as error:  # Observing it will tell why.
                    pass_on_if_signalled(error)
                    return None
                if not all(runtime.is_finite(runtime.read(inputs[each])) for each in own):
                    return step
        return None

    def _observe(self, window: Window, wanted: dict[Step, Request]) -> None:
        def is_lacking(step: Step) -> bool:
            was_whole = step.series.observed.get(step.number)
            return was_whole is None or (wanted[step].is_whole and not was_whole)

        lacking = list(filter(is_lacking, wanted))
        replayed = [step for step in lacking if step.graph.method is Method.REPLAYED]
        sandbox = Sandbox(self._may_compile)
        try:
            for step in sandbox.reach(window, replayed):
                is_sound = all(step.call.inputs[i]._id not in self._bad for i in step.graph.written)
                self._observer.observe(sandbox, step, wanted[step], is_sound)
        except ReplayError as error:
            self._observer.do_without_replay(error)
            self._observe(window, wanted)
            return
        for step in lacking:
            is_worth_writing = wanted[step].reason.is_trouble or not step.series.observed
            if step.graph.method is Method.WATCHED and is_worth_writing:
                self._observer.write_unobserved(step, wanted[step].reason, time.time())
