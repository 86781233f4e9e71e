-- The curves of two runs, side by side.

-- Where two curves part. They are apart from the step that makes the most of the rest of them differ,
-- to the side on which they end, by half of what counts as a change. So noise does not move it far.
CREATE OR REPLACE FUNCTION _parting(
    baseline_id integer, id integer, series bigint, up_to bigint, scale _metric_scale, side double precision,
    OUT parted_step bigint, OUT identical_until bigint
) LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
DECLARE
    half CONSTANT double precision := least(_metric_threshold('metric_noise'), abs(side)) / 2;
BEGIN
    WITH pairs AS MATERIALIZED (
        SELECT step, b.value = r.value AS is_equal, coalesce(
            sign(side) * (_badness(r.value, scale) - _badness(b.value, scale)), CASE WHEN b.value = r.value THEN 0 ELSE 'Infinity'::float8 END
        ) AS gap
        FROM (SELECT DISTINCT ON (step) * FROM _last_points(baseline_id, series, up_to, 1000000) WITH ORDINALITY ORDER BY step, ordinality) AS b
        JOIN (SELECT DISTINCT ON (step) * FROM _last_points(id, series, up_to, 1000000) WITH ORDINALITY ORDER BY step, ordinality) AS r USING (step)
    )
    SELECT
        (SELECT step FROM pairs WHERE side <> 0 ORDER BY sum(least(greatest(gap - half, -3 * half), 3 * half)) OVER (ORDER BY step DESC) DESC, step DESC LIMIT 1),
        (SELECT max(step) FROM pairs WHERE (step < (SELECT min(step) FROM pairs WHERE NOT is_equal)) IS NOT FALSE)
    INTO parted_step, identical_until;
END
$$;

CREATE OR REPLACE FUNCTION _compare_metric(baseline_id integer, id integer, series bigint) RETURNS metric_comparison
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    b metric_rollups;
    r metric_rollups;
    result metric_comparison;
    judged record;
    side double precision := 0;
BEGIN
    SELECT * INTO b FROM _rollup(baseline_id, series);
    SELECT * INTO r FROM _rollup(id, series);
    result.split := coalesce(r.split, b.split);
    result.name := coalesce(r.name, b.name);
    result.label := coalesce(r.label, b.label);
    result.direction := _metric_direction(result.split, result.name);
    result.verdict := 'unknown';
    result.baseline_last_step := b.last_step;
    result.baseline_last_value := b.last_value;
    result.run_last_step := r.last_step;
    result.run_last_value := r.last_value;
    IF b.run_id IS NULL OR r.run_id IS NULL THEN
        result.note := format('Only the %s has it.', CASE WHEN b.run_id IS NULL THEN 'run' ELSE 'baseline' END);
        RETURN result;
    END IF;

    result.step := least(b.last_step, r.last_step);
    -- Evaluations that go by the clock share a step only by chance, and an early one would say little.
    result.step := coalesce((
        SELECT max(step)
        FROM _last_points(baseline_id, series, result.step, 1000) AS old JOIN _last_points(id, series, result.step, 1000) AS new USING (step)
        WHERE step >= (result.step::numeric + greatest(b.first_step, r.first_step)) / 2
    ), CASE WHEN b.points + r.points = 2 THEN r.last_step ELSE result.step END);
    result.baseline_value := coalesce(
        (SELECT value FROM _last_points(baseline_id, series, result.step, 1)), CASE WHEN b.points + r.points = 2 THEN b.last_value END
    );
    result.run_value := (SELECT value FROM _last_points(id, series, result.step, 1));
    judged := _judge_metric(ARRAY[baseline_id], id, series, result.name, result.direction, result.step, 1);

    IF _is_finite(b.last_value) <> _is_finite(r.last_value) THEN
        result.verdict := CASE WHEN _is_finite(b.last_value) THEN 'worse' ELSE 'better' END;
        result.parted_step := CASE result.verdict WHEN 'worse' THEN r.first_nonfinite_step ELSE b.first_nonfinite_step END;
        result.note := format('The %s ends in inf or NaN.', CASE result.verdict WHEN 'worse' THEN 'run' ELSE 'baseline' END);
        side := CASE WHEN _is_finite(result.baseline_value) <> _is_finite(result.run_value) THEN 1 ELSE 0 END
            * CASE result.verdict WHEN 'worse' THEN 1 ELSE -1 END;
    ELSIF result.baseline_value IS NULL OR result.run_value IS NULL THEN
        result.step := NULL;
        result.note := 'One ends before the other begins.';
    ELSIF NOT _is_finite(r.last_value) OR NOT _is_finite(result.baseline_value) THEN
        result.note := CASE WHEN _is_finite(r.last_value) THEN 'The baseline is not finite there.' ELSE 'Both end in inf or NaN.' END;
    ELSIF r.nonfinite_points > 0 AND b.nonfinite_points = 0 THEN
        result.verdict := CASE WHEN result.direction IS NOT NULL OR _is_loss(result.name) THEN 'worse' ELSE 'changed' END;
        result.parted_step := r.first_nonfinite_step;
        result.note := 'The run passes through inf or NaN, though it ends finite.';
    ELSE
        result.verdict := judged.verdict;
        IF judged.verdict <> 'unchanged' THEN
            side := coalesce(_badness(judged.run_value, judged.scale) - _badness(judged.baseline_value, judged.scale), 1);
        END IF;
        IF judged.averaged > 1 THEN
            result.note := format('Judged by the median of the last %s points.', judged.averaged);
        END IF;
    END IF;

    -- Reading whole curves is costly, so it is done only where it can show something.
    IF (b.points, b.curve_steps, b.curve_values) = (r.points, r.curve_steps, r.curve_values) THEN
        result.identical_until := result.step;
    ELSIF side <> 0 OR b.first_value = r.first_value THEN
        SELECT coalesce(p.parted_step, result.parted_step), p.identical_until INTO result.parted_step, result.identical_until
        FROM _parting(
            baseline_id, id, series, result.step,
            _metric_scale(result.name, result.direction, b.curve_values || r.curve_values, NULL), side
        ) AS p;
    END IF;
    RETURN result;
END
$$;

CREATE OR REPLACE FUNCTION compare_metrics(baseline text, run text) RETURNS SETOF metric_comparison
LANGUAGE plpgsql STABLE STRICT ROWS 10 SET search_path = tfarchive SET jit = off AS $$
DECLARE
    baseline_id CONSTANT integer := _run_id(baseline);
    id CONSTANT integer := _run_id(run);
    series CONSTANT bigint[] := ARRAY(SELECT DISTINCT series_id FROM metric_rollups WHERE run_id IN (baseline_id, id));
BEGIN
    RETURN QUERY
    SELECT c.* FROM unnest(series) AS each_series, _compare_metric(baseline_id, id, each_series) AS c
    ORDER BY array_position('{worse, better, changed, unchanged, unknown}', c.verdict), _metric_rank(c.label, c.name), c.label COLLATE "C";
END
$$;

COMMENT ON FUNCTION compare_metrics IS 'One row for each metric that either run logged, the worse ones first. Two runs do not show how far seeds alone move a metric, so one with a direction must change by 40%, and by more than its curve jitters. The setting tfarchive.min_metric_change, a fraction, replaces that. tfarchive.lower_is_better and tfarchive.higher_is_better give directions: names with commas between them, and * for any text.';
