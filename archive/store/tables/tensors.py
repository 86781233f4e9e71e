"""What a debugger dump says about the execution: ops that ran, and the tensors they made."""

from sqlalchemy import Index, PrimaryKeyConstraint, text

from archive.store.tables.base import (
    BOOL,
    BYTES,
    FLOAT8,
    INT2,
    INT4,
    INT4_ARRAY,
    INT8,
    INT8_ARRAY,
    TEXT,
    key,
    large_table,
    optional,
    required,
    run_table,
)
from archive.store.tables.dumps import event_columns

executions = large_table(
    "executions",
    "Execution records: eager ops and calls of top-level functions, stamped as they returned.",
    required("seq", INT4, "The record's position in its file, from 0."),
    required("set_id", INT8, "The file set."),
    required("op_id", INT8, "The op, which has the type, the called graph and the stack."),
    *event_columns(),
    optional("step", INT4, "Inferred; NULL where it cannot be."),
    required("num_outputs", INT4, "How many outputs the op has."),
    required("mode", INT4, "TensorDebugMode, by number."),
    required("input_tensor_ids", INT8_ARRAY, "Eager ids, unique within the file set."),
    required("output_tensor_ids", INT8_ARRAY, "One for each output."),
    required("output_device_numbers", INT4_ARRAY, "One for each output; see debugged_devices."),
    PrimaryKeyConstraint("run_id", "set_id", "seq"),
)

calls = run_table(
    "calls",
    "The executions that are calls of top-level functions. They mark the steps.",
    key("set_id", INT8, "The file set."),
    key("seq", INT4, "The execution."),
    required("op_id", INT8, "The call's op."),
    required("function_id", INT8, "Derived from the called graph's id, else the op type."),
    required("step", INT4, "How many times the function was called before."),
    required("wall_time", FLOAT8, "When the call returned, in Unix seconds."),
    optional("previous_wall_time", FLOAT8, "When the execution before it returned."),
)

outputs = run_table(
    "outputs",
    "What the tensors of one op output have in common, and their rollup.",
    key("output_id", INT4, "Numbered within the run, in order of arrival."),
    required("set_id", INT8, "The file set."),
    required("kind", TEXT, "graph or eager."),
    required("op_id", INT8, "The op."),
    optional("slot", INT4, "Which output; NULL where omitted outputs leave it unknown."),
    required("position", INT4, "Its place among the recorded outputs; the slot, if that is known."),
    optional("device_id", INT8, "The device. For an eager op, derived from device_number."),
    optional("device_number", INT4, "For an eager op, the device as its file set numbers it."),
    required("mode", TEXT, "The debug mode, such as FULL_HEALTH."),
    optional("dtype", TEXT, "NULL in the modes that do not record it."),
    optional("symbolic_id", INT8, "The tensor's id in its graph, where the mode records it."),
    optional("rank", INT2, "The number of dimensions of its first tensor."),
    optional("shape", INT8_ARRAY, "The shape of its first tensor."),
    optional("element_count", INT8, "The size of its first tensor."),
    required("first_seq", INT4, "Its first record."),
    required("tensor_count", INT8, "How many tensors it made."),
    required("checked_count", INT8, "How many of them are known to be finite or not."),
    required("nonfinite_count", INT8, "How many of them hold inf or NaN."),
    required("tail_count", INT8, "How many of them follow the last recorded call."),
    optional("element_total", INT8, "Elements, over all its tensors."),
    optional("nan_total", INT8, "NaN elements, over all its tensors."),
    optional("pos_inf_total", INT8, "+inf elements, over all its tensors."),
    optional("neg_inf_total", INT8, "-inf elements, over all its tensors."),
    optional("zero_total", INT8, "Zero elements, over all its tensors."),
    optional("first_step", INT4, "The least step of its tensors."),
    optional("last_step", INT4, "The greatest step of its tensors."),
    optional("first_nonfinite_seq", INT4, "Its first record with inf or NaN."),
    optional("first_nonfinite_step", INT4, "The least step with inf or NaN."),
    optional("last_nonfinite_step", INT4, "The greatest step with inf or NaN."),
    Index("outputs_by_op", "run_id", "op_id"),
)

# Columns are ordered so that alignment wastes nothing: a finite FULL_HEALTH row takes 88 bytes.
tensors = large_table(
    "tensors",
    "Each recorded tensor. The view tensor_health resolves its names and fills in its zeros.",
    required("output_id", INT4, "The op output that made it."),
    required("seq", INT4, "The record's position in its file, from 0."),
    optional("step", INT4, "Inferred; NULL where it cannot be."),
    required("wall_time", FLOAT8, "When the record was made, in Unix seconds."),
    optional("element_count", INT8, "The number of elements."),
    optional("zero_count", INT8, "Elements that are zero."),
    optional("negative_count", INT8, "Finite elements below zero."),
    optional(
        "execution_seq",
        INT4,
        "An eager tensor's execution. For a trace, the first call to return after it, if any.",
    ),
    optional("rank", INT2, "The number of dimensions."),
    optional("is_nonfinite", BOOL, "Whether it holds inf or NaN; NULL if that was not recorded."),
    optional("nan_count", INT8, "NaN elements. Stored only where is_nonfinite."),
    optional("pos_inf_count", INT8, "+inf elements. Stored only where is_nonfinite."),
    optional("neg_inf_count", INT8, "-inf elements. Stored only where is_nonfinite."),
    optional("shape", INT8_ARRAY, "SHAPE mode keeps six dimensions; those before them are -1."),
    optional("value_digest", BYTES, "In FULL_TENSOR mode, its row of tensor_values."),
    optional("event_step", INT8, "DebugEvent.step, which TensorFlow leaves unset."),
    # NULLs first, or a run's set-up ops would keep its steps from the end of the index.
    Index("tensors_by_step", "run_id", text("step NULLS FIRST")),
    Index("tensors_nonfinite", "run_id", "execution_seq", postgresql_where=text("is_nonfinite")),
    Index("tensors_in_tail", "run_id", postgresql_where=text("execution_seq IS NULL")),
)

tensor_values = large_table(
    "tensor_values",
    "FULL_TENSOR values. Equal values of a run are stored once.",
    required("value_digest", BYTES, "A hash of dtype, shape and content."),
    required("dtype", INT4, "TensorFlow's DataType, by number."),
    required("shape", INT8_ARRAY, "The dimensions."),
    required("byte_size", INT8, "The size of the content, whether or not it was kept."),
    optional("minimum", FLOAT8, "The least finite element."),
    optional("maximum", FLOAT8, "The greatest finite element."),
    optional("mean", FLOAT8, "The mean of the finite elements."),
    optional("norm", FLOAT8, "The Euclidean norm of the finite elements."),
    optional("content", BYTES, "Row-major and little-endian; NULL if it was too large to keep."),
    PrimaryKeyConstraint("run_id", "value_digest"),
)
