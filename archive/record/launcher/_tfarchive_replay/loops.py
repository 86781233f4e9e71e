"""Follows Keras's `fit`, `evaluate` and `predict`, from outside the list of callbacks."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from .._tfarchive_probes import tensorflow, wrap
from . import notes

_PHASES = {"train": "train", "test": "validation", "predict": "predict"}


class Place(NamedTuple):
    """Where in the training a step is. What is not known is None."""

    phase: str | None = None
    epoch: int | None = None
    batch: int | None = None


@dataclass
class Loop:
    """A `fit`, `evaluate` or `predict` that is under way."""

    model: Any
    is_eager: bool
    epoch: int | None
    # Set from the last callback before a batch to the first one after it.
    place: Place | None = None


class Listener(Protocol):
    def loop_begins(self, loop: Loop) -> None: ...
    def loop_ends(self, loop: Loop, is_fit: bool) -> None: ...
    def batch_begins(self, loop: Loop) -> None: ...
    def batch_ends(self, loop: Loop, logs: Any) -> None: ...
    def epoch_ends(self, loop: Loop, logs: Any) -> None: ...
    def unseen(self, action: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any: ...


class _Running(threading.local):
    loop: Loop | None = None


running = _Running()


def follow_keras(listener: Listener) -> None:
    """Hooks each Keras that the program has imported, or comes to import."""

    def follow_layers(layer_class: Any) -> None:
        notes.follow_layers(layer_class)
        wrap(layer_class, "add_weight", listener.unseen)

    def follow_model(model_class: Any) -> None:
        _follow_model(model_class, listener)

    def follow_callbacks(list_class: Any) -> None:
        _follow_callbacks(list_class, listener)

    hooks: list[tuple[str, tuple[str, ...], Callable[[Any], None]]] = [
        ("keras.src.layers.layer", ("Layer",), follow_layers),
        ("keras.src.backend.tensorflow.trainer", ("Trainer", "TensorFlowTrainer"), follow_model),
        ("keras.src.callbacks.callback_list", ("CallbackList",), follow_callbacks),
        ("keras.src.metrics.metric", ("Metric",), notes.follow_metrics),
        ("keras.src.losses.loss", ("Loss",), notes.follow_losses),
        ("keras.src.optimizers.base_optimizer", ("BaseOptimizer",), notes.follow_optimizers),
        (
            "keras.src.optimizers.loss_scale_optimizer",
            ("LossScaleOptimizer",),
            notes.follow_optimizers,
        ),
    ]
    scalers = ("LossScaleOptimizer", "LossScaleOptimizerV3")
    for keras_2 in ("tf_keras.src", "keras.src"):
        hooks += [
            (f"{keras_2}.engine.base_layer", ("Layer",), follow_layers),
            (f"{keras_2}.engine.training", ("Model",), follow_model),
            (f"{keras_2}.callbacks", ("CallbackList",), follow_callbacks),
            (f"{keras_2}.metrics.base_metric", ("Metric",), notes.follow_metrics),
            (f"{keras_2}.losses", ("Loss",), notes.follow_losses),
            (f"{keras_2}.optimizers.optimizer", ("_BaseOptimizer",), notes.follow_optimizers),
            (
                f"{keras_2}.optimizers.legacy.optimizer_v2",
                ("OptimizerV2",),
                notes.follow_optimizers,
            ),
            (f"{keras_2}.mixed_precision.loss_scale_optimizer", scalers, notes.follow_optimizers),
        ]
    watcher = _ImportWatcher(hooks)
    watcher.find_spec("")
    sys.meta_path.insert(0, watcher)


class _ImportWatcher:
    """Finds no module, and looks at each import whether one that it waits for is complete.

    Keras and TensorFlow import each other, so one of these may be half imported at first.
    """

    def __init__(self, hooks: list[tuple[str, tuple[str, ...], Callable[[Any], None]]]) -> None:
        self._hooks = hooks
        self._hooked: set[Any] = set()

    def find_spec(self, *_: Any, **__: Any) -> None:
        for hook in list(self._hooks):
            name, classes, follow = hook
            module = sys.modules.get(name)
            if module is None or getattr(module.__spec__, "_initializing", False):
                continue
            self._hooks = [each for each in self._hooks if each is not hook]
            for found in filter(None, map(vars(module).get, classes)):
                if found not in self._hooked:
                    self._hooked.add(found)
                    with suppress(Exception):  # An unfamiliar Keras loses names, not its import.
                        follow(found)


def _follow_model(model_class: Any, listener: Listener) -> None:
    functions_run_eagerly = tensorflow("eager.def_function").functions_run_eagerly

    def looping(original: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        outer = running.loop
        is_eager = bool(getattr(model, "_run_eagerly", False) or functions_run_eagerly())
        loop = running.loop = Loop(model, is_eager, outer.epoch if outer else None)
        listener.loop_begins(loop)
        try:
            return original(model, *arguments, **keywords)
        finally:
            running.loop = outer
            listener.loop_ends(loop, original.__name__ == "fit")

    for name in ("fit", "evaluate", "predict"):
        wrap(model_class, name, looping)


def _follow_callbacks(list_class: Any, listener: Listener) -> None:
    def begin_epoch(_: None, __: Any, epoch: int, logs: Any = None) -> None:
        if running.loop:
            running.loop.epoch = int(epoch)

    def end_epoch(original: Any, callbacks: Any, epoch: int, logs: Any = None) -> Any:
        if running.loop:
            listener.epoch_ends(running.loop, logs)
        return original(callbacks, epoch, logs)

    def end_batch(original: Any, callbacks: Any, batch: int, logs: Any = None) -> Any:
        if (loop := running.loop) and loop.place:
            listener.batch_ends(loop, logs)
            loop.place = None
        return original(callbacks, batch, logs)

    notes.follow(list_class, "on_epoch_begin", begin_epoch)
    wrap(list_class, "on_epoch_end", end_epoch)
    for word, phase in _PHASES.items():

        def begin_batch(_: None, __: Any, batch: int, logs: Any = None, phase: str = phase) -> None:
            if loop := running.loop:
                loop.place = Place(phase, loop.epoch, int(batch))
                listener.batch_begins(loop)

        notes.follow(list_class, f"on_{word}_batch_begin", begin_batch)
        wrap(list_class, f"on_{word}_batch_end", end_batch)
