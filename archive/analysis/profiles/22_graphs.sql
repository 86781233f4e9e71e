-- The graphs in RunMetadata. One that several profiles hold appears once.
-- 20_profiles.sql explains _opaque and opaque_run_id.


CREATE OR REPLACE VIEW profile_graphs AS
SELECT
    r.name AS run,
    p.position AS profile,
    p.step,
    u.role,
    u.function_index,
    g.graph_id,
    g.device,
    g.node_count,
    g.producer,
    r.run_id,
    p.profile_id
FROM profiles AS p
JOIN graph_uses AS u USING (run_id, profile_id)
JOIN graph_defs AS g USING (run_id, graph_id)
JOIN runs AS r ON _opaque(r.run_id) = p.run_id;

COMMENT ON VIEW profile_graphs IS 'One row for each graph that a profile holds.';
CALL _inherit_comments('profile_graphs', 'graph_defs', 'graph_uses', 'profile_summary');
COMMENT ON COLUMN profile_graphs.function_index IS 'Which of the profile''s function graphs it belongs to, from 0; NULL for a session''s partition.';
COMMENT ON COLUMN profile_graphs.graph_id IS 'The graph. Equal graphs have equal ids, in any run.';
COMMENT ON COLUMN profile_graphs.run_id IS 'The run''s id.';
COMMENT ON COLUMN profile_graphs.profile_id IS 'The profile''s id within the run.';


CREATE OR REPLACE VIEW graph_functions AS
SELECT
    r.name AS run,
    b.graph_id,
    f.name AS function,
    f.arguments,
    f.results,
    f.node_count,
    f.details,
    r.run_id
FROM graph_bodies AS b
JOIN function_defs AS f USING (run_id, body_id)
JOIN runs AS r ON _opaque(r.run_id) = b.run_id;

COMMENT ON VIEW graph_functions IS 'One row for each function in the library of each distinct graph.';
CALL _inherit_comments('graph_functions', 'profile_graphs', 'function_defs');
COMMENT ON COLUMN graph_functions.function IS 'The function''s name.';
COMMENT ON COLUMN graph_functions.node_count IS 'Its nodes.';


CREATE OR REPLACE VIEW _graph_nodes AS
SELECT
    r.run_id, b.run_id AS opaque_run_id, r.name AS run, b.graph_id, b.body_id, f.name AS function,
    n.node, n.name AS node_name, n.op_type, n.device, n.is_runtime, n.original_nodes
FROM graph_bodies AS b
LEFT JOIN function_defs AS f USING (run_id, body_id)
JOIN node_defs AS n USING (run_id, body_id)
JOIN runs AS r ON _opaque(r.run_id) = b.run_id;


CREATE OR REPLACE VIEW graph_nodes AS
SELECT
    n.run,
    n.graph_id,
    n.function,
    n.node_name,
    n.op_type,
    n.device,
    n.node AS position,
    n.is_runtime,
    n.original_nodes,
    n.run_id
FROM _graph_nodes AS n;

COMMENT ON VIEW graph_nodes IS 'One row for each node of each distinct graph and of its functions.';
CALL _inherit_comments('graph_nodes', 'graph_functions', 'node_defs');
COMMENT ON COLUMN graph_nodes.graph_id IS 'The graph; profile_graphs says which profiles hold it, and as what.';
COMMENT ON COLUMN graph_nodes.function IS 'The library function; NULL for the graph''s own nodes.';
COMMENT ON COLUMN graph_nodes.node_name IS 'The node''s name.';
COMMENT ON COLUMN graph_nodes.op_type IS 'The node''s type.';
COMMENT ON COLUMN graph_nodes.position IS 'Its order in the graph or function, from 0.';


CREATE OR REPLACE VIEW graph_edges AS
SELECT
    n.run,
    n.graph_id,
    n.function,
    n.node_name,
    n.op_type,
    i.position,
    i.input_name,
    i.input_output,
    i.input_slot,
    i.is_control,
    n.run_id
FROM _graph_nodes AS n
JOIN node_def_inputs AS i ON (i.run_id, i.body_id, i.node) = (n.opaque_run_id, n.body_id, n.node);

COMMENT ON VIEW graph_edges IS 'One row for each input of each node in graph_nodes.';
CALL _inherit_comments('graph_edges', 'node_def_inputs', 'graph_nodes');
COMMENT ON COLUMN graph_edges.run_id IS 'The run''s id.';


CREATE OR REPLACE VIEW graph_attributes AS
SELECT
    n.run,
    n.graph_id,
    n.function,
    n.node_name,
    n.op_type,
    a.name AS attribute,
    a.kind,
    a.value,
    a.encoded,
    n.run_id
FROM _graph_nodes AS n
JOIN node_def_attributes AS a ON (a.run_id, a.body_id, a.node) = (n.opaque_run_id, n.body_id, n.node);

COMMENT ON VIEW graph_attributes IS 'One row for each attribute of each node in graph_nodes.';
CALL _inherit_comments('graph_attributes', 'graph_nodes', 'node_def_attributes');
COMMENT ON COLUMN graph_attributes.attribute IS 'The attribute''s name.';
COMMENT ON COLUMN graph_attributes.value IS 'The value, written to be read. A large tensor shows its type and shape only.';
