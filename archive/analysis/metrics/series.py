"""Reads a run's scalar series from their blocks, each in order of step, a stretch at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from psycopg.rows import args_row

from archive.db.database import Connection

POINT = np.dtype(
    [
        *(("step", "i8"), ("wall_time", "f8"), ("number", "f8")),
        *(("file_id", "i8"), ("block", "i4"), ("place", "u1"), ("attempt", "i4")),
    ]
)
Points = NDArray[np.void]

# Bounds the memory that a long series takes, unless its steps go back and forth.
_STRETCH_BLOCKS = 1000
# Together these bound the memory of the short series that are fetched at once.
_SHORT_POINTS = 1000
_SERIES_AT_ONCE = 250
# What array_send puts before the elements of an array, each of which has its length in front.
_ARRAY_HEADER_BYTES = 20
_SENT = {
    name: np.dtype([("length", ">i4"), ("element", POINT[name].newbyteorder(">"))])
    for name in ("step", "wall_time", "number")
}

_FILES = """
    SELECT split, file_id, min(first_wall_time), max(last_wall_time),
        array_agg(name), array_agg(name_id), array_agg(value_count)
    FROM summary_tags JOIN event_files USING (run_id, file_id)
    WHERE run_id = %s AND kind = 'scalars'
    GROUP BY split, file_id ORDER BY split, 3, 4, file_id
"""
_BLOCKS = """
    SELECT name_id, file_id, block, min_step, replaced,
        array_send(steps), array_send(wall_times), array_send(numbers)
    FROM scalar_blocks WHERE run_id = %s AND {}
    ORDER BY min_step
"""


@dataclass(slots=True)
class Series:
    split: str | None
    name: str
    name_id: int
    # By file id, how often the training had been started when that file was written.
    attempts: dict[int, int] = field(default_factory=dict)
    # How many points each of those attempts logged.
    logged_by_attempt: Counter[int] = field(default_factory=Counter)

    @property
    def logged(self) -> int:
        """How many points were logged, with those that were replaced."""
        return self.logged_by_attempt.total()

    @property
    def label(self) -> str:
        return f"{self.split}/{self.name}" if self.split else self.name


class Block(NamedTuple):
    name_id: int
    file_id: int
    block: int
    min_step: int
    replaced: int
    steps: bytes
    wall_times: bytes
    numbers: bytes


def find_series(connection: Connection, run_id: int) -> list[Series]:
    """Lists the series. A file resumes those of its folder that had ended when it began."""
    found: dict[tuple[str | None, int], Series] = {}
    for split, files in groupby(connection.execute(_FILES, [run_id]), lambda file: file[0]):
        attempt, began, ended = 0, -math.inf, -math.inf
        for _, file_id, first, last, *tags in files:
            if first >= ended and last > began:
                attempt, began = attempt + 1, first
            ended = max(ended, last)
            for name, name_id, count in zip(*tags, strict=True):
                series = found.setdefault((split, name_id), Series(split, name, name_id))
                series.logged_by_attempt[attempt] += count
                series.attempts[file_id] = attempt
    return list(found.values())


def blocks_of(
    connection: Connection, run_id: int, series: Series, numbers: Collection[int] = ()
) -> Iterator[Block]:
    """Streams a series' blocks, or those with the numbers. The connection is busy meanwhile."""
    condition = "name_id = %s AND file_id = ANY(%s::bigint[])"
    given = [run_id, series.name_id, list(series.attempts)]
    if numbers:
        condition, given = f"{condition} AND block = ANY(%s::int[])", [*given, list(numbers)]
    with connection.cursor(row_factory=args_row(Block), binary=True) as cursor:
        yield from cursor.stream(_BLOCKS.format(condition), given)


def with_blocks(
    connection: Connection, run_id: int, every: Sequence[Series]
) -> Iterator[tuple[Series, Iterable[Block]]]:
    """Pairs each series with its blocks. Those of short series are fetched many at a time."""
    query = _BLOCKS.format("name_id = ANY(%s::bigint[]) AND file_id = ANY(%s::bigint[])")
    for start in range(0, len(every), _SERIES_AT_ONCE):
        for _, grouped in groupby(every[start : start + _SERIES_AT_ONCE], lambda each: each.split):
            group = list(grouped)
            short = {each.name_id: each for each in group if each.logged <= _SHORT_POINTS}
            files = {file_id for each in short.values() for file_id in each.attempts}
            fetched = defaultdict(list)
            with connection.cursor(row_factory=args_row(Block), binary=True) as cursor:
                for block in cursor.execute(query, [run_id, list(short), list(files)]):
                    fetched[block.name_id].append(block)
            for each in group:
                yield each, fetched.get(each.name_id) or blocks_of(connection, run_id, each)


class SeriesReader:
    """Yields a series' points without the replaced and abandoned ones, and notes the replaced."""

    def __init__(self, series: Series, blocks: Iterable[Block]) -> None:
        self._blocks = blocks
        self._series = series
        # As the column `replaced`, by file id and block: what is stored, and what should be.
        self._stored: dict[tuple[int, int], int] = {}
        self._replaced: dict[tuple[int, int], int] = defaultdict(int)
        self._first_steps: dict[int, int] = {}

    def __iter__(self) -> Iterator[Points]:
        stretches = map(self._without_replaced, self._stretches(self._blocks))
        is_resumed = len(self._series.logged_by_attempt) > 1
        return map(self._without_abandoned, stretches) if is_resumed else stretches

    def abandoned_from(self) -> list[int | None] | None:
        """Once all is read: for each file, the step to which a later attempt went back, if any."""
        if not self._first_steps:
            return None
        return [
            min((step for each, step in self._first_steps.items() if each > own), default=None)
            for own in self._series.attempts.values()
        ]

    def corrections(self) -> list[tuple[int, int, int]]:
        """Once all is read: file id, block and `replaced` for each block where that has changed."""
        wanted = dict.fromkeys(self._stored, 0) | self._replaced
        return [(*key, bits) for key, bits in wanted.items() if bits != self._stored.get(key, 0)]

    def _stretches(self, blocks: Iterable[Block]) -> Iterator[Points]:
        """Each stretch has all the points of its steps."""
        held: list[Points] = []
        waiting: list[Block] = []
        for block in blocks:
            if block.replaced:
                self._stored[block.file_id, block.block] = block.replaced
            if len(waiting) >= _STRETCH_BLOCKS and block.min_step > waiting[0].min_step:
                points = np.concatenate([*held, self._unpack(waiting)])
                is_due = points["step"] < block.min_step
                yield points[is_due]
                held, waiting = [points[~is_due]], []
            waiting.append(block)
        if waiting:
            # Joining arrays of records is slow enough to matter in a run of many short series.
            last = self._unpack(waiting)
            yield np.concatenate([*held, last]) if held else last

    def _unpack(self, blocks: list[Block]) -> Points:
        _, file_ids, numbers_in_file, _, _, steps, times, numbers = zip(*blocks, strict=True)
        lengths = np.array([(len(each) - _ARRAY_HEADER_BYTES) // 12 for each in steps])
        points = np.empty(lengths.sum(), POINT)
        for name, arrays in (("step", steps), ("wall_time", times), ("number", numbers)):
            elements = b"".join(each[_ARRAY_HEADER_BYTES:] for each in arrays)
            points[name] = np.frombuffer(elements, _SENT[name])["element"]
        attempts = [self._series.attempts[each] for each in file_ids]
        of_blocks = np.array([file_ids, numbers_in_file, attempts, lengths.cumsum() - lengths])
        points["file_id"], points["block"], points["attempt"], starts = of_blocks.repeat(lengths, 1)
        points["place"] = np.arange(len(points)) - starts
        return points

    def _without_abandoned(self, points: Points) -> Points:
        """Leaves out what an attempt logged past the step to which a later one went back.

        An attempt of one point, as when an old checkpoint is evaluated, abandons nothing.
        """
        attempts, firsts = np.unique(points["attempt"], return_index=True)
        for attempt, step in zip(attempts.tolist(), points["step"][firsts].tolist(), strict=True):
            if self._series.logged_by_attempt[attempt] > 1:
                self._first_steps.setdefault(attempt, step)
        is_kept = np.ones(len(points), bool)
        for attempt, step in self._first_steps.items():
            is_kept &= (points["attempt"] >= attempt) | (points["step"] < step)
        return points[is_kept]

    def _without_replaced(self, points: Points) -> Points:
        if (points["step"][1:] > points["step"][:-1]).all():
            return points
        keys = ("place", "block", "file_id", "wall_time", "step")
        points = points[np.lexsort([points[key] for key in keys])]
        _, firsts, of_step = np.unique(points["step"], return_index=True, return_inverse=True)
        is_replaced = points["attempt"] < np.maximum.reduceat(points["attempt"], firsts)[of_step]
        for file_id, block, place in points[is_replaced][["file_id", "block", "place"]].tolist():
            # The last place is the bigint's sign.
            self._replaced[file_id, block] |= 1 << place if place < 63 else -(1 << 63)
        return points[~is_replaced]
