"""Notes what Keras and the gradient tape do while a function is traced. It adds no op.

The notes lie on the graph that is being built, and name its tensors by op and slot.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Tuple  # noqa: UP035
from weakref import WeakKeyDictionary, WeakSet, ref

from .._tfarchive_probes import tensorflow, wrap

TensorName = Tuple[str, int]  # noqa: UP006

_ops = tensorflow("framework.ops")
_nest = tensorflow("util.nest")
_LIBRARIES = ("keras.", "tf_keras.", "tensorflow.", "_tfarchive")


class LayerCall(NamedTuple):
    # The layers that were being called, outermost first, down to this one.
    path: tuple[Any, ...]
    # Its float outputs, each with its rank if that is known.
    outputs: list[tuple[TensorName, int | None]]


class Gradient(NamedTuple):
    variable: Any
    # None if the loss does not depend on the variable.
    values: TensorName | None
    indices: TensorName | None
    # The optimiser that had scaled the loss.
    scaled_by: Any


@dataclass
class Notes:
    calls: list[LayerCall] = field(default_factory=list)
    # For each name scope, the path of the layer whose ops it holds.
    scopes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    gradients: list[Gradient] = field(default_factory=list)
    # What the gradients are of, before any scaling.
    targets: list[TensorName] = field(default_factory=list)
    scaled: dict[TensorName, tuple[TensorName, Any]] = field(default_factory=dict)
    rates: list[TensorName] = field(default_factory=list)
    losses: list[Any] = field(default_factory=list)
    # How the graph's functions are recorded. They lie here so as to last as long as it does.
    plans: list[Any] = field(default_factory=list)


class Origin(NamedTuple):
    """Where a layer was made."""

    file: str | None
    line: int | None
    # For a layer that Keras made as a part of another, a weak reference to that one.
    whole: Any


LAYERS: WeakKeyDictionary[Any, Origin] = WeakKeyDictionary()
METRICS: WeakSet[Any] = WeakSet()
# With the file and line that made each.
OPTIMIZERS: WeakKeyDictionary[Any, tuple[str, int]] = WeakKeyDictionary()


class _Calling(threading.local):
    path: tuple[Any, ...] = ()


_calling = _Calling()


def notes_of(graph: Any) -> Notes:
    if not hasattr(graph, "_tfarchive_notes"):
        graph._tfarchive_notes = Notes()
    notes: Notes = graph._tfarchive_notes
    return notes


def follow(owner: Any, name: str, note: Callable[..., None]) -> None:
    """Has `note` called with a method's result and arguments. It cannot make the method fail."""

    def followed(original: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        with suppress(Exception):
            note(result, *arguments, **keywords)
        return result

    if name in vars(owner):
        wrap(owner, name, followed)


def note_op(graph: Any, name: str | None) -> None:
    if _calling.path and name and "/" in name:
        notes_of(graph).scopes.setdefault(name.rpartition("/")[0], _calling.path)


def _name(tensor: Any) -> TensorName | None:
    is_here = _ops.is_symbolic_tensor(tensor) and tensor.graph is _ops.get_default_graph()
    return (tensor.op.name, tensor.value_index) if is_here else None


def _current() -> Notes | None:
    return notes_of(_ops.get_default_graph()) if _ops.inside_function() else None


def follow_tapes() -> None:
    def note(gradients: Any, _: Any, target: Any, sources: Any, *__: Any, **___: Any) -> None:
        if (notes := _current()) is None:
            return
        loss = _name(target)
        loss, scaled_by = notes.scaled.get(loss, (loss, None)) if loss else (None, None)
        pairs = zip(_nest.flatten(sources), _nest.flatten(gradients))
        pairs_of_variables = [pair for pair in pairs if hasattr(pair[0], "assign")]
        for variable, each in pairs_of_variables:
            values, indices = getattr(each, "values", each), getattr(each, "indices", None)
            notes.gradients.append(Gradient(variable, _name(values), _name(indices), scaled_by))
        if loss and pairs_of_variables:
            notes.targets.append(loss)

    follow(tensorflow("eager.backprop").GradientTape, "gradient", note)


def follow_layers(layer_class: Any) -> None:
    def note_origin(_: None, layer: Any, *__: Any, **___: Any) -> None:
        frame, whole = sys._getframe(1), None
        while frame.f_back:
            frame = frame.f_back
            caller = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames[:1] else None
            if caller is layer:
                continue
            if not frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
                file, line = _in_source(frame)
                LAYERS[layer] = Origin(file, line, whole)
                return
            if whole is None and isinstance(caller, layer_class) and not is_model(caller):
                whole = ref(caller)

    def call(original: Any, layer: Any, *arguments: Any, **keywords: Any) -> Any:
        if (notes := _current()) is None:
            return original(layer, *arguments, **keywords)
        outer = _calling.path
        _calling.path = path = (*outer, layer)
        try:
            result = original(layer, *arguments, **keywords)
        finally:
            _calling.path = outer
        with suppress(Exception):
            named = ((_name(each), each) for each in _nest.flatten(result))
            outputs = [(name, t.shape.rank) for name, t in named if name and t.dtype.is_floating]
            notes.calls.append(LayerCall(path, outputs))
        return result

    follow(layer_class, "__init__", note_origin)
    wrap(layer_class, "__call__", call)


def _in_source(frame: Any) -> tuple[str, int]:
    """The frame's file and line, in the user's code if AutoGraph has rewritten that."""
    file, line = frame.f_code.co_filename, frame.f_lineno
    if "__autograph_generated_file" in file:
        stack = tensorflow("util.tf_stack").extract_stack()
        for each in reversed(list(stack)):
            if not any(f"{os.sep}{name.rstrip('.')}" in each.filename for name in _LIBRARIES):
                return each.filename, each.lineno
    return os.path.abspath(file), line  # noqa: PTH100


def is_model(layer: Any) -> bool:
    return hasattr(type(layer), "fit")


def follow_metrics(metric_class: Any) -> None:
    follow(metric_class, "__init__", lambda _, metric, *__, **___: METRICS.add(metric))


def follow_losses(loss_class: Any) -> None:
    def note(_: Any, loss: Any, *__: Any, **___: Any) -> None:
        if (notes := _current()) and type(loss).__name__ != "CompileLoss":
            notes.losses.append(loss)

    follow(loss_class, "__call__", note)


def follow_optimizers(optimizer_class: Any) -> None:
    def note_scaling(scaled: Any, optimizer: Any, loss: Any) -> None:
        before, after = _name(loss), _name(scaled)
        if (notes := _current()) and before and after and before != after:
            notes.scaled[after] = (before, optimizer)

    def note_rate(rate: Any, *_: Any) -> None:
        if (notes := _current()) and (name := _name(rate)):
            notes.rates.append(name)

    def note_origin(_: None, optimizer: Any, *__: Any, **___: Any) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            frame = frame.f_back
        OPTIMIZERS[optimizer] = _in_source(frame)

    follow(optimizer_class, "__init__", note_origin)
    for name in ("scale_loss", "get_scaled_loss"):
        follow(optimizer_class, name, note_scaling)
    for name in ("_get_current_learning_rate", "_decayed_lr"):
        follow(optimizer_class, name, note_rate)
