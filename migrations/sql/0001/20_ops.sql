CREATE TABLE ops (
    run_id INTEGER NOT NULL,
    op_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    graph_id TEXT,
    graph TEXT NOT NULL,
    op_name TEXT NOT NULL,
    op_type TEXT,
    stack_id BIGINT,
    position INTEGER,
    op_key TEXT,
    CONSTRAINT ops_pkey PRIMARY KEY (run_id, op_id),
    CONSTRAINT ops_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX ops_by_key ON ops (run_id, op_key);
COMMENT ON TABLE ops IS 'Each op that a run built, executed or timed.';
COMMENT ON COLUMN ops.run_id IS 'The run.';
COMMENT ON COLUMN ops.op_id IS 'Derived from graph and name; for an eager op, from type and stack.';
COMMENT ON COLUMN ops.kind IS 'graph, eager or call (all from dumps), or profiled.';
COMMENT ON COLUMN ops.graph_id IS 'A graph op''s graph; for a call, the graph that it runs.';
COMMENT ON COLUMN ops.graph IS 'A label that tells apart the graphs of the run.';
COMMENT ON COLUMN ops.op_name IS 'Unique within its graph. An eager op''s name is its type.';
COMMENT ON COLUMN ops.op_type IS 'NULL while the op is known only from its traces.';
COMMENT ON COLUMN ops.stack_id IS 'Where it was created or executed.';
COMMENT ON COLUMN ops.position IS 'Its order among the run''s ops of this kind.';
COMMENT ON COLUMN ops.op_key IS 'Names the same op in other runs, despite renumbering. Derived.';

CREATE TABLE op_inputs (
    run_id INTEGER NOT NULL,
    op_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    input_op_id BIGINT NOT NULL,
    input_op_name TEXT NOT NULL,
    input_slot INTEGER,
    is_control BOOLEAN NOT NULL,
    CONSTRAINT op_inputs_pkey PRIMARY KEY (run_id, op_id, position),
    CONSTRAINT op_inputs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE op_inputs IS 'The edges between ops. The producer may have no record.';
COMMENT ON COLUMN op_inputs.run_id IS 'The run.';
COMMENT ON COLUMN op_inputs.op_id IS 'The consumer.';
COMMENT ON COLUMN op_inputs.position IS 'Which of its inputs, from 0.';
COMMENT ON COLUMN op_inputs.input_op_id IS 'The producer.';
COMMENT ON COLUMN op_inputs.input_op_name IS 'The producer''s name, in the consumer''s graph.';
COMMENT ON COLUMN op_inputs.input_slot IS 'Which of the producer''s outputs; NULL on a control edge.';
COMMENT ON COLUMN op_inputs.is_control IS 'The edge orders the ops and carries no tensor.';
