-- Whether a metric is worse than in other runs. compare, check and history all judge by these rules.
-- Values are put on a scale on which 0.05 is about 5%, and more is worse.

-- PostgreSQL raises on overflow and underflow, so arithmetic stays a little beyond the range of float32.
CREATE OR REPLACE FUNCTION _clamped(value double precision) RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN abs(value) < 1e-50 THEN sign(value) * 1e-50 WHEN abs(value) < 1e50 THEN value WHEN _is_finite(value) THEN sign(value) * 1e50
END;

-- The scale for these values. A share, such as an accuracy, counts by its odds, so that 0.99 to 0.95
-- is as large as 0.8 to 0.7. Other positive values count by their ratio, and the rest by their
-- difference, as a part of their size or of `span`, the way that training took them.
CREATE OR REPLACE FUNCTION _metric_scale(name text, direction text, numbers double precision[], span double precision)
RETURNS _metric_scale LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = tfarchive AS $$
DECLARE
    sign CONSTANT integer := CASE direction WHEN 'higher' THEN -1 ELSE 1 END;
    seen record;
BEGIN
    SELECT min(n) AS low, max(n) AS high, percentile_disc(0.5) WITHIN GROUP (ORDER BY abs(_clamped(n))) AS size
    INTO seen FROM unnest(numbers) AS n WHERE _is_finite(n);
    IF direction = 'higher' AND seen.low >= 0 AND seen.high <= 1 THEN
        RETURN ('odds'::text, 1::float8, sign);
    ELSIF direction = 'higher' AND seen.low >= 0 AND seen.high <= 100 AND _has_word(name, 'acc(uracy)?|precision|recall|f1') THEN
        RETURN ('odds'::text, 100::float8, sign);
    ELSIF seen.low > 0 THEN
        RETURN ('ratio'::text, 1::float8, sign);
    END IF;
    RETURN ('difference'::text, coalesce(nullif(greatest(seen.size, span), 0), 1), sign);
END
$$;

-- NULL for inf and NaN. The margin of 0.05 keeps 1 and 0.999 close.
CREATE OR REPLACE FUNCTION _badness(value double precision, scale _metric_scale) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN scale.sign * CASE
    WHEN _is_finite(value) IS NOT TRUE THEN NULL
    WHEN scale.kind = 'odds' THEN ln(greatest(_clamped(value) / scale.unit + 0.05, 0.01) / greatest(1.05 - _clamped(value) / scale.unit, 0.01))
    WHEN scale.kind = 'ratio' THEN ln(greatest(_clamped(value), 1e-50))
    ELSE asinh(_clamped(value) / scale.unit)
END;

CREATE OR REPLACE FUNCTION _value_of_badness(badness double precision, scale _metric_scale) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN abs(badness) > 200 THEN NULL
    WHEN scale.kind = 'odds' THEN scale.unit * greatest(least(1.05 - 1.1 / (1 + exp(scale.sign * badness)), 1), 0)
    WHEN scale.kind = 'ratio' THEN exp(scale.sign * badness)
    ELSE scale.unit * sinh(scale.sign * badness)
END;

-- min_metric_change, or metric_noise, on the scale. The setting tfarchive.min_metric_change replaces both.
CREATE OR REPLACE FUNCTION _metric_threshold(threshold text) RETURNS double precision LANGUAGE sql STABLE
RETURN ln(1 + abs(coalesce(nullif(current_setting('tfarchive.min_metric_change', true), '')::float8, _default(threshold))));

-- The largest change that a scatter among so many runs explains, when that many metrics are judged.
-- It is Student's prediction interval, by a formula for its tail, at one false alarm in 500 checks.
-- For few runs that is endless, and metric_noise takes its place.
CREATE OR REPLACE FUNCTION _explained_change(scatter double precision, runs bigint, metrics integer)
RETURNS double precision LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    freedom CONSTANT double precision := least(runs - 1, 15);
    error CONSTANT double precision := scatter * sqrt(1 + 1.5 / runs);
    t double precision;
BEGIN
    IF runs < 3 THEN
        RETURN greatest(_metric_threshold('metric_noise'), 3 * error);
    END IF;
    t := sqrt(freedom * ((0.002 / metrics * sqrt(2 * pi() * (freedom + 0.5))) ^ (-2 / freedom) - 1));
    RETURN greatest(
        _metric_threshold('min_metric_change'), least(t * error, greatest(_metric_threshold('metric_noise'), 5 * error))
    );
END
$$;

-- The places of those values, given latest first, that are at the present level: like the latest two
-- in a row that are alike, or without such a pair, like the best.
CREATE OR REPLACE FUNCTION _metric_level(y double precision[]) RETURNS integer[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    n CONSTANT integer := least(cardinality(y), 30);
    -- The lower quartile of the distances shows the scatter despite bad runs and changes of level.
    rough CONSTANT double precision := (
        SELECT 2.22 * percentile_disc(0.25) WITHIN GROUP (ORDER BY abs(y[i] - y[j]))
        FROM generate_series(1, n) AS i, generate_series(i + 1, n) AS j WHERE n > 2
    );
    -- Where values tie, as those of a small test set do, the quartile shows nothing.
    alike CONSTANT double precision := least(
        _explained_change(rough, CASE WHEN rough > 0 THEN n ELSE 1 END, 20), greatest(_metric_threshold('metric_noise'), 3 * rough)
    );
    centre CONSTANT double precision := coalesce(
        (SELECT (y[i] + y[i + 1]) / 2 FROM generate_series(1, n - 1) AS i WHERE abs(y[i] - y[i + 1]) <= alike ORDER BY i LIMIT 1),
        (SELECT min(value) FROM unnest(y) AS value)
    );
BEGIN
    RETURN ARRAY(
        WITH near AS (
            SELECT i, y[i] AS value, count(*) OVER () AS runs, count(*) OVER better AS better_runs,
                y[i] - avg(y[i]) OVER better AS excess, stddev_samp(y[i]) OVER better AS scatter
            FROM generate_subscripts(y, 1) AS i WHERE abs(y[i] - centre) <= alike
            WINDOW better AS (ORDER BY y[i] ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        )
        -- Nor do those count that would themselves fail against the better half, or they would widen the limit.
        SELECT i FROM near WHERE value < ALL (
            SELECT value FROM near
            WHERE CASE WHEN better_runs >= greatest(3, runs / 2.0) AND value > centre THEN excess > _explained_change(scatter, better_runs, 4) END
        )
        ORDER BY i
    );
END
$$;

CREATE OR REPLACE FUNCTION _rollup(id integer, series bigint) RETURNS SETOF metric_rollups
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = tfarchive AS $$
BEGIN
    RETURN QUERY SELECT * FROM metric_rollups WHERE run_id = id AND series_id = series;
END
$$;

-- How a curve ends, up to a step: its last point, and its last points, latest first. Those are a fifth
-- of the curve, at least 6 and at most 100, but never more than half.
CREATE OR REPLACE FUNCTION _curve_end(id integer, series bigint, up_to bigint)
RETURNS TABLE (step bigint, value double precision, tail double precision[])
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = tfarchive AS $$
BEGIN
    RETURN QUERY
    SELECT c.step, c.all_values[1], c.all_values[:least(greatest(c.n / 5, 6), (c.n + 1) / 2)]
    FROM (
        SELECT max(p.step) AS step, array_agg(p.value ORDER BY p.ordinality) AS all_values, count(*) AS n
        FROM _last_points(id, series, up_to, 500) WITH ORDINALITY AS p
    ) AS c
    WHERE c.n > 0;
END
$$;

-- How far a curve strays from a smooth one; NULL for fewer than five points.
CREATE OR REPLACE FUNCTION _jitter(tail double precision[], scale _metric_scale) RETURNS double precision
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = tfarchive AS $$
BEGIN
    RETURN (
        SELECT sqrt(avg((_badness(tail[i], scale) - 2 * _badness(tail[i + 1], scale) + _badness(tail[i + 2], scale)) ^ 2) / 6)
        FROM generate_series(1, cardinality(tail) - 2) AS i WHERE cardinality(tail) >= 5
    );
END
$$;

-- Judges the run's metric at a step against the baselines', latest first, at that step or where they end
-- before it. A long curve is also judged by the median of its tail, since one point of it can be mostly
-- noise. `bound` is the worst value that would pass, and `metrics` is how many are judged together.
CREATE OR REPLACE FUNCTION _judge_metric(
    ids integer[], id integer, series bigint, name text, direction text, at_step bigint, metrics integer,
    OUT verdict text, OUT baseline_value double precision, OUT run_value double precision,
    OUT bound double precision, OUT averaged integer, OUT level integer[], OUT scale _metric_scale
) LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    own record;
    judged record;
    kept integer[];
    numbers double precision[];
    span double precision;
BEGIN
    SELECT * INTO own FROM _curve_end(id, series, at_step);
    WITH ends AS (
        SELECT b.id, b.place, e.*, abs(_clamped(s.first_value) - _clamped(e.value)) AS its_span,
            e.step::numeric - s.first_step AS reach, max(e.step::numeric - s.first_step) OVER () AS longest
        FROM unnest(ids) WITH ORDINALITY AS b (id, place),
            _rollup(b.id, series) AS s,
            -- A final evaluation has one point, at whichever step training ended.
            _curve_end(b.id, series, CASE WHEN s.points = 1 AND cardinality(own.tail) = 1 THEN s.last_step ELSE at_step END) AS e
        WHERE _is_finite(e.value)
    )
    -- A run that broke off early says little of where the others end.
    SELECT array_agg(ends.id ORDER BY place), array_agg(value ORDER BY place), min(its_span)
    INTO kept, numbers, span FROM ends WHERE reach >= longest / 2;
    verdict := 'unknown';
    run_value := own.value;
    IF kept IS NULL OR own.value IS NULL THEN
        RETURN;
    END IF;
    scale := _metric_scale(name, direction, numbers || own.value, span);

    FOR judged IN
        WITH ends AS MATERIALIZED (
            SELECT b.place, b.id, e.tail, _jitter(e.tail, scale) AS jitter, numbers[b.place] AS value
            FROM unnest(kept) WITH ORDINALITY AS b (id, place) LEFT JOIN _curve_end(b.id, series, at_step) AS e ON true
        ), figures AS (
            SELECT 1 AS points, place, ends.id, value, jitter, own.value AS own_value FROM ends
            UNION ALL
            SELECT cardinality(own.tail), place, ends.id, _median(tail), 2 * jitter / sqrt(cardinality(tail)), _median(own.tail)
            FROM ends
            WHERE least(cardinality(own.tail), coalesce(cardinality(tail), 0)) >= 10
                AND _is_finite(_median(tail)) AND _is_finite(_median(own.tail))
        ), levels AS (
            SELECT points, array_agg(f.id ORDER BY place) AS ids, _metric_level(array_agg(_badness(value, scale) ORDER BY place)) AS places
            FROM figures AS f GROUP BY points
        )
        SELECT points, own_value, array_agg(f.id ORDER BY place) AS ids, _median(array_agg(value)) AS value, greatest(
            -- Without a direction nothing fails, so the least change is worth telling.
            CASE WHEN direction IS NULL THEN _metric_threshold('min_metric_change')
                ELSE _explained_change(stddev_samp(_badness(value, scale)), count(*), metrics)
            END,
            4 * _median(array_agg(jitter)) * sqrt(1 + 1.0 / count(*))
        ) AS explained
        FROM figures AS f JOIN levels USING (points)
        WHERE array_position(levels.ids, f.id) = ANY (places)
        GROUP BY points, own_value
        ORDER BY points
    LOOP
        DECLARE
            centre CONSTANT double precision := _badness(judged.value, scale);
            change CONSTANT double precision := coalesce(_badness(judged.own_value, scale) - centre, 'Infinity');
            outcome CONSTANT text := CASE
                WHEN abs(change) <= judged.explained THEN 'unchanged'
                WHEN direction IS NULL AND _is_finite(change) THEN 'changed'
                WHEN change > 0 THEN 'worse' ELSE 'better'
            END;
        BEGIN
            IF verdict = 'unknown' OR verdict = 'unchanged' AND outcome <> 'unchanged' THEN
                SELECT outcome, judged.value, judged.own_value, judged.points, judged.ids
                INTO verdict, baseline_value, run_value, averaged, level;
                bound := CASE WHEN direction IS NOT NULL THEN _value_of_badness(centre + judged.explained, scale) END;
            END IF;
        END;
    END LOOP;
END
$$;
