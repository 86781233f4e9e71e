"""Reads a run's scalar series from their blocks, each in order of step, a stretch at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
Chooser = Callable[[Points], NDArray[np.bool_]]

_REPLACED, _ABANDONED = range(2)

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
    SELECT name_id, file_id, block, min_step, replaced, abandoned,
        array_send(steps), array_send(wall_times), array_send(numbers)
    FROM scalar_blocks WHERE run_id = %s AND {}
    ORDER BY min_step
"""


@dataclass(slots=True)
class Series:
    split: str | None
    name: str
    name_id: int
    # How many points were logged, with those that were replaced.
    logged: int = 0
    # By file id, how often the training had been started when that file was written.
    attempts: dict[int, int] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.split}/{self.name}" if self.split else self.name


class Block(NamedTuple):
    name_id: int
    file_id: int
    block: int
    min_step: int
    replaced: int
    abandoned: int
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
                series.logged += count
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
    """Yields a series' points without the replaced and abandoned ones, and notes which they are."""

    def __init__(
        self, series: Series, blocks: Iterable[Block], abandoning: Sequence[Chooser] = ()
    ) -> None:
        self._blocks = blocks
        self._series = series
        self._abandoning = abandoning
        # The columns replaced and abandoned, by file id and block: as stored, and as found.
        self._stored: dict[tuple[int, int], list[int]] = {}
        self._bits: dict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])

    def __iter__(self) -> Iterator[Points]:
        for stretch in self._stretches(self._blocks):
            points = self._without_replaced(stretch)
            for abandons in self._abandoning:
                points = self._leave_out(points, abandons(points), _ABANDONED)
            yield points

    def corrections(self) -> list[tuple[int, ...]]:
        """Once all is read: the two columns, file id and block, wherever they have changed."""
        keys = {*self._stored, *self._bits}
        return [(*self._bits[k], *k) for k in keys if self._bits[k] != self._stored.get(k)]

    def _stretches(self, blocks: Iterable[Block]) -> Iterator[Points]:
        """Each stretch has all the points of its steps."""
        held: list[Points] = []
        waiting: list[Block] = []
        for block in blocks:
            if block.replaced or block.abandoned:
                self._stored[block.file_id, block.block] = [block.replaced, block.abandoned]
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
        _, file_ids, numbers_in_file, *_, steps, times, numbers = zip(*blocks, strict=True)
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

    def _without_replaced(self, points: Points) -> Points:
        if (points["step"][1:] > points["step"][:-1]).all():
            return points
        keys = ("place", "block", "file_id", "wall_time", "step")
        points = points[np.lexsort([points[key] for key in keys])]
        _, firsts, of_step = np.unique(points["step"], return_index=True, return_inverse=True)
        is_replaced = points["attempt"] < np.maximum.reduceat(points["attempt"], firsts)[of_step]
        return self._leave_out(points, is_replaced, _REPLACED)

    def _leave_out(self, points: Points, chosen: NDArray[np.bool_], column: int) -> Points:
        for file_id, block, place in points[chosen][["file_id", "block", "place"]].tolist():
            # The last place is the bigint's sign.
            self._bits[file_id, block][column] |= 1 << place if place < 63 else -(1 << 63)
        return points[~chosen]
