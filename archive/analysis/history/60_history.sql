-- Runs in their series, each beside the one before it. Only rollups are read.

-- Each run with its series. It is in two halves, so that the planner knows how long a tagged series is.
CREATE OR REPLACE VIEW _series_members AS
SELECT r.run_id, r.name AS run, r.started_at, coalesce(r.started_at, r.archived_at) AS ordered_at,
    t.value AS series, true AS is_tagged
FROM runs AS r
JOIN run_tags AS t ON t.run_id = r.run_id AND t.key = 'series'
UNION ALL
SELECT r.run_id, r.name, r.started_at, coalesce(r.started_at, r.archived_at), coalesce(p.program, r.name), false
FROM runs AS r
LEFT JOIN run_programs AS p USING (run_id)
WHERE NOT EXISTS (SELECT FROM run_tags AS t WHERE t.run_id = r.run_id AND t.key = 'series');

-- The runs that have all the tags.
CREATE OR REPLACE FUNCTION _tagged_members(tags jsonb) RETURNS SETOF _series_members LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM _series_members
    WHERE tags = '{}' OR run_id IN (
        SELECT run_id FROM run_tags JOIN jsonb_each_text(tags) USING (key, value)
        GROUP BY run_id HAVING count(*) = (SELECT count(*) FROM jsonb_each_text(tags))
    );
END;

-- The runs before this one in its series, the latest first.
CREATE OR REPLACE FUNCTION _earlier_in_series(id integer) RETURNS SETOF integer LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT e.run_id
    FROM _series_members AS r JOIN _series_members AS e USING (series)
    WHERE r.run_id = id AND (e.ordered_at, e.run_id) < (r.ordered_at, r.run_id)
    ORDER BY e.ordered_at DESC, e.run_id DESC;
END;

-- For each series and figure, the runs that measured it in one way, oldest first.
CREATE OR REPLACE FUNCTION _figure_series(tags jsonb, among integer[])
RETURNS TABLE (series text, metric text, ids integer[]) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT s.series, f.metric, array_agg(s.run_id ORDER BY s.ordered_at, s.run_id)
    FROM _tagged_members(tags) AS s
    JOIN run_figures AS f USING (run_id)
    WHERE f.metric NOT IN ('host_time', 'kernel_time', 'copy_time', 'op_jitter') AND (among IS NULL OR s.run_id = ANY (among))
    GROUP BY s.series, f.metric, f.basis
    HAVING count(*) > 1;
END;


CREATE OR REPLACE VIEW run_series AS
SELECT
    run, started_at, series, is_tagged,
    row_number() OVER in_order AS position,
    lag(run) OVER in_order AS previous_run,
    run_id,
    lag(run_id) OVER in_order AS previous_run_id
FROM _series_members
WINDOW in_order AS (PARTITION BY series ORDER BY ordered_at, run_id);

COMMENT ON VIEW run_series IS 'One row for each run, with its place in its series.';
CALL _inherit_comments('run_series', 'run_summary');
COMMENT ON COLUMN run_series.series IS 'The tag series. Without it, a label shared by the runs of one model in one place, which can change as runs arrive; for a run that nothing links, its name.';
COMMENT ON COLUMN run_series.is_tagged IS 'Whether the series comes from the tag.';
COMMENT ON COLUMN run_series.position IS 'The run''s place in the series, from 1: by start time, or without one by when it was archived.';
COMMENT ON COLUMN run_series.previous_run IS 'The run before it in the series.';
COMMENT ON COLUMN run_series.previous_run_id IS 'The id of the run before it.';


CREATE OR REPLACE VIEW run_history AS
SELECT
    s.run, s.started_at, s.series, s.position, s.previous_run,
    (SELECT health FROM run_summary WHERE run_id = s.run_id) AS health,
    (SELECT health FROM run_summary WHERE run_id = s.previous_run_id) AS previous_health,
    f.*, s.run_id
FROM run_series AS s,
LATERAL (
    SELECT
        max(r.value) FILTER (WHERE r.metric = 'nonfinite_share') AS nonfinite_share,
        max(p.value) FILTER (WHERE r.metric = 'nonfinite_share') AS previous_nonfinite_share,
        max(r.value) FILTER (WHERE r.metric = 'zero_share') AS zero_share,
        max(p.value) FILTER (WHERE r.metric = 'zero_share') AS previous_zero_share,
        max(r.value) FILTER (WHERE r.metric = 'step_time') AS step_us,
        max(p.value) FILTER (WHERE r.metric = 'step_time') AS previous_step_us,
        max(r.p25) FILTER (WHERE r.metric = 'step_time') AS step_p25_us,
        max(r.p75) FILTER (WHERE r.metric = 'step_time') AS step_p75_us,
        max(r.samples) FILTER (WHERE r.metric = 'step_time') AS steps,
        max(r.value) FILTER (WHERE r.metric = 'host_time') AS host_us,
        max(p.value) FILTER (WHERE r.metric = 'host_time') AS previous_host_us,
        max(r.value) FILTER (WHERE r.metric = 'kernel_time') AS kernel_us,
        max(p.value) FILTER (WHERE r.metric = 'kernel_time') AS previous_kernel_us,
        max(r.value) FILTER (WHERE r.metric = 'copy_time') AS copy_us,
        max(p.value) FILTER (WHERE r.metric = 'copy_time') AS previous_copy_us,
        max(r.value) FILTER (WHERE r.metric = 'dump_step_time') AS dump_step_us,
        max(p.value) FILTER (WHERE r.metric = 'dump_step_time') AS previous_dump_step_us,
        max(r.value) FILTER (WHERE r.metric = 'peak_memory') AS peak_bytes,
        max(p.value) FILTER (WHERE r.metric = 'peak_memory') AS previous_peak_bytes,
        max(r.value) FILTER (WHERE r.metric = 'allocated_memory') AS allocated_bytes,
        max(p.value) FILTER (WHERE r.metric = 'allocated_memory') AS previous_allocated_bytes
    FROM run_figures AS r
    LEFT JOIN run_figures AS p ON p.run_id = s.previous_run_id AND (p.metric, p.basis) = (r.metric, r.basis)
    WHERE r.run_id = s.run_id
) AS f;

COMMENT ON VIEW run_history IS 'One row for each run: health, time and memory beside those of the run before it in its series. Time and memory are medians over steps, without warm-up. A previous figure is NULL unless both runs measured it in the same way.';
CALL _inherit_comments('run_history', 'run_series');
COMMENT ON COLUMN run_history.health IS 'finite, nonfinite or unknown, as in run_summary.';
COMMENT ON COLUMN run_history.previous_health IS 'The same in the run before.';
COMMENT ON COLUMN run_history.nonfinite_share IS 'The share of checked tensors that hold inf or NaN, harmless or not, from 0 to 1.';
COMMENT ON COLUMN run_history.previous_nonfinite_share IS 'The same in the run before.';
COMMENT ON COLUMN run_history.zero_share IS 'The share of elements that are zero, from 0 to 1.';
COMMENT ON COLUMN run_history.previous_zero_share IS 'The same in the run before.';
COMMENT ON COLUMN run_history.step_us IS 'The profiled step time, in microseconds.';
COMMENT ON COLUMN run_history.previous_step_us IS 'The same in the run before.';
COMMENT ON COLUMN run_history.step_p25_us IS 'Its lower quartile over the steps.';
COMMENT ON COLUMN run_history.step_p75_us IS 'Its upper quartile.';
COMMENT ON COLUMN run_history.steps IS 'How many steps it rests on.';
COMMENT ON COLUMN run_history.host_us IS 'The sum of the ops'' time on the host in a step, in microseconds.';
COMMENT ON COLUMN run_history.previous_host_us IS 'The same in the run before.';
COMMENT ON COLUMN run_history.kernel_us IS 'The sum of GPU kernel time in a step, in microseconds.';
COMMENT ON COLUMN run_history.previous_kernel_us IS 'The same in the run before.';
COMMENT ON COLUMN run_history.copy_us IS 'The sum of GPU copy time in a step, in microseconds.';
COMMENT ON COLUMN run_history.previous_copy_us IS 'The same in the run before.';
COMMENT ON COLUMN run_history.dump_step_us IS 'The step time under the debugger, from a dump''s calls, in microseconds. Not comparable with step_us.';
COMMENT ON COLUMN run_history.previous_dump_step_us IS 'The same in the run before.';
COMMENT ON COLUMN run_history.peak_bytes IS 'The most bytes that any one allocator held at once in a step.';
COMMENT ON COLUMN run_history.previous_peak_bytes IS 'The same in the run before.';
COMMENT ON COLUMN run_history.allocated_bytes IS 'Bytes that the ops allocated in a step.';
COMMENT ON COLUMN run_history.previous_allocated_bytes IS 'The same in the run before.';


CREATE OR REPLACE VIEW op_history AS
SELECT
    s.run, s.started_at, s.series, s.position, s.previous_run,
    r.op_key, r.op_name, r.op_type, r.graph,
    r.nonfinite_share, p.nonfinite_share AS previous_nonfinite_share,
    r.zero_share, p.zero_share AS previous_zero_share,
    r.time_us, CASE WHEN rf.basis = pf.basis THEN p.time_us END AS previous_time_us,
    r.p25 AS time_p25_us, r.p75 AS time_p75_us, r.samples AS steps,
    r.allocated_bytes, CASE WHEN rf.basis = pf.basis THEN p.allocated_bytes END AS previous_allocated_bytes,
    s.run_id, r.op_id
FROM run_series AS s
LEFT JOIN run_figures AS rf ON rf.run_id = s.run_id AND rf.metric = 'step_time'
LEFT JOIN run_figures AS pf ON pf.run_id = s.previous_run_id AND pf.metric = 'step_time'
JOIN op_figures AS r ON r.run_id = s.run_id
LEFT JOIN op_figures AS p ON p.run_id = s.previous_run_id AND p.op_key = r.op_key;

COMMENT ON VIEW op_history IS 'One row for each run and each op whose health or time it measured, beside the figures of the run before it in its series. A previous figure is NULL unless both runs measured it in the same way.';
CALL _inherit_comments('op_history', 'run_history', 'op_details');
COMMENT ON COLUMN op_history.op_name IS 'The op''s name in this run.';
COMMENT ON COLUMN op_history.nonfinite_share IS 'The share of its checked tensors that hold inf or NaN, from 0 to 1.';
COMMENT ON COLUMN op_history.zero_share IS 'The share of its elements that are zero, from 0 to 1.';
COMMENT ON COLUMN op_history.time_us IS 'Host, kernel and copy time per step, in microseconds: the median without warm-up, summed over devices.';
COMMENT ON COLUMN op_history.previous_time_us IS 'The same in the run before.';
COMMENT ON COLUMN op_history.time_p25_us IS 'Its lower quartile over the steps.';
COMMENT ON COLUMN op_history.time_p75_us IS 'Its upper quartile.';
COMMENT ON COLUMN op_history.allocated_bytes IS 'Bytes that it allocated per step.';
