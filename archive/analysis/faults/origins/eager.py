"""Follows inf and NaN from one eager op to the next, by tensor id."""

from array import array
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from archive.analysis.faults.origins import attribution, op_types
from archive.analysis.faults.origins.attribution import Cause, Taint
from archive.analysis.faults.origins.flow import Event, Fate
from archive.analysis.faults.origins.occurrences import (
    Harm,
    Hop,
    Ledger,
    Origin,
    Sighting,
    Spread,
    convict,
    guilty,
)
from archive.analysis.faults.origins.passes import Pass
from archive.analysis.faults.origins.program import Op, Output

_PAGE = 1024
# Paths are for the reader alone, so only recent tensors keep theirs, and only so far.
_TRAILS_KEPT = 10_000
_LONGEST_TRAIL = 200
# As in `if loss < best`, which leaves the loss what it was: a result.
_MISLED_BY_NAN = op_types.COMPARISONS | op_types.CHOICES

Trail = tuple[Hop, ...]


class Held(NamedTuple):
    kinds: int
    blamed: Taint[Origin]


_FINITE = Held(0, attribution.BLAMELESS)


class _Tensors:
    """What each non-finite tensor holds. Ids are dense and few tensors differ: 4 bytes each."""

    def __init__(self) -> None:
        self._pages: dict[int, array[int]] = {}
        self._values: list[Held | None] = [None]
        self._numbers: dict[Held, int] = {}

    def get(self, tensor_id: int) -> Held | None:
        page = self._pages.get(tensor_id // _PAGE)
        return self._values[page[tensor_id % _PAGE]] if page else None

    def put(self, tensor_id: int, held: Held) -> None:
        if held not in self._numbers:
            self._numbers[held] = len(self._values)
            self._values.append(held)
        if tensor_id // _PAGE not in self._pages:
            self._pages[tensor_id // _PAGE] = array("i", [0]) * _PAGE
        self._pages[tensor_id // _PAGE][tensor_id % _PAGE] = self._numbers[held]


class EagerTracer:
    def __init__(self, ledger: Ledger, gradient_stacks: Collection[int]) -> None:
        self._ledger, self._gradient_stacks = ledger, gradient_stacks
        self._tensors = _Tensors()
        self._trails: OrderedDict[int, Mapping[Origin, Trail]] = OrderedDict()
        self._unconsumed: dict[int, list[tuple[Origin, Sighting, Harm, Trail]]] = {}
        self.in_data: frozenset[Origin] = frozenset()
        self.has_read_data = False

    def inputs(self, at: Pass) -> dict[int, Held]:
        """The execution's non-finite inputs, by position."""
        found = enumerate(map(self._tensors.get, at.input_ids))
        return {position: held for position, held in found if held and held.kinds}

    def note_outputs(self, at: Pass) -> None:
        """Once a variable is bad, it matters which tensors were recorded at all."""
        if self._ledger.in_variables:
            for tensor_id in at.output_ids:
                self._tensors.put(tensor_id, _FINITE)

    def trail(self, origin: Origin, at: Pass) -> Trail:
        """The way by which the origin's value came to the execution."""
        trails = (self._trails.get(each, {}).get(origin) for each in at.input_ids)
        return next(filter(None, trails), (Hop(origin.latest.output.op, origin.latest.kinds),))

    def consume(self, at: Pass, op: Op) -> None:
        for tensor_id in at.input_ids:
            waiting = self._unconsumed.get(tensor_id)
            held = self._tensors.get(tensor_id)
            if held and attribution.has_nan(held.kinds) and op.type in _MISLED_BY_NAN:
                continue
            if waiting and all(self._deals_with(op, sighting) for _, sighting, *_ in waiting):
                del self._unconsumed[tensor_id]

    def _deals_with(self, op: Op, source: Sighting) -> bool:
        if op.type == "IsFinite":  # Loss scaling tests the gradients, and skips the step.
            return (
                source.output.op.stack_id in self._gradient_stacks
                or "backward" in source.output.op.name
            )
        return op.type not in op_types.INSPECTIONS

    def execute(self, at: Pass, op: Op, events: Collection[Event]) -> None:
        inputs = list(self.inputs(at).values())
        self.note_outputs(at)
        if inputs:
            self.consume(at, op)
            culprits = attribution.union(each.blamed.culprits for each in inputs)
            if op_types.writes_variable(op.type):
                self._write(at, op, culprits)
            elif not events and op.type not in op_types.INSPECTIONS - {"IsFinite"}:
                self._absorb(at, op, culprits)
        for output, kinds in events:
            taints = [each.blamed for each in inputs] + list(self._brought_in(at, output, kinds))
            input_kinds = [each.kinds for each in inputs]
            lacks_source = attribution.needs_another_source(op.type, kinds, input_kinds)
            if not taints or (lacks_source and len(taints) == len(inputs)):
                made, cause = kinds, _cause(op)
            else:
                known_kinds = (
                    attribution.combined(input_kinds) if len(taints) == len(inputs) else None
                )
                made = attribution.own_kinds(op.type, kinds, known_kinds)
                cause = Cause.COMPUTED
            blamed = attribution.inherit(kinds & ~made, taints)
            if made:
                origin = self._ledger.sight(output, kinds, cause, at)
                blamed = attribution.inherit(kinds, [blamed, attribution.blame(made, [origin])])
                is_in_later_step = bool(at.step) and origin.count == 1
                if cause is Cause.VARIABLE and output.was_finite_at_first and is_in_later_step:
                    self._store(origin, Fate.STORED, at, Spread([Hop(op, kinds)]))
            trails = {
                origin: _extended(self.trail(origin, at), Hop(op, kinds))
                for origin in blamed.culprits
                if not origin.fault
            }
            self.hold(at, output.slot, Held(kinds, blamed), trails)

    def hold(self, at: Pass, slot: int | None, held: Held, trails: Mapping[Origin, Trail]) -> None:
        """Notes a non-finite output. Where its slot is unknown, any of the outputs could be it."""
        tensor_ids = at.output_ids if slot is None else at.output_ids[slot:][:1]
        for tensor_id in tensor_ids:
            self._tensors.put(tensor_id, held)
            if trails:
                self._trails[tensor_id] = trails
                if len(self._trails) > _TRAILS_KEPT:
                    self._trails.popitem(last=False)
        suspects = [each for each in guilty(held.blamed.culprits) if each in trails]
        if suspects and tensor_ids:
            harm = self._ledger.harm(Fate.RESULT, at)
            waiting = [(each, each.latest, harm, trails[each]) for each in suspects]
            self._unconsumed[tensor_ids[0]] = waiting

    def finish(self) -> None:
        """A tensor that no op took was made for the program itself: it is a result."""
        for waiting in self._unconsumed.values():
            for origin, sighting, harm, trail in waiting:
                convict(origin, sighting, harm, partial(Spread, trail))

    def _brought_in(self, at: Pass, output: Output, kinds: int) -> Iterator[Taint[Origin]]:
        op = output.op
        if self._ledger.in_variables and self._may_read_variable(at, output, kinds):
            yield attribution.blame(kinds, self._ledger.in_variables)
        elif _cause(op) is Cause.DATA and self.in_data:
            self.has_read_data = True
            yield attribution.blame(kinds, self.in_data)

    def _write(self, at: Pass, op: Op, culprits: frozenset[Origin]) -> None:
        for origin in guilty(culprits):
            spread = Spread((*self.trail(origin, at), Hop(op, 0)), variables=1)
            self._store(origin, Fate.VARIABLE, at, spread)

    def _store(self, origin: Origin, fate: Fate, at: Pass, spread: Spread) -> None:
        convict(origin, origin.latest, self._ledger.harm(fate, at), lambda: spread)
        self._ledger.store(origin)

    def _may_read_variable(self, at: Pass, output: Output, kinds: int) -> bool:
        """An op that is handed a variable reads it unrecorded, into a tensor that nothing made."""
        if output.op.type in op_types.VARIABLE_READS:
            return True
        if _cause(output.op) is Cause.DATA or self._ledger.is_habit(output, kinds):
            return False
        inputs = list(map(self._tensors.get, at.input_ids))
        return None in inputs and bool(kinds & ~attribution.combined(e.kinds for e in inputs if e))

    def _absorb(self, at: Pass, op: Op, culprits: frozenset[Origin]) -> None:
        for origin in culprits:
            if origin.spread is None:
                origin.spread = partial(Spread, (*self.trail(origin, at), Hop(op, 0)))


def _extended(trail: Trail, hop: Hop) -> Trail:
    return trail if trail[-1] == hop or len(trail) >= _LONGEST_TRAIL else (*trail, hop)


def _cause(op: Op) -> Cause:
    """Presumes that an ordinary op's inputs were finite, which the evidence then checks."""
    if op.type in op_types.VARIABLE_READS:
        return Cause.VARIABLE
    if op.type in op_types.DATA_READS or op.type == "OptionalGetValue":
        return Cause.DATA
    if op.type in op_types.CONSTANTS:
        return Cause.CONSTANT
    if op.type in op_types.FOREIGN or op_types.only_moves(op.type):
        return Cause.UNTRACED
    return Cause.COMPUTED
