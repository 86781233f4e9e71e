CREATE TABLE graph_uses (
    run_id INTEGER NOT NULL,
    profile_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    role TEXT NOT NULL,
    function_index INTEGER,
    graph_id BIGINT NOT NULL,
    CONSTRAINT graph_uses_pkey PRIMARY KEY (run_id, profile_id, position),
    CONSTRAINT graph_uses_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE graph_uses IS 'Which graphs each profile holds.';
COMMENT ON COLUMN graph_uses.run_id IS 'The run.';
COMMENT ON COLUMN graph_uses.profile_id IS 'The profile.';
COMMENT ON COLUMN graph_uses.position IS 'Its order in the profile.';
COMMENT ON COLUMN graph_uses.role IS 'partition, pre_optimization or post_optimization.';
COMMENT ON COLUMN graph_uses.function_index IS 'Which of the function graphs; NULL for a session''s.';
COMMENT ON COLUMN graph_uses.graph_id IS 'The graph.';

CREATE TABLE graph_defs (
    run_id INTEGER NOT NULL,
    graph_id BIGINT NOT NULL,
    device TEXT,
    node_count INTEGER NOT NULL,
    producer INTEGER,
    details TEXT,
    debug_info BYTEA,
    CONSTRAINT graph_defs_pkey PRIMARY KEY (run_id, graph_id),
    CONSTRAINT graph_defs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE graph_defs IS 'Each distinct GraphDef.';
COMMENT ON COLUMN graph_defs.run_id IS 'The run.';
COMMENT ON COLUMN graph_defs.graph_id IS 'Derived from content.';
COMMENT ON COLUMN graph_defs.device IS 'The device of its nodes, if they all have the same.';
COMMENT ON COLUMN graph_defs.node_count IS 'Its own nodes, without those of its functions.';
COMMENT ON COLUMN graph_defs.producer IS 'The GraphDef version that wrote it.';
COMMENT ON COLUMN graph_defs.details IS 'Versions and gradient registrations, in protobuf''s text format.';
COMMENT ON COLUMN graph_defs.debug_info IS 'A serialised GraphDebugInfo.';

CREATE TABLE graph_bodies (
    run_id INTEGER NOT NULL,
    graph_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    body_id BIGINT NOT NULL,
    CONSTRAINT graph_bodies_pkey PRIMARY KEY (run_id, graph_id, position),
    CONSTRAINT graph_bodies_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE graph_bodies IS 'The lists of nodes in a graph: its own, and one for each function in its library.';
COMMENT ON COLUMN graph_bodies.run_id IS 'The run.';
COMMENT ON COLUMN graph_bodies.graph_id IS 'The graph.';
COMMENT ON COLUMN graph_bodies.position IS '0 for the graph''s own nodes, then the functions by name.';
COMMENT ON COLUMN graph_bodies.body_id IS 'The graph''s id, or the function''s.';

CREATE TABLE function_defs (
    run_id INTEGER NOT NULL,
    body_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    arguments TEXT[] NOT NULL,
    results TEXT[] NOT NULL,
    node_count INTEGER NOT NULL,
    details TEXT NOT NULL,
    CONSTRAINT function_defs_pkey PRIMARY KEY (run_id, body_id),
    CONSTRAINT function_defs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE function_defs IS 'Each distinct library function.';
COMMENT ON COLUMN function_defs.run_id IS 'The run.';
COMMENT ON COLUMN function_defs.body_id IS 'Derived from content.';
COMMENT ON COLUMN function_defs.name IS 'As recorded.';
COMMENT ON COLUMN function_defs.arguments IS 'The names of its inputs.';
COMMENT ON COLUMN function_defs.results IS 'The tensors that it returns.';
COMMENT ON COLUMN function_defs.node_count IS 'Its nodes.';
COMMENT ON COLUMN function_defs.details IS 'Everything but its nodes, in protobuf''s text format.';

CREATE TABLE node_defs (
    run_id INTEGER NOT NULL,
    body_id BIGINT NOT NULL,
    node INTEGER NOT NULL,
    name TEXT NOT NULL,
    op_type TEXT NOT NULL,
    device TEXT,
    is_runtime BOOLEAN NOT NULL,
    original_nodes TEXT[],
    original_functions TEXT[],
    full_type TEXT,
    CONSTRAINT node_defs_pkey PRIMARY KEY (run_id, body_id, node),
    CONSTRAINT node_defs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE node_defs IS 'The nodes of graphs and functions.';
COMMENT ON COLUMN node_defs.run_id IS 'The run.';
COMMENT ON COLUMN node_defs.body_id IS 'The graph or function.';
COMMENT ON COLUMN node_defs.node IS 'Its order there.';
COMMENT ON COLUMN node_defs.name IS 'As recorded.';
COMMENT ON COLUMN node_defs.op_type IS 'As recorded.';
COMMENT ON COLUMN node_defs.device IS 'Where it was placed.';
COMMENT ON COLUMN node_defs.is_runtime IS 'The runtime made the node; the program did not.';
COMMENT ON COLUMN node_defs.original_nodes IS 'The nodes that optimisation made it from.';
COMMENT ON COLUMN node_defs.original_functions IS 'The functions that those were in.';
COMMENT ON COLUMN node_defs.full_type IS 'Its full type, in protobuf''s text format.';

CREATE TABLE node_def_inputs (
    run_id INTEGER NOT NULL,
    body_id BIGINT NOT NULL,
    node INTEGER NOT NULL,
    position INTEGER NOT NULL,
    input_name TEXT NOT NULL,
    input_output TEXT,
    input_slot INTEGER,
    is_control BOOLEAN NOT NULL,
    CONSTRAINT node_def_inputs_pkey PRIMARY KEY (run_id, body_id, node, position),
    CONSTRAINT node_def_inputs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE node_def_inputs IS 'The edges of graphs and functions.';
COMMENT ON COLUMN node_def_inputs.run_id IS 'The run.';
COMMENT ON COLUMN node_def_inputs.body_id IS 'The graph or function.';
COMMENT ON COLUMN node_def_inputs.node IS 'The consumer.';
COMMENT ON COLUMN node_def_inputs.position IS 'Which of its inputs, from 0.';
COMMENT ON COLUMN node_def_inputs.input_name IS 'The producer, or an argument of the function.';
COMMENT ON COLUMN node_def_inputs.input_output IS 'In a function, the name of the producer''s output.';
COMMENT ON COLUMN node_def_inputs.input_slot IS 'Which output, or which of that name; NULL on a control edge.';
COMMENT ON COLUMN node_def_inputs.is_control IS 'The edge orders the nodes and carries no tensor.';

CREATE TABLE node_def_attributes (
    run_id INTEGER NOT NULL,
    body_id BIGINT NOT NULL,
    node INTEGER NOT NULL,
    position INTEGER NOT NULL,
    name TEXT NOT NULL,
    kind TEXT,
    value TEXT,
    encoded BYTEA,
    CONSTRAINT node_def_attributes_pkey PRIMARY KEY (run_id, body_id, node, position),
    CONSTRAINT node_def_attributes_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE node_def_attributes IS 'The attributes of nodes.';
COMMENT ON COLUMN node_def_attributes.run_id IS 'The run.';
COMMENT ON COLUMN node_def_attributes.body_id IS 'The graph or function.';
COMMENT ON COLUMN node_def_attributes.node IS 'The node.';
COMMENT ON COLUMN node_def_attributes.position IS 'Its order, by name.';
COMMENT ON COLUMN node_def_attributes.name IS 'As recorded.';
COMMENT ON COLUMN node_def_attributes.kind IS 'Such as int, type, tensor or list(shape); NULL if it has no value.';
COMMENT ON COLUMN node_def_attributes.value IS 'The value, written to be read.';
COMMENT ON COLUMN node_def_attributes.encoded IS 'The serialised AttrValue, where the text does not say it all.';

CREATE TABLE profile_costs (
    run_id INTEGER NOT NULL,
    profile_id BIGINT NOT NULL,
    cost_graph_id BIGINT NOT NULL,
    compute_us BIGINT[] NOT NULL,
    CONSTRAINT profile_costs_pkey PRIMARY KEY (run_id, profile_id),
    CONSTRAINT profile_costs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE profile_costs IS 'A profile''s cost graph, and the one figure in it that changes from step to step.';
COMMENT ON COLUMN profile_costs.run_id IS 'The run.';
COMMENT ON COLUMN profile_costs.profile_id IS 'The profile.';
COMMENT ON COLUMN profile_costs.cost_graph_id IS 'Derived from everything else in the cost graph.';
COMMENT ON COLUMN profile_costs.compute_us IS 'Each node''s longest time so far; node n is at n + 1.';

CREATE TABLE cost_nodes (
    run_id INTEGER NOT NULL,
    cost_graph_id BIGINT NOT NULL,
    node INTEGER NOT NULL,
    recorded_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    device TEXT,
    temp_bytes BIGINT NOT NULL,
    persistent_bytes BIGINT NOT NULL,
    host_temp_bytes BIGINT NOT NULL,
    device_temp_bytes BIGINT NOT NULL,
    device_persistent_bytes BIGINT NOT NULL,
    estimated_compute_us BIGINT NOT NULL,
    estimated_memory_us BIGINT NOT NULL,
    is_final BOOLEAN NOT NULL,
    is_inaccurate BOOLEAN NOT NULL,
    input_ids INTEGER[] NOT NULL,
    input_slots INTEGER[] NOT NULL,
    control_input_ids INTEGER[] NOT NULL,
    CONSTRAINT cost_nodes_pkey PRIMARY KEY (run_id, cost_graph_id, node),
    CONSTRAINT cost_nodes_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE cost_nodes IS 'The nodes of cost graphs.';
COMMENT ON COLUMN cost_nodes.run_id IS 'The run.';
COMMENT ON COLUMN cost_nodes.cost_graph_id IS 'The cost graph.';
COMMENT ON COLUMN cost_nodes.node IS 'Its order there.';
COMMENT ON COLUMN cost_nodes.recorded_id IS 'What edges call it.';
COMMENT ON COLUMN cost_nodes.name IS 'As recorded.';
COMMENT ON COLUMN cost_nodes.device IS 'Where it ran.';
COMMENT ON COLUMN cost_nodes.temp_bytes IS 'Temporary memory.';
COMMENT ON COLUMN cost_nodes.persistent_bytes IS 'Persistent memory.';
COMMENT ON COLUMN cost_nodes.host_temp_bytes IS 'From old versions.';
COMMENT ON COLUMN cost_nodes.device_temp_bytes IS 'From old versions.';
COMMENT ON COLUMN cost_nodes.device_persistent_bytes IS 'From old versions.';
COMMENT ON COLUMN cost_nodes.estimated_compute_us IS 'An analytical estimate, or 0.';
COMMENT ON COLUMN cost_nodes.estimated_memory_us IS 'An analytical estimate, or 0.';
COMMENT ON COLUMN cost_nodes.is_final IS 'Its output cannot be discarded and computed again.';
COMMENT ON COLUMN cost_nodes.is_inaccurate IS 'The estimates are not to be trusted.';
COMMENT ON COLUMN cost_nodes.input_ids IS 'The producers of its inputs.';
COMMENT ON COLUMN cost_nodes.input_slots IS 'Which output of each.';
COMMENT ON COLUMN cost_nodes.control_input_ids IS 'The nodes that it waits for.';

CREATE TABLE cost_node_outputs (
    run_id INTEGER NOT NULL,
    cost_graph_id BIGINT NOT NULL,
    node INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    dtype TEXT,
    shape BIGINT[],
    size_bytes BIGINT NOT NULL,
    aliased_input BIGINT,
    CONSTRAINT cost_node_outputs_pkey PRIMARY KEY (run_id, cost_graph_id, node, slot),
    CONSTRAINT cost_node_outputs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE cost_node_outputs IS 'The outputs of the nodes of cost graphs.';
COMMENT ON COLUMN cost_node_outputs.run_id IS 'The run.';
COMMENT ON COLUMN cost_node_outputs.cost_graph_id IS 'The cost graph.';
COMMENT ON COLUMN cost_node_outputs.node IS 'The node.';
COMMENT ON COLUMN cost_node_outputs.slot IS 'Which output.';
COMMENT ON COLUMN cost_node_outputs.dtype IS 'The element type.';
COMMENT ON COLUMN cost_node_outputs.shape IS 'NULL if unknown.';
COMMENT ON COLUMN cost_node_outputs.size_bytes IS 'Its size.';
COMMENT ON COLUMN cost_node_outputs.aliased_input IS 'The input whose buffer it shares.';

CREATE TABLE aggregated_costs (
    run_id INTEGER NOT NULL,
    cost_graph_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    dimension TEXT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    CONSTRAINT aggregated_costs_pkey PRIMARY KEY (run_id, cost_graph_id, position),
    CONSTRAINT aggregated_costs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE aggregated_costs IS 'Costs of a whole cost graph.';
COMMENT ON COLUMN aggregated_costs.run_id IS 'The run.';
COMMENT ON COLUMN aggregated_costs.cost_graph_id IS 'The cost graph.';
COMMENT ON COLUMN aggregated_costs.position IS 'Its order there.';
COMMENT ON COLUMN aggregated_costs.dimension IS 'What is counted.';
COMMENT ON COLUMN aggregated_costs.cost IS 'How much.';
