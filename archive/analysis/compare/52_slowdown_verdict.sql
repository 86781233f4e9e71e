-- The verdicts slower, faster, grown and shrunk: _op_verdict on an op's time, _compare_figure on a
-- figure of the whole step, and _memory_verdict on the memory of either. compare, history and check
-- all judge by these. The default thresholds are in 50_thresholds.sql.

CREATE OR REPLACE FUNCTION _metric_unit(metric text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN metric LIKE '%time' THEN 'us' WHEN metric LIKE '%memory' THEN 'bytes' ELSE 'share' END;

CREATE OR REPLACE FUNCTION _time_verdict(log_ratio double precision, threshold double precision)
RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN log_ratio > threshold THEN 'slower' WHEN log_ratio < -threshold THEN 'faster' ELSE 'unchanged' END;

-- The verdict on memory. Byte counts repeat exactly, so one step is evidence. Where they vary, the
-- middle halves of the two runs' steps must not overlap.
CREATE OR REPLACE FUNCTION _memory_verdict(
    baseline double precision, baseline_p25 double precision, baseline_p75 double precision,
    run double precision, run_p25 double precision, run_p75 double precision,
    min_change double precision, min_bytes double precision
) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN baseline + run IS NULL THEN NULL
    WHEN abs(run - baseline) < greatest(min_bytes, _min_bytes()) THEN 'unchanged'
    WHEN run > baseline * (1 + min_change) AND run_p25 > baseline_p75 THEN 'grown'
    WHEN baseline > run * (1 + min_change) AND baseline_p25 > run_p75 THEN 'shrunk'
    ELSE 'unchanged'
END;

-- In a capture, the order in which threads happen to run decides which buffers are reused and which are
-- held together. So a change counts only beyond the range that the steps of one run cover.
CREATE OR REPLACE FUNCTION _captured_memory_verdict(
    baseline_ids integer[], id integer, figure text, baseline double precision, run double precision, min_change double precision
) RETURNS text LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    scatter double precision := (
        SELECT greatest(
            max(deciles[11] - deciles[1]) FILTER (WHERE run_id = id),
            percentile_cont(0.5) WITHIN GROUP (ORDER BY deciles[11] - deciles[1]) FILTER (WHERE run_id <> id)
        )
        FROM run_figures WHERE run_id = ANY (baseline_ids || id) AND metric = figure
    );
    beyond double precision := run - sign(run - baseline) * least(scatter, abs(run - baseline));
BEGIN
    RETURN _memory_verdict(baseline, baseline, baseline, beyond, beyond, beyond, min_change, 0);
END
$$;

-- The verdict on an op's time, beyond the shift. `samples` are those of the side with fewer, and
-- `error` is the relative error of the difference.
CREATE OR REPLACE FUNCTION _op_verdict(
    baseline_us double precision, run_us double precision, samples bigint, error double precision, shift _shift,
    min_us double precision, thresholds _thresholds
) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN samples < (thresholds).min_samples THEN 'too_few_samples'
    WHEN abs(run_us - baseline_us * _shift_factor(shift)) < min_us THEN 'unchanged'
    WHEN (shift).scatter = 'Infinity' THEN 'too_few_samples'
    ELSE _time_verdict(
        _beyond_shift(_log_ratio(baseline_us, run_us), shift),
        greatest(ln(1 + (thresholds).min_change), (thresholds).min_score * greatest(error, (shift).scatter))
    )
END;

-- Says so if the run has no figures because its capture lacks something.
CREATE OR REPLACE FUNCTION _why_untimed(id integer) RETURNS text LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN (
        SELECT min(concat_ws(' ', CASE WHEN hides_timings THEN 'Its capture is incomplete.' ELSE 'Its capture was read only in part.' END, remedy))
        FROM _timing_caveats WHERE run_id = id AND (hides_timings OR kind = 'older_capture')
    );
END
$$;

CREATE OR REPLACE FUNCTION _basis_text(ids integer[], figure text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN (
        SELECT min(basis) || CASE
            WHEN figure = 'step_time' AND min(basis) = 'the profiler' THEN ', without the time between steps' ELSE ''
        END
        FROM run_figures WHERE run_id = ANY (ids) AND metric = figure
    );
END
$$;

-- The verdict on a figure of the whole step; no row if neither side has it. `accepted_gain`, which the
-- gate's accepted ops account for, is taken off the run's figure first.
CREATE OR REPLACE FUNCTION _compare_figure(
    baseline_ids integer[], id integer, figure text, thresholds _thresholds, accepted_gain double precision DEFAULT 0
) RETURNS SETOF run_comparison
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    comparable integer[] := _comparable(baseline_ids, id, figure);
    b _spread := _pooled(coalesce(nullif(comparable, '{}'), baseline_ids), figure);
    r _spread := _pooled(ARRAY[id], figure);
    log_ratio double precision := _log_ratio(b.median, r.median - accepted_gain);
    between_runs double precision[] := (
        SELECT percentile_cont('{0.25, 0.5, 0.75}'::float8[]) WITHIN GROUP (ORDER BY value)
        FROM run_figures WHERE run_id = ANY (comparable) AND metric = figure
    );
    -- The steps of a run share its machine's state, so they understate how far two runs differ.
    -- A handful of runs can too: until there are five, they can only add to what is assumed.
    error double precision := greatest(
        sqrt(b.error ^ 2 + r.error ^ 2 + CASE
            WHEN b.runs >= 5 THEN 0
            ELSE (1 + 1.0 / greatest(b.runs, 1)) * _run_noise(figure, thresholds.run_noise) ^ 2
        END),
        _run_to_run_error(between_runs, b.runs)
    );
    noise double precision := thresholds.min_score * error;
    verdict text;
    note text;
    pauses text;
BEGIN
    IF b.runs = 0 AND r.runs = 0 THEN
        RETURN;
    ELSIF b.runs = 0 OR r.runs = 0 THEN
        verdict := 'unknown';
        note := concat_ws(
            ' ', format('It was not measured in the %s.', CASE r.runs WHEN 0 THEN 'run' ELSE 'baseline' END),
            _why_untimed(CASE r.runs WHEN 0 THEN id ELSE baseline_ids[1] END)
        );
    ELSIF comparable = '{}' THEN
        verdict := 'not_comparable';
        note := format(
            'The baseline was measured by %s, and the run by %s.',
            _basis_text(baseline_ids, figure), _basis_text(ARRAY[id], figure)
        );
    ELSIF _metric_unit(figure) = 'bytes' AND EXISTS (SELECT FROM allocator_steps WHERE run_id = id) THEN
        verdict := _captured_memory_verdict(comparable, id, figure, b.median, r.median - accepted_gain, thresholds.min_memory_change);
        IF verdict = 'unchanged' AND abs(log_ratio) > ln(1 + thresholds.min_memory_change) THEN
            note := 'The steps of one run differ by about as much.';
        END IF;
    ELSIF _metric_unit(figure) = 'bytes' THEN
        verdict := _memory_verdict(
            b.median, least(b.p25, between_runs[1]), greatest(b.p75, between_runs[3]),
            r.median - accepted_gain, r.p25 - accepted_gain, r.p75 - accepted_gain, thresholds.min_memory_change, 0
        );
    ELSIF least(b.samples, r.samples) < thresholds.min_samples THEN
        verdict := 'too_few_samples';
        note := format(
            'A verdict needs %s steps a side after warm-up; the baseline has %s and the run %s.',
            thresholds.min_samples, b.samples, r.samples
        );
    ELSIF abs(r.median - accepted_gain - b.median) < thresholds.min_share * (_pooled(comparable, 'step_time')).median
        AND figure <> 'dump_step_time'
    THEN
        verdict := 'unchanged';
    ELSE
        verdict := _time_verdict(log_ratio, greatest(ln(1 + thresholds.min_step_change), noise));
        IF verdict = 'unchanged' AND abs(log_ratio) > ln(1 + thresholds.min_step_change) THEN
            -- With so much noise, or so large a difference, "unchanged" would vouch for what cannot be seen.
            IF noise > ln(1.75) OR abs(log_ratio) > ln(1.25) THEN
                verdict := 'too_few_samples';
            END IF;
            note := format(
                'The difference is within the noise, which could hide a change of up to %s%%.',
                round(100 * (exp(least(noise, 10)) - 1))
            );
        END IF;
    END IF;
    IF figure = 'step_time' AND comparable <> '{}' AND verdict <> 'slower' THEN
        -- The median cannot vouch for a run that has begun to pause every few steps.
        pauses := _new_pauses(comparable, id, 0.5 * b.median + greatest(b.median - r.median, 0));
        verdict := CASE WHEN pauses IS NULL THEN verdict ELSE 'too_few_samples' END;
        note := coalesce(pauses, note);
    END IF;

    RETURN QUERY SELECT
        figure, b.median, r.median, verdict, _metric_unit(figure),
        CASE WHEN comparable <> '{}' THEN r.median / nullif(b.median, 0) - 1 END,
        b.p25, b.p75, r.p25, r.p75, b.samples, r.samples, note, b.deciles, r.deciles;
END
$$;
