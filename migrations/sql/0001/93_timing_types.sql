-- Results of the functions that compare timings, find change points and check runs.

CREATE TYPE _spread AS (
    samples bigint,
    median double precision,
    p25 double precision,
    p75 double precision,
    error double precision,
    deciles double precision[],
    runs bigint
);

CREATE TYPE _shift AS (
    log_ratio double precision,
    is_run_wide boolean,
    scatter double precision,
    ops bigint
);

CREATE TYPE run_comparison AS (
    metric text,
    baseline_value double precision,
    run_value double precision,
    verdict text,
    unit text,
    change double precision,
    baseline_p25 double precision,
    baseline_p75 double precision,
    run_p25 double precision,
    run_p75 double precision,
    baseline_samples bigint,
    run_samples bigint,
    note text,
    baseline_deciles double precision[],
    run_deciles double precision[]
);
COMMENT ON TYPE run_comparison IS 'A row of compare_runs.';
COMMENT ON COLUMN run_comparison.metric IS 'step_time, host_time, kernel_time, copy_time, run_wide_shift, dump_step_time, peak_memory, allocated_memory or faults.';
COMMENT ON COLUMN run_comparison.baseline_value IS 'The baseline''s median over its steps without warm-up, in unit. For run_wide_shift, 1.';
COMMENT ON COLUMN run_comparison.run_value IS 'The same for the run. For run_wide_shift, the factor by which all ops'' times changed alike.';
COMMENT ON COLUMN run_comparison.verdict IS 'slower or faster, for memory grown or shrunk, for faults more or fewer; else unchanged, too_few_samples, not_comparable or unknown.';
COMMENT ON COLUMN run_comparison.unit IS 'us, bytes, factor or count.';
COMMENT ON COLUMN run_comparison.change IS 'The run''s value over the baseline''s, less 1.';
COMMENT ON COLUMN run_comparison.baseline_p25 IS 'The lower quartile of the baseline''s steps.';
COMMENT ON COLUMN run_comparison.baseline_p75 IS 'The upper quartile of the baseline''s steps.';
COMMENT ON COLUMN run_comparison.run_p25 IS 'The lower quartile of the run''s steps.';
COMMENT ON COLUMN run_comparison.run_p75 IS 'The upper quartile of the run''s steps.';
COMMENT ON COLUMN run_comparison.baseline_samples IS 'How many steps the baseline''s value rests on. For run_wide_shift, how many ops.';
COMMENT ON COLUMN run_comparison.run_samples IS 'The same for the run.';
COMMENT ON COLUMN run_comparison.note IS 'Why there is no verdict, or what to keep in mind about it.';
COMMENT ON COLUMN run_comparison.baseline_deciles IS 'The least, the nine deciles and the greatest of the baseline''s steps.';
COMMENT ON COLUMN run_comparison.run_deciles IS 'The same for the run.';

CREATE TYPE timing_comparison AS (
    rank bigint,
    op_name text,
    device text,
    baseline_us double precision,
    run_us double precision,
    verdict text,
    gained_us double precision,
    change double precision,
    graph text,
    op_type text,
    baseline_op_name text,
    baseline_p25_us double precision,
    baseline_p75_us double precision,
    run_p25_us double precision,
    run_p75_us double precision,
    baseline_samples bigint,
    run_samples bigint,
    baseline_bytes double precision,
    run_bytes double precision,
    memory_verdict text,
    baseline_deciles_us double precision[],
    run_deciles_us double precision[],
    op_key text
);
COMMENT ON TYPE timing_comparison IS 'A row of compare_timings.';
COMMENT ON COLUMN timing_comparison.rank IS 'From 1: slower ops, then faster ones, then the rest, each by the size of gained_us.';
COMMENT ON COLUMN timing_comparison.op_name IS 'The op''s name in the run; for a removed op, in the baseline.';
COMMENT ON COLUMN timing_comparison.device IS 'The device. An op that moved is removed from one and added to another.';
COMMENT ON COLUMN timing_comparison.baseline_us IS 'Host, kernel and copy time per step in the baseline, in microseconds: the median without warm-up.';
COMMENT ON COLUMN timing_comparison.run_us IS 'The same in the run.';
COMMENT ON COLUMN timing_comparison.verdict IS 'slower, faster, unchanged, too_few_samples, added or removed, judged after any run-wide shift.';
COMMENT ON COLUMN timing_comparison.gained_us IS 'Microseconds gained per step, beyond any run-wide shift; negative if saved.';
COMMENT ON COLUMN timing_comparison.change IS 'run_us over baseline_us, less 1.';
COMMENT ON COLUMN timing_comparison.graph IS 'The op''s graph.';
COMMENT ON COLUMN timing_comparison.op_type IS 'The op''s type.';
COMMENT ON COLUMN timing_comparison.baseline_op_name IS 'The op''s name in the baseline.';
COMMENT ON COLUMN timing_comparison.baseline_p25_us IS 'The lower quartile of the baseline''s steps, in microseconds.';
COMMENT ON COLUMN timing_comparison.baseline_p75_us IS 'Their upper quartile.';
COMMENT ON COLUMN timing_comparison.run_p25_us IS 'The lower quartile of the run''s steps, in microseconds.';
COMMENT ON COLUMN timing_comparison.run_p75_us IS 'Their upper quartile.';
COMMENT ON COLUMN timing_comparison.baseline_samples IS 'How many steps baseline_us rests on.';
COMMENT ON COLUMN timing_comparison.run_samples IS 'How many steps run_us rests on.';
COMMENT ON COLUMN timing_comparison.baseline_bytes IS 'Bytes that the op allocated per step in the baseline; NULL if memory was not traced.';
COMMENT ON COLUMN timing_comparison.run_bytes IS 'The same in the run.';
COMMENT ON COLUMN timing_comparison.memory_verdict IS 'grown, shrunk or unchanged; NULL unless both runs traced the op''s memory.';
COMMENT ON COLUMN timing_comparison.baseline_deciles_us IS 'The least, the nine deciles and the greatest of the baseline''s steps, in microseconds.';
COMMENT ON COLUMN timing_comparison.run_deciles_us IS 'The same for the run.';
COMMENT ON COLUMN timing_comparison.op_key IS 'Names the op in op_history.';

CREATE TYPE level_change AS (
    run text,
    op_name text,
    metric text,
    before double precision,
    after double precision,
    unit text,
    runs_after integer,
    previous_run text,
    series text,
    started_at timestamptz,
    graph text,
    op_type text,
    op_key text,
    run_id integer
);
COMMENT ON TYPE level_change IS 'A row of find_change_points.';
COMMENT ON COLUMN level_change.run IS 'The first run at the new level.';
COMMENT ON COLUMN level_change.op_name IS 'The op; NULL for the whole step.';
COMMENT ON COLUMN level_change.metric IS 'step_time, dump_step_time, op_time, peak_memory, allocated_memory, nonfinite_share or zero_share.';
COMMENT ON COLUMN level_change.before IS 'The median of up to five runs before it, in unit.';
COMMENT ON COLUMN level_change.after IS 'The median of it and up to four runs after it.';
COMMENT ON COLUMN level_change.unit IS 'us, bytes or share.';
COMMENT ON COLUMN level_change.runs_after IS 'How many runs after rests on. Below 3, the change may yet prove to be one odd run.';
COMMENT ON COLUMN level_change.previous_run IS 'The last run at the old level.';
COMMENT ON COLUMN level_change.series IS 'The series.';
COMMENT ON COLUMN level_change.started_at IS 'When the run started.';
COMMENT ON COLUMN level_change.graph IS 'The op''s graph.';
COMMENT ON COLUMN level_change.op_type IS 'The op''s type.';
COMMENT ON COLUMN level_change.op_key IS 'Names the op in op_history.';
COMMENT ON COLUMN level_change.run_id IS 'The run''s id.';

CREATE TYPE check_finding AS (
    verdict text,
    part text,
    outcome text,
    metric text,
    op_name text,
    graph text,
    device text,
    baseline_value double precision,
    run_value double precision,
    unit text,
    detail text,
    baselines text[]
);
COMMENT ON TYPE check_finding IS 'A row of check_run.';
COMMENT ON COLUMN check_finding.verdict IS 'The verdict of the whole check, the same in every row: pass, fail or too_little_evidence.';
COMMENT ON COLUMN check_finding.part IS 'health, step, ops or memory.';
COMMENT ON COLUMN check_finding.outcome IS 'pass, fail, accepted (it would fail, but for the accepted ops) or not_judged.';
COMMENT ON COLUMN check_finding.metric IS 'fault, op_time, or a metric of compare_runs; NULL in a row about the part as a whole.';
COMMENT ON COLUMN check_finding.op_name IS 'The op, in a row about one.';
COMMENT ON COLUMN check_finding.graph IS 'The op''s graph.';
COMMENT ON COLUMN check_finding.device IS 'The op''s device.';
COMMENT ON COLUMN check_finding.baseline_value IS 'The baseline''s value in unit; of several runs, their median.';
COMMENT ON COLUMN check_finding.run_value IS 'The run''s value.';
COMMENT ON COLUMN check_finding.unit IS 'us or bytes.';
COMMENT ON COLUMN check_finding.detail IS 'What was found, or why nothing could be.';
COMMENT ON COLUMN check_finding.baselines IS 'The runs that it was checked against, the latest first; the same in every row.';
