-- Logged metrics over the runs of a series. Only rollups are read.

CREATE OR REPLACE VIEW metric_history AS
SELECT s.run, s.started_at, s.series, s.position, s.previous_run, m.split, m.name, m.label,
    m.last_step, m.last_value, p.last_value AS previous_value, s.run_id
FROM run_series AS s
JOIN metric_rollups AS m USING (run_id)
LEFT JOIN metric_rollups AS p ON p.run_id = s.previous_run_id AND p.series_id = m.series_id;

COMMENT ON VIEW metric_history IS 'One row for each run and each metric that it logged: its last value, beside that of the run before it in its series.';
CALL _inherit_comments('metric_history', 'run_series', 'metric_summary');
COMMENT ON COLUMN metric_history.previous_value IS 'The last value in the run before.';


-- Whether the value at a place differs from the level of the ten before it by more than check allows.
CREATE OR REPLACE FUNCTION _stands_out(y double precision[], place integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    earlier CONSTANT double precision[] := ARRAY(SELECT y[i] FROM generate_series(place - 1, greatest(place - 10, 1), -1) AS i);
BEGIN
    RETURN (
        SELECT abs(y[place] - _median(array_agg(earlier[i]))) > _explained_change(stddev_samp(earlier[i]), greatest(count(*), 1), 4)
        FROM unnest(_metric_level(earlier)) AS i
    ) IS TRUE;
END
$$;

-- The changes in a metric's last values, given oldest first, from place `origin` to place `target`. Beside
-- steps and drifts there are `odd` runs, which stand out alone: one bad night is noise in a time, but not in a loss.
CREATE OR REPLACE FUNCTION _metric_changes(name text, numbers double precision[])
RETURNS TABLE (kind text, origin integer, target integer, before double precision, after double precision, runs_after integer)
LANGUAGE plpgsql STABLE ROWS 3 SET search_path = tfarchive SET jit = off AS $$
DECLARE
    scale CONSTANT _metric_scale := _metric_scale(name, _usual_direction(name), numbers, NULL);
    places integer[];
    finite double precision[];
    y double precision[];
    is_short boolean;
    noticeable double precision;
BEGIN
    SELECT array_agg(place), array_agg(value), array_agg(_badness(value, scale)), count(*) < 5
    INTO places, finite, y, is_short
    FROM unnest(numbers) WITH ORDINALITY AS n (value, place) WHERE _is_finite(value);
    IF cardinality(y) > 1 THEN
        -- Frequent odd runs inflate the scatter of neighbours, but not the lower quartile of the distances among near runs.
        noticeable := greatest(_metric_threshold('min_metric_change'), 3 * least(_scatter(y), (
            SELECT 2.22 * percentile_disc(0.25) WITHIN GROUP (ORDER BY abs(y[i] - y[j]))
            FROM generate_series(2, cardinality(y)) AS i, generate_series(greatest(i - 5, 1), i - 1) AS j
        )));
        RETURN QUERY
        WITH moves AS MATERIALIZED (
            SELECT m.* FROM _moves(
                finite, y, array_fill(0.01::float8, ARRAY[cardinality(y)]),
                _metric_threshold(CASE WHEN is_short THEN 'metric_noise' ELSE 'min_metric_change' END), _default('min_level_score'), is_short
            ) AS m
            -- Few runs can look level by chance, so a move among them must be one that check would notice.
            WHERE m.kind <> 'not_judged' AND (
                is_short OR m.runs_after >= 3 AND cardinality(y) >= 10 OR _stands_out(y, m.target) OR _stands_out(y, m.origins[1])
                OR m.kind = 'drift' AND abs(y[m.target] - y[m.origins[1]]) > _metric_threshold('metric_noise')
            )
        )
        SELECT m.kind, places[m.origins[1]], places[m.target], m.before, m.after, m.runs_after FROM moves AS m
        UNION ALL
        SELECT 'odd', places[i - 1], places[i], finite[i - 1], finite[i], 1
        FROM generate_series(2, cardinality(y) - 1) AS i
        WHERE CASE WHEN greatest(y[i] - greatest(y[i - 1], y[i + 1]), least(y[i - 1], y[i + 1]) - y[i]) > noticeable
            THEN i NOT IN (SELECT m.target FROM moves AS m) AND _stands_out(y, i)
        END;
    END IF;

    -- Each stretch of runs that end in inf or NaN.
    RETURN QUERY
    SELECT CASE WHEN next_finite = place + 2 THEN 'odd' ELSE 'step' END, place, place + 1, numbers[place], numbers[place + 1],
        coalesce(next_finite, cardinality(numbers) + 1) - place - 1
    FROM (SELECT place, lead(place) OVER (ORDER BY place) AS next_finite FROM unnest(places) AS place) AS p
    WHERE NOT _is_finite(numbers[place + 1]);
END
$$;
