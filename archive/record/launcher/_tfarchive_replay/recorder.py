"""Stands between the program and each call of a tf.function, and must never make one fail."""

from __future__ import annotations

import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from .._tfarchive_dump import Dump
from .._tfarchive_graphs import COPIES
from .._tfarchive_probes import pass_on_if_signalled, tensorflow, wrap
from . import loops, notes, runtime, scalars
from .dump import DumpWriter
from .eager import EagerOps
from .functions import Method, Plan, python_name
from .graphs import text
from .history import Series, Step, Window
from .logs import Logs
from .loops import Loop, Place
from .names import KERAS_STEPS
from .observing import Observer, Reason
from .pipelines import Pipelines
from .watching import Watcher

_FUNCTIONS = ("__inference_", "__forward_", "__backward_")
_WRITE = re.compile(r"Assign|Resource(?!Gather)|Rng|Stateful")
_METHODS = {"train": "fit", "validation": "evaluate", "predict": "predict"}
# How long the end of the process waits for a replay that another thread has begun.
_PATIENCE_SECONDS = 20

_ops = tensorflow("framework.ops")
_errors = tensorflow("framework.errors")


class Replay:
    def __init__(self, settings: dict[str, Any], report: Callable[..., None]) -> None:
        self._report = report
        self._debugger = Dump({**settings, "mode": "FULL_HEALTH"}, report, traces_functions=False)
        self._dump = DumpWriter(self._debugger.callback)
        self._logs = Logs(settings["folder"], settings["parameters"])
        self._pipelines = Pipelines(self._dump)
        self._observer = Observer(self._dump, self._logs, self._pipelines)
        self._watcher = Watcher(self._observer, self._logs, settings["replay_memory"])
        self._eager = EagerOps(self._debugger, self._dump)
        self._lock = threading.RLock()
        self._is_on = True
        # By a function's name. Its graph owns the plan, so a model that is done with can be freed.
        self._plans: WeakValueDictionary[bytes, Plan] = WeakValueDictionary()
        self._left_alone: set[bytes] = set()
        self._series_of_plans: WeakKeyDictionary[Plan, Series] = WeakKeyDictionary()
        # By tf.function or Keras model, and then by phase.
        self._series: WeakKeyDictionary[Any, dict[str | None, Series]] = WeakKeyDictionary()
        self._names: Counter[str] = Counter()
        self._is_first_training = True
        self._noted: set[str] = set()
        self._batch_began = 0.0

        self._atomic = tensorflow("eager.polymorphic_function.atomic_function").AtomicFunction
        self._has_callbacks = tensorflow("framework.op_callbacks").should_invoke_op_callbacks
        wrap(tensorflow("eager.context").Context, "call_function", self._call)
        wrap(self._atomic, "__del__", self._delete)
        notes.follow(tensorflow("eager.backprop").GradientTape, "__enter__", self._on_tape)
        notes.follow(tensorflow("client.session").BaseSession, "_do_run", self._on_session)
        notes.follow_tapes()
        loops.follow_keras(self)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Runs the recorder's own work. A failure ends the recording, and the program goes on."""
        with self._lock:
            was_unseen, self._eager.thread.is_unseen = self._eager.thread.is_unseen, True
            try:
                yield
            except Exception as error:
                pass_on_if_signalled(error)
                self._is_on = False
                self._watcher.history.release()
                self._report("failed", f"{type(error).__name__}: {error}")
            finally:
                self._eager.thread.is_unseen = was_unseen

    def on_op(
        self, op_type: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any, graph: Any
    ) -> None:
        if not self._is_on:
            return
        if graph is None:
            if not (name := text(op_type)).startswith(_FUNCTIONS):
                if _WRITE.match(name):
                    self._watcher.forget(inputs)
                self._pipelines.on_op(name, inputs, outputs or ())
                self._eager.on_op(name, inputs, attrs, outputs)
        elif _ops.executing_eagerly_outside_functions():
            notes.note_op(graph, op_name)
        else:
            self._debugger.on_op(op_type, inputs, attrs, outputs, op_name, graph)

    def _on_tape(self, *_: Any) -> None:
        if runtime.context().executing_eagerly() and not self._eager.compiled_loops:
            self._eager.is_tracing = True
            self._note_method("(eager)", Method.TRACED, "it runs eagerly")

    def _on_session(self, *_: Any) -> None:
        self._note_method("(Session)", Method.TRACED, "a Session runs it")

    def _note_method(self, name: str, method: Method, reason: str) -> None:
        if name not in self._noted:
            self._noted.add(name)
            self._logs.note(
                "graph", graph_id=name, function=name, method=method.value, reason=reason
            )

    def _delete(self, original: Any, function: Any) -> None:
        self._plans.pop(function.name, None)
        self._left_alone.discard(function.name)
        original(function)

    def _call(self, original: Any, context: Any, name: bytes, inputs: Any, count: int) -> Any:
        """Runs a call for the program, and looks at it before and after."""
        plan, state = self._plans.get(name), None
        # TensorFlow's own threads, as of a generator or a py_function, have no callbacks.
        if self._is_on and self._has_callbacks() and not self._eager.thread.is_unseen:
            with self._guarded():
                if (plan := self._plans.get(name)) is None and name not in self._left_alone:
                    plan = self._plan(_calling(self._atomic, name), inputs)
                    if plan is None:
                        self._left_alone.add(name)
                state = self._before(plan, inputs)
        if plan is None:
            return original(context, name, inputs, count)
        outputs = error = None
        try:
            if plan.substitute is None:
                outputs = original(context, name, inputs, count) or []
            else:
                substitute = plan.substitute
                outputs = (
                    original(context, substitute.name.encode(), inputs, substitute.output_count)
                    or []
                )
        except _errors.OpError as raised:
            raised._message = re.sub(
                r"\w+_tfarchive_\d+", lambda found: COPIES.get(found[0], text(name)), raised.message
            )
            error = raised
            raise
        finally:
            with self._guarded():
                calls = plan.steps_of(inputs, outputs)
                if state and self._is_on and (outputs is not None or _is_failure(error)):
                    self._after(plan, calls, error, *state)
                elif state:
                    self._watcher.close_window()
            error = None
        return outputs[:count] or None

    def _plan(self, function: Any, inputs: Sequence[Any]) -> Plan | None:
        if function is None or python_name(function) == "initialize_variables":
            return None
        try:
            plan = Plan(function, inputs)
        except Exception as error:  # That is no reason to miss the other functions.
            pass_on_if_signalled(error)
            reason = f"its graph is not understood ({type(error).__name__}: {error})"
            self._note_method(python_name(function), Method.UNRECORDED, reason[:300])
            return None
        graph = plan.step
        if not graph.has_floats and plan.substitute is None:
            return None
        self._watcher.admit(graph, plan.step_inputs(inputs))
        series = self._series_of_plans[plan] = self._find_series(plan, python_name(function))
        self._observer.introduce(graph, series)
        if graph.method is Method.TRACED:
            plan.substitute = self._observer.traced_copy(graph)
        notes.notes_of(function.graph).plans.append(plan)
        self._plans[function.name] = plan
        return plan

    def _find_series(self, plan: Plan, name: str) -> Series:
        loop = loops.running.loop
        if loop and loop.place and name in KERAS_STEPS:
            return self._series_of_loop(loop)
        owner = _calling(tensorflow("eager.def_function").Function) or plan
        names = plan.step.names
        if name in KERAS_STEPS and names.model:
            name = f"{names.model}.{'train_on_batch' if names.is_training else 'on_batch'}"
        return self._series_for(owner, None, name, names.is_training)

    def _series_of_loop(self, loop: Loop) -> Series:
        phase = loop.place.phase if loop.place and loop.place.phase else "train"
        return self._series_for(
            loop.model, phase, f"{loop.model.name}.{_METHODS[phase]}", phase == "train"
        )

    def _series_for(self, owner: Any, phase: str | None, name: str, is_training: bool) -> Series:
        known = self._series.setdefault(owner, {})
        if phase not in known:
            self._names[name] += 1
            name += f"#{self._names[name]}" if self._names[name] > 1 else ""
            is_first = is_training and self._is_first_training
            self._is_first_training &= not is_training
            known[phase] = Series(name, "" if is_first else f"{name}/")
        return known[phase]

    def _before(self, plan: Plan | None, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
        if plan is None:
            self._watcher.forget(inputs)
            return None
        graph, series, given = plan.step, self._series_of_plans[plan], plan.step_inputs(inputs)
        window = self._watcher.before_call(graph, series, given)
        return series, window, given, scalars.read_counters(graph, given), time.time(), inputs

    def _after(
        self,
        plan: Plan,
        calls: list[Any],
        error: Any,
        series: Series,
        window: Window,
        given: list[Any],
        counters: dict[int, float],
        started_at: float,
        inputs: Sequence[Any],
    ) -> None:
        graph, loop = plan.step, loops.running.loop
        source, dataset = self._pipelines.source_of(inputs, plan.iterator)
        if loop and loop.place:
            phase, epoch, batch = loop.place
        else:
            phase, epoch, batch = series.follow(
                "train" if graph.names.is_training else None, *source or ()
            )
        device, steps = runtime.context().device_name, []
        for offset, call in enumerate(calls):
            place = Place(phase, epoch, None if batch is None else batch + offset)
            steps.append(
                Step(graph, call, series, series.count + offset, place, device, dataset=dataset)
            )
        if not steps:  # Keras has found its data at an end.
            self._watcher.close_window()
            return
        series.count += len(steps)
        series.steps_per_call = max(series.steps_per_call, len(steps))
        if graph.method is Method.REPLAYED and window is not self._watcher.history.window:
            self._watcher.history.window.prepare(graph, given)  # Another thread has closed it.
        if error is not None and steps[-1].call.outputs is None:
            steps[-1].error = type(error).__name__
        if done := [step for step in steps if not step.error]:
            scalars.fill_in(done, counters, scalars.read_counters(graph, given))
        if graph.method is Method.TRACED:
            self._observer.write_unobserved(steps[0], Reason.TRACED, started_at)
        elif graph.names.is_training:
            self._eager.is_tracing, self._eager.step = False, steps[-1].number
        self._watcher.after_call(steps)
        for step in done:
            self._write_scalars(step, is_keras=bool(loop and loop.place))
        last = steps[-1]
        if not self._eager.compiled_loops:
            if graph.method is Method.TRACED or series.observed.get(last.number):
                self._eager.note_results(last.call.outputs or ())
            elif self._eager.takes_bad(inputs):  # Or it would seem that no op had dealt with it.
                self._eager.write("StatefulPartitionedCall", inputs, last.call.outputs or ())

    def _write_scalars(self, step: Step, is_keras: bool) -> None:
        if step.place.phase != "train":
            return
        values = {} if is_keras else scalars.results_of(step)
        if step.loss is not None:
            values["loss"] = step.loss
        elif step.graph.names.tracker and self._watcher.has_lost_weights(step):
            values["loss"] = float("nan")
        for name, value in values.items():
            self._logs.scalar(step.series.prefix + name, step.number, value)

    def unseen(self, action: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        was_unseen, self._eager.thread.is_unseen = self._eager.thread.is_unseen, True
        try:
            return action(*arguments, **keywords)
        finally:
            self._eager.thread.is_unseen = was_unseen

    def loop_begins(self, loop: Loop) -> None:
        loop.is_eager |= not runtime.context().executing_eagerly()
        self._eager.compiled_loops += not loop.is_eager
        self._eager.is_tracing |= loop.is_eager

    def loop_ends(self, loop: Loop, is_fit: bool) -> None:
        self._eager.compiled_loops -= not loop.is_eager
        if self._is_on and is_fit:
            with self._guarded():
                self._watcher.observe_the_last(is_the_end=False)

    def batch_begins(self, loop: Loop) -> None:
        self._batch_began = time.time()

    def batch_ends(self, loop: Loop, logs: Any) -> None:
        """Notes where an eager step of Keras was, since its ops do not say."""
        if not (self._is_on and loop.is_eager and loop.place):
            return
        with self._guarded():
            self._note_method("(eager)", Method.TRACED, "it runs eagerly")
            series = self._series_of_loop(loop)
            loss = scalars.loss_of_eager_step(series, loop.model, loop.place.batch)
            if loss is not None and loop.place.phase == "train":
                self._logs.scalar(f"{series.prefix}loss", series.count, loss)
            self._logs.note(
                "step",
                graph_id="(eager)",
                step=series.count,
                started_at=self._batch_began,
                **{"reason": "traced", "has_tensors": True, "loss": loss, **loop.place._asdict()},
            )
            series.count += 1

    def epoch_ends(self, loop: Loop, logs: Any) -> None:
        if not self._is_on:
            return
        with self._guarded():
            self._watcher.examine()  # Before a callback can put earlier weights back.
            series = self._series_of_loop(loop)
            # Each `fit` of a model may count from 0 again.
            series.logged_epoch = max(loop.epoch or 0, series.logged_epoch + 1)
            for name, value in (logs or {}).items():
                if (number := scalars.as_number(value)) is not None:
                    self._logs.scalar(f"{series.prefix}epoch_{name}", series.logged_epoch, number)

    def tick(self) -> None:
        self._flush(is_final=False)

    def save(self) -> None:
        if self._is_on and self._lock.acquire(timeout=_PATIENCE_SECONDS):
            try:
                with self._guarded():
                    self._watcher.observe_the_last(is_the_end=True)
                    if self._eager.traced and not self._names and not self._noted:
                        self._note_method("(eager)", Method.TRACED, "it runs eagerly")
            finally:
                self._lock.release()
        self._flush(is_final=True)

    def _flush(self, is_final: bool) -> None:
        try:
            if not self._debugger.is_disabled:
                self._logs.flush(is_final)
        finally:
            try:
                self._debugger.save()
            finally:
                self._is_on &= not self._debugger.is_disabled

    def disable(self) -> None:
        self._is_on, self._lock = False, threading.RLock()
        self._debugger.disable()


def _is_failure(error: Any) -> bool:
    """Whether a step went wrong, and was not merely interrupted or out of data."""
    return error is not None and not isinstance(
        error, (_errors.OutOfRangeError, _errors.CancelledError)
    )


def _calling(kind: type, name: bytes | None = None) -> Any:
    """Finds the object of this class that is making the present call."""
    frame: Any = sys._getframe(1)
    while frame := frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("tensorflow.python.eager"):
            found = frame.f_locals.get("self")
            if isinstance(found, kind) and (name is None or found.name == name):  # type: ignore[attr-defined]
                return found
    return None
