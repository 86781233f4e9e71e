-- The cost graphs in RunMetadata. 20_profiles.sql explains _opaque and opaque_run_id.


CREATE OR REPLACE VIEW _profile_costs AS
SELECT
    r.run_id, p.run_id AS opaque_run_id, r.name AS run,
    p.profile_id, p.position AS profile, p.step, c.cost_graph_id, c.compute_us
FROM profiles AS p
JOIN profile_costs AS c USING (run_id, profile_id)
JOIN runs AS r ON _opaque(r.run_id) = p.run_id;


CREATE OR REPLACE VIEW node_costs AS
SELECT
    c.run,
    c.profile,
    c.step,
    n.device,
    n.name AS node_name,
    cost.compute_us AS max_compute_us,
    n.temp_bytes,
    n.persistent_bytes,
    nullif(n.estimated_compute_us, 0) AS estimated_compute_us,
    nullif(n.estimated_memory_us, 0) AS estimated_memory_us,
    n.is_inaccurate,
    n.is_final,
    n.recorded_id AS cost_node_id,
    c.run_id,
    c.profile_id
FROM _profile_costs AS c
CROSS JOIN unnest(c.compute_us) WITH ORDINALITY AS cost (compute_us, number)
JOIN cost_nodes AS n ON (n.run_id, n.cost_graph_id, n.node) = (c.opaque_run_id, c.cost_graph_id, cost.number - 1);

COMMENT ON VIEW node_costs IS 'One row for each node of each profile''s cost graph.';
CALL _inherit_comments('node_costs', 'profile_summary', 'cost_nodes');
COMMENT ON COLUMN node_costs.node_name IS 'The node''s name.';
COMMENT ON COLUMN node_costs.max_compute_us IS 'The node''s longest time over the steps so far, in microseconds. For this step''s time see op_timings.';
COMMENT ON COLUMN node_costs.temp_bytes IS 'Bytes of temporary memory.';
COMMENT ON COLUMN node_costs.persistent_bytes IS 'Bytes of persistent memory.';
COMMENT ON COLUMN node_costs.estimated_compute_us IS 'An analytical estimate of computing time, in microseconds.';
COMMENT ON COLUMN node_costs.estimated_memory_us IS 'An analytical estimate of memory access time, in microseconds.';
COMMENT ON COLUMN node_costs.cost_node_id IS 'The node''s id in the cost graph.';


CREATE OR REPLACE VIEW cost_edges AS
SELECT
    c.run,
    c.profile,
    c.step,
    n.device,
    n.name AS node_name,
    n.recorded_id AS cost_node_id,
    edge.number::integer - 1 AS position,
    edge.id AS input_cost_node_id,
    edge.slot AS input_slot,
    edge.slot IS NULL AS is_control,
    c.run_id,
    c.profile_id
FROM _profile_costs AS c
JOIN cost_nodes AS n ON (n.run_id, n.cost_graph_id) = (c.opaque_run_id, c.cost_graph_id)
CROSS JOIN unnest(n.input_ids || n.control_input_ids, n.input_slots) WITH ORDINALITY AS edge (id, slot, number);

COMMENT ON VIEW cost_edges IS 'One row for each input of each node in node_costs.';
CALL _inherit_comments('cost_edges', 'node_costs', 'op_inputs');
COMMENT ON COLUMN cost_edges.input_cost_node_id IS 'The producer''s id in the cost graph.';


CREATE OR REPLACE VIEW cost_outputs AS
SELECT
    c.run,
    c.profile,
    c.step,
    n.device,
    n.name AS node_name,
    n.recorded_id AS cost_node_id,
    o.slot AS output_slot,
    o.dtype,
    o.shape,
    o.size_bytes,
    o.aliased_input,
    c.run_id,
    c.profile_id
FROM _profile_costs AS c
JOIN cost_nodes AS n ON (n.run_id, n.cost_graph_id) = (c.opaque_run_id, c.cost_graph_id)
JOIN cost_node_outputs AS o ON (o.run_id, o.cost_graph_id, o.node) = (n.run_id, n.cost_graph_id, n.node);

COMMENT ON VIEW cost_outputs IS 'One row for each output of each node in node_costs.';
CALL _inherit_comments('cost_outputs', 'node_costs', 'cost_node_outputs');
COMMENT ON COLUMN cost_outputs.output_slot IS 'Which output.';
COMMENT ON COLUMN cost_outputs.shape IS 'The sizes of its dimensions; -1 where unknown.';
COMMENT ON COLUMN cost_outputs.size_bytes IS 'Its size in bytes.';


CREATE OR REPLACE VIEW cost_totals AS
SELECT
    c.run,
    c.profile,
    c.step,
    a.dimension,
    a.cost,
    c.run_id,
    c.profile_id
FROM _profile_costs AS c
JOIN aggregated_costs AS a ON (a.run_id, a.cost_graph_id) = (c.opaque_run_id, c.cost_graph_id);

COMMENT ON VIEW cost_totals IS 'One row for each cost that a profile records for its cost graph as a whole.';
CALL _inherit_comments('cost_totals', 'node_costs', 'aggregated_costs');
COMMENT ON COLUMN cost_totals.cost IS 'How much, in the dimension''s own unit.';
