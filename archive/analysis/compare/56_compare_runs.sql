-- Figures of whole runs, side by side.

-- `excused` is taken off the run's figure before it is judged: the gate's accepted ops account for it.
CREATE OR REPLACE FUNCTION _compare_figure(
    baseline_ids integer[], id integer, figure text,
    min_change double precision, min_share double precision, min_samples integer,
    min_score double precision, run_noise double precision, excused double precision DEFAULT 0
) RETURNS SETOF run_comparison
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    comparable integer[] := _comparable(baseline_ids, id, figure);
    b _spread := _pooled(coalesce(nullif(comparable, '{}'), baseline_ids), figure);
    r _spread := _pooled(ARRAY[id], figure);
    is_memory boolean := figure LIKE '%memory';
    between_runs double precision[] := (
        SELECT percentile_cont('{0.25, 0.5, 0.75}'::float8[]) WITHIN GROUP (ORDER BY value)
        FROM run_figures WHERE run_id = ANY (comparable) AND metric = figure
    );
    -- The steps of a run share its machine's state, so they understate how far two runs differ.
    -- A handful of runs can too: until there are five, they can only add to what is assumed.
    error double precision := greatest(
        sqrt(b.error ^ 2 + r.error ^ 2 + CASE
            WHEN b.runs >= 5 THEN 0
            ELSE (1 + 1.0 / greatest(b.runs, 1)) * _run_noise(figure, run_noise) ^ 2
        END),
        _run_to_run_error(between_runs, b.runs)
    );
    verdict text;
    note text;
BEGIN
    IF b.runs = 0 AND r.runs = 0 THEN
        RETURN;
    ELSIF b.runs = 0 OR r.runs = 0 THEN
        verdict := 'unknown';
        note := format('It was not measured in the %s.', CASE r.runs WHEN 0 THEN 'run' ELSE 'baseline' END);
    ELSIF comparable = '{}' THEN
        verdict := 'not_comparable';
        note := format(
            'The baseline was measured by %s, and the run by %s.',
            (SELECT min(basis) FROM run_figures WHERE run_id = ANY (baseline_ids) AND metric = figure),
            (SELECT basis FROM run_figures WHERE run_id = id AND metric = figure)
        );
    ELSIF is_memory THEN
        verdict := _memory_verdict(
            b.median, least(b.p25, between_runs[1]), greatest(b.p75, between_runs[3]),
            r.median - excused, r.p25 - excused, r.p75 - excused, min_change, 0
        );
    ELSIF least(b.samples, r.samples) < min_samples THEN
        verdict := 'too_few_samples';
        note := format(
            'A verdict needs %s steps a side after warm-up; the baseline has %s and the run %s.',
            min_samples, b.samples, r.samples
        );
    ELSIF abs(r.median - excused - b.median) < min_share * (_pooled(comparable, 'step_time')).median
        AND figure <> 'dump_step_time'
    THEN
        verdict := 'unchanged';
    ELSE
        verdict := _time_verdict(
            _log_ratio(b.median, r.median - excused), greatest(ln(1 + min_change), min_score * error)
        );
        IF verdict = 'unchanged' AND abs(_log_ratio(b.median, r.median - excused)) > ln(1 + min_change) THEN
            -- With so much noise, or so large a difference, "unchanged" would vouch for what cannot be seen.
            IF min_score * error > ln(1.75) OR abs(_log_ratio(b.median, r.median - excused)) > ln(1.25) THEN
                verdict := 'too_few_samples';
            END IF;
            note := format(
                'The difference is within the noise, which could hide a change of up to %s%%.',
                round(100 * (exp(least(min_score * error, 10)) - 1))
            );
        END IF;
    END IF;

    RETURN QUERY SELECT
        figure, b.median, r.median, verdict, CASE WHEN is_memory THEN 'bytes' ELSE 'us' END,
        CASE WHEN comparable <> '{}' THEN r.median / nullif(b.median, 0) - 1 END,
        b.p25, b.p75, r.p25, r.p75, b.samples, r.samples, note, b.deciles, r.deciles;
END
$$;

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
        result.note := CASE WHEN shift.is_run_wide THEN
            'The ops changed alike, as on a busy or different machine. Each is judged beyond that.'
        END;
        RETURN NEXT result;
    END IF;
END
$$;

-- Whether every inf or NaN of the run would have been recorded.
CREATE OR REPLACE FUNCTION _is_health_known(id integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN (SELECT tensors > 0 FROM run_totals WHERE run_id = id)
        AND NOT EXISTS (SELECT FROM run_caveats WHERE run_id = id AND hides_faults);
END
$$;

CREATE OR REPLACE FUNCTION _compare_faults(baseline_id integer, id integer) RETURNS SETOF run_comparison
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    result run_comparison;
BEGIN
    result.metric := 'faults';
    result.unit := 'count';
    result.baseline_value := (SELECT faults FROM run_faults WHERE run_id = baseline_id);
    result.run_value := (SELECT faults FROM run_faults WHERE run_id = id);
    result.verdict := CASE
        WHEN result.run_value > result.baseline_value THEN 'more'
        WHEN NOT _is_health_known(id) OR result.baseline_value IS NULL THEN 'unknown'
        WHEN result.run_value < result.baseline_value THEN 'fewer'
        ELSE 'unchanged'
    END;
    result.note := CASE result.verdict WHEN 'unknown' THEN
        format('An inf or NaN could have gone unrecorded in the %s.',
            CASE WHEN _is_health_known(id) THEN 'baseline' ELSE 'run' END)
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
    figure text;
BEGIN
    PERFORM _require_thresholds(min_step_change, min_share, min_samples, min_score, min_memory_change, run_noise);
    FOREACH figure IN ARRAY '{step_time, host_time, kernel_time, copy_time, dump_step_time}'::text[] LOOP
        RETURN QUERY SELECT *
        FROM _compare_figure(ids, id, figure, min_step_change, min_share, min_samples, min_score, run_noise);
    END LOOP;
    RETURN QUERY SELECT * FROM _compare_shift(ids, id, min_samples);
    FOREACH figure IN ARRAY '{peak_memory, allocated_memory}'::text[] LOOP
        RETURN QUERY SELECT *
        FROM _compare_figure(ids, id, figure, min_memory_change, min_share, min_samples, min_score, run_noise);
    END LOOP;
    RETURN QUERY SELECT * FROM _compare_faults(ids[1], id);
END
$$;

COMMENT ON FUNCTION compare_runs IS 'One row for each whole-run figure that either run has. A time is slower or faster if its median changed by more than min_step_change (a fraction), by min_share of the step, and by min_score standard errors, over at least min_samples steps a side. The error includes run_noise, the fraction by which equal runs are assumed to differ. Memory must change by min_memory_change. Step times from dumps are a metric of their own.';
