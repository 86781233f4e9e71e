-- The result of comparing the metrics of two runs.

CREATE TYPE _metric_scale AS (kind text, unit double precision, sign integer);

CREATE TYPE metric_comparison AS (
    split text,
    name text,
    step bigint,
    baseline_value double precision,
    run_value double precision,
    verdict text,
    label text,
    direction text,
    parted_step bigint,
    identical_until bigint,
    baseline_last_step bigint,
    baseline_last_value double precision,
    run_last_step bigint,
    run_last_value double precision,
    note text
);
COMMENT ON TYPE metric_comparison IS 'A row of compare_metrics.';
COMMENT ON COLUMN metric_comparison.split IS 'The folder, such as train or validation; NULL at the top.';
COMMENT ON COLUMN metric_comparison.name IS 'The metric''s name.';
COMMENT ON COLUMN metric_comparison.step IS 'The last step that both have. If they share none near the end, the one at which the shorter ends, with the other''s point before it.';
COMMENT ON COLUMN metric_comparison.baseline_value IS 'The baseline''s value at that step.';
COMMENT ON COLUMN metric_comparison.run_value IS 'The run''s value at that step.';
COMMENT ON COLUMN metric_comparison.verdict IS 'better, worse, changed where no direction is known, unchanged if noise could explain the difference, or unknown.';
COMMENT ON COLUMN metric_comparison.label IS 'The split and the name, as in validation/epoch_loss.';
COMMENT ON COLUMN metric_comparison.direction IS 'Which way is better: lower or higher.';
COMMENT ON COLUMN metric_comparison.parted_step IS 'The step from which the curves stay apart; NULL if the verdict is unchanged or unknown.';
COMMENT ON COLUMN metric_comparison.identical_until IS 'The last step up to which the curves are exactly equal; NULL if they differ from the start.';
COMMENT ON COLUMN metric_comparison.baseline_last_step IS 'The step at which the baseline''s curve ends.';
COMMENT ON COLUMN metric_comparison.baseline_last_value IS 'Its value there.';
COMMENT ON COLUMN metric_comparison.run_last_step IS 'The step at which the run''s curve ends.';
COMMENT ON COLUMN metric_comparison.run_last_value IS 'Its value there.';
COMMENT ON COLUMN metric_comparison.note IS 'What the verdict rests on, if not on the two values.';

COMMENT ON COLUMN check_finding.part IS 'health, metrics, step, ops or memory.';
COMMENT ON COLUMN check_finding.metric IS 'fault, op_time, a metric of compare_runs, or a logged one such as validation/epoch_loss; NULL in a row about the part as a whole.';
COMMENT ON COLUMN check_finding.unit IS 'us or bytes; NULL for a logged metric.';
