CREATE TABLE executions (
    run_id INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    op_id BIGINT NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    event_step BIGINT,
    step INTEGER,
    num_outputs INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    input_tensor_ids BIGINT[] NOT NULL,
    output_tensor_ids BIGINT[] NOT NULL,
    output_device_numbers INTEGER[] NOT NULL,
    CONSTRAINT executions_pkey PRIMARY KEY (run_id, set_id, seq)
) PARTITION BY RANGE (run_id);
COMMENT ON TABLE executions IS 'Execution records: eager ops and calls of top-level functions, stamped as they returned.';
COMMENT ON COLUMN executions.run_id IS 'The run.';
COMMENT ON COLUMN executions.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN executions.set_id IS 'The file set.';
COMMENT ON COLUMN executions.op_id IS 'The op, which has the type, the called graph and the stack.';
COMMENT ON COLUMN executions.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN executions.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN executions.step IS 'Inferred; NULL where it cannot be.';
COMMENT ON COLUMN executions.num_outputs IS 'How many outputs the op has.';
COMMENT ON COLUMN executions.mode IS 'TensorDebugMode, by number.';
COMMENT ON COLUMN executions.input_tensor_ids IS 'Eager ids, unique within the file set.';
COMMENT ON COLUMN executions.output_tensor_ids IS 'One for each output.';
COMMENT ON COLUMN executions.output_device_numbers IS 'One for each output; see debugged_devices.';

CREATE TABLE calls (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    op_id BIGINT NOT NULL,
    function_id BIGINT NOT NULL,
    step INTEGER NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    previous_wall_time DOUBLE PRECISION,
    CONSTRAINT calls_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT calls_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE calls IS 'The executions that are calls of top-level functions. They mark the steps.';
COMMENT ON COLUMN calls.run_id IS 'The run.';
COMMENT ON COLUMN calls.set_id IS 'The file set.';
COMMENT ON COLUMN calls.seq IS 'The execution.';
COMMENT ON COLUMN calls.op_id IS 'The call''s op.';
COMMENT ON COLUMN calls.function_id IS 'Derived from the called graph''s id, else the op type.';
COMMENT ON COLUMN calls.step IS 'How many times the function was called before.';
COMMENT ON COLUMN calls.wall_time IS 'When the call returned, in Unix seconds.';
COMMENT ON COLUMN calls.previous_wall_time IS 'When the execution before it returned.';

CREATE TABLE outputs (
    run_id INTEGER NOT NULL,
    output_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    op_id BIGINT NOT NULL,
    slot INTEGER,
    position INTEGER NOT NULL,
    device_id BIGINT,
    device_number INTEGER,
    mode TEXT NOT NULL,
    dtype TEXT,
    symbolic_id BIGINT,
    rank SMALLINT,
    shape BIGINT[],
    element_count BIGINT,
    first_seq INTEGER NOT NULL,
    tensor_count BIGINT NOT NULL,
    checked_count BIGINT NOT NULL,
    nonfinite_count BIGINT NOT NULL,
    tail_count BIGINT NOT NULL,
    element_total BIGINT,
    nan_total BIGINT,
    pos_inf_total BIGINT,
    neg_inf_total BIGINT,
    zero_total BIGINT,
    first_step INTEGER,
    last_step INTEGER,
    first_nonfinite_seq INTEGER,
    first_nonfinite_step INTEGER,
    last_nonfinite_step INTEGER,
    CONSTRAINT outputs_pkey PRIMARY KEY (run_id, output_id),
    CONSTRAINT outputs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX outputs_by_op ON outputs (run_id, op_id);
COMMENT ON TABLE outputs IS 'What the tensors of one op output have in common, and their rollup.';
COMMENT ON COLUMN outputs.run_id IS 'The run.';
COMMENT ON COLUMN outputs.output_id IS 'Numbered within the run, in order of arrival.';
COMMENT ON COLUMN outputs.set_id IS 'The file set.';
COMMENT ON COLUMN outputs.kind IS 'graph or eager.';
COMMENT ON COLUMN outputs.op_id IS 'The op.';
COMMENT ON COLUMN outputs.slot IS 'Which output; NULL where omitted outputs leave it unknown.';
COMMENT ON COLUMN outputs.position IS 'Its place among the recorded outputs; the slot, if that is known.';
COMMENT ON COLUMN outputs.device_id IS 'The device. For an eager op, derived from device_number.';
COMMENT ON COLUMN outputs.device_number IS 'For an eager op, the device as its file set numbers it.';
COMMENT ON COLUMN outputs.mode IS 'The debug mode, such as FULL_HEALTH.';
COMMENT ON COLUMN outputs.dtype IS 'NULL in the modes that do not record it.';
COMMENT ON COLUMN outputs.symbolic_id IS 'The tensor''s id in its graph, where the mode records it.';
COMMENT ON COLUMN outputs.rank IS 'The number of dimensions of its first tensor.';
COMMENT ON COLUMN outputs.shape IS 'The shape of its first tensor.';
COMMENT ON COLUMN outputs.element_count IS 'The size of its first tensor.';
COMMENT ON COLUMN outputs.first_seq IS 'Its first record.';
COMMENT ON COLUMN outputs.tensor_count IS 'How many tensors it made.';
COMMENT ON COLUMN outputs.checked_count IS 'How many of them are known to be finite or not.';
COMMENT ON COLUMN outputs.nonfinite_count IS 'How many of them hold inf or NaN.';
COMMENT ON COLUMN outputs.tail_count IS 'How many of them follow the last recorded call.';
COMMENT ON COLUMN outputs.element_total IS 'Elements, over all its tensors.';
COMMENT ON COLUMN outputs.nan_total IS 'NaN elements, over all its tensors.';
COMMENT ON COLUMN outputs.pos_inf_total IS '+inf elements, over all its tensors.';
COMMENT ON COLUMN outputs.neg_inf_total IS '-inf elements, over all its tensors.';
COMMENT ON COLUMN outputs.zero_total IS 'Zero elements, over all its tensors.';
COMMENT ON COLUMN outputs.first_step IS 'The least step of its tensors.';
COMMENT ON COLUMN outputs.last_step IS 'The greatest step of its tensors.';
COMMENT ON COLUMN outputs.first_nonfinite_seq IS 'Its first record with inf or NaN.';
COMMENT ON COLUMN outputs.first_nonfinite_step IS 'The least step with inf or NaN.';
COMMENT ON COLUMN outputs.last_nonfinite_step IS 'The greatest step with inf or NaN.';

CREATE TABLE tensors (
    run_id INTEGER NOT NULL,
    output_id INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    step INTEGER,
    wall_time DOUBLE PRECISION NOT NULL,
    element_count BIGINT,
    zero_count BIGINT,
    negative_count BIGINT,
    execution_seq INTEGER,
    rank SMALLINT,
    is_nonfinite BOOLEAN,
    nan_count BIGINT,
    pos_inf_count BIGINT,
    neg_inf_count BIGINT,
    shape BIGINT[],
    value_digest BYTEA,
    event_step BIGINT
) PARTITION BY RANGE (run_id);
CREATE INDEX tensors_by_step ON tensors USING brin (run_id, step int4_minmax_multi_ops(values_per_range = 8)) WITH (pages_per_range = 32);
CREATE INDEX tensors_in_tail ON tensors (run_id) WHERE execution_seq IS NULL;
CREATE INDEX tensors_nonfinite ON tensors (run_id, execution_seq) WHERE is_nonfinite;
CREATE INDEX tensors_without_step ON tensors (run_id) WHERE step IS NULL;
COMMENT ON TABLE tensors IS 'Each recorded tensor. The view tensor_health resolves its names and fills in its zeros.';
COMMENT ON COLUMN tensors.run_id IS 'The run.';
COMMENT ON COLUMN tensors.output_id IS 'The op output that made it.';
COMMENT ON COLUMN tensors.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN tensors.step IS 'Inferred; NULL where it cannot be.';
COMMENT ON COLUMN tensors.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN tensors.element_count IS 'The number of elements.';
COMMENT ON COLUMN tensors.zero_count IS 'Elements that are zero.';
COMMENT ON COLUMN tensors.negative_count IS 'Finite elements below zero.';
COMMENT ON COLUMN tensors.execution_seq IS 'An eager tensor''s execution. For a trace, the first call to return after it, if any.';
COMMENT ON COLUMN tensors.rank IS 'The number of dimensions.';
COMMENT ON COLUMN tensors.is_nonfinite IS 'Whether it holds inf or NaN; NULL if that was not recorded.';
COMMENT ON COLUMN tensors.nan_count IS 'NaN elements. Stored only where is_nonfinite.';
COMMENT ON COLUMN tensors.pos_inf_count IS '+inf elements. Stored only where is_nonfinite.';
COMMENT ON COLUMN tensors.neg_inf_count IS '-inf elements. Stored only where is_nonfinite.';
COMMENT ON COLUMN tensors.shape IS 'SHAPE mode keeps six dimensions; those before them are -1.';
COMMENT ON COLUMN tensors.value_digest IS 'In FULL_TENSOR mode, its row of tensor_values.';
COMMENT ON COLUMN tensors.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';

CREATE TABLE tensor_values (
    run_id INTEGER NOT NULL,
    value_digest BYTEA NOT NULL,
    dtype INTEGER NOT NULL,
    shape BIGINT[] NOT NULL,
    byte_size BIGINT NOT NULL,
    minimum DOUBLE PRECISION,
    maximum DOUBLE PRECISION,
    mean DOUBLE PRECISION,
    norm DOUBLE PRECISION,
    content BYTEA,
    CONSTRAINT tensor_values_pkey PRIMARY KEY (run_id, value_digest)
) PARTITION BY RANGE (run_id);
COMMENT ON TABLE tensor_values IS 'FULL_TENSOR values. Equal values of a run are stored once.';
COMMENT ON COLUMN tensor_values.run_id IS 'The run.';
COMMENT ON COLUMN tensor_values.value_digest IS 'A hash of dtype, shape and content.';
COMMENT ON COLUMN tensor_values.dtype IS 'TensorFlow''s DataType, by number.';
COMMENT ON COLUMN tensor_values.shape IS 'The dimensions.';
COMMENT ON COLUMN tensor_values.byte_size IS 'The size of the content, whether or not it was kept.';
COMMENT ON COLUMN tensor_values.minimum IS 'The least finite element.';
COMMENT ON COLUMN tensor_values.maximum IS 'The greatest finite element.';
COMMENT ON COLUMN tensor_values.mean IS 'The mean of the finite elements.';
COMMENT ON COLUMN tensor_values.norm IS 'The Euclidean norm of the finite elements.';
COMMENT ON COLUMN tensor_values.content IS 'Row-major and little-endian; NULL if it was too large to keep.';
