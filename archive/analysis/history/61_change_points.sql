-- Where a series changed level.
--
-- Nothing is stored, so a new tag takes effect at once. For a WHERE on series or metric to narrow the
-- work, the planner must see into _level_changes and its callers: they are plain SQL, without SET.

-- The steps and drifts of one figure, from place `origin` to place `target`. Any of `origins`, nearest
-- first, stands for the old level. Without either, one row says so if noise could hide a large change.
CREATE OR REPLACE FUNCTION _moves(
    figures double precision[], scaled double precision[], errors double precision[],
    least_change double precision, min_score double precision, trusts_each_run boolean
) RETURNS TABLE (
    kind text, origins integer[], target integer, before double precision, after double precision, runs_after integer
) LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = tfarchive AS $$
BEGIN
    RETURN QUERY
    WITH segments AS (
        SELECT *, sign(last_fit - first_fit) AS slope, cardinality(places) AS runs
        FROM _segments(scaled, errors, least_change, min_score, trusts_each_run)
    ),
    -- Each end of each segment, with the runs that give its level: five of a level one, else just one.
    ends AS (
        SELECT places[1] AS place, false AS is_last, first_fit AS fit, slope,
            places[:CASE slope WHEN 0 THEN 5 ELSE 1 END] AS nearby, least(runs, 5) AS lasts
        FROM segments
        UNION ALL
        SELECT places[runs], true, last_fit, slope, places[runs - CASE slope WHEN 0 THEN 4 ELSE 0 END:], least(runs, 5)
        FROM segments
    ),
    pieces AS (
        SELECT place, is_last, lag(nearby) OVER w AS old, nearby AS new, lasts,
            NOT is_last AND abs(fit - lag(fit) OVER w) > least_change AS is_step,
            -- The gap at the end of a drift is part of it.
            coalesce(nullif(slope, 0), nullif(lag(slope) OVER w, 0), sign(fit - lag(fit) OVER w)) AS direction
        FROM ends
        WINDOW w AS (ORDER BY place, is_last)
    ),
    -- What is no step adds up to a drift for as long as it keeps its direction.
    numbered AS (
        SELECT *, count(*) FILTER (WHERE opens) OVER (ORDER BY place, is_last) AS move
        FROM (
            SELECT *, is_step OR lag(is_step) OVER w OR direction <> lag(direction) OVER w AS opens
            FROM pieces WHERE old IS NOT NULL AND direction <> 0
            WINDOW w AS (ORDER BY place, is_last)
        ) AS p
    ),
    moves AS (
        -- Places only grow, so the least array is the first and the greatest the last.
        SELECT bool_or(is_step) AS is_step, min(old) AS old, max(new) AS new, max(place) AS place,
            (array_agg(lasts ORDER BY place DESC, is_last DESC))[1] AS lasts
        FROM numbered GROUP BY move
    ),
    large AS (
        SELECT * FROM moves
        WHERE least_change < abs(
            _median(ARRAY(SELECT scaled[i] FROM unnest(new) AS i)) - _median(ARRAY(SELECT scaled[i] FROM unnest(old) AS i))
        )
    )
    SELECT CASE WHEN is_step OR place - old[cardinality(old)] = 1 THEN 'step' ELSE 'drift' END,
        ARRAY(SELECT i FROM unnest(old) AS i ORDER BY i DESC), place,
        _median(ARRAY(SELECT figures[i] FROM unnest(old) AS i)), _median(ARRAY(SELECT figures[i] FROM unnest(new) AS i)),
        lasts
    FROM large
    UNION ALL
    SELECT 'not_judged', '{1}', cardinality(figures), NULL, NULL, NULL
    FROM segments
    HAVING NOT EXISTS (SELECT FROM large)
        AND 2 * min_score * max(deviation) / sqrt(cardinality(figures)) > 2.5 * least_change;
END
$$;

-- What compare says of an op's time or memory in two runs.
CREATE OR REPLACE FUNCTION _op_verdict_across(
    baseline_id integer, id integer, figure text, key text, shift _shift, min_difference double precision,
    thresholds _thresholds
) RETURNS text LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN (
        SELECT CASE figure
            WHEN 'step_time' THEN _op_verdict(
                b.time_us, r.time_us, least(b.samples, r.samples),
                sqrt(
                    _median_error(b.time_us, b.p25, b.p75, b.samples) ^ 2
                    + _median_error(r.time_us, r.p25, r.p75, r.samples) ^ 2
                ),
                shift, min_difference, thresholds
            )
            ELSE _memory_verdict(
                b.allocated_bytes, b.allocated_p25, b.allocated_p75, r.allocated_bytes, r.allocated_p25, r.allocated_p75,
                thresholds.min_memory_change, min_difference
            )
        END AS verdict
        FROM op_figures AS bf JOIN op_rollups AS b USING (run_id, op_id),
            op_figures AS rf JOIN op_rollups AS r USING (run_id, op_id)
        WHERE (bf.run_id, bf.op_key) = (baseline_id, key) AND (rf.run_id, rf.op_key) = (id, key)
        -- Of several devices, the one on which it differs most.
        ORDER BY b.device_id = r.device_id DESC,
            abs(_op_figure(figure, r.time_us - b.time_us, r.allocated_bytes - b.allocated_bytes, NULL, NULL)) DESC NULLS LAST
        LIMIT 1
    );
END
$$;

-- The ops whose figure varies enough among the runs to have changed level. Few do, however large the graph.
CREATE OR REPLACE FUNCTION _varying_ops(ids integer[], figure text, thresholds _thresholds) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
DECLARE
    least_change CONSTANT double precision := _least_change(figure, thresholds.min_change, thresholds.min_memory_change);
    total record;
BEGIN
    SELECT min(value) AS low, max(value) AS high,
        CASE WHEN figure LIKE '%share' THEN 0 ELSE thresholds.min_share * min(value) END AS share
    INTO total FROM run_figures WHERE run_id = ANY (ids) AND metric = figure;
    IF figure = 'step_time' THEN
        -- An index finds the heavy ops, so the others are never read.
        RETURN ARRAY(
            SELECT DISTINCT op_key
            FROM run_figures AS step,
                LATERAL (
                    SELECT op_key FROM op_figures WHERE run_id = step.run_id AND time_us > thresholds.min_share * step.value OFFSET 0
                ) AS heavy
            WHERE step.run_id = ANY (ids) AND metric = figure
        );
    ELSIF total.low = total.high THEN
        -- Counts repeat exactly, and where the total did, the ops are not looked at.
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT op_key
        FROM op_figures, _op_figure(figure, time_us, allocated_bytes, nonfinite_share, zero_share) AS value
        WHERE run_id = ANY (ids) AND value IS NOT NULL
        GROUP BY op_key
        HAVING max(value) - min(value) > total.share
            AND _scaled(figure, max(value)) - _scaled(figure, min(value)) > least_change
    );
END
$$;

-- From the least of the values to the greatest, leaving out single ones that lie beyond both neighbours.
CREATE OR REPLACE FUNCTION _lasting_range(y double precision[]) RETURNS double precision
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (
        SELECT max(middle) - min(middle)
        FROM (
            SELECT greatest(least(a, b), least(greatest(a, b), c))
            FROM (SELECT unnest(y[1] || trim_array(y, 1)), unnest(y), unnest(y[2:] || y[cardinality(y)])) AS threes (a, b, c)
        ) AS medians (middle)
    );
END
$$;

-- The changes of a figure over runs that measured it alike, oldest first, for each op's key, or for
-- the step where the key is NULL. One that compare would call unchanged is `slight`.
CREATE OR REPLACE FUNCTION _changes_among(
    ids integer[], figure text, keys text[], thresholds _thresholds, min_level_score double precision
) RETURNS TABLE (
    key text, kind text, previous_id integer, id integer, before double precision, after double precision, runs_after integer
) LANGUAGE plpgsql STABLE ROWS 1 SET search_path = tfarchive SET jit = off AS $$
DECLARE
    least_change CONSTANT double precision := _least_change(
        figure, CASE WHEN keys = '{NULL}' THEN thresholds.min_step_change ELSE thresholds.min_change END,
        thresholds.min_memory_change
    );
    -- Most ops that were ever heavy are too light for any change of theirs to count.
    too_little CONSTANT double precision := CASE WHEN figure = 'step_time' AND keys <> '{NULL}' THEN
        thresholds.min_share * (SELECT min(value) FROM run_figures WHERE run_id = ANY (ids) AND metric = figure)
    END;
    series record;
    move record;
    origin integer;
    is_short boolean;
    -- The keys whose time has too few steps to call it level, until it is seen to move.
    unmoved text[];
    min_difference double precision;
    samples integer;
    verdict text;
    shift _shift;
    -- The ops of a run share its shift, which is costly.
    pair text;
    pairs text[] := '{}';
    shifts _shift[] := '{}';
BEGIN
    -- A NaN gives thousands of ops the same figures, whose moves are found once.
    FOR series IN
        SELECT array_agg(s.key) AS keys, run_ids, figures, scaled, errors, sample_counts
        FROM _series_of(ids, figure, keys, thresholds.run_noise) AS s
        WHERE cardinality(run_ids) > 1
        GROUP BY run_ids, figures, scaled, errors, sample_counts
    LOOP
        -- So few runs have no level or noise to speak of, and are judged as compare judges two.
        is_short := cardinality(series.run_ids) < 5;
        CONTINUE WHEN NOT is_short AND (SELECT max(y) - min(y) FROM unnest(series.scaled) AS y) <= least_change;
        CONTINUE WHEN NOT is_short AND too_little > 0 AND _lasting_range(series.figures) < too_little;
        unmoved := CASE WHEN is_short AND figure LIKE '%time' AND thresholds.min_samples > ANY (series.sample_counts) THEN series.keys END;

        FOR move IN SELECT * FROM _moves(
            series.figures, series.scaled, series.errors, least_change,
            min_level_score * CASE WHEN is_short THEN thresholds.min_score / _default('min_level_score') ELSE 1 END,
            is_short
        ) LOOP
            <<each_key>>
            FOREACH key IN ARRAY series.keys LOOP
                SELECT move.kind, series.run_ids[move.origins[1]], series.run_ids[move.target],
                    move.before, move.after, move.runs_after
                INTO kind, previous_id, id, before, after, runs_after;
                IF kind <> 'not_judged' AND figure NOT LIKE '%share' THEN
                    kind := 'slight';
                    FOREACH origin IN ARRAY move.origins LOOP
                        min_difference := thresholds.min_share * (
                            SELECT value FROM run_figures WHERE run_id = series.run_ids[origin] AND metric = figure
                        );
                        CONTINUE each_key WHEN abs(after - before)
                            < greatest(min_difference, CASE WHEN figure LIKE '%memory' THEN _min_bytes() END);
                        IF key IS NOT NULL AND figure = 'step_time' THEN
                            samples := least(thresholds.min_samples, series.sample_counts[origin], series.sample_counts[move.target]);
                            pair := concat_ws(' ', series.run_ids[origin], id, samples);
                            IF pair <> ALL (pairs) THEN
                                pairs := pairs || pair;
                                shifts := shifts || _shift_between(ARRAY[series.run_ids[origin]], id, samples);
                            END IF;
                            shift := shifts[array_position(pairs, pair)];
                            -- A shift of every op alike is the step's change, and none of the ops'.
                            CONTINUE each_key WHEN shift.is_run_wide
                                AND abs(_beyond_shift(_log_ratio(before, after), shift)) <= greatest(least_change, 3 * shift.scatter);
                        END IF;
                        verdict := CASE WHEN key IS NULL
                            THEN (SELECT c.verdict FROM _compare_figure(ARRAY[series.run_ids[origin]], id, figure, thresholds) AS c)
                            ELSE _op_verdict_across(series.run_ids[origin], id, figure, key, shift, min_difference, thresholds)
                        END;
                        IF verdict = ANY (CASE WHEN after > before THEN '{slower, grown}' ELSE '{faster, shrunk}' END::text[]) THEN
                            kind := move.kind;
                            previous_id := series.run_ids[origin];
                            EXIT;
                        ELSIF verdict = 'too_few_samples' AND origin = move.origins[1] THEN
                            -- Enough runs make up for too few steps in each.
                            kind := CASE WHEN is_short THEN 'not_judged' ELSE move.kind END;
                            EXIT;
                        END IF;
                    END LOOP;
                END IF;
                unmoved := array_remove(unmoved, key);
                RETURN NEXT;
            END LOOP;
        END LOOP;

        RETURN QUERY SELECT unnest(unmoved), 'not_judged', series.run_ids[1], series.run_ids[cardinality(series.run_ids)],
            NULL::float8, NULL::float8, NULL::integer;
    END LOOP;
END
$$;

-- Changes of every kind, among the runs that have the tags. `among` narrows the runs, and `keys` the ops.
CREATE OR REPLACE FUNCTION _level_changes(
    tags jsonb DEFAULT '{}',
    thresholds _thresholds DEFAULT _thresholds_of(),
    min_level_score double precision DEFAULT _default('min_level_score'),
    among integer[] DEFAULT NULL,
    keys text[] DEFAULT NULL
) RETURNS SETOF level_change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT
        (SELECT name FROM runs WHERE run_id = c.id), c.op_name, c.metric, c.before, c.after, _metric_unit(c.metric),
        c.runs_after, (SELECT name FROM runs WHERE run_id = c.previous_id), c.series,
        (SELECT started_at FROM runs WHERE run_id = c.id), c.graph, c.op_type, c.op_key, c.id, c.kind, c.previous_id
    FROM (
        SELECT t.series, t.metric, NULL::text AS op_name, NULL::text AS graph, NULL::text AS op_type, NULL::text AS op_key, c.*
        FROM _figure_series(tags, among) AS t,
            _changes_among(t.ids, t.metric, '{NULL}', thresholds, min_level_score) AS c
        UNION ALL
        SELECT t.series, replace(t.metric, 'step_time', 'op_time'), o.op_name, o.graph, o.op_type, o.op_key, c.*
        FROM _figure_series(tags, among) AS t,
            _changes_among(
                t.ids, t.metric, coalesce(keys, _varying_ops(t.ids, t.metric, thresholds)), thresholds, min_level_score
            ) AS c,
            LATERAL (SELECT * FROM op_figures WHERE run_id = c.id AND op_key = c.key OFFSET 0) AS o
        WHERE t.metric NOT IN ('dump_step_time', 'peak_memory')
    ) AS c;
END;

CREATE OR REPLACE FUNCTION find_change_points(
    tags jsonb DEFAULT '{}',
    min_change double precision DEFAULT _default('min_change'),
    min_step_change double precision DEFAULT _default('min_step_change'),
    min_memory_change double precision DEFAULT _default('min_memory_change'),
    min_share double precision DEFAULT _default('min_share'),
    min_score double precision DEFAULT _default('min_level_score'),
    run_noise double precision DEFAULT _default('run_noise')
) RETURNS SETOF level_change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM _level_changes(
        tags, _thresholds_of(min_change, min_step_change, min_memory_change, min_share, run_noise => run_noise), min_score
    )
    WHERE kind IN ('step', 'drift');
END;

COMMENT ON FUNCTION find_change_points IS 'The view change_points, with thresholds of your own, or among only the runs that have all the tags, such as {"branch": "main"}. A level must move by more than min_change (an op''s time), min_step_change or min_memory_change, all fractions, and by min_score standard errors; an op''s also by min_share of the step. Equal runs are taken to differ in time by run_noise, as in compare_runs.';

-- Release 0.1's find_change_points called these, so they can go only once it is replaced.
DROP FUNCTION IF EXISTS _op_change_points, _time_moves, _is_own_change, _op_levels, _run_levels, _time_noise,
    _least_difference, _figure_windows, _jumps, _levels;


CREATE OR REPLACE VIEW change_points AS SELECT * FROM find_change_points();

COMMENT ON VIEW change_points IS 'One row for each step or drift in a figure of a series, for the whole step or for one op. What could not be confirmed is in unconfirmed_changes. A WHERE on series or metric narrows the work.';
CALL _inherit_comments('change_points', 'level_change');


CREATE OR REPLACE VIEW unconfirmed_changes AS
SELECT series, metric, op_name, kind, previous_run, run, before, after, unit, op_key
FROM _level_changes()
WHERE kind NOT IN ('step', 'drift');

COMMENT ON VIEW unconfirmed_changes IS 'One row for each place where a series may have changed level, though change_points has no row for it.';
CALL _inherit_comments('unconfirmed_changes', 'level_change');
COMMENT ON COLUMN unconfirmed_changes.kind IS 'slight: the level moved, but by too little for compare to confirm. not_judged: the runs have too few steps, or too much noise.';
COMMENT ON COLUMN unconfirmed_changes.previous_run IS 'The first run of the stretch in doubt.';
COMMENT ON COLUMN unconfirmed_changes.run IS 'Its last run.';
COMMENT ON COLUMN unconfirmed_changes.before IS 'The level before, in unit; NULL if no move was seen.';
COMMENT ON COLUMN unconfirmed_changes.after IS 'The level after.';
