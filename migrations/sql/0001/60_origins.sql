CREATE TABLE origins (
    run_id INTEGER NOT NULL,
    origin_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    op_id BIGINT NOT NULL,
    slot INTEGER,
    device_id BIGINT,
    dtype TEXT,
    is_fault BOOLEAN NOT NULL,
    is_certain BOOLEAN NOT NULL,
    is_aftermath BOOLEAN NOT NULL,
    cause TEXT NOT NULL,
    fate TEXT NOT NULL,
    reason TEXT NOT NULL,
    step INTEGER,
    seq INTEGER,
    first_step INTEGER,
    last_step INTEGER,
    occurrences BIGINT NOT NULL,
    kinds TEXT[],
    all_kinds TEXT[],
    forward_op_id BIGINT,
    tensors_reached INTEGER,
    variables_reached INTEGER NOT NULL,
    CONSTRAINT origins_pkey PRIMARY KEY (run_id, origin_id),
    CONSTRAINT origins_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX origins_by_op ON origins (run_id, op_id);
COMMENT ON TABLE origins IS 'Each op at which inf or NaN began, as it was when it first did harm, or else first seen. Derived; the function nonfinite_origins ranks and names them.';
COMMENT ON COLUMN origins.run_id IS 'The run.';
COMMENT ON COLUMN origins.origin_id IS 'Derived from the file set, the op and the device.';
COMMENT ON COLUMN origins.position IS 'Its order in time, from 0.';
COMMENT ON COLUMN origins.set_id IS 'The file set.';
COMMENT ON COLUMN origins.op_id IS 'The op.';
COMMENT ON COLUMN origins.slot IS 'Which of its outputs.';
COMMENT ON COLUMN origins.device_id IS 'The device.';
COMMENT ON COLUMN origins.dtype IS 'NULL in the modes that do not record it.';
COMMENT ON COLUMN origins.is_fault IS 'Whether its value ever did harm.';
COMMENT ON COLUMN origins.is_certain IS 'False where it is only the earliest seen.';
COMMENT ON COLUMN origins.is_aftermath IS 'Whether a variable already held inf or NaN by then.';
COMMENT ON COLUMN origins.cause IS 'Why the search stopped here.';
COMMENT ON COLUMN origins.fate IS 'Where its value ended.';
COMMENT ON COLUMN origins.reason IS 'Cause and fate, in words.';
COMMENT ON COLUMN origins.step IS 'The step that the row describes.';
COMMENT ON COLUMN origins.seq IS 'The record that the row describes.';
COMMENT ON COLUMN origins.first_step IS 'The first step in which the op was an origin.';
COMMENT ON COLUMN origins.last_step IS 'The last such step.';
COMMENT ON COLUMN origins.occurrences IS 'In how many passes or executions it was an origin.';
COMMENT ON COLUMN origins.kinds IS 'Which of -inf, +inf and NaN it held; NULL in CURT_HEALTH.';
COMMENT ON COLUMN origins.all_kinds IS 'The same, over all its occurrences.';
COMMENT ON COLUMN origins.forward_op_id IS 'For a gradient op, the op that it is the gradient of.';
COMMENT ON COLUMN origins.tensors_reached IS 'Op outputs that held its value in that pass.';
COMMENT ON COLUMN origins.variables_reached IS 'Variables that were seen to take it in that pass.';

CREATE TABLE origin_tensors (
    run_id INTEGER NOT NULL,
    origin_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    steps_before INTEGER NOT NULL,
    name TEXT NOT NULL,
    op_id BIGINT,
    step INTEGER,
    is_nonfinite BOOLEAN,
    element_count BIGINT,
    nan_count BIGINT,
    pos_inf_count BIGINT,
    neg_inf_count BIGINT,
    zero_count BIGINT,
    negative_count BIGINT,
    minimum DOUBLE PRECISION,
    maximum DOUBLE PRECISION,
    CONSTRAINT origin_tensors_pkey PRIMARY KEY (run_id, origin_id, position, steps_before),
    CONSTRAINT origin_tensors_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE origin_tensors IS 'The output and inputs of each origin, and of a fault in the steps before. Derived.';
COMMENT ON COLUMN origin_tensors.run_id IS 'The run.';
COMMENT ON COLUMN origin_tensors.origin_id IS 'The origin.';
COMMENT ON COLUMN origin_tensors.position IS '0 for its output, then its inputs from 1.';
COMMENT ON COLUMN origin_tensors.steps_before IS '0 for the origin''s own step.';
COMMENT ON COLUMN origin_tensors.name IS 'The tensor, as op:slot.';
COMMENT ON COLUMN origin_tensors.op_id IS 'The op that made it, if it was recorded.';
COMMENT ON COLUMN origin_tensors.step IS 'The tensor''s step.';
COMMENT ON COLUMN origin_tensors.is_nonfinite IS 'NULL if the tensor was not recorded.';
COMMENT ON COLUMN origin_tensors.element_count IS 'The number of elements.';
COMMENT ON COLUMN origin_tensors.nan_count IS 'NaN elements.';
COMMENT ON COLUMN origin_tensors.pos_inf_count IS '+inf elements.';
COMMENT ON COLUMN origin_tensors.neg_inf_count IS '-inf elements.';
COMMENT ON COLUMN origin_tensors.zero_count IS 'Elements that are zero.';
COMMENT ON COLUMN origin_tensors.negative_count IS 'Finite elements below zero.';
COMMENT ON COLUMN origin_tensors.minimum IS 'The least finite element, in FULL_TENSOR.';
COMMENT ON COLUMN origin_tensors.maximum IS 'The greatest finite element, in FULL_TENSOR.';

CREATE TABLE origin_hops (
    run_id INTEGER NOT NULL,
    origin_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    op_id BIGINT NOT NULL,
    kinds TEXT[],
    CONSTRAINT origin_hops_pkey PRIMARY KEY (run_id, origin_id, position),
    CONSTRAINT origin_hops_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE origin_hops IS 'One path from each origin to where its value ended. Derived.';
COMMENT ON COLUMN origin_hops.run_id IS 'The run.';
COMMENT ON COLUMN origin_hops.origin_id IS 'The origin.';
COMMENT ON COLUMN origin_hops.position IS 'From 0, the origin. The middle of a long path is left out.';
COMMENT ON COLUMN origin_hops.op_id IS 'The op.';
COMMENT ON COLUMN origin_hops.kinds IS 'What it gave; empty if nothing, NULL in CURT_HEALTH.';
