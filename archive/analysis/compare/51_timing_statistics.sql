-- Medians, their errors and the run-wide shift, on which 52_slowdown_verdict.sql rests.
-- Times are compared as logarithms of ratios, so that errors are relative and slower mirrors faster.

CREATE OR REPLACE VIEW _timed_ops AS
SELECT
    t.run_id, t.op_id, t.device_id, t.samples, t.time_us, t.p25, t.p75, t.deciles, t.host_us, t.kernel_us, t.copy_us,
    t.allocated_bytes, t.allocated_p25, t.allocated_p75, o.op_key, o.graph, o.op_name, o.op_type, t.frequency
FROM op_rollups AS t
JOIN ops AS o USING (run_id, op_id);

CREATE OR REPLACE FUNCTION _waits_for_input(op_type text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(op_type LIKE ANY ('{%IteratorGetNext%, QueueDequeue%}'), false);

-- What a run's ops take in a typical step. The input pipeline's work overlaps the step, and is left out.
-- So are the ops that wait for it.
CREATE OR REPLACE VIEW _step_ops AS
SELECT
    run_id, op_id, op_name, graph = '(profile: eager)' AS is_eager, samples, deciles,
    (time_us - coalesce(copy_us, 0)) * coalesce(frequency, 1) AS work_us,
    coalesce(copy_us, 0) * coalesce(frequency, 1) AS copy_us
FROM _timed_ops
WHERE graph <> '(profile: input)' AND frequency IS DISTINCT FROM 0 AND NOT _waits_for_input(op_type);

-- By how much equal runs are taken to differ in a figure. The debugger makes them differ more.
CREATE OR REPLACE FUNCTION _run_noise(figure text, run_noise double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN run_noise * CASE figure WHEN 'dump_step_time' THEN 3 ELSE 1 END;

-- The change between two times. Clocks tick in microseconds, so less than one counts as one.
CREATE OR REPLACE FUNCTION _log_ratio(baseline_us double precision, run_us double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN baseline_us + run_us IS NOT NULL THEN ln(greatest(run_us, 1) / greatest(baseline_us, 1)) END;

-- The standard deviation that quartiles imply, relative to the median.
CREATE OR REPLACE FUNCTION _deviation(median double precision, p25 double precision, p75 double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (p75 - p25) / 1.349 / greatest(median, 1);

-- The relative standard error of a median. The quartiles of few samples lie too close, hence the 2.
CREATE OR REPLACE FUNCTION _median_error(
    median double precision, p25 double precision, p75 double precision, samples bigint
) RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 1.253 * _deviation(median, p25, p75) / sqrt(greatest(samples - 2, 1));

-- The error of one run against the median of several, from how far those differ among themselves.
CREATE OR REPLACE FUNCTION _run_to_run_error(quartiles double precision[], runs bigint)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN runs >= 3 THEN
    _deviation(quartiles[2], quartiles[1], quartiles[3]) * sqrt((runs + 1.57) / (runs - 1))
END;

CREATE OR REPLACE FUNCTION _median(numbers double precision[]) RETURNS double precision
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY n) FROM unnest(numbers) AS n);
END
$$;

-- Those of the baselines whose figure was measured in the same way as the run's, in the given order.
CREATE OR REPLACE FUNCTION _comparable(baseline_ids integer[], id integer, figure text) RETURNS integer[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN ARRAY(
        SELECT b.run_id
        FROM run_figures AS b
        JOIN run_figures AS r USING (metric, basis)
        WHERE b.run_id = ANY (baseline_ids) AND r.run_id = id AND metric = figure
        ORDER BY array_position(baseline_ids, b.run_id)
    );
END
$$;

-- One figure over one run or several: the median of their medians, and so on.
CREATE OR REPLACE FUNCTION _pooled(ids integer[], figure text) RETURNS _spread
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN (
        SELECT ROW(
            sum(samples),
            _median(array_agg(value)), _median(array_agg(p25)), _median(array_agg(p75)),
            sqrt(sum(_median_error(value, p25, p75, samples) ^ 2)) / nullif(count(*), 0),
            CASE WHEN count(*) = 1 THEN max(deciles) END,
            count(*)
        )::_spread
        FROM run_figures
        WHERE run_id = ANY (ids) AND metric = figure
    );
END
$$;

-- Whether the run allocates what the baselines do, as far as is known. No machine changes that.
CREATE OR REPLACE FUNCTION _allocates_alike(baseline_ids integer[], id integer) RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce(
    abs(_log_ratio((_pooled(baseline_ids, 'allocated_memory')).median, (_pooled(ARRAY[id], 'allocated_memory')).median))
        < ln(1 + _default('min_memory_change')),
    true
);

-- By what factor a busier machine can have slowed the run: 1 if it shows no sign of that, and less
-- if the baselines' machine was the busier.
--
-- Other work takes a core away now from one op and now from another, so it raises op_jitter, the ratio
-- of the ops' slow executions to their fast ones. More work of an op's own raises both alike. Quiet
-- repeats of a model differed in it by up to 1.25 times, and busy ones were slower by up to its square.
CREATE OR REPLACE FUNCTION _contention(baseline_ids integer[], id integer) RETURNS double precision
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    jitter CONSTANT double precision := ln(
        (SELECT value FROM run_figures WHERE run_id = id AND metric = 'op_jitter')
        / (SELECT _median(array_agg(value)) FROM run_figures WHERE run_id = ANY (baseline_ids) AND metric = 'op_jitter')
    );
    slowdown double precision;
BEGIN
    IF (abs(jitter) > ln(1.25)) IS NOT TRUE THEN
        RETURN 1;
    END IF;
    slowdown := exp(
        sign(jitter) * _log_ratio((_pooled(baseline_ids, 'step_time')).median, (_pooled(ARRAY[id], 'step_time')).median)
    ) - 1;
    -- A run is not called busy for what is a small part of its slowdown, or if it does other work.
    RETURN CASE
        WHEN slowdown BETWEEN _default('min_step_change') AND 4 * (exp(2 * abs(jitter)) - 1)
            AND _allocates_alike(baseline_ids, id)
            AND (_step_parts(baseline_ids[1])).is_eager = (_step_parts(id)).is_eager
        THEN exp(2 * jitter) ELSE 1
    END;
END
$$;

-- The runs without those whose machine was busy, in the given order.
CREATE OR REPLACE FUNCTION _quiet_runs(ids integer[]) RETURNS integer[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    quietest CONSTANT integer[] := ARRAY(
        SELECT run_id FROM run_figures WHERE run_id = ANY (ids) AND metric = 'op_jitter'
        ORDER BY value, run_id LIMIT (cardinality(ids) + 3) / 4
    );
BEGIN
    RETURN ARRAY(SELECT id FROM unnest(ids) AS id WHERE id = ANY (quietest) OR _contention(quietest, id) <= 1);
END
$$;

-- What the ops' changes in time have in common, and how widely they scatter around that.
--
-- The shift is the median change by time, else the median change by op, else none. One of under 10%
-- is any machine's ordinary noise. A larger one counts only if most of the ops followed it, to within
-- a factor of two, and little of the time stayed as it was: otherwise some of the ops changed, and
-- they are to be named. From 1.5 times on, noise no longer hides that an op followed, so more must
-- have. Contention falls on any op at random, so under it the scatter is infinite.
CREATE OR REPLACE FUNCTION _shift_between(baseline_ids integer[], id integer, min_samples integer)
RETURNS _shift LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
BEGIN
    IF _contention(baseline_ids, id) <> 1 THEN
        RETURN (
            SELECT ROW(
                _log_ratio(_median(array_agg(total) FILTER (WHERE run_id <> id)), max(total) FILTER (WHERE run_id = id)),
                true, 'Infinity', max(ops) FILTER (WHERE run_id = id)
            )::_shift
            FROM (
                SELECT run_id, sum(work_us) AS total, count(*) AS ops FROM _step_ops
                WHERE run_id = ANY (baseline_ids || id) GROUP BY run_id
            ) AS totals
        );
    END IF;
    RETURN (
        -- The heaviest ops and a fair sample of the rest, at a cost that does not grow with the graph.
        WITH timed AS NOT MATERIALIZED (
            SELECT * FROM op_figures WHERE run_id = id AND time_us >= 10 AND graph <> '(profile: input)'
        ),
        chosen AS (
            (TABLE timed ORDER BY time_us DESC, op_key LIMIT 100) UNION (TABLE timed ORDER BY op_key LIMIT 200)
        ),
        changes AS (
            SELECT _log_ratio(b.time_us, r.time_us) AS change, least(b.time_us, r.time_us) AS weight,
                _deviation(r.time_us, r.p25, r.p75) AS deviation
            FROM chosen AS r,
            LATERAL (
                SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY time_us) AS time_us, sum(samples) AS samples
                FROM unnest(baseline_ids) AS baseline_id,
                    LATERAL (SELECT * FROM op_figures WHERE run_id = baseline_id AND op_key = r.op_key LIMIT 1) AS f
            ) AS b
            WHERE b.time_us >= 10 AND least(b.samples, r.samples) >= min_samples
        ),
        candidates (preference, shift) AS (
            SELECT 1, min(change)
            FROM (SELECT change, sum(weight) OVER (ORDER BY change) / sum(weight) OVER () AS below FROM changes) AS c
            WHERE below >= 0.5
            UNION ALL
            SELECT 2, _median(array_agg(change)) FROM changes
            UNION ALL
            SELECT 3, 0
        ),
        best AS (
            SELECT shift
            FROM candidates, changes
            GROUP BY preference, shift
            HAVING shift = 0 OR count(*) >= 3 AND (
                abs(shift) < ln(1.1)
                OR count(*) FILTER (
                        WHERE change * sign(shift) >= abs(shift) / 3 AND abs(change - shift) <= ln(2)
                    ) >= 0.6 * count(*)
                    AND (abs(shift) < ln(1.5) OR count(*) FILTER (WHERE change * sign(shift) >= abs(shift) / 3) >= 0.8 * count(*))
                    AND sum(weight) FILTER (WHERE abs(change) >= abs(shift) / 3) >= 0.75 * sum(weight)
            )
            ORDER BY preference
            LIMIT 1
        )
        -- Where many ops really changed they scatter widely, and that is no noise. So the scatter is
        -- held to what the steps of the run, and a machine that shifted this much, can account for.
        SELECT ROW(
            coalesce(max(shift), 0),
            coalesce(abs(max(shift)) >= ln(1.1), false),
            coalesce(least(
                1.483 * _median(array_agg(abs(change - shift))),
                _median(array_agg(deviation)) + abs(max(shift)) / 4
            ), 0),
            count(*)
        )::_shift
        FROM changes, best
    );
END
$$;

-- The factor by which a run-wide shift multiplies every op's time; 1 without one.
CREATE OR REPLACE FUNCTION _shift_factor(shift _shift) RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN (shift).is_run_wide THEN exp((shift).log_ratio) ELSE 1 END;

-- An op's change beyond the shift. One that did not follow a run-wide shift has not changed either.
CREATE OR REPLACE FUNCTION _beyond_shift(log_ratio double precision, shift _shift) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN log_ratio - CASE
    WHEN (shift).is_run_wide
        THEN greatest(least((shift).log_ratio, 0), least(greatest((shift).log_ratio, 0), log_ratio))
    ELSE (shift).log_ratio
END;
