CREATE TABLE profiles (
    run_id INTEGER NOT NULL,
    profile_id BIGINT NOT NULL,
    file_id BIGINT NOT NULL,
    file_name TEXT NOT NULL,
    seq INTEGER NOT NULL,
    carrier TEXT NOT NULL,
    is_capture BOOLEAN NOT NULL,
    tag TEXT,
    recorded_step BIGINT,
    wall_time DOUBLE PRECISION,
    host TEXT,
    session_name TEXT,
    session_version BIGINT,
    node_stats INTEGER NOT NULL,
    op_set_id BIGINT,
    footprint_set_id BIGINT,
    start_ns BIGINT,
    span_us DOUBLE PRECISION,
    host_us DOUBLE PRECISION,
    kernel_us DOUBLE PRECISION,
    copy_us DOUBLE PRECISION,
    allocated_bytes BIGINT,
    peak_bytes BIGINT,
    step BIGINT,
    position INTEGER,
    CONSTRAINT profiles_pkey PRIMARY KEY (run_id, profile_id),
    CONSTRAINT profiles_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE profiles IS 'Each RunMetadata message, and each step of each host of a profiler capture.';
COMMENT ON COLUMN profiles.run_id IS 'The run.';
COMMENT ON COLUMN profiles.profile_id IS 'Derived from content.';
COMMENT ON COLUMN profiles.file_id IS 'The file that held it.';
COMMENT ON COLUMN profiles.file_name IS 'That file''s name.';
COMMENT ON COLUMN profiles.seq IS 'The record''s position in the file, or the step''s in the capture.';
COMMENT ON COLUMN profiles.carrier IS 'How the file held it.';
COMMENT ON COLUMN profiles.is_capture IS 'It comes from the profiler and not from RunMetadata.';
COMMENT ON COLUMN profiles.tag IS 'The event''s tag; in a capture, the step marker''s or function''s name.';
COMMENT ON COLUMN profiles.recorded_step IS 'Event.step, or the step in a capture.';
COMMENT ON COLUMN profiles.wall_time IS 'When the event was written, in Unix seconds.';
COMMENT ON COLUMN profiles.host IS 'The machine. Only captures record it.';
COMMENT ON COLUMN profiles.session_name IS 'From the session metadata.';
COMMENT ON COLUMN profiles.session_version IS 'From the session metadata.';
COMMENT ON COLUMN profiles.node_stats IS 'How many timing rows it has, repeated ones included.';
COMMENT ON COLUMN profiles.op_set_id IS 'Equal for profiles that timed the same ops.';
COMMENT ON COLUMN profiles.footprint_set_id IS 'Equal for profiles whose nodes had the same footprints.';
COMMENT ON COLUMN profiles.start_ns IS 'When the step began, in Unix nanoseconds.';
COMMENT ON COLUMN profiles.span_us IS 'The step time: from its first start to its last end.';
COMMENT ON COLUMN profiles.host_us IS 'The sum of the ops'' time on the host.';
COMMENT ON COLUMN profiles.kernel_us IS 'The sum of GPU kernel time.';
COMMENT ON COLUMN profiles.copy_us IS 'The sum of GPU copy time.';
COMMENT ON COLUMN profiles.allocated_bytes IS 'The sum of what the ops allocated.';
COMMENT ON COLUMN profiles.peak_bytes IS 'The most that any one allocator held at once.';
COMMENT ON COLUMN profiles.step IS 'NULL for what a capture recorded outside its steps. Derived.';
COMMENT ON COLUMN profiles.position IS 'Its order in the run, by time, from 0. Derived.';

CREATE TABLE profile_threads (
    run_id INTEGER NOT NULL,
    profile_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    lane TEXT NOT NULL,
    thread_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    CONSTRAINT profile_threads_pkey PRIMARY KEY (run_id, profile_id, position),
    CONSTRAINT profile_threads_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE profile_threads IS 'The names of threads.';
COMMENT ON COLUMN profile_threads.run_id IS 'The run.';
COMMENT ON COLUMN profile_threads.profile_id IS 'The profile.';
COMMENT ON COLUMN profile_threads.position IS 'Its order in the profile.';
COMMENT ON COLUMN profile_threads.lane IS 'The device string or plane, as recorded.';
COMMENT ON COLUMN profile_threads.thread_id IS 'The thread.';
COMMENT ON COLUMN profile_threads.name IS 'Its name.';

CREATE TABLE timed_nodes (
    run_id INTEGER NOT NULL,
    node_id BIGINT NOT NULL,
    op_id BIGINT,
    device_id BIGINT NOT NULL,
    lane TEXT NOT NULL,
    kind TEXT NOT NULL,
    is_runtime BOOLEAN NOT NULL,
    node_name TEXT NOT NULL,
    label TEXT,
    CONSTRAINT timed_nodes_pkey PRIMARY KEY (run_id, node_id),
    CONSTRAINT timed_nodes_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
CREATE INDEX timed_nodes_by_op ON timed_nodes (run_id, op_id);
COMMENT ON TABLE timed_nodes IS 'What a timing row timed, and where. An op can have several.';
COMMENT ON COLUMN timed_nodes.run_id IS 'The run.';
COMMENT ON COLUMN timed_nodes.node_id IS 'Derived from content.';
COMMENT ON COLUMN timed_nodes.op_id IS 'NULL for rows that do not count towards an op''s time.';
COMMENT ON COLUMN timed_nodes.device_id IS 'The device, under its canonical name.';
COMMENT ON COLUMN timed_nodes.lane IS 'The device string or plane, as recorded.';
COMMENT ON COLUMN timed_nodes.kind IS 'host, kernel or copy, which count; repeat or other, which do not.';
COMMENT ON COLUMN timed_nodes.is_runtime IS 'The runtime made the node; the program did not.';
COMMENT ON COLUMN timed_nodes.node_name IS 'As recorded.';
COMMENT ON COLUMN timed_nodes.label IS 'The timeline label after its sizes, or a description of the kernel.';

CREATE TABLE footprints (
    run_id INTEGER NOT NULL,
    footprint_id BIGINT NOT NULL,
    label_prefix TEXT,
    allocated_bytes BIGINT,
    peak_bytes BIGINT,
    temp_bytes BIGINT,
    persistent_bytes BIGINT,
    device_temp_bytes BIGINT,
    device_persistent_bytes BIGINT,
    persistent_allocation_ids BIGINT[],
    device_persistent_allocation_ids BIGINT[],
    CONSTRAINT footprints_pkey PRIMARY KEY (run_id, footprint_id),
    CONSTRAINT footprints_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE footprints IS 'The sizes in a timing row. Nodes and steps that have the same sizes share one.';
COMMENT ON COLUMN footprints.run_id IS 'The run.';
COMMENT ON COLUMN footprints.footprint_id IS 'Derived from content.';
COMMENT ON COLUMN footprints.label_prefix IS 'The sizes with which the timeline label starts.';
COMMENT ON COLUMN footprints.allocated_bytes IS 'The sum over its allocators.';
COMMENT ON COLUMN footprints.peak_bytes IS 'The most that it held in any one allocator.';
COMMENT ON COLUMN footprints.temp_bytes IS 'From the memory stats.';
COMMENT ON COLUMN footprints.persistent_bytes IS 'From the memory stats.';
COMMENT ON COLUMN footprints.device_temp_bytes IS 'From the memory stats of old versions.';
COMMENT ON COLUMN footprints.device_persistent_bytes IS 'From the memory stats of old versions.';
COMMENT ON COLUMN footprints.persistent_allocation_ids IS 'From the memory stats.';
COMMENT ON COLUMN footprints.device_persistent_allocation_ids IS 'From those of old versions.';

CREATE TABLE footprint_allocators (
    run_id INTEGER NOT NULL,
    footprint_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    allocator TEXT NOT NULL,
    total_bytes BIGINT NOT NULL,
    peak_bytes BIGINT NOT NULL,
    record_bytes BIGINT[] NOT NULL,
    reading INTEGER NOT NULL,
    record_reading INTEGER NOT NULL,
    CONSTRAINT footprint_allocators_pkey PRIMARY KEY (run_id, footprint_id, position),
    CONSTRAINT footprint_allocators_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE footprint_allocators IS 'What a node took from each allocator.';
COMMENT ON COLUMN footprint_allocators.run_id IS 'The run.';
COMMENT ON COLUMN footprint_allocators.footprint_id IS 'The footprint.';
COMMENT ON COLUMN footprint_allocators.position IS 'Its order in the footprint.';
COMMENT ON COLUMN footprint_allocators.allocator IS 'The allocator''s name.';
COMMENT ON COLUMN footprint_allocators.total_bytes IS 'All that the node allocated.';
COMMENT ON COLUMN footprint_allocators.peak_bytes IS 'The most that it held at once.';
COMMENT ON COLUMN footprint_allocators.record_bytes IS 'Its allocations and, negative, its frees.';
COMMENT ON COLUMN footprint_allocators.reading IS 'Where node_stats.readings has live bytes, then bytes in use.';
COMMENT ON COLUMN footprint_allocators.record_reading IS 'Where it has the records'' times, in Unix microseconds.';

CREATE TABLE footprint_tensors (
    run_id INTEGER NOT NULL,
    footprint_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    slot INTEGER,
    dtype TEXT,
    shape BIGINT[],
    allocator TEXT,
    requested_bytes BIGINT,
    allocated_bytes BIGINT,
    reading INTEGER,
    CONSTRAINT footprint_tensors_pkey PRIMARY KEY (run_id, footprint_id, position),
    CONSTRAINT footprint_tensors_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE footprint_tensors IS 'A node''s outputs, and the tensors that it kept a reference to.';
COMMENT ON COLUMN footprint_tensors.run_id IS 'The run.';
COMMENT ON COLUMN footprint_tensors.footprint_id IS 'The footprint.';
COMMENT ON COLUMN footprint_tensors.position IS 'Its order in the footprint.';
COMMENT ON COLUMN footprint_tensors.slot IS 'Which output; NULL for a referenced tensor.';
COMMENT ON COLUMN footprint_tensors.dtype IS 'The element type.';
COMMENT ON COLUMN footprint_tensors.shape IS 'NULL if unknown.';
COMMENT ON COLUMN footprint_tensors.allocator IS 'The allocator''s name.';
COMMENT ON COLUMN footprint_tensors.requested_bytes IS 'The size asked for.';
COMMENT ON COLUMN footprint_tensors.allocated_bytes IS 'The size given.';
COMMENT ON COLUMN footprint_tensors.reading IS 'Where node_stats.readings has the allocation id, single reference flag and address.';

CREATE TABLE node_stats (
    run_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    profile_id BIGINT NOT NULL,
    node_id BIGINT NOT NULL,
    footprint_id BIGINT,
    start_ns BIGINT,
    duration_ns BIGINT,
    nested_ns BIGINT,
    compute_start_ns BIGINT,
    compute_end_ns BIGINT,
    scheduled_ns BIGINT,
    thread_id BIGINT NOT NULL,
    readings BIGINT[]
) PARTITION BY RANGE (run_id);
CREATE INDEX node_stats_by_profile ON node_stats (run_id, profile_id);
COMMENT ON TABLE node_stats IS 'Each timing row. A time that does not fit a bigint of nanoseconds is NULL.';
COMMENT ON COLUMN node_stats.run_id IS 'The run.';
COMMENT ON COLUMN node_stats.position IS 'Its order in the profile.';
COMMENT ON COLUMN node_stats.profile_id IS 'The profile.';
COMMENT ON COLUMN node_stats.node_id IS 'What ran, and where.';
COMMENT ON COLUMN node_stats.footprint_id IS 'Its sizes. A capture has none.';
COMMENT ON COLUMN node_stats.start_ns IS 'Unix nanoseconds, unless the lane has a clock of its own.';
COMMENT ON COLUMN node_stats.duration_ns IS 'As recorded, even if negative.';
COMMENT ON COLUMN node_stats.nested_ns IS 'In a capture, the part of that spent in ops that it encloses.';
COMMENT ON COLUMN node_stats.compute_start_ns IS 'When its computation began, counted from start_ns.';
COMMENT ON COLUMN node_stats.compute_end_ns IS 'When its computation ended, counted from start_ns.';
COMMENT ON COLUMN node_stats.scheduled_ns IS 'When it became ready or was launched, in Unix nanoseconds.';
COMMENT ON COLUMN node_stats.thread_id IS 'The thread or stream.';
COMMENT ON COLUMN node_stats.readings IS 'Memory figures that change; see the footprint''s children.';

CREATE TABLE profiled_outputs (
    run_id INTEGER NOT NULL,
    op_id BIGINT NOT NULL,
    device_id BIGINT NOT NULL,
    slot INTEGER NOT NULL,
    dtype TEXT,
    shape BIGINT[],
    CONSTRAINT profiled_outputs_pkey PRIMARY KEY (run_id, op_id, device_id, slot),
    CONSTRAINT profiled_outputs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE profiled_outputs IS 'The outputs of each profiled op, over all of the run''s profiles. Derived.';
COMMENT ON COLUMN profiled_outputs.run_id IS 'The run.';
COMMENT ON COLUMN profiled_outputs.op_id IS 'The op.';
COMMENT ON COLUMN profiled_outputs.device_id IS 'Where it ran.';
COMMENT ON COLUMN profiled_outputs.slot IS 'Which output.';
COMMENT ON COLUMN profiled_outputs.dtype IS 'The element type; NULL if it varied.';
COMMENT ON COLUMN profiled_outputs.shape IS '-1 for a size that varied; NULL if the rank did.';
