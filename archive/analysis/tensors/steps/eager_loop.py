"""Finds the training loop in a sequence of eager ops, so that they can be given steps.

A step is one round of weight updates; failing that, one call of the most called function; failing
that, one turn of the outermost loop. Ops outside the loop get no step.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from archive.analysis.tensors.steps.rollups import UNKNOWN
from archive.formats.tfrecord.payloads import Ints

# The loop is learnt from this many executions, and then holds for the rest of the file.
HEAD_EXECUTIONS = 20_000

_CALLS = ("__inference_", "__forward_", "__backward_")
_WEIGHT_UPDATES = (
    *("AssignSubVariableOp", "ResourceScatterSub"),
    *("ResourceApply", "ResourceSparseApply"),
)


@dataclass
class Head:
    """A file's first eager ops and calls, as far as finding the loop needs them."""

    # For a call, the id of its function, whichever trace ran.
    op_ids: list[int] = field(default_factory=list)
    first_inputs: list[int | None] = field(default_factory=list)
    op_types: dict[int, str] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return len(self.op_ids) >= HEAD_EXECUTIONS

    def extend(
        self, op_ids: list[int], first_inputs: list[int | None], op_types: Mapping[int, str]
    ) -> None:
        room = HEAD_EXECUTIONS - len(self.op_ids)
        self.op_ids += op_ids[:room]
        self.first_inputs += first_inputs[:room]
        self.op_types.update(op_types)

    def places_of(self, prefixes: tuple[str, ...]) -> list[int]:
        """Where the ops are whose types begin in one of these ways."""
        wanted = [op_id for op_id, op_type in self.op_types.items() if op_type.startswith(prefixes)]
        return list(np.flatnonzero(np.isin(self.op_ids, wanted)).tolist())


@dataclass(frozen=True, slots=True)
class Loop:
    """A training loop. A step begins at every `period`-th execution of the op `opener`."""

    opener: int
    period: int
    members: frozenset[int]

    def steps(self, op_ids: Ints, openers_before: int) -> tuple[Ints, int]:
        """Gives each execution's step or UNKNOWN, and how often the opener has run after them."""
        is_opener = op_ids == self.opener
        openers = openers_before + np.cumsum(is_opener)
        is_inside = np.isin(op_ids, list(self.members)) & (openers > 0)
        steps = np.where(is_inside, (openers - 1) // self.period, UNKNOWN)
        return steps, openers_before + int(is_opener.sum())


def is_call(op_type: str) -> bool:
    return op_type.startswith(_CALLS)


def find_loop(head: Head) -> Loop | None:
    """Finds the loop in a file's first executions, if they have one."""
    marks = _weight_updates(head) or _busiest_calls(head) or _outermost_turns(head)
    if not marks:
        return None
    op_ids, column = head.op_ids, np.array(head.op_ids)
    first_turn = Counter(op_ids[marks[0] + 1 : marks[1] + 1])
    ends = np.array(marks)
    lead_in = Counter(op_ids[: marks[0] + 1])
    # The first op to run equally often in every turn opens the step.
    earlier: set[int] = set()
    for op_id, count in lead_in.items():
        period = first_turn[op_id]
        if count <= period and (np.diff(np.cumsum(column == op_id)[ends]) == period).all():
            members = frozenset(op_ids[op_ids.index(op_id) : marks[-1] + 1]) - earlier
            return Loop(op_id, period, members)
        earlier.add(op_id)
    return None


def _positions(keys: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    """Lists where each key occurs, in order of first appearance."""
    positions = defaultdict(list)
    for position, key in keys:
        positions[key].append(position)
    return list(positions.values())


def _most_frequent(candidates: list[list[int]]) -> list[int]:
    most = max(candidates, key=len, default=[])
    return most if len(most) > 1 else []


def _weight_updates(head: Head) -> list[int]:
    # One line often updates every variable in turn; the handle tells them apart.
    places = head.places_of(_WEIGHT_UPDATES)
    return _most_frequent(
        _positions((at, (head.op_ids[at], head.first_inputs[at])) for at in places)
    )


def _busiest_calls(head: Head) -> list[int]:
    return _most_frequent(_positions((at, head.op_ids[at]) for at in head.places_of(_CALLS)))


def _outermost_turns(head: Head) -> list[int]:
    lasting = [
        positions
        for positions in _positions(enumerate(head.op_ids))
        if len(positions) > 2 and positions[-1] - positions[0] >= len(head.op_ids) / 2
    ]
    # The count that most ops share: logging every tenth turn must not set the pace.
    counts = Counter(map(len, lasting))
    common = [count for count, ops in counts.items() if ops * 4 >= len(lasting)]
    return next((each for each in lasting if len(each) == min(common, default=0)), [])
