"""What takes the time and the memory in a typical step of one run."""

from collections import defaultdict
from dataclasses import dataclass

from archive.analysis import filters
from archive.analysis.filters import Grouping, Ranking, StepRange
from archive.analysis.profiles.timed import Profile, Role, timed_profiles, was_debugged
from archive.analysis.runs.references import RunRef, resolve, some_of
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.errors import UsageError

_KEYS: dict[str, str] = {
    Grouping.OP: "graph, op_name, op_type, device",
    Grouping.TYPE: "op_type",
    Grouping.SCOPE: "scope",
    Grouping.DEVICE: "host, device",
}

# A breakdown takes 10 to 20 microseconds for each timing row, so a large run is sampled.
_MOST_TIMING_ROWS = 120_000
_FEWEST_SAMPLED_STEPS = 15

# {keys} stands for the columns to group by, which cannot be a parameter.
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
            percentile_cont(ARRAY[0.25, 0.5, 0.75]) WITHIN GROUP (ORDER BY time_us) AS us,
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
    SELECT %(name)s::text AS run, typical.*, weight / nullif(sum(weight) OVER (), 0) AS share
    FROM typical, LATERAL (
        -- An op that ran in one step of a hundred, as an initialiser does, weighs a hundredth.
        SELECT CASE WHEN %(is_by_time)s THEN time_us ELSE allocated_bytes END * profiles AS weight
    ) AS ranked
    ORDER BY weight DESC NULLS LAST, {keys}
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
_STEP_TIMES = """
    SELECT step, span_us AS step_us FROM profiles
    WHERE run_id = %s AND step IS NOT NULL AND span_us IS NOT NULL ORDER BY step, position
"""
_DEVICES = "SELECT device_id, name FROM devices WHERE run_id = %s ORDER BY name"


@dataclass(frozen=True)
class Breakdown:
    """How to break a step's time and memory down, as `Archive.profile` describes it."""

    by: str
    sort: str
    steps: StepRange
    device: str | None
    depth: int


def profile_run(db: Client, ref: RunRef, wanted: Breakdown, limit: int | None, offset: int) -> Rows:
    """Breaks a run's time and memory down, the largest part first."""
    filters.check_choice(wanted.by, Grouping, "A profile is grouped by")
    filters.check_choice(wanted.sort, Ranking, "A profile is sorted by")
    if wanted.depth < 1:
        raise UsageError("A scope's depth is at least 1.")
    with db.snapshot() as connection:
        run = resolve(db, ref)
        timed = timed_profiles(connection, run.run_id)
        profiles = _profiles_in(timed, wanted.steps)
        sample = _sample(profiles, wanted.steps)
        devices = db.query(_DEVICES, [run.run_id])
        is_device = filters.device_matcher(wanted.device)
        params = {
            "id": run.run_id,
            "name": run.name,
            "profiles": [profile.profile_id for profile in sample],
            "devices": [device_id for device_id, name in devices.tuples if is_device(name)],
            "depth": wanted.depth,
            "is_whole_run": wanted.steps.is_whole_run,
            "is_by_op": wanted.by == Grouping.OP,
            "is_by_time": wanted.sort == Ranking.TIME,
        }
        rows = db.query(_BREAKDOWN.format(keys=_KEYS[wanted.by]), params, limit, offset)
        is_debugged = rows and was_debugged(connection, run.run_id)
    if not (profiles and filters.found_nothing(rows, offset)):
        notices = _notices_on_steps(run.name, timed, wanted.steps)
    elif run.pruned_at:
        return rows.with_notices(filters.pruned_notice(run.name, "timings of ops"))
    else:
        notices = [f"No op was timed there; the run has {some_of(devices.column('name'))}."]
    if len(sample) < len(profiles):
        last = max(profile.step or 0 for profile in profiles)
        notices.append(
            f"The ops are from {len(sample):,} of the {len(profiles):,} profiles,"
            f" so rare ops may be missing. `--step ..{last}` reads them all, more slowly."
        )
    if is_debugged:
        notices.append("The debugger was on: its Debug ops and its delays are in these times.")
    if wanted.sort == Ranking.MEMORY and rows and not offset and rows[0]["allocated_bytes"] is None:
        notices.append("Memory was not traced, so this order means nothing.")
    return rows.with_notices(*notices)


def typical_step(db: Client, ref: RunRef, steps: StepRange) -> Row:
    """Gives the medians of whole steps, from the stored figures where those cover them."""
    with db.snapshot() as connection:
        run = resolve(db, ref)
        profiles = _profiles_in(timed_profiles(connection, run.run_id), steps)
        ids = [profile.profile_id for profile in profiles]
        params = {"id": run.run_id, "profiles": ids, "sampled": len(_sample(profiles, steps))}
        stored = db.query(_TYPICAL_STEP, params) if steps.is_whole_run else None
        return (stored or db.query(_CHOSEN_STEPS, params))[0]


def step_times(db: Client, ref: RunRef, most: int) -> Rows:
    """Lists the time of each profiled step, for charts."""
    rows = db.query(_STEP_TIMES, [resolve(db, ref).run_id])
    sample = rows.tuples[:: max(len(rows) - 1, 0) // max(most, 1) + 1]
    return Rows(rows.columns, sample, hidden=len(rows) - len(sample))


def _profiles_in(timed: list[Profile], steps: StepRange) -> list[Profile]:
    """Chooses the profiles to sum up. For a whole run, warm-up is left out."""
    chosen = [profile for profile in timed if profile.step in steps]
    if not steps.is_whole_run:
        return chosen
    return [profile for profile in chosen or timed if profile.role != Role.WARM_UP]


def _notices_on_steps(run: str, timed: list[Profile], steps: StepRange) -> list[str]:
    known = {profile.step for profile in timed} - {None}
    if not timed:
        return [
            f"{run} has no op timings. They come from the profiler (`tfarchive record"
            " --mode profile`), or from RunMetadata of a Session run with FULL_TRACE."
        ]
    if not steps.is_whole_run:
        if not any(step in steps for step in known):
            return [f"No such step was profiled; {run} has {filters.describe_span(known)}."]
    elif not known:
        return ["No steps were marked, so these are totals over the whole recording."]
    elif len(known) == 1:
        return ["Only one step was timed. If it was the first, it includes warm-up."]
    return []


def _sample(profiles: list[Profile], steps: StepRange) -> list[Profile]:
    """Samples whole steps of a large run, unless steps were asked for.

    They are taken as if at random, but repeatably: an even spacing could coincide with steps that
    take turns, as evaluation does.
    """
    if not steps.is_whole_run:
        return profiles
    by_step: defaultdict[int | None, list[Profile]] = defaultdict(list)
    for profile in profiles:
        by_step[profile.step].append(profile)
    sample: list[Profile] = []
    rows = 0
    for count, own in enumerate(sorted(by_step.values(), key=_hash_of_step)):
        if count >= _FEWEST_SAMPLED_STEPS and rows >= _MOST_TIMING_ROWS:
            break
        sample += own
        rows += sum(profile.node_stats for profile in own)
    return sample


def _hash_of_step(profiles: list[Profile]) -> int:
    return sum(profile.profile_id for profile in profiles) % (1 << 64)
