"""Finds why a replayed training did not learn, though it gave no NaN.

A state counts only if it lasts to the end, since trainings pass through all of them and recover.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from math import isfinite
from statistics import median
from typing import Any

from archive.analysis.faults.finding import Finding, Kind, Moment, at
from archive.analysis.faults.trainings import Observation, Reading, Training
from archive.analysis.learning import advice
from archive.text import number

# In how many observed steps in a row a state must be seen.
FEWEST_OBSERVATIONS = 3
# Shares of a layer's units. All is always wrong; most is wrong if the loss stays up; and
# half is wrong only if good runs had far fewer.
_MOST, _HALF = 0.9, 0.5
# A sure output is saturated too, and then its loss is below this.
_LOW_LOSS = 0.2
# The first layer's gradient, and its update for its size, as shares of the largest layer's.
_FAINT_GRADIENT, _FAINT_UPDATE = 1e-4, 1e-2
# A schedule may end at 0, but not this share of the training early.
_IDLE_SHARE = 0.2
_LONGEST_ACCUMULATION = 64
# Weights that change by less than this share in the whole training, at this rate, have not learnt.
_LEAST_CHANGE, _TINY_RATE = 1e-4, 1e-6
_ROUNDING = 1e-3
_RECTIFIERS = ("relu", "relu6")


def warnings_of(training: Training, others: Sequence[Training]) -> Iterator[Finding]:
    """`others` are the run's other functions, which may train what this one leaves alone."""
    seen = [
        each for each in training.observations.values() if each.readings and not each.is_skipped
    ]
    units = [*_dead_units(training, seen), *_saturated(training, seen)]
    units += _lone_softmax(training, seen)
    yield from units
    yield from _untrained(training, others)
    if all(each.faint_share for each in units):  # Or they explain the rest.
        zero = list(_zero_gradient(training, seen))
        yield from zero or _no_updates(training, seen, others)
        yield from _vanishing(training, seen)


def _lasting(
    seen: Sequence[Observation], holds: Callable[[Observation], object]
) -> list[Observation]:
    """The observations from which on something holds."""
    return list(takewhile(holds, seen[::-1]))[::-1]


def _shares(
    seen: Sequence[Observation], layer: str, name: str
) -> tuple[float, Sequence[Observation]]:
    """The level at which a share of a layer's units ends, and the observations at that level."""
    own = [each for each in seen if getattr(each.readings.get(layer), name, None) is not None]
    shares = {each.step: getattr(each.readings[layer], name) for each in own}
    if len(own) < FEWEST_OBSERVATIONS:
        return 0, []
    level: float = min(shares[each.step] for each in own[-FEWEST_OBSERVATIONS:])
    floors = (1, _MOST, _HALF) if name == "dead_share" else (_MOST, _HALF)
    floor = next((each for each in floors if level >= each), 0)
    return level, _lasting(own, lambda each: shares[each.step] >= floor)


def _dead_units(training: Training, seen: Sequence[Observation]) -> Iterator[Finding]:
    for name, layer in training.layers.items():
        share, since = _shares(seen, name, "dead_share")
        if layer.activation in _RECTIFIERS and share >= _HALF:
            is_sure = share == 1 or (share >= _MOST and not training.has_learnt)
            units = "All units" if share == 1 else f"{share:.0%} of the units"
            yield Finding(
                kind=Kind.DEAD_UNITS,
                summary=f"{units} of {name} are dead {_since(since, seen)}:"
                " they give 0 for the whole batch.",
                function=training.function,
                layer=name,
                evidence=[
                    "A ReLU that gives 0 passes no gradient, so such units seldom come back."
                ],
                learning_rate=None if since[0] is seen[0] else _rate(since),
                advice=advice.DEAD_AT_BIRTH if since[0] is seen[0] else advice.DEAD,
                faint_share=None if is_sure else share,
                **at(since[0].moment, training.built_at(name)),
            )


def _saturated(training: Training, seen: Sequence[Observation]) -> Iterator[Finding]:
    for name, layer in training.layers.items():
        share, since = _shares(seen, name, "saturated_share")
        if share < _HALF:
            continue
        if layer.is_output:
            if training.has_learnt or median(training.losses[-3:] or [0]) < _LOW_LOSS:
                continue
            is_sure = share >= _MOST
        else:
            is_sure = share >= _MOST and (since[0] is seen[0] or not training.has_learnt)
        yield Finding(
            kind=Kind.SATURATED,
            summary=f"{name} is saturated {_since(since, seen)}: {share:.0%} of its outputs lie"
            f" at an end of the range of {layer.activation}.",
            function=training.function,
            layer=name,
            evidence=[f"There {layer.activation} is flat, so it passes next to no gradient."],
            learning_rate=None if since[0] is seen[0] else _rate(since),
            advice=advice.SATURATED_AT_BIRTH if since[0] is seen[0] else advice.SATURATED,
            faint_share=None if is_sure else share,
            **at(since[0].moment, training.built_at(name)),
        )


def _lone_softmax(training: Training, seen: Sequence[Observation]) -> Iterator[Finding]:
    def is_all_ones(observation: Observation, name: str) -> bool:
        largest = _figure(observation, name, "activation_max") or 0
        deviation = _figure(observation, name, "activation_deviation")
        return deviation is not None and abs(largest - 1) + deviation < _ROUNDING

    for name, layer in training.layers.items():
        if seen and layer.activation == "softmax" and all(is_all_ones(each, name) for each in seen):
            yield Finding(
                kind=Kind.SATURATED,
                summary=f"{name} always gives 1: it takes the softmax of a single unit.",
                function=training.function,
                layer=name,
                advice=advice.LONE_SOFTMAX,
                **at(seen[0].moment, training.built_at(name)),
            )


def _untrained(training: Training, others: Sequence[Training]) -> Iterator[Finding]:
    """Finds the weights that no function of the run trains, from the graphs alone."""

    def identity(of: Training, variable: Any) -> object:
        return variable.name, of.built_at(variable.layer)

    trained = {
        identity(each, variable)
        for each in (training, *others)
        for variable in each.arguments
        if variable.has_gradient or (variable.is_written and variable.has_gradient is None)
    }
    weights = {each.name: each for each in training.arguments if each.kind in ("weight", "frozen")}
    by_layer = defaultdict(list)
    for variable in weights.values():
        by_layer[variable.layer or variable.name.rpartition("/")[0] or variable.name].append(
            variable
        )
    cut_off, frozen = [], []
    for name in sorted(by_layer, key=lambda n: getattr(training.layers.get(n), "position", 1e9)):
        idle = [each for each in by_layer[name] if identity(training, each) not in trained]
        if asked := [each.name for each in idle if each.has_gradient is False]:
            cut_off.append((name, name if len(asked) == len(by_layer[name]) else asked[0]))
        elif len(idle) == len(by_layer[name]):
            frozen.append((name, idle[0].kind))
    for name, subject in cut_off:
        yield Finding(
            kind=Kind.NO_GRADIENT,
            summary=f"{subject} is trainable, but gets no gradient: it is cut off from the loss.",
            function=training.function,
            layer=name,
            advice=advice.NO_GRADIENT,
            **at(training.moment(0), training.built_at(name)),
        )
    for name, kind in frozen:
        why = (
            "is frozen: it is not trainable" if kind == "frozen" else "is left out of the training"
        )
        yield Finding(
            kind=Kind.FROZEN,
            summary=f"{name} {why}, so its weights stay as they are.",
            function=training.function,
            layer=name,
            **at(Moment("train"), training.built_at(name)),
        )


def _zero_gradient(training: Training, seen: Sequence[Observation]) -> Iterator[Finding]:
    # A model that has nothing left to learn has no gradient either.
    if len(seen) < FEWEST_OBSERVATIONS or (training.losses and not any(training.losses)):
        return
    for name in seen[-1].readings:
        if all(_figure(each, name, "gradient_norm") == 0 for each in seen):
            yield Finding(
                kind=Kind.NO_GRADIENT,
                summary=f"{name} is trainable, but its gradient is 0 in every observed step.",
                function=training.function,
                layer=name,
                advice=advice.ZERO_GRADIENT,
                **at(seen[0].moment, training.built_at(name)),
            )


def _no_updates(
    training: Training, seen: Sequence[Observation], others: Sequence[Training]
) -> Iterator[Finding]:
    if len(seen) < FEWEST_OBSERVATIONS:
        return
    own = {each.name for each in training.arguments if each.has_gradient}
    is_applied = any(v.is_written and v.name in own for v in training.arguments)
    if not is_applied and any(v.is_written and v.name in own for t in others for v in t.arguments):
        return
    idle, rate = _idle(seen, needs_gradient=is_applied), seen[-1].learning_rate
    since, tip = idle, advice.TINY_RATE
    # At another rate than 0, the optimiser may be accumulating gradients.
    fewest = FEWEST_OBSERVATIONS if rate == 0 or not is_applied else _LONGEST_ACCUMULATION
    if len(idle) > 1 and training.steps - idle[0].step >= max(_IDLE_SHARE * training.steps, fewest):
        summary = f"No weight changes {_since(idle, seen)}"
        if {"weight", "frozen"} & {each.kind for each in training.arguments} == {"frozen"}:
            summary, tip = f"{summary}: none is trainable.", advice.ALL_FROZEN
        elif not is_applied:
            summary, tip = f"{summary}: the gradients are never applied.", advice.NOT_APPLIED
        elif all(each.learning_rate == 0 for each in idle):
            summary, tip = f"{summary}: the learning rate is 0.", advice.RATE_OF_ZERO
        elif training.has_learnt:
            return  # Once the loss stops falling, a rate may be cut until nothing is left of it.
        else:
            summary = f"{summary}, though there are gradients."
    else:
        updates = (r.relative_update or 0 for each in seen for r in _trained(each).values())
        change, rates = max(updates, default=0), [each.learning_rate or 0 for each in seen]
        is_tiny = rate and max(rates) < _TINY_RATE and rates[-1] <= rates[1]
        if not is_tiny or change * training.steps >= _LEAST_CHANGE:
            return
        since = list(seen)
        summary = f"The weights hardly change: an update is at most {change:.1g} of their size."
    spent = f"That is {training.steps - since[0].step:,} of the {training.steps:,} steps."
    yield Finding(
        kind=Kind.NO_UPDATES,
        summary=summary,
        function=training.function,
        evidence=[spent] if since[0].step else [],
        learning_rate=rate or None,
        advice=tip,
        **at(since[0].moment, training.optimizer),
    )


def _idle(seen: Sequence[Observation], needs_gradient: bool) -> list[Observation]:
    """The last observations that changed no weight, and between which none changed either."""

    def norms(observation: Observation) -> list[float | None]:
        return [each.weight_norm for each in observation.readings.values()]

    def is_idle(observation: Observation) -> bool:
        readings = observation.readings.values()
        has_cause = not needs_gradient or any(each.gradient_norm for each in readings)
        is_still = not any(each.update_norm for each in readings)
        return has_cause and is_still and norms(observation) == norms(seen[-1])

    return _lasting(seen, is_idle)


def _vanishing(training: Training, seen: Sequence[Observation]) -> Iterator[Finding]:
    def is_faint(observation: Observation, name: str) -> bool:
        readings = _trained(observation)
        if name not in readings or not (own := readings[name].gradient_norm):
            return False
        gradient = max(each.gradient_norm or 0 for each in readings.values())
        update = max(each.relative_update or 0 for each in readings.values())
        is_left = (readings[name].relative_update or 0) <= _FAINT_UPDATE * update
        return isfinite(gradient) and own <= _FAINT_GRADIENT * gradient and is_left

    last = _trained(seen[-1]) if seen else {}
    names = [name for name in last if name in training.layers]
    # A layer that has learnt its part may come to rest, so this must hold from the start.
    faint = list(takewhile(lambda name: all(is_faint(each, name) for each in seen[1:]), names))
    if not faint or len(seen) <= FEWEST_OBSERVATIONS:
        return
    top = max(last, key=lambda name: last[name].gradient_norm or 0)
    norms = (number(last[name].gradient_norm, 2) for name in (top, faint[0]))
    others = (
        f"{faint[0]} to {faint[-1]} hardly learn" if len(faint) > 1 else f"{faint[0]} hardly learns"
    )
    yield Finding(
        kind=Kind.VANISHING_GRADIENTS,
        summary="Gradients vanish: their norm falls from {} at {top} to {} at {first}.".format(
            *norms, top=top, first=faint[0]
        ),
        function=training.function,
        layer=faint[0],
        evidence=[f"So {others}, in every observed step."],
        advice=advice.VANISHING,
        **at(seen[0].moment, training.built_at(faint[0])),
    )


def _trained(observation: Observation) -> dict[str, Reading]:
    return {n: each for n, each in observation.readings.items() if each.gradient_norm is not None}


def _figure(observation: Observation, layer: str, name: str) -> float | None:
    return getattr(observation.readings.get(layer), name, None)


def _rate(observations: Sequence[Observation]) -> float | None:
    return observations[0].learning_rate


def _since(since: Sequence[Observation], seen: Sequence[Observation]) -> str:
    """Says when a state began. Later steps are observed only now and then."""
    first = since[0].step
    if since[0] is seen[0]:
        return "from the start"
    is_exact = any(each.step == first - 1 for each in seen)
    return f"from step {first} on" if is_exact else f"from step {first} on, or sooner"
