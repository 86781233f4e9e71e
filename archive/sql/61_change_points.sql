-- The runs at which a series changed level. docs/history.md explains the method.
--
-- A run is judged from the five runs before it and the five that start with it, so nothing is stored,
-- a new tag takes effect at once, and a WHERE on run, series, metric or op narrows the work. For that
-- the planner must see into the functions that return rows: they are plain SQL, without SET.

-- The levels {before, after} if the series moves between `earlier` and `later`, both oldest first.
-- `noise` is the least relative deviation of one run that is to be assumed.
CREATE OR REPLACE FUNCTION _levels(
    earlier double precision[], later double precision[],
    min_change double precision, min_difference double precision, min_score double precision,
    noise double precision
) RETURNS double precision[] LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = tfarchive AS $$
DECLARE
    n integer := cardinality(earlier);
    m integer := cardinality(later);
    before double precision := _median(earlier);
    after double precision := _median(later);
    direction double precision := sign(after - before);
    midway double precision := (before + after) / 2;
    deviation double precision;
BEGIN
    IF abs(after - before) <= greatest(min_difference, min_change * least(before, after))
        -- Every run near a change has it in its window. It belongs to the one that crosses over and stays.
        OR (earlier[n] - midway) * direction >= 0
        OR (later[1] - midway) * direction <= 0
        OR (later[2] - midway) * direction <= 0
        OR (earlier[n - 1] - midway) * direction > 0 AND (earlier[n - 2] - midway) * direction > 0
    THEN
        RETURN NULL;
    END IF;
    deviation := greatest(noise * least(before, after), 1.483 * _median(ARRAY(
        SELECT abs(x - before) FROM unnest(earlier) AS x WHERE n > 1
        UNION ALL
        SELECT abs(x - after) FROM unnest(later) AS x WHERE m > 1
    )));
    -- From three values on, a median varies about 1.4 times as much as a mean.
    RETURN CASE WHEN abs(after - before) > min_score * deviation * sqrt(
        CASE WHEN n > 2 THEN 1.4 ELSE 1 END / n::float8 + CASE WHEN m > 2 THEN 1.4 ELSE 1 END / m::float8
    ) THEN ARRAY[before, after] END;
END
$$;

-- A cheap test that spares nearly every run the one above: a change opens with half its size at least.
CREATE OR REPLACE FUNCTION _jumps(
    previous double precision, value double precision, min_change double precision, min_difference double precision
) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN abs(value - previous) > greatest(min_difference, min_change * least(previous, value)) / 2;

-- Each figure with its neighbours, among the runs of its series that have the tags and measured it alike.
-- Fewer than five runs have no level to speak of, so there each is set against the one before alone.
CREATE OR REPLACE FUNCTION _figure_windows(tags jsonb) RETURNS TABLE (
    run_id integer, run text, started_at timestamptz, series text, metric text, value double precision,
    previous_id integer, previous_run text, previous double precision, earlier_ids integer[], later_ids integer[]
) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT w.run_id, w.run, w.started_at, t.series, t.metric, w.value, w.previous_id, w.previous_run, w.previous,
        w.ids[w.place - CASE WHEN cardinality(w.ids) < 5 THEN 1 ELSE 5 END:w.place - 1],
        w.ids[w.place:w.place + CASE WHEN cardinality(w.ids) < 5 THEN 0 ELSE 4 END]
    FROM (
        -- One window over all the figures would spend most of its time on sorting these three texts.
        SELECT s.series, f.metric, array_agg(s.run_id) AS run_ids, array_agg(s.run) AS runs,
            array_agg(s.started_at) AS starts, array_agg(s.ordered_at) AS times, array_agg(f.value) AS figures
        FROM _tagged_members(tags) AS s
        JOIN run_figures AS f USING (run_id)
        WHERE f.metric NOT IN ('host_time', 'kernel_time', 'copy_time')
        GROUP BY s.series, f.metric, f.basis
        HAVING sign(count(*) - 1) = 1
    ) AS t,
    LATERAL (
        SELECT run_id, run, started_at, value,
            lag(run_id) OVER w AS previous_id, lag(run) OVER w AS previous_run, lag(value) OVER w AS previous,
            array_agg(run_id) OVER w AS ids, (row_number() OVER w)::integer AS place
        FROM (SELECT unnest(run_ids), unnest(runs), unnest(starts), unnest(times), unnest(figures))
            AS point (run_id, run, started_at, ordered_at, value)
        WINDOW w AS (ORDER BY ordered_at, run_id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
    ) AS w
    -- Both tests are equalities, for which the planner expects few rows. It cannot know that almost none
    -- pass the later tests, and would have the query compiled (JIT), which takes seconds.
    WHERE sign(w.place - 1) = 1;
END;

CREATE OR REPLACE FUNCTION _op_figure(
    metric text, time_us double precision, bytes double precision, nonfinite double precision, zero double precision
) RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE metric
    WHEN 'step_time' THEN time_us WHEN 'allocated_memory' THEN bytes
    WHEN 'nonfinite_share' THEN nonfinite WHEN 'zero_share' THEN zero
END;

CREATE OR REPLACE FUNCTION _metric_unit(metric text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN metric LIKE '%time' THEN 'us' WHEN metric LIKE '%memory' THEN 'bytes' ELSE 'share' END;

-- Adding a layer moves the share of non-finite tensors a little, and training moves that of zeros.
CREATE OR REPLACE FUNCTION _least_change(metric text, of_time double precision, of_memory double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE metric
    WHEN 'nonfinite_share' THEN 0.5 WHEN 'zero_share' THEN 0
    WHEN 'peak_memory' THEN of_memory WHEN 'allocated_memory' THEN of_memory
    ELSE of_time
END;

CREATE OR REPLACE FUNCTION _least_difference(metric text, share_of_step double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE metric
    WHEN 'nonfinite_share' THEN 0 WHEN 'zero_share' THEN 0.05
    WHEN 'peak_memory' THEN 4096 WHEN 'allocated_memory' THEN greatest(share_of_step, 4096)
    ELSE share_of_step
END;

-- What a run's time deviates by at least: its median's own error, and what equal runs differ by.
-- NULL where that is all there is to go by, and too few steps were timed to know it.
CREATE OR REPLACE FUNCTION _time_noise(errors double precision[], samples bigint, run_noise double precision)
RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN cardinality(errors) > 2 OR samples >= 4 THEN sqrt(_median(errors) ^ 2 + run_noise ^ 2) END;

CREATE OR REPLACE FUNCTION _run_levels(
    earlier_ids integer[], later_ids integer[], figure text,
    min_change double precision, min_score double precision, run_noise double precision
) RETURNS double precision[] LANGUAGE plpgsql STABLE
SET search_path = tfarchive SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    earlier double precision[];
    later double precision[];
    noise double precision;
BEGIN
    SELECT
        array_agg(value ORDER BY array_position(earlier_ids, run_id)) FILTER (WHERE run_id = ANY (earlier_ids)),
        array_agg(value ORDER BY array_position(later_ids, run_id)) FILTER (WHERE run_id = ANY (later_ids)),
        CASE WHEN figure NOT LIKE '%time' THEN 0 ELSE _time_noise(
            array_agg(_median_error(value, p25, p75, samples)), min(samples),
            run_noise * CASE figure WHEN 'dump_step_time' THEN 3 ELSE 1 END
        ) END
    INTO earlier, later, noise
    FROM run_figures
    WHERE run_id = ANY (earlier_ids || later_ids) AND metric = figure;
    RETURN CASE WHEN noise IS NOT NULL THEN
        _levels(earlier, later, min_change, _least_difference(figure, 0), min_score, noise)
    END;
END
$$;

CREATE OR REPLACE FUNCTION _op_levels(
    earlier_ids integer[], later_ids integer[], figure text, key text,
    min_change double precision, min_difference double precision, min_score double precision,
    run_noise double precision
) RETURNS double precision[] LANGUAGE plpgsql STABLE
SET search_path = tfarchive SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ids CONSTANT integer[] := earlier_ids || later_ids;
    figures CONSTANT double precision[] := ARRAY(
        SELECT (
            SELECT _op_figure(figure, time_us, allocated_bytes, nonfinite_share, zero_share)
            FROM op_figures WHERE run_id = id AND op_key = key
        )
        FROM unnest(ids) AS id
    );
    earlier CONSTANT double precision[] := array_remove(figures[:cardinality(earlier_ids)], NULL);
    later CONSTANT double precision[] := array_remove(figures[cardinality(earlier_ids) + 1:], NULL);
    levels CONSTANT double precision[] := _levels(earlier, later, min_change, min_difference, min_score, 0);
    noise double precision;
BEGIN
    -- Noise can only undo a change, so it is worked out for the few that there are without it.
    IF levels IS NULL OR figure <> 'step_time' THEN
        RETURN levels;
    END IF;
    SELECT _time_noise(array_agg(_median_error(time_us, p25, p75, samples)), min(samples), run_noise) INTO noise
    FROM unnest(ids) AS id, LATERAL (SELECT * FROM op_figures WHERE run_id = id AND op_key = key LIMIT 1) AS f
    WHERE time_us IS NOT NULL;
    RETURN CASE WHEN noise IS NOT NULL THEN _levels(earlier, later, min_change, min_difference, min_score, noise) END;
END
$$;

-- A shift of every op alike is the step's change point, and none of the ops'.
CREATE OR REPLACE FUNCTION _is_own_change(levels double precision[], shift _shift, runs integer, min_change double precision)
RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (NOT (shift).is_run_wide AND runs > 2)
    OR abs(_beyond_shift(_log_ratio(levels[1], levels[2]), shift)) > greatest(ln(1 + min_change), 3 * (shift).scatter);

-- The ops whose time differs between two runs and is above `least_us` in one. Few are, however large
-- the graph, and an index finds them. OFFSET 0 keeps the planner from pairing an op with itself in every run.
CREATE OR REPLACE FUNCTION _time_moves(previous_id integer, id integer, least_us double precision)
RETURNS TABLE (op_key text, op_name text, graph text, op_type text, old_us double precision, new_us double precision)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT r.op_key, r.op_name, r.graph, r.op_type, p.time_us, r.time_us
    FROM (SELECT * FROM op_figures WHERE run_id = id AND time_us > least_us OFFSET 0) AS r,
        LATERAL (SELECT time_us FROM op_figures WHERE run_id = previous_id AND op_key = r.op_key OFFSET 0) AS p
    WHERE r.time_us > p.time_us
    UNION ALL
    SELECT p.op_key, r.op_name, r.graph, r.op_type, p.time_us, r.time_us
    FROM (SELECT * FROM op_figures WHERE run_id = previous_id AND time_us > least_us OFFSET 0) AS p,
        LATERAL (SELECT * FROM op_figures WHERE run_id = id AND op_key = p.op_key OFFSET 0) AS r
    WHERE r.time_us < p.time_us;
END;

CREATE OR REPLACE FUNCTION _op_change_points(
    tags jsonb, min_change double precision, min_memory_change double precision, min_share double precision,
    min_score double precision, run_noise double precision
) RETURNS SETOF level_change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT
        w.run, c.op_name, 'op_time'::text, levels[1], levels[2], 'us'::text, cardinality(w.later_ids),
        w.previous_run, w.series, w.started_at, c.graph, c.op_type, c.op_key, w.run_id
    FROM _figure_windows(tags) AS w,
    LATERAL (
        SELECT m.*, levels
        FROM _time_moves(w.previous_id, w.run_id, min_share * w.previous / 2) AS m,
            _op_levels(
                w.earlier_ids, w.later_ids, w.metric, m.op_key, min_change, min_share * w.previous, min_score, run_noise
            ) AS levels
        WHERE _jumps(m.old_us, m.new_us, min_change, min_share * w.previous) AND CASE WHEN levels IS NOT NULL THEN
            _is_own_change(
                levels, (SELECT _shift_between(w.earlier_ids, w.run_id, 1)), cardinality(w.earlier_ids || w.later_ids),
                min_change
            )
        END
        -- This keeps it a query of its own, which works the shift out once for all of a run's ops.
        ORDER BY m.op_key
    ) AS c
    WHERE w.metric = 'step_time'
    UNION ALL
    SELECT
        -- The expression hides the index of names, whose entries for all runs would be read for each run.
        w.run, r.op_name || '', w.metric, levels[1], levels[2], _metric_unit(w.metric), cardinality(w.later_ids),
        w.previous_run, w.series, w.started_at, r.graph, r.op_type, r.op_key, w.run_id
    FROM _figure_windows(tags) AS w
    JOIN op_figures AS r ON r.run_id = w.run_id,
        LATERAL (SELECT * FROM op_figures WHERE run_id = w.previous_id AND op_key = r.op_key OFFSET 0) AS p,
        -- Taking an argument from each of the three keeps the call behind the cheap test.
        _op_levels(
            w.earlier_ids, w.later_ids, w.metric, coalesce(r.op_key, p.op_key),
            _least_change(w.metric, min_change, min_memory_change), _least_difference(w.metric, min_share * w.previous),
            min_score, run_noise
        ) AS levels
    WHERE levels IS NOT NULL AND w.metric IN ('allocated_memory', 'nonfinite_share', 'zero_share')
        -- Counts repeat exactly, and where the total did, the ops are not looked at.
        AND w.value <> w.previous
        AND _op_figure(w.metric, NULL, r.allocated_bytes, r.nonfinite_share, r.zero_share) IS NOT NULL
        AND _jumps(
            _op_figure(w.metric, NULL, p.allocated_bytes, p.nonfinite_share, p.zero_share),
            _op_figure(w.metric, NULL, r.allocated_bytes, r.nonfinite_share, r.zero_share),
            _least_change(w.metric, min_change, min_memory_change), _least_difference(w.metric, min_share * w.previous)
        );
END;

CREATE OR REPLACE FUNCTION find_change_points(
    tags jsonb DEFAULT '{}',
    min_change double precision DEFAULT 0.17,
    min_step_change double precision DEFAULT 0.1,
    min_memory_change double precision DEFAULT 0.1,
    min_share double precision DEFAULT 0.01,
    min_score double precision DEFAULT 4,
    run_noise double precision DEFAULT 0.035
) RETURNS SETOF level_change LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT
        w.run, NULL::text, w.metric, levels[1], levels[2], _metric_unit(w.metric), cardinality(w.later_ids),
        w.previous_run, w.series, w.started_at, NULL::text, NULL::text, NULL::text, w.run_id
    FROM _figure_windows(tags) AS w,
        _run_levels(
            w.earlier_ids, w.later_ids, w.metric, _least_change(w.metric, min_step_change, min_memory_change),
            min_score, run_noise
        ) AS levels
    WHERE levels IS NOT NULL AND _jumps(
        w.previous, w.value, _least_change(w.metric, min_step_change, min_memory_change), _least_difference(w.metric, 0)
    )
    UNION ALL
    SELECT * FROM _op_change_points(tags, min_change, min_memory_change, min_share, min_score, run_noise)
    -- These are never NULL. Saying so lets the planner drop this half when only the step is asked for.
    WHERE op_key IS NOT NULL AND op_name IS NOT NULL;
END;

COMMENT ON FUNCTION find_change_points IS 'The view change_points, with thresholds of your own, or among only the runs that have all the tags, such as {"branch": "main"}. A level must move by more than min_change (an op''s time), min_step_change or min_memory_change, all fractions, and by min_score standard errors; an op''s also by min_share of the step. Equal runs are taken to differ in time by run_noise at least.';


CREATE OR REPLACE VIEW change_points AS SELECT * FROM find_change_points();

COMMENT ON VIEW change_points IS 'One row for each run at which a figure of its series changed level, for the whole step or for one op. A WHERE on run, series, metric or op narrows the work.';
COMMENT ON COLUMN change_points.run IS 'The first run at the new level.';
COMMENT ON COLUMN change_points.op_name IS 'The op; NULL for the whole step.';
COMMENT ON COLUMN change_points.metric IS 'step_time, dump_step_time, op_time, peak_memory, allocated_memory, nonfinite_share or zero_share.';
COMMENT ON COLUMN change_points.before IS 'The median of up to five runs before it, in unit.';
COMMENT ON COLUMN change_points.after IS 'The median of it and up to four runs after it.';
COMMENT ON COLUMN change_points.unit IS 'us, bytes or share.';
COMMENT ON COLUMN change_points.runs_after IS 'How many runs after rests on. Below 3, the change may yet prove to be one odd run.';
COMMENT ON COLUMN change_points.previous_run IS 'The last run at the old level.';
COMMENT ON COLUMN change_points.series IS 'The series.';
COMMENT ON COLUMN change_points.started_at IS 'When the run started.';
COMMENT ON COLUMN change_points.graph IS 'The op''s graph.';
COMMENT ON COLUMN change_points.op_type IS 'The op''s type.';
COMMENT ON COLUMN change_points.op_key IS 'Names the op in op_history.';
COMMENT ON COLUMN change_points.run_id IS 'The run''s id.';
