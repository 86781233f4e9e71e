"""What takes the time and the memory in a typical step of one run."""

from collections import defaultdict
from typing import NamedTuple

from archive.analysis import filters
from archive.analysis.filters import Steps
from archive.analysis.profiles.roles import Role
from archive.analysis.runs.references import Run, RunRef, resolve, some_of
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.errors import UsageError

_GROUPINGS = {
    "op": "graph, op_name, op_type, device",
    "type": "op_type",
    "scope": "scope",
    "device": "host, device",
}
# An op that ran in one step of a hundred, as an initialiser does, weighs a hundredth.
_WEIGHTS = {"time": "time_us * profiles", "memory": "allocated_bytes::float8 * profiles"}

# A breakdown takes 10 to 20 microseconds for each timing row, so a large run is sampled.
_MOST_TIMING_ROWS = 120_000
_FEWEST_SAMPLED_STEPS = 15

_BREAKDOWN = """
    WITH timings AS (
        SELECT *, coalesce(nullif(array_to_string(
            (trim_array(string_to_array(op_name || ' ', '/'), 1))[:%(depth)s], '/'
        ), ''), '(no scope)') AS scope
        FROM op_timings
        WHERE run_id = %(id)s AND profile_id = ANY(%(profiles)s::bigint[])
            AND device_id = ANY(%(devices)s::bigint[])
    ), each_profile AS (
        SELECT {keys}, count(*) AS ops, min(op_id) AS op_id, min(device_id) AS device_id,
            count(*) OVER (PARTITION BY {keys}) AS profiles,
            -- What the typical steps run is measured in them alone.
            NOT %(is_whole_run)s OR role IS NOT DISTINCT FROM 'typical'
                OR bool_or(role = 'typical') OVER (PARTITION BY {keys}) IS NOT TRUE AS counts,
            sum(executions) AS executions,
            sum(host_us) AS host_us, sum(kernel_us) AS kernel_us, sum(copy_us) AS copy_us,
            sum(coalesce(host_us, 0) + coalesce(kernel_us, 0) + coalesce(copy_us, 0))
                FILTER (WHERE num_nonnulls(host_us, kernel_us, copy_us) > 0) AS time_us,
            sum(allocated_bytes) AS allocated_bytes, max(peak_bytes) AS peak_bytes
        FROM timings
        GROUP BY profile_id, role, {keys}
    ), medians AS (
        SELECT {keys}, min(op_id) AS op_id, min(device_id) AS device_id,
            percentile_cont('{{0.25, 0.5, 0.75}}'::float8[]) WITHIN GROUP (ORDER BY time_us) AS us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY host_us) AS host_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY kernel_us) AS kernel_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY copy_us) AS copy_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY allocated_bytes) AS bytes,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY peak_bytes) AS op_peak_bytes,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY ops) AS ops,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY executions)::bigint AS executions,
            max(profiles) AS profiles
        FROM each_profile
        WHERE counts
        GROUP BY {keys}
    ), typical AS (
        -- A long run is sampled, so an op's figures are the stored ones that compare shows.
        SELECT {keys}, coalesce(r.time_us, us[2]) AS time_us,
            coalesce(r.p25, us[1]) AS time_p25_us, coalesce(r.p75, us[3]) AS time_p75_us,
            coalesce(r.host_us, m.host_us) AS host_us,
            coalesce(r.kernel_us, m.kernel_us) AS kernel_us,
            coalesce(r.copy_us, m.copy_us) AS copy_us,
            _bigint_or_null(coalesce(r.allocated_bytes, bytes)::numeric) AS allocated_bytes,
            op_peak_bytes, ops, executions, profiles
        FROM medians AS m
        LEFT JOIN (
            SELECT * FROM op_rollups WHERE run_id = %(id)s AND %(is_whole_run)s AND %(is_by_op)s
        ) AS r USING (op_id, device_id)
    )
    SELECT %(name)s::text AS run, *, {weight} / nullif(sum({weight}) OVER (), 0) AS share
    FROM typical
    ORDER BY {weight} DESC NULLS LAST, {keys}
"""

_CHOSEN_STEPS = """
    SELECT count(*) AS profiles, min(step) AS first_step, max(step) AS last_step,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY step_us) AS step_us,
        percentile_cont(0.25) WITHIN GROUP (ORDER BY step_us) AS step_p25_us,
        percentile_cont(0.75) WITHIN GROUP (ORDER BY step_us) AS step_p75_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY host_us) AS host_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY kernel_us) AS kernel_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY copy_us) AS copy_us,
        _bigint_or_null((percentile_cont(0.5) WITHIN GROUP (ORDER BY allocated_bytes))::numeric)
            AS allocated_bytes,
        _bigint_or_null((percentile_cont(0.5) WITHIN GROUP (ORDER BY peak_bytes))::numeric)
            AS peak_bytes,
        %(sampled)s::bigint AS sampled_profiles
    FROM profile_summary
    WHERE run_id = %(id)s AND profile_id = ANY(%(profiles)s::bigint[])
"""
# The figures that compare, history and the gate read. It has no row for a run without steps.
_TYPICAL_STEP = """
    SELECT max(samples) AS profiles, min(first_step) AS first_step, min(last_step) AS last_step,
        max(value) FILTER (WHERE metric = 'step_time') AS step_us,
        max(p25) FILTER (WHERE metric = 'step_time') AS step_p25_us,
        max(p75) FILTER (WHERE metric = 'step_time') AS step_p75_us,
        max(value) FILTER (WHERE metric = 'host_time') AS host_us,
        max(value) FILTER (WHERE metric = 'kernel_time') AS kernel_us,
        max(value) FILTER (WHERE metric = 'copy_time') AS copy_us,
        _bigint_or_null(max(value::numeric) FILTER (WHERE metric = 'allocated_memory'))
            AS allocated_bytes,
        _bigint_or_null(max(value::numeric) FILTER (WHERE metric = 'peak_memory')) AS peak_bytes,
        %(sampled)s::bigint AS sampled_profiles
    FROM run_figures, (
        SELECT min(step), max(step) FROM profiles
        WHERE run_id = %(id)s AND profile_id = ANY(%(profiles)s::bigint[])
    ) AS steps (first_step, last_step)
    WHERE run_id = %(id)s AND metric <> 'dump_step_time' AND metric NOT LIKE '%%share'
    HAVING count(*) > 0
"""

_HAS_DEBUGGER_OPS = """
    SELECT true FROM ops
    WHERE run_id = %s AND kind = 'profiled' AND op_type ~ '^Debug(Identity|NumericSummary)' LIMIT 1
"""


class _Timed(NamedTuple):
    profile_id: int
    step: int | None
    timing_rows: int
    role: str | None


def _is_whole_run(step: Steps) -> bool:
    return filters.step_bounds(step) == (None, None)


def _hash_of_step(profiles: list[_Timed]) -> int:
    return sum(profile.profile_id for profile in profiles) % (1 << 64)


def _sample(profiles: list[_Timed], step: Steps) -> list[_Timed]:
    """All, if steps were asked for. Otherwise whole steps as if at random, but repeatably:
    an even spacing could fall in with steps that take turns, as evaluation does."""
    if not _is_whole_run(step):
        return profiles
    by_step: defaultdict[int | None, list[_Timed]] = defaultdict(list)
    for profile in profiles:
        by_step[profile.step].append(profile)
    sample: list[_Timed] = []
    rows = 0
    for count, own in enumerate(sorted(by_step.values(), key=_hash_of_step)):
        if count >= _FEWEST_SAMPLED_STEPS and rows >= _MOST_TIMING_ROWS:
            break
        sample += own
        rows += sum(profile.timing_rows for profile in own)
    return sample


def profile_run(
    db: Client,
    run: RunRef,
    *,
    by: str = "op",
    sort: str = "time",
    step: Steps = None,
    device: str | None = None,
    depth: int = 1,
    limit: int | None = None,
    offset: int = 0,
) -> Rows:
    """Time and memory by op, type, scope (`depth` levels of it) or device, largest first.

    Each figure is summed within a profile, and is the median over the `profiles` that have it.
    `share` is of the ops' summed time, or of their memory if that is the `sort`.
    Without a `step`, warm-up is left out, and a large run is sampled with a notice.
    """
    for what, given, known in (("grouped by", by, _GROUPINGS), ("sorted by", sort, _WEIGHTS)):
        if given not in known:
            raise UsageError(f"A profile is {what} {' or '.join(known)}, not {given!r}.")
    if depth < 1:
        raise UsageError("A scope's depth is at least 1.")
    with db.snapshot():
        found = resolve(db, run)
        profiles, notices = _timed_profiles(db, found, step)
        sample = _sample(profiles, step)
        if len(sample) < len(profiles):
            last = max(profile.step or 0 for profile in profiles)
            notices.append(
                f"The ops are from {len(sample):,} of the {len(profiles):,} profiles,"
                f" so rare ops may be missing. `--step ..{last}` reads them all, more slowly."
            )
        devices = db.query(
            "SELECT device_id, name FROM devices WHERE run_id = %s ORDER BY name",
            [found.run_id],
        )
        is_device = filters.device_matcher(device)
        params = {
            "id": found.run_id,
            "name": found.name,
            "profiles": [profile.profile_id for profile in sample],
            "devices": [device_id for device_id, name in devices.tuples if is_device(name)],
            "depth": depth,
            "is_whole_run": _is_whole_run(step),
            "is_by_op": by == "op",
        }
        statement = _BREAKDOWN.format(keys=_GROUPINGS[by], weight=_WEIGHTS[sort])
        rows = db.query(statement, params, limit, offset)
        if rows and db.value(_HAS_DEBUGGER_OPS, [found.run_id]):
            notices.append("The debugger was on: its Debug ops and its delays are in these times.")
    if profiles and not (rows or rows.hidden or offset):
        notices = [
            filters.pruned_notice(found.name, "timings of ops")
            if found.pruned_at
            else f"No op was timed there; the run has {some_of(devices.column('name'))}."
        ]
    elif sort == "memory" and rows and rows[0]["allocated_bytes"] is None and not offset:
        notices.append("Memory was not traced, so this order means nothing.")
    return rows.with_notices(*notices)


def typical_step(db: Client, run: RunRef, *, step: Steps = None) -> Row:
    """Medians of whole steps: the run's own figures, or those of the steps asked for."""
    with db.snapshot():
        found = resolve(db, run)
        profiles, _ = _timed_profiles(db, found, step)
        ids = [profile.profile_id for profile in profiles]
        params = {"id": found.run_id, "profiles": ids, "sampled": len(_sample(profiles, step))}
        stored = db.query(_TYPICAL_STEP, params) if _is_whole_run(step) else None
        return (stored or db.query(_CHOSEN_STEPS, params))[0]


def _timed_profiles(db: Client, run: Run, step: Steps) -> tuple[list[_Timed], list[str]]:
    """The profiles to sum up, and what a reader should know about the choice."""
    found = db.query(
        "SELECT profile_id, step, node_stats, role FROM profiles"
        " WHERE run_id = %s AND node_stats > 0",
        [run.run_id],
    )
    timed = [_Timed(*row) for row in found.tuples]
    if not timed:
        return [], [
            f"{run.name} has no op timings. They come from the profiler (`tfarchive record"
            " --mode profile`), or from RunMetadata of a Session run with FULL_TRACE."
        ]
    steps = sorted({profile.step for profile in timed if profile.step is not None})
    first, last = filters.step_bounds(step)
    chosen: set[int | None] = {
        n for n in steps if (first is None or n >= first) and (last is None or n <= last)
    }
    notices = []
    if (first, last) != (None, None):
        if not chosen:
            span = filters.describe_steps(min(steps, default=None), max(steps, default=None))
            notices.append(f"No such step was profiled; {run.name} has {span}.")
    elif not steps:
        chosen = {None}
        notices.append("No steps were marked, so these are totals over the whole recording.")
    elif len(steps) == 1:
        notices.append("Only one step was timed. If it was the first, it includes warm-up.")
    if _is_whole_run(step):
        timed = [profile for profile in timed if profile.role != Role.WARM_UP]
    return [profile for profile in timed if profile.step in chosen], notices
