-- The tensors that a dump recorded.

-- Given a run id, PostgreSQL turns an outer join on run_id into two filters. Citus then doubts that
-- the rows share a shard, and asks them all. Said again through this cast, the join stays in sight.
CREATE OR REPLACE FUNCTION _same_shard(run_id integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN run_id;

-- Each outer join is on a key, so a query pays only for the columns that it names.
CREATE OR REPLACE VIEW tensor_health AS
SELECT
    r.name AS run,
    o.kind,
    t.seq,
    t.step,
    p.graph,
    p.op_name,
    p.op_type,
    o.slot AS output_slot,
    d.name AS device,
    o.dtype,
    t.element_count,
    t.is_nonfinite,
    CASE WHEN NOT t.is_nonfinite THEN 0 ELSE t.nan_count END AS nan_count,
    CASE WHEN NOT t.is_nonfinite THEN 0 ELSE t.pos_inf_count END AS pos_inf_count,
    CASE WHEN NOT t.is_nonfinite THEN 0 ELSE t.neg_inf_count END AS neg_inf_count,
    s.file,
    s.line,
    s.function,
    s.code,
    _moment(t.wall_time) AS recorded_at,
    o.mode,
    t.rank,
    t.shape,
    t.zero_count,
    t.negative_count,
    t.element_count - t.zero_count - t.negative_count
        - CASE WHEN t.is_nonfinite THEN t.nan_count + t.pos_inf_count + t.neg_inf_count ELSE 0 END
        AS positive_count,
    coalesce(v.minimum, t.minimum) AS minimum,
    coalesce(v.maximum, t.maximum) AS maximum,
    coalesce(v.mean, t.mean) AS mean,
    coalesce(v.norm, t.norm) AS norm,
    CASE WHEN v.content IS NOT NULL THEN true WHEN v.byte_size IS NOT NULL THEN false END
        AS is_value_kept,
    v.byte_size AS value_bytes,
    t.value_digest,
    t.execution_seq,
    o.position AS output_position,
    t.run_id,
    o.set_id,
    o.op_id,
    t.output_id
FROM tensors AS t
JOIN runs AS r ON r.run_id = t.run_id
LEFT JOIN outputs AS o ON o.run_id = t.run_id AND o.output_id = t.output_id
LEFT JOIN ops AS p ON p.run_id = t.run_id AND p.op_id = o.op_id
LEFT JOIN stacks AS s ON s.run_id = t.run_id AND s.stack_id = p.stack_id
LEFT JOIN devices AS d ON d.run_id = t.run_id AND d.device_id = o.device_id
LEFT JOIN tensor_values AS v ON v.run_id = t.run_id AND v.value_digest = t.value_digest
    AND v.run_id = _same_shard(t.run_id);

COMMENT ON VIEW tensor_health IS 'One row for each recorded tensor. What the debug mode did not record is NULL. A function''s result appears twice: as a graph tensor, and as an eager output of the call.';
CALL _inherit_comments('tensor_health', 'tensors', 'tensor_values');
COMMENT ON COLUMN tensor_health.run IS 'The run''s name.';
COMMENT ON COLUMN tensor_health.kind IS 'graph if it was computed inside a graph; eager for an output of an eager op or of a function call.';
COMMENT ON COLUMN tensor_health.seq IS 'The record''s position in its file, from 0. Each kind has its own file, and the outputs of one execution share a record.';
COMMENT ON COLUMN tensor_health.step IS 'Which call of the top-level function it belongs to, from 0. Inferred, unless a replay gave it; NULL where it cannot be.';
COMMENT ON COLUMN tensor_health.graph IS 'The op''s graph, which tells apart ops of one name.';
COMMENT ON COLUMN tensor_health.op_name IS 'The op that made it. An eager op''s name is its type.';
COMMENT ON COLUMN tensor_health.op_type IS 'The op''s type; NULL if the dump lacks the op''s record.';
COMMENT ON COLUMN tensor_health.output_slot IS 'Which output of the op, from 0; NULL where unrecorded outputs leave that unknown.';
COMMENT ON COLUMN tensor_health.device IS 'The device''s full name.';
COMMENT ON COLUMN tensor_health.dtype IS 'Such as float32. Recorded in FULL_HEALTH, FULL_NUMERICS, SHAPE and FULL_TENSOR.';
COMMENT ON COLUMN tensor_health.nan_count IS 'NaN elements. CURT_HEALTH leaves the three counts of a non-finite tensor NULL.';
COMMENT ON COLUMN tensor_health.pos_inf_count IS '+inf elements.';
COMMENT ON COLUMN tensor_health.neg_inf_count IS '-inf elements.';
COMMENT ON COLUMN tensor_health.file IS 'The file of the innermost frame that is the user''s own. For a graph op, that is where the op was built.';
COMMENT ON COLUMN tensor_health.line IS 'That frame''s line, from 1.';
COMMENT ON COLUMN tensor_health.function IS 'That frame''s function.';
COMMENT ON COLUMN tensor_health.code IS 'The text of that line.';
COMMENT ON COLUMN tensor_health.recorded_at IS 'When the record was made, by the clock of the machine that made it.';
COMMENT ON COLUMN tensor_health.mode IS 'The debug mode, such as FULL_HEALTH.';
COMMENT ON COLUMN tensor_health.shape IS 'The dimensions, in SHAPE, FULL_NUMERICS and FULL_TENSOR. The first two keep the last six; any before them are -1.';
COMMENT ON COLUMN tensor_health.zero_count IS 'Elements that are zero, in FULL_HEALTH, FULL_NUMERICS and FULL_TENSOR.';
COMMENT ON COLUMN tensor_health.positive_count IS 'Finite elements above zero.';
COMMENT ON COLUMN tensor_health.minimum IS 'The least finite element, in FULL_TENSOR and FULL_NUMERICS, which is the mode of replays.';
COMMENT ON COLUMN tensor_health.maximum IS 'The greatest finite element.';
COMMENT ON COLUMN tensor_health.mean IS 'The mean of the finite elements.';
COMMENT ON COLUMN tensor_health.norm IS 'The Euclidean norm of the finite elements.';
COMMENT ON COLUMN tensor_health.is_value_kept IS 'True if the archive has the value, false if it was left out for its size, NULL if the dump never had it.';
COMMENT ON COLUMN tensor_health.value_bytes IS 'The value''s size in bytes, kept or not.';
COMMENT ON COLUMN tensor_health.value_digest IS 'A hash of dtype, shape and content, equal for equal values in any run. With run_id, the key of tensor_values.';
COMMENT ON COLUMN tensor_health.execution_seq IS 'An eager tensor''s execution. For a graph tensor, the first call to return after it, if any.';
COMMENT ON COLUMN tensor_health.output_position IS 'Its place among the op''s recorded outputs; the slot, if that is known.';
COMMENT ON COLUMN tensor_health.run_id IS 'The run''s id.';
COMMENT ON COLUMN tensor_health.set_id IS 'The file set, one for each process of the run. seq and execution_seq count within it.';
COMMENT ON COLUMN tensor_health.op_id IS 'With run_id, identifies the op in op_details, op_edges and op_stacks.';
COMMENT ON COLUMN tensor_health.output_id IS 'With run_id, the key of the table outputs, which sums up this op output over the run.';


-- Each op output with its names and its rollup. It reads no tensor.
CREATE OR REPLACE VIEW _named_outputs AS
SELECT
    o.run_id, o.output_id, o.op_id, o.set_id, o.kind, p.graph, p.op_name, p.op_type,
    o.slot AS output_slot, o.position AS output_position, d.name AS device, o.first_seq,
    o.tensor_count, o.checked_count, o.nonfinite_count, o.first_step, o.last_step,
    o.first_nonfinite_seq, o.first_nonfinite_step, o.last_nonfinite_step, o.mode, o.dtype
FROM outputs AS o
LEFT JOIN ops AS p ON p.run_id = o.run_id AND p.op_id = o.op_id
LEFT JOIN devices AS d ON d.run_id = o.run_id AND d.device_id = o.device_id;
