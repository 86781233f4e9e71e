"""Where each inf or NaN of a run began, with enough evidence to explain it after pruning."""

from archive.store.tables.base import (
    BOOL,
    FLOAT8,
    INT4,
    INT8,
    TEXT,
    TEXT_ARRAY,
    Index,
    key,
    optional,
    required,
    run_table,
)

origins = run_table(
    "origins",
    "Each op at which inf or NaN began, as it was when it first did harm, or else first seen."
    " Derived; the function nonfinite_origins ranks and names them.",
    key("origin_id", INT8, "Derived from the file set, the op and the device."),
    required("position", INT4, "Its order in time, from 0."),
    required("set_id", INT8, "The file set."),
    required("op_id", INT8, "The op."),
    optional("slot", INT4, "Which of its outputs."),
    optional("device_id", INT8, "The device."),
    optional("dtype", TEXT, "NULL in the modes that do not record it."),
    required("is_fault", BOOL, "Whether its value ever did harm."),
    required("is_certain", BOOL, "False where it is only the earliest seen."),
    required("is_aftermath", BOOL, "Whether a variable already held inf or NaN by then."),
    required("cause", TEXT, "Why the search stopped here."),
    required("fate", TEXT, "Where its value ended."),
    required("reason", TEXT, "Cause and fate, in words."),
    optional("step", INT4, "The step that the row describes."),
    optional("seq", INT4, "The record that the row describes."),
    optional("first_step", INT4, "The first step in which the op was an origin."),
    optional("last_step", INT4, "The last such step."),
    required("occurrences", INT8, "In how many passes or executions it was an origin."),
    optional("kinds", TEXT_ARRAY, "Which of -inf, +inf and NaN it held; NULL in CURT_HEALTH."),
    optional("all_kinds", TEXT_ARRAY, "The same, over all its occurrences."),
    optional("forward_op_id", INT8, "For a gradient op, the op that it is the gradient of."),
    optional("tensors_reached", INT4, "Op outputs that held its value in that pass."),
    required("variables_reached", INT4, "Variables that were seen to take it in that pass."),
    Index("origins_by_op", "run_id", "op_id"),
)

origin_tensors = run_table(
    "origin_tensors",
    "The output and inputs of each origin, and of a fault in the steps before. Derived.",
    key("origin_id", INT8, "The origin."),
    key("position", INT4, "0 for its output, then its inputs from 1."),
    key("steps_before", INT4, "0 for the origin's own step."),
    required("name", TEXT, "The tensor, as op:slot."),
    optional("op_id", INT8, "The op that made it, if it was recorded."),
    optional("step", INT4, "The tensor's step."),
    optional("is_nonfinite", BOOL, "NULL if the tensor was not recorded."),
    optional("element_count", INT8, "The number of elements."),
    optional("nan_count", INT8, "NaN elements."),
    optional("pos_inf_count", INT8, "+inf elements."),
    optional("neg_inf_count", INT8, "-inf elements."),
    optional("zero_count", INT8, "Elements that are zero."),
    optional("negative_count", INT8, "Finite elements below zero."),
    optional("minimum", FLOAT8, "The least finite element, in FULL_TENSOR."),
    optional("maximum", FLOAT8, "The greatest finite element, in FULL_TENSOR."),
)

origin_hops = run_table(
    "origin_hops",
    "One path from each origin to where its value ended. Derived.",
    key("origin_id", INT8, "The origin."),
    key("position", INT4, "From 0, the origin. The middle of a long path is left out."),
    required("op_id", INT8, "The op."),
    optional("kinds", TEXT_ARRAY, "What it gave; empty if nothing, NULL in CURT_HEALTH."),
)
