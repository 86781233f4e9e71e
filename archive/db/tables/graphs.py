"""The graphs and cost graphs of RunMetadata, each stored once in a run however often it recurs."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

graph_uses = sa.Table(
    "graph_uses",
    metadata,
    run_id_key(),
    sa.Column("profile_id", sa.BigInteger, primary_key=True, comment="The profile."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order in the profile."),
    sa.Column("role", sa.Text, nullable=False, comment="partition, pre_optimization or post_optimization."),
    sa.Column("function_index", sa.Integer, comment="Which of the function graphs; NULL for a session's."),
    sa.Column("graph_id", sa.BigInteger, nullable=False, comment="The graph."),
    comment="Which graphs each profile holds.",
    info={"retention": Retention.PRUNED},
)

graph_defs = sa.Table(
    "graph_defs",
    metadata,
    run_id_key(),
    sa.Column("graph_id", sa.BigInteger, primary_key=True, comment="Derived from content."),
    sa.Column("device", sa.Text, comment="The device of its nodes, if they all have the same."),
    sa.Column("node_count", sa.Integer, nullable=False, comment="Its own nodes, without those of its functions."),
    sa.Column("producer", sa.Integer, comment="The GraphDef version that wrote it."),
    sa.Column("details", sa.Text, comment="Versions and gradient registrations, in protobuf's text format."),
    sa.Column("debug_info", sa.LargeBinary, comment="A serialised GraphDebugInfo."),
    comment="Each distinct GraphDef.",
    info={"retention": Retention.PRUNED},
)

graph_bodies = sa.Table(
    "graph_bodies",
    metadata,
    run_id_key(),
    sa.Column("graph_id", sa.BigInteger, primary_key=True, comment="The graph."),
    sa.Column("position", sa.Integer, primary_key=True, comment="0 for the graph's own nodes, then the functions by name."),
    sa.Column("body_id", sa.BigInteger, nullable=False, comment="The graph's id, or the function's."),
    comment="The lists of nodes in a graph: its own, and one for each function in its library.",
    info={"retention": Retention.PRUNED},
)

function_defs = sa.Table(
    "function_defs",
    metadata,
    run_id_key(),
    sa.Column("body_id", sa.BigInteger, primary_key=True, comment="Derived from content."),
    sa.Column("name", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("arguments", sa.ARRAY(sa.Text), nullable=False, comment="The names of its inputs."),
    sa.Column("results", sa.ARRAY(sa.Text), nullable=False, comment="The tensors that it returns."),
    sa.Column("node_count", sa.Integer, nullable=False, comment="Its nodes."),
    sa.Column("details", sa.Text, nullable=False, comment="Everything but its nodes, in protobuf's text format."),
    comment="Each distinct library function.",
    info={"retention": Retention.PRUNED},
)

node_defs = sa.Table(
    "node_defs",
    metadata,
    run_id_key(),
    sa.Column("body_id", sa.BigInteger, primary_key=True, comment="The graph or function."),
    sa.Column("node", sa.Integer, primary_key=True, comment="Its order there."),
    sa.Column("name", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("op_type", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("device", sa.Text, comment="Where it was placed."),
    sa.Column("is_runtime", sa.Boolean, nullable=False, comment="The runtime made the node; the program did not."),
    sa.Column("original_nodes", sa.ARRAY(sa.Text), comment="The nodes that optimisation made it from."),
    sa.Column("original_functions", sa.ARRAY(sa.Text), comment="The functions that those were in."),
    sa.Column("full_type", sa.Text, comment="Its full type, in protobuf's text format."),
    comment="The nodes of graphs and functions.",
    info={"retention": Retention.PRUNED},
)

node_def_inputs = sa.Table(
    "node_def_inputs",
    metadata,
    run_id_key(),
    sa.Column("body_id", sa.BigInteger, primary_key=True, comment="The graph or function."),
    sa.Column("node", sa.Integer, primary_key=True, comment="The consumer."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Which of its inputs, from 0."),
    sa.Column("input_name", sa.Text, nullable=False, comment="The producer, or an argument of the function."),
    sa.Column("input_output", sa.Text, comment="In a function, the name of the producer's output."),
    sa.Column("input_slot", sa.Integer, comment="Which output, or which of that name; NULL on a control edge."),
    sa.Column("is_control", sa.Boolean, nullable=False, comment="The edge orders the nodes and carries no tensor."),
    comment="The edges of graphs and functions.",
    info={"retention": Retention.PRUNED},
)

node_def_attributes = sa.Table(
    "node_def_attributes",
    metadata,
    run_id_key(),
    sa.Column("body_id", sa.BigInteger, primary_key=True, comment="The graph or function."),
    sa.Column("node", sa.Integer, primary_key=True, comment="The node."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order, by name."),
    sa.Column("name", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("kind", sa.Text, comment="Such as int, type, tensor or list(shape); NULL if it has no value."),
    sa.Column("value", sa.Text, comment="The value, written to be read."),
    sa.Column("encoded", sa.LargeBinary, comment="The serialised AttrValue, where the text does not say it all."),
    comment="The attributes of nodes.",
    info={"retention": Retention.PRUNED},
)

profile_costs = sa.Table(
    "profile_costs",
    metadata,
    run_id_key(),
    sa.Column("profile_id", sa.BigInteger, primary_key=True, comment="The profile."),
    sa.Column("cost_graph_id", sa.BigInteger, nullable=False, comment="Derived from everything else in the cost graph."),
    sa.Column("compute_us", sa.ARRAY(sa.BigInteger), nullable=False, comment="Each node's longest time so far; node n is at n + 1."),
    comment="A profile's cost graph, and the one figure in it that changes from step to step.",
    info={"retention": Retention.PRUNED},
)

cost_nodes = sa.Table(
    "cost_nodes",
    metadata,
    run_id_key(),
    sa.Column("cost_graph_id", sa.BigInteger, primary_key=True, comment="The cost graph."),
    sa.Column("node", sa.Integer, primary_key=True, comment="Its order there."),
    sa.Column("recorded_id", sa.Integer, nullable=False, comment="What edges call it."),
    sa.Column("name", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("device", sa.Text, comment="Where it ran."),
    sa.Column("temp_bytes", sa.BigInteger, nullable=False, comment="Temporary memory."),
    sa.Column("persistent_bytes", sa.BigInteger, nullable=False, comment="Persistent memory."),
    sa.Column("host_temp_bytes", sa.BigInteger, nullable=False, comment="From old versions."),
    sa.Column("device_temp_bytes", sa.BigInteger, nullable=False, comment="From old versions."),
    sa.Column("device_persistent_bytes", sa.BigInteger, nullable=False, comment="From old versions."),
    sa.Column("estimated_compute_us", sa.BigInteger, nullable=False, comment="An analytical estimate, or 0."),
    sa.Column("estimated_memory_us", sa.BigInteger, nullable=False, comment="An analytical estimate, or 0."),
    sa.Column("is_final", sa.Boolean, nullable=False, comment="Its output cannot be discarded and computed again."),
    sa.Column("is_inaccurate", sa.Boolean, nullable=False, comment="The estimates are not to be trusted."),
    sa.Column("input_ids", sa.ARRAY(sa.Integer), nullable=False, comment="The producers of its inputs."),
    sa.Column("input_slots", sa.ARRAY(sa.Integer), nullable=False, comment="Which output of each."),
    sa.Column("control_input_ids", sa.ARRAY(sa.Integer), nullable=False, comment="The nodes that it waits for."),
    comment="The nodes of cost graphs.",
    info={"retention": Retention.PRUNED},
)

cost_node_outputs = sa.Table(
    "cost_node_outputs",
    metadata,
    run_id_key(),
    sa.Column("cost_graph_id", sa.BigInteger, primary_key=True, comment="The cost graph."),
    sa.Column("node", sa.Integer, primary_key=True, comment="The node."),
    sa.Column("slot", sa.Integer, primary_key=True, comment="Which output."),
    sa.Column("dtype", sa.Text, comment="The element type."),
    sa.Column("shape", sa.ARRAY(sa.BigInteger), comment="NULL if unknown."),
    sa.Column("size_bytes", sa.BigInteger, nullable=False, comment="Its size."),
    sa.Column("aliased_input", sa.BigInteger, comment="The input whose buffer it shares."),
    comment="The outputs of the nodes of cost graphs.",
    info={"retention": Retention.PRUNED},
)

aggregated_costs = sa.Table(
    "aggregated_costs",
    metadata,
    run_id_key(),
    sa.Column("cost_graph_id", sa.BigInteger, primary_key=True, comment="The cost graph."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order there."),
    sa.Column("dimension", sa.Text, nullable=False, comment="What is counted."),
    sa.Column("cost", sa.Double, nullable=False, comment="How much."),
    comment="Costs of a whole cost graph.",
    info={"retention": Retention.PRUNED},
)
