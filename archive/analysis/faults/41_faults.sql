-- The evidence for each origin, and the faults that runs have in common.

CREATE OR REPLACE VIEW origin_evidence AS
SELECT
    r.name AS run, t.origin_id, CASE t.position WHEN 0 THEN 'output' ELSE 'input' END AS role,
    t.position, t.name AS tensor, t.steps_before, t.step, t.is_nonfinite, t.element_count,
    t.nan_count, t.pos_inf_count, t.neg_inf_count, t.zero_count, t.negative_count, t.minimum,
    t.maximum, t.op_id, t.run_id
FROM origin_tensors AS t
JOIN runs AS r USING (run_id);

COMMENT ON VIEW origin_evidence IS 'The output and inputs of each origin in its step and, for a fault, in the four steps before. What was not recorded is NULL.';
CALL _inherit_comments('origin_evidence', 'tensor_health');
COMMENT ON COLUMN origin_evidence.origin_id IS 'The origin, as in nonfinite_origins.';
COMMENT ON COLUMN origin_evidence.role IS 'output or input.';
COMMENT ON COLUMN origin_evidence.position IS '0 for the output, then up to 16 inputs from 1. Indices and conditions are left out.';
COMMENT ON COLUMN origin_evidence.tensor IS 'The tensor, as op:slot.';
COMMENT ON COLUMN origin_evidence.steps_before IS '0 for the origin''s own step, 1 for the one before, and so on.';
COMMENT ON COLUMN origin_evidence.step IS 'The tensor''s step.';
COMMENT ON COLUMN origin_evidence.op_id IS 'The op that made it, if it was recorded.';


CREATE OR REPLACE VIEW origin_spread AS
SELECT
    r.name AS run, h.origin_id, h.position, p.graph, p.op_name, p.op_type, h.kinds, p.file, p.line,
    p.code, h.op_id, h.run_id
FROM origin_hops AS h
JOIN runs AS r USING (run_id)
CROSS JOIN LATERAL (
    SELECT * FROM _placed_ops WHERE run_id = h.run_id AND op_id = h.op_id LIMIT 1
) AS p;

COMMENT ON VIEW origin_spread IS 'One path from each origin to where its value ended, an op a row.';
CALL _inherit_comments('origin_spread', 'op_details', 'origin_evidence');
COMMENT ON COLUMN origin_spread.position IS 'From 0, the origin. A long path keeps six ops at each end, and the first with NaN.';
COMMENT ON COLUMN origin_spread.graph IS 'The op''s graph.';
COMMENT ON COLUMN origin_spread.op_name IS 'The op.';
COMMENT ON COLUMN origin_spread.kinds IS 'Which of -inf, +inf and NaN it gave. Empty for an op that absorbed, checked or stored the value; NULL in CURT_HEALTH.';


-- Checkouts move and lines shift, so a place is the file's own name and the line's text.
CREATE OR REPLACE VIEW recurring_faults AS
SELECT
    f.op_type,
    (array_agg(f.file ORDER BY f.seen DESC, f.run_id DESC))[1] AS file,
    f.code,
    count(*) AS runs,
    min(f.seen) AS first_seen,
    max(f.seen) AS last_seen,
    (array_agg(f.line ORDER BY f.seen DESC, f.run_id DESC))[1] AS line,
    (array_agg(f.run ORDER BY f.seen, f.run_id))[1] AS first_run,
    (array_agg(f.run ORDER BY f.seen DESC, f.run_id DESC))[1] AS last_run,
    bool_or(f.is_certain) AS is_certain,
    array_agg(f.run ORDER BY f.seen, f.run_id) AS run_names,
    f.metric,
    f.kind,
    f.layer,
    f.input_name,
    (array_agg(f.summary ORDER BY f.seen DESC, f.run_id DESC))[1] AS summary,
    min(f.rank) AS rank
FROM (
    SELECT
        o.run_id, r.name AS run, coalesce(r.started_at, r.archived_at) AS seen,
        -- The number that ends a function's name differs from run to run.
        regexp_replace(o.op_type, '^(__(inference|forward|backward)_.*?)(_\d+)+$', '\1') AS op_type,
        substring(o.file FROM '[^/\\]*$') AS file_name, o.code,
        CASE WHEN o.code IS NULL THEN o.line END AS line_without_code,
        CASE WHEN o.op_type IS NULL THEN o.op_name END AS name_without_type,
        min(o.file) AS file, min(o.line) AS line, bool_or(o.is_certain) AS is_certain, min(o.metric) AS metric,
        (array_agg(o.kind ORDER BY o.position))[1] AS kind, (array_agg(o.layer ORDER BY o.position))[1] AS layer,
        (array_agg(o.input_name ORDER BY o.position))[1] AS input_name,
        (array_agg(o.summary ORDER BY o.position))[1] AS summary, min(o.position) + 1 AS rank
    FROM (
        SELECT
            o.run_id, o.op_type, o.op_name, o.is_certain, NULL AS metric, f.position, f.kind, f.layer, f.input_name, f.summary,
            coalesce(f.file, o.file) AS file, coalesce(f.line, o.line) AS line,
            CASE WHEN f.file IS NULL THEN o.code ELSE f.code END AS code
        FROM _placed_origins AS o
        LEFT JOIN run_findings AS f USING (run_id, origin_id)
        -- Which op overflows in a training that diverges is chance.
        WHERE o.is_fault AND f.kind IS DISTINCT FROM 'diverged'
            AND (f.kind IS NOT NULL OR NOT EXISTS (SELECT FROM run_findings WHERE run_id = o.run_id AND kind = 'diverged'))
        UNION ALL
        SELECT
            run_id, NULL, kind, false,
            (
                SELECT label FROM _nonfinite_losses AS l WHERE l.run_id = f.run_id AND f.position = 0 AND f.origin_id IS NULL
                ORDER BY first_nonfinite_step, rank DESC, label LIMIT 1
            ),
            position, kind, CASE WHEN kind <> 'diverged' THEN layer END, input_name, summary, file, line, code
        FROM run_findings AS f WHERE (origin_id IS NULL OR kind = 'diverged') AND kind <> 'frozen' AND faint_share IS NULL
    ) AS o
    JOIN runs AS r USING (run_id)
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8
) AS f
GROUP BY f.op_type, f.file_name, f.code, f.line_without_code, f.name_without_type, f.metric, f.kind, f.layer, f.input_name;

COMMENT ON VIEW recurring_faults IS 'One row for each op type and line of code at which a fault began in any run, pruned runs included, and for each other finding but crashes and notes.';
COMMENT ON COLUMN recurring_faults.op_type IS 'The type of the op at which it began; NULL for divergence and for warnings.';
COMMENT ON COLUMN recurring_faults.file IS 'The user''s file, as in the latest run. Files of one name in different folders count as one.';
COMMENT ON COLUMN recurring_faults.code IS 'The text of the line, which stays the same when the line moves.';
COMMENT ON COLUMN recurring_faults.runs IS 'How many runs had it.';
COMMENT ON COLUMN recurring_faults.first_seen IS 'When the first of them started.';
COMMENT ON COLUMN recurring_faults.last_seen IS 'When the latest of them started.';
COMMENT ON COLUMN recurring_faults.line IS 'The line''s number in the latest run.';
COMMENT ON COLUMN recurring_faults.first_run IS 'The first run that had it.';
COMMENT ON COLUMN recurring_faults.last_run IS 'The latest run that had it.';
COMMENT ON COLUMN recurring_faults.is_certain IS 'False if in every run it is only the earliest seen.';
COMMENT ON COLUMN recurring_faults.run_names IS 'All the runs that had it, oldest first.';
COMMENT ON COLUMN recurring_faults.metric IS 'Where no op is known, the logged loss that first held inf or NaN.';
COMMENT ON COLUMN recurring_faults.kind IS 'The kind of finding; NULL for an op that only failed in the wake of one.';
COMMENT ON COLUMN recurring_faults.layer IS 'The finding''s layer.';
COMMENT ON COLUMN recurring_faults.input_name IS 'The finding''s input.';
COMMENT ON COLUMN recurring_faults.summary IS 'What went wrong, in the latest run.';
COMMENT ON COLUMN recurring_faults.rank IS 'The best place that it had among the findings of a run, from 1.';
