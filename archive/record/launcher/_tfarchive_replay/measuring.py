"""Puts probes into a step's graph, and works out the health of its layers from what they give."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._tfarchive_probes import pass_on_if_signalled
from . import runtime
from .copies import Draft, write_copy
from .dump import Summary, is_traced
from .functions import StepGraph
from .graphs import Edge, Node
from .names import Layer, Variable
from .runtime import FLOAT64, INT32, Function, Queue, numpy

# For each bounded activation, its middle and how far from that a unit counts as saturated.
_SATURATION = {"sigmoid": (0.5, 0.49), "hard_sigmoid": (0.5, 0.49), "tanh": (0.0, 0.98)}


class Probed:
    """A copy of a step with probes on its layers and gradients, and perhaps on every tensor.

    What a probe measures is its subject: an Edge, or a word together with a layer or variable.
    """

    def __init__(self, step: StepGraph, fed: Sequence[Node], is_whole: bool) -> None:
        self._step, self._is_whole = step, is_whole
        self._queue = Queue([INT32, FLOAT64], [[], [-1]])
        self._subjects: list[Any] = []
        names = step.names
        self._plain = {*names.targets, *names.rates}
        self._activations: dict[Edge, list[tuple[Layer, int | None]]] = defaultdict(list)
        for layer in names.layers:
            for edge, rank in layer.outputs:
                self._activations[edge].append((layer, rank))
        self._gradients: dict[Edge, list[Variable]] = defaultdict(list)
        for variable in names.variables.values():
            for edge in {each for pair in variable.gradients or () for each in pair if each}:
                self._gradients[edge].append(variable)
        self._function = Function(write_copy(step.graph, self._probe, fed, awaits_probes=is_whole))

    def run(self, inputs: Sequence[Any], device: str) -> tuple[Any, list[tuple[Any, Summary]]]:
        """Gives the results or the error, and each summary with its subject, causes first."""
        try:
            outcome = self._function(inputs, device)
        except Exception as error:
            pass_on_if_signalled(error)
            outcome = error
        numbers, rows = self._queue.take_stacked()
        found = zip(numbers.tolist(), rows.tolist())
        return outcome, [(self._subjects[number], Summary.of_row(row)) for number, row in found]

    def _probe(
        self, draft: Draft, edge: Edge, names: Mapping[Edge, str], after: Sequence[str]
    ) -> list[str]:
        def measure(subject: Any, tensor: str, dtype: int, after: Sequence[str] = ()) -> str:
            self._subjects.append(subject)
            return draft.summarise(self._queue, len(self._subjects) - 1, tensor, dtype, after)

        for layer, rank in self._activations.get(edge, ()):
            for word, tensor, dtype in _of_activation(draft, layer, names[edge], edge.dtype, rank):
                measure((word, layer), tensor, dtype)
        for variable in self._gradients.get(edge, ()):
            if gradient := _whole_gradient(draft, variable, names):
                measure(("gradient", variable), *gradient)
        if edge in self._plain or edge in self._activations or (self._is_whole and is_traced(edge)):
            return [measure(edge, names[edge], edge.dtype, after if self._is_whole else ())]
        return []


def _of_activation(
    draft: Draft, layer: Layer, tensor: str, dtype: int, rank: int | None
) -> Iterator[tuple[str, str, int]]:
    """Yields tensors whose zeros are the dead units, and whose positives the saturated elements."""
    tensor, dtype = draft.as_float(tensor, dtype)
    if rank and rank > 1:
        sizes, axes = draft.add("Abs", [tensor], T=dtype), draft.constant(range(rank - 1), INT32)
        yield "units", draft.add("Sum", [sizes, axes], T=dtype, Tidx=INT32), dtype
    if layer.activation in _SATURATION:
        middle, reach = (draft.constant(each, dtype) for each in _SATURATION[layer.activation])
        distance = draft.add("Abs", [draft.add("Sub", [tensor, middle], T=dtype)], T=dtype)
        yield "saturation", draft.add("Sub", [distance, reach], T=dtype), dtype


def _whole_gradient(
    draft: Draft, variable: Variable, names: Mapping[Edge, str]
) -> tuple[str, int] | None:
    """Adds up the gradients of replicas, and of repeated rows. None until all are in the draft."""
    pairs = variable.gradients or []
    if not all(each in names for pair in pairs for each in pair if each):
        return None
    floats = [draft.as_float(names[values], values.dtype) for values, _ in pairs]
    tensors, dtype = [tensor for tensor, _ in floats], floats[0][1]
    rows = [indices for _, indices in pairs if indices]
    if not rows:
        return draft.add("AddN", tensors, N=len(tensors), T=dtype), dtype
    if len(rows) < len(pairs):
        return None

    def joined(parts: list[str], of: int) -> str:
        if len(parts) == 1:
            return parts[0]
        return draft.add(
            "ConcatV2", [*parts, draft.constant(0, INT32)], N=len(parts), T=of, Tidx=INT32
        )

    index = rows[0].dtype
    distinct = draft.add(
        "Unique", [joined([names[each] for each in rows], index)], T=index, out_idx=INT32
    )
    count = draft.add("Size", [distinct], T=index, out_type=INT32)
    inputs = [joined(tensors, dtype), distinct.replace(":y:", ":idx:"), count]
    return draft.add("UnsortedSegmentSum", inputs, runtime.CPU, T=dtype, Tindices=INT32), dtype


def layer_health(
    step: StepGraph,
    summaries: Mapping[Any, list[Summary]],
    before: Mapping[int, Any],
    after: Mapping[int, Any],
) -> Iterator[dict[str, Any]]:
    """Yields a row for each layer's output, and for each variable that is a part of the model."""
    for layer in step.names.layers:
        outputs = [
            each for edge, _ in layer.outputs for each in summaries.get(edge, ()) if each.size
        ]
        if outputs:
            largest = (each.unless_nonfinite(max(each.maximum, -each.minimum)) for each in outputs)
            yield {
                "layer": layer.name,
                "activation_max": float(numpy.max(list(largest))),
                "activation_deviation": outputs[0].unless_nonfinite(math.sqrt(outputs[0].variance)),
                "zero_share": _share(outputs, "zeros"),
                "dead_share": _share(summaries.get(("units", layer), []), "zeros"),
                "saturated_share": _share(summaries.get(("saturation", layer), []), "positives"),
            }
    for position, variable in step.names.variables.items():
        is_shown = variable.kind in ("weight", "frozen", "state") and not variable.is_replica
        if not is_shown or not runtime.is_float(before[position]):
            continue
        row = {"layer": variable.layer and variable.layer.name, "variable": variable.name}
        old = before[position]._numpy()
        row["weight_norm"] = _norm(old)  # type: ignore[assignment]
        if step.names.is_training and after:
            row["update_norm"] = _norm(after[position]._numpy(), old) if position in after else 0.0  # type: ignore[assignment]
        if gradients := summaries.get(("gradient", variable)):
            scale = variable.scale
            factor = float(before[scale]._numpy()) if isinstance(scale, int) else scale
            row["gradient_norm"] = gradients[-1].norm / factor if factor else None  # type: ignore[assignment]
        yield row


def _share(summaries: Sequence[Summary], counted: str) -> float | None:
    total = sum(each.size for each in summaries)
    return sum(getattr(each, counted) for each in summaries) / total if total else None


def _norm(array: Any, minus: Any = None) -> float:
    """The Euclidean norm in float64, worked out a piece at a time to spare memory."""
    flat, squares, piece = numpy.ravel(array), 0.0, 1 << 20
    with numpy.errstate(all="ignore"):
        for start in range(0, flat.size, piece):
            part = flat[start : start + piece].astype("float64")
            if minus is not None:
                part -= numpy.ravel(minus)[start : start + piece].astype("float64")
            squares += float(numpy.square(part, out=part).sum())
    return math.sqrt(squares)
