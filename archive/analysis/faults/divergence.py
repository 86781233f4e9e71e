"""Tells values that grew until they overflowed from an op that failed all at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import isfinite
from statistics import median

from archive.analysis.faults.bad_data import input_in_words
from archive.analysis.faults.bad_ops import is_overflow
from archive.analysis.faults.finding import Code, Finding, Kind, Moment, at
from archive.analysis.faults.run_rows import RunRows
from archive.analysis.faults.stored import Fault
from archive.analysis.faults.trainings import Observation, Training
from archive.text import number

# Healthy losses spike too, but not to this many times what an untrained model had.
_GROWTH = 100
# Without an overflow to bear it out, the loss must end this many times as high, and above this.
_SURE_GROWTH = 10_000
_WEIGHT_GROWTH = 1000
_LARGE_INPUT = 100
_LAST_SHOWN = 4

_INPUTS = """
    SELECT o.output_id, a.name, a.kind FROM step_arguments AS a
    JOIN ops USING (run_id, graph_id, op_name) JOIN outputs AS o USING (run_id, op_id, slot)
    WHERE run_id = %(run)s AND graph_id = ANY(%(graphs)s) AND a.kind IN ('input', 'target')
"""
_LARGEST = """
    SELECT output_id, step, greatest(maximum, -minimum) AS size FROM tensors
    WHERE run_id = %(run)s AND output_id = ANY(%(outputs)s) AND step <= %(step)s
        AND maximum IS NOT NULL
    ORDER BY size DESC, step LIMIT 1
"""

LOWER_THE_RATE = (
    "Lower the learning rate, ten times for a start, or clip the gradients with clipnorm=1.0."
    " Check that inputs and targets are scaled to about 1."
)


def before_overflow(fault: Fault, training: Training) -> Finding | None:
    """The finding, if the observed steps before the fault show growth."""
    seen = list(training.observations.values())
    if training is fault.training and fault.origin.step is not None:
        seen = [each for each in seen if each.step <= fault.origin.step]
        # An outlier in the fault's own batch raises the loss too.
        before = [each.loss for each in seen if each.step < fault.origin.step]
    else:
        seen = [each for each in seen if each.wall_time < (fault.origin.wall_time or 0)]
        before = [each.loss for each in seen]
    losses = [loss for loss in before if loss is not None and isfinite(loss)]
    if has_grown(losses):
        how = "the loss grew until a value overflowed"
    elif _have_weights_grown(seen):
        how = "the weights grew until a value overflowed"
    elif is_overflow(fault) and _is_overshooting(losses, seen[-2:-1]):
        how = "the loss rose, and then one update made a value overflow"
    else:
        return None
    return _diverged(fault.rows, training, seen, how, fault.moment)


def without_overflow(rows: RunRows, training: Training) -> Finding | None:
    """The finding, if a training diverged and ended before any value overflowed."""
    losses, seen = training.losses, list(training.observations.values())
    if not training.is_training or not has_exploded(losses, losses):
        return None
    first = next(each for each in seen if each.loss and has_grown([*losses[:3], each.loss]))
    how = f"the loss grew from {losses[0]:.3g} to {losses[-1]:.3g}"
    return _diverged(rows, training, seen, how, first.moment)


def in_dump(fault: Fault, logged_losses: str | None) -> Finding | None:
    """The finding for a dump without replays, if its values or a logged loss show growth."""
    sizes = defaultdict(list)
    for each in fault.tensors():
        if each.position and each.maximum is not None:
            sizes[each.position].append(max(each.maximum, -each.minimum))
    grown = next(filter(_keeps_growing, sizes.values()), None)
    if not logged_losses and not grown:
        return None
    return Finding(
        kind=Kind.DIVERGED,
        summary="Training diverged: values grew until one overflowed.",
        losses=logged_losses,
        evidence=[f"An input of {fault.origin.op_name} went {loss_trail(grown)}."] if grown else [],
        advice=LOWER_THE_RATE,
        **at(fault.moment, Code()),
    )


def _diverged(
    rows: RunRows, training: Training, seen: list[Observation], how: str, moment: Moment
) -> Finding:
    layer, update = next(_largest_updates(seen), (None, None))
    return Finding(
        kind=Kind.DIVERGED,
        summary=f"Training diverged: {how}.",
        function=training.function,
        layer=layer,
        losses=loss_trail([each.loss for each in seen if each.loss is not None]),
        evidence=[*filter(None, [update]), *_large_inputs(rows, training, seen[-1].step)],
        learning_rate=next((each.learning_rate for each in seen[::-1] if each.learning_rate), None),
        advice=LOWER_THE_RATE,
        **at(moment, training.optimizer if training.optimizer.file else training.built_at(layer)),
    )


def _large_inputs(rows: RunRows, training: Training, up_to_step: int) -> Iterator[str]:
    graphs = [each.graph_id for each in training.graphs]
    inputs = {each.output_id: each for each in rows(_INPUTS, graphs=graphs)}
    for output_id, step, size in rows(_LARGEST, outputs=list(inputs), step=up_to_step):
        if size >= _LARGE_INPUT:
            subject = input_in_words(inputs[output_id].name, inputs[output_id].kind)
            yield f"In step {step}, {subject} reaches {number(size, 3)}."


def has_grown(losses: Sequence[float]) -> bool:
    """Whether finite losses end far beyond where they began."""
    return len(losses) > 1 and abs(losses[-1]) > _GROWTH * max(_start(losses), 0.01)


def has_exploded(first: Sequence[float], last: Sequence[float]) -> bool:
    """Whether the last two of these finite losses are beyond all doubt."""
    return len(last) > 2 and min(last[-2:]) > _SURE_GROWTH * max(_start(first), 1)


def _start(losses: Sequence[float]) -> float:
    """The level of the first losses. The first may be low by chance, and the third lost."""
    first = abs(losses[0])
    return max(first, min(median(map(abs, losses[:3])), 10 * first))


def _keeps_growing(sizes: Sequence[float]) -> bool:
    """Whether a tensor's largest element grew on each of several steps, and by far in all."""
    is_rising = len(sizes) > 2 and all(a < b for a, b in pairwise(sizes[-3:]))
    return is_rising and sizes[-1] > _SURE_GROWTH * max(sizes[0], 1)


def _have_weights_grown(observations: Sequence[Observation]) -> bool:
    """Whether all the weights together are far larger than at first, or than three steps ago."""
    norms = [
        sum(r.weight_norm for r in each.readings.values() if r.weight_norm)
        for each in observations
        if each.readings
    ]
    norms = [norm for norm in norms if norm and isfinite(norm)]
    return bool(norms) and norms[-1] > min(_WEIGHT_GROWTH * norms[0], _GROWTH * norms[-4:][0])


def _is_overshooting(losses: Sequence[float], last: Sequence[Observation]) -> bool:
    """Whether the loss had doubled, and the last update was larger than a layer's weights."""
    return len(losses) > 1 and losses[-1] > 2 * abs(losses[0]) and any(_largest_updates(last))


def _largest_updates(observations: Sequence[Observation]) -> Iterator[tuple[str, str]]:
    """Yields the first layer that one update changed by more than its size, with a sentence."""
    for each in observations:
        sizes = {name: r.relative_update or 0 for name, r in each.readings.items()}
        if large := {name: size for name, size in sizes.items() if isfinite(size) and size >= 1}:
            layer = max(large, key=large.__getitem__)
            times = f"{number(large[layer], 2)} times the size of its weights"
            yield layer, f"In step {each.step}, the update to {layer} was {times}."
            return


def loss_trail(losses: Sequence[float]) -> str | None:
    """Writes the first loss and the last few: 108 > ... > 6e+05 > 9e+18 > inf"""
    shown = [f"{loss:.3g}".replace("nan", "NaN") for loss in losses]
    if len(shown) > _LAST_SHOWN + 3:
        shown[1:-_LAST_SHOWN] = ["..."]
    return " > ".join(shown) if len(shown) > 1 else None
