"""Looks up the tensors around each origin, and checks its cause against them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from archive.analysis.faults.diagnosis import Cause
from archive.analysis.faults.origins import nonfinite, op_types
from archive.analysis.faults.origins.dependencies import Dependencies, value_inputs
from archive.analysis.faults.origins.gradients import by_neighbours, find_forward_op
from archive.analysis.faults.origins.neighbours import read_neighbours
from archive.analysis.faults.origins.occurrences import Occurrence, Origin
from archive.analysis.faults.origins.program import Op, OpKind, Output
from archive.analysis.marks import Marks
from archive.analysis.runs.caveats import CaveatKind

_STEPS_BEFORE = 4
_MOST_INPUTS = 16
# Without steps, a trace's inputs are looked for this many records around it.
_NEARBY_RECORDS = 10_000

_TENSORS = """
    SELECT output_id, seq, step, execution_seq, is_nonfinite, element_count, nan_count,
        pos_inf_count, neg_inf_count, zero_count, negative_count, coalesce((
            SELECT ARRAY[v.minimum, v.maximum] FROM tensor_values AS v
            WHERE v.run_id = t.run_id AND v.run_id = %(run)s AND v.value_digest = t.value_digest),
            ARRAY[t.minimum, t.maximum]), wall_time
    FROM tensors AS t WHERE run_id = %(run)s AND output_id = ANY(%(outputs)b::int[])
"""


@dataclass(slots=True)
class Tensor:
    """A row of _TENSORS."""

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
    extremes: Sequence[float | None]
    wall_time: float


@dataclass(slots=True)
class Operand:
    """The origin's output, or one of its inputs."""

    name: str
    output: Output | None = None
    step: int | None = None
    # Where it is known, the record that holds the tensor.
    seq: int | None = None
    # Whether it could hold inf or NaN without the dump's showing it.
    is_hidden: bool = False
    # Whether it is an argument that has no record, but gave another op a finite result.
    is_shown_finite: bool = False
    tensor: Tensor | None = None
    before: list[Tensor] = field(default_factory=list)


@dataclass(slots=True)
class Evidence:
    """An origin with the tensors around it, and the cause that they bear out."""

    origin: Origin
    cause: Cause
    own: Operand
    inputs: list[Operand]
    forward_op: Op | None
    # The faults of its own gradient ops in the same step, which are not listed apart.
    gradients: list[Origin] = field(default_factory=list)

    @property
    def variables_by_gradient(self) -> int:
        return max((each.spread().variables for each in self.gradients), default=0)


@dataclass(slots=True)
class _Producer:
    """The execution that made an eager tensor."""

    op: Op
    slot: int
    seq: int
    step: int | None


class EvidenceReader:
    """Reads the evidence for the origins of one file set."""

    def __init__(self, dependencies: Dependencies, marks: Marks) -> None:
        self._marks = marks
        self._dependencies, self._program = dependencies, dependencies.program
        self._connection, self._run_id = self._program.connection, self._program.run_id
        self._producers: dict[int, _Producer] = {}
        self._forward_consumers: dict[int, set[Op]] = defaultdict(set)
        self._tensors: dict[tuple[int, int | None], list[Tensor]] = defaultdict(list)

    def read(self, origins: Sequence[Origin]) -> list[Evidence]:
        self._load_neighbours([origin.shown for origin in origins])
        found = [self._find_operands(origin) for origin in origins]
        self._load_tensors(found)
        for evidence in found:
            self._fill_in(evidence)
        return found

    def _load_neighbours(self, occurrences: Sequence[Occurrence]) -> None:
        """Reads the executions that made the eager inputs, or took them before a gradient."""
        made = {each for occurrence in occurrences for each in occurrence.at.input_ids}
        if not made:
            return
        gradients = (each for each in occurrences if each.output.op.is_in_backward_pass)
        taken = {each for occurrence in gradients for each in occurrence.at.input_ids}
        set_id, last = occurrences[0].output.set_id, max(each.at.seq or 0 for each in occurrences)
        neighbours = read_neighbours(self._marks, set_id, last, made, taken)
        for seq, op_id, step, inputs, outputs in neighbours:
            op = self._program.ops[op_id]
            for slot, tensor_id in enumerate(outputs):
                self._producers.setdefault(tensor_id, _Producer(op, slot, seq, step))
            if not op.is_in_backward_pass:
                for tensor_id in inputs:
                    self._forward_consumers[tensor_id].add(op)

    def _find_operands(self, origin: Origin) -> Evidence:
        """Names the tensors to look up."""
        output, cause, at = origin.shown.output, origin.shown.cause, origin.shown.at
        op = output.op
        own = Operand(_name(op, output.slot), output, at.step)
        forward_op = None
        if op.is_in_graph:
            if at.seq is None and output.nonfinite_count and origin.shown is origin.first:
                own.step, own.seq = output.first_nonfinite_step, output.first_nonfinite_seq
            inputs = [] if cause is Cause.VARIABLE else list(self._graph_inputs(origin.shown, own))
            forward_op = find_forward_op(self._program, op)
        else:
            own.seq = at.seq
            skipped = op_types.INDEX_INPUTS.get(op.type or "", ())
            has_inputs = op.kind is OpKind.EAGER and cause in (Cause.COMPUTED, Cause.UNTRACED)
            inputs = [
                self._eager_input(f"input {position}", tensor_id)
                for position, tensor_id in enumerate(at.input_ids if has_inputs else ())
                if position not in skipped
            ]
            if op.is_in_backward_pass:
                made = (
                    self._producers[each].op for each in at.input_ids if each in self._producers
                )
                producers = [each for each in made if not each.is_in_backward_pass]
                siblings = [c for each in at.input_ids for c in self._forward_consumers[each]]
                forward_op = by_neighbours(op, producers, siblings)
        return Evidence(origin, cause, own, inputs, forward_op)

    def _graph_inputs(self, occurrence: Occurrence, own: Operand) -> Iterator[Operand]:
        at = occurrence.at
        for edge in dict.fromkeys(value_inputs(occurrence.output.op)):
            name, found = f"{edge.op_name}:{edge.slot}", self._dependencies.search([edge])
            if found.direct:
                same_device = (
                    o for o in found.direct if o.device_id == occurrence.output.device_id
                )
                output = next(same_device, found.direct[0])
                name = _name(output.op, output.slot)
                operand = Operand(name, output, own.step, is_hidden=bool(found.gaps))
            elif (position := _position_in_call(found.arguments, occurrence)) is not None:
                operand = self._eager_input(name, at.input_ids[position])
                operand.name, operand.is_hidden = name, operand.is_hidden or len(found.gaps) > 1
            elif found.gaps or found.across:
                operand = Operand(name, is_hidden=bool(found.gaps))
            else:
                continue
            if operand.is_hidden and self._gave_finite_result(edge.op_id, occurrence.output, own):
                operand.is_hidden, operand.is_shown_finite = False, True
            yield operand

    def _gave_finite_result(self, op_id: int, origin: Output, own: Operand) -> bool:
        """Whether this is an argument, and some op that would show inf or NaN in it did not."""
        op, step = self._program.ops.get(op_id), own.step
        if not op or op.type != "Placeholder" or step is None or self._program.has_lost_traces:
            return False
        return any(
            (each.set_id, each.device_id) == (origin.set_id, origin.device_id)
            and each.tensor_count >= origin.tensor_count
            and (not each.nonfinite_count or (each.first_nonfinite_step or 0) > step)
            for user in op.consumers
            if user.type in op_types.SPREAD_ALL
            for each in user.outputs
        )

    def _eager_input(self, fallback_name: str, tensor_id: int) -> Operand:
        if (made := self._producers.get(tensor_id)) is None:
            return Operand(fallback_name, is_hidden=True)
        output = next((each for each in made.op.outputs if each.slot == made.slot), None)
        is_hidden = output is None and (
            CaveatKind.FILTERED in self._program.caveats or bool(made.op.outputs)
        )
        return Operand(_name(made.op, made.slot), output, made.step, made.seq, is_hidden)

    def _load_tensors(self, found: Sequence[Evidence]) -> None:
        wanted: dict[int | None, set[int]] = defaultdict(set)
        places = []
        for evidence in found:
            assert evidence.own.output
            place = evidence.own.seq or evidence.own.output.first_nonfinite_seq or 0
            for operand in (evidence.own, *evidence.inputs):
                if operand.output is None:
                    continue
                wanted[operand.step].add(operand.output.output_id)
                for earlier in _steps_before(evidence, operand):
                    wanted[earlier].update(_in_any_trace(operand))
                if operand.step is None:
                    places.append(place if operand.seq is None else operand.seq)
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
        """Gives each operand its tensors, and the origin its final cause."""
        own, execution = evidence.own, evidence.origin.shown.at.seq
        bad = [each for each in self._recorded(own) if each.is_nonfinite]
        if own.seq is None:
            own.tensor = next((each for each in bad if each.execution_seq == execution), None)
        else:
            own.tensor = next((each for each in bad if each.seq == own.seq), None)
        for operand in evidence.inputs:
            operand.tensor = self._input_tensor(operand, own.tensor)
        evidence.cause = _verified_cause(evidence)
        del evidence.inputs[_MOST_INPUTS:]
        for operand in (own, *evidence.inputs):
            for step in _steps_before(evidence, operand):
                keys = [(output_id, step) for output_id in _in_any_trace(operand)]
                recorded = [each for key in keys for each in self._tensors.get(key, ())]
                bad = [each for each in recorded if each.is_nonfinite]
                operand.before += bad[:1] or recorded[-1:]

    def _recorded(self, operand: Operand) -> list[Tensor]:
        return self._tensors[operand.output.output_id, operand.step] if operand.output else []

    def _input_tensor(self, operand: Operand, own: Tensor | None) -> Tensor | None:
        recorded = self._recorded(operand)
        if operand.seq is not None:
            return next((each for each in recorded if each.seq == operand.seq), None)
        if own is None:
            return None
        in_pass = [each for each in recorded if each.execution_seq == own.execution_seq]
        earlier = [each for each in in_pass if each.seq < own.seq]
        return earlier[-1] if earlier else next(iter(in_pass), None)


def merge_gradients(found: Sequence[Evidence]) -> list[Evidence]:
    """Makes one fault of an op and its gradient, where both fail in the same step.

    The zero that makes a logarithm -inf makes its gradient +inf too: there is one cause.
    """

    def place(evidence: Evidence, op: Op | None) -> object:
        return op, evidence.origin.shown.output.device_id, evidence.own.step

    faults = {place(e, e.origin.shown.output.op): e for e in found if e.origin.fault}
    kept = []
    for evidence in found:
        forward = faults.get(place(evidence, evidence.forward_op))
        if forward and not forward.forward_op and evidence.origin.fault:
            forward.gradients.append(evidence.origin)
        else:
            kept.append(evidence)
    return kept


def _verified_cause(evidence: Evidence) -> Cause:
    """Corrects the cause. It is certain only if each input was recorded, or cannot matter."""
    occurrence, inputs = evidence.origin.shown, evidence.inputs
    op = occurrence.output.op
    if nonfinite.is_all_its_own(op.type, occurrence.kinds):
        return Cause.COMPUTED
    is_hidden = any(each.is_hidden for each in inputs)
    if is_hidden and _divides_by_zero(op, occurrence.kinds, inputs):
        return Cause.COMPUTED
    if evidence.cause is Cause.ARGUMENT and inputs and not is_hidden:
        is_seen = all(
            each.is_shown_finite or (each.tensor and not each.tensor.is_nonfinite)
            for each in inputs
        )
        return Cause.COMPUTED if is_seen else Cause.ARGUMENT
    if evidence.cause is not Cause.COMPUTED:
        return evidence.cause
    if op.kind is OpKind.EAGER and is_hidden:
        return Cause.UNTRACED
    if any(each.output and each.tensor is None for each in inputs):
        return Cause.LOST
    is_counted = op.is_in_graph and occurrence.at.seq is None
    if is_counted and any(
        each.output
        and each.output.nonfinite_count
        and each.output.tensor_count > occurrence.output.tensor_count + 1
        for each in inputs
    ):
        return Cause.UNTRACED  # The input ran more often, and its step is not this op's.
    return Cause.COMPUTED


def _divides_by_zero(op: Op, kinds: nonfinite.Kinds, inputs: Sequence[Operand]) -> bool:
    """Whether one input of the two shows it: a zero divisor, or a finite dividend and no NaN."""
    if op.type not in op_types.DIVISORS or len(inputs) != 2:
        return False
    position = op_types.DIVISORS[op.type]
    divisor, dividend = inputs[position].tensor, inputs[1 - position].tensor
    if divisor:
        return bool(divisor.zero_count) and not divisor.is_nonfinite
    is_finite = dividend is not None and not dividend.is_nonfinite
    return op.type in op_types.DIVISIONS and is_finite and not kinds & nonfinite.NAN


def _position_in_call(arguments: Sequence[Op], occurrence: Occurrence) -> int | None:
    graph = occurrence.at.op.graph if occurrence.at.op else None
    if not graph or len(arguments) != 1 or len(graph.arguments) != len(occurrence.at.input_ids):
        return None
    return graph.arguments.get(arguments[0])


def _in_any_trace(operand: Operand) -> list[int]:
    """The ids of its output, and of the same one in the other traces of its function."""
    if (own := operand.output) is None:
        return []
    others = (each for op in own.op.in_all_traces if op is not own.op for each in op.outputs)
    place = (own.set_id, own.slot, own.device_id)
    return [
        own.output_id,
        *(each.output_id for each in others if (each.set_id, each.slot, each.device_id) == place),
    ]


def _steps_before(evidence: Evidence, operand: Operand) -> range:
    if operand.step is None or operand.step != evidence.own.step or not evidence.origin.fault:
        return range(0)
    return range(max(operand.step - _STEPS_BEFORE, 0), operand.step)


def _name(op: Op, slot: int | None) -> str:
    return op.name if slot is None else f"{op.name}:{slot}"
