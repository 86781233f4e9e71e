"""Finds where a training was resumed from an earlier step than it had reached.

Only the training's own curve can tell. Other curves go back when an old checkpoint is evaluated, or
when Keras restarts its count of batches, and may log nothing for a while after a real rollback.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from archive.analysis.metrics.losses import training_curve
from archive.analysis.metrics.series import Points, Series
from archive.db.database import Connection

_STEPS_OF_FILES = """
    SELECT file_id, min(min_step), max(max_step) FROM scalar_blocks
    WHERE run_id = %s AND name_id = %s AND file_id = ANY(%s::bigint[]) GROUP BY file_id
"""
_TIMES_AT_STEP = """
    SELECT coalesce(max(p.time) FILTER (WHERE p.step < %(step)s), '-Infinity'),
        coalesce(max(p.time) FILTER (WHERE p.step = %(step)s), 'Infinity')
    FROM (
        SELECT steps, wall_times, rank() OVER (PARTITION BY file_id ORDER BY min_step DESC)
        FROM scalar_blocks
        WHERE run_id = %(run)s AND name_id = %(name)s AND file_id = ANY(%(earlier)s::bigint[])
            AND min_step <= %(step)s
    ) AS b, unnest(steps, wall_times) AS p (step, time)
    WHERE rank <= 2
"""
# Validation's files are not in step with training's, so the attempts are divided by time.
_MIDDLE_OF_PAUSE = """
    SELECT max(last_wall_time) FILTER (WHERE file_id = ANY(%(earlier)s::bigint[])) / 2
        + min(first_wall_time) FILTER (WHERE file_id = ANY(%(later)s::bigint[])) / 2
    FROM summary_tags WHERE run_id = %(run)s AND kind = 'scalars'
"""


@dataclass(frozen=True)
class Rollback:
    """The step at which training went on, and times of the attempt that was given up."""

    step: int
    # When it logged the step before that one, and that one itself.
    before_step: float
    at_step: float
    ended: float

    def abandons(self, points: Points) -> NDArray[np.bool_]:
        steps, times = points["step"], points["wall_time"]
        is_past = (steps > self.step) & (times > self.before_step)
        is_past |= (steps == self.step) & (times >= self.at_step)
        return np.asarray(is_past & (times <= self.ended))


def find_rollbacks(connection: Connection, run_id: int, every: Sequence[Series]) -> list[Rollback]:
    if all(len(series.attempts) == 1 for series in every):
        return []
    position = training_curve([series.label for series in every])
    if position is None or len(set(every[position].attempts.values())) < 2:
        return []
    return list(_rollbacks_of(connection, run_id, every[position]))


def _rollbacks_of(connection: Connection, run_id: int, curve: Series) -> Iterator[Rollback]:
    found = connection.execute(_STEPS_OF_FILES, [run_id, curve.name_id, list(curve.attempts)])
    steps = {file_id: (first, last) for file_id, first, last in found}
    for attempt in sorted(set(curve.attempts.values())):
        earlier = [each for each in steps if curve.attempts[each] < attempt]
        later = [each for each in steps if curve.attempts[each] == attempt]
        step = min((steps[each][0] for each in later), default=None)
        if step is not None and any(steps[each][1] >= step for each in earlier):
            given = {"run": run_id, "name": curve.name_id, "step": step}
            given |= {"earlier": earlier, "later": later}
            [(before_step, at_step)] = connection.execute(_TIMES_AT_STEP, given)
            [(ended,)] = connection.execute(_MIDDLE_OF_PAUSE, given)
            yield Rollback(step, before_step, at_step, ended)
