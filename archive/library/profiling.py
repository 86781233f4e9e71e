"""What takes the time and the memory in a typical step of one run."""

from collections import defaultdict
from typing import NamedTuple

from archive.errors import UsageError
from archive.library import filters
from archive.library.base import ArchiveBase
from archive.library.filters import Steps
from archive.library.references import Run, RunRef, some_of
from archive.library.rows import Row, Rows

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
        SELECT {keys}, count(*) AS ops, sum(executions) AS executions,
            sum(host_us) AS host_us, sum(kernel_us) AS kernel_us, sum(copy_us) AS copy_us,
            sum(coalesce(host_us, 0) + coalesce(kernel_us, 0) + coalesce(copy_us, 0))
                FILTER (WHERE num_nonnulls(host_us, kernel_us, copy_us) > 0) AS time_us,
            sum(allocated_bytes) AS allocated_bytes, max(peak_bytes) AS peak_bytes
        FROM timings
        GROUP BY profile_id, {keys}
    ), typical AS (
        SELECT {keys},
            percentile_cont(0.5) WITHIN GROUP (ORDER BY time_us) AS time_us,
            percentile_cont(0.25) WITHIN GROUP (ORDER BY time_us) AS time_p25_us,
            percentile_cont(0.75) WITHIN GROUP (ORDER BY time_us) AS time_p75_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY host_us) AS host_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY kernel_us) AS kernel_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY copy_us) AS copy_us,
            _bigint_or_null(percentile_disc(0.5) WITHIN GROUP (ORDER BY allocated_bytes))
                AS allocated_bytes,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY peak_bytes) AS op_peak_bytes,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY ops) AS ops,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY executions)::bigint AS executions,
            count(*) AS profiles
        FROM each_profile
        GROUP BY {keys}
    )
    SELECT %(name)s::text AS run, *, {weight} / nullif(sum({weight}) OVER (), 0) AS share
    FROM typical
    ORDER BY {weight} DESC NULLS LAST, {keys}
"""

_TYPICAL_STEP = """
    SELECT count(*) AS profiles, min(step) AS first_step, max(step) AS last_step,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY step_us) AS step_us,
        percentile_cont(0.25) WITHIN GROUP (ORDER BY step_us) AS step_p25_us,
        percentile_cont(0.75) WITHIN GROUP (ORDER BY step_us) AS step_p75_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY host_us) AS host_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY kernel_us) AS kernel_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY copy_us) AS copy_us,
        percentile_disc(0.5) WITHIN GROUP (ORDER BY allocated_bytes) AS allocated_bytes,
        percentile_disc(0.5) WITHIN GROUP (ORDER BY peak_bytes) AS peak_bytes,
        %s::bigint AS sampled_profiles
    FROM profile_summary
    WHERE run_id = %s AND profile_id = ANY(%s::bigint[])
"""

_HAS_DEBUGGER_OPS = """
    SELECT true FROM ops
    WHERE run_id = %s AND kind = 'profiled' AND op_type ~ '^Debug(Identity|NumericSummary)' LIMIT 1
"""


class _Timed(NamedTuple):
    profile_id: int
    step: int | None
    timing_rows: int


def _hash_of_step(profiles: list[_Timed]) -> int:
    return sum(profile.profile_id for profile in profiles) % (1 << 64)


def _sample(profiles: list[_Timed], step: Steps) -> list[_Timed]:
    """All, if steps were asked for. Otherwise whole steps as if at random, but repeatably:
    an even spacing could fall in with steps that take turns, as evaluation does."""
    if filters.step_bounds(step) != (None, None):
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


class Profiling(ArchiveBase):
    def profile(
        self,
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
        Without a `step`, a large run is sampled, and a notice says so.
        """
        for what, given, known in (("grouped by", by, _GROUPINGS), ("sorted by", sort, _WEIGHTS)):
            if given not in known:
                raise UsageError(f"A profile is {what} {' or '.join(known)}, not {given!r}.")
        if depth < 1:
            raise UsageError("A scope's depth is at least 1.")
        with self._snapshot():
            found = self.resolve(run)
            profiles, notices = self._timed_profiles(found, step)
            sample = _sample(profiles, step)
            if len(sample) < len(profiles):
                last = max(profile.step or 0 for profile in profiles)
                notices.append(
                    f"The ops' figures are from {len(sample):,} of the {len(profiles):,} profiles,"
                    f" so rare ops may be missing. `--step ..{last}` reads them all, more slowly."
                )
            devices = self._query(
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
            }
            statement = _BREAKDOWN.format(keys=_GROUPINGS[by], weight=_WEIGHTS[sort])
            rows = self._query(statement, params, limit, offset)
            if rows and self._value(_HAS_DEBUGGER_OPS, [found.run_id]):
                notices.append(
                    "The debugger was on: its Debug ops and its delays are in these times."
                )
        if profiles and not (rows or rows.hidden or offset):
            notices = [
                filters.pruned_notice(found.name, "timings of ops")
                if found.pruned_at
                else f"No op was timed there; the run has {some_of(devices.column('name'))}."
            ]
        elif sort == "memory" and rows and rows[0]["allocated_bytes"] is None and not offset:
            notices.append("Memory was not traced, so this order means nothing.")
        return rows.with_notices(*notices)

    def typical_step(self, run: RunRef, *, step: Steps = None) -> Row:
        """Medians of whole steps, over all the profiles from which `profile` takes its sample."""
        with self._snapshot():
            found = self.resolve(run)
            profiles, _ = self._timed_profiles(found, step)
            ids = [profile.profile_id for profile in profiles]
            return self._query(_TYPICAL_STEP, [len(_sample(profiles, step)), found.run_id, ids])[0]

    def _timed_profiles(self, run: Run, step: Steps) -> tuple[list[_Timed], list[str]]:
        """The profiles to sum up, and what a reader should know about the choice."""
        found = self._query(
            "SELECT profile_id, step, node_stats FROM profiles"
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
        elif len(steps) == 2:  # The median of two is their mean, which warm-up would distort.
            chosen.remove(steps[0])
            notices.append(f"Step {steps[0]}, the first of two, is left out as warm-up.")
        return [profile for profile in timed if profile.step in chosen], notices
