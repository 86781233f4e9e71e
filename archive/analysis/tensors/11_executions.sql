-- What a dump says was built and executed: graphs, their ops, eager ops and function calls.

CREATE OR REPLACE VIEW execution_details AS
SELECT
    r.name AS run,
    e.seq,
    e.step,
    p.kind,
    p.graph,
    p.op_type,
    d.name AS device,
    e.num_outputs,
    CASE
        WHEN o.ever_nonfinite IS NOT NULL THEN coalesce(n.outputs, 0)
        WHEN o.is_checked THEN 0
    END AS nonfinite_outputs,
    s.file,
    s.line,
    s.function,
    s.code,
    _moment(e.wall_time) AS returned_at,
    m.mode,
    e.input_tensor_ids,
    e.output_tensor_ids,
    e.run_id,
    e.set_id,
    e.op_id
FROM executions AS e
JOIN runs AS r ON r.run_id = e.run_id
CROSS JOIN LATERAL (
    SELECT coalesce((ARRAY[
        'NO_TENSOR', 'CURT_HEALTH', 'CONCISE_HEALTH', 'FULL_HEALTH', 'SHAPE', 'FULL_NUMERICS',
        'FULL_TENSOR', 'REDUCE_INF_NAN_THREE_SLOTS'
    ])[e.mode], 'UNSPECIFIED') AS mode
) AS m
LEFT JOIN ops AS p ON p.run_id = e.run_id AND p.op_id = e.op_id
LEFT JOIN stacks AS s ON s.run_id = e.run_id AND s.stack_id = p.stack_id
LEFT JOIN (
    SELECT run_id, set_id, device_number, min(name) AS name
    FROM debugged_devices JOIN devices USING (run_id, device_id)
    GROUP BY run_id, set_id, device_number
) AS d ON d.run_id = e.run_id AND d.set_id = e.set_id AND d.device_number = e.output_device_numbers[1]
LEFT JOIN (
    SELECT run_id, set_id, op_id, mode,
        bool_or(checked_count > 0) AS is_checked,
        array_agg(output_id) FILTER (WHERE nonfinite_count > 0) AS ever_nonfinite
    FROM outputs
    WHERE kind = 'eager'
    GROUP BY run_id, set_id, op_id, mode
) AS o ON o.run_id = e.run_id AND o.set_id = e.set_id AND o.op_id = e.op_id AND o.mode = m.mode
-- Grouped and joined by run, so that Citus learns which shard of tensors it needs.
LEFT JOIN LATERAL (
    SELECT t.run_id, count(*) AS outputs FROM tensors AS t
    WHERE o.ever_nonfinite IS NOT NULL AND t.run_id = e.run_id AND t.execution_seq = e.seq
        AND t.is_nonfinite AND t.output_id = ANY(o.ever_nonfinite)
    GROUP BY t.run_id
) AS n ON n.run_id = e.run_id;

COMMENT ON VIEW execution_details IS 'One row for each eager op and each call of a top-level function. A call that raised has none.';
CALL _inherit_comments('execution_details', 'tensor_health', 'executions');
COMMENT ON COLUMN execution_details.seq IS 'The record''s position in its file, from 0. Its outputs in tensor_health have kind eager and this seq.';
COMMENT ON COLUMN execution_details.step IS 'For a call, how often its function was called before, in any of its traces. For an eager op, inferred; NULL where it cannot be.';
COMMENT ON COLUMN execution_details.kind IS 'eager for a single op; call for a function.';
COMMENT ON COLUMN execution_details.op_type IS 'The op''s type. For a call, TensorFlow''s name for the function, such as __inference_train_step_194.';
COMMENT ON COLUMN execution_details.device IS 'The device of its first output.';
COMMENT ON COLUMN execution_details.nonfinite_outputs IS 'How many outputs are known to hold inf or NaN; NULL if the op''s outputs were never checked.';
COMMENT ON COLUMN execution_details.file IS 'The file of the innermost frame that is the user''s own.';
COMMENT ON COLUMN execution_details.returned_at IS 'When it returned. Its start is not recorded.';
COMMENT ON COLUMN execution_details.input_tensor_ids IS 'Eager tensor ids, unique within the file set. A constant has no recorded producer.';


CREATE OR REPLACE VIEW op_details AS
SELECT
    r.name AS run, p.kind, p.graph, p.op_name, p.op_type, s.file, s.line, s.function, s.code,
    p.position, p.op_key, p.graph_id, p.run_id, p.op_id
FROM ops AS p
JOIN runs AS r ON r.run_id = p.run_id
LEFT JOIN stacks AS s ON s.run_id = p.run_id AND s.stack_id = p.stack_id;

COMMENT ON VIEW op_details IS 'One row for each op that a run built, executed or timed, with the user''s line. Eager executions of one type from one stack are one op, and so are the calls of one trace from one place.';
CALL _inherit_comments('op_details', 'ops', 'execution_details');
COMMENT ON COLUMN op_details.op_type IS 'The op''s type; NULL if the op is known only from its tensors.';
COMMENT ON COLUMN op_details.file IS 'The file of the innermost frame that is the user''s own. Only dumps have stacks.';
COMMENT ON COLUMN op_details.op_key IS 'Names the same op in other runs, despite renumbering.';
COMMENT ON COLUMN op_details.run_id IS 'The run''s id.';
COMMENT ON COLUMN op_details.op_id IS 'The op''s id within the run.';


CREATE OR REPLACE VIEW op_edges AS
SELECT
    r.name AS run, p.graph, p.op_name, p.op_type, i.position AS input_position, i.input_op_name,
    producer.op_type AS input_op_type, i.input_slot, i.is_control, i.run_id, i.op_id, i.input_op_id
FROM op_inputs AS i
JOIN runs AS r ON r.run_id = i.run_id
LEFT JOIN ops AS p ON p.run_id = i.run_id AND p.op_id = i.op_id
LEFT JOIN ops AS producer ON producer.run_id = i.run_id AND producer.op_id = i.input_op_id;

COMMENT ON VIEW op_edges IS 'One row for each input of each op in a graph. Eager ops are linked by the tensor ids of execution_details.';
CALL _inherit_comments('op_edges', 'op_details', 'op_inputs');
COMMENT ON COLUMN op_edges.graph IS 'The graph of both ops.';
COMMENT ON COLUMN op_edges.op_name IS 'The consumer.';
COMMENT ON COLUMN op_edges.op_type IS 'The consumer''s type.';
COMMENT ON COLUMN op_edges.input_position IS 'Which of its inputs, from 0.';
COMMENT ON COLUMN op_edges.input_op_type IS 'The producer''s type; NULL if it has no record, as nested calls have none.';
COMMENT ON COLUMN op_edges.op_id IS 'The consumer''s id.';
COMMENT ON COLUMN op_edges.input_op_id IS 'The producer''s id.';


CREATE OR REPLACE VIEW _distinct_debugged_graphs AS
SELECT DISTINCT ON (run_id, graph_id) run_id, graph_id, graph, name, outer_graph_id, wall_time,
    -- A pruned run can be older than function_id, and then each graph counts for itself.
    first_value(graph) OVER (
        PARTITION BY run_id, coalesce(function_id::text, graph_id) ORDER BY set_id, seq
    ) AS first_trace
FROM debugged_graphs
ORDER BY run_id, graph_id, set_id, seq;

CREATE OR REPLACE VIEW dump_graphs AS
SELECT
    r.name AS run,
    g.graph,
    g.name,
    around.graph AS outer_graph,
    coalesce(p.ops, 0) AS ops,
    coalesce(c.calls, 0) AS calls,
    _moment(g.wall_time) AS built_at,
    g.graph_id,
    g.outer_graph_id,
    g.run_id,
    g.first_trace
FROM _distinct_debugged_graphs AS g
JOIN runs AS r ON r.run_id = g.run_id
LEFT JOIN _distinct_debugged_graphs AS around
    ON around.run_id = g.run_id AND around.graph_id = g.outer_graph_id
LEFT JOIN (
    SELECT run_id, graph_id, count(*) AS ops FROM ops WHERE kind = 'graph' GROUP BY run_id, graph_id
) AS p ON p.run_id = g.run_id AND p.graph_id = g.graph_id
LEFT JOIN (
    SELECT run_id, graph_id, count(*) AS calls
    FROM calls JOIN ops USING (run_id, op_id)
    GROUP BY run_id, graph_id
) AS c ON c.run_id = g.run_id AND c.graph_id = g.graph_id;

COMMENT ON VIEW dump_graphs IS 'One row for each graph that a dump saw built: functions, their retraces, loop bodies and branches.';
CALL _inherit_comments('dump_graphs', 'op_details');
COMMENT ON COLUMN dump_graphs.graph IS 'The label that other views use: the name, numbered where it repeats.';
COMMENT ON COLUMN dump_graphs.name IS 'TensorFlow''s name for it. Empty for the outermost graph.';
COMMENT ON COLUMN dump_graphs.outer_graph IS 'The graph that it was built in, which need not be the one that calls it.';
COMMENT ON COLUMN dump_graphs.ops IS 'How many of its ops are recorded.';
COMMENT ON COLUMN dump_graphs.calls IS 'Its recorded calls from Python. Calls from other graphs and from a Session leave no record.';
COMMENT ON COLUMN dump_graphs.built_at IS 'When the debugger first saw it.';
COMMENT ON COLUMN dump_graphs.graph_id IS 'TensorFlow''s id for it: random, and new in every process.';
COMMENT ON COLUMN dump_graphs.outer_graph_id IS 'The id of the graph that it was built in.';
COMMENT ON COLUMN dump_graphs.first_trace IS 'The first graph of its tf.function. Graphs that share this share one count of steps.';
