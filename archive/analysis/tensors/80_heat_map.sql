-- The rows of the heat map: each op output with its names and its rollup. It reads no tensor.

CREATE OR REPLACE VIEW _named_outputs AS
SELECT
    o.run_id, o.output_id, o.op_id, o.set_id, o.kind, p.graph, p.op_name, p.op_type,
    o.slot AS output_slot, o.position AS output_position, d.name AS device, o.first_seq,
    o.tensor_count, o.checked_count, o.nonfinite_count, o.first_step, o.last_step,
    o.first_nonfinite_seq, o.first_nonfinite_step, o.last_nonfinite_step, o.mode, o.dtype
FROM outputs AS o
LEFT JOIN ops AS p ON p.run_id = o.run_id AND p.op_id = o.op_id
LEFT JOIN devices AS d ON d.run_id = o.run_id AND d.device_id = o.device_id;
