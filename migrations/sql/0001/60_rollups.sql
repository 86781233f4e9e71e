CREATE TABLE run_figures (
    run_id INTEGER NOT NULL,
    metric TEXT NOT NULL,
    basis TEXT NOT NULL,
    value DOUBLE PRECISION NOT NULL,
    samples BIGINT NOT NULL,
    p25 DOUBLE PRECISION,
    p75 DOUBLE PRECISION,
    deciles DOUBLE PRECISION[],
    CONSTRAINT run_figures_pkey PRIMARY KEY (run_id, metric),
    CONSTRAINT run_figures_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE run_figures IS 'Each figure of a whole run: a median over its steps without warm-up, or a share. Derived.';
COMMENT ON COLUMN run_figures.run_id IS 'The run.';
COMMENT ON COLUMN run_figures.metric IS 'Such as step_time, peak_memory or zero_share.';
COMMENT ON COLUMN run_figures.basis IS 'How it was measured. Figures of different bases are never compared.';
COMMENT ON COLUMN run_figures.value IS 'Microseconds, bytes, or a share from 0 to 1.';
COMMENT ON COLUMN run_figures.samples IS 'How many steps it rests on; for a share, how many tensors.';
COMMENT ON COLUMN run_figures.p25 IS 'The lower quartile of the steps.';
COMMENT ON COLUMN run_figures.p75 IS 'The upper quartile of the steps.';
COMMENT ON COLUMN run_figures.deciles IS 'The least, the nine deciles and the greatest of the steps.';

CREATE TABLE op_rollups (
    run_id INTEGER NOT NULL,
    op_id BIGINT NOT NULL,
    device_id BIGINT NOT NULL,
    samples INTEGER NOT NULL,
    time_us DOUBLE PRECISION NOT NULL,
    p25 DOUBLE PRECISION,
    p75 DOUBLE PRECISION,
    deciles DOUBLE PRECISION[],
    host_us DOUBLE PRECISION,
    kernel_us DOUBLE PRECISION,
    copy_us DOUBLE PRECISION,
    allocated_bytes DOUBLE PRECISION,
    allocated_p25 DOUBLE PRECISION,
    allocated_p75 DOUBLE PRECISION,
    CONSTRAINT op_rollups_pkey PRIMARY KEY (run_id, op_id, device_id),
    CONSTRAINT op_rollups_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE op_rollups IS 'Each profiled op on each device: medians of the steps that ran it, without warm-up. Derived.';
COMMENT ON COLUMN op_rollups.run_id IS 'The run.';
COMMENT ON COLUMN op_rollups.op_id IS 'The op.';
COMMENT ON COLUMN op_rollups.device_id IS 'The device.';
COMMENT ON COLUMN op_rollups.samples IS 'How many steps it rests on.';
COMMENT ON COLUMN op_rollups.time_us IS 'Host, kernel and copy time together.';
COMMENT ON COLUMN op_rollups.p25 IS 'The lower quartile of that time.';
COMMENT ON COLUMN op_rollups.p75 IS 'The upper quartile of that time.';
COMMENT ON COLUMN op_rollups.deciles IS 'The least, the nine deciles and the greatest of that time.';
COMMENT ON COLUMN op_rollups.host_us IS 'Time on the host.';
COMMENT ON COLUMN op_rollups.kernel_us IS 'Time in GPU kernels.';
COMMENT ON COLUMN op_rollups.copy_us IS 'Time in GPU copies.';
COMMENT ON COLUMN op_rollups.allocated_bytes IS 'What it allocated; NULL if memory was not traced.';
COMMENT ON COLUMN op_rollups.allocated_p25 IS 'The lower quartile of that.';
COMMENT ON COLUMN op_rollups.allocated_p75 IS 'The upper quartile of that.';

CREATE TABLE op_figures (
    run_id INTEGER NOT NULL,
    op_key TEXT NOT NULL,
    op_id BIGINT NOT NULL,
    graph TEXT NOT NULL,
    op_name TEXT NOT NULL,
    op_type TEXT,
    samples INTEGER,
    time_us DOUBLE PRECISION,
    p25 DOUBLE PRECISION,
    p75 DOUBLE PRECISION,
    allocated_bytes DOUBLE PRECISION,
    nonfinite_share DOUBLE PRECISION,
    zero_share DOUBLE PRECISION,
    CONSTRAINT op_figures_pkey PRIMARY KEY (run_id, op_key),
    CONSTRAINT op_figures_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX op_figures_by_key ON op_figures (op_key);
CREATE INDEX op_figures_by_name ON op_figures USING hash (op_name);
CREATE INDEX op_figures_by_time ON op_figures (run_id, time_us);
COMMENT ON TABLE op_figures IS 'Each measured op over all its devices, under the key that follows it across runs. Derived.';
COMMENT ON COLUMN op_figures.run_id IS 'The run.';
COMMENT ON COLUMN op_figures.op_key IS 'As in ops.';
COMMENT ON COLUMN op_figures.op_id IS 'The first op that has the key.';
COMMENT ON COLUMN op_figures.graph IS 'As in ops.';
COMMENT ON COLUMN op_figures.op_name IS 'As in ops.';
COMMENT ON COLUMN op_figures.op_type IS 'As in ops.';
COMMENT ON COLUMN op_figures.samples IS 'How many steps its time rests on.';
COMMENT ON COLUMN op_figures.time_us IS 'The sum of its devices'' median times.';
COMMENT ON COLUMN op_figures.p25 IS 'The sum of their lower quartiles.';
COMMENT ON COLUMN op_figures.p75 IS 'The sum of their upper quartiles.';
COMMENT ON COLUMN op_figures.allocated_bytes IS 'The sum of their median allocations.';
COMMENT ON COLUMN op_figures.nonfinite_share IS 'The share of its checked tensors that hold inf or NaN.';
COMMENT ON COLUMN op_figures.zero_share IS 'The share of its elements that are zero.';

CREATE TABLE run_programs (
    run_id INTEGER NOT NULL,
    sketch BYTEA NOT NULL,
    program TEXT NOT NULL,
    CONSTRAINT run_programs_pkey PRIMARY KEY (run_id),
    CONSTRAINT run_programs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE run_programs IS 'Which program each run that has ops is a run of. Derived.';
COMMENT ON COLUMN run_programs.run_id IS 'The run.';
COMMENT ON COLUMN run_programs.sketch IS 'A MinHash of its ops, from which the share in common is estimated.';
COMMENT ON COLUMN run_programs.program IS 'Equal for runs that are linked by sharing most of their ops.';
