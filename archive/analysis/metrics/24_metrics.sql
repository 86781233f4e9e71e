-- What a training logged: its scalar series and its hyperparameters.

CREATE OR REPLACE VIEW metric_summary AS
SELECT
    r.name AS run, m.split, m.name, m.label, m.points, m.first_step, m.first_value, m.last_step, m.last_value,
    m.min_step, m.min_value, m.max_step, m.max_value, m.nonfinite_points, m.first_nonfinite_step,
    m.first_nonfinite_value, m.is_main_loss, m.run_id, m.series_id
FROM metric_rollups AS m
JOIN runs AS r USING (run_id);

COMMENT ON VIEW metric_summary IS 'One row for each scalar series of a run. It leaves out abandoned points. Pruning does not change it.';
CALL _inherit_comments('metric_summary', 'run_caveats', 'metric_rollups');


-- A pruned run has only its rollup's curve. With a union of the two cases, Citus would ask every shard.
CREATE OR REPLACE VIEW metrics AS
SELECT r.name AS run, m.split, m.name, p.step, _moment(p.wall_time) AS wall_time, p.value, m.run_id, m.series_id,
    (b.abandoned >> (p.n::integer - 1)) & 1 = 1 IS TRUE AS is_abandoned
FROM runs AS r
JOIN metric_rollups AS m USING (run_id)
LEFT JOIN scalar_blocks AS b
    ON b.run_id = m.run_id AND b.name_id = m.name_id AND b.file_id = ANY(m.file_ids) AND r.pruned_at IS NULL
CROSS JOIN unnest(
    coalesce(b.steps, m.curve_steps), coalesce(b.numbers, m.curve_values), coalesce(b.wall_times, m.curve_times)
) WITH ORDINALITY AS p (step, value, wall_time, n)
WHERE b.replaced IS NULL OR (b.replaced >> (p.n::integer - 1)) & 1 = 0;

COMMENT ON VIEW metrics IS 'One row for each point of a scalar series, without those that a resumed training replaced. A pruned run keeps about 256 points of a longer series.';
CALL _inherit_comments('metrics', 'metric_summary');
COMMENT ON COLUMN metrics.step IS 'The step that the program gave. For Keras''s epoch_ series, the epoch from 0.';
COMMENT ON COLUMN metrics.value IS 'The value. NaN and infinity are kept as they are.';
COMMENT ON COLUMN metrics.is_abandoned IS 'It was logged past the step to which a resumed training went back. No summary or verdict counts it.';
COMMENT ON COLUMN metrics.wall_time IS 'When it was written.';


CREATE OR REPLACE VIEW run_params AS
SELECT DISTINCT ON (r.name, p.run_id, p.name) r.name AS run, p.name, p.value, p.number, p.source, p.run_id
FROM logged_params AS p
JOIN runs AS r USING (run_id)
ORDER BY r.name, p.run_id, p.name, p.source <> 'hparams', p.wall_time DESC, p.file_id;

COMMENT ON VIEW run_params IS 'One row for each hyperparameter or argument of a run. The hparams plugin goes before the model''s configuration, and a later value before an earlier one.';
CALL _inherit_comments('run_params', 'run_caveats', 'logged_params');


-- Whether a user means this series: by its label, its bare name, or as Keras's progress bar has it.
CREATE OR REPLACE FUNCTION _names_metric(split text, name text, given text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(
    given IN (name, split || '/' || name) OR starts_with(name, 'epoch_') AND given IN (
        split || '/' || substr(name, 7),
        CASE split WHEN 'train' THEN '' WHEN 'validation' THEN 'val_' END || substr(name, 7)
    ),
    false
);


-- The last points of a series up to a step, the last first.
CREATE OR REPLACE FUNCTION _last_points(of_run integer, of_series bigint, up_to_step bigint, how_many integer)
RETURNS TABLE (step bigint, value double precision)
LANGUAGE plpgsql STABLE ROWS 30 SET search_path = tfarchive AS $$
DECLARE
    m metric_rollups;
    since bigint;
BEGIN
    SELECT * INTO m FROM metric_rollups WHERE run_id = of_run AND series_id = of_series;
    IF m.points = cardinality(m.curve_steps) OR (SELECT pruned_at IS NOT NULL FROM runs WHERE run_id = of_run) THEN
        RETURN QUERY
        SELECT p.step, p.value FROM unnest(m.curve_steps, m.curve_values) WITH ORDINALITY AS p (step, value, n)
        WHERE p.step <= up_to_step ORDER BY p.n DESC LIMIT how_many;
    ELSE
        -- A step from which full blocks alone hold enough points, so that earlier ones stay packed.
        SELECT b.min_step INTO since FROM scalar_blocks AS b
        WHERE b.run_id = of_run AND b.name_id = m.name_id AND b.file_id = ANY(m.file_ids)
            AND b.max_step <= up_to_step AND b.replaced | b.abandoned = 0 AND cardinality(b.steps) = 64
        ORDER BY b.min_step DESC OFFSET how_many / 64 LIMIT 1;
        RETURN QUERY
        SELECT p.step, p.value
        FROM scalar_blocks AS b, unnest(b.steps, b.numbers, b.wall_times) WITH ORDINALITY AS p (step, value, wall_time, n)
        WHERE b.run_id = of_run AND b.name_id = m.name_id AND b.file_id = ANY(m.file_ids)
            AND b.min_step <= up_to_step AND (since IS NULL OR b.max_step >= since)
            AND p.step <= up_to_step AND ((b.replaced | b.abandoned) >> (p.n::integer - 1)) & 1 = 0
        ORDER BY p.step DESC, p.wall_time DESC, b.file_id DESC, b.block DESC, p.n DESC LIMIT how_many;
    END IF;
END
$$;
