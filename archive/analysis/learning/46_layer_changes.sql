-- How the layers of two replayed runs differ.

-- Each layer's usual figures up to a step. A layer that is never updated has an update of 0.
CREATE OR REPLACE FUNCTION _layer_levels(id integer, up_to_step integer)
RETURNS TABLE (layer text, layer_position integer, layer_type text, gradient double precision, relative_update double precision)
LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT h.layer, min(h.layer_position),
        (SELECT min(l.layer_type) FROM step_layers AS l WHERE l.run_id = id AND l.layer = h.layer),
        percentile_disc(0.5) WITHIN GROUP (ORDER BY h.gradient_norm) FILTER (WHERE _is_finite(h.gradient_norm)),
        percentile_disc(0.5) WITHIN GROUP (ORDER BY _clamped(h.update_norm) / h.weight_norm)
            FILTER (WHERE _is_finite(h.update_norm) AND h.weight_norm BETWEEN 1e-30 AND 1e30)
    FROM layer_health AS h
    WHERE h.run_id = id AND h.variable IS NULL AND h.step <= up_to_step
    GROUP BY h.layer;
END
$$;
