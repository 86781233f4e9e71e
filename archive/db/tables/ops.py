"""Ops of every origin, in one shape, so that one method can match them across runs."""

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
