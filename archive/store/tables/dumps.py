"""What a debugger dump says about the program: its source, stacks and graphs.

Ids are derived from content, so a reference can be written before its target has arrived.
"""

from archive.store.tables.base import (
    BYTES,
    FLOAT8,
    INT4,
    INT4_ARRAY,
    INT8,
    INT8_ARRAY,
    TEXT,
    TEXT_ARRAY,
    Column,
    ForeignKey,
    Index,
    key,
    optional,
    required,
    run_table,
    table,
)


def event_columns() -> list[Column]:
    return [
        required("wall_time", FLOAT8, "When the record was made, in Unix seconds."),
        optional("event_step", INT8, "DebugEvent.step, which TensorFlow leaves unset."),
    ]


def record_columns() -> list[Column]:
    return [
        key("set_id", INT8, "The file set."),
        key("seq", INT4, "The record's position in its file, from 0."),
        *event_columns(),
    ]


file_sets = run_table(
    "file_sets",
    "The six files that one process wrote, with its DebugMetadata record.",
    key("set_id", INT8, "Derived from the metadata record and the prefix."),
    required("prefix", TEXT, "The files' common name, with start time and host."),
    required("metadata_digest", BYTES, "A hash of the metadata record, intact or not."),
    optional("wall_time", FLOAT8, "When dumping began, in Unix seconds."),
    optional("event_step", INT8, "DebugEvent.step, which TensorFlow leaves unset."),
    optional("tensorflow_version", TEXT, "As recorded."),
    optional("file_version", TEXT, "The version of the dump format."),
    optional("tfdbg_run_id", TEXT, "Shared by the sets of one run; absent before TensorFlow 2.3."),
    optional("trace_step_basis", INT8_ARRAY, "Hashes of what the traces' steps rest on."),
    optional("eager_loop", INT8_ARRAY, "The loop from which the eager ops' steps were inferred."),
    Index("file_sets_by_prefix", "prefix"),
)

source_texts = table(
    "source_texts",
    "Source text, stored once however many runs embed it.",
    key("text_digest", BYTES, "A hash of the text."),
    required("lines", TEXT_ARRAY, "The text, split at line feeds. Line n is lines[n]."),
)

source_files = run_table(
    "source_files",
    "SourceFile records.",
    *record_columns(),
    optional("file_index", INT4, "What frames call this file; NULL if damage hid the count."),
    required("path", TEXT, "The path on the machine that ran the program."),
    required("host", TEXT, "That machine."),
    optional(
        "text_digest",
        BYTES,
        "NULL if TensorFlow could not read the file.",
        ForeignKey("source_texts.text_digest"),
    ),
    optional("owner", TEXT, "user or library. Derived."),
    Index("source_files_by_text", "text_digest"),
)

stack_frames = run_table(
    "stack_frames",
    "StackFrameWithId records.",
    *record_columns(),
    required("frame_id", INT8, "Derived from recorded_id."),
    required("recorded_id", TEXT, "The id that TensorFlow gave the frame."),
    required("file_index", INT4, "The source file, within the same file set."),
    optional("line", INT4, "From 1."),
    optional("col", INT4, "The column, which TensorFlow leaves unset."),
    required("function", TEXT, "The function's name."),
    optional("code", TEXT, "The line's text, which TensorFlow leaves unset."),
    Index("stack_frames_by_id", "run_id", "frame_id"),
)

stacks = run_table(
    "stacks",
    "Each distinct call stack, with the innermost frame that is the user's own.",
    key("stack_id", INT8, "Derived from the host and the frames."),
    required("host", TEXT, "The machine."),
    required("frame_ids", INT8_ARRAY, "Outermost first."),
    optional("file", TEXT, "The user's file. Derived."),
    optional("line", INT4, "The user's line, from 1. Derived."),
    optional("function", TEXT, "The user's function. Derived."),
    optional("code", TEXT, "The text of the user's line, stripped. Derived."),
)

debugged_graphs = run_table(
    "debugged_graphs",
    "DebuggedGraph records.",
    *record_columns(),
    required("graph_id", TEXT, "Random, and new in every process."),
    required("name", TEXT, "Not unique. Empty for the outermost graph."),
    optional("outer_graph_id", TEXT, "The graph that this one was built in, not called from."),
    required("instrumented_ops", TEXT_ARRAY, "TensorFlow leaves this empty."),
    optional("original_graph_def", BYTES, "A serialised GraphDef, if recorded."),
    optional("instrumented_graph_def", BYTES, "The same, with the debugger's ops."),
    optional("graph", TEXT, "The name, numbered where it repeats: ops.graph. Derived."),
    optional("function_id", INT8, "Equal for the traces of one tf.function. Derived."),
)

op_creations = run_table(
    "op_creations",
    "GraphOpCreation records. The tables ops and op_inputs hold the graph that they make.",
    *record_columns(),
    required("op_id", INT8, "The op."),
    required("op_type", TEXT, "As recorded."),
    required("graph_name", TEXT, "As recorded."),
    optional("device_name", TEXT, "The requested device, which TensorFlow leaves unset."),
    required("input_names", TEXT_ARRAY, "Each as op:slot."),
    required("num_outputs", INT4, "How many outputs the op has."),
    required("output_tensor_ids", INT4_ARRAY, "Symbolic ids, unique within the process."),
    optional("stack_id", INT8, "Where the op was created."),
)

debugged_devices = run_table(
    "debugged_devices",
    "DebuggedDevice records.",
    *record_columns(),
    required("device_number", INT4, "What the executions of this file set call the device."),
    required("device_id", INT8, "The device."),
)

other_events = run_table(
    "other_events",
    "Intact records that fit no other table: a bare graph id, or a payload that is not understood.",
    key("file_id", INT8, "The file."),
    key("seq", INT4, "The record's position in its file, from 0."),
    optional("wall_time", FLOAT8, "When the record was made, in Unix seconds."),
    optional("event_step", INT8, "DebugEvent.step, which TensorFlow leaves unset."),
    optional("payload", TEXT, "The name of the DebugEvent field that is set, if it is known."),
    optional("graph_id", TEXT, "The bare graph id."),
    required("record", BYTES, "The record's bytes."),
)
