-- What captures record below the op, and of memory.

ALTER TABLE timed_nodes ADD COLUMN hlo_op TEXT, ADD COLUMN file TEXT, ADD COLUMN line INTEGER;
COMMENT ON COLUMN timed_nodes.hlo_op IS 'The instruction of an XLA program that it ran.';
COMMENT ON COLUMN timed_nodes.file IS 'The user''s file that made that instruction, if recorded.';
COMMENT ON COLUMN timed_nodes.line IS 'The line in that file, from 1.';
COMMENT ON COLUMN node_stats.footprint_id IS 'Its sizes. A capture gives only what it allocated.';

CREATE TABLE allocator_steps (
    run_id INTEGER NOT NULL,
    profile_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    allocator TEXT NOT NULL,
    peak_bytes BIGINT NOT NULL,
    end_bytes BIGINT NOT NULL,
    allocated_bytes BIGINT NOT NULL,
    capacity_bytes BIGINT,
    is_highest BOOLEAN NOT NULL,
    CONSTRAINT allocator_steps_pkey PRIMARY KEY (run_id, profile_id, position),
    CONSTRAINT allocator_steps_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE allocator_steps IS 'Each allocator in each step of a capture.';
COMMENT ON COLUMN allocator_steps.run_id IS 'The run.';
COMMENT ON COLUMN allocator_steps.profile_id IS 'The profile.';
COMMENT ON COLUMN allocator_steps.position IS 'Its order in the profile.';
COMMENT ON COLUMN allocator_steps.allocator IS 'The allocator''s name, such as GPU_0_bfc.';
COMMENT ON COLUMN allocator_steps.peak_bytes IS 'The most that it held at once.';
COMMENT ON COLUMN allocator_steps.end_bytes IS 'What it held when the next step began, or the capture ended.';
COMMENT ON COLUMN allocator_steps.allocated_bytes IS 'All that was asked of it, freed again or not.';
COMMENT ON COLUMN allocator_steps.capacity_bytes IS 'The most that it could hold, if recorded.';
COMMENT ON COLUMN allocator_steps.is_highest IS 'The allocator reached its peak of the whole capture here.';

CREATE TABLE peak_holders (
    run_id INTEGER NOT NULL,
    profile_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    allocator TEXT NOT NULL,
    holder TEXT NOT NULL,
    op_name TEXT,
    bytes BIGINT NOT NULL,
    buffers INTEGER,
    CONSTRAINT peak_holders_pkey PRIMARY KEY (run_id, profile_id, position),
    CONSTRAINT peak_holders_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE peak_holders IS 'What each allocator held at its peak of a capture.';
COMMENT ON COLUMN peak_holders.run_id IS 'The run.';
COMMENT ON COLUMN peak_holders.profile_id IS 'The profile in which the peak fell.';
COMMENT ON COLUMN peak_holders.position IS 'Its order in the profile.';
COMMENT ON COLUMN peak_holders.allocator IS 'The allocator''s name.';
COMMENT ON COLUMN peak_holders.holder IS 'op; unnamed (no op was named); earlier (from before the capture, as weights are); or reserved (for programs).';
COMMENT ON COLUMN peak_holders.op_name IS 'The op that allocated it, if the holder is one.';
COMMENT ON COLUMN peak_holders.bytes IS 'What it held. An allocator''s rows add up to its peak.';
COMMENT ON COLUMN peak_holders.buffers IS 'In how many allocations; NULL for earlier and reserved.';
