"""Finds trainings that loss scaling has brought to a halt."""

from dataclasses import replace
from typing import NamedTuple

from archive.analysis.faults.finding import Code, Finding, Kind, at
from archive.analysis.faults.stored import Fault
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


def stalled(training: Training) -> Finding | None:
    if (stall := find_stall(training)) is None:
        return None
    summary = (
        f"Loss scaling skipped {stall.skipped:,} of {training.steps:,} updates,"
        f" from step {stall.first} to {stall.last}."
    )
    if stall.skipped == training.steps:
        summary = f"Loss scaling skipped all {stall.skipped:,} updates, so no weight ever changed."
    observed = (each for each in training.observations.values() if each.step <= stall.last)
    scales = [each.loss_scale for each in observed if each.loss_scale]
    return Finding(
        kind=Kind.SKIPPED_UPDATES,
        summary=summary,
        function=training.function,
        evidence=[f"The loss scale went from {scales[0]:g} to {scales[-1]:g}."] if scales else [],
        advice="Train in float32 once, to see whether the gradient is finite there.",
        **at(training.moment(stall.first), training.optimizer),
    )


def skipped_by(fault: Fault, op: Finding) -> Finding:
    """The finding of a stall, with that of the op whose gradient is never finite as its cause."""
    found = (stalled(fault.training) if fault.training else None) or Finding(
        kind=Kind.SKIPPED_UPDATES,
        summary=f"Loss scaling skipped every update from step {fault.origin.first_step} on.",
        **at(fault.moment, Code()),
    )
    found = replace(found, layer=op.layer, file=op.file, line=op.line, code=op.code)
    return replace(found, evidence=[op.summary, *found.evidence], advice=op.advice or found.advice)
