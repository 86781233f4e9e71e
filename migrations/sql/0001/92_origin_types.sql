CREATE TYPE nonfinite_origin AS (
    rank integer,
    verdict text,
    is_certain boolean,
    in_baseline boolean,
    step integer,
    op_name text,
    op_type text,
    file text,
    line integer,
    code text,
    reason text,
    graph text,
    device text,
    op_id bigint,
    op_key text,
    slot integer,
    kinds text[],
    nan_count bigint,
    pos_inf_count bigint,
    neg_inf_count bigint,
    element_count bigint,
    dtype text,
    function text,
    cause text,
    fate text,
    baseline_verdict text,
    is_new_fault boolean,
    first_step integer,
    last_step integer,
    occurrences bigint,
    tensors_reached integer,
    variables_reached integer,
    forward_op_name text,
    forward_file text,
    forward_line integer,
    forward_code text,
    seq integer,
    origin_id bigint
);
COMMENT ON TYPE nonfinite_origin IS 'A place where inf or NaN begins.';
COMMENT ON COLUMN nonfinite_origin.rank IS '1 is the likeliest cause. Faults come first: new before old, then by time; an inner argument comes after every certain one.';
COMMENT ON COLUMN nonfinite_origin.verdict IS 'fault if its value reached a result, a variable or a numeric check on any step; else harmless.';
COMMENT ON COLUMN nonfinite_origin.is_certain IS 'False for "earliest seen": the start was not captured, for the reason given.';
COMMENT ON COLUMN nonfinite_origin.in_baseline IS 'Whether this op is an origin of these kinds of value in the baseline too. NULL without a baseline, or if its dump could not show that.';
COMMENT ON COLUMN nonfinite_origin.step IS 'For a fault, the first step in which it did harm; else the first in which it was seen. NULL outside the steps.';
COMMENT ON COLUMN nonfinite_origin.op_name IS 'The op. An eager op''s name is its type.';
COMMENT ON COLUMN nonfinite_origin.op_type IS 'NULL if the dump lacks the op''s record.';
COMMENT ON COLUMN nonfinite_origin.file IS 'The file of the innermost frame that is the user''s own.';
COMMENT ON COLUMN nonfinite_origin.line IS 'That frame''s line, from 1.';
COMMENT ON COLUMN nonfinite_origin.code IS 'The text of that line.';
COMMENT ON COLUMN nonfinite_origin.reason IS 'Why it got this verdict, in words.';
COMMENT ON COLUMN nonfinite_origin.graph IS 'The op''s graph, which tells apart ops of one name.';
COMMENT ON COLUMN nonfinite_origin.device IS 'The device''s full name.';
COMMENT ON COLUMN nonfinite_origin.op_id IS 'The op''s id within the run.';
COMMENT ON COLUMN nonfinite_origin.op_key IS 'Names the same op in other runs.';
COMMENT ON COLUMN nonfinite_origin.slot IS 'Which output of the op, from 0; NULL where that is unknown.';
COMMENT ON COLUMN nonfinite_origin.kinds IS 'Which of -inf, +inf and NaN it held in that step; NULL in CURT_HEALTH.';
COMMENT ON COLUMN nonfinite_origin.nan_count IS 'NaN elements in that step.';
COMMENT ON COLUMN nonfinite_origin.pos_inf_count IS '+inf elements in that step.';
COMMENT ON COLUMN nonfinite_origin.neg_inf_count IS '-inf elements in that step.';
COMMENT ON COLUMN nonfinite_origin.element_count IS 'All its elements in that step.';
COMMENT ON COLUMN nonfinite_origin.dtype IS 'Such as float32; recorded in FULL_HEALTH and FULL_TENSOR.';
COMMENT ON COLUMN nonfinite_origin.function IS 'The function that holds the line.';
COMMENT ON COLUMN nonfinite_origin.cause IS 'Certain: computed or constant. Earliest seen: argument, inner_argument, variable, data, untraced or lost.';
COMMENT ON COLUMN nonfinite_origin.fate IS 'Where its value ended: variable, check, result, unfinished, stored (it was found in a variable that had been finite) or absorbed.';
COMMENT ON COLUMN nonfinite_origin.baseline_verdict IS 'Its verdict in the baseline, where in_baseline.';
COMMENT ON COLUMN nonfinite_origin.is_new_fault IS 'Whether it is a fault that the baseline does not share as a fault. NULL for a fault whose in_baseline is NULL.';
COMMENT ON COLUMN nonfinite_origin.first_step IS 'The first step in which the op was an origin, harmless or not.';
COMMENT ON COLUMN nonfinite_origin.last_step IS 'The last such step.';
COMMENT ON COLUMN nonfinite_origin.occurrences IS 'In how many calls, Session runs or eager executions it was an origin.';
COMMENT ON COLUMN nonfinite_origin.tensors_reached IS 'Op outputs that held its value in that step, its own included; NULL for eager ops.';
COMMENT ON COLUMN nonfinite_origin.variables_reached IS 'Variables that were seen to take its value in that step.';
COMMENT ON COLUMN nonfinite_origin.forward_op_name IS 'For a gradient op, the op that it is the gradient of, where that can be told.';
COMMENT ON COLUMN nonfinite_origin.forward_file IS 'The user''s file for that op.';
COMMENT ON COLUMN nonfinite_origin.forward_line IS 'The user''s line for that op.';
COMMENT ON COLUMN nonfinite_origin.forward_code IS 'The text of that line.';
COMMENT ON COLUMN nonfinite_origin.seq IS 'The tensor''s record, as in tensor_health.';
COMMENT ON COLUMN nonfinite_origin.origin_id IS 'With the run, identifies it in origin_evidence and origin_spread.';
