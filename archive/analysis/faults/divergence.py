"""Tells values that grew until they overflowed from an op that failed all at once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import isfinite
from statistics import median

from archive.analysis.faults.trainings import Observation
from archive.text import number

# Healthy losses spike too, but not to this many times what an untrained model had.
_GROWTH = 100
# Without an overflow to bear it out, the loss must end this many times as high, and above this.
_SURE_GROWTH = 10_000
_WEIGHT_GROWTH = 1000
_LAST_SHOWN = 4

LOWER_THE_RATE = (
    "Lower the learning rate, ten times for a start, or clip the gradients with clipnorm=1.0."
    " Check that inputs and targets are scaled to about 1."
)


def has_grown(losses: Sequence[float]) -> bool:
    """Whether finite losses end far beyond where they began."""
    return len(losses) > 1 and abs(losses[-1]) > _GROWTH * max(_start(losses), 0.01)


def has_exploded(first: Sequence[float], last: float) -> bool:
    return isfinite(last) and last > _SURE_GROWTH * max(_start([*first, last]), 1)


def _start(losses: Sequence[float]) -> float:
    """The level of the first losses. One batch may be easy by chance, and the third already lost."""
    first = abs(losses[0])
    return max(first, min(median(map(abs, losses[:3])), 10 * first))


def keeps_growing(sizes: Sequence[float]) -> bool:
    """Whether a tensor's largest element grew on each of several steps, and by far in all."""
    is_rising = len(sizes) > 2 and all(a < b for a, b in pairwise(sizes[-3:]))
    return is_rising and sizes[-1] > _SURE_GROWTH * max(sizes[0], 1)


def have_weights_grown(observations: Sequence[Observation]) -> bool:
    """Whether all the weights together are far larger than at first, or than three steps ago."""
    norms = [
        sum(r.weight_norm for r in each.readings.values() if r.weight_norm)
        for each in observations
        if each.readings
    ]
    norms = [norm for norm in norms if norm and isfinite(norm)]
    return bool(norms) and norms[-1] > min(_WEIGHT_GROWTH * norms[0], _GROWTH * norms[-4:][0])


def largest_updates(observations: Sequence[Observation]) -> Iterator[tuple[str, str]]:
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
