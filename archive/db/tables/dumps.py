"""What a debugger dump says about the program: its source, stacks and graphs.

Ids are derived from content, so a reference can be written before its target has arrived.
"""

from typing import Any

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key


def event_columns() -> list[sa.Column[Any]]:
    """Makes the columns of the fields that every DebugEvent has."""
    return [
        sa.Column("wall_time", sa.Double, nullable=False, comment="When the record was made, in Unix seconds."),
        sa.Column("event_step", sa.BigInteger, comment="DebugEvent.step, which TensorFlow leaves unset."),
    ]


def record_columns() -> list[sa.Column[Any]]:
    """Makes the columns of a table that has a row for each record of a dump file."""
    return [
        run_id_key(),
        sa.Column("set_id", sa.BigInteger, primary_key=True, comment="The file set."),
        sa.Column("seq", sa.Integer, primary_key=True, comment="The record's position in its file, from 0."),
        *event_columns(),
    ]


file_sets = sa.Table(
    "file_sets",
    metadata,
    run_id_key(),
    sa.Column("set_id", sa.BigInteger, primary_key=True, comment="Derived from the metadata record and the prefix."),
    sa.Column("prefix", sa.Text, nullable=False, comment="The files' common name, with start time and host."),
    sa.Column("metadata_digest", sa.LargeBinary, nullable=False, comment="A hash of the metadata record, intact or not."),
    sa.Column("wall_time", sa.Double, comment="When dumping began, in Unix seconds."),
    sa.Column("event_step", sa.BigInteger, comment="DebugEvent.step, which TensorFlow leaves unset."),
    sa.Column("tensorflow_version", sa.Text, comment="As recorded."),
    sa.Column("file_version", sa.Text, comment="The version of the dump format."),
    sa.Column("tfdbg_run_id", sa.Text, comment="Shared by the sets of one run; absent before TensorFlow 2.3."),
    sa.Column("trace_step_basis", sa.ARRAY(sa.BigInteger), comment="Hashes of what the traces' steps rest on."),
    sa.Column("eager_loop", sa.ARRAY(sa.BigInteger), comment="The loop from which the eager ops' steps were inferred."),
    sa.Index("file_sets_by_prefix", "prefix"),
    comment="The six files that one process wrote, with its DebugMetadata record.",
    info={"retention": Retention.KEPT},
)

source_texts = sa.Table(
    "source_texts",
    metadata,
    sa.Column("text_digest", sa.LargeBinary, primary_key=True, comment="A hash of the text."),
    sa.Column("lines", sa.ARRAY(sa.Text), nullable=False, comment="The text, split at line feeds. Line n is lines[n]."),
    comment="Source text, stored once however many runs embed it.",
)

source_files = sa.Table(
    "source_files",
    metadata,
    *record_columns(),
    sa.Column("file_index", sa.Integer, comment="What frames call this file; NULL if damage hid the count."),
    sa.Column("path", sa.Text, nullable=False, comment="The path on the machine that ran the program."),
    sa.Column("host", sa.Text, nullable=False, comment="That machine."),
    sa.Column(
        "text_digest", sa.LargeBinary, sa.ForeignKey("source_texts.text_digest"), comment="NULL if TensorFlow could not read the file."
    ),
    sa.Column("owner", sa.Text, comment="user or library. Derived."),
    sa.Index("source_files_by_text", "text_digest"),
    comment="SourceFile records.",
    info={"retention": Retention.KEPT},
)

stack_frames = sa.Table(
    "stack_frames",
    metadata,
    *record_columns(),
    sa.Column("frame_id", sa.BigInteger, nullable=False, comment="Derived from recorded_id."),
    sa.Column("recorded_id", sa.Text, nullable=False, comment="The id that TensorFlow gave the frame."),
    sa.Column("file_index", sa.Integer, nullable=False, comment="The source file, within the same file set."),
    sa.Column("line", sa.Integer, comment="From 1."),
    sa.Column("col", sa.Integer, comment="The column, which TensorFlow leaves unset."),
    sa.Column("function", sa.Text, nullable=False, comment="The function's name."),
    sa.Column("code", sa.Text, comment="The line's text, which TensorFlow leaves unset."),
    sa.Index("stack_frames_by_id", "run_id", "frame_id"),
    comment="StackFrameWithId records.",
    info={"retention": Retention.KEPT},
)

stacks = sa.Table(
    "stacks",
    metadata,
    run_id_key(),
    sa.Column("stack_id", sa.BigInteger, primary_key=True, comment="Derived from the host and the frames."),
    sa.Column("host", sa.Text, nullable=False, comment="The machine."),
    sa.Column("frame_ids", sa.ARRAY(sa.BigInteger), nullable=False, comment="Outermost first."),
    sa.Column("file", sa.Text, comment="The user's file. Derived."),
    sa.Column("line", sa.Integer, comment="The user's line, from 1. Derived."),
    sa.Column("function", sa.Text, comment="The user's function. Derived."),
    sa.Column("code", sa.Text, comment="The text of the user's line, stripped. Derived."),
    comment="Each distinct call stack, with the innermost frame that is the user's own.",
    info={"retention": Retention.KEPT},
)

debugged_graphs = sa.Table(
    "debugged_graphs",
    metadata,
    *record_columns(),
    sa.Column("graph_id", sa.Text, nullable=False, comment="Random, and new in every process."),
    sa.Column("name", sa.Text, nullable=False, comment="Not unique. Empty for the outermost graph."),
    sa.Column("outer_graph_id", sa.Text, comment="The graph that this one was built in, not called from."),
    sa.Column("instrumented_ops", sa.ARRAY(sa.Text), nullable=False, comment="TensorFlow leaves this empty."),
    sa.Column("original_graph_def", sa.LargeBinary, comment="A serialised GraphDef, if recorded."),
    sa.Column("instrumented_graph_def", sa.LargeBinary, comment="The same, with the debugger's ops."),
    sa.Column("graph", sa.Text, comment="The name, numbered where it repeats: ops.graph. Derived."),
    sa.Column("function_id", sa.BigInteger, comment="Equal for the traces of one tf.function. Derived."),
    comment="DebuggedGraph records.",
    info={"retention": Retention.KEPT},
)

op_creations = sa.Table(
    "op_creations",
    metadata,
    *record_columns(),
    sa.Column("op_id", sa.BigInteger, nullable=False, comment="The op."),
    sa.Column("op_type", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("graph_name", sa.Text, nullable=False, comment="As recorded."),
    sa.Column("device_name", sa.Text, comment="The requested device, which TensorFlow leaves unset."),
    sa.Column("input_names", sa.ARRAY(sa.Text), nullable=False, comment="Each as op:slot."),
    sa.Column("num_outputs", sa.Integer, nullable=False, comment="How many outputs the op has."),
    sa.Column("output_tensor_ids", sa.ARRAY(sa.Integer), nullable=False, comment="Symbolic ids, unique within the process."),
    sa.Column("stack_id", sa.BigInteger, comment="Where the op was created."),
    comment="GraphOpCreation records. The tables ops and op_inputs hold the graph that they make.",
    info={"retention": Retention.KEPT},
)

debugged_devices = sa.Table(
    "debugged_devices",
    metadata,
    *record_columns(),
    sa.Column("device_number", sa.Integer, nullable=False, comment="What the executions of this file set call the device."),
    sa.Column("device_id", sa.BigInteger, nullable=False, comment="The device."),
    comment="DebuggedDevice records.",
    info={"retention": Retention.KEPT},
)

other_events = sa.Table(
    "other_events",
    metadata,
    run_id_key(),
    sa.Column("file_id", sa.BigInteger, primary_key=True, comment="The file."),
    sa.Column("seq", sa.Integer, primary_key=True, comment="The record's position in its file, from 0."),
    sa.Column("wall_time", sa.Double, comment="When the record was made, in Unix seconds."),
    sa.Column("event_step", sa.BigInteger, comment="DebugEvent.step, which TensorFlow leaves unset."),
    sa.Column("payload", sa.Text, comment="The name of the DebugEvent field that is set, if it is known."),
    sa.Column("graph_id", sa.Text, comment="The bare graph id."),
    sa.Column("record", sa.LargeBinary, nullable=False, comment="The record's bytes."),
    comment="Intact records that fit no other table: a bare graph id, or a payload that is not understood.",
    info={"retention": Retention.KEPT},
)
