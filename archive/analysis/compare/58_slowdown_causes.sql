-- Accounts for the time that a step gained or saved.

-- A run's typical step, in parts that add up to `step_us`. RunMetadata tells no parts, so there it is
-- `work_us` but for the longest op that waits for input. `ops_us` and `copy_ops_us` are sums of ops,
-- which can overlap.
CREATE OR REPLACE FUNCTION _step_parts(
    id integer,
    OUT step_us double precision, OUT input_us double precision, OUT between_us double precision,
    OUT transfer_us double precision, OUT tracing_us double precision, OUT work_us double precision,
    OUT ops_us double precision, OUT copy_ops_us double precision, OUT eager_overhead_us double precision,
    OUT is_eager boolean, OUT eager_ops double precision, OUT traces bigint, OUT input_stage text
) LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
DECLARE
    typical record;
    ops record;
BEGIN
    SELECT * INTO typical FROM typical_steps WHERE run_id = id;
    SELECT sum(o.work_us) AS work_us, sum(o.copy_us) AS copy_us, sum(o.work_us) FILTER (WHERE o.is_eager) AS eager_us
    INTO ops FROM _step_ops AS o WHERE run_id = id;
    step_us := (_pooled(ARRAY[id], 'step_time')).median;
    input_us := coalesce(typical.input_us, (
        SELECT least(max(time_us), step_us) FROM _timed_ops
        WHERE run_id = id AND _waits_for_input(op_type) AND frequency IS DISTINCT FROM 0 HAVING count(*) > 0
    ), 0);
    between_us := coalesce(typical.between_us, 0);
    transfer_us := coalesce(typical.transfer_us, 0);
    tracing_us := coalesce(typical.tracing_us, 0);
    work_us := step_us - input_us - between_us - transfer_us - tracing_us;
    ops_us := coalesce(ops.work_us, 0);
    copy_ops_us := CASE WHEN typical.transfer_us IS NULL THEN coalesce(ops.copy_us, 0) ELSE 0 END;
    eager_overhead_us := greatest(typical.eager_us - coalesce(ops.eager_us, 0), 0);
    -- Python's time can outweigh a function that still does most of the work.
    is_eager := coalesce(typical.eager_us > work_us / 2 AND (ops.eager_us > ops_us / 2 OR _is_jax(id)), false);
    eager_ops := coalesce(typical.eager_ops, 0);
    traces := coalesce(typical.traces, 0);
    input_stage := typical.input_stage;
END
$$;

-- As much of `part` as lies between 0 and `whole`.
CREATE OR REPLACE FUNCTION _within(part double precision, whole double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN greatest(least(whole, 0), least(greatest(whole, 0), part));

-- Whether ops are most of the slower of two steps. Only then does what they show hold for the machine.
CREATE OR REPLACE FUNCTION _ops_cover(b record, r record) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE
        WHEN r.step_us > b.step_us THEN r.ops_us + r.copy_ops_us > r.step_us / 2
        ELSE b.ops_us + b.copy_ops_us > b.step_us / 2
    END;
END
$$;

-- What each cause gained, from the _step_parts of the baseline and the run. Each part goes to the machine
-- as far as the machine's `pace` explains it, and the rest of it to the part's own cause.
CREATE OR REPLACE FUNCTION _gains(b record, r record, pace double precision)
RETURNS TABLE (cause text, gained_us double precision) LANGUAGE plpgsql IMMUTABLE SET search_path = tfarchive AS $$
DECLARE
    -- Ops overlap, on threads and on devices, so their time counts for less than the clock's.
    weight CONSTANT double precision := least(1, CASE
        WHEN r.work_us > b.work_us THEN r.work_us / nullif(r.ops_us + r.copy_ops_us, 0)
        ELSE b.work_us / nullif(b.ops_us + b.copy_ops_us, 0)
    END);
    other_pace CONSTANT double precision := CASE WHEN _ops_cover(b, r) THEN pace ELSE 1 END;
    machine double precision := _within((pace - 1) * b.work_us, r.work_us - b.work_us);
    rest double precision := r.work_us - b.work_us - machine;
    ops double precision := weight * (r.ops_us - pace * b.ops_us);
    copies double precision := weight * (r.copy_ops_us - pace * b.copy_ops_us);
    explained CONSTANT double precision := coalesce(_within(ops + copies, rest) / nullif(ops + copies, 0), 1);
    eager double precision := 0;
    retracing double precision := 0;
BEGIN
    IF b.is_eager <> r.is_eager THEN
        -- The two run different ops, so none can be said to have changed.
        eager := rest;
        ops := 0;
        copies := 0;
    ELSE
        ops := ops * explained;
        copies := copies * explained;
        IF (b.tracing_us > 0) <> (r.tracing_us > 0) THEN
            -- A new trace has also to be optimised and set up.
            retracing := _within(rest - ops - copies, sign(r.tracing_us - b.tracing_us) * abs(rest));
        ELSIF copies / nullif(rest, 0) > 0.1 THEN
            -- Slow copies also stop overlapping the ops, so they can cost all that they take.
            copies := _within(rest - ops, sign(rest) * weight * greatest(b.copy_ops_us, r.copy_ops_us));
        ELSIF abs(r.eager_ops - b.eager_ops) > 0.1 * greatest(r.eager_ops, b.eager_ops) THEN
            eager := _within(r.eager_overhead_us - pace * b.eager_overhead_us, rest - ops - copies);
        END IF;
    END IF;

    RETURN QUERY
    WITH parts AS (
        SELECT name, after - before AS gained, _within((other_pace - 1) * before, after - before) AS by_machine
        FROM (VALUES
            ('input', b.input_us, r.input_us), ('between_steps', b.between_us, r.between_us),
            ('copies', b.transfer_us, r.transfer_us), ('retracing', b.tracing_us, r.tracing_us)
        ) AS p (name, before, after)
    )
    SELECT name, sum(gained)
    FROM (
        SELECT name, gained - by_machine AS gained FROM parts
        UNION ALL
        SELECT 'machine', by_machine FROM parts
        UNION ALL
        VALUES ('machine', machine), ('ops', ops), ('copies', copies), ('eager', eager), ('retracing', retracing)
    ) AS each_part
    GROUP BY name;
END
$$;

CREATE OR REPLACE FUNCTION _is_jax(id integer) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM _step_ops WHERE run_id = id AND op_name ~ '^(p?jit|pmap)\(');

-- What to try against a cause, in the terms of the run's program.
CREATE OR REPLACE FUNCTION _advice(cause text, id integer, input_stage text) RETURNS text LANGUAGE sql STABLE
RETURN CASE cause
    WHEN 'input' THEN CASE
        WHEN input_stage ~ '^Generator' THEN 'That is your Python generator: make it faster, or give a `PyDataset` more `workers`.'
        ELSE 'Try `num_parallel_calls`, `cache()` or `prefetch()` in the pipeline, and check the storage that it reads.'
    END
    WHEN 'between_steps' THEN CASE
        WHEN (SELECT phase FROM typical_steps WHERE run_id = id) = 'predict'
            THEN 'Look at the Python between calls. In a loop, call the model rather than `predict()`.'
        ELSE 'Look at callbacks, logging, and data that is loaded without tf.data.'
    END
    WHEN 'retracing' THEN CASE
        WHEN _is_jax(id) THEN 'Keep shapes and static arguments fixed, and call `jax.jit` outside the loop.'
        ELSE 'Pass tensors rather than Python numbers, and keep their shapes fixed.'
    END
    WHEN 'eager' THEN CASE
        WHEN _is_jax(id) THEN 'Put the step in `jax.jit`.'
        ELSE 'Turn `run_eagerly` off, or put the whole step in a `tf.function`.'
    END
    WHEN 'ops' THEN 'Look for a changed size, dtype or device.'
    WHEN 'copies' THEN 'Keep tensors on one device, and pin the host memory that feeds it.'
    WHEN 'machine' THEN 'Run it again on a quiet machine of the same kind, with the same libraries and threads. If it stays, look for what gives every op more work.'
    ELSE 'Compare the versions and the numbers of threads, or look for gaps in the trace from `tfarchive export`.'
END;

-- The rows of slowdown_causes, whatever the verdict. None unless both steps were measured in the same way.
CREATE OR REPLACE FUNCTION _slowdown_causes(baseline_id integer, id integer, min_samples integer)
RETURNS SETOF slowdown_cause LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
DECLARE
    b record;
    r record;
    total double precision;
    contention CONSTANT double precision := _contention(ARRAY[baseline_id], id);
    pace double precision := contention;
    is_covered boolean;
    evidence text;
BEGIN
    IF _comparable(ARRAY[baseline_id], id, 'step_time') = '{}' THEN
        RETURN;
    END IF;
    b := _step_parts(baseline_id);
    r := _step_parts(id);
    total := r.step_us - b.step_us;
    IF b.is_eager <> r.is_eager THEN
        pace := 1;
    ELSIF contention = 1 AND _allocates_alike(ARRAY[baseline_id], id) THEN
        pace := _shift_factor(_shift_between(ARRAY[baseline_id], id, min_samples));
    END IF;
    is_covered := _ops_cover(b, r);
    evidence := CASE
        WHEN contention = 1 THEN format('there is a run-wide shift, in which the ops alike take %s as long', _factor_text(pace))
        ELSE format(
            'in the %s the ops'' times jump %s as far from step to step, as when other work takes the cores',
            CASE WHEN contention > 1 THEN 'run' ELSE 'baseline' END, _factor_text(exp(abs(ln(contention)) / 2))
        )
    END;

    RETURN QUERY
    WITH named AS (
        SELECT * FROM _gains(b, r, pace) WHERE abs(gained_us) > 0.01 * abs(total) AND (is_covered OR cause <> 'machine')
    ),
    every_cause AS (
        TABLE named
        UNION ALL
        SELECT 'unexplained', total - coalesce(sum(gained_us), 0) FROM named
    )
    SELECT
        row_number() OVER (ORDER BY gained_us * sign(total) DESC, cause), cause, gained_us,
        CASE cause
            WHEN 'input' THEN concat(
                'Waiting for input takes ', amount,
                ', and the slowest stage of the tf.data pipeline is ' || CASE WHEN gained_us > 0 THEN _code_span(r.input_stage) END
            )
            WHEN 'between_steps' THEN 'The program''s work between steps takes ' || amount
            WHEN 'retracing' THEN format(
                'Retracing takes %s: functions were traced %s times, against %s', amount, r.traces, b.traces
            )
            WHEN 'eager' THEN format(
                'Eager execution takes %s: %s ops run one by one, against %s', amount, round(r.eager_ops), round(b.eager_ops)
            )
            WHEN 'ops' THEN concat('Ops take ', amount, ', above all ' || _layers_that_moved(baseline_id, id, sign(gained_us)))
            WHEN 'copies' THEN 'Copies between devices take ' || amount
            WHEN 'machine' THEN format('The machine or its load accounts for %s: %s', amount, evidence)
            ELSE concat('Nothing that was recorded explains ', amount, CASE WHEN pace <> 1 AND NOT is_covered THEN
                format('. The ops are too little of the step to speak for the machine, but %s', evidence)
            END)
        END || '.',
        gained_us / nullif(total, 0),
        CASE WHEN gained_us > 0 THEN _advice(cause, id, r.input_stage) END
    FROM every_cause,
        concat(_duration_text(abs(gained_us)), CASE WHEN gained_us > 0 THEN ' more' ELSE ' less' END, ' a step') AS amount
    WHERE abs(gained_us) > 1e-6
    ORDER BY 1;
END
$$;

-- The largest cause but for `ignored`, and any other with a quarter of the change, each with what to try.
-- The body is a string, since Citus takes a parsed one that reads a type's fields for a circular dependency.
CREATE OR REPLACE FUNCTION _main_causes(baseline_id integer, id integer, min_samples integer, ignored text DEFAULT '')
RETURNS text LANGUAGE sql STABLE SET search_path = tfarchive AS $$
    SELECT string_agg(concat_ws(' ', detail, advice), ' ' ORDER BY rank) FILTER (WHERE rank = first OR share >= 0.25)
    FROM (SELECT *, min(rank) OVER () AS first FROM _slowdown_causes(baseline_id, id, min_samples) WHERE cause <> ignored) AS c
$$;

CREATE OR REPLACE FUNCTION slowdown_causes(
    baseline text,
    run text,
    min_step_change double precision DEFAULT _default('min_step_change'),
    min_share double precision DEFAULT _default('min_share'),
    min_samples integer DEFAULT _default('min_samples')::integer,
    min_score double precision DEFAULT _default('min_score'),
    run_noise double precision DEFAULT _default('run_noise')
) RETURNS SETOF slowdown_cause LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    step run_comparison;
BEGIN
    SELECT * INTO step FROM _compare_figure(ARRAY[_run_id(baseline)], _run_id(run), 'step_time', _thresholds_of(
        min_step_change => min_step_change, min_share => min_share, min_samples => min_samples, min_score => min_score,
        run_noise => run_noise
    ));
    IF step.verdict = 'unchanged' THEN
        RETURN QUERY SELECT
            1::bigint, 'unexplained', step.run_value - step.baseline_value,
            'The difference is too small to tell from noise.', 1::float8, NULL;
    ELSE
        RETURN QUERY SELECT * FROM _slowdown_causes(_run_id(baseline), _run_id(run), min_samples);
    END IF;
END
$$;

COMMENT ON FUNCTION slowdown_causes IS 'Accounts for the time that the run''s step gained over the baseline''s: one row for each cause, the largest first. A step that compare_runs calls unchanged, by these thresholds, has the one row unexplained. There are no rows unless both steps were measured in the same way.';
