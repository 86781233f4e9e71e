-- The ops that were added or removed, or changed in dtype, shape or device.

CREATE OR REPLACE FUNCTION _shape_label(shape bigint[]) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '[' || replace(array_to_string(shape, ', '), '-1', '?') || ']';

CREATE OR REPLACE FUNCTION _size_label(elements bigint, rank integer) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN elements || CASE elements WHEN 1 THEN ' element' ELSE ' elements' END || coalesce(' of rank ' || rank, '');

CREATE OR REPLACE FUNCTION _device_labels(id integer, device_ids bigint[]) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT string_agg(_device_label(name), ', ' ORDER BY name COLLATE "C")
    FROM devices
    WHERE run_id = id AND device_id = ANY(device_ids)
);

CREATE OR REPLACE VIEW _output_forms AS
SELECT run_id, op_id, slot, first_step AS step, dtype, shape, rank, element_count, device_id FROM outputs
UNION ALL
SELECT run_id, op_id, slot, NULL, dtype, shape, NULL, NULL, device_id FROM profiled_outputs;

CREATE OR REPLACE VIEW _op_devices AS
SELECT run_id, op_id, device_id FROM outputs WHERE device_id IS NOT NULL
UNION ALL
SELECT run_id, op_id, device_id FROM op_rollups;

-- Equal for two ops whose outputs have the same forms and devices.
CREATE OR REPLACE VIEW _op_form_hashes AS
SELECT run_id, op_id, sum(hash) AS hash
FROM (
    SELECT run_id, op_id, hash_record_extended((slot, step, dtype, shape, rank, element_count, device_id), 0)
    FROM _output_forms
    UNION ALL
    SELECT run_id, op_id, device_id FROM op_rollups
) AS forms (run_id, op_id, hash)
GROUP BY run_id, op_id;

-- A function that creates variables is traced twice, and listing both would list each change twice.
CREATE OR REPLACE VIEW _ops_of_unused_traces AS
SELECT g.run_id, unnest(g.op_ids) AS op_id
FROM graph_signatures AS g
WHERE NOT g.has_run AND EXISTS (
    SELECT FROM graph_signatures AS twin
    WHERE (twin.run_id, twin.name, twin.types) = (g.run_id, g.name, g.types) AND twin.has_run
);


CREATE OR REPLACE FUNCTION compare_ops(baseline text, run text) RETURNS SETOF op_change
LANGUAGE plpgsql STABLE STRICT
SET search_path = tfarchive
SET jit = off  -- 14 ms against 1.3 s.
SET enable_mergejoin = off  -- 96 ms against 120 for 20,000 ops.
-- The planner takes a run that it has not sampled for one row: 7 ms against 40 for 500 ops.
SET enable_nestloop = off AS $$
DECLARE
    baseline_id CONSTANT integer := _run_id(baseline);
    id CONSTANT integer := _run_id(run);
BEGIN
    RETURN QUERY
    WITH pairs AS MATERIALIZED (
        SELECT * FROM _align_ops(baseline_id, id)
    ), unlike AS MATERIALIZED (
        SELECT p.baseline_op_id, p.op_id
        FROM pairs AS p
        JOIN _op_form_hashes AS b ON b.run_id = baseline_id AND b.op_id = p.baseline_op_id
        JOIN _op_form_hashes AS r ON r.run_id = id AND r.op_id = p.op_id
        WHERE b.hash <> r.hash
    ), old_forms AS MATERIALIZED (
        -- On its own, or the planner joins the two runs by slot alone, in quadratic time.
        SELECT p.op_id AS new_op_id, b.*
        FROM unlike AS p
        JOIN _output_forms AS b ON b.run_id = baseline_id AND b.op_id = p.baseline_op_id
    ), forms AS (
        -- An eager op can make outputs of several forms. One that both runs made is no change.
        SELECT b.op_id AS baseline_op_id, r.op_id, r.slot,
            bool_and(b.dtype <> r.dtype) AS is_retyped,
            bool_and(
                coalesce(b.shape <> r.shape, b.rank <> r.rank OR b.element_count <> r.element_count)
            ) FILTER (WHERE b.step IS NOT DISTINCT FROM r.step) AS is_reshaped,
            min(b.dtype) AS old_dtype, min(r.dtype) AS new_dtype,
            min(b.shape) AS old_shape, min(r.shape) AS new_shape,
            min(b.rank) AS old_rank, min(r.rank) AS new_rank,
            min(b.element_count) AS old_count, min(r.element_count) AS new_count
        FROM old_forms AS b
        JOIN _output_forms AS r ON r.run_id = id AND r.op_id = b.new_op_id AND r.slot = b.slot
        GROUP BY b.op_id, r.op_id, r.slot
    ), moves AS (
        SELECT baseline_op_id, op_id, b.device_ids AS old_ids, r.device_ids AS new_ids
        FROM (
            SELECT p.baseline_op_id, p.op_id, array_agg(DISTINCT d.device_id) AS device_ids
            FROM unlike AS p JOIN _op_devices AS d ON d.run_id = baseline_id AND d.op_id = p.baseline_op_id
            GROUP BY p.baseline_op_id, p.op_id
        ) AS b
        JOIN (
            SELECT p.op_id, array_agg(DISTINCT d.device_id) AS device_ids
            FROM unlike AS p JOIN _op_devices AS d ON d.run_id = id AND d.op_id = p.op_id
            GROUP BY p.op_id
        ) AS r USING (op_id)
        WHERE b.device_ids <> r.device_ids
    ), changes (place, change, baseline_op_id, op_id, slot, old, new) AS (
        SELECT 1, 'added', NULL::bigint, op_id, NULL::integer, NULL, NULL
        FROM ops AS o
        WHERE run_id = id AND NOT EXISTS (SELECT FROM pairs AS p WHERE p.op_id = o.op_id)
            AND NOT EXISTS (SELECT FROM _ops_of_unused_traces AS t WHERE t.run_id = id AND t.op_id = o.op_id)
        UNION ALL
        SELECT 2, 'removed', op_id, NULL, NULL, NULL, NULL
        FROM ops AS o
        WHERE run_id = baseline_id AND NOT EXISTS (SELECT FROM pairs AS p WHERE p.baseline_op_id = o.op_id)
            AND NOT EXISTS (SELECT FROM _ops_of_unused_traces AS t WHERE t.run_id = baseline_id AND t.op_id = o.op_id)
        UNION ALL
        SELECT 3, 'dtype', baseline_op_id, op_id, slot, old_dtype, new_dtype FROM forms WHERE is_retyped
        UNION ALL
        SELECT 4, 'shape', baseline_op_id, op_id, slot,
            coalesce(_shape_label(old_shape), _size_label(old_count, old_rank)),
            coalesce(_shape_label(new_shape), _size_label(new_count, new_rank))
        FROM forms WHERE is_reshaped
        UNION ALL
        SELECT 5, 'device', baseline_op_id, op_id, NULL,
            _device_labels(baseline_id, old_ids), _device_labels(id, new_ids)
        FROM moves
    )
    SELECT c.change, r.op_name, b.op_name, coalesce(r.op_type, b.op_type), coalesce(r.graph, b.graph), c.slot,
        c.old, c.new, s.file, s.line, s.code, coalesce(r.kind, b.kind), c.op_id, c.baseline_op_id
    FROM changes AS c
    LEFT JOIN ops AS b ON b.run_id = baseline_id AND b.op_id = c.baseline_op_id
    LEFT JOIN ops AS r ON r.run_id = id AND r.op_id = c.op_id
    LEFT JOIN stacks AS s ON s.run_id IN (baseline_id, id)
        AND (s.run_id, s.stack_id) = (coalesce(r.run_id, b.run_id), CASE WHEN c.op_id IS NULL THEN b.stack_id ELSE r.stack_id END)
    ORDER BY c.place, coalesce(r.kind, b.kind) = 'eager', coalesce(r.position, b.position), c.op_id,
        c.baseline_op_id, c.slot;
END
$$;

COMMENT ON FUNCTION compare_ops IS 'The ops that were added or removed, and the matched ops whose dtype, shape or device differs, as far as both runs recorded those. It works on pruned runs.';
COMMENT ON TYPE op_change IS 'A row of compare_ops.';
CALL _inherit_comments('op_change', 'aligned_op', 'tensor_health');
COMMENT ON COLUMN op_change.change IS 'added, removed, dtype, shape or device.';
COMMENT ON COLUMN op_change.op_name IS 'The op''s name in the run; NULL if it was removed.';
COMMENT ON COLUMN op_change.baseline_op_name IS 'Its name in the baseline; NULL if it was added.';
COMMENT ON COLUMN op_change.graph IS 'Its graph in the run; for a removed op, in the baseline.';
COMMENT ON COLUMN op_change.output_slot IS 'For a dtype or a shape, which output, from 0.';
COMMENT ON COLUMN op_change.baseline_value IS 'The dtype, shape or devices in the baseline. A dump''s shape is that of the output''s first tensor, and only a size in the health modes.';
COMMENT ON COLUMN op_change.run_value IS 'The same in the run.';
COMMENT ON COLUMN op_change.file IS 'The file of the user''s own frame; for a removed op, in the baseline.';
