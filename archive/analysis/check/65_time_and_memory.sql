-- The gate's parts `step`, `ops` and `memory`. They turn the verdicts of compare into findings.

-- A whole-run figure, judged as it is and again without what the accepted ops gained.
CREATE OR REPLACE FUNCTION _check_figure(
    part text, level integer[], id integer, figure text, thresholds _thresholds, accepted_gain double precision
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN QUERY SELECT f.*
    FROM _compare_figure(level, id, figure, thresholds) AS whole,
        _compare_figure(level, id, figure, thresholds, accepted_gain) AS rest, _finding(
        part,
        CASE
            WHEN whole.verdict IN ('unchanged', 'faster', 'shrunk') THEN 'pass'
            WHEN whole.verdict NOT IN ('slower', 'grown') THEN 'not_judged'
            WHEN rest.verdict = whole.verdict THEN 'fail'
            ELSE 'accepted'
        END,
        CASE
            WHEN whole.verdict IN ('slower', 'grown') AND rest.verdict <> whole.verdict
                THEN 'The accepted ops account for it.'
            WHEN whole.verdict = 'slower' THEN 'Slower.'
            WHEN whole.note IS NOT NULL THEN whole.note
            ELSE initcap(whole.verdict) || '.'
        END,
        whole.metric, NULL, NULL, NULL, whole.baseline_value, whole.run_value, whole.unit
    ) AS f;
END
$$;

-- Whether the run's slowdown is a busy machine's: that accounts for most of it, and no wait has come
-- that would nearly double the step by itself.
CREATE OR REPLACE FUNCTION _is_machine_alone(baseline_id integer, id integer, contention double precision)
RETURNS boolean LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    b record := _step_parts(baseline_id);
    r record := _step_parts(id);
BEGIN
    RETURN (
        SELECT bool_and(CASE cause
            WHEN 'machine' THEN gained_us > (r.step_us - b.step_us) / 2
            WHEN 'ops' THEN true
            ELSE gained_us < 0.75 * b.step_us
        END)
        FROM _gains(b, r, contention)
    );
END
$$;

-- The part `step`. `accepted_us` is the time that the accepted ops gained.
CREATE OR REPLACE FUNCTION _check_step(
    ids integer[], id integer, is_asked_for boolean, accepted_us double precision, thresholds _thresholds
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    figure text := CASE
        WHEN _comparable(ids, id, 'step_time') = '{}' AND (_pooled(ARRAY[id], 'dump_step_time')).runs > 0
        THEN 'dump_step_time' ELSE 'step_time'
    END;
    level integer[] := _baseline_for(ids, id, figure);
    contention double precision := _contention(_comparable(level, id, 'step_time'), id);
    step check_finding;
    typical_id integer;
BEGIN
    IF (_pooled(ARRAY[id], figure)).runs = 0 OR figure = 'dump_step_time' AND NOT is_asked_for THEN
        RETURN QUERY SELECT * FROM _finding('step', 'not_judged', CASE figure
            WHEN 'step_time' THEN concat_ws(' ', 'The run has no step times.', _why_untimed(id))
            ELSE 'Step times from dumps are noisy, and count only when the part is asked for.'
        END);
        RETURN;
    END IF;

    SELECT * INTO step FROM _check_figure('step', level, id, figure, thresholds, accepted_us);
    -- Causes are found between two runs, so the middle one stands for the baseline.
    SELECT run_id INTO typical_id FROM run_figures WHERE run_id = ANY (level) AND metric = figure
    ORDER BY abs(value - step.baseline_value), run_id LIMIT 1;

    IF contention < 1 THEN
        step.outcome := 'not_judged';
        step.detail := 'The baseline ran on a busy machine, which could hide a slowdown.';
    ELSIF step.outcome IN ('pass', 'accepted') THEN
        NULL;
    ELSIF contention = 1 AND step.outcome = 'not_judged' AND step.detail = _new_pauses(level, id, step.baseline_value) THEN
        step.outcome := 'fail';
        step.detail := 'Slower. ' || step.detail;
    ELSIF contention > 1 AND _is_machine_alone(typical_id, id, contention) THEN
        step.outcome := 'not_judged';
        step.detail := format(
            'It took %s as long, but the machine was busy: the ops'' times jump from step to step. Run it again.',
            _factor_text(step.run_value / step.baseline_value)
        );
    -- The ops are judged beyond a shift, so one that a noisy step time hides must fail here.
    ELSIF step.outcome = 'fail' OR step.run_value - accepted_us > step.baseline_value * (1 + thresholds.min_step_change)
        AND EXISTS (
            SELECT FROM _compare_shift(level, id, thresholds.min_samples)
            WHERE verdict = 'slower' AND change > thresholds.min_step_change
        )
    THEN
        step.outcome := 'fail';
        step.detail := concat('Slower', _changed_parts(ARRAY(
            SELECT c FROM unnest('{host_time, kernel_time, copy_time}'::text[]) AS name, _compare_figure(level, id, name, thresholds) AS c
        ), 'slower'), '.', ' ' || _main_causes(
            typical_id, id, thresholds.min_samples, CASE WHEN contention > 1 THEN 'machine' ELSE '' END
        ));
    END IF;
    RETURN NEXT step;
END
$$;

-- The part `ops`. `compared` has the ops that got worse or are accepted, and `verdicts` counts all
-- ops by their verdict.
CREATE OR REPLACE FUNCTION _check_ops(
    ids integer[], id integer, compared timing_comparison[], verdicts jsonb, accepted text[], min_samples integer
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    judged bigint := (
        SELECT coalesce(sum(value::bigint), 0) FROM jsonb_each(verdicts) WHERE key IN ('slower', 'faster', 'unchanged')
    );
    is_busy boolean := _contention(_baseline_for(ids, id, 'step_time'), id) <> 1;
    unjudged bigint := (SELECT sum(value::bigint) FROM jsonb_each(verdicts) WHERE key IN ('added', 'too_few_samples'));
BEGIN
    -- The input pipeline runs beside the step. What it delays, the part `step` judges.
    compared := ARRAY(SELECT c FROM unnest(compared) AS c WHERE c.graph <> '(profile: input)');
    RETURN QUERY SELECT f.*
    FROM unnest(compared) AS c, _finding(
        'ops', CASE WHEN c.op_name LIKE ANY (accepted) THEN 'accepted' ELSE 'fail' END, 'Slower.',
        'op_time', c.op_name, c.graph, c.device, c.baseline_us, c.run_us, 'us'
    ) AS f
    WHERE c.verdict = 'slower'
    ORDER BY c.rank;

    IF judged = 0 OR is_busy THEN
        RETURN QUERY SELECT * FROM _finding('ops', 'not_judged', CASE
            WHEN NOT EXISTS (SELECT FROM op_rollups WHERE run_id = id) THEN concat_ws(' ', 'The run has no op timings.', _why_untimed(id))
            WHEN verdicts IS NULL THEN 'The baseline has no op timings.'
            WHEN _comparable(ids, id, 'step_time') = '{}' THEN 'The baseline was timed in another way.'
            WHEN is_busy THEN 'The machine was busy, in the run or in its baseline.'
            WHEN NOT verdicts ? 'too_few_samples' THEN 'The runs have no op in common.'
            ELSE format('A verdict needs %s steps a side after warm-up.', min_samples)
        END);
    ELSIF NOT EXISTS (SELECT FROM unnest(compared) WHERE verdict = 'slower' AND NOT op_name LIKE ANY (accepted)) THEN
        RETURN QUERY SELECT * FROM _finding('ops', 'pass', concat(
            'No ', CASE WHEN FOUND THEN 'other ' END, 'op is slower, of ', judged, ' compared.',
            ' New or too seldom timed to compare: ' || unjudged || '.'
        ));
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION _check_memory(
    ids integer[], id integer, compared timing_comparison[], accepted text[], thresholds _thresholds
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    accepted_bytes double precision := (
        SELECT coalesce(sum(greatest(run_bytes - coalesce(baseline_bytes, 0), 0)), 0)
        FROM unnest(compared) WHERE op_name LIKE ANY (accepted)
    );
BEGIN
    IF (_pooled(ARRAY[id], 'allocated_memory')).runs + (_pooled(ARRAY[id], 'peak_memory')).runs = 0 THEN
        RETURN QUERY SELECT * FROM _finding('memory', 'not_judged', coalesce(_why_untimed(id), 'The run''s memory is not known.'));
        RETURN;
    END IF;
    RETURN QUERY SELECT f.*
    FROM unnest('{peak_memory, allocated_memory}'::text[]) AS figure,
        _check_figure('memory', _baseline_for(ids, id, figure), id, figure, thresholds, accepted_bytes) AS f
    ORDER BY figure DESC;
    -- A capture is too short for a leak to show in the peak, so it is judged by where 100 steps would lead.
    RETURN QUERY SELECT f.*
    FROM memory_peaks AS m, _finding('memory', 'fail', format(
        '%s holds %s more bytes after each step, as it did not in the baseline.',
        m.allocator, to_char(m.growth_bytes, 'FM9,999,999,999,999,999')
    )) AS f
    WHERE m.run_id = id AND m.growth_bytes * 100.0 > m.peak_bytes * thresholds.min_memory_change AND (
        SELECT avg((b.growth_bytes > 0)::integer) < 0.5 FROM memory_peaks AS b
        WHERE b.run_id = ANY (ids) AND b.allocator = m.allocator
    )
    ORDER BY m.growth_bytes DESC, m.allocator;
    RETURN QUERY SELECT f.*
    FROM unnest(compared) AS c, _finding(
        'memory', CASE WHEN c.op_name LIKE ANY (accepted) THEN 'accepted' ELSE 'fail' END, 'Grown.',
        'allocated_memory', c.op_name, c.graph, c.device, c.baseline_bytes, c.run_bytes, 'bytes'
    ) AS f
    WHERE c.memory_verdict = 'grown'
    ORDER BY c.run_bytes - c.baseline_bytes DESC, c.rank;
END
$$;

-- The runs that a finding's baseline rests on, chosen as _check_step, _check_memory and _compare_timings do.
CREATE OR REPLACE FUNCTION _level_runs(ids integer[], id integer, finding check_finding) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    figure text := CASE finding.part WHEN 'ops' THEN 'step_time' ELSE finding.metric END;
    key text := (
        SELECT min(op_key) FROM op_figures WHERE run_id = id AND (graph, op_name) = (finding.graph, finding.op_name)
    );
    level integer[] := _comparable(ids, id, figure);
BEGIN
    IF finding.part = 'health' OR level = '{}' THEN
        RETURN NULL;
    ELSIF key IS NULL OR figure = 'step_time' THEN
        level := _present_level(level, figure);
    END IF;
    IF key IS NOT NULL THEN
        level := coalesce(nullif(_present_level(level, figure, key), '{}'), level[1:1]);
    END IF;
    RETURN ARRAY(SELECT name FROM runs WHERE run_id = ANY (level) ORDER BY array_position(level, run_id));
END
$$;
