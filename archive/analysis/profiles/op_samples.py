"""Which of a run's profiles count as samples, and each op's statistics over them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from archive.analysis.profiles.timed import Profile, Role, step_times, timed_profiles
from archive.db.copy import Row, update_rows
from archive.db.database import Connection
from archive.db.tables.profiles import profiles
from archive.formats.tfrecord.payloads import Ints

# The median of this many steps is within about 1% at 10% noise, and the cost stops growing.
_MOST_STEPS = 128
# Steps that share this much of their ops are of one kind, though they took different branches.
_ALIKE = 0.75
_PROFILES_PER_QUERY = 16
_PARTS = ("host", "kernel", "copy")
_LEVELS = np.array([0.25, 0.75, *np.linspace(0, 1, 11)])

_PACKED_NODES = """
    SELECT op_id, device_id, count(*),
        string_agg(int8send(node_id) || int8send(array_position(%(parts)s::text[], kind) - 1), '')
    FROM timed_nodes
    WHERE run_id = %(run)s AND op_id IS NOT NULL AND kind = ANY(%(parts)s)
    GROUP BY op_id, device_id
    ORDER BY op_id, device_id
"""
_PACKED_ALLOCATIONS = """
    SELECT string_agg(int8send(footprint_id) || int8send(allocated_bytes), '' ORDER BY footprint_id)
    FROM footprints
    WHERE run_id = %s AND allocated_bytes > 0
"""
_PACKED_ROWS = """
    SELECT profile_id, string_agg(
        int8send(node_id) || int8send(coalesce(footprint_id, 0))
            || int8send(coalesce(_own_ns(duration_ns, nested_ns), -1)), ''
    )
    FROM node_stats
    WHERE run_id = %s AND profile_id = ANY(%s)
    GROUP BY profile_id
"""


@dataclass(frozen=True, slots=True)
class Quantiles:
    samples: int
    median: float
    p25: float
    p75: float
    deciles: list[float]


def quantiles(matrix: NDArray[np.float64]) -> list[Quantiles]:
    """Computes each row's quantiles, without its NaNs. NumPy's nanquantile loops over rows."""
    counts = np.count_nonzero(~np.isnan(matrix), axis=1)
    ordered = np.sort(matrix, axis=1)
    places = np.maximum(counts - 1, 0)[:, None] * _LEVELS
    low = np.take_along_axis(ordered, np.floor(places).astype(np.intp), axis=1)
    high = np.take_along_axis(ordered, np.ceil(places).astype(np.intp), axis=1)
    found = (low + (high - low) * (places % 1)).tolist()
    return [
        Quantiles(count, deciles[5], p25, p75, deciles)
        for count, (p25, p75, *deciles) in zip(counts.tolist(), found, strict=True)
    ]


class _Nodes:
    """The run's timed nodes, each assigned to a placement: an op on a device."""

    def __init__(self, connection: Connection, run_id: int) -> None:
        self._connection, self._run_id = connection, run_id
        params = {"run": run_id, "parts": list(_PARTS)}
        rows = connection.execute(_PACKED_NODES, params, binary=True).fetchall()
        self.placements = [(op_id, device_id) for op_id, device_id, _, _ in rows]
        placements = np.repeat(np.arange(len(rows)), [count for _, _, count, _ in rows])
        nodes = np.frombuffer(b"".join(packed for *_, packed in rows), ">i8").reshape(-1, 2)
        by_id = np.argsort(nodes[:, 0])
        self._placement = placements[by_id]
        self._ids, self._part = nodes[by_id].T.astype(np.int64, order="C")
        [(packed,)] = connection.execute(_PACKED_ALLOCATIONS, [run_id], binary=True)
        allocations = np.frombuffer(packed or bytes(16), ">i8").reshape(-1, 2)
        self._size_ids, self._bytes = allocations.T.astype(np.int64, order="C")

    def measure(self, steps: Sequence[Profile]) -> Iterator[NDArray[np.float64]]:
        """Yields each step's rows of host, kernel and copy time and of bytes; NaN if unmeasured."""
        for start in range(0, len(steps), _PROFILES_PER_QUERY):
            chunk = steps[start : start + _PROFILES_PER_QUERY]
            params = [self._run_id, [step.profile_id for step in chunk]]
            found = self._connection.execute(_PACKED_ROWS, params, binary=True, prepare=False)
            packed: dict[int, bytes] = dict(found.fetchall())
            for step in chunk:
                yield self._add_up(packed.get(step.profile_id, b""), step)

    def _add_up(self, packed: bytes, step: Profile) -> NDArray[np.float64]:
        width = len(self.placements)
        totals = np.full((len(_PARTS) + 1, width), np.nan)
        if not width:
            return totals
        ids, size_ids, nanos = np.frombuffer(packed, ">i8").astype(np.int64).reshape(-1, 3).T
        nodes, is_known = _find(ids, self._ids)
        counted = is_known & (nanos >= 0)
        nodes, nanos = nodes[counted], nanos[counted]
        cells = self._part[nodes] * width + self._placement[nodes]
        ran = np.bincount(cells, minlength=len(_PARTS) * width).reshape(-1, width) > 0
        times = np.bincount(cells, nanos, ran.size).reshape(ran.shape) / 1000
        totals[:-1][ran] = times[ran]
        if step.allocated_bytes is not None:
            places, allocates = _find(size_ids[counted], self._size_ids)
            on_host = self._part[nodes] == _PARTS.index("host")
            sizes = self._bytes[places] * (allocates & on_host)
            allocated = np.bincount(self._placement[nodes], sizes, width)
            totals[-1] = np.where(ran.any(axis=0), allocated, np.nan)
        return totals


def _find(ids: Ints, ordered: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """Gives each id's index in `ordered`, and whether the id is there."""
    places = np.minimum(np.searchsorted(ordered, ids), len(ordered) - 1)
    return places, ordered[places] == ids


def classify_steps(connection: Connection, run_id: int) -> tuple[list[Profile], list[Profile]]:
    """Stores each step's role, and gives the typical steps and the others, without warm-up.

    The typical steps are the training steps, or else those of the kind that took the most time.
    Training and evaluation steps run different ops, and a median over both would be of neither.
    """
    steps = [each for each in timed_profiles(connection, run_id) if each.step is not None]
    if not steps:
        return [], []
    kinds = sorted(_kinds(connection, run_id, steps), key=_weight, reverse=True)
    main, *others = (_without_warm_up(kind) for kind in kinds)
    roles = dict.fromkeys(steps, Role.WARM_UP) | dict.fromkeys(main, Role.TYPICAL)
    roles |= {step: Role.OTHER for kind in others for step in kind}
    rows = [(step.profile_id, role.value) for step, role in roles.items()]
    update_rows(connection, profiles, run_id, ["profile_id"], ["role"], rows)
    # Taking turns keeps a rare kind of step from being crowded out.
    in_turn = (step for turn in zip_longest(*others) for step in turn if step)
    return main, [step for step in in_turn if step.is_capture == main[0].is_capture]


def _kinds(connection: Connection, run_id: int, steps: Sequence[Profile]) -> list[list[Profile]]:
    """Groups the steps of one tracer and phase that ran much the same ops."""
    examples = {(_setting(step), step.op_set_id): step for step in steps}
    if len(examples) == 1:
        return [list(steps)]
    leaders: list[tuple[object, NDArray[np.bool_]]] = []
    kind_of = {}
    measured = _Nodes(connection, run_id).measure(list(examples.values()))
    for (setting, op_set_id), totals in zip(examples, measured, strict=True):
        ops = np.asarray(~np.isnan(totals).all(axis=0))
        alike = (
            number
            for number, (their_setting, theirs) in enumerate(leaders)
            if their_setting == setting
            and np.count_nonzero(ops & theirs) >= _ALIKE * np.count_nonzero(ops | theirs)
        )
        kind_of[setting, op_set_id] = kind = next(alike, len(leaders))
        if kind == len(leaders):
            leaders.append((setting, ops))
    kinds: defaultdict[int, list[Profile]] = defaultdict(list)
    for step in steps:
        kinds[kind_of[_setting(step), step.op_set_id]].append(step)
    return list(kinds.values())


def _setting(step: Profile) -> tuple[bool, str | None]:
    return step.is_capture, step.phase


def _weight(kind: Sequence[Profile]) -> tuple[bool, float, float]:
    """Ranks training first, then kinds by time. One that ran once, such as set-up, is last."""
    typical = float(np.median(step_times(_without_warm_up(kind)) or [0]))
    return kind[0].phase == "train", (len(kind) - 1) * typical, typical


def _without_warm_up(kind: Sequence[Profile]) -> list[Profile]:
    """Leaves out each host's first step, unless there is nothing else."""
    firsts = {step.host: step for step in reversed(kind)}
    return [step for step in kind if step is not firsts[step.host]] or list(kind)


def op_rollup_rows(
    connection: Connection, run_id: int, main: Sequence[Profile], others: Sequence[Profile]
) -> list[Row]:
    """Makes the rows of `op_rollups`, from the main steps, or the others for ops only they run."""
    nodes = _Nodes(connection, run_id)
    spaced = np.linspace(0, len(main) - 1, min(len(main), _MOST_STEPS)).round().astype(int)
    rows: dict[tuple[int, int], Row] = {}
    typical = [main[index] for index in spaced]
    for steps in (others[:_MOST_STEPS], typical):
        if steps and nodes.placements:
            rows |= _statistics(nodes, steps, are_typical=steps is typical)
    return [(run_id, *placement, *row) for placement, row in rows.items()]


def _statistics(
    nodes: _Nodes, steps: Sequence[Profile], *, are_typical: bool
) -> dict[tuple[int, int], Row]:
    totals = np.empty((len(_PARTS) + 1, len(nodes.placements), len(steps)))
    for index, measured in enumerate(nodes.measure(steps)):
        totals[:, :, index] = measured
    times = np.add.reduce(totals[:-1], where=(is_measured := ~np.isnan(totals[:-1])))
    times[~is_measured.any(axis=0)] = np.nan
    rows: dict[tuple[int, int], Row] = {}
    for placement, time, *parts, memory in zip(
        nodes.placements, quantiles(times), *map(quantiles, totals), strict=True
    ):
        if time.samples:
            medians = [part.median if part.samples else None for part in parts]
            # Whether an op can reuse its input's buffer is partly chance, so 0 is no figure.
            is_known = memory.samples and (memory.median or not steps[0].is_capture)
            allocated = (memory.median, memory.p25, memory.p75) if is_known else (None,) * 3
            spread = (time.p25, time.p75, time.deciles)
            frequency = time.samples / len(steps) if are_typical else 0.0
            rows[placement] = (time.samples, time.median, *spread, *medians, *allocated, frequency)
    return rows
