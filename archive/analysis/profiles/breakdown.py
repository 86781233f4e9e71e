"""The query that breaks a typical step down by op, kernel, type, scope or device."""

from typing import NamedTuple

from archive.analysis.filters import Grouping


class _Level(NamedTuple):
    """What to read, the columns to group by, and those to show."""

    timings: str
    keys: str
    shown: str
    more: str = ""


_OPS = "(SELECT *, NULL::text AS kernel, NULL::text AS file, 0 AS line FROM op_timings)"
_KERNELS = """(
    SELECT *, NULL::text AS scope, NULL::bigint AS allocated_bytes, NULL::bigint AS peak_bytes
    FROM kernel_timings
)"""
# An op's replicas and its devices of one kind add up. Where there is just one, it keeps its name.
_OP = """
    graph, CASE least_name WHEN greatest_name THEN least_name ELSE any_replica END AS op_name,
    op_type, CASE least_device WHEN greatest_device THEN device_name ELSE device_kind || '*' END
        AS device
"""
_OP_SOURCES = """(
    SELECT array_agg(file || ':' || line ORDER BY file, line) FROM (
        SELECT DISTINCT file, line FROM timed_nodes AS n
        WHERE n.run_id = %(id)s AND n.op_id = typical.op_id AND file IS NOT NULL
    ) AS places
)"""
_LEVELS = {
    Grouping.OP: _Level(
        _OPS, "graph, any_replica, op_type, device_kind", _OP, f", devices, {_OP_SOURCES} AS source"
    ),
    Grouping.KERNEL: _Level(
        _KERNELS,
        "graph, any_replica, op_type, device_kind, kernel, file, line",
        f"kernel, {_OP}",
        ", devices, CASE WHEN file IS NOT NULL THEN ARRAY[file || ':' || line] END AS source",
    ),
    Grouping.TYPE: _Level(_OPS, "op_type", "op_type"),
    Grouping.SCOPE: _Level(_OPS, "outer_scope", "outer_scope AS scope"),
    Grouping.DEVICE: _Level(_OPS, "host, device", "host, device"),
}

# The input pipeline runs beside the step, whose wait for it is already an op.
_IS_PIPELINE = "(starts_with(graph, '(profile: input)') AND op_type !~ '^IteratorGetNext')"

# The names in braces cannot be parameters.
_BREAKDOWN = """
    WITH timings AS (
        SELECT *, _without_replica(op_name) AS any_replica,
            rtrim(device, '0123456789') AS device_kind,
            coalesce(array_to_string((string_to_array(scope, '/'))[:%(depth)s], '/'), '(no scope)')
                AS outer_scope
        FROM {timings} AS t
        WHERE run_id = %(id)s AND profile_id = ANY(%(profiles)s::bigint[])
            AND device_id = ANY(%(devices)s::bigint[])
            AND (%(ops)s::bigint[] IS NULL OR op_id = ANY(%(ops)s::bigint[]))
            AND ({has_pipeline} OR NOT (%(is_by_time)s AND {is_pipeline}))
    ), each_profile AS (
        SELECT {keys}, count(*) AS ops, min(op_id) AS op_id, count(DISTINCT device_id) AS devices,
            min(op_name COLLATE "C") AS least_name, max(op_name COLLATE "C") AS greatest_name,
            min(device_id) AS least_device, max(device_id) AS greatest_device,
            min(device COLLATE "C") AS device_name,
            count(*) OVER (PARTITION BY {keys}) AS profiles, bool_and({is_pipeline}) AS is_pipeline,
            -- What the typical steps run is measured in them alone.
            NOT %(is_whole_run)s OR role IS NOT DISTINCT FROM 'typical'
                OR bool_or(role = 'typical') OVER (PARTITION BY {keys}) IS NOT TRUE AS counts,
            sum(executions) AS executions,
            sum(host_us) AS host_us, sum(kernel_us) AS kernel_us, sum(copy_us) AS copy_us,
            sum(coalesce(host_us, 0) + coalesce(kernel_us, 0) + coalesce(copy_us, 0))
                FILTER (WHERE num_nonnulls(host_us, kernel_us, copy_us) > 0) AS time_us,
            sum(allocated_bytes) FILTER (WHERE %(has_sizes)s) AS allocated_bytes,
            max(peak_bytes) AS peak_bytes
        FROM timings
        GROUP BY profile_id, role, {keys}
    ), medians AS (
        SELECT {keys}, min(op_id) AS op_id, max(devices) AS devices,
            min(least_name) AS least_name, max(greatest_name) AS greatest_name,
            min(least_device) AS least_device, max(greatest_device) AS greatest_device,
            min(device_name) AS device_name,
            percentile_cont(ARRAY[0.25, 0.5, 0.75]) WITHIN GROUP (ORDER BY time_us) AS us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY host_us) AS host_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY kernel_us) AS kernel_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY copy_us) AS copy_us,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY allocated_bytes) AS bytes,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY peak_bytes) AS op_peak_bytes,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY ops) AS ops,
            percentile_disc(0.5) WITHIN GROUP (ORDER BY executions)::bigint AS executions,
            max(profiles) AS profiles, bool_and(is_pipeline) AS is_pipeline
        FROM each_profile
        WHERE counts
        GROUP BY {keys}
    ), typical AS (
        -- A long run is sampled, so an op's figures are the stored ones that compare shows.
        SELECT {keys}, m.op_id, devices,
            least_name, greatest_name, least_device, greatest_device, device_name,
            coalesce(r.time_us, us[2]) AS time_us,
            coalesce(r.p25, us[1]) AS time_p25_us, coalesce(r.p75, us[3]) AS time_p75_us,
            coalesce(r.host_us, m.host_us) AS host_us,
            coalesce(r.kernel_us, m.kernel_us) AS kernel_us,
            coalesce(r.copy_us, m.copy_us) AS copy_us,
            _bigint_or_null(coalesce(r.allocated_bytes, bytes)::numeric) AS allocated_bytes,
            op_peak_bytes, ops, executions, profiles, is_pipeline
        FROM medians AS m
        LEFT JOIN (
            SELECT * FROM op_rollups WHERE run_id = %(id)s AND %(is_whole_run)s AND %(is_by_op)s
        ) AS r ON (r.op_id, r.device_id) = (m.op_id, least_device)
            AND (least_name, least_device) = (greatest_name, greatest_device)
    )
    SELECT %(name)s::text AS run, {shown}, time_us, time_p25_us, time_p75_us,
        host_us, kernel_us, copy_us, allocated_bytes, op_peak_bytes, ops, executions, profiles,
        part / nullif(sum(part) OVER (), 0) AS share{more}, %(id)s::integer AS run_id
    FROM typical, LATERAL (
        -- An op that ran in one step of a hundred, as an initialiser does, weighs a hundredth.
        SELECT CASE WHEN %(is_by_time)s THEN time_us ELSE allocated_bytes END * profiles AS weight
    ) AS ranked, LATERAL (
        SELECT CASE WHEN NOT (%(is_by_time)s AND is_pipeline) THEN weight END AS part
    ) AS shared
    ORDER BY weight DESC NULLS LAST, {keys}
"""


def breakdown_query(by: Grouping) -> str:
    has_pipeline = by in (Grouping.OP, Grouping.KERNEL)
    level = _LEVELS[by]._asdict()
    return _BREAKDOWN.format(**level, is_pipeline=_IS_PIPELINE, has_pipeline=has_pipeline)
