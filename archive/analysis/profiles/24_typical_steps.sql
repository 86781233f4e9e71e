-- Where the time of a run's typical step goes, and what its captures lack.

-- Medians do not add up. So a part of the typical step is its share of the middle half of the
-- steps, times the median. The steps' own times stand in only if none has a period.
CREATE OR REPLACE FUNCTION _typical_part(periods float8[], spans float8[], parts float8[]) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
    SELECT sum(part) / nullif(sum(time), 0) * percentile_cont(0.5) WITHIN GROUP (ORDER BY time)
    FROM (
        SELECT time, part, row_number() OVER (ORDER BY time, place) AS rank, count(*) OVER () AS steps
        FROM unnest(CASE WHEN array_remove(periods, NULL) = '{}' THEN spans ELSE periods END, parts)
            WITH ORDINALITY AS step (time, part, place)
        WHERE time IS NOT NULL
    ) AS ranked
    WHERE rank BETWEEN (steps + 1) / 4 + 1 AND steps - (steps + 1) / 4
);

CREATE OR REPLACE VIEW typical_steps AS
SELECT
    r.name AS run, s.phase, s.steps, s.time_us, s.period_us, s.step_us, s.input_us, s.compute_us,
    s.transfer_us, s.between_us, s.tracing_us, t.traces, s.eager_us, s.eager_ops, s.input_stage, r.run_id
FROM runs AS r
JOIN (
    SELECT
        min(phase) AS phase,
        count(*) AS steps,
        coalesce(
            percentile_cont(0.5) WITHIN GROUP (ORDER BY period_us),
            percentile_cont(0.5) WITHIN GROUP (ORDER BY span_us)
        ) AS time_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY period_us) AS period_us,
        percentile_cont(0.5) WITHIN GROUP (ORDER BY span_us) AS step_us,
        _typical_part(array_agg(period_us), array_agg(span_us), array_agg(input_us)) AS input_us,
        _typical_part(array_agg(period_us), array_agg(span_us), array_agg(compute_us)) AS compute_us,
        _typical_part(array_agg(period_us), array_agg(span_us), array_agg(transfer_us)) AS transfer_us,
        _typical_part(array_agg(period_us), array_agg(span_us), array_agg(between_us)) AS between_us,
        _typical_part(array_agg(period_us), array_agg(span_us), array_agg(tracing_us)) AS tracing_us,
        _typical_part(array_agg(period_us), array_agg(span_us), array_agg(eager_us)) AS eager_us,
        percentile_disc(0.5) WITHIN GROUP (ORDER BY eager_ops) AS eager_ops,
        mode() WITHIN GROUP (ORDER BY input_stage) FILTER (WHERE 2 * input_stage_us >= input_us) AS input_stage,
        run_id
    FROM profiles
    WHERE role = 'typical'
    GROUP BY run_id
) AS s USING (run_id)
JOIN (SELECT run_id, sum(traces) AS traces FROM profiles GROUP BY run_id) AS t USING (run_id);

COMMENT ON VIEW typical_steps IS 'One row for each profiled run: where the time of its typical step goes. input_us, compute_us, transfer_us and between_us add up to time_us.';
CALL _inherit_comments('typical_steps', 'profile_summary');
COMMENT ON COLUMN typical_steps.steps IS 'How many profiles have the role typical.';
COMMENT ON COLUMN typical_steps.time_us IS 'What the user waits for: period_us or, if no step has a period, step_us.';
COMMENT ON COLUMN typical_steps.period_us IS 'The median period, in microseconds.';
COMMENT ON COLUMN typical_steps.step_us IS 'The median time of the step itself, in microseconds.';
COMMENT ON COLUMN typical_steps.traces IS 'How many calls of the whole run traced or compiled their function, warm-up included.';


CREATE OR REPLACE VIEW _timing_caveats AS
SELECT run_id, run, kind, detail, remedy, kind IN ('no_device_trace', 'dropped_events') AS hides_timings
FROM run_caveats
WHERE kind IN ('no_device_trace', 'dropped_events', 'capture_message', 'empty_capture', 'older_capture');
