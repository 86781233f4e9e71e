"""Walks through the passes of one process in order, carrying blame from each to the next."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from archive.analysis.faults.origins import attribution, op_types
from archive.analysis.faults.origins.attribution import Cause
from archive.analysis.faults.origins.dependencies import Wiring
from archive.analysis.faults.origins.eager import EagerTracer, Held, Trail
from archive.analysis.faults.origins.flow import Arrival, Earlier, Fate, Flow, Node, Setting, follow
from archive.analysis.faults.origins.occurrences import (
    Harm,
    Ledger,
    Origin,
    Sighting,
    convict,
    guilty,
)
from archive.analysis.faults.origins.passes import Pass, dataset_events, decode, in_causal_order
from archive.analysis.faults.origins.program import Op, Output
from archive.analysis.faults.origins.spread import absorbed_spread, harmful_spread, path_to

# Analyses are remembered up to this many tensors in all, at some 300 bytes each.
_TENSORS_REMEMBERED = 200_000
_SERIOUSNESS = list(Fate)

# The origins that each first tensor of a pass stands for.
Cast = Mapping[Node, Collection[Origin]]


class _Analysis(NamedTuple):
    flow: Flow
    # The arrivals that differ in fate or in whom they blame, the gravest first.
    arrivals: Sequence[Arrival]


class _Charge(NamedTuple):
    origin: Origin
    sighting: Sighting
    harm: Harm
    flow: Flow
    first: Node
    arrival: Arrival
    lead_in: Trail


class Tracer:
    def __init__(self, wiring: Wiring, gradient_stacks: Collection[int]) -> None:
        self._wiring = wiring
        self._ledger = Ledger()
        self._eager = EagerTracer(self._ledger, gradient_stacks)
        self._analyses: OrderedDict[object, _Analysis] = OrderedDict()
        self._remembered = 0
        self._possible_writes: list[_Charge] = []
        self._dataset_results: list[_Charge] = []

    def trace(self, dataset_outputs: Sequence[Output], passes: Iterable[Pass]) -> list[Origin]:
        if dataset_outputs:
            self._trace_datasets(dataset_outputs)
        for at in passes:
            self._ledger.moment += 1
            if at.op and at.op.kind == "eager":
                if at.codes and at.op.type in op_types.VARIABLE_READS:
                    self._confirm_writes()
                events = decode(self._wiring.program, at.codes)
                self._eager.execute(
                    at, at.op, in_causal_order(events, None) if events[1:] else events
                )
            else:
                self._trace_pass(at)
        self._eager.finish()
        if not self._eager.has_read_data and not self._is_data_recorded():
            for charge in self._dataset_results:
                _convict(charge)
        return list(self._ledger.origins.values())

    def _is_data_recorded(self) -> bool:
        readers = op_types.DATA_READS | {"OptionalGetValue"}
        return any(each.op.type in readers for each in self._wiring.program.outputs.values())

    def _trace_datasets(self, outputs: Sequence[Output]) -> None:
        """What a pipeline yields is judged by what the program then does with it."""
        flow = follow(self._wiring, dataset_events(outputs), Setting())
        at = Pass((), None)
        cast = self._sight(flow, at)
        for node, (origin,) in cast.items():
            origin.count = node.output.nonfinite_count if node.output else 1
        passed_on = {
            parent
            for node in flow.nodes
            for parent in node.parents
            if node.output and node.output.op.type in op_types.PLACEHOLDERS
        }
        for arrival in flow.arrivals:
            if arrival.fate is not Fate.RESULT:
                for charge in self._charges(flow, arrival, cast, at):
                    _convict(charge)
            elif arrival.node not in passed_on:
                self._dataset_results += self._charges(flow, arrival, cast, at)
        self._eager.in_data = frozenset(charge.origin for charge in self._dataset_results)

    def _trace_pass(self, at: Pass) -> None:
        arguments = self._eager.inputs(at)
        self._eager.note_outputs(at)
        if not at.codes and not arguments:
            return
        if at.op:
            self._eager.consume(at, at.op)
        flow, arrivals = self._analyse(at, arguments)
        is_from_variable = any(node.cause is Cause.VARIABLE for node in flow.origins)
        if is_from_variable and self._confirm_writes():
            flow, arrivals = self._analyse(at, arguments)
        cast = self._sight(flow, at) | self._outsiders(flow, arguments)
        self._eager.has_read_data |= Earlier.DATA in flow.used
        for arrival in arrivals:
            for charge in self._charges(flow, arrival, cast, at):
                if arrival.fate is not Fate.UNFINISHED or not charge.origin.has_alibi:
                    _convict(charge)
                if arrival.fate in (Fate.VARIABLE, Fate.STORED):
                    self._ledger.store(charge.origin)
        if flow.possible_writes and not self._ledger.in_variables:
            self._possible_writes = [
                charge
                for arrival in flow.possible_writes
                for charge in self._charges(flow, arrival, cast, at)
            ]
        for node in flow.results:
            self._return(flow, node, cast, at)
        if flow.packed:
            kinds = attribution.combined(node.kinds for node in flow.packed)
            blamed = attribution.inherit(kinds, [_recast(node, cast) for node in flow.packed])
            self._eager.hold(at, None, Held(kinds, blamed), {})

    def _analyse(self, at: Pass, arguments: Mapping[int, Held]) -> _Analysis:
        """Most passes repeat an earlier pattern of non-finite tensors, and so its analysis."""
        earlier = {Earlier.VARIABLES: self._ledger.in_variables, Earlier.DATA: self._eager.in_data}
        setting = Setting(
            at.op,
            len(at.input_ids),
            tuple((position, held.kinds) for position, held in arguments.items()),
            frozenset(source for source, origins in earlier.items() if origins),
            at.is_last,
        )
        key: tuple[object, Setting] = (at.codes, setting)
        if key not in self._analyses:
            events = in_causal_order(
                decode(self._wiring.program, at.codes), at.op.graph if at.op else None
            )
            ordered = (events, setting)
            analysis = self._analyses.get(ordered) or _summarise(
                follow(self._wiring, events, setting)
            )
            self._remember(ordered, analysis)
            self._remember(key, analysis)
        return self._analyses[key]

    def _remember(self, key: object, analysis: _Analysis) -> None:
        if key in self._analyses:
            self._analyses.move_to_end(key)
            return
        self._analyses[key] = analysis
        self._remembered += len(analysis.flow.nodes) + 1
        while self._remembered > _TENSORS_REMEMBERED and len(self._analyses) > 2:
            self._remembered -= len(self._analyses.popitem(last=False)[1].flow.nodes) + 1

    def _sight(self, flow: Flow, at: Pass) -> dict[Node, Collection[Origin]]:
        cast: dict[Node, Collection[Origin]] = {}
        for node in flow.origins:
            assert node.output
            assert node.cause
            origin = self._ledger.sight(node.output, node.kinds, node.cause, at._replace(codes=()))
            origin.spread = origin.spread or partial(absorbed_spread, self._wiring, flow, node)
            cast[node] = [origin]
        return cast

    def _outsiders(
        self, flow: Flow, arguments: Mapping[int, Held]
    ) -> dict[Node, Collection[Origin]]:
        sources: dict[Earlier | int | None, Collection[Origin]] = {
            Earlier.VARIABLES: self._ledger.in_variables,
            Earlier.DATA: self._eager.in_data,
            **{position: held.blamed.culprits for position, held in arguments.items()},
        }
        return {node: sources[node.outside] for node in flow.outsiders}

    def _charges(self, flow: Flow, arrival: Arrival, cast: Cast, at: Pass) -> list[_Charge]:
        nodes = sorted(arrival.node.blamed.culprits, key=lambda node: (not node.output, node.index))
        firsts = {origin: node for node in reversed(nodes) for origin in cast[node]}
        harm, charges = self._ledger.harm(arrival.fate, at), []
        for origin in guilty(firsts):
            first = firsts[origin]
            lead_in = () if first.output else self._eager.trail(origin, at)
            charges.append(_Charge(origin, origin.latest, harm, flow, first, arrival, lead_in))
        return charges

    def _return(self, flow: Flow, node: Node, cast: Cast, at: Pass) -> None:
        assert node.output
        assert at.op
        charges = self._charges(flow, Arrival(node, Fate.RESULT, None), cast, at)
        trails = {}
        for charge in charges:
            if not _is_under_tape(at.op) and not _is_mask(charge.origin, node):
                _convict(charge)
            elif not charge.origin.fault:
                trails[charge.origin] = (*charge.lead_in, *path_to(charge.first, node))
        if node.cause is Cause.LOST:  # Unseen, the call may well have spoilt the variables too.
            self._ledger.in_variables |= frozenset(cast[node])
        self._eager.hold(at, node.output.slot, Held(node.kinds, _recast(node, cast)), trails)

    def _confirm_writes(self) -> bool:
        """A variable has gone bad, so the updates that may have done it did."""
        charges, self._possible_writes = self._possible_writes, []
        for charge in charges:
            _convict(charge)
            self._ledger.store(charge.origin)
        return bool(charges)


def _summarise(flow: Flow) -> _Analysis:
    distinct: dict[object, Arrival] = {}
    for arrival in sorted(flow.arrivals, key=lambda each: _SERIOUSNESS.index(each.fate)):
        distinct.setdefault((arrival.fate, arrival.node.blamed), arrival)
    return _Analysis(flow, list(distinct.values()))


def _recast(node: Node, cast: Cast) -> attribution.Taint[Origin]:
    nan, inf = (frozenset(o for each in nodes for o in cast[each]) for nodes in node.blamed)
    return attribution.Taint(nan, inf)


def _convict(charge: _Charge) -> None:
    spread = partial(harmful_spread, charge.flow, charge.first, charge.arrival, charge.lead_in)
    convict(charge.origin, charge.sighting, charge.harm, spread)


def _is_mask(origin: Origin, result: Node) -> bool:
    """A constant's infinity is returned on purpose, so what the caller does with it decides."""
    return origin.latest.cause is Cause.CONSTANT and not result.kinds & attribution.NAN


def _is_under_tape(call: Op) -> bool:
    """Such a call also returns what its gradient needs, masks included: not all are results."""
    return call.name.startswith("__forward_") or "__backward_" in call.name
