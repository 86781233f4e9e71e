-- How long each step of a capture made the user wait, and for what.

ALTER TABLE profiles
    ADD COLUMN phase TEXT,
    ADD COLUMN period_us DOUBLE PRECISION,
    ADD COLUMN input_us DOUBLE PRECISION,
    ADD COLUMN compute_us DOUBLE PRECISION,
    ADD COLUMN transfer_us DOUBLE PRECISION,
    ADD COLUMN between_us DOUBLE PRECISION,
    ADD COLUMN traces INTEGER,
    ADD COLUMN tracing_us DOUBLE PRECISION,
    ADD COLUMN eager_ops INTEGER,
    ADD COLUMN eager_us DOUBLE PRECISION,
    ADD COLUMN input_stage TEXT,
    ADD COLUMN input_stage_us DOUBLE PRECISION;
COMMENT ON COLUMN profiles.phase IS 'train, validation or predict; NULL if the capture does not show which.';
COMMENT ON COLUMN profiles.period_us IS 'Microseconds from this step''s start to the next one''s, where they follow each other.';
COMMENT ON COLUMN profiles.input_us IS 'The part of the period, or else of the step time, spent waiting for tf.data.';
COMMENT ON COLUMN profiles.compute_us IS 'The part spent in the step itself, less input_us and transfer_us.';
COMMENT ON COLUMN profiles.transfer_us IS 'The part in which a device copied and none computed.';
COMMENT ON COLUMN profiles.between_us IS 'The rest, in which the program did other things, such as callbacks.';
COMMENT ON COLUMN profiles.traces IS 'How many of its calls traced or compiled their function first.';
COMMENT ON COLUMN profiles.tracing_us IS 'The part of compute_us that this took.';
COMMENT ON COLUMN profiles.eager_ops IS 'How many ops it ran eagerly, apart from those that feed and log a step.';
COMMENT ON COLUMN profiles.eager_us IS 'The part of compute_us that they took; in a mostly eager step, with Python''s time between them.';
COMMENT ON COLUMN profiles.input_stage IS 'The stage of tf.data that it waited for longest, such as Map.';
COMMENT ON COLUMN profiles.input_stage_us IS 'The part of input_us spent waiting for that stage.';

CREATE TABLE captures (
    run_id INTEGER NOT NULL,
    file_id BIGINT NOT NULL,
    errors TEXT[] NOT NULL,
    warnings TEXT[] NOT NULL,
    lacks_device_trace BOOLEAN NOT NULL,
    has_dropped_events BOOLEAN NOT NULL,
    CONSTRAINT captures_pkey PRIMARY KEY (run_id, file_id),
    CONSTRAINT captures_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE captures IS 'Each profiler capture, and what it failed to record. One that release 0.1 stored has no row until it is read again.';
COMMENT ON COLUMN captures.run_id IS 'The run.';
COMMENT ON COLUMN captures.file_id IS 'The file.';
COMMENT ON COLUMN captures.errors IS 'The profiler''s own errors.';
COMMENT ON COLUMN captures.warnings IS 'The profiler''s own warnings.';
COMMENT ON COLUMN captures.lacks_device_trace IS 'The program used a GPU, and none of its work was recorded.';
COMMENT ON COLUMN captures.has_dropped_events IS 'The profiler says that it dropped events.';

-- No file has this stamp, so the next ingest that finds a capture reads it again.
UPDATE seen_files SET stamp = '' WHERE kind = 'xspace' AND run_id IS NOT NULL;
