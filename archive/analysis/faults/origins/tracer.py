"""Goes through the passes of one process in order, carrying origins from each to the next."""

from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.origins import nonfinite, op_types
from archive.analysis.faults.origins.attribution import Attribution, inherit
from archive.analysis.faults.origins.dependencies import Dependencies
from archive.analysis.faults.origins.eager import Contents, EagerTracer
from archive.analysis.faults.origins.flow import Carried, Context, Flow, FlowBuilder, Node, Sink
from archive.analysis.faults.origins.occurrences import Harm, Origin, Origins, responsible
from archive.analysis.faults.origins.passes import Pass, dataset_tensors, decode, first_call_with
from archive.analysis.faults.origins.program import Op, OpKind, Output
from archive.analysis.faults.origins.spread import harmful_spread, harmless_spread

# Flows are cached up to this many tensors in all, at some 300 bytes each.
_TENSORS_CACHED = 200_000

# One flow serves many passes. This gives the origins that its first nodes stand for in one of them.
NodeOrigins = Mapping[Node, Collection[Origin]]


class Tracer:
    """Finds the origins of one process, and marks those that do harm as faults."""

    def __init__(self, dependencies: Dependencies, dataset_outputs: Sequence[Output]) -> None:
        """Traces the input pipeline, which comes before all passes."""
        self._dependencies, self._program = dependencies, dependencies.program
        # What it carries from pass to pass.
        self.origins = Origins()
        self.eager = EagerTracer(self.origins)
        self.possible_writes: list[Harm] = []
        self._flows: OrderedDict[object, Flow] = OrderedDict()
        self._tensors_cached = 0
        self._yielded = self._trace_datasets(dataset_outputs) if dataset_outputs else []
        self.dataset_counts = {each: each.count for each in self.origins.found.values()}
        self.origins.in_data = frozenset(harm.origin for harm in self._yielded)
        # Calls before the one with this seq cannot have read what the input pipeline spoilt.
        self.data_spoilt_at = 0
        if self._yielded and not self._program.has_lost_traces:
            self.data_spoilt_at = first_call_with(self._program, dataset_outputs)

    def follow(self, at: Pass) -> None:
        if at.op and at.op.kind is OpKind.EAGER:
            if at.codes and at.op.type in op_types.VARIABLE_READS:
                self._confirm_writes()
            self.eager.execute(at, at.op, decode(self._program, at))
        else:
            self._trace_graphs(at)

    def finish(self) -> list[Origin]:
        """Judges what is still open, as if the process had ended."""
        self.eager.finish()
        # What a pipeline yields is judged by what the program does with it, if that was recorded.
        if not self.origins.is_data_read and not any(
            each.op.type in op_types.BATCHES for each in self._program.outputs.values()
        ):
            for harm in self._yielded:
                harm.mark_as_fault()
        return list(self.origins.found.values())

    def _trace_datasets(self, outputs: Sequence[Output]) -> list[Harm]:
        """Traces the input pipeline. Returns the harm that what it yields would do as a result."""
        flow = FlowBuilder(self._dependencies, Context()).build(dataset_tensors(outputs))
        at = Pass(number=0)
        origins = self._record(flow, at)
        for node, (origin,) in origins.items():
            origin.count = node.output.nonfinite_count if node.output else 1
        passed_on = {
            parent
            for node in flow.nodes
            for parent in node.parents
            if node.output and node.output.op.type in op_types.PLACEHOLDERS
        }
        yielded = []
        for sink in flow.sinks:
            if sink.effect is not Effect.RESULT:
                for harm in self._harms(flow, sink, origins, at):
                    harm.mark_as_fault()
            elif sink.node not in passed_on:
                yielded += self._harms(flow, sink, origins, at)
        return yielded

    def _trace_graphs(self, at: Pass) -> None:
        arguments = self.eager.nonfinite_inputs(at)
        self.eager.note_outputs(at)
        if not at.codes and not arguments:
            return
        if at.op:
            self.eager.consume(at, at.op)
        flow = self._flow(at, arguments)
        if any(node.cause is Cause.VARIABLE for node in flow.origins) and self._confirm_writes():
            flow = self._flow(at, arguments)
        at.codes = ()  # Origins keep the pass, and need not keep all its tensors.
        origins = {**self._record(flow, at), **self._from_outside(flow, arguments)}
        self.origins.is_data_read |= Carried.DATA in flow.taken_in
        for sink in flow.distinct_sinks:
            for harm in self._harms(flow, sink, origins, at):
                if sink.effect in (Effect.VARIABLE, Effect.STORED):
                    self.origins.mark_as_stored(harm)
                elif sink.effect is not Effect.UNFINISHED or not harm.origin.is_known_harmless:
                    harm.mark_as_fault()
        if flow.possible_writes and not self.origins.in_variables:
            self.possible_writes = [
                harm
                for sink in flow.possible_writes
                for harm in self._harms(flow, sink, origins, at)
            ]
        for node in flow.results:
            self._return(flow, node, origins, at)
        if flow.in_optional:
            kinds = nonfinite.combined(node.kinds for node in flow.in_optional)
            attribution = inherit(kinds, [_attribution(n, origins) for n in flow.in_optional])
            self.eager.note_nonfinite(at, None, Contents(kinds, attribution), {})

    def _flow(self, at: Pass, arguments: Mapping[int, Contents]) -> Flow:
        """The pass's flow. Most passes repeat a pattern of non-finite tensors, so it is cached."""
        is_too_early = at.seq is not None and at.seq < self.data_spoilt_at
        carried = {
            Carried.VARIABLES: self.origins.in_variables,
            Carried.DATA: () if is_too_early else self.origins.in_data,
        }
        context = Context(
            at.op,
            len(at.input_ids),
            tuple((position, each.kinds) for position, each in arguments.items()),
            frozenset(source for source, origins in carried.items() if origins),
            at.is_last,
        )
        as_recorded = (at.codes, context)
        if flow := self._flows.get(as_recorded):
            return flow
        # Threads record the same tensors in different orders.
        tensors = decode(self._program, at)
        flow = self._flows.get((tensors, context))
        flow = flow or FlowBuilder(self._dependencies, context).build(tensors)
        self._cache((tensors, context), flow)
        self._cache(as_recorded, flow)
        return flow

    def _cache(self, key: object, flow: Flow) -> None:
        if key in self._flows:
            self._flows.move_to_end(key)
            return
        self._flows[key] = flow
        self._tensors_cached += len(flow.nodes) + 1
        while self._tensors_cached > _TENSORS_CACHED and len(self._flows) > 2:
            self._tensors_cached -= len(self._flows.popitem(last=False)[1].nodes) + 1

    def _record(self, flow: Flow, at: Pass) -> NodeOrigins:
        """Records an occurrence of each origin in the flow."""
        origins = {}
        for node in flow.origins:
            assert node.output
            assert node.cause
            is_isolated = node.cause.is_certain and not flow.taken_in
            origin = self.origins.record(node.output, node.kinds, node.cause, at, is_isolated)
            if not origin.harmless_spread:
                origin.harmless_spread = partial(harmless_spread, self._dependencies, flow, node)
            origins[node] = [origin]
        return origins

    def _from_outside(self, flow: Flow, arguments: Mapping[int, Contents]) -> NodeOrigins:
        sources: dict[Carried | int, Collection[Origin]] = {
            Carried.VARIABLES: self.origins.in_variables,
            Carried.DATA: self.origins.in_data,
            **{position: each.attribution.origins for position, each in arguments.items()},
        }
        return {node: sources[source] for source, node in flow.outside.items()}

    def _harms(self, flow: Flow, sink: Sink, origins: NodeOrigins, at: Pass) -> list[Harm]:
        """The harm at the sink, once for each origin that is responsible for it."""
        nodes = sorted(sink.node.attribution.origins, key=lambda n: (not n.output, n.index))
        firsts = {origin: node for node in reversed(nodes) for origin in origins[node]}
        harms = []
        for origin in responsible(firsts):
            first = firsts[origin]
            before = () if first.output else self.eager.path(origin, at)
            spread = partial(harmful_spread, self._dependencies, flow, first, sink, before)
            harms.append(Harm(origin, origin.latest, sink.effect, at, spread))
        return harms

    def _return(self, flow: Flow, node: Node, origins: NodeOrigins, at: Pass) -> None:
        """Hands a call's non-finite result to the eager code that made the call."""
        assert node.output
        assert at.op
        paths = {}
        for harm in self._harms(flow, Sink(node, Effect.RESULT), origins, at):
            if not _is_under_tape(at.op) and not _is_mask(harm.origin, node):
                harm.mark_as_fault()
            elif not harm.origin.fault:
                paths[harm.origin] = harm.spread().path
        if node.cause is Cause.LOST:  # Unseen, the call may well have spoilt the variables too.
            self.origins.in_variables |= frozenset(origins[node])
        contents = Contents(node.kinds, _attribution(node, origins))
        self.eager.note_nonfinite(at, node.output.slot, contents, paths)

    def _confirm_writes(self) -> bool:
        """Takes the possible writes for real, now that a variable is bad. False without any."""
        harms, self.possible_writes = self.possible_writes, []
        for harm in harms:
            self.origins.mark_as_stored(harm)
        return bool(harms)


def _attribution(node: Node, origins: NodeOrigins) -> Attribution[Origin]:
    nan = frozenset(origin for each in node.attribution.nan for origin in origins[each])
    inf = frozenset(origin for each in node.attribution.inf for origin in origins[each])
    return Attribution(nan, inf)


def _is_mask(origin: Origin, result: Node) -> bool:
    """Whether a constant's infinity is returned, on purpose. Then the caller's use decides."""
    return origin.latest.cause is Cause.CONSTANT and not result.kinds & nonfinite.NAN


def _is_under_tape(call: Op) -> bool:
    """Whether the call also returns what its gradient needs, masks included, as no result."""
    return call.name.startswith("__forward_") or "__backward_" in call.name
