-- Where inf or NaN began: the origins of one run, ranked and compared with a baseline.
-- All of it reads rollups. LIMIT 1 keeps each join a look-up, whatever the statistics say of a run.

CREATE OR REPLACE VIEW _placed_ops AS
SELECT p.run_id, p.op_id, p.graph, p.op_name, p.op_type, p.op_key, s.file, s.line, s.function, s.code
FROM ops AS p
LEFT JOIN LATERAL (
    SELECT * FROM stacks WHERE run_id = p.run_id AND stack_id = p.stack_id LIMIT 1
) AS s ON true;


CREATE OR REPLACE FUNCTION _severity(kind text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN kind IN ('bad_input', 'diverged', 'bad_op', 'skipped_updates', 'crashed') THEN 'fault'
    WHEN kind = 'frozen' THEN 'note'
    ELSE 'warning'
END;


CREATE OR REPLACE VIEW _placed_origins AS
SELECT
    o.run_id, o.origin_id, o.op_id, o.position, o.is_fault, o.is_certain, o.step, o.kinds,
    o.all_kinds, p.graph, p.op_name, p.op_type, p.op_key, p.file, p.line, p.code
FROM origins AS o
CROSS JOIN LATERAL (
    SELECT * FROM _placed_ops WHERE run_id = o.run_id AND op_id = o.op_id LIMIT 1
) AS p;


CREATE OR REPLACE VIEW run_faults AS
SELECT
    r.name AS run,
    CASE
        WHEN found.faults > 0 OR EXISTS (SELECT FROM run_findings AS f WHERE f.run_id = r.run_id AND _severity(kind) = 'fault') THEN 'fault'
        WHEN EXISTS (SELECT FROM run_endings AS e WHERE e.run_id = r.run_id AND e.outcome = 'crashed') THEN 'crashed'
        WHEN NOT t.is_health_known THEN 'unknown'
        WHEN found.harmless > 0 THEN 'harmless'
        WHEN t.nonfinite_tensors = 0 THEN 'finite'
        ELSE 'unknown'
    END AS verdict,
    CASE WHEN found.faults > 0 OR t.is_health_known THEN found.faults END AS faults,
    CASE WHEN found.harmless > 0 OR t.is_health_known THEN found.harmless END AS harmless,
    r.run_id
FROM runs AS r
JOIN _run_health AS t USING (run_id)
CROSS JOIN LATERAL (
    SELECT count(*) FILTER (WHERE is_fault) AS faults, count(*) FILTER (WHERE NOT is_fault) AS harmless
    FROM origins WHERE run_id = r.run_id
) AS found;

COMMENT ON VIEW run_faults IS 'One row for each run: whether inf or NaN did harm in it.';
CALL _inherit_comments('run_faults', 'run_caveats');
COMMENT ON COLUMN run_faults.verdict IS 'fault, also if only a loss shows it, or loss scaling skips update after update; else crashed if the program did (see run_endings); else unknown if one could have gone unrecorded (see run_caveats); else harmless if all inf and NaN was absorbed; else finite.';
COMMENT ON COLUMN run_faults.faults IS 'Origins that are faults; NULL if none was seen and one could have gone unrecorded.';
COMMENT ON COLUMN run_faults.harmless IS 'Origins that are harmless; NULL likewise.';


-- Each origin of the run that the baseline has too, at the same op and with the same kinds of value.
CREATE OR REPLACE FUNCTION _shared_origins(baseline_id integer, own_id integer)
RETURNS TABLE (origin_id bigint, is_fault boolean)
LANGUAGE plpgsql STABLE STRICT SET search_path = tfarchive SET jit = off AS $$
#variable_conflict use_column
DECLARE
    own_ops bigint[];
    baseline_ops bigint[];
    needs_alignment boolean;
BEGIN
    -- Equal keys match most pairs. Aligning whole graphs is for origins of one type left on both sides.
    -- The number after a key's hyphen tells apart the traces of a function, which share their origins.
    WITH by_key AS MATERIALIZED (
        SELECT op_type,
            array_agg(op_id) FILTER (WHERE run_id = own_id) AS own,
            array_agg(op_id) FILTER (WHERE run_id = baseline_id) AS baseline
        FROM _placed_origins WHERE run_id IN (own_id, baseline_id)
        GROUP BY op_type, coalesce(split_part(op_key, '-', 1), op_id::text)
    )
    SELECT array_agg(own_op), array_agg(baseline_op), EXISTS (
        SELECT FROM by_key GROUP BY op_type HAVING bool_or(own IS NULL) AND bool_or(baseline IS NULL)
    )
    INTO own_ops, baseline_ops, needs_alignment
    FROM by_key, unnest(own) AS own_op, unnest(baseline) AS baseline_op;

    IF needs_alignment THEN
        SELECT own_ops || array_agg(a.op_id), baseline_ops || array_agg(a.baseline_op_id)
        INTO own_ops, baseline_ops
        FROM _align_ops(baseline_id, own_id) AS a;
    END IF;

    RETURN QUERY
    SELECT o.origin_id, bool_or(b.is_fault)
    FROM unnest(own_ops, baseline_ops) AS pair (own_op, baseline_op)
    CROSS JOIN LATERAL (
        SELECT * FROM origins WHERE run_id = own_id AND op_id = pair.own_op OFFSET 0
    ) AS o
    CROSS JOIN LATERAL (
        SELECT * FROM origins WHERE run_id = baseline_id AND op_id = pair.baseline_op OFFSET 0
    ) AS b
    WHERE (o.kinds <@ b.all_kinds) IS NOT false
    GROUP BY o.origin_id;
END
$$;


CREATE OR REPLACE FUNCTION nonfinite_origins(run text, baseline text DEFAULT NULL)
RETURNS SETOF nonfinite_origin
LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
DECLARE
    own_id integer := _run_id(run);
    baseline_id integer := _run_id(baseline);
    is_baseline_known boolean := (SELECT is_health_known FROM _run_health WHERE run_id = baseline_id);
    is_baseline_analysed boolean := (SELECT is_settled FROM runs WHERE run_id = baseline_id);
    shared jsonb := (
        SELECT jsonb_object_agg(s.origin_id, s.is_fault) FROM _shared_origins(baseline_id, own_id) AS s
    );
BEGIN
    RETURN QUERY
    WITH compared AS (
        SELECT o.*, p.graph, p.op_name, p.op_type, p.op_key,
            coalesce(o.layer_file, p.file) AS file, coalesce(o.layer_line, p.line) AS line,
            CASE WHEN o.layer_file IS NULL THEN p.function END AS function,
            CASE WHEN o.layer_file IS NULL THEN p.code ELSE o.layer_code END AS code,
            (shared -> o.origin_id::text)::boolean AS is_baseline_fault,
            CASE
                WHEN shared ? o.origin_id::text THEN true
                WHEN is_baseline_known THEN false
                -- A baseline with gaps is still evidence for an op whose health it did record.
                WHEN is_baseline_analysed AND (
                    SELECT true FROM ops AS b
                    CROSS JOIN LATERAL (
                        SELECT FROM outputs
                        WHERE run_id = baseline_id AND op_id = b.op_id AND checked_count > 0 LIMIT 1
                    ) AS checked
                    WHERE b.run_id = baseline_id AND b.op_key = p.op_key LIMIT 1
                ) THEN false
            END AS in_baseline
        FROM origins AS o
        CROSS JOIN LATERAL (
            SELECT * FROM _placed_ops WHERE run_id = own_id AND op_id = o.op_id LIMIT 1
        ) AS p
        WHERE o.run_id = own_id
    )
    SELECT
        row_number() OVER (
            ORDER BY NOT o.is_fault, o.cause = 'inner_argument', o.is_fault AND o.is_aftermath,
                coalesce(o.is_baseline_fault = o.is_fault, false), o.position
        )::integer,
        CASE WHEN o.is_fault THEN 'fault' ELSE 'harmless' END,
        o.is_certain, o.in_baseline, o.step, o.op_name, o.op_type, o.file, o.line, o.code, o.reason,
        o.graph,
        (SELECT d.name FROM devices AS d WHERE d.run_id = own_id AND d.device_id = o.device_id),
        o.op_id, o.op_key, o.slot, o.kinds,
        t.nan_count, t.pos_inf_count, t.neg_inf_count, t.element_count, o.dtype,
        o.function, o.cause, o.fate,
        CASE o.is_baseline_fault WHEN true THEN 'fault' WHEN false THEN 'harmless' END,
        o.is_fault AND NOT coalesce(o.is_baseline_fault, o.in_baseline),
        o.first_step, o.last_step, o.occurrences, o.tensors_reached, o.variables_reached,
        forward.op_name,
        CASE WHEN o.layer_file IS NULL OR forward.op_id IS NULL THEN forward.file ELSE o.file END,
        CASE WHEN o.layer_file IS NULL OR forward.op_id IS NULL THEN forward.line ELSE o.line END,
        CASE WHEN o.layer_file IS NULL OR forward.op_id IS NULL THEN forward.code ELSE o.code END,
        o.seq, o.origin_id, o.phase, o.epoch, o.batch, o.layer
    FROM compared AS o
    LEFT JOIN LATERAL (
        SELECT * FROM origin_tensors
        WHERE (run_id, origin_id, position, steps_before) = (own_id, o.origin_id, 0, 0) LIMIT 1
    ) AS t ON true
    LEFT JOIN LATERAL (
        SELECT * FROM _placed_ops WHERE run_id = own_id AND op_id = o.forward_op_id LIMIT 1
    ) AS forward ON true
    ORDER BY 1;
END
$$;

COMMENT ON FUNCTION nonfinite_origins(text, text) IS 'One row for each op at which inf or NaN began, the likeliest cause first. No rows do not make a run clean: see run_faults.';
