-- Time and memory, op by op.

-- The rows of compare_timings. Against several baselines, an op is matched with the first, and followed
-- from there by its key. Its time is that of the runs in which both the step and the op itself are at
-- their present level.
CREATE OR REPLACE FUNCTION _compare_timings(baseline_ids integer[], id integer, thresholds _thresholds)
RETURNS SETOF timing_comparison
LANGUAGE plpgsql STABLE
SET search_path = tfarchive
SET jit = off  -- 9 ms against 2 s.
-- The planner takes a run that it has not sampled for one row: 11 ms against 49 for 150 ops.
SET enable_nestloop = off AS $$
DECLARE
    measured_alike integer[] := _comparable(baseline_ids, id, 'step_time');
    comparable integer[] := _present_level(measured_alike, 'step_time');
    ids integer[] := coalesce(nullif(comparable, '{}'), baseline_ids[1:1]);
    shift _shift := _shift_between(comparable, id, thresholds.min_samples);
    -- Beside a long wait for input or between steps, an op's change must be the larger to matter.
    min_us double precision := thresholds.min_share * greatest(
        (_pooled(ids, 'step_time')).median, (SELECT input_us + coalesce(between_us, 0) + tracing_us FROM typical_steps WHERE run_id = id)
    );
    min_bytes double precision := thresholds.min_share
        * (_pooled(_baseline_for(baseline_ids, id, 'allocated_memory'), 'allocated_memory')).median;
BEGIN
    -- Against a run without timings, no op can be said to be added or removed.
    IF NOT EXISTS (SELECT FROM op_rollups WHERE run_id = id)
        OR NOT EXISTS (SELECT FROM op_rollups WHERE run_id = ids[1])
    THEN
        RETURN;
    END IF;

    RETURN QUERY
    -- Only an op that is heavy in some run can get a verdict, so only those need a level of their own.
    WITH levels AS MATERIALIZED (
        SELECT op_key,
            CASE WHEN max(time_us) >= min_us THEN _present_level(ids, 'step_time', op_key) END AS time_ids,
            CASE WHEN max(allocated_bytes) >= min_bytes AND max(allocated_bytes) > min(allocated_bytes)
                THEN _present_level(measured_alike, 'allocated_memory', op_key)
            END AS memory_ids
        FROM op_figures
        WHERE cardinality(measured_alike) > 1 AND run_id = ANY (measured_alike || id)
        GROUP BY op_key
        HAVING max(time_us) >= min_us OR max(allocated_bytes) >= min_bytes
    ),
    history AS (
        SELECT t.run_id, o.op_key, t.device_id, t.samples, t.time_us, t.p25, t.p75, t.allocated_bytes,
            t.run_id = ANY (coalesce(l.time_ids, ids)) AS counts_for_time,
            t.run_id = ANY (coalesce(l.memory_ids, measured_alike)) AS counts_for_memory
        FROM op_rollups AS t
        JOIN ops AS o USING (run_id, op_id)
        LEFT JOIN levels AS l ON l.op_key = o.op_key
        WHERE cardinality(measured_alike) > 1 AND t.run_id = ANY (measured_alike) AND o.run_id = ANY (measured_alike)
    ),
    -- A slowdown that all the ops of a run share is a shift, and must not count as an op's own spread.
    by_run AS (
        SELECT h.run_id, percentile_cont(0.5) WITHIN GROUP (ORDER BY h.time_us / latest.time_us) AS slowness
        FROM history AS h
        JOIN history AS latest USING (op_key, device_id)
        WHERE latest.run_id = ids[1] AND h.counts_for_time AND latest.counts_for_time
            AND least(h.time_us, latest.time_us) >= 10
        GROUP BY h.run_id
    ),
    pooled AS (
        SELECT
            op_key, device_id, sum(samples) FILTER (WHERE counts_for_time) AS samples,
            percentile_cont(0.5) WITHIN GROUP (ORDER BY time_us) FILTER (WHERE counts_for_time) AS time_us,
            sqrt(sum(_median_error(time_us, p25, p75, samples) ^ 2) FILTER (WHERE counts_for_time))
                / count(*) FILTER (WHERE counts_for_time) AS error,
            _run_to_run_error(
                percentile_cont('{0.25, 0.5, 0.75}'::float8[]) WITHIN GROUP (ORDER BY time_us / coalesce(slowness, 1))
                    FILTER (WHERE counts_for_time),
                count(*) FILTER (WHERE counts_for_time)
            ) AS run_to_run_error,
            percentile_cont('{0.25, 0.5, 0.75}'::float8[]) WITHIN GROUP (ORDER BY allocated_bytes)
                FILTER (WHERE counts_for_memory) AS bytes
        FROM history
        LEFT JOIN by_run USING (run_id)
        GROUP BY op_key, device_id
    ),
    baseline AS (
        SELECT
            m.op_id AS matched_op_id, t.device_id, t.op_key, t.graph, t.op_name, t.op_type, t.p25, t.p75, t.deciles,
            coalesce(p.samples, t.samples) AS samples,
            coalesce(p.time_us, t.time_us) AS time_us,
            coalesce(p.error, _median_error(t.time_us, t.p25, t.p75, t.samples)) AS error,
            p.run_to_run_error,
            coalesce(p.bytes, ARRAY[t.allocated_p25, t.allocated_bytes, t.allocated_p75]) AS bytes
        FROM _timed_ops AS t
        LEFT JOIN _align_ops(ids[1], id, 'profiled') AS m ON m.baseline_op_id = t.op_id
        LEFT JOIN pooled AS p ON (p.op_key, p.device_id) = (t.op_key, t.device_id)
        WHERE t.run_id = ids[1]
    ),
    -- Among hundreds of ops some small one is always off by chance, so a gain must also stand out from
    -- the noise of the large ones. The two noisiest may be restless in themselves.
    noise AS (
        SELECT max(us) AS us
        FROM (
            SELECT time_us * greatest(sqrt(2) * error, run_to_run_error) AS us
            FROM baseline WHERE graph <> '(profile: input)' ORDER BY 1 DESC OFFSET 2
        ) AS rest
    )
    SELECT
        row_number() OVER (ORDER BY
            array_position('{slower, faster}', j.verdict), abs(j.gained_us) DESC NULLS LAST,
            j.graph COLLATE "C", j.op_name COLLATE "C", d.name COLLATE "C", j.verdict
        ),
        j.op_name, d.name, b.time_us, r.time_us, j.verdict, j.gained_us,
        CASE WHEN comparable <> '{}' THEN r.time_us / nullif(b.time_us, 0) - 1 END,
        j.graph, coalesce(r.op_type, b.op_type), b.op_name, b.p25, b.p75, r.p25, r.p75, b.samples, r.samples::bigint,
        b.bytes[2], r.allocated_bytes,
        CASE WHEN comparable <> '{}' THEN _memory_verdict(
            b.bytes[2], b.bytes[1], b.bytes[3], r.allocated_bytes, r.allocated_p25, r.allocated_p75,
            thresholds.min_memory_change, min_bytes
        ) END,
        b.deciles, r.deciles, coalesce(r.op_key, b.op_key)
    FROM baseline AS b
    FULL JOIN (SELECT * FROM _timed_ops WHERE run_id = id) AS r
        ON (r.op_id, r.device_id) = (b.matched_op_id, b.device_id)
    CROSS JOIN LATERAL (
        SELECT coalesce(r.op_name, b.op_name) AS op_name, coalesce(r.graph, b.graph) AS graph,
            CASE
                WHEN b.time_us IS NULL THEN 'added'
                WHEN r.time_us IS NULL THEN 'removed'
                WHEN comparable = '{}' THEN 'too_few_samples'
                ELSE _op_verdict(
                    b.time_us, r.time_us, least(b.samples, r.samples),
                    greatest(sqrt(b.error ^ 2 + _median_error(r.time_us, r.p25, r.p75, r.samples) ^ 2), b.run_to_run_error),
                    -- Where the series shows the op's own scatter, that of the other ops is not needed.
                    CASE WHEN b.run_to_run_error IS NULL OR shift.is_run_wide THEN shift
                        ELSE ROW(shift.log_ratio, false, 0, shift.ops)::_shift
                    END,
                    greatest(min_us, thresholds.min_score * (TABLE noise)), thresholds
                )
            END AS verdict,
            CASE WHEN comparable <> '{}' THEN coalesce(r.time_us, 0) - coalesce(b.time_us, 0) * _shift_factor(shift) END
                AS gained_us
    ) AS j
    LEFT JOIN (SELECT DISTINCT device_id, name FROM devices WHERE run_id IN (ids[1], id)) AS d
        ON d.device_id = coalesce(r.device_id, b.device_id)
    ORDER BY 1;
END
$$;

CREATE OR REPLACE FUNCTION compare_timings(
    baseline text,
    run text,
    min_change double precision DEFAULT _default('min_change'),
    min_share double precision DEFAULT _default('min_share'),
    min_samples integer DEFAULT _default('min_samples')::integer,
    min_score double precision DEFAULT _default('min_score'),
    min_memory_change double precision DEFAULT _default('min_memory_change')
) RETURNS SETOF timing_comparison
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN QUERY SELECT * FROM _compare_timings(ARRAY[_run_id(baseline)], _run_id(run), _thresholds_of(
        min_change => min_change, min_memory_change => min_memory_change, min_share => min_share,
        min_samples => min_samples, min_score => min_score
    ));
END
$$;

COMMENT ON FUNCTION compare_timings IS 'One row for each profiled op and device of either run; none unless both have op timings. After any run-wide shift, an op is slower or faster if its median changed by more than min_change (a fraction), by min_share of the step, and by min_score standard errors, over at least min_samples steps a side. Its memory must change by min_memory_change, and by min_share of what the step allocates.';
