"""The stage that marks the points which a resumed training replaced, and sums up each series."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from itertools import groupby

from archive.analysis.metrics.losses import main_loss
from archive.db.database import Connection
from archive.db.ids import content_id

# A series of up to CURVE_POINTS outlasts pruning whole. A longer one keeps about as many: its last
# points, by which it is judged, and others evenly spread.
CURVE_POINTS = 256
LAST_POINTS = 32

_FILES = """
    SELECT split, file_id, min(first_wall_time), max(last_wall_time),
        array_agg(name), array_agg(name_id)
    FROM summary_tags JOIN event_files USING (run_id, file_id)
    WHERE run_id = %s AND kind = 'scalars'
    GROUP BY split, file_id ORDER BY split, 3, 4, file_id
"""

_OF_SERIES = "run_id = %(run)s AND name_id = %(name_id)s AND file_id = ANY(%(file_ids)s::bigint[])"

_WRONGLY_MARKED = f"""
    SELECT file_id, NOT is_replaced, array_agg(step)
    FROM (
        SELECT *, attempt < max(attempt) OVER (PARTITION BY step) AS has_successor
        FROM (
            SELECT file_id, step, is_replaced,
                (%(attempts)s::integer[])[array_position(%(file_ids)s::bigint[], file_id)]
                    AS attempt
            FROM scalars WHERE {_OF_SERIES}
        ) AS attempted
    ) AS judged
    WHERE is_replaced <> has_successor GROUP BY file_id, is_replaced
"""

# PostgreSQL sorts NaN above infinity, so `abs(value) < 'Infinity'` leaves out both.
_ROLL_UP = f"""
    WITH points AS MATERIALIZED (
        SELECT step, value, wall_time, abs(value) < 'Infinity' AS is_finite,
            row_number() OVER (ORDER BY step, wall_time, file_id, seq, value ROWS CURRENT ROW) AS n
        FROM scalars WHERE {_OF_SERIES} AND NOT is_replaced
    ), whole AS MATERIALIZED (
        SELECT count(*) AS points, count(*) FILTER (WHERE NOT is_finite) AS nonfinite_points,
            min(n) FILTER (WHERE NOT is_finite) AS first_nonfinite,
            (SELECT n FROM points WHERE is_finite ORDER BY value, n LIMIT 1) AS lowest,
            (SELECT n FROM points WHERE is_finite ORDER BY value DESC, n LIMIT 1) AS highest,
            CASE WHEN count(*) <= {CURVE_POINTS} THEN 1
                ELSE count(*) / {CURVE_POINTS - LAST_POINTS} + 1 END AS stride
        FROM points
    )
    INSERT INTO metric_rollups
    SELECT %(run)s, %(series_id)s, %(split)s, %(name)s, %(label)s, %(name_id)s,
        %(file_ids)s::bigint[], %(is_main_loss)s, points, nonfinite_points,
        min(step), min(value) FILTER (WHERE n = 1),
        max(step), min(value) FILTER (WHERE n = points),
        min(step) FILTER (WHERE n = lowest), min(value) FILTER (WHERE n = lowest),
        min(step) FILTER (WHERE n = highest), min(value) FILTER (WHERE n = highest),
        min(step) FILTER (WHERE n = first_nonfinite), min(value) FILTER (WHERE n = first_nonfinite),
        array_agg(step ORDER BY n), array_agg(value ORDER BY n), array_agg(wall_time ORDER BY n)
    FROM whole JOIN points
        ON mod(n - 1, stride) = 0 OR n > points - {LAST_POINTS}
        OR n IN (lowest, highest, first_nonfinite)
    GROUP BY points, nonfinite_points
"""


@dataclass(frozen=True, slots=True)
class _Series:
    split: str | None
    name: str
    name_id: int
    file_ids: list[int]
    # For each file, how often the training had been resumed when it was written.
    attempts: list[int]

    @property
    def label(self) -> str:
        return f"{self.split}/{self.name}" if self.split else self.name


def roll_up_metrics(connection: Connection, run_id: int) -> None:
    """Replaces the run's rows in `metric_rollups`."""
    connection.execute("DELETE FROM metric_rollups WHERE run_id = %s", [run_id])
    every = _find_series(connection, run_id)
    loss = main_loss([series.label for series in every])
    splits = Counter(series.name_id for series in every)
    for position, series in enumerate(every):
        values = asdict(series) | {
            "run": run_id,
            "label": series.label,
            "series_id": content_id("series", series.split or "", series.name),
            "is_main_loss": position == loss,
        }
        if len(set(series.attempts)) > 1:
            _mark_replaced(connection, values)
        elif len(series.file_ids) > 1 or splits[series.name_id] > 1:
            # The files may have looked like a resumption before they grew, or were regrouped.
            unmark = f"UPDATE scalars SET is_replaced = false WHERE {_OF_SERIES} AND is_replaced"
            connection.execute(unmark, values, prepare=False)
        connection.execute(_ROLL_UP, values, prepare=False)


def _find_series(connection: Connection, run_id: int) -> list[_Series]:
    """Lists the series. A file resumes those of its folder that had ended when it began."""
    every = []
    for split, files in groupby(connection.execute(_FILES, [run_id]).fetchall(), lambda f: f[0]):
        attempts: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
        attempt, began, ended = 0, -math.inf, -math.inf
        for _, file_id, first, last, names, name_ids in files:
            if first >= ended and last > began:
                attempt, began = attempt + 1, first
            ended = max(ended, last)
            for key in zip(names, name_ids, strict=True):
                attempts[key][file_id] = attempt
        every += [
            _Series(split, *key, list(of_files), list(of_files.values()))
            for key, of_files in sorted(attempts.items())
        ]
    return every


def _mark_replaced(connection: Connection, series: dict[str, object]) -> None:
    for file_id, is_replaced, steps in connection.execute(
        _WRONGLY_MARKED, series, prepare=False
    ).fetchall():
        connection.execute(
            f"UPDATE scalars SET is_replaced = %(is_replaced)s WHERE {_OF_SERIES}"
            " AND step = ANY(%(steps)s::bigint[])",
            series | {"file_ids": [file_id], "is_replaced": is_replaced, "steps": steps},
            prepare=False,
        )
