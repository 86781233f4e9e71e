"""Traces eager ops until a compiled step takes over the training, and then only watches them."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from .._tfarchive_dump import Dump
from . import runtime
from .dump import DumpWriter
from .effects import DATA_READS

_BATCH_OPS = DATA_READS | {"OptionalGetValue"}
_MOST_REMEMBERED = 10_000
# As many ops with inf or NaN are written between steps. A loop would repeat them without end.
_MOST_WATCHED = 5_000


class _Thread(threading.local):
    is_unseen = False


class EagerOps:
    def __init__(self, debugger: Dump, dump: DumpWriter) -> None:
        self._debugger, self._dump = debugger, dump
        self.thread = _Thread()
        # Whether each op is written, or only those that take or give inf or NaN.
        self.is_tracing = True
        # How many of Keras's loops are running compiled steps. Their own ops are of no interest.
        self.compiled_loops = 0
        self.step = 0
        self.traced = 0
        self._watched = 0
        # The ids of the written tensors that hold inf or NaN.
        self._bad: OrderedDict[int, None] = OrderedDict()

    def on_op(
        self, op_type: str, inputs: Sequence[Any], attrs: Any, outputs: Sequence[Any]
    ) -> None:
        if self.compiled_loops or self.thread.is_unseen:
            return
        outputs = outputs or ()
        if self.is_tracing:
            self.thread.is_unseen = True  # The debugger runs ops of its own.
            try:
                self._debugger.on_op(op_type, inputs, attrs, outputs, None, None)
            finally:
                self.thread.is_unseen = False
            self.traced += 1
            self._remember(outputs)
            return
        is_watched = op_type not in _BATCH_OPS and self._watched < _MOST_WATCHED
        if is_watched and (self._remember(outputs) or self.takes_bad(inputs)):
            self.write(op_type, inputs, outputs)

    def takes_bad(self, inputs: Sequence[Any]) -> bool:
        return bool(self._bad) and any(getattr(each, "_id", None) in self._bad for each in inputs)

    def write(self, op_type: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._watched += 1
        tensors = [each for each in inputs if hasattr(each, "_id")]
        self._dump.write_execution(op_type, self.step, tensors, outputs, self._dump.here())

    def note_results(self, outputs: Sequence[Any]) -> None:
        """Notes the results of a call that was written, so that the ops that take them are too."""
        self._remember(outputs)

    def _remember(self, outputs: Sequence[Any]) -> bool:
        bad = [each._id for each in outputs if not runtime.is_finite(each)]
        self._bad.update(dict.fromkeys(bad))
        while len(self._bad) > _MOST_REMEMBERED:
            self._bad.popitem(last=False)
        return bool(bad)
