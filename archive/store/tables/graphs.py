"""The graphs and cost graphs of RunMetadata, each stored once in a run however often it recurs."""

from archive.store.tables.base import (
    BOOL,
    BYTES,
    FLOAT8,
    INT4,
    INT4_ARRAY,
    INT8,
    INT8_ARRAY,
    TEXT,
    TEXT_ARRAY,
    key,
    optional,
    required,
    run_table,
)

graph_uses = run_table(
    "graph_uses",
    "Which graphs each profile holds.",
    key("profile_id", INT8, "The profile."),
    key("position", INT4, "Its order in the profile."),
    required("role", TEXT, "partition, pre_optimization or post_optimization."),
    optional("function_index", INT4, "Which of the function graphs; NULL for a session's."),
    required("graph_id", INT8, "The graph."),
    is_detail=True,
)

graph_defs = run_table(
    "graph_defs",
    "Each distinct GraphDef.",
    key("graph_id", INT8, "Derived from content."),
    optional("device", TEXT, "The device of its nodes, if they all have the same."),
    required("node_count", INT4, "Its own nodes, without those of its functions."),
    optional("producer", INT4, "The GraphDef version that wrote it."),
    optional("details", TEXT, "Versions and gradient registrations, in protobuf's text format."),
    optional("debug_info", BYTES, "A serialised GraphDebugInfo."),
    is_detail=True,
)

graph_bodies = run_table(
    "graph_bodies",
    "The lists of nodes in a graph: its own, and one for each function in its library.",
    key("graph_id", INT8, "The graph."),
    key("position", INT4, "0 for the graph's own nodes, then the functions by name."),
    required("body_id", INT8, "The graph's id, or the function's."),
    is_detail=True,
)

function_defs = run_table(
    "function_defs",
    "Each distinct library function.",
    key("body_id", INT8, "Derived from content."),
    required("name", TEXT, "As recorded."),
    required("arguments", TEXT_ARRAY, "The names of its inputs."),
    required("results", TEXT_ARRAY, "The tensors that it returns."),
    required("node_count", INT4, "Its nodes."),
    required("details", TEXT, "Everything but its nodes, in protobuf's text format."),
    is_detail=True,
)

node_defs = run_table(
    "node_defs",
    "The nodes of graphs and functions.",
    key("body_id", INT8, "The graph or function."),
    key("node", INT4, "Its order there."),
    required("name", TEXT, "As recorded."),
    required("op_type", TEXT, "As recorded."),
    optional("device", TEXT, "Where it was placed."),
    required("is_runtime", BOOL, "The runtime made the node; the program did not."),
    optional("original_nodes", TEXT_ARRAY, "The nodes that optimisation made it from."),
    optional("original_functions", TEXT_ARRAY, "The functions that those were in."),
    optional("full_type", TEXT, "Its full type, in protobuf's text format."),
    is_detail=True,
)

node_def_inputs = run_table(
    "node_def_inputs",
    "The edges of graphs and functions.",
    key("body_id", INT8, "The graph or function."),
    key("node", INT4, "The consumer."),
    key("position", INT4, "Which of its inputs, from 0."),
    required("input_name", TEXT, "The producer, or an argument of the function."),
    optional("input_output", TEXT, "In a function, the name of the producer's output."),
    optional("input_slot", INT4, "Which output, or which of that name; NULL on a control edge."),
    required("is_control", BOOL, "The edge orders the nodes and carries no tensor."),
    is_detail=True,
)

node_def_attributes = run_table(
    "node_def_attributes",
    "The attributes of nodes.",
    key("body_id", INT8, "The graph or function."),
    key("node", INT4, "The node."),
    key("position", INT4, "Its order, by name."),
    required("name", TEXT, "As recorded."),
    optional("kind", TEXT, "Such as int, type, tensor or list(shape); NULL if it has no value."),
    optional("value", TEXT, "The value, written to be read."),
    optional("encoded", BYTES, "The serialised AttrValue, where the text does not say it all."),
    is_detail=True,
)

profile_costs = run_table(
    "profile_costs",
    "A profile's cost graph, and the one figure in it that changes from step to step.",
    key("profile_id", INT8, "The profile."),
    required("cost_graph_id", INT8, "Derived from everything else in the cost graph."),
    required("compute_us", INT8_ARRAY, "Each node's longest time so far; node n is at n + 1."),
    is_detail=True,
)

cost_nodes = run_table(
    "cost_nodes",
    "The nodes of cost graphs.",
    key("cost_graph_id", INT8, "The cost graph."),
    key("node", INT4, "Its order there."),
    required("recorded_id", INT4, "What edges call it."),
    required("name", TEXT, "As recorded."),
    optional("device", TEXT, "Where it ran."),
    required("temp_bytes", INT8, "Temporary memory."),
    required("persistent_bytes", INT8, "Persistent memory."),
    required("host_temp_bytes", INT8, "From old versions."),
    required("device_temp_bytes", INT8, "From old versions."),
    required("device_persistent_bytes", INT8, "From old versions."),
    required("estimated_compute_us", INT8, "An analytical estimate, or 0."),
    required("estimated_memory_us", INT8, "An analytical estimate, or 0."),
    required("is_final", BOOL, "Its output cannot be discarded and computed again."),
    required("is_inaccurate", BOOL, "The estimates are not to be trusted."),
    required("input_ids", INT4_ARRAY, "The producers of its inputs."),
    required("input_slots", INT4_ARRAY, "Which output of each."),
    required("control_input_ids", INT4_ARRAY, "The nodes that it waits for."),
    is_detail=True,
)

cost_node_outputs = run_table(
    "cost_node_outputs",
    "The outputs of the nodes of cost graphs.",
    key("cost_graph_id", INT8, "The cost graph."),
    key("node", INT4, "The node."),
    key("slot", INT4, "Which output."),
    optional("dtype", TEXT, "The element type."),
    optional("shape", INT8_ARRAY, "NULL if unknown."),
    required("size_bytes", INT8, "Its size."),
    optional("aliased_input", INT8, "The input whose buffer it shares."),
    is_detail=True,
)

aggregated_costs = run_table(
    "aggregated_costs",
    "Costs of a whole cost graph.",
    key("cost_graph_id", INT8, "The cost graph."),
    key("position", INT4, "Its order there."),
    required("dimension", TEXT, "What is counted."),
    required("cost", FLOAT8, "How much."),
    is_detail=True,
)
