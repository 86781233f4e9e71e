-- Cuts a series of runs into segments that are level or drift. History reports what lies between
-- them, and the gate takes its baseline from the last.

-- The one of an op's figures that goes with a metric of the whole step.
CREATE OR REPLACE FUNCTION _op_figure(
    metric text, time_us double precision, bytes double precision, nonfinite double precision, zero double precision
) RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE metric
    WHEN 'step_time' THEN time_us WHEN 'allocated_memory' THEN bytes
    WHEN 'nonfinite_share' THEN nonfinite WHEN 'zero_share' THEN zero
END;

-- A figure on the scale on which equal changes are equally large.
CREATE OR REPLACE FUNCTION _scaled(figure text, value double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE figure
    WHEN 'zero_share' THEN value WHEN 'nonfinite_share' THEN ln(value + 1e-12) ELSE ln(greatest(value, 1))
END;

-- The least change that counts, on that scale. Adding a layer moves the share of non-finite tensors
-- a little, and training moves that of zeros.
CREATE OR REPLACE FUNCTION _least_change(metric text, of_time double precision, of_memory double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN metric = 'nonfinite_share' THEN ln(1.5) WHEN metric = 'zero_share' THEN 0.05
    WHEN metric LIKE '%memory' THEN ln(1 + of_memory) ELSE ln(1 + of_time)
END;

-- A figure of the op with each key, or for a NULL key of the step, in those of the runs that have it,
-- in their order. `errors` are the least by which each run is taken to deviate, however alike the runs are.
CREATE OR REPLACE FUNCTION _series_of(ids integer[], figure text, keys text[], run_noise double precision)
RETURNS TABLE (
    key text, run_ids integer[], figures double precision[], scaled double precision[],
    errors double precision[], sample_counts bigint[]
) LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off
-- A long series is read four times faster by its key than run by run, and a short one is not.
SET plan_cache_mode = force_custom_plan SET enable_nestloop = off AS $$
BEGIN
    RETURN QUERY
    SELECT op_key, array_agg(id), array_agg(value), array_agg(_scaled(figure, value - leeway)),
        array_agg(CASE WHEN figure NOT LIKE '%time' THEN 0.01 ELSE greatest(
            sqrt(_median_error(value, p25, p75, samples) ^ 2 + (_run_noise(figure, run_noise) / 3) ^ 2), 0.001
        ) END),
        array_agg(samples)
    FROM (
        SELECT *
        FROM unnest(ids) WITH ORDINALITY AS i (id, place)
        JOIN (
            -- A capture's peak is placed by its floor, as chance only adds to it: see _captured_memory_verdict.
            SELECT NULL AS op_key, run_id AS id, value, p25, p75, samples,
                CASE WHEN figure = 'peak_memory' AND basis LIKE 'the profiler%' THEN deciles[11] - deciles[1] ELSE 0 END AS leeway
            FROM run_figures WHERE keys = '{NULL}' AND run_id = ANY (ids) AND metric = figure
            UNION ALL
            SELECT op_key, run_id, _op_figure(figure, time_us, allocated_bytes, nonfinite_share, zero_share), p25, p75, samples, 0
            FROM op_figures WHERE keys <> '{NULL}' AND op_key = ANY (keys) AND (cardinality(ids) > 200 OR run_id = ANY (ids))
        ) AS f USING (id)
        WHERE value IS NOT NULL
        ORDER BY op_key, place
    ) AS points
    GROUP BY op_key;
END
$$;

-- The standard deviation between runs, from the differences of neighbours. A change of level makes
-- one large difference, which is left out, and a drift adds the same to all, which is taken off.
CREATE OR REPLACE FUNCTION _scatter(y double precision[]) RETURNS double precision
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = tfarchive AS $$
BEGIN
    RETURN (
        WITH differences AS (
            SELECT y[i] - y[i - 1] AS d, (y[i] - y[i - 2]) / 2 AS slope FROM generate_series(2, cardinality(y)) AS i
        ),
        best AS (
            SELECT drift, 1.483 * percentile_disc(0.5) WITHIN GROUP (ORDER BY abs(d - drift)) AS usual
            FROM differences, (
                SELECT 0 UNION ALL
                SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY slope) FROM differences HAVING count(*) >= 4
            ) AS drifts (drift)
            GROUP BY drift
            ORDER BY usual, abs(drift)
            LIMIT 1
        )
        -- The largest may be a change too. The factor makes up for it, and for how little few runs show.
        SELECT sqrt(avg(size ^ 2) / 2) * (1 + 4.0 / cardinality(y))
        FROM (
            SELECT abs(d - drift) AS size, usual FROM differences, best ORDER BY 1 DESC OFFSET 1
        ) AS rest
        WHERE size <= greatest(0.08, 3 * least(usual, (
            -- Among so few runs, an odd one makes most of the differences, but leaves most runs alike.
            SELECT 2.1 * percentile_cont(0.5) WITHIN GROUP (ORDER BY abs(value - _median(y)))
            FROM unnest(y) AS value WHERE cardinality(y) < 5
        )))
    );
END
$$;

-- The scatter around each 32 runs of a long series, in a tenth of the time that _scatter takes for them.
CREATE OR REPLACE FUNCTION _scatters(y double precision[]) RETURNS double precision[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = tfarchive AS $$
DECLARE
    scatters double precision[] := '{}';
    sizes double precision[];
    size double precision;
    most double precision;
    squares double precision;
    counted integer;
    first integer;
BEGIN
    FOR start IN 1..cardinality(y) BY 32 LOOP
        first := least(start, cardinality(y) - 32);
        SELECT array_agg(abs(later - earlier)), percentile_disc(0.5) WITHIN GROUP (ORDER BY abs(later - earlier))
        INTO sizes, most
        FROM (SELECT unnest(y[first:first + 31]), unnest(y[first + 1:first + 32])) AS pairs (earlier, later);
        most := greatest(0.08, 3 * 1.483 * most);
        squares := 0;
        counted := 0;
        FOREACH size IN ARRAY sizes LOOP
            CONTINUE WHEN size > most;
            squares := squares + size * size;
            counted := counted + 1;
        END LOOP;
        scatters := scatters || sqrt(squares / counted / 2);
    END LOOP;
    RETURN scatters;
END
$$;

-- The segments that fit `y` best by weighted least squares, where each new level and each slope must
-- gain `min_score` squared. `places` are a segment's indexes into `y`, without single odd runs, and the
-- fit goes from `first_fit` to `last_fit`. With `trusts_each_run`, no run is odd and scatter is no noise.
CREATE OR REPLACE FUNCTION _segments(
    y double precision[], errors double precision[], least_change double precision, min_score double precision,
    trusts_each_run boolean
) RETURNS TABLE (places integer[], first_fit double precision, last_fit double precision, deviation double precision)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE ROWS 3 SET search_path = tfarchive AS $$
DECLARE
    penalty CONSTANT double precision := min_score ^ 2;
    n CONSTANT integer := cardinality(y);
    -- A long series is cut only where it moves, and at about 64 other places, from which drifts can begin.
    stride CONSTANT integer := greatest(n / 64, 1);
    scatters CONSTANT double precision[] := CASE WHEN stride > 1 THEN _scatters(y) END;
    cuts integer[] := '{0}';
    cut integer := 1;
    kept integer[] := '{}';
    j integer := 0;
    s integer;
    scatter double precision;
    noise double precision;
    previous double precision;
    -- Running sums of weights, and of weighted x, y and their products. Element j + 1 covers j runs.
    sw double precision[] := '{0}';
    sx double precision[] := '{0}';
    sy double precision[] := '{0}';
    sxx double precision[] := '{0}';
    sxy double precision[] := '{0}';
    syy double precision[] := '{0}';
    -- The least cost of the first j runs, at j + 1, and that fit's last segment, at j.
    costs double precision[] := '{0}';
    starts integer[] := '{}';
    slopes double precision[] := '{}';
    ends double precision[] := '{}';
    w double precision;
    x double precision;
    v double precision;
    xx double precision;
    xy double precision;
    dx double precision;
    dv double precision;
    level_cost double precision;
    cost double precision;
    centre double precision;
    slope double precision;
BEGIN
    FOR i IN 1..n LOOP
        -- A machine's noise varies over time, so it is taken from the runs nearby.
        IF i % 16 = 1 AND NOT trusts_each_run THEN
            scatter := CASE
                WHEN stride > 1 THEN greatest(scatters[(i + 16) / 32], scatters[(i + 16) / 32 + 1])
                ELSE _scatter(y[least(i - 8, n - 31):i + 23])
            END;
        END IF;
        noise := greatest(scatter, errors[i]);
        CONTINUE WHEN NOT trusts_each_run AND i > 1 AND i < n
            AND greatest(y[i] - greatest(previous, y[i + 1]), least(previous, y[i + 1]) - y[i]) > 3 * noise
            AND abs(y[i + 1] - previous) < greatest(1.5 * least_change, 4 * noise);
        previous := y[i];
        j := j + 1;
        kept[j] := i;
        w := 1 / (noise * noise);
        v := y[i] - y[1];
        sw[j + 1] := sw[j] + w;
        sx[j + 1] := sx[j] + w * i;
        sy[j + 1] := sy[j] + w * v;
        sxx[j + 1] := sxx[j] + w * i * i;
        sxy[j + 1] := sxy[j] + w * i * v;
        syy[j + 1] := syy[j] + w * v * v;
    END LOOP;

    FOR j IN 1..cardinality(kept) LOOP
        -- It moves if the next run, or the next eight, differ from as many before. Past either end this is NULL.
        CONTINUE WHEN j % stride > 0
            AND abs(y[kept[j + 1]] - y[kept[j]]) < 3.2 / sqrt(sw[j + 1] - sw[j])
            AND abs((sy[j + 9] - sy[j + 1]) / (sw[j + 9] - sw[j + 1]) - (sy[j + 1] - sy[j - 7]) / (sw[j + 1] - sw[j - 7]))
                < greatest(4.6 / sqrt(sw[j + 9] - sw[j - 7]), least_change / 3);

        -- Trying only the cuts made so far and the latest runs keeps the work linear.
        costs[j + 1] := 'Infinity';
        FOR try IN -3..least(cut - 1, 20) LOOP
            s := CASE WHEN try >= 0 THEN cuts[cut - try] + 1 WHEN try = -3 THEN starts[cuts[cut]] ELSE starts[s - 1] END;
            CONTINUE WHEN s IS NULL OR costs[s] + penalty / 2 >= costs[j + 1];
            w := sw[j + 1] - sw[s];
            x := (sx[j + 1] - sx[s]) / w;
            v := (sy[j + 1] - sy[s]) / w;
            xx := sxx[j + 1] - sxx[s] - w * x * x;
            xy := sxy[j + 1] - sxy[s] - w * x * v;
            level_cost := costs[s] + penalty + syy[j + 1] - syy[s] - w * v * v;
            -- No shape gains more than the best slope does, or half a penalty. Most tries end here.
            CONTINUE WHEN j - s >= 2 AND level_cost - greatest(xy * xy / nullif(xx, 0), penalty / 2) >= costs[j + 1];
            -- Where the segment before this one ends, seen from this one's centre.
            dx := x - kept[s - 1];
            dv := v - ends[s - 1];
            FOR shape IN 1..CASE WHEN j - s >= 2 THEN 4 ELSE 1 END LOOP
                IF shape = 1 THEN  -- Level.
                    slope := 0;
                    centre := v;
                    -- A cut can fall anywhere by chance, but only one run is the latest.
                    cost := level_cost - CASE WHEN kept[s] = n AND NOT trusts_each_run THEN 0.4 * penalty ELSE 0 END;
                ELSIF shape = 2 THEN  -- Drifting, after a step.
                    slope := xy / nullif(xx, 0);
                    cost := level_cost + penalty - xy * slope;
                ELSIF shape = 3 THEN  -- Drifting on from where the last segment ends.
                    slope := (xy + w * dx * dv) / (xx + w * dx * dx);
                    centre := ends[s - 1] + slope * dx;
                    cost := level_cost + w * dv * dv - (xy + w * dx * dv) * slope;
                ELSE  -- Staying where a drift ends.
                    slope := 0;
                    centre := ends[s - 1];
                    cost := CASE WHEN slopes[s - 1] <> 0 THEN level_cost - penalty / 2 + w * dv * dv END;
                END IF;
                -- A few large rises in a row are steps.
                IF cost < costs[j + 1] AND (j - s >= 4 OR abs(slope) < 1.5 * least_change) THEN
                    costs[j + 1] := cost;
                    starts[j] := s;
                    slopes[j] := slope;
                    ends[j] := centre + slope * (kept[j] - x);
                END IF;
            END LOOP;
        END LOOP;
        cut := cut + 1;
        cuts[cut] := j;
    END LOOP;

    WHILE j > 0 LOOP
        s := starts[j];
        places := kept[s:j];
        last_fit := y[1] + ends[j];
        first_fit := last_fit - slopes[j] * (kept[j] - kept[s]);
        deviation := sqrt((j - s + 1) / (sw[j + 1] - sw[s]));
        RETURN NEXT;
        j := s - 1;
    END LOOP;
END
$$;

-- Those of the runs that are at the present level of a figure, of the step or of the op with the key.
-- Both lists have the latest run first. One last run that is like no other may be an outlier, so it
-- is the present level only if the run before it is alone too. Runs on a busy machine are no level.
CREATE OR REPLACE FUNCTION _present_level(ids integer[], figure text, key text DEFAULT NULL) RETURNS integer[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    least_change CONSTANT double precision := _least_change(
        figure, _default(CASE WHEN key IS NULL THEN 'min_step_change' ELSE 'min_change' END), _default('min_memory_change')
    );
    series record;
BEGIN
    IF key IS NULL AND figure = 'step_time' THEN
        ids := _quiet_runs(ids);
    END IF;
    IF cardinality(ids) < 2 THEN
        RETURN ids;
    END IF;
    SELECT * INTO series FROM _series_of(
        ARRAY(SELECT ids[i] FROM generate_subscripts(ids, 1, true) AS i), figure, ARRAY[key], _default('run_noise')
    );
    RETURN coalesce((
        WITH fits AS (
            SELECT place, first_fit + (last_fit - first_fit) * (n - 1) / greatest(cardinality(places) - 1, 1) AS fit,
                first_fit <> last_fit AS is_drifting
            FROM _segments(
                    coalesce(series.scaled, '{}'), series.errors, least_change, _default('min_level_score'), false
                ),
                unnest(places) WITH ORDINALITY AS p (place, n)
        )
        SELECT array_agg(series.run_ids[alike.place] ORDER BY alike.place DESC)
        FROM (SELECT * FROM fits ORDER BY place DESC LIMIT 2) AS latest
        JOIN fits AS alike ON abs(alike.fit - latest.fit) <= least_change / 2
        GROUP BY latest.place, latest.is_drifting
        ORDER BY count(*) > 1 OR latest.is_drifting DESC, latest.place DESC
        LIMIT 1
    ), '{}');
END
$$;

-- The baselines that a figure of the run is set against: measured alike, and at its present level.
-- Where none was measured alike it gives them all, so that the comparison can say why it cannot judge.
CREATE OR REPLACE FUNCTION _baseline_for(baseline_ids integer[], id integer, figure text) RETURNS integer[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN coalesce(nullif(_present_level(_comparable(baseline_ids, id, figure), figure), '{}'), baseline_ids);
END
$$;
