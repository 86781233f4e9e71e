"""Finds trainings that loss scaling has brought to a halt."""

from typing import NamedTuple

from archive.analysis.faults.trainings import Training

# While it finds its scale, loss scaling halves it on each of a few steps. Then it gets on.
FEWEST_SKIPS = 8
LONGEST_SEARCH = 24


class Stall(NamedTuple):
    """Skipped updates, from `first` to `last`."""

    first: int
    last: int
    skipped: int


def find_stall(training: Training) -> Stall | None:
    """Finds a stretch of skips that no search for the scale explains, or else too many in all."""
    skipped = sorted({step for each in training.watched for step in each.skipped_steps or ()})
    start = 0
    for index, step in enumerate(skipped):
        if index + 1 == len(skipped) or skipped[index + 1] != step + 1:
            length = index + 1 - start
            if length >= (FEWEST_SKIPS if length == training.steps else LONGEST_SEARCH):
                return Stall(skipped[start], step, length)
            start = index + 1
    if len(skipped) >= max(2 * LONGEST_SEARCH, training.steps / 2):
        return Stall(skipped[0], skipped[-1], len(skipped))
    return None
