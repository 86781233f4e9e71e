"""Finds the steps of an eager loop, which nothing marks, from the ops that it repeats."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from archive.formats.captures.input_pipeline import NEXT_ELEMENT
from archive.formats.captures.planes import Events
from archive.formats.captures.spans import Span, rows_by_group
from archive.formats.tfrecord.payloads import Ints

_FEWEST_REPEATS = 3
# Where each op runs several times in a step, a few in a row are still unique.
_PATTERN_LENGTHS = (1, 4, 16)
_CANDIDATES_PER_COUNT = 3
# The share of all ops that must lie in identical steps.
_LEAST_COVERAGE = 0.3
_NEARLY = 0.85
_UPDATE_EVENT = re.compile(r": (?:Assign(?:Add|Sub)VariableOp|Resource(?:Sparse)?Apply)")
_NEXT_ELEMENT_EVENT = re.compile(rf".*: {NEXT_ELEMENT.pattern}")


@dataclass(frozen=True)
class _Loop:
    """Cuts in the sequence of ops, and the stretch between cuts that is most often the same."""

    cuts: Ints
    length: int
    digest: int
    repeats: int

    @property
    def covered(self) -> int:
        return self.length * (self.repeats + 1)  # No cut ends the last stretch.


def find_iterations(events: Events) -> list[Span]:
    """Takes one thread's ops and calls, in order. Gives nothing if they do not repeat."""
    # Sums of random numbers make a digest of any stretch from two look-ups.
    codes = np.random.default_rng(0).integers(1 << 62, size=len(events.plane.names))[events.name_id]
    sums = np.append(0, codes.cumsum())
    reads = np.flatnonzero(
        np.isin(events.position, events.named(_NEXT_ELEMENT_EVENT.match).position)
    )
    if (loop := _loop_at(reads, sums)) and loop.covered >= _LEAST_COVERAGE * len(events):
        cuts = loop.cuts
    elif loop := _likeliest_loop(sums, is_training=len(events.named(_UPDATE_EVENT.search)) > 0):
        cuts = np.maximum(loop.cuts - _ops_before_cut(loop, events), 0)
    else:
        return []
    iterations = []
    for first, end in pairwise([*cuts.tolist(), len(events)]):
        # What follows the usual ops, such as an epoch's end, lies between the steps.
        usual_end = min(first + loop.length, end)
        if end == len(events) or np.sum(codes[first:usual_end]) == loop.digest:
            end = usual_end
        if 10 * (end - first) > loop.length and (end - first > 1 or loop.length == 1):
            iterations.append(Span(int(events.start[first]), int(events.end[end - 1])))
    return iterations


def _loop_at(cuts: Ints, sums: Ints) -> _Loop | None:
    if len(cuts) < _FEWEST_REPEATS:
        return None
    digests, firsts, counts = np.unique(np.diff(sums[cuts]), return_index=True, return_counts=True)
    lengths = np.diff(cuts)[firsts]
    best = (lengths * counts * (counts > 1)).argmax()
    if counts[best] < _FEWEST_REPEATS - 1:
        return None
    return _Loop(cuts, int(lengths[best]), int(digests[best]), int(counts[best]))


def _likeliest_loop(sums: Ints, *, is_training: bool) -> _Loop | None:
    """Tries cutting at each op, or short run of ops, that recurs."""
    loops: list[_Loop] = []
    for length in _PATTERN_LENGTHS:
        _, patterns, counts = np.unique(
            sums[length:] - sums[:-length], return_inverse=True, return_counts=True
        )
        places = rows_by_group(patterns, len(counts))
        for count in np.unique(counts).tolist():
            tried = np.flatnonzero(counts == count)[:_CANDIDATES_PER_COUNT].tolist()
            loops += filter(None, (_loop_at(places[pattern], sums) for pattern in tried))
    loops = [loop for loop in loops if loop.covered >= _LEAST_COVERAGE * len(sums)]
    best = max(loops, key=lambda loop: (loop.covered, -len(loop.cuts)), default=None)
    if best is None or not is_training:
        return best
    # A loop inside that covers nearly as much is the steps of an epoch, not the layers of a step.
    inner = [
        x for x in loops if x.repeats > 2 * best.repeats and x.covered > _NEARLY * best.covered
    ]
    return max(inner, key=lambda loop: loop.covered, default=best)


def _ops_before_cut(loop: _Loop, events: Events) -> int:
    """A cut can fall anywhere in a step. The step begins after a long pause, if it has one.

    Otherwise, it ends with the op after which the loop was last left.
    """
    usual = loop.cuts[1:][np.diff(loop.cuts) == loop.length]
    before = usual[:, None] - np.arange(loop.length)
    pauses = np.median(events.start[before] - events.end[before - 1], axis=0)
    if 4 * pauses.max() > np.median(events.start[usual] - events.start[usual - loop.length]):
        return int(pauses.argmax())
    last = events.name_id[usual[-1] :][: loop.length]
    differs = last != events.name_id[usual[-1] - loop.length :][: len(last)]
    return -int(np.append(differs, True).argmax()) % loop.length
