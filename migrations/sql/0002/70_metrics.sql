-- Scalars and hyperparameters of event files.

CREATE TABLE event_files (
    run_id INTEGER NOT NULL,
    file_id BIGINT NOT NULL,
    split TEXT,
    CONSTRAINT event_files_pkey PRIMARY KEY (run_id, file_id),
    CONSTRAINT event_files_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE event_files IS 'The event files whose summaries were read. Release 0.1 read only their RunMetadata.';
COMMENT ON COLUMN event_files.run_id IS 'The run.';
COMMENT ON COLUMN event_files.file_id IS 'The file.';
COMMENT ON COLUMN event_files.split IS 'Its folder within the run''s, such as train or validation; NULL at the top.';

CREATE TABLE summary_tags (
    run_id INTEGER NOT NULL,
    file_id BIGINT NOT NULL,
    name_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    first_seq INTEGER NOT NULL,
    value_count BIGINT NOT NULL,
    first_wall_time DOUBLE PRECISION NOT NULL,
    last_wall_time DOUBLE PRECISION NOT NULL,
    CONSTRAINT summary_tags_pkey PRIMARY KEY (run_id, file_id, name_id),
    CONSTRAINT summary_tags_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE summary_tags IS 'What each event file logged under each name, whether it was stored or skipped.';
COMMENT ON COLUMN summary_tags.run_id IS 'The run.';
COMMENT ON COLUMN summary_tags.file_id IS 'The file.';
COMMENT ON COLUMN summary_tags.name_id IS 'Derived from the kind and the name.';
COMMENT ON COLUMN summary_tags.kind IS 'TensorBoard''s plugin, such as scalars or images; tensors if it has none.';
COMMENT ON COLUMN summary_tags.name IS 'The summary''s tag.';
COMMENT ON COLUMN summary_tags.first_seq IS 'Its first record.';
COMMENT ON COLUMN summary_tags.value_count IS 'How many values the file has of it.';
COMMENT ON COLUMN summary_tags.first_wall_time IS 'The earliest of their times, in Unix seconds.';
COMMENT ON COLUMN summary_tags.last_wall_time IS 'The latest of their times.';

CREATE TABLE scalar_blocks (
    run_id INTEGER NOT NULL,
    block INTEGER NOT NULL,
    file_id BIGINT NOT NULL,
    name_id BIGINT NOT NULL,
    min_step BIGINT NOT NULL,
    max_step BIGINT NOT NULL,
    replaced BIGINT DEFAULT 0 NOT NULL,
    abandoned BIGINT DEFAULT 0 NOT NULL,
    steps BIGINT[] NOT NULL,
    wall_times DOUBLE PRECISION[] NOT NULL,
    numbers DOUBLE PRECISION[] NOT NULL,
    CONSTRAINT scalar_blocks_pkey PRIMARY KEY (run_id, name_id, file_id, block)
) PARTITION BY RANGE (run_id);
COMMENT ON TABLE scalar_blocks IS 'The logged scalars, up to 64 points of one name a row. The view metrics has a row for each point.';
COMMENT ON COLUMN scalar_blocks.run_id IS 'The run.';
COMMENT ON COLUMN scalar_blocks.block IS 'Its position among the file''s blocks of this name, from 0.';
COMMENT ON COLUMN scalar_blocks.file_id IS 'The file.';
COMMENT ON COLUMN scalar_blocks.name_id IS 'The name, in summary_tags.';
COMMENT ON COLUMN scalar_blocks.min_step IS 'The least of its steps.';
COMMENT ON COLUMN scalar_blocks.max_step IS 'The greatest of its steps.';
COMMENT ON COLUMN scalar_blocks.replaced IS 'A bit for each point, from the lowest: set if a resumed training wrote its step again. Derived.';
COMMENT ON COLUMN scalar_blocks.abandoned IS 'A bit for each point: set if it was logged past the step to which a resumed training went back. Derived.';
COMMENT ON COLUMN scalar_blocks.steps IS 'The step of each point, in the order of writing.';
COMMENT ON COLUMN scalar_blocks.wall_times IS 'When each was written, in Unix seconds.';
COMMENT ON COLUMN scalar_blocks.numbers IS 'The value of each.';

CREATE TABLE logged_params (
    run_id INTEGER NOT NULL,
    file_id BIGINT NOT NULL,
    name_id BIGINT NOT NULL,
    source TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    number DOUBLE PRECISION,
    wall_time DOUBLE PRECISION NOT NULL,
    CONSTRAINT logged_params_pkey PRIMARY KEY (run_id, file_id, name_id),
    CONSTRAINT logged_params_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE logged_params IS 'The last value that each event file gives each hyperparameter. The view run_params picks among them.';
COMMENT ON COLUMN logged_params.run_id IS 'The run.';
COMMENT ON COLUMN logged_params.file_id IS 'The file.';
COMMENT ON COLUMN logged_params.name_id IS 'Derived from the source and the name.';
COMMENT ON COLUMN logged_params.source IS 'hparams, from that plugin, or model, from the configuration that Keras logs.';
COMMENT ON COLUMN logged_params.name IS 'The parameter''s name, such as learning_rate or dense_1.units.';
COMMENT ON COLUMN logged_params.value IS 'Its value, as text.';
COMMENT ON COLUMN logged_params.number IS 'Its value, if that is a number.';
COMMENT ON COLUMN logged_params.wall_time IS 'When it was written, in Unix seconds.';

CREATE TABLE metric_rollups (
    run_id INTEGER NOT NULL,
    series_id BIGINT NOT NULL,
    split TEXT,
    name TEXT NOT NULL,
    label TEXT NOT NULL,
    name_id BIGINT NOT NULL,
    file_ids BIGINT[] NOT NULL,
    is_main_loss BOOLEAN NOT NULL,
    points BIGINT NOT NULL,
    nonfinite_points BIGINT NOT NULL,
    first_step BIGINT NOT NULL,
    first_value DOUBLE PRECISION NOT NULL,
    last_step BIGINT NOT NULL,
    last_value DOUBLE PRECISION NOT NULL,
    min_step BIGINT,
    min_value DOUBLE PRECISION,
    max_step BIGINT,
    max_value DOUBLE PRECISION,
    first_nonfinite_step BIGINT,
    first_nonfinite_value DOUBLE PRECISION,
    curve_steps BIGINT[] NOT NULL,
    curve_values DOUBLE PRECISION[] NOT NULL,
    curve_times DOUBLE PRECISION[] NOT NULL,
    CONSTRAINT metric_rollups_pkey PRIMARY KEY (run_id, series_id),
    CONSTRAINT metric_rollups_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX metric_rollups_by_series ON metric_rollups (series_id);
CREATE INDEX metric_rollups_main_loss ON metric_rollups (run_id) WHERE is_main_loss;
COMMENT ON TABLE metric_rollups IS 'A summary of each scalar series. Derived.';
COMMENT ON COLUMN metric_rollups.run_id IS 'The run.';
COMMENT ON COLUMN metric_rollups.series_id IS 'Derived from split and name, so it is equal across runs.';
COMMENT ON COLUMN metric_rollups.split IS 'The folder, such as train or validation; NULL at the top.';
COMMENT ON COLUMN metric_rollups.name IS 'The name that the program logged it under.';
COMMENT ON COLUMN metric_rollups.label IS 'Split and name together, such as validation/epoch_loss.';
COMMENT ON COLUMN metric_rollups.name_id IS 'Its name, as scalar_blocks has it.';
COMMENT ON COLUMN metric_rollups.file_ids IS 'The files that have its points.';
COMMENT ON COLUMN metric_rollups.is_main_loss IS 'Whether it is the loss that stands for the run.';
COMMENT ON COLUMN metric_rollups.points IS 'How many points it has, without replaced and abandoned ones.';
COMMENT ON COLUMN metric_rollups.nonfinite_points IS 'How many of them are NaN or infinite.';
COMMENT ON COLUMN metric_rollups.first_step IS 'The least step.';
COMMENT ON COLUMN metric_rollups.first_value IS 'The first value written at that step.';
COMMENT ON COLUMN metric_rollups.last_step IS 'The greatest step.';
COMMENT ON COLUMN metric_rollups.last_value IS 'The last value written at that step.';
COMMENT ON COLUMN metric_rollups.min_step IS 'The first step with min_value.';
COMMENT ON COLUMN metric_rollups.min_value IS 'The least finite value.';
COMMENT ON COLUMN metric_rollups.max_step IS 'The first step with max_value.';
COMMENT ON COLUMN metric_rollups.max_value IS 'The greatest finite value.';
COMMENT ON COLUMN metric_rollups.first_nonfinite_step IS 'The first step with NaN or infinity.';
COMMENT ON COLUMN metric_rollups.first_nonfinite_value IS 'The value there.';
COMMENT ON COLUMN metric_rollups.curve_steps IS 'The steps of the points that outlast pruning: all, or of a long series about 256 with its ends and extremes.';
COMMENT ON COLUMN metric_rollups.curve_values IS 'Their values.';
COMMENT ON COLUMN metric_rollups.curve_times IS 'Their times, in Unix seconds.';

ALTER TABLE run_totals ADD COLUMN scalars bigint DEFAULT 0 NOT NULL;
COMMENT ON COLUMN run_totals.scalars IS 'Points of scalar series, replaced ones included.';

-- The next scan reads the summaries that release 0.1 passed over.
DELETE FROM seen_files WHERE kind = 'events';
