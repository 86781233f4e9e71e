-- Figures of whole runs, side by side.

-- The row run_wide_shift, if enough ops were timed in both runs to tell.
CREATE OR REPLACE FUNCTION _compare_shift(baseline_ids integer[], id integer, min_samples integer)
RETURNS SETOF run_comparison LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    shift _shift := _shift_between(_comparable(baseline_ids, id, 'step_time'), id, min_samples);
    result run_comparison;
BEGIN
    IF shift.ops >= 3 THEN
        result.metric := 'run_wide_shift';
        result.baseline_value := 1;
        result.run_value := exp(shift.log_ratio);
        result.verdict := CASE WHEN shift.is_run_wide THEN _time_verdict(shift.log_ratio, 0) ELSE 'unchanged' END;
        result.unit := 'factor';
        result.change := result.run_value - 1;
        result.baseline_samples := shift.ops;
        result.run_samples := shift.ops;
        result.note := CASE
            WHEN shift.scatter = 'Infinity'
                THEN 'In the slower run the ops'' times jump from step to step, as on a busy machine. None can be judged.'
            WHEN shift.is_run_wide THEN 'The ops changed alike. Each is judged beyond that.'
        END;
        RETURN NEXT result;
    END IF;
END
$$;

-- Names the parts of the step that have its verdict. Only a traced GPU makes several parts.
CREATE OR REPLACE FUNCTION _changed_parts(figures run_comparison[], step_verdict text) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT ', through ' || string_agg(label, ' and ' ORDER BY abs(run_value - baseline_value) DESC)
        FILTER (WHERE verdict = step_verdict)
    FROM unnest(figures)
    JOIN (VALUES ('host_time', 'CPU work'), ('kernel_time', 'GPU kernels'), ('copy_time', 'copies')) AS p (metric, label)
        USING (metric)
    HAVING count(*) > 1
);

CREATE OR REPLACE FUNCTION _compare_faults(baseline_id integer, id integer) RETURNS SETOF run_comparison
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    is_known CONSTANT boolean := (SELECT is_health_known FROM _run_health WHERE run_id = id);
    result run_comparison;
BEGIN
    result.metric := 'faults';
    result.unit := 'count';
    result.baseline_value := (SELECT faults FROM run_faults WHERE run_id = baseline_id);
    result.run_value := (SELECT faults FROM run_faults WHERE run_id = id);
    result.verdict := CASE
        WHEN result.run_value > result.baseline_value THEN 'more'
        WHEN NOT is_known OR result.baseline_value IS NULL THEN 'unknown'
        WHEN result.run_value < result.baseline_value THEN 'fewer'
        ELSE 'unchanged'
    END;
    result.note := CASE result.verdict WHEN 'unknown' THEN
        format('An inf or NaN could have gone unrecorded in the %s.', CASE WHEN is_known THEN 'baseline' ELSE 'run' END)
    END;
    RETURN NEXT result;
END
$$;

CREATE OR REPLACE FUNCTION compare_runs(
    baseline text,
    run text,
    min_step_change double precision DEFAULT _default('min_step_change'),
    min_share double precision DEFAULT _default('min_share'),
    min_samples integer DEFAULT _default('min_samples')::integer,
    min_score double precision DEFAULT _default('min_score'),
    min_memory_change double precision DEFAULT _default('min_memory_change'),
    run_noise double precision DEFAULT _default('run_noise')
) RETURNS SETOF run_comparison
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    ids integer[] := ARRAY[_run_id(baseline)];
    id integer := _run_id(run);
    thresholds _thresholds := _thresholds_of(
        min_step_change => min_step_change, min_memory_change => min_memory_change, min_share => min_share,
        min_samples => min_samples, min_score => min_score, run_noise => run_noise
    );
BEGIN
    RETURN QUERY SELECT c.* FROM unnest('{step_time, host_time, kernel_time, copy_time, dump_step_time}'::text[]) AS figure,
        _compare_figure(ids, id, figure, thresholds) AS c;
    RETURN QUERY SELECT * FROM _compare_shift(ids, id, min_samples);
    RETURN QUERY SELECT c.* FROM unnest('{peak_memory, allocated_memory}'::text[]) AS figure,
        _compare_figure(ids, id, figure, thresholds) AS c;
    RETURN QUERY SELECT * FROM _compare_faults(ids[1], id);
END
$$;

COMMENT ON FUNCTION compare_runs IS 'One row for each whole-run figure that either run has. A time is slower or faster if its median changed by more than min_step_change (a fraction), by min_share of the step, and by min_score standard errors, over at least min_samples steps a side. The error includes run_noise, the fraction by which equal runs are assumed to differ. Memory must change by min_memory_change. Step times from dumps are a metric of their own.';
