"""Ops of every origin, in one shape, so that one method can match them across runs."""

from archive.store.tables.base import (
    BOOL,
    INT4,
    INT8,
    TEXT,
    Index,
    key,
    optional,
    required,
    run_table,
)

ops = run_table(
    "ops",
    "Each op that a run built, executed or timed.",
    key("op_id", INT8, "Derived from graph and name; for an eager op, from type and stack."),
    required("kind", TEXT, "graph, eager or call (all from dumps), or profiled."),
    optional("graph_id", TEXT, "A graph op's graph; for a call, the graph that it runs."),
    required("graph", TEXT, "A label that tells apart the graphs of the run."),
    required("op_name", TEXT, "Unique within its graph. An eager op's name is its type."),
    optional("op_type", TEXT, "NULL while the op is known only from its traces."),
    optional("stack_id", INT8, "Where it was created or executed."),
    optional("position", INT4, "Its order among the run's ops of this kind."),
    optional("op_key", TEXT, "Names the same op in other runs, despite renumbering. Derived."),
    Index("ops_by_key", "run_id", "op_key"),
)

op_inputs = run_table(
    "op_inputs",
    "The edges between ops. The producer may have no record.",
    key("op_id", INT8, "The consumer."),
    key("position", INT4, "Which of its inputs, from 0."),
    required("input_op_id", INT8, "The producer."),
    required("input_op_name", TEXT, "The producer's name, in the consumer's graph."),
    optional("input_slot", INT4, "Which of the producer's outputs; NULL on a control edge."),
    required("is_control", BOOL, "The edge orders the ops and carries no tensor."),
)
