"""Follows inf and NaN from one eager op to the next, by tensor id."""

import struct
import zlib
from array import array
from base64 import b64decode, b64encode
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.origins import nonfinite, op_types
from archive.analysis.faults.origins.attribution import (
    UNATTRIBUTED,
    Attribution,
    attribute,
    inherit,
    union,
)
from archive.analysis.faults.origins.nonfinite import Kinds
from archive.analysis.faults.origins.occurrences import Harm, Origin, Origins, responsible
from archive.analysis.faults.origins.passes import Nonfinite, Pass
from archive.analysis.faults.origins.program import Op, Output
from archive.analysis.faults.origins.spread import Hop, Path, Spread

_PAGE = 1024
_PACKED_PAGE = struct.Struct(f"<{_PAGE}i")
# Paths decide no verdict, so only recent tensors keep theirs, and only so far.
_PATHS_KEPT = 10_000
_LONGEST_PATH = 200
# As in `if loss < best`, which leaves the loss what it was: a result.
_MISLED_BY_NAN = op_types.COMPARISONS | op_types.CHOICES


@dataclass(frozen=True, slots=True)
class Contents:
    """The non-finite values that an eager tensor holds, and where they come from."""

    kinds: Kinds
    attribution: Attribution[Origin]


_FINITE = Contents(0, UNATTRIBUTED)


class EagerTensors:
    """Contents by tensor id, in 4 bytes a tensor: ids are dense, and few contents differ."""

    def __init__(
        self, packed_pages: Iterable[tuple[int, str]] = (), contents: Iterable[Contents] = ()
    ) -> None:
        # A page has, for each tensor, its place in `contents` from 1, or else 0.
        self._pages: dict[int, array[int]] = {}
        self._packed = dict(packed_pages)
        self.contents = list(contents)
        self._numbers = {each: number for number, each in enumerate(self.contents, 1)}

    def get(self, tensor_id: int) -> Contents | None:
        page = self._pages.get(tensor_id // _PAGE) or self._unpack(tensor_id // _PAGE)
        number = page[tensor_id % _PAGE] if page else 0
        return self.contents[number - 1] if number else None

    def put(self, tensor_id: int, contents: Contents) -> None:
        if contents not in self._numbers:
            self.contents.append(contents)
            self._numbers[contents] = len(self.contents)
        if tensor_id // _PAGE not in self._pages and not self._unpack(tensor_id // _PAGE):
            self._pages[tensor_id // _PAGE] = array("i", [0]) * _PAGE
        self._pages[tensor_id // _PAGE][tensor_id % _PAGE] = self._numbers[contents]

    def packed_pages(self) -> list[tuple[int, str]]:
        fresh = {
            number: b64encode(zlib.compress(_PACKED_PAGE.pack(*page))).decode()
            for number, page in self._pages.items()
        }
        return sorted((self._packed | fresh).items())

    def _unpack(self, number: int) -> "array[int] | None":
        if number not in self._packed:
            return None
        data = zlib.decompress(b64decode(self._packed.pop(number)))
        self._pages[number] = array("i", _PACKED_PAGE.unpack(data))
        return self._pages[number]


class EagerTracer:
    """Knows what each eager tensor holds, the arguments and results of calls included."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        self.tensors = EagerTensors()
        self.paths: OrderedDict[int, Mapping[Origin, Path]] = OrderedDict()
        # By tensor id, the harm that it does if no op consumes it.
        self.unconsumed: dict[int, list[Harm]] = {}

    def nonfinite_inputs(self, at: Pass) -> dict[int, Contents]:
        """The execution's non-finite inputs, by position."""
        found = enumerate(map(self.tensors.get, at.input_ids))
        return {position: each for position, each in found if each and each.kinds}

    def path(self, origin: Origin, at: Pass) -> Path:
        """The way by which the origin's value came to the execution."""
        paths = (self.paths.get(each, {}).get(origin) for each in at.input_ids)
        return next(filter(None, paths), None) or [
            Hop(origin.latest.output.op, origin.latest.kinds)
        ]

    def execute(self, at: Pass, op: Op, outputs: Sequence[Nonfinite]) -> None:
        """Traces one eager op, given its non-finite outputs."""
        inputs = list(self.nonfinite_inputs(at).values())
        self.note_outputs(at)
        if inputs:
            self.consume(at, op)
            origins = union(each.attribution.origins for each in inputs)
            if op_types.writes_variable(op.type):
                for origin in responsible(origins):
                    spread = Spread(
                        [*self.path(origin, at), Hop(op, 0)], variables=int(not op.is_in_metric)
                    )
                    self._store(origin, Effect.VARIABLE, at, spread)
            elif not outputs and op.type not in op_types.INSPECTIONS - {"IsFinite"}:
                for origin in origins:
                    if not origin.harmless_spread:
                        path = [*self.path(origin, at), Hop(op, 0)]
                        origin.harmless_spread = partial(Spread, path)
        for output, kinds in outputs:
            attribution = self._explain(at, output, kinds, inputs)
            paths = {
                origin: _extended(self.path(origin, at), Hop(op, kinds))
                for origin in attribution.origins
                if not origin.fault
            }
            self.note_nonfinite(at, output.slot, Contents(kinds, attribution), paths)

    def consume(self, at: Pass, op: Op) -> None:
        """Notes which of its inputs the op deals with, so that they are no results."""
        for tensor_id in at.input_ids:
            if not (harms := self.unconsumed.get(tensor_id)):
                continue
            contents = self.tensors.get(tensor_id)
            if contents and nonfinite.has_nan(contents.kinds) and op.type in _MISLED_BY_NAN:
                continue
            if all(_deals_with(op, harm.occurrence.output.op) for harm in harms):
                del self.unconsumed[tensor_id]

    def note_outputs(self, at: Pass) -> None:
        """Notes that the outputs were recorded, which matters once a variable is bad."""
        if self._origins.in_variables:
            for tensor_id in at.output_ids:
                self.tensors.put(tensor_id, _FINITE)

    def note_nonfinite(
        self, at: Pass, slot: int | None, contents: Contents, paths: Mapping[Origin, Path]
    ) -> None:
        """Notes a non-finite output. Where its slot is unknown, any of the outputs could be it."""
        tensor_ids = at.output_ids if slot is None else at.output_ids[slot:][:1]
        for tensor_id in tensor_ids:
            self.tensors.put(tensor_id, contents)
            if paths:
                self.paths[tensor_id] = paths
                if len(self.paths) > _PATHS_KEPT:
                    self.paths.popitem(last=False)
        harms = [
            Harm(origin, origin.latest, Effect.RESULT, at, partial(Spread, paths[origin]))
            for origin in responsible(contents.attribution.origins)
            if origin in paths
        ]
        if harms and tensor_ids:
            self.unconsumed[tensor_ids[0]] = harms

    def finish(self) -> None:
        """Takes each tensor that no op consumed for a result: it was made for the program."""
        for harms in self.unconsumed.values():
            for harm in harms:
                harm.mark_as_fault()

    def _explain(
        self, at: Pass, output: Output, kinds: Kinds, inputs: Sequence[Contents]
    ) -> Attribution[Origin]:
        """Attributes an output to the origins of its inputs, and the rest to the op itself."""
        op, input_kinds = output.op, [each.kinds for each in inputs]
        sources = [each.attribution for each in inputs]
        if carried := self._carried_in(at, output, kinds):
            sources.append(attribute(kinds, carried))
            made, cause = nonfinite.own_kinds(op.type, kinds, None), Cause.COMPUTED
        elif not inputs or nonfinite.needs_another_source(op.type, kinds, input_kinds):
            made, cause = kinds, _cause(op)
        else:
            made = nonfinite.own_kinds(op.type, kinds, nonfinite.combined(input_kinds))
            cause = Cause.COMPUTED
        inherited = inherit(kinds & ~made, sources)
        if not made:
            return inherited
        origin = self._origins.record(output, kinds, cause, at)
        is_new_in_later_step = bool(at.step) and origin.count == 1
        if cause is Cause.VARIABLE and output.was_finite_at_first and is_new_in_later_step:
            self._store(origin, Effect.STORED, at, Spread([Hop(op, kinds)]))
        return inherit(kinds, [inherited, attribute(made, [origin])])

    def _carried_in(self, at: Pass, output: Output, kinds: Kinds) -> Collection[Origin]:
        """The origins whose values the op may have read from a variable or with a batch."""
        if self._origins.in_variables and self._may_read_variable(at, output, kinds):
            return self._origins.in_variables
        if output.op.type in op_types.BATCHES and self._origins.in_data:
            self._origins.is_data_read = True
            return self._origins.in_data
        return ()

    def _may_read_variable(self, at: Pass, output: Output, kinds: Kinds) -> bool:
        if output.op.type in op_types.VARIABLE_READS:
            return True
        if output.op.type in op_types.BATCHES or self._origins.has_given_harmlessly(output, kinds):
            return False
        # An op that is handed a variable reads it unrecorded, into a tensor that nothing made.
        inputs = list(map(self.tensors.get, at.input_ids))
        return None in inputs and bool(kinds & ~nonfinite.combined(e.kinds for e in inputs if e))

    def _store(self, origin: Origin, effect: Effect, at: Pass, spread: Spread) -> None:
        self._origins.mark_as_stored(Harm(origin, origin.latest, effect, at, lambda: spread))


def _deals_with(op: Op, origin: Op) -> bool:
    if op.type == "IsFinite":  # Loss scaling tests the gradients, and skips the step.
        return origin.is_in_backward_pass or "backward" in origin.name
    return op.type not in op_types.INSPECTIONS


def _extended(path: Path, hop: Hop) -> Path:
    return path if path[-1] == hop or len(path) >= _LONGEST_PATH else (*path, hop)


def _cause(op: Op) -> Cause:
    """Presumes that an ordinary op's inputs were finite, which the evidence then checks."""
    if op.type in op_types.VARIABLE_READS:
        return Cause.VARIABLE
    if op.type in op_types.BATCHES:
        return Cause.DATA
    if op.type in op_types.CONSTANTS:
        return Cause.CONSTANT
    if op.type in op_types.FOREIGN or op_types.only_moves(op.type):
        return Cause.UNTRACED
    return Cause.COMPUTED
