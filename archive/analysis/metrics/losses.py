"""Picks the series that stand for a run, by the names that trainings usually give theirs."""

import re
from collections.abc import Sequence

_VALIDATION = {"val", "valid", "validation", "eval", "evaluation", "dev"}
_TEST = {"test", "testing"}
# A series of single batches is noisier than one of epochs, or repeats it.
_PER_BATCH = {"batch", "step", "iter", "iteration", "iterations", "vs"}
# Words that say when or where a loss was measured, and not which loss it is.
_NEUTRAL = {
    *("loss", "losses", "total", "mean", "avg", "average", "epoch", "per", "train", "training"),
    *("metrics", "summaries", *_VALIDATION, *_TEST, *_PER_BATCH),
}


def main_loss(labels: Sequence[str]) -> int | None:
    """Finds the position of the whole loss, on validation data if there is such a series.

    A loss with a name of its own, such as mse_loss, counts only if the run has no other.
    """
    words = list(map(_words, labels))
    losses = {i: set(each) - _NEUTRAL for i, each in enumerate(words) if _is_loss(each)}
    candidates = [i for i, own_name in losses.items() if not own_name]
    if not candidates and len({frozenset(own_name) for own_name in losses.values()}) == 1:
        candidates = list(losses)

    def rank(position: int) -> tuple[bool, bool, bool, bool, str]:
        said = set(words[position])
        return (
            said.isdisjoint(_VALIDATION),
            said.isdisjoint(_TEST),
            not said.isdisjoint(_PER_BATCH),
            "average" in said,  # Estimator logs it beside its loss.
            labels[position],
        )

    return min(candidates, key=rank, default=None)


def training_curve(labels: Sequence[str]) -> int | None:
    """Finds the position of the series that best shows how far training has come."""
    ranks = [
        ("epoch" not in words, not _is_loss(words), not _PER_BATCH.isdisjoint(words), label, at)
        for at, (label, words) in enumerate(zip(labels, map(_words, labels), strict=True))
        if (_VALIDATION | _TEST).isdisjoint(words)
    ]
    return min(ranks)[-1] if ranks else None


def _words(label: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", label)]


def _is_loss(words: list[str]) -> bool:
    """Tells `mse_loss` and `Loss/train` from `loss_scale`."""
    return "loss" in words and _NEUTRAL.issuperset(words[words.index("loss") :])
