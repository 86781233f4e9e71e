"""The stage that marks what a resumed training replaced or abandoned, and sums up each series."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from archive.analysis.marks import Marks
from archive.analysis.metrics.losses import main_loss
from archive.analysis.metrics.rollbacks import Rollback, find_rollbacks
from archive.analysis.metrics.series import (
    Block,
    Points,
    Series,
    SeriesReader,
    blocks_of,
    find_series,
    with_blocks,
)
from archive.db.copy import copy_rows
from archive.db.ids import content_id
from archive.db.tables.metrics import BLOCK_POINTS, metric_rollups
from archive.formats.tfrecord.payloads import Ints

# A series of up to CURVE_POINTS outlasts pruning whole. A longer one keeps about as many: its last
# points, by which it is judged, its extremes, and others evenly spread.
CURVE_POINTS = 256
LAST_POINTS = 32

# The most rollups that wait in memory.
_MAX_PENDING = 500

_MARK_POINTS = """
    UPDATE scalar_blocks SET replaced = %s, abandoned = %s
    WHERE file_id = %s AND block = %s AND run_id = %s AND name_id = %s
"""


class _Summed(NamedTuple):
    """What is known of the points of one file, if they were written in order of step."""

    points: int
    nonfinite: int
    notable_blocks: list[int]


def roll_up_metrics(marks: Marks) -> None:
    """Replaces the run's rows in `metric_rollups`."""
    connection, run_id = marks.connection, marks.run_id
    connection.execute("DELETE FROM metric_rollups WHERE run_id = %s", [run_id])
    every = find_series(connection, run_id)
    loss = main_loss([series.label for series in every])
    rollbacks = find_rollbacks(connection, run_id, every)
    rows = []
    for position, (series, blocks) in enumerate(with_blocks(connection, run_id, every)):
        if (figures := _roll_up(marks, series, blocks, rollbacks)) is None:
            continue
        row = figures | {
            "run_id": run_id,
            "series_id": content_id("series", series.split or "", series.name),
            "split": series.split,
            "name": series.name,
            "label": series.label,
            "name_id": series.name_id,
            "file_ids": list(series.attempts),
            "is_main_loss": position == loss,
        }
        rows.append([row.get(column.name) for column in metric_rollups.columns])
        if len(rows) >= _MAX_PENDING:
            copy_rows(connection, metric_rollups, rows)
            rows = []
    copy_rows(connection, metric_rollups, rows)


def _roll_up(
    marks: Marks, series: Series, blocks: Iterable[Block], rollbacks: Sequence[Rollback]
) -> dict[str, Any] | None:
    """Of a long series that has only grown, it reads the new points and those of the curve."""
    connection, run_id = marks.connection, marks.run_id
    stride = series.logged // (CURVE_POINTS - LAST_POINTS) + 1
    is_worth_a_mark = stride > BLOCK_POINTS and len(series.attempts) == 1
    name, basis = f"series {series.name_id} of {min(series.attempts)}", marks.basis()
    figures = summed = None
    if is_worth_a_mark and not rollbacks and (kept := marks.recall(name, basis)):
        before = _Summed(*kept)
        wanted = (*range(0, series.logged, stride), series.logged - 1)
        recent = range(before.points - CURVE_POINTS, series.logged, BLOCK_POINTS)
        numbers = {*before.notable_blocks, *(each // BLOCK_POINTS for each in (*wanted, *recent))}
        few = SeriesReader(series, blocks_of(connection, run_id, series, numbers))
        figures, summed = _sum_up(few, stride, before)
    if summed is None:
        reader = SeriesReader(series, blocks, [each.abandons for each in rollbacks])
        figures, summed = _sum_up(reader, stride, None)
        for correction in reader.corrections():
            connection.execute(_MARK_POINTS, [*correction, run_id, series.name_id])
    if is_worth_a_mark:
        marks.keep(name, basis, None if rollbacks else summed)
    return figures


def _sum_up(
    stretches: Iterable[Points], stride: int, before: _Summed | None
) -> tuple[dict[str, Any] | None, _Summed | None]:
    """Works out a series' columns of `metric_rollups`, which are None if it has no points.

    With `before`, earlier points may be left out. The columns are then right only if the points
    prove to be in order, in which case alone a _Summed comes with them.
    """
    count, last_written, is_in_order = 0, -1, True
    first_new, nonfinite = (before.points, before.nonfinite) if before else (0, 0)
    kept: list[tuple[Ints, Points]] = []
    for points in filter(len, stretches):
        written = points["block"].astype(np.int64) * BLOCK_POINTS + points["place"]
        is_in_order &= bool(written[0] > last_written and (written[1:] > written[:-1]).all())
        positions = written if before else np.arange(count, count + len(points))
        count, last_written = int(positions[-1]) + 1, written[-1]
        nonfinite += int((~np.isfinite(points["number"][positions >= first_new])).sum())
        kept.append(_thinned(positions, points, stride, last=CURVE_POINTS))
    if not kept:
        return None, None
    positions, points = kept[0] if len(kept) == 1 else map(np.concatenate, zip(*kept, strict=True))
    curve = _thinned(positions, points, stride, last=LAST_POINTS)[1]
    named = {name: curve[index] for name, index in _notable(curve).items()}
    summed = _Summed(count, nonfinite, [int(each["block"]) for each in named.values()])
    named |= {"first": curve[0], "last": curve[-1]}
    figures = {
        "points": count,
        "nonfinite_points": summed.nonfinite,
        **{f"{name}_step": int(point["step"]) for name, point in named.items()},
        **{f"{name}_value": float(point["number"]) for name, point in named.items()},
        "curve_steps": curve["step"].tolist(),
        "curve_values": curve["number"].tolist(),
        "curve_times": curve["wall_time"].tolist(),
    }
    return figures, summed if is_in_order else None


def _thinned(positions: Ints, points: Points, stride: int, last: int) -> tuple[Ints, Points]:
    """Of more than a curve's worth, keeps the notable points, the last, and one in each stride."""
    if positions[-1] < CURVE_POINTS:
        return positions, points
    is_kept = positions % stride == 0
    is_kept[-last:] = is_kept[list(_notable(points).values())] = True
    return positions[is_kept], points[is_kept]


def _notable(points: Points) -> dict[str, int]:
    """Finds the first least, the first greatest and the first non-finite value, where there are."""
    numbers, found = points["number"], {}
    is_finite = np.isfinite(numbers)
    if is_finite.any():
        found["min"] = int(np.where(is_finite, numbers, np.inf).argmin())
        found["max"] = int(np.where(is_finite, numbers, -np.inf).argmax())
    if not is_finite.all():
        found["first_nonfinite"] = int(is_finite.argmin())
    return found
