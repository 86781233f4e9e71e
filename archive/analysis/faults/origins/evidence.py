"""Looks up the tensors around each origin, and holds its claim to be certain against them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archive.analysis.faults.origins import attribution, op_types
from archive.analysis.faults.origins.attribution import Cause
from archive.analysis.faults.origins.dependencies import Wiring, value_inputs
from archive.analysis.faults.origins.gradients import ForwardOps, by_neighbours
from archive.analysis.faults.origins.occurrences import Origin, Sighting
from archive.analysis.faults.origins.program import Op, Output
from archive.db.database import Connection

_STEPS_BEFORE = 4
_MOST_INPUTS = 16
# Without steps, a trace's inputs are looked for this many records around it.
_NEARBY_RECORDS = 10_000

_TENSORS = """
    SELECT output_id, seq, step, execution_seq, is_nonfinite, element_count, nan_count,
        pos_inf_count, neg_inf_count, zero_count, negative_count, (
            SELECT ARRAY[minimum, maximum] FROM tensor_values AS v
            WHERE v.run_id = t.run_id AND v.run_id = %(run)s AND v.value_digest = t.value_digest)
    FROM tensors AS t WHERE run_id = %(run)s AND output_id = ANY(%(outputs)b::int[])
"""
_NEIGHBOURS = """
    SELECT seq, op_id, step, input_tensor_ids, output_tensor_ids FROM executions
    WHERE run_id = %(run)s AND set_id = %(set)s AND seq <= %(last)s
        AND (output_tensor_ids && %(made)b::bigint[] OR input_tensor_ids && %(taken)b::bigint[])
    ORDER BY seq
"""


class Tensor(NamedTuple):
    output_id: int
    seq: int
    step: int | None
    execution_seq: int | None
    is_nonfinite: bool | None
    element_count: int | None
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    zero_count: int | None
    negative_count: int | None
    extremes: Sequence[float | None] | None


@dataclass(slots=True)
class Subject:
    """The origin's output, or one of its inputs."""

    name: str
    output: Output | None = None
    step: int | None = None
    # Where it is known, the record that holds the tensor.
    seq: int | None = None
    # Whether it could hold inf or NaN without the dump's showing it.
    is_hidden: bool = False
    tensor: Tensor | None = None
    before: list[Tensor] = field(default_factory=list)


@dataclass(slots=True)
class Evidence:
    origin: Origin
    cause: Cause
    own: Subject
    inputs: list[Subject]
    forward_op: Op | None
    # The faults of its own gradient ops in the same step, which are not listed apart.
    gradients: list[Origin] = field(default_factory=list)


class _Made(NamedTuple):
    op: Op
    slot: int
    seq: int
    step: int | None


class Investigator:
    """For the origins of one file set."""

    def __init__(
        self, connection: Connection, run_id: int, wiring: Wiring, gradient_stacks: Collection[int]
    ) -> None:
        self._connection, self._run_id = connection, run_id
        self._wiring, self._program = wiring, wiring.program
        self._gradient_stacks = gradient_stacks
        self._forward_ops = ForwardOps(self._program)
        self._made: dict[int, _Made] = {}
        self._taken: dict[int, set[Op]] = defaultdict(set)
        self._tensors: dict[tuple[int, int | None], list[Tensor]] = defaultdict(list)

    def examine(self, origins: Sequence[Origin]) -> list[Evidence]:
        self._load_neighbours([origin.shown for origin in origins])
        found = [self._outline(origin) for origin in origins]
        self._load_tensors(found)
        for evidence in found:
            self._fill_in(evidence)
        return found

    def _load_neighbours(self, sightings: Sequence[Sighting]) -> None:
        """The executions that made the origins' eager inputs, or took them before a gradient."""
        made = {each for sighting in sightings for each in sighting.at.input_ids}
        if not made:
            return
        gradients = (each for each in sightings if each.output.op.stack_id in self._gradient_stacks)
        parameters = {
            "run": self._run_id,
            "set": sightings[0].output.set_id,
            "last": max(each.at.seq or 0 for each in sightings),
            "made": list(made),
            "taken": [each for sighting in gradients for each in sighting.at.input_ids],
        }
        for seq, op_id, step, inputs, outputs in self._connection.execute(_NEIGHBOURS, parameters):
            op = self._program.ops[op_id]
            for slot, tensor_id in enumerate(outputs):
                self._made.setdefault(tensor_id, _Made(op, slot, seq, step))
            if op.stack_id not in self._gradient_stacks:
                for tensor_id in inputs:
                    self._taken[tensor_id].add(op)

    def _outline(self, origin: Origin) -> Evidence:
        output, _, cause, at, *_ = origin.shown
        op = output.op
        own = Subject(_name(op, output.slot), output, at.step)
        forward_op = None
        if op.kind == "graph":
            if at.seq is None and output.nonfinite_count and origin.shown is origin.first:
                own.step, own.seq = output.first_nonfinite_step, output.first_nonfinite_seq
            inputs = [] if cause is Cause.VARIABLE else list(self._graph_inputs(origin.shown, own))
            forward_op = self._forward_ops.of(op)
        else:
            own.seq = at.seq
            skipped = op_types.INDEX_INPUTS.get(op.type or "", ())
            has_inputs = op.kind == "eager" and cause in (Cause.COMPUTED, Cause.UNTRACED)
            inputs = [
                self._eager_input(f"input {position}", tensor_id)
                for position, tensor_id in enumerate(at.input_ids if has_inputs else ())
                if position not in skipped
            ]
            if op.stack_id in self._gradient_stacks:
                made = (self._made[each].op for each in at.input_ids if each in self._made)
                producers = [each for each in made if each.stack_id not in self._gradient_stacks]
                siblings = [taker for each in at.input_ids for taker in self._taken[each]]
                forward_op = by_neighbours(op, producers, siblings)
        return Evidence(origin, cause, own, inputs, forward_op)

    def _graph_inputs(self, sighting: Sighting, own: Subject) -> Iterator[Subject]:
        at = sighting.at
        for edge in dict.fromkeys(value_inputs(sighting.output.op)):
            name, found = f"{edge.op_name}:{edge.slot}", self._wiring.behind(edge)
            if found.direct:
                same_device = (o for o in found.direct if o.device_id == sighting.output.device_id)
                output = next(same_device, found.direct[0])
                yield Subject(
                    _name(output.op, output.slot), output, own.step, None, bool(found.gaps)
                )
            elif (position := _position_in_call(found.arguments, sighting)) is not None:
                passed = self._eager_input(name, at.input_ids[position])
                passed.name, passed.is_hidden = name, passed.is_hidden or len(found.gaps) > 1
                yield passed
            elif found.gaps or found.across:
                yield Subject(name, is_hidden=bool(found.gaps))

    def _eager_input(self, fallback_name: str, tensor_id: int) -> Subject:
        if (made := self._made.get(tensor_id)) is None:
            return Subject(fallback_name, is_hidden=True)
        output = next((each for each in made.op.outputs if each.slot == made.slot), None)
        is_hidden = output is None and (
            "filtered" in self._program.caveats or bool(made.op.outputs)
        )
        return Subject(_name(made.op, made.slot), output, made.step, made.seq, is_hidden)

    def _load_tensors(self, found: Sequence[Evidence]) -> None:
        wanted: dict[int | None, set[int]] = defaultdict(set)
        places = []
        for evidence in found:
            assert evidence.own.output
            place = evidence.own.seq or evidence.own.output.first_nonfinite_seq or 0
            for subject in (evidence.own, *evidence.inputs):
                if subject.output is None:
                    continue
                wanted[subject.step].add(subject.output.output_id)
                for earlier in _steps_before(evidence, subject):
                    wanted[earlier].update(_in_any_trace(subject))
                if subject.step is None:
                    places.append(place if subject.seq is None else subject.seq)
        for step, output_ids in wanted.items():
            parameters = {"run": self._run_id, "outputs": list(output_ids), "step": step}
            condition = "step = %(step)s"
            if step is None:
                condition = "step IS NULL AND seq BETWEEN %(low)s AND %(high)s"
                parameters["low"] = min(places) - _NEARBY_RECORDS
                parameters["high"] = max(places) + _NEARBY_RECORDS
            query = f"{_TENSORS} AND {condition} ORDER BY seq"
            for row in self._connection.execute(query, parameters, prepare=False):
                self._tensors[row[0], step].append(Tensor(*row))

    def _fill_in(self, evidence: Evidence) -> None:
        own, sighting = evidence.own, evidence.origin.shown
        window = sighting.at.seq
        own.tensor = next(
            (
                each
                for each in self._recorded(own, own.step)
                if each.is_nonfinite
                and (each.execution_seq == window if own.seq is None else each.seq == own.seq)
            ),
            None,
        )
        for subject in evidence.inputs:
            subject.tensor = self._input_tensor(subject, own.tensor)
        evidence.cause = _verified_cause(evidence)
        del evidence.inputs[_MOST_INPUTS:]
        for subject in (own, *evidence.inputs):
            for step in _steps_before(evidence, subject):
                keys = [(output_id, step) for output_id in _in_any_trace(subject)]
                recorded = [each for key in keys for each in self._tensors.get(key, ())]
                subject.before += [each for each in recorded if each.is_nonfinite][:1] or recorded[
                    -1:
                ]

    def _recorded(self, subject: Subject, step: int | None) -> list[Tensor]:
        return self._tensors.get((subject.output.output_id, step), []) if subject.output else []

    def _input_tensor(self, subject: Subject, own: Tensor | None) -> Tensor | None:
        recorded = self._recorded(subject, subject.step)
        if subject.seq is not None:
            return next((each for each in recorded if each.seq == subject.seq), None)
        if own is None:
            return None
        in_pass = [each for each in recorded if each.execution_seq == own.execution_seq]
        earlier = [each for each in in_pass if each.seq < own.seq]
        return earlier[-1] if earlier else next(iter(in_pass), None)


def _verified_cause(evidence: Evidence) -> Cause:
    """Certain only if each input was seen, which a lost record or a constant can prevent."""
    sighting, inputs = evidence.origin.shown, evidence.inputs
    op = sighting.output.op
    if attribution.own_kinds(op.type, sighting.kinds, None) == sighting.kinds:
        return Cause.COMPUTED
    is_hidden = any(each.is_hidden for each in inputs)
    if is_hidden and _divides_by_zero(op, sighting.kinds, inputs):
        return Cause.COMPUTED
    if evidence.cause is Cause.ARGUMENT and inputs and not is_hidden:
        is_seen = all(each.tensor and not each.tensor.is_nonfinite for each in inputs)
        return Cause.COMPUTED if is_seen else Cause.ARGUMENT
    if evidence.cause is not Cause.COMPUTED:
        return evidence.cause
    if op.kind == "eager" and is_hidden:
        return Cause.UNTRACED
    if any(each.output and each.tensor is None for each in inputs):
        return Cause.LOST
    is_counted = op.kind == "graph" and sighting.at.seq is None
    if is_counted and any(
        each.output
        and each.output.nonfinite_count
        and each.output.tensor_count > sighting.output.tensor_count + 1
        for each in inputs
    ):
        return Cause.UNTRACED  # The input ran more often, and its step is not this op's.
    return Cause.COMPUTED


def _divides_by_zero(op: Op, kinds: int, inputs: Sequence[Subject]) -> bool:
    """One input of two can show it: a zero divisor, or a finite dividend and no NaN."""
    if op.type not in op_types.DIVISORS or len(inputs) != 2:
        return False
    position = op_types.DIVISORS[op.type]
    divisor, dividend = inputs[position].tensor, inputs[1 - position].tensor
    if divisor:
        return bool(divisor.zero_count) and not divisor.is_nonfinite
    is_finite = dividend is not None and not dividend.is_nonfinite
    return op.type in op_types.DIVISIONS and is_finite and not kinds & attribution.NAN


def _position_in_call(arguments: Sequence[Op], sighting: Sighting) -> int | None:
    graph = sighting.at.op.graph if sighting.at.op else None
    if not graph or len(arguments) != 1 or len(graph.arguments) != len(sighting.at.input_ids):
        return None
    return graph.arguments.get(arguments[0])


def _in_any_trace(subject: Subject) -> list[int]:
    """The ids of its output, and of the same one in the other traces of its function."""
    if (own := subject.output) is None:
        return []
    others = (each for op in own.op.twins if op is not own.op for each in op.outputs)
    place = (own.set_id, own.slot, own.device_id)
    return [
        own.output_id,
        *(each.output_id for each in others if (each.set_id, each.slot, each.device_id) == place),
    ]


def _steps_before(evidence: Evidence, subject: Subject) -> range:
    if subject.step is None or subject.step != evidence.own.step or not evidence.origin.fault:
        return range(0)
    return range(max(subject.step - _STEPS_BEFORE, 0), subject.step)


def _name(op: Op, slot: int | None) -> str:
    return op.name if slot is None else f"{op.name}:{slot}"
