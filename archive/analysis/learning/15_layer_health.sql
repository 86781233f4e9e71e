-- What `record` saw of each step and layer.

CREATE OR REPLACE VIEW recorded_functions AS
SELECT
    r.name AS run, g.function, g.method, min(g.reason) AS reason,
    sum(watched.steps)::bigint AS watched_steps, sum(observed.steps)::bigint AS observed_steps,
    sum(watched.skipped)::bigint AS skipped_updates, bool_or(g.is_compiled) AS is_compiled,
    _moment(min(g.wall_time)) AS first_called_at, g.run_id
FROM step_graphs AS g
JOIN runs AS r USING (run_id)
LEFT JOIN (
    SELECT run_id, graph_id, sum(steps) AS steps, sum(cardinality(skipped_steps)) AS skipped
    FROM watched_steps GROUP BY run_id, graph_id
) AS watched USING (run_id, graph_id)
LEFT JOIN (
    SELECT run_id, graph_id, count(DISTINCT step) AS steps FROM observed_steps GROUP BY run_id, graph_id
) AS observed USING (run_id, graph_id)
GROUP BY g.run_id, r.name, g.function, g.method;

COMMENT ON VIEW recorded_functions IS 'How `record` recorded each function of a run, in its default mode.';
CALL _inherit_comments('recorded_functions', 'step_graphs', 'run_caveats');
COMMENT ON COLUMN recorded_functions.watched_steps IS 'The steps that were checked for inf and NaN, which are all that ran; NULL outside tf.functions.';
COMMENT ON COLUMN recorded_functions.observed_steps IS 'How many of them were replayed or traced.';
COMMENT ON COLUMN recorded_functions.skipped_updates IS 'How many updates loss scaling skipped; NULL without loss scaling.';
COMMENT ON COLUMN recorded_functions.first_called_at IS 'When it was first called.';


-- Norms add up as squares. Going by way of numeric keeps a square from overflowing or underflowing.
CREATE OR REPLACE FUNCTION _square(norm double precision) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN norm::numeric * norm::numeric;

-- Steps are joined before the grouping. Joined after it, a run without statistics is grouped once for each step.
CREATE OR REPLACE VIEW layer_health AS
WITH readings AS NOT MATERIALIZED (
    SELECT h.*, r.name AS run, s.step, s.phase, s.epoch, s.batch, s.graph_id, g.function, a.kind, a.has_gradient
    FROM layer_readings AS h
    JOIN observed_steps AS s USING (run_id, set_id, seq)
    JOIN runs AS r USING (run_id)
    JOIN step_graphs AS g USING (run_id, graph_id)
    LEFT JOIN step_arguments AS a
        ON a.run_id = h.run_id AND a.graph_id = s.graph_id AND a.name = h.variable AND a.is_written IS NOT NULL
    WHERE s.phase = 'train'
)
SELECT
    h.run, h.step, h.layer, h.variable, h.weight_norm, h.gradient_norm, h.update_norm,
    h.activation_max, h.zero_share, h.dead_share, h.saturated_share, h.activation_deviation,
    h.kind, h.has_gradient, h.phase, h.epoch, h.batch, h.function, l.position AS layer_position,
    h.graph_id, h.run_id
FROM (
    SELECT
        run_id, run, step, phase, epoch, batch, graph_id, function, layer, variable,
        weight_norm, gradient_norm, update_norm, activation_max,
        zero_share, dead_share, saturated_share, activation_deviation, kind, has_gradient
    FROM readings WHERE variable IS NOT NULL
    UNION ALL
    SELECT
        run_id, run, step, phase, epoch, batch, graph_id, function, layer, NULL,
        sqrt(sum(_square(weight_norm)) FILTER (WHERE kind <> 'state'))::double precision,
        sqrt(sum(_square(gradient_norm)))::double precision,
        sqrt(sum(_square(update_norm)) FILTER (WHERE kind <> 'state'))::double precision,
        max(activation_max), max(zero_share), max(dead_share), max(saturated_share),
        max(activation_deviation), max(kind) FILTER (WHERE kind <> 'state'), bool_or(has_gradient)
    FROM readings WHERE layer IS NOT NULL
    GROUP BY run_id, set_id, seq, layer, run, step, phase, epoch, batch, graph_id, function
) AS h
LEFT JOIN step_layers AS l USING (run_id, graph_id, layer);

COMMENT ON VIEW layer_health IS 'One row for each observed training step and each layer or variable. A layer''s norms are over all its weights. A figure is NaN or infinite if its tensor held such a value.';
CALL _inherit_comments('layer_health', 'layer_readings', 'observed_steps', 'recorded_functions');
COMMENT ON COLUMN layer_health.layer IS 'The name that the user gave; NULL for a variable outside any Keras layer.';
COMMENT ON COLUMN layer_health.kind IS 'weight; frozen, if it is not trainable; or state, such as a moving mean. For a layer, weight if it has any, else frozen, or NULL.';
COMMENT ON COLUMN layer_health.has_gradient IS 'False if the tape found no way to the loss, for a layer from any of its weights; NULL if the tape was not asked.';
COMMENT ON COLUMN layer_health.layer_position IS 'The layer''s order in the model, from 0.';


-- Whether a line of code is the one that all ops of a Keras model have, and so says nothing.
CREATE OR REPLACE FUNCTION _only_trains(code text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(code ~ '\.(fit|evaluate|predict)\(', false);

-- The layer of each op that has one. An op of a gradient has that of its forward op.
CREATE OR REPLACE VIEW _op_layers AS
SELECT p.run_id, p.op_id, l.layer, l.file, l.line, l.code
FROM ops AS p
JOIN step_layers AS l ON l.run_id = p.run_id AND l.graph_id = split_part(p.graph_id, '/', 1)
    AND substring(p.op_name FROM '^(.*)/') = ANY(l.scopes)
WHERE p.kind = 'graph';
