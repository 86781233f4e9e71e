"""What takes the time and the memory in a typical step of one run."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from archive.analysis import filters
from archive.analysis.filters import Grouping, Ranking, StepRange
from archive.analysis.profiles.breakdown import breakdown_query
from archive.analysis.profiles.timed import (
    Profile,
    Role,
    batches_in_step,
    timed_profiles,
    was_debugged,
)
from archive.analysis.runs.queries import timing_notices
from archive.analysis.runs.references import RunRef, resolve, some_of
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.errors import UsageError
from archive.formats.captures.phases import Phase

# A breakdown takes 10 to 20 microseconds for each timing row, so a large run is sampled.
_MOST_TIMING_ROWS = 120_000
_FEWEST_SAMPLED_STEPS = 15

_CHOSEN_STEPS = """
    SELECT count(*) AS profiles, min(step) AS first_step, max(step) AS last_step,
        coalesce(
            percentile_cont(0.5) WITHIN GROUP (ORDER BY period_us),
            percentile_cont(0.5) WITHIN GROUP (ORDER BY step_us)
        ) AS step_us,
        coalesce(
            percentile_cont(0.25) WITHIN GROUP (ORDER BY period_us),
            percentile_cont(0.25) WITHIN GROUP (ORDER BY step_us)
        ) AS step_p25_us,
        coalesce(
            percentile_cont(0.75) WITHIN GROUP (ORDER BY period_us),
            percentile_cont(0.75) WITHIN GROUP (ORDER BY step_us)
        ) AS step_p75_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY host_us) AS host_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY kernel_us) AS kernel_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY copy_us) AS copy_us,
        _bigint_or_null((percentile_cont(0.5) WITHIN GROUP (ORDER BY allocated_bytes))::numeric)
            AS allocated_bytes,
        CASE WHEN bool_or(is_capture) THEN max(peak_bytes) ELSE
            _bigint_or_null((percentile_cont(0.5) WITHIN GROUP (ORDER BY peak_bytes))::numeric)
        END AS peak_bytes,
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
_PARTS = ("input_us", "compute_us", "transfer_us", "between_us", "tracing_us", "eager_us")
_PART = "_typical_part(array_agg(period_us), array_agg(span_us), array_agg({0})) AS {0}"
# As the view typical_steps, for any steps.
_SPLIT = f"""
    SELECT min(phase) AS phase, count(period_us) AS periods, {", ".join(map(_PART.format, _PARTS))},
        (
            SELECT sum(traces) FROM profiles
            WHERE run_id = %(id)s AND (%(is_typical)s OR profile_id = ANY(%(ids)s::bigint[]))
        ) AS traces,
        percentile_disc(0.5) WITHIN GROUP (ORDER BY eager_ops) AS eager_ops,
        mode() WITHIN GROUP (ORDER BY input_stage)
            FILTER (WHERE 2 * input_stage_us >= input_us) AS input_stage,
        avg(period_us) AS mean_period_us, %(batches)s::bigint AS batches
    FROM profiles
    WHERE run_id = %(id)s AND profile_id = ANY(%(ids)s::bigint[])
"""
# Periods and the steps' own times do not belong in one chart, and nor do two phases.
_STEP_TIMES = """
    SELECT step, CASE WHEN typical.has_period THEN period_us ELSE span_us END AS step_us
    FROM profiles, (
        SELECT count(period_us) > 0, min(phase) FROM profiles
        WHERE run_id = %(id)s AND role = 'typical'
    ) AS typical (has_period, phase)
    WHERE run_id = %(id)s AND step IS NOT NULL AND span_us IS NOT NULL
        AND (period_us IS NOT NULL OR NOT typical.has_period)
        AND (profiles.phase = typical.phase) IS NOT FALSE
    ORDER BY step, position
"""
_OPS = """
    SELECT op_id, graph, ARRAY[op_name, _without_replica(op_name)] AS names FROM ops
    WHERE run_id = %s AND kind = 'profiled'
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
    op: str | None
    phase: str | None


def profile_run(db: Client, ref: RunRef, wanted: Breakdown, limit: int | None, offset: int) -> Rows:
    """Breaks a run's time and memory down, the largest part first."""
    filters.check_choice(wanted.by, Grouping, "A profile is grouped by")
    filters.check_choice(wanted.sort, Ranking, "A profile is sorted by")
    if wanted.depth < 1:
        raise UsageError("A scope's depth is at least 1.")
    with db.snapshot() as connection:
        run = resolve(db, ref)
        timed = timed_profiles(connection, run.run_id)
        profiles = _profiles_in(timed, wanted.steps, wanted.phase)
        sample = _sample(profiles, wanted.steps)
        devices = db.query(_DEVICES, [run.run_id])
        is_device = filters.device_matcher(wanted.device)
        # There, an op's row for the CPU has what it took from any device's allocator.
        is_offloaded = any(each.is_capture and each.kernel_us for each in sample)
        params = {
            "id": run.run_id,
            "name": run.name,
            "profiles": [profile.profile_id for profile in sample],
            "devices": [device_id for device_id, name in devices.tuples if is_device(name)],
            "depth": wanted.depth,
            "is_whole_run": _are_typical(profiles, wanted.steps, wanted.phase),
            "is_by_op": wanted.by == Grouping.OP,
            "ops": _ops_named(db, run.run_id, wanted.op),
            "has_sizes": not (is_offloaded and wanted.by == Grouping.DEVICE),
            "is_by_time": wanted.sort == Ranking.TIME,
        }
        rows = db.query(breakdown_query(Grouping(wanted.by)), params, limit, offset)
        is_debugged = rows and was_debugged(connection, run.run_id)
        rows = rows.with_notices(*timing_notices(db, [run.run_id]))
    if not (profiles and filters.found_nothing(rows, offset)):
        notices = _notices_on_steps(run.name, timed, wanted.steps, wanted.phase)
    elif run.pruned_at:
        return rows.with_notices(filters.pruned_notice(run.name, "timings of ops"))
    elif params["ops"] == []:
        notices = [f"No profiled op matches {wanted.op!r}; * stands for any text."]
    elif wanted.by == Grouping.KERNEL:
        notices = ["No kernel was timed there. Only ops on an accelerator or under XLA have any."]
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
        notices.append(
            "The capture gives no memory for these rows, so this order means nothing."
            " `--peaks` shows each allocator's."
            if any(each.is_capture and each.peak_bytes for each in timed)
            else "Memory is not known, so this order means nothing."
        )
    return rows.with_notices(*notices)


def typical_step(db: Client, ref: RunRef, steps: StepRange, phase: str | None) -> Row:
    """Gives the medians of whole steps, from the stored figures where those cover them."""
    with db.snapshot() as connection:
        run = resolve(db, ref)
        profiles = _profiles_in(timed_profiles(connection, run.run_id), steps, phase)
        ids = [profile.profile_id for profile in profiles]
        params = {"id": run.run_id, "profiles": ids, "sampled": len(_sample(profiles, steps))}
        stored = db.query(_TYPICAL_STEP, params) if _are_typical(profiles, steps, phase) else None
        typical = [p.profile_id for p in profiles if stored and p.role == Role.TYPICAL]
        chosen = {"ids": typical or ids, "is_typical": bool(typical)}
        split = db.query(_SPLIT, {"id": run.run_id, "batches": batches_in_step(profiles), **chosen})
        figures = stored or db.query(_CHOSEN_STEPS, params)
    return Rows([*figures.columns, *split.columns], [figures.tuples[0] + split.tuples[0]])[0]


def step_times(db: Client, ref: RunRef, most: int) -> Rows:
    """Lists the time of each profiled step, for charts."""
    rows = db.query(_STEP_TIMES, {"id": resolve(db, ref).run_id})
    sample = rows.tuples[:: max(len(rows) - 1, 0) // max(most, 1) + 1]
    return Rows(rows.columns, sample, hidden=len(rows) - len(sample))


def _ops_named(db: Client, run_id: int, pattern: str | None) -> list[int] | None:
    if pattern is None:
        return None
    named = filters.ops_named(pattern, db.query(_OPS, [run_id]), lambda op: op["names"])
    return [op["op_id"] for op in named]


def _profiles_in(timed: list[Profile], steps: StepRange, phase: str | None) -> list[Profile]:
    """Chooses the profiles to sum up, all of one phase. For a whole run, warm-up is left out."""
    chosen = [profile for profile in timed if profile.step in steps]
    if phase is not None:
        filters.check_choice(phase, Phase, "A step's phase is")
        chosen = timed = [profile for profile in chosen if profile.phase == phase]
    elif chosen:
        typical = {profile.phase for profile in timed if profile.role == Role.TYPICAL}
        counts = Counter(profile.phase for profile in chosen)
        main = max(counts, key=lambda each: (each in typical, counts[each]))
        chosen = [profile for profile in chosen if profile.phase in (main, None)]
    if not steps.is_whole_run:
        return chosen
    return [profile for profile in chosen or timed if profile.role != Role.WARM_UP]


def _are_typical(profiles: list[Profile], steps: StepRange, phase: str | None) -> bool:
    """Tells whether the run's stored figures are of these profiles."""
    has_typical = any(profile.role == Role.TYPICAL for profile in profiles)
    return steps.is_whole_run and (phase is None or has_typical)


def _notices_on_steps(
    run: str, timed: list[Profile], steps: StepRange, phase: str | None
) -> list[str]:
    known = {profile.step for profile in timed if phase in (None, profile.phase)} - {None}
    if not timed:
        return [
            f"{run} has no op timings. They come from the profiler (`tfarchive record"
            " --mode profile`), or from RunMetadata of a Session run with FULL_TRACE."
        ]
    if phase and not known:
        return [f"No profiled step of {run} is known to have the phase {phase}."]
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
