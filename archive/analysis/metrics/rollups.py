"""The stage that marks the points which a resumed training replaced, and sums up each series."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from archive.analysis.metrics.losses import main_loss
from archive.analysis.metrics.series import POINT, Points, SeriesReader, find_series
from archive.db.copy import copy_rows
from archive.db.database import Connection
from archive.db.ids import content_id
from archive.db.tables.metrics import metric_rollups

# A series of up to CURVE_POINTS outlasts pruning whole. A longer one keeps about as many: its last
# points, by which it is judged, its extremes, and others evenly spread.
CURVE_POINTS = 256
LAST_POINTS = 32

# The most rollups that wait in memory.
_MAX_PENDING = 500

_MARK_REPLACED = """
    UPDATE scalar_blocks SET replaced = %s
    WHERE run_id = %s AND name_id = %s AND file_id = %s AND block = %s
"""


def roll_up_metrics(connection: Connection, run_id: int) -> None:
    """Replaces the run's rows in `metric_rollups`."""
    connection.execute("DELETE FROM metric_rollups WHERE run_id = %s", [run_id])
    every = find_series(connection, run_id)
    loss = main_loss([series.label for series in every])
    rows = []
    for position, series in enumerate(every):
        reader = SeriesReader(connection, run_id, series)
        figures = _sum_up(reader, stride=series.logged // (CURVE_POINTS - LAST_POINTS) + 1)
        for file_id, block, bits in reader.corrections():
            connection.execute(_MARK_REPLACED, [bits, run_id, series.name_id, file_id, block])
        if figures is None:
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


def _sum_up(stretches: Iterable[Points], stride: int) -> dict[str, Any] | None:
    """Works out a series' columns of `metric_rollups`. None if it has no points."""
    count = nonfinite = 0
    # By position in the series: the points of the curve, and each stretch's notable ones.
    spread: dict[int, Any] = {}
    notable: dict[int, Any] = {}
    tail = np.empty(0, POINT)
    for points in stretches:
        positions = np.arange(count, count + len(points))
        is_due = positions % stride == 0
        spread |= zip(positions[is_due].tolist(), points[is_due], strict=True)
        notable |= {count + index: points[index].copy() for index in _notable(points).values()}
        tail = np.concatenate([tail, points[-CURVE_POINTS:]])[-CURVE_POINTS:]
        count += len(points)
        nonfinite += int((~np.isfinite(points["number"])).sum())
    if not count:
        return None
    candidates = sorted(notable)
    chosen = _notable(np.array([notable[each] for each in candidates], POINT))
    named = {name: notable[candidates[index]] for name, index in chosen.items()}
    curve = tail
    if count > CURVE_POINTS:
        spread |= {candidates[index]: named[name] for name, index in chosen.items()}
        spread |= enumerate(tail[-LAST_POINTS:], count - LAST_POINTS)
        curve = np.array([spread[position] for position in sorted(spread)], POINT)
    named |= {"first": curve[0], "last": curve[-1]}
    return {
        "points": count,
        "nonfinite_points": nonfinite,
        **{f"{name}_step": int(point["step"]) for name, point in named.items()},
        **{f"{name}_value": float(point["number"]) for name, point in named.items()},
        "curve_steps": curve["step"].tolist(),
        "curve_values": curve["number"].tolist(),
        "curve_times": curve["wall_time"].tolist(),
    }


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
