"""The rollups that comparisons, history and the gate read: figures for each run and each op."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from archive.analysis.profiles.op_samples import classify_steps, op_rollup_rows, quantiles
from archive.analysis.profiles.timed import Profile, batches_in_step, step_times, was_debugged
from archive.db.copy import Row, copy_rows
from archive.db.database import Connection
from archive.db.tables.rollups import op_figures, op_rollups, run_figures

_STEP_METRICS = {
    "host_time": "host_us",
    "kernel_time": "kernel_us",
    "copy_time": "copy_us",
    "peak_memory": "peak_bytes",
    "allocated_memory": "allocated_bytes",
}

# What must fit in memory is a capture's highest level, in whichever step or between steps.
_PEAK_OF_CAPTURES = """
    UPDATE run_figures
    SET value = (SELECT max(peak_bytes) FROM profiles WHERE run_id = %(run)s AND is_capture)
    WHERE run_id = %(run)s AND metric = 'peak_memory'
"""
# Of rows of outputs, the shares of tensors that hold inf or NaN, and of elements that are zero.
SHARES = """
    sum(nonfinite_count)::float8 / sum(checked_count)::float8,
    sum(zero_total)::float8
        / nullif(sum(element_total) FILTER (WHERE zero_total IS NOT NULL), 0)::float8
"""
_KEY = "coalesce(op_key, md5(graph || '/' || op_name))"
OP_SHARES = f"""
    SELECT {_KEY}, {SHARES} FROM outputs JOIN ops USING (run_id, op_id)
    WHERE run_id = %(run)s AND checked_count > 0 GROUP BY 1
"""
_TIMES = """
    SELECT op_id, min(samples), sum(time_us ORDER BY device_id), sum(p25 ORDER BY device_id),
        sum(p75 ORDER BY device_id), sum(allocated_bytes ORDER BY device_id)
    FROM op_rollups WHERE run_id = %s GROUP BY op_id
"""
# The ops' slow executions over their fast ones. One op that waits now and then says nothing of the
# machine, so the most erratic counts for no more than twice the next.
_JITTER = """
    WITH ops AS (
        SELECT deciles[2] AS fast, deciles[10] - deciles[2] AS spread FROM _step_ops
        WHERE run_id = %s AND samples >= 4
    ), next AS MATERIALIZED (  -- Or a run that the planner takes for one op is sorted for each.
        SELECT 2 * spread AS most FROM ops ORDER BY 1 DESC LIMIT 1 OFFSET 1
    )
    SELECT 1 + sum(least(spread, most) ORDER BY spread) / nullif(sum(fast ORDER BY fast), 0)
    FROM ops, next
"""
_LACKS_TIMINGS = "SELECT FROM _timing_caveats WHERE run_id = %s AND hides_timings"


def roll_up_timings(connection: Connection, run_id: int) -> None:
    """Stores the figures of the run's profiles, and of its ops. It needs the ops' keys.

    A pruned run keeps the figures that came from its timing rows.
    """
    if connection.execute("SELECT FROM timed_nodes WHERE run_id = %s LIMIT 1", [run_id]).rowcount:
        _roll_up_profiles(connection, run_id)
    connection.execute("DELETE FROM op_figures WHERE run_id = %s", [run_id])
    copy_rows(connection, op_figures, list(_op_figures(connection, run_id)))


def _roll_up_profiles(connection: Connection, run_id: int) -> None:
    connection.execute("DELETE FROM op_rollups WHERE run_id = %s", [run_id])
    connection.execute("DELETE FROM run_figures WHERE run_id = %s", [run_id])
    main, others = classify_steps(connection, run_id)
    # With a device's work or some events missing, any figure would pass for a speed-up.
    if not main or connection.execute(_LACKS_TIMINGS, [run_id]).rowcount:
        return
    basis = "the profiler" if main[0].is_capture else "RunMetadata"
    if was_debugged(connection, run_id):
        basis += " with the debugger on"
    if main[0].phase == "validation":
        basis += ", in validation"
    if (batches := batches_in_step(main)) > 1:
        basis += f", with {batches} batches in a step"
    figures = [
        (run_id, *figure_of(metric, basis, values))
        for metric, field in _STEP_METRICS.items()
        if (values := [value for step in main if (value := getattr(step, field)) is not None])
    ]
    figures += [(run_id, *figure) for figure in _step_time(basis, main)]
    copy_rows(connection, op_rollups, op_rollup_rows(connection, run_id, main, others))
    [(jitter,)] = connection.execute(_JITTER, [run_id])
    if jitter:
        figures.append((run_id, *figure_of("op_jitter", basis, [jitter], len(main))))
    copy_rows(connection, run_figures, figures)
    if main[0].is_capture:
        connection.execute(_PEAK_OF_CAPTURES, {"run": run_id})


def figure_of(metric: str, basis: str, values: Sequence[float], samples: int = 0) -> Row:
    (found,) = quantiles(np.array([values], np.float64))
    return metric, basis, found.median, samples or len(values), found.p25, found.p75, found.deciles


def _step_time(basis: str, steps: Sequence[Profile]) -> Iterator[Row]:
    """Gives the period where it is known, and else the time of the step itself."""
    if times := step_times(steps):
        if any(step.period_us is not None for step in steps):
            basis += ", from step to step"
        # The last step has no period of its own, but ends the one before it.
        yield figure_of("step_time", basis, times, min(len(steps), len(times) + 1))


def _op_figures(connection: Connection, run_id: int) -> Iterator[Row]:
    times = {op_id: figures for op_id, *figures in connection.execute(_TIMES, [run_id])}
    found = connection.execute(OP_SHARES, {"run": run_id}, prepare=False)
    shares = {key: both for key, *both in found}
    by_key: defaultdict[str, list[Row]] = defaultdict(list)
    for op_key, *op in connection.execute(
        f"SELECT {_KEY}, op_id, graph, op_name, op_type"
        " FROM ops WHERE run_id = %s ORDER BY position, op_id",
        [run_id],
    ):
        if op[0] in times or op_key in shares:
            by_key[op_key].append(op)
    for op_key, ops in by_key.items():
        timed = [times[op[0]] for op in ops if op[0] in times]
        samples = min((row[0] for row in timed), default=None)
        sums = [_known_sum([row[i] for row in timed]) for i in range(1, 5)]
        yield run_id, op_key, *ops[0], samples, *sums, *shares.get(op_key, (None, None))


def _known_sum(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
