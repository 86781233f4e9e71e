"""Ops of every origin in one shape, and the hashes by which they are matched across runs."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

ops = sa.Table(
    "ops",
    metadata,
    run_id_key(),
    sa.Column("op_id", sa.BigInteger, primary_key=True, comment="Derived from graph and name; for an eager op, from type and stack."),
    sa.Column("kind", sa.Text, nullable=False, comment="graph, eager or call (all from dumps), or profiled."),
    sa.Column("graph_id", sa.Text, comment="A graph op's graph; for a call, the graph that it runs."),
    sa.Column("graph", sa.Text, nullable=False, comment="A label that tells apart the graphs of the run."),
    sa.Column("op_name", sa.Text, nullable=False, comment="Unique within its graph. An eager op's name is its type."),
    sa.Column("op_type", sa.Text, comment="NULL while the op is known only from its traces."),
    sa.Column("stack_id", sa.BigInteger, comment="Where it was created or executed."),
    sa.Column("position", sa.Integer, comment="Its order among the run's ops of this kind."),
    sa.Column("op_key", sa.Text, comment="Names the same op in other runs, despite renumbering. Derived."),
    sa.Index("ops_by_key", "run_id", "op_key"),
    comment="Each op that a run built, executed or timed.",
    info={"retention": Retention.KEPT},
)

op_inputs = sa.Table(
    "op_inputs",
    metadata,
    run_id_key(),
    sa.Column("op_id", sa.BigInteger, primary_key=True, comment="The consumer."),
    sa.Column("position", sa.Integer, primary_key=True, comment="Which of its inputs, from 0."),
    sa.Column("input_op_id", sa.BigInteger, nullable=False, comment="The producer."),
    sa.Column("input_op_name", sa.Text, nullable=False, comment="The producer's name, in the consumer's graph."),
    sa.Column("input_slot", sa.Integer, comment="Which of the producer's outputs; NULL on a control edge."),
    sa.Column("is_control", sa.Boolean, nullable=False, comment="The edge orders the ops and carries no tensor."),
    comment="The edges between ops. The producer may have no record.",
    info={"retention": Retention.KEPT},
)

# Arrays, since matching reads a graph whole, and since they compress: most hashes repeat.
graph_signatures = sa.Table(
    "graph_signatures",
    metadata,
    run_id_key(),
    sa.Column("number", sa.Integer, primary_key=True, comment="Graphs that ran come first, in the order in which they were built."),
    sa.Column("basis", sa.Text, nullable=False, comment="A hash of the rows that this was derived from."),
    sa.Column("kind", sa.Text, nullable=False, comment="graph, profiled, or eager for all eager ops and calls."),
    sa.Column("name", sa.Text, nullable=False, comment="The graph's name, without counters."),
    sa.Column("caller", sa.BigInteger, comment="The user's line that first called it."),
    sa.Column("has_run", sa.Boolean, nullable=False, comment="Whether a call or a tensor of it was recorded."),
    sa.Column("structure", sa.BigInteger, nullable=False, comment="Its ops' types, scopes, code and edges, in order."),
    sa.Column("sizes", sa.BigInteger, nullable=False, comment="The sizes of its ops' outputs."),
    sa.Column("distinct_lines", sa.ARRAY(sa.BigInteger), nullable=False, comment="The distinct values of lines."),
    sa.Column("distinct_links", sa.ARRAY(sa.BigInteger), nullable=False, comment="The distinct pairs of types that an edge joins."),
    sa.Column("op_ids", sa.ARRAY(sa.BigInteger), nullable=False, comment="Its ops. An op's number is its place here, from 1."),
    sa.Column("is_feeder", sa.ARRAY(sa.Boolean), nullable=False, comment="By op: it is a constant, an argument or a variable read."),
    sa.Column("anchors", sa.ARRAY(sa.Integer), nullable=False, comment="By op: the number of the op that it serves."),
    *(
        sa.Column(name, sa.ARRAY(sa.BigInteger), nullable=False, comment=f"By op: {meaning}.")
        for name, meaning in (
            ("roles", "what it does for its anchor"),
            ("types", "its type"),
            ("functions", "its type, its name without counters, and the user's innermost function"),
            ("lines", "the same, with the user's innermost line"),
            ("by_code", "the same, with all of the user's lines"),
            ("by_counted_ancestry", "all that it comes from, and how many ops are like those"),
            ("by_sized_ancestry", "all that it comes from, with sizes"),
            ("by_detail", "its code with the numbers in it, and the types in its scope"),
            ("by_sized_descendants", "all that comes of it, with sizes"),
            ("by_size", "its detail and its size"),
            ("by_width", "its detail and the size of its scope's smallest variable"),
            ("by_ancestry", "all that it comes from"),
            ("by_neighbourhood", "the ops within two edges, and its place among such ops"),
            ("by_order", "its line, its place among the ops of that line, and their number"),
            ("by_name", "its type and full name, if it has no edges"),
        )
    ),
    sa.Column("producers", sa.ARRAY(sa.Integer), nullable=False, comment="By edge: the number of the op that it leaves."),
    sa.Column("consumers", sa.ARRAY(sa.Integer), nullable=False, comment="By edge: the number of the op that it enters."),
    sa.Column("ports", sa.ARRAY(sa.Integer), nullable=False, comment="By edge: which input of the consumer it is."),
    comment="Hashes by which the ops of one graph are matched; 0 stands for none. Derived.",
    info={"retention": Retention.KEPT},
)
