"""Finds the training loop in a sequence of eager ops, so that they can be given steps.

A step is one round of weight updates; failing that, one call of the most called function; failing
that, one turn of the outermost loop. Ops outside the loop get no step.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

# The loop is learnt from this many executions, and then holds for the rest of the file.
HEAD_EXECUTIONS = 20_000

_CALLS = ("__inference_", "__forward_", "__backward_")
_WEIGHT_UPDATES = (
    *("AssignSubVariableOp", "ResourceScatterSub"),
    *("ResourceApply", "ResourceSparseApply"),
)


@dataclass(frozen=True, slots=True)
class Executed:
    """One eager op or call, as far as finding the loop needs it."""

    # For a call, the id of its function, whichever trace ran.
    op_id: int
    op_type: str
    first_input: int | None


@dataclass(frozen=True, slots=True)
class Loop:
    """A training loop. A step begins at every `period`-th execution of the op `opener`."""

    opener: int
    period: int
    members: frozenset[int]

    def step(self, op_id: int, openers_so_far: int) -> int | None:
        if openers_so_far and op_id in self.members:
            return (openers_so_far - 1) // self.period
        return None


def is_call(op_type: str) -> bool:
    return op_type.startswith(_CALLS)


def find_loop(head: Sequence[Executed]) -> Loop | None:
    """Finds the loop in a file's first executions, if they have one."""
    marks = _weight_updates(head) or _busiest_calls(head) or _outermost_turns(head)
    if not marks:
        return None
    op_ids = [each.op_id for each in head]
    turns = [Counter(op_ids[start + 1 : stop + 1]) for start, stop in pairwise(marks)]
    lead_in = Counter(op_ids[: marks[0] + 1])
    # The first op to run equally often in every turn opens the step.
    earlier: set[int] = set()
    for op_id, count in lead_in.items():
        period = turns[0][op_id]
        if count <= period and all(turn[op_id] == period for turn in turns):
            members = frozenset(op_ids[op_ids.index(op_id) : marks[-1] + 1]) - earlier
            return Loop(op_id, period, members)
        earlier.add(op_id)
    return None


def _positions(keys: Iterable[Hashable | None]) -> list[list[int]]:
    """Lists where each key occurs, in order of first appearance."""
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        if key is not None:
            positions[key].append(position)
    return list(positions.values())


def _most_frequent(candidates: list[list[int]]) -> list[int]:
    most = max(candidates, key=len, default=[])
    return most if len(most) > 1 else []


def _weight_updates(head: Sequence[Executed]) -> list[int]:
    # One line often updates every variable in turn; the handle tells them apart.
    updates = (each if each.op_type.startswith(_WEIGHT_UPDATES) else None for each in head)
    return _most_frequent(_positions(updates))


def _busiest_calls(head: Sequence[Executed]) -> list[int]:
    return _most_frequent(_positions(e.op_id if is_call(e.op_type) else None for e in head))


def _outermost_turns(head: Sequence[Executed]) -> list[int]:
    lasting = [
        positions
        for positions in _positions(each.op_id for each in head)
        if len(positions) > 2 and positions[-1] - positions[0] >= len(head) / 2
    ]
    # The count that most ops share: logging every tenth turn must not set the pace.
    counts = Counter(map(len, lasting))
    common = [count for count, ops in counts.items() if ops * 4 >= len(lasting)]
    return next((each for each in lasting if len(each) == min(common, default=0)), [])
