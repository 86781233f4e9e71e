-- What is wrong with a training, ranked, and set against good runs.

-- How much of its learning each run shows: `norms` from replays, or `zeros` from a traced dump.
CREATE OR REPLACE VIEW _learning_evidence AS
SELECT r.run_id,
    CASE
        WHEN r.analysis_version = 0 THEN NULL  -- Release 0.1 did not look.
        WHEN (
            SELECT count(*) FROM (
                SELECT DISTINCT set_id, seq FROM layer_readings WHERE run_id = r.run_id AND gradient_norm IS NOT NULL LIMIT 3
            ) AS observed
        ) = 3 THEN 'norms'
        WHEN EXISTS (
            SELECT FROM outputs JOIN ops USING (run_id, op_id)
            WHERE run_id = r.run_id AND zero_total IS NOT NULL AND last_step >= 2 AND op_name ~ 'gradient'
        ) THEN 'zeros'
    END AS evidence
FROM runs AS r;

CREATE OR REPLACE FUNCTION _rounded(value double precision) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < 1e300 THEN to_char(value, '9.99EEEE')::float8::text ELSE value::text END;

CREATE OR REPLACE VIEW _findings AS
SELECT
    f.run_id, f.position, _severity(f.kind) AS severity, f.kind, f.phase, f.epoch, f.batch, f.step, f.layer, f.input_name,
    f.file, f.line, f.code, f.summary, f.losses, f.evidence, f.advice, f.learning_rate, f.function, f.origin_id, f.faint_share
FROM run_findings AS f
UNION ALL
-- A run that release 0.1 pruned cannot be analysed again, so its first fault stands for itself.
SELECT
    r.run_id, 0, 'fault', CASE WHEN o.cause IN ('argument', 'data') THEN 'bad_input' ELSE 'bad_op' END,
    NULL, NULL, NULL, o.step, NULL, NULL, p.file, p.line, p.code,
    format('Inf or NaN %s %s.', CASE WHEN o.is_certain THEN 'begins at' ELSE 'is first seen at' END, p.op_name),
    NULL, '{}', NULL, NULL, NULL, o.origin_id, NULL
FROM runs AS r
CROSS JOIN LATERAL (
    SELECT * FROM origins WHERE run_id = r.run_id AND is_fault
    ORDER BY cause = 'inner_argument', is_aftermath, position LIMIT 1
) AS o
CROSS JOIN LATERAL (SELECT * FROM _placed_ops WHERE run_id = r.run_id AND op_id = o.op_id LIMIT 1) AS p
WHERE r.analysis_version = 0
UNION ALL
SELECT
    e.run_id, 2147483647, 'fault', 'crashed', s.phase, s.epoch, s.batch, s.step, NULL, CASE WHEN is_label THEN 'y' END,
    e.file, e.line, e.code, regexp_replace(e.detail, '\s*Label values:.*', ''), NULL, '{}',
    CASE WHEN is_label THEN 'Number the classes from 0, and give the last layer a unit for each.' END,
    NULL, NULL, NULL, NULL
FROM run_endings AS e
CROSS JOIN LATERAL (SELECT e.message LIKE '%Received a label value of%' AS is_label) AS label
-- The step that raised, unless the program caught that and went on.
LEFT JOIN LATERAL (
    SELECT * FROM observed_steps AS s WHERE s.run_id = e.run_id ORDER BY s.error IS NULL, s.wall_time DESC LIMIT 1
) AS s ON s.error = e.exception_type AND NOT EXISTS (
    SELECT FROM watched_steps AS w WHERE w.run_id = e.run_id AND w.graph_id = s.graph_id AND w.first_step + w.steps > s.step + 1
)
WHERE e.outcome = 'crashed';


-- `baseline_ids` has the latest first. A finding is new unless the latest of them that could show it has it.
CREATE OR REPLACE FUNCTION _compared_findings(id integer, baseline_ids integer[])
RETURNS SETOF finding LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
DECLARE
    f _findings;
    one finding;
    all_found finding[] := '{}';
    good integer[];
    judge integer;
    ranked integer := 0;
    usual double precision;
BEGIN
    FOR f IN SELECT * FROM _findings WHERE run_id = id ORDER BY position LOOP
        -- A run that a fault ruined says nothing of how the model learns.
        good := coalesce(good, ARRAY(
            SELECT b.id FROM unnest(baseline_ids) WITH ORDINALITY AS b (id, n)
            WHERE (SELECT evidence FROM _learning_evidence WHERE run_id = b.id)
                    IN ('norms', (SELECT evidence FROM _learning_evidence WHERE run_id = f.run_id))
                AND NOT EXISTS (
                    SELECT FROM run_findings WHERE run_id = b.id AND _severity(kind) = 'fault' AND phase IS DISTINCT FROM 'validation'
                )
            ORDER BY n
        ));
        judge := CASE WHEN f.severity <> 'fault' THEN good[1] ELSE (
            SELECT b.id FROM unnest(baseline_ids) WITH ORDINALITY AS b (id, n)
            WHERE EXISTS (SELECT FROM run_faults WHERE run_id = b.id AND verdict <> 'unknown')
            ORDER BY n LIMIT 1
        ) END;
        one := NULL;
        one.is_new := CASE WHEN judge IS NOT NULL THEN NOT EXISTS (
            SELECT FROM _findings AS b
            WHERE b.run_id = judge AND (b.kind, b.layer, b.input_name) IS NOT DISTINCT FROM (f.kind, f.layer, f.input_name)
                AND (f.kind NOT IN ('bad_op', 'crashed') OR b.code IS NOT DISTINCT FROM f.code)
                -- A share that was nearly as high there has only crossed a line.
                AND (b.faint_share IS NULL OR f.faint_share IS NOT NULL OR b.faint_share >= 0.8)
        ) END;
        IF f.kind IN ('dead_units', 'saturated') THEN
            SELECT max(CASE f.kind WHEN 'dead_units' THEN dead_share ELSE saturated_share END) INTO usual
            FROM layer_readings WHERE run_id = ANY (good) AND layer = f.layer;
            CONTINUE WHEN f.faint_share IS NOT NULL AND (f.faint_share - usual >= 0.4) IS NOT true;
            one.baseline_note := 'There the share was ' || round(100 * usual) || '% at most.';
        END IF;
        IF f.learning_rate IS NOT NULL OR f.kind = 'no_updates' THEN
            one.baseline_note := nullif(concat_ws(' ', one.baseline_note, (
                SELECT format('The learning rate there was %s.', _rounded(learning_rate)) FROM observed_steps
                WHERE run_id = coalesce(good[1], judge) AND learning_rate IS NOT NULL ORDER BY abs(step - f.step), step LIMIT 1
            )), '');
        END IF;
        one.severity := f.severity; one.kind := f.kind; one.summary := f.summary;
        one.phase := f.phase; one.epoch := f.epoch; one.batch := f.batch; one.step := f.step;
        one.layer := f.layer; one.input_name := f.input_name; one.function := f.function;
        one.file := f.file; one.line := f.line; one.code := f.code;
        one.losses := f.losses; one.advice := f.advice; one.origin_id := f.origin_id;
        one.evidence := array_remove(f.evidence || ('The learning rate is ' || _rounded(f.learning_rate) || '.'), NULL);
        one.detail := concat_ws(
            ' ', f.summary, 'The loss went ' || f.losses || '.', nullif(array_to_string(one.evidence, ' '), '')
        );
        all_found := all_found || one;
    END LOOP;

    FOR one IN
        SELECT (all_found[n]).* FROM generate_subscripts(all_found, 1) AS n
        ORDER BY array_position('{fault, warning, note}', (all_found[n]).severity), (all_found[n]).kind = 'crashed',
            (all_found[n]).is_new IS false, n
    LOOP
        ranked := ranked + 1;
        one.rank := ranked;
        RETURN NEXT one;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION findings(run text, baseline text DEFAULT NULL)
RETURNS SETOF finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN QUERY SELECT * FROM _compared_findings(_run_id(run), array_remove(ARRAY[_run_id(baseline)], NULL));
END
$$;

COMMENT ON FUNCTION findings(text, text) IS 'One row for each thing that is wrong with a training, the likeliest cause first. With a good run as the baseline, it says what is new. No rows do not make a run clean: see run_faults.';
