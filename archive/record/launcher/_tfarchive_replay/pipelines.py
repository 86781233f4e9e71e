"""Knows which dataset a batch came from, and looks for the `map` that put inf or NaN into it.

A pipeline runs untouched. When a bad batch has done harm, its source is read once more, in order,
and copies of its functions are run on each element until one of them makes inf or NaN.
"""

from __future__ import annotations

import time
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary

from .._tfarchive_probes import tensorflow
from . import notes, runtime
from .copies import write_copy
from .dump import DumpWriter, is_traced
from .effects import DATA_READS
from .functions import Method, StepGraph
from .graphs import Edge
from .history import Step
from .measuring import Probed
from .runtime import Function

_MOST_SOURCES = 1000
_UNPACKING = frozenset({"OptionalGetValue", "Identity", "Cast", "Reshape"})
_SEARCH_SECONDS, _MOST_SEARCHES = 10, 3
# Stages that change only the order of the elements, or which of them come.
_PASSED_OVER = (
    "Shuffle",
    "Cache",
    "Prefetch",
    "Repeat",
    "Options",
    "Take",
    "Skip",
    "Shard",
    "AssertCardinality",
    "Filter",
)
_SOURCES = ("Tensor", "Range", "TFRecord", "TextLine", "FixedLengthRecord", "Csv")
_PURE_STAGES = (
    "Map",
    "FlatMap",
    "Interleave",
    "Batch",
    "Padded",
    "Unbatch",
    "Zip",
    "Concatenate",
    "Window",
)
_structure = tensorflow("data.util.structure")


class _CannotRereadError(Exception):
    """The dataset has a stage that the program would notice being run again."""


class _FoundError(Exception):
    """Ends the search with the function, and the inputs from which it made inf or NaN."""


class Source(NamedTuple):
    """Where a batch came from."""

    iterator: int
    # How many batches the iterator gave before; None where a step reads it by itself.
    batch: int | None


class Pipelines:
    def __init__(self, dump: DumpWriter) -> None:
        self._dump = dump
        # By tensor id, for the latest batches. An iterator has that of the last batch that it gave.
        self._sources: OrderedDict[int, Source] = OrderedDict()
        self._datasets: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._searched: WeakSet[Any] = WeakSet()
        self._searches = 0
        notes.follow(
            tensorflow("data.ops.iterator_ops").OwnedIterator, "_create_iterator", self._note
        )

    def _note(self, _: None, iterator: Any, dataset: Any) -> None:
        self._datasets[iterator._iterator_resource._id] = dataset

    def on_op(self, op_type: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if op_type in DATA_READS:
            last = self._sources.pop(inputs[0]._id, None)
            source = Source(inputs[0]._id, 0 if last is None else (last.batch or 0) + 1)
            self._sources.update((each._id, source) for each in (inputs[0], *outputs))
            while len(self._sources) > _MOST_SOURCES:
                self._sources.popitem(last=False)
        elif op_type in _UNPACKING and (found := self._sources.get(getattr(inputs[0], "_id", -1))):
            self._sources.update((each._id, found) for each in outputs)

    def source_of(self, inputs: Sequence[Any], own_read: int | None) -> tuple[Source | None, Any]:
        """The source and dataset of a call's batch. `own_read` is where it takes an iterator."""
        if own_read is None:
            source = next(filter(None, (self._sources.get(each._id) for each in inputs)), None)
        else:
            source = Source(inputs[own_read]._id, None)
        return source, source and self._datasets.get(source.iterator)

    def explain(self, step: Step) -> None:
        """Writes the element from which the step's pipeline makes inf or NaN, if it finds one."""
        batch = step.batch
        if step.dataset is None or not _has_map(step.dataset) or all(map(runtime.is_finite, batch)):
            return
        if step.dataset in self._searched or self._searches >= _MOST_SEARCHES:
            return
        self._searched.add(step.dataset)
        self._searches += 1
        try:
            with suppress(_CannotRereadError, tensorflow("framework.errors").OpError):
                for _ in _Search().elements(step.dataset):
                    pass
        except _FoundError as found:
            self._write(*found.args)
            if not step.graph.taken_in:
                self._dump.write_execution(
                    "IteratorGetNext", step.number, [], batch, self._dump.here()
                )

    def _write(self, graph: StepGraph, inputs: list[Any]) -> None:
        sites = self._dump.write_graph(graph.graph, uuid.uuid4().hex[:16], {}, self._dump.here())
        for edge, summary in Probed(graph, [], is_whole=True).run(inputs, runtime.CPU)[1]:
            if isinstance(edge, Edge) and is_traced(edge):
                self._dump.write_trace(sites[edge], edge.dtype, inputs[0].device, summary)


class _Search:
    def __init__(self) -> None:
        self._deadline = time.monotonic() + _SEARCH_SECONDS

    def elements(self, dataset: Any) -> Iterator[list[Any]]:
        """Yields each element as a list of tensors. Raises _FoundError at the first bad one."""
        kind = _kind(dataset)
        if not _has_map(dataset):
            found = self._reread(dataset)
        elif kind.startswith(_PASSED_OVER):
            found = self.elements(dataset._inputs()[0])
        elif kind.startswith("Map"):
            found = self._mapped(dataset)
        elif kind.startswith("Batch"):
            found = self._batched(dataset)
        elif kind.startswith("Zip"):
            rows = zip(*map(self.elements, dataset._inputs()))
            found = ([tensor for part in row for tensor in part] for row in rows)
        else:  # What comes of this stage is unknown, but what goes into it can be searched.
            for each in filter(_has_map, dataset._inputs()):
                for _ in self.elements(each):
                    pass
            raise _CannotRereadError
        for element in found:
            if time.monotonic() > self._deadline:
                raise _CannotRereadError
            yield element

    def _reread(self, dataset: Any) -> Iterator[list[Any]]:
        if _is_pure(dataset):
            return (_structure.to_tensor_list(dataset.element_spec, each) for each in dataset)
        if _kind(dataset).startswith(_PASSED_OVER):
            return self._reread(dataset._inputs()[0])
        if _kind(dataset).startswith("Batch"):
            return self._batched(dataset)
        raise _CannotRereadError

    def _batched(self, dataset: Any) -> Iterator[list[Any]]:
        elements = self.elements(dataset._inputs()[0])
        while rows := list(islice(elements, int(dataset._batch_size))):
            yield [tensorflow("ops.array_ops_stack").stack(column) for column in zip(*rows)]

    def _mapped(self, dataset: Any) -> Iterator[list[Any]]:
        concrete = dataset._map_func.function
        graph = copy = None
        for element in self.elements(dataset._inputs()[0]):
            inputs = [*element, *concrete.captured_inputs]
            if graph is None or copy is None:
                graph = StepGraph(concrete._inference_function, inputs)
                if graph.method is not Method.REPLAYED or graph.taken_in or graph.written:
                    raise _CannotRereadError
                copy = Function(write_copy(graph.graph, None, []))
            outputs = copy(inputs, runtime.CPU)
            if all(map(runtime.is_finite, element)) and not all(map(runtime.is_finite, outputs)):
                raise _FoundError(graph, inputs)
            yield outputs


def _kind(dataset: Any) -> str:
    return type(dataset).__name__.lstrip("_").replace("Parallel", "")


def _has_map(dataset: Any) -> bool:
    return _kind(dataset).startswith("Map") or any(map(_has_map, dataset._inputs()))


def _is_pure(dataset: Any) -> bool:
    """Whether to read the dataset again draws no number, fills no cache and calls no Python."""
    is_known = _kind(dataset).startswith((*_SOURCES, *_PURE_STAGES))
    functions = (each.function.function_def for each in dataset._functions())
    ops = {node.op for each in functions if each.signature.is_stateful for node in each.node_def}
    has_state = any(
        "PyFunc" in op
        or "Generator" in op
        or "Random" in op
        or "Shuffle" in op
        or "Call" in op
        or "Variable" in op
        for op in ops
    )
    return is_known and not has_state and all(map(_is_pure, dataset._inputs()))
