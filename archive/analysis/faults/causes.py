"""Turns the origins of inf and NaN into findings: bad data, divergence, a bad op, or skips."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import isfinite
from typing import Any

from psycopg.rows import namedtuple_row

from archive import text
from archive.analysis.faults import divergence, skips
from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.finding import Code, Finding, Kind, Moment, at
from archive.analysis.faults.layers import Layers
from archive.analysis.faults.logged import loss_growth
from archive.analysis.faults.op_failures import op_failure
from archive.analysis.faults.trainings import Observation, Training, distinct
from archive.db.database import Connection

_MOST_FINDINGS = 20
_LARGE_INPUT = 100
_MADE_UP_NAME = re.compile(r"(keras_tensor|input_layer|input|args|data)(_\d+)*(CLONE)?")
_BAD_LABEL = re.compile(r"Received a label value of .*?\)\.?")

_FAULTS = """
    SELECT o.*, p.graph_id, p.graph, p.op_name, p.op_type, f.op_name AS forward_name, f.op_type AS forward_type,
        ARRAY[s.file, s.line::text, s.code] AS own, ARRAY[f.file, f.line::text, f.code] AS forward,
        ARRAY[m.file, m.line::text, m.code] AS mask
    FROM origins AS o JOIN ops AS p USING (run_id, op_id) LEFT JOIN stacks AS s USING (run_id, stack_id)
    LEFT JOIN LATERAL (SELECT * FROM _placed_ops WHERE run_id = %(run)s AND op_id = o.forward_op_id LIMIT 1) AS f ON true
    LEFT JOIN LATERAL (SELECT * FROM _placed_ops WHERE run_id = %(run)s AND op_id = o.masked_by_op_id LIMIT 1) AS m ON true
    WHERE o.run_id = %(run)s AND is_fault ORDER BY cause = 'inner_argument', is_aftermath, o.position LIMIT 100
"""
_TENSORS = """
    SELECT * FROM origin_tensors WHERE run_id = %(run)s AND origin_id = %(origin)s
    ORDER BY position, steps_before DESC
"""
_HOPS = """
    SELECT op_id, op_name, kinds FROM origin_spread
    WHERE run_id = %(run)s AND origin_id = %(origin)s ORDER BY position
"""
_LARGEST_INPUT = """
    SELECT a.name, t.step, greatest(t.maximum, -t.minimum) AS size FROM tensors AS t
    JOIN (SELECT * FROM unnest(%(outputs)s::integer[], %(names)s::text[])) AS a (output_id, name) USING (output_id)
    WHERE t.run_id = %(run)s AND t.step <= %(step)s AND t.maximum IS NOT NULL ORDER BY size DESC, t.step LIMIT 1
"""
_INPUT_OUTPUTS = """
    SELECT o.output_id, a.name FROM step_arguments AS a JOIN ops USING (run_id, graph_id, op_name)
    JOIN outputs AS o USING (run_id, op_id, slot)
    WHERE run_id = %(run)s AND graph_id = ANY(%(graphs)s) AND a.kind IN ('input', 'target')
"""


class Causes:
    def __init__(
        self, connection: Connection, run_id: int, trainings: dict[str, Training], layers: Layers
    ) -> None:
        self._connection, self._run_id = connection, run_id
        self._trainings, self._layers = trainings, layers

    def _rows(self, query: str, **parameters: object) -> list[Any]:
        with self._connection.cursor(row_factory=namedtuple_row) as cursor:
            return cursor.execute(query, {"run": self._run_id, **parameters}).fetchall()

    def findings(self) -> list[Finding]:
        """Gives one for each cause, and none for what merely follows from an earlier one."""
        found: dict[object, Finding] = {}
        # The models whose weights are lost. None stands for all that is outside a known model.
        spoilt: set[str | None] = set()
        for origin in self._rows(_FAULTS):
            training = self._training_of(origin)
            model = training and training.model
            is_lost = model in spoilt or (model is None and bool(spoilt))
            has_diverged = any(
                each.kind is Kind.DIVERGED and each.function == (training and training.function)
                for each in found.values()
            )
            is_leftover = origin.cause == Cause.VARIABLE and bool(found)
            follows = is_leftover or (is_lost and origin.is_aftermath)
            if follows or has_diverged or len(found) == _MOST_FINDINGS:
                continue
            each = replace(
                self._explain(origin, training),
                function=training and training.function,
                origin_id=origin.origin_id,
            )
            same = (each.kind, each.phase, each.layer, each.input_name, each.file, each.line)
            found.setdefault(same, each)
            if origin.fate in (Effect.VARIABLE, Effect.STORED):
                spoilt.add(model)
        explained = {each.function for each in found.values() if each.kind is Kind.SKIPPED_UPDATES}
        stalls = (
            _stalled(training, stall)
            for training in distinct(self._trainings)
            if training.function not in explained and training.model not in spoilt
            if (stall := skips.find_stall(training))
        )
        return [*found.values(), *stalls]

    def _training_of(self, origin: Any) -> Training | None:
        """The function that it is in or, as for one in the input pipeline, that it first harmed."""
        hops = (hop.op_id for hop in self._rows(_HOPS, origin=origin.origin_id))
        query = "SELECT graph_id FROM ops WHERE run_id = %(run)s AND op_id = %(op)s"
        graphs = (row.graph_id or "" for op in hops for row in self._rows(query, op=op))
        known = (self._trainings.get(each.partition("/")[0]) for each in graphs)
        return (
            next(filter(None, known), self._trainings.get("(eager)")) if self._trainings else None
        )

    def _explain(self, origin: Any, training: Training | None) -> Finding:
        tensors = self._rows(_TENSORS, origin=origin.origin_id)
        values = " and ".join(origin.kinds or ["inf or NaN"])
        if origin.fate == Effect.SKIPPED:
            return self._skipped(origin, training, tensors)
        if origin.masked_by_op_id is not None:
            return _masked_too_late(origin, values, _argument(origin, training))
        if any(frame.function == "adapt" for frame in self._layers.frames(origin.op_id)):
            return self._adapted(origin, training, values)
        if label := _bad_label(origin, training):
            return label
        if _argument(origin, training) or (origin.cause in (Cause.ARGUMENT, Cause.DATA)):
            return self._bad_input(origin, training, tensors, values)
        return self._diverged(origin, training, tensors) or _bad_op(origin, training, tensors)

    def _first_layer(self, origin: Any) -> tuple[str | None, Code]:
        """The first layer that the value reaches on its way forward."""
        hops = self._rows(_HOPS, origin=origin.origin_id)
        forward = (hop for hop in hops if "gradient" not in hop.op_name)
        found = (self._layers.of(hop.op_id, hop.op_name) for hop in forward)
        return next((each for each in found if each[0]), (None, Code()))

    def _adapted(self, origin: Any, training: Training | None, values: str) -> Finding:
        layer = self._first_layer(origin)[0]
        return Finding(
            kind=Kind.BAD_INPUT,
            summary=f"adapt met {values} in its data, so the statistics of"
            f" {layer or 'the layer'} hold {values}, and so does all that it gives.",
            layer=layer,
            advice="Drop or fill in the missing values before adapt, as for the rows that are trained on.",
            **at(Moment(), _code(origin.own)),
        )

    def _bad_input(
        self, origin: Any, training: Training | None, tensors: list[Any], values: str
    ) -> Finding:
        argument = _argument(origin, training)
        name = argument.name if argument else _placeholder(origin, tensors)
        layer, built_at = self._first_layer(origin)
        data = {"validation": "validation", "train": "training"}.get(origin.phase)
        subject = _input(name, argument and argument.kind)
        summary = f"{subject[0].upper()}{subject[1:]} holds {values}"
        evidence = []
        own = next((each for each in tensors if not each.position and not each.steps_before), None)
        if argument and own and own.element_count and own.nan_count is not None:
            bad = own.nan_count + own.pos_inf_count + own.neg_inf_count
            evidence.append(f"It is in {bad:,} of the {own.element_count:,} values of that batch.")
        is_sure = argument or origin.cause != Cause.ARGUMENT
        if not is_sure:
            summary = f"{values} came in with an argument, most likely the batch"
        if layer:
            evidence.append(f"It enters the model at the layer {layer}.")
        return Finding(
            kind=Kind.BAD_INPUT,
            summary=summary + (f" in the {data} data." if data and is_sure else "."),
            layer=layer,
            input_name=name,
            evidence=[*evidence, *_harm(origin, training)],
            advice="Find the rows with np.isfinite, and drop them or fill them in.",
            **at(_moment(origin), built_at if built_at.file else _code(origin.own)),
        )

    def _diverged(
        self, origin: Any, function: Training | None, tensors: list[Any]
    ) -> Finding | None:
        training = function and self._training_behind(function)
        if training is None:
            return self._diverged_by_hand(origin, tensors)
        seen = [
            each
            for each in training.observations.values()
            if (
                each.step <= origin.step
                if training is function
                else each.wall_time < origin.wall_time
            )
        ]
        before = [each for each in seen if training is not function or each.step < origin.step]
        losses = [each.loss for each in before if each.loss is not None and isfinite(each.loss)]
        if not divergence.has_grown(losses) and not divergence.have_weights_grown(seen):
            return None
        grown = "the loss" if divergence.has_grown(losses) else "the weights"
        found = diverged(training, seen, f"{grown} grew until a value overflowed", _moment(origin))
        return replace(
            found, evidence=[*found.evidence, *self.large_inputs(training, seen[-1].step)]
        )

    def _training_behind(self, function: Training) -> Training | None:
        """The training itself, or that of the model that is being evaluated."""
        alike = (t for t in distinct(self._trainings) if t.model and t.model == function.model)
        return next((each for each in (function, *alike) if each.is_training), None)

    def _diverged_by_hand(self, origin: Any, tensors: list[Any]) -> Finding | None:
        trail = loss_growth(self._connection, self._run_id) if not self._trainings else None
        sizes: dict[int, list[float]] = {}
        for each in tensors:
            if each.position and each.maximum is not None:
                sizes.setdefault(each.position, []).append(max(each.maximum, -each.minimum))
        grown = next(filter(divergence.keeps_growing, sizes.values()), None)
        if not trail and not grown:
            return None
        inputs = f"The input of {origin.op_name} went {divergence.loss_trail(grown or ())}."
        return Finding(
            kind=Kind.DIVERGED,
            summary="Training diverged: values grew until one overflowed.",
            losses=trail,
            evidence=[inputs] if grown else [],
            advice=divergence.LOWER_THE_RATE,
            **at(_moment(origin), Code()),
        )

    def large_inputs(self, training: Training, step: int) -> Iterator[str]:
        inputs = self._rows(_INPUT_OUTPUTS, graphs=[each.graph_id for each in training.graphs])
        outputs, names = ([row[index] for row in inputs] for index in (0, 1))
        for name, when, size in self._rows(_LARGEST_INPUT, outputs=outputs, names=names, step=step):
            if size >= _LARGE_INPUT:
                subject = _input(name, "target" if name == "y" else None)
                yield f"In step {when}, {subject} reaches {text.number(size, 3)}."

    def _skipped(self, origin: Any, training: Training | None, tensors: list[Any]) -> Finding:
        op = _bad_op(origin, None, tensors)
        if training and (stall := skips.find_stall(training)):
            found = _stalled(training, stall)
        else:
            summary = (
                f"Loss scaling skipped every update from step {origin.first_step} to"
                f" {origin.last_step}, the last, so the weights did not change."
            )
            found = Finding(
                kind=Kind.SKIPPED_UPDATES, summary=summary, **at(_moment(origin), Code())
            )
        return replace(
            found,
            layer=op.layer,
            file=op.file,
            line=op.line,
            code=op.code,
            evidence=[op.summary, *found.evidence],
            advice=op.advice,
        )


def diverged(training: Training, seen: list[Observation], how: str, moment: Moment) -> Finding:
    """Words a divergence, from the observations up to it."""
    layer, update = next(divergence.largest_updates(seen), (None, None))
    rate = next((each.learning_rate for each in seen[::-1] if each.learning_rate), None)
    return Finding(
        kind=Kind.DIVERGED,
        summary=f"Training diverged: {how}.",
        function=training.function,
        layer=layer,
        losses=divergence.loss_trail([each.loss for each in seen if each.loss is not None]),
        evidence=[update] if update else [],
        learning_rate=rate,
        advice=divergence.LOWER_THE_RATE,
        **at(moment, training.optimizer if training.optimizer.file else training.built_at(layer)),
    )


def _stalled(training: Training, stall: skips.Stall) -> Finding:
    if stall.skipped == training.steps:
        summary = (
            f"Loss scaling skipped all {stall.skipped:,} updates, so the weights never changed."
        )
    else:
        summary = (
            f"Loss scaling skipped {stall.skipped:,} of {training.steps:,} updates,"
            f" from step {stall.first} to {stall.last}."
        )
    observed = training.observations.values()
    scales = [each.loss_scale for each in observed if each.loss_scale and each.step <= stall.last]
    fall = (
        [f"The loss scale fell from {scales[0]:g} to {scales[-1]:g}, to no avail."]
        if scales
        else []
    )
    return Finding(
        kind=Kind.SKIPPED_UPDATES,
        summary=summary,
        function=training.function,
        evidence=fall,
        advice="Train in float32 once, to see whether the gradient is finite there.",
        **at(training.moment(stall.first), training.optimizer),
    )


def _bad_op(origin: Any, training: Training | None, tensors: list[Any]) -> Finding:
    values = " and ".join(origin.kinds or ["inf or NaN"])
    inputs = [each for each in tensors if each.position and not each.steps_before]
    cause, advice = op_failure(origin.op_type, origin.kinds or (), origin.dtype, inputs)
    op = origin.op_type or origin.op_name
    if origin.forward_type:
        op = f"The gradient of {origin.forward_type}"
    elif "gradient_tape/" in origin.op_name:
        op = f"A gradient's {op}"
    if origin.layer:
        op += f" in the layer {origin.layer}"
    elif "compile_loss/" in origin.op_name:
        op += " in the loss"
    elif (origin.graph or "").startswith("Dataset_"):
        op += " in the input pipeline"
    summary = f"{op} gave {values}{cause}."
    if origin.cause == Cause.CONSTANT:
        summary = (
            f"A constant{op.removeprefix(origin.op_type or '')} holds {values}, and it does harm."
        )
        advice = "If it is a mask, use a large finite number such as -1e9, and mask no row whole."
    elif not origin.is_certain:
        summary = f"{values} is first seen in {re.sub(r'^__inference_|_[0-9]+$', '', op)}, but may have begun earlier."
        advice = "See what the recording lacks, and run it again under `tfarchive record`."
    if origin.cause == Cause.VARIABLE:
        summary = f"A variable that {origin.layer or 'the program'} reads holds {values}."
        advice = "Check its initial value, or the checkpoint that it was loaded from."
    built_at = Code(origin.layer_file, origin.layer_line, origin.layer_code)
    return Finding(
        kind=Kind.BAD_OP,
        summary=summary,
        layer=origin.layer,
        evidence=list(_harm(origin, training)),
        advice=advice,
        **at(_moment(origin), built_at if built_at.file else _code(origin.forward, origin.own)),
    )


def _masked_too_late(origin: Any, values: str, argument: Any) -> Finding:
    source = _input(argument.name, argument.kind) if argument else origin.op_type
    return Finding(
        kind=Kind.BAD_OP,
        summary=f"A where masks {values} too late: the result is finite, but its gradient is NaN.",
        layer=origin.layer,
        input_name=argument and argument.name,
        evidence=[
            f"The {values} comes from {source}."
            if argument or origin.is_certain
            else f"The {values} comes in with the data.",
            "The gradient also runs through the branch that where leaves out, and 0 times NaN is NaN.",
        ],
        advice="Mask before you compute too: replace the bad elements with a harmless number,"
        " with a second where.",
        **at(_moment(origin), _code(origin.mask)),
    )


def _bad_label(origin: Any, training: Training | None) -> Finding | None:
    """On a CPU a label out of range raises. Under XLA and on a GPU it gives NaN."""
    observed = training and training.observations.get(origin.step)
    said = (
        [observed and observed.difference, *(g.reason for g in training.graphs if training)]
        if training
        else []
    )
    message = next(filter(None, (_BAD_LABEL.search(each or "") for each in said)), None)
    if not message and origin.op_type != "SparseSoftmaxCrossEntropyWithLogits":
        return None
    if not message and (origin.cause != Cause.COMPUTED or origin.kinds != ["NaN"]):
        return None
    return Finding(
        kind=Kind.BAD_INPUT,
        summary="A label lies outside the range of the classes, which makes the loss NaN.",
        input_name="y",
        evidence=[f"{message[0].rstrip('.')}."] if message else [],
        advice="Number the classes from 0, and give the last layer a unit for each.",
        **at(_moment(origin), _code(origin.own)),
    )


def _harm(origin: Any, training: Training | None) -> Iterator[str]:
    """Says whether the weights are lost."""
    observed = training and training.observations.get(origin.step)
    if origin.phase in ("validation", "predict"):
        yield "It changes no weight, since this step does not train."
    elif observed and observed.readings:
        lost = [name for name, r in observed.readings.items() if not isfinite(r.update_norm or 0)]
        if lost:
            layers = " and ".join(lost) if len(lost) <= 2 else f"{len(lost):,} layers"
            yield f"That step's update spoilt the weights of {layers}."


def _argument(origin: Any, training: Training | None) -> Any:
    """The row of step_arguments, if the origin is a tensor of the batch."""
    place = ((origin.graph_id or "").partition("/")[0], origin.op_name, origin.slot)
    rows = training.arguments if training else ()
    data = (each for each in rows if each.kind in ("input", "target", "sample_weight"))
    return next((each for each in data if (each.graph_id, each.op_name, each.slot) == place), None)


def _placeholder(origin: Any, tensors: list[Any]) -> str | None:
    """The name of the only argument that the op takes, if the user gave it."""
    unseen = [
        t.name for t in tensors if t.position and not t.steps_before and t.is_nonfinite is None
    ]
    name = origin.op_name if origin.op_type == "Placeholder" else "".join(unseen).partition(":")[0]
    is_named = len(unseen) <= 1 and name.isidentifier() and not _MADE_UP_NAME.fullmatch(name)
    return name if is_named else None


def _input(name: str | None, kind: str | None) -> str:
    if kind == "target":
        return "the target y"
    if kind == "sample_weight":
        return "the sample weight"
    if name is None:
        return "a batch"
    return "the model's input" if _MADE_UP_NAME.fullmatch(name) else f"the input {name}"


def _moment(origin: Any) -> Moment:
    return Moment(origin.phase, origin.epoch, origin.batch, origin.step)


def _code(*places: list[str | None]) -> Code:
    """The first of these that has a file."""
    file, line, code = next((each for each in places if each[0]), (None, None, None))
    return Code(file, int(line) if line else None, code)
