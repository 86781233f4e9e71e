CREATE TABLE file_sets (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    prefix TEXT NOT NULL,
    metadata_digest BYTEA NOT NULL,
    wall_time DOUBLE PRECISION,
    event_step BIGINT,
    tensorflow_version TEXT,
    file_version TEXT,
    tfdbg_run_id TEXT,
    trace_step_basis BIGINT[],
    eager_loop BIGINT[],
    CONSTRAINT file_sets_pkey PRIMARY KEY (run_id, set_id),
    CONSTRAINT file_sets_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX file_sets_by_prefix ON file_sets (prefix);
COMMENT ON TABLE file_sets IS 'The six files that one process wrote, with its DebugMetadata record.';
COMMENT ON COLUMN file_sets.run_id IS 'The run.';
COMMENT ON COLUMN file_sets.set_id IS 'Derived from the metadata record and the prefix.';
COMMENT ON COLUMN file_sets.prefix IS 'The files'' common name, with start time and host.';
COMMENT ON COLUMN file_sets.metadata_digest IS 'A hash of the metadata record, intact or not.';
COMMENT ON COLUMN file_sets.wall_time IS 'When dumping began, in Unix seconds.';
COMMENT ON COLUMN file_sets.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN file_sets.tensorflow_version IS 'As recorded.';
COMMENT ON COLUMN file_sets.file_version IS 'The version of the dump format.';
COMMENT ON COLUMN file_sets.tfdbg_run_id IS 'Shared by the sets of one run; absent before TensorFlow 2.3.';
COMMENT ON COLUMN file_sets.trace_step_basis IS 'Hashes of what the traces'' steps rest on.';
COMMENT ON COLUMN file_sets.eager_loop IS 'The loop from which the eager ops'' steps were inferred.';

CREATE TABLE source_texts (
    text_digest BYTEA NOT NULL,
    lines TEXT[] NOT NULL,
    CONSTRAINT source_texts_pkey PRIMARY KEY (text_digest)
);
COMMENT ON TABLE source_texts IS 'Source text, stored once however many runs embed it.';
COMMENT ON COLUMN source_texts.text_digest IS 'A hash of the text.';
COMMENT ON COLUMN source_texts.lines IS 'The text, split at line feeds. Line n is lines[n].';

CREATE TABLE source_files (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    event_step BIGINT,
    file_index INTEGER,
    path TEXT NOT NULL,
    host TEXT NOT NULL,
    text_digest BYTEA,
    owner TEXT,
    CONSTRAINT source_files_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT source_files_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE,
    CONSTRAINT source_files_text_digest_fkey FOREIGN KEY(text_digest) REFERENCES source_texts (text_digest)
);
CREATE INDEX source_files_by_text ON source_files (text_digest);
COMMENT ON TABLE source_files IS 'SourceFile records.';
COMMENT ON COLUMN source_files.run_id IS 'The run.';
COMMENT ON COLUMN source_files.set_id IS 'The file set.';
COMMENT ON COLUMN source_files.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN source_files.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN source_files.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN source_files.file_index IS 'What frames call this file; NULL if damage hid the count.';
COMMENT ON COLUMN source_files.path IS 'The path on the machine that ran the program.';
COMMENT ON COLUMN source_files.host IS 'That machine.';
COMMENT ON COLUMN source_files.text_digest IS 'NULL if TensorFlow could not read the file.';
COMMENT ON COLUMN source_files.owner IS 'user or library. Derived.';

CREATE TABLE stack_frames (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    event_step BIGINT,
    frame_id BIGINT NOT NULL,
    recorded_id TEXT NOT NULL,
    file_index INTEGER NOT NULL,
    line INTEGER,
    col INTEGER,
    function TEXT NOT NULL,
    code TEXT,
    CONSTRAINT stack_frames_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT stack_frames_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX stack_frames_by_id ON stack_frames (run_id, frame_id);
COMMENT ON TABLE stack_frames IS 'StackFrameWithId records.';
COMMENT ON COLUMN stack_frames.run_id IS 'The run.';
COMMENT ON COLUMN stack_frames.set_id IS 'The file set.';
COMMENT ON COLUMN stack_frames.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN stack_frames.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN stack_frames.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN stack_frames.frame_id IS 'Derived from recorded_id.';
COMMENT ON COLUMN stack_frames.recorded_id IS 'The id that TensorFlow gave the frame.';
COMMENT ON COLUMN stack_frames.file_index IS 'The source file, within the same file set.';
COMMENT ON COLUMN stack_frames.line IS 'From 1.';
COMMENT ON COLUMN stack_frames.col IS 'The column, which TensorFlow leaves unset.';
COMMENT ON COLUMN stack_frames.function IS 'The function''s name.';
COMMENT ON COLUMN stack_frames.code IS 'The line''s text, which TensorFlow leaves unset.';

CREATE TABLE stacks (
    run_id INTEGER NOT NULL,
    stack_id BIGINT NOT NULL,
    host TEXT NOT NULL,
    frame_ids BIGINT[] NOT NULL,
    file TEXT,
    line INTEGER,
    function TEXT,
    code TEXT,
    CONSTRAINT stacks_pkey PRIMARY KEY (run_id, stack_id),
    CONSTRAINT stacks_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE stacks IS 'Each distinct call stack, with the innermost frame that is the user''s own.';
COMMENT ON COLUMN stacks.run_id IS 'The run.';
COMMENT ON COLUMN stacks.stack_id IS 'Derived from the host and the frames.';
COMMENT ON COLUMN stacks.host IS 'The machine.';
COMMENT ON COLUMN stacks.frame_ids IS 'Outermost first.';
COMMENT ON COLUMN stacks.file IS 'The user''s file. Derived.';
COMMENT ON COLUMN stacks.line IS 'The user''s line, from 1. Derived.';
COMMENT ON COLUMN stacks.function IS 'The user''s function. Derived.';
COMMENT ON COLUMN stacks.code IS 'The text of the user''s line, stripped. Derived.';

CREATE TABLE debugged_graphs (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    event_step BIGINT,
    graph_id TEXT NOT NULL,
    name TEXT NOT NULL,
    outer_graph_id TEXT,
    instrumented_ops TEXT[] NOT NULL,
    original_graph_def BYTEA,
    instrumented_graph_def BYTEA,
    graph TEXT,
    CONSTRAINT debugged_graphs_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT debugged_graphs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE debugged_graphs IS 'DebuggedGraph records.';
COMMENT ON COLUMN debugged_graphs.run_id IS 'The run.';
COMMENT ON COLUMN debugged_graphs.set_id IS 'The file set.';
COMMENT ON COLUMN debugged_graphs.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN debugged_graphs.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN debugged_graphs.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN debugged_graphs.graph_id IS 'Random, and new in every process.';
COMMENT ON COLUMN debugged_graphs.name IS 'Not unique. Empty for the outermost graph.';
COMMENT ON COLUMN debugged_graphs.outer_graph_id IS 'The graph that this one was built in, not called from.';
COMMENT ON COLUMN debugged_graphs.instrumented_ops IS 'TensorFlow leaves this empty.';
COMMENT ON COLUMN debugged_graphs.original_graph_def IS 'A serialised GraphDef, if recorded.';
COMMENT ON COLUMN debugged_graphs.instrumented_graph_def IS 'The same, with the debugger''s ops.';
COMMENT ON COLUMN debugged_graphs.graph IS 'The name, numbered where it repeats: ops.graph. Derived.';

CREATE TABLE op_creations (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    event_step BIGINT,
    op_id BIGINT NOT NULL,
    op_type TEXT NOT NULL,
    graph_name TEXT NOT NULL,
    device_name TEXT,
    input_names TEXT[] NOT NULL,
    num_outputs INTEGER NOT NULL,
    output_tensor_ids INTEGER[] NOT NULL,
    stack_id BIGINT,
    CONSTRAINT op_creations_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT op_creations_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE op_creations IS 'GraphOpCreation records. The tables ops and op_inputs hold the graph that they make.';
COMMENT ON COLUMN op_creations.run_id IS 'The run.';
COMMENT ON COLUMN op_creations.set_id IS 'The file set.';
COMMENT ON COLUMN op_creations.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN op_creations.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN op_creations.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN op_creations.op_id IS 'The op.';
COMMENT ON COLUMN op_creations.op_type IS 'As recorded.';
COMMENT ON COLUMN op_creations.graph_name IS 'As recorded.';
COMMENT ON COLUMN op_creations.device_name IS 'The requested device, which TensorFlow leaves unset.';
COMMENT ON COLUMN op_creations.input_names IS 'Each as op:slot.';
COMMENT ON COLUMN op_creations.num_outputs IS 'How many outputs the op has.';
COMMENT ON COLUMN op_creations.output_tensor_ids IS 'Symbolic ids, unique within the process.';
COMMENT ON COLUMN op_creations.stack_id IS 'Where the op was created.';

CREATE TABLE debugged_devices (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    event_step BIGINT,
    device_number INTEGER NOT NULL,
    device_id BIGINT NOT NULL,
    CONSTRAINT debugged_devices_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT debugged_devices_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE debugged_devices IS 'DebuggedDevice records.';
COMMENT ON COLUMN debugged_devices.run_id IS 'The run.';
COMMENT ON COLUMN debugged_devices.set_id IS 'The file set.';
COMMENT ON COLUMN debugged_devices.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN debugged_devices.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN debugged_devices.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN debugged_devices.device_number IS 'What the executions of this file set call the device.';
COMMENT ON COLUMN debugged_devices.device_id IS 'The device.';

CREATE TABLE other_events (
    run_id INTEGER NOT NULL,
    file_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    wall_time DOUBLE PRECISION,
    event_step BIGINT,
    payload TEXT,
    graph_id TEXT,
    record BYTEA NOT NULL,
    CONSTRAINT other_events_pkey PRIMARY KEY (run_id, file_id, seq),
    CONSTRAINT other_events_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE other_events IS 'Intact records that fit no other table: a bare graph id, or a payload that is not understood.';
COMMENT ON COLUMN other_events.run_id IS 'The run.';
COMMENT ON COLUMN other_events.file_id IS 'The file.';
COMMENT ON COLUMN other_events.seq IS 'The record''s position in its file, from 0.';
COMMENT ON COLUMN other_events.wall_time IS 'When the record was made, in Unix seconds.';
COMMENT ON COLUMN other_events.event_step IS 'DebugEvent.step, which TensorFlow leaves unset.';
COMMENT ON COLUMN other_events.payload IS 'The name of the DebugEvent field that is set, if it is known.';
COMMENT ON COLUMN other_events.graph_id IS 'The bare graph id.';
COMMENT ON COLUMN other_events.record IS 'The record''s bytes.';
