"""The figures that a dump gives, of its run and of its ops. Every further step changes them."""

from collections.abc import Iterator

import numpy as np

from archive.analysis.marks import Marks
from archive.analysis.profiles.rollups import OP_SHARES, SHARES, figure_of
from archive.analysis.runs.tallies import tally_executions
from archive.db.copy import Row, copy_rows
from archive.db.database import Connection
from archive.db.tables.rollups import run_figures

_METRICS = ["dump_step_time", "nonfinite_share", "zero_share"]
_HEALTH = f"""
    SELECT sum(checked_count)::bigint, {SHARES} FROM outputs WHERE run_id = %s AND checked_count > 0
"""
_UPDATE_SHARES = f"""
    UPDATE op_figures AS f SET (nonfinite_share, zero_share) = (s.nonfinite, s.zero)
    FROM ({OP_SHARES}) AS s (op_key, nonfinite, zero)
    WHERE f.run_id = %(run)s AND f.op_key = s.op_key
        AND (f.nonfinite_share, f.zero_share) IS DISTINCT FROM (s.nonfinite, s.zero)
"""
# By function, the microseconds of the given calls, and of the others.
_CALL_TIMES = """
    SELECT coalesce(string_agg(packed, '') FILTER (WHERE is_given), ''),
        coalesce(string_agg(packed, '') FILTER (WHERE NOT is_given), '')
    FROM (
        SELECT function_id, float8send((wall_time - previous_wall_time) * 1e6) AS packed,
            (set_id, seq) IN (SELECT * FROM unnest(%s::bigint[], %s::int[])) AS is_given
        FROM calls WHERE run_id = %s AND step > 0
            AND previous_wall_time > 0 AND wall_time < 2e11 AND wall_time > previous_wall_time
    ) AS timed
    GROUP BY function_id ORDER BY function_id
"""


def roll_up_dump(marks: Marks) -> None:
    """Stores the run's figures, and brings those of its ops up to date."""
    if not marks.set_ids:
        return
    connection, run_id = marks.connection, marks.run_id
    connection.execute(
        "DELETE FROM run_figures WHERE run_id = %s AND metric = ANY(%s)", [run_id, _METRICS]
    )
    figures = [*_step_time(marks), *_health_figures(connection, run_id)]
    copy_rows(connection, run_figures, [(run_id, *figure) for figure in figures])
    connection.execute(_UPDATE_SHARES, {"run": run_id}, prepare=False)


def _step_time(marks: Marks) -> Iterator[Row]:
    """Times the calls of the function that took longest, without the first, which traces it.

    Calls that trace it again are left out too, unless that is what most of its calls do.
    """
    connection, run_id = marks.connection, marks.run_id
    firsts: dict[tuple[int, str], int] = {}
    for each in tally_executions(marks):
        if each.is_call:
            firsts.setdefault((each.set_id, each.op_type), each.first_seq)
    given = [[set_id for set_id, _ in firsts], list(firsts.values()), run_id]
    functions = [
        np.frombuffer(tracing + others if len(tracing) > len(others) else others, ">f8")
        for tracing, others in connection.execute(_CALL_TIMES, given, binary=True, prepare=False)
    ]
    if functions:
        times = max(functions, key=lambda times: len(times) * float(np.median(times)))
        modes = connection.execute("SELECT DISTINCT mode FROM outputs WHERE run_id = %s", [run_id])
        mode = " and ".join(sorted(mode for (mode,) in modes)) or "an unknown"
        yield figure_of("dump_step_time", f"a dump in {mode} mode", times.tolist())


def _health_figures(connection: Connection, run_id: int) -> Iterator[Row]:
    [(checked, *shares)] = connection.execute(_HEALTH, [run_id])
    for metric, share in zip(("nonfinite_share", "zero_share"), shares, strict=True):
        if share is not None:
            yield metric, "a dump", share, checked, None, None, None
