-- Memory as RunMetadata records it for each execution of a node, and as captures do for each allocator.
-- 20_profiles.sql explains opaque_run_id.


CREATE OR REPLACE VIEW node_memory AS
SELECT
    s.run,
    s.profile,
    s.step,
    s.seq,
    s.device,
    s.graph,
    s.op_name,
    s.op_type,
    a.allocator,
    a.total_bytes,
    a.peak_bytes,
    s.readings[a.reading] AS live_bytes,
    nullif(s.readings[a.reading + 1], 0) AS allocator_bytes_in_use,
    s.run_id,
    s.profile_id
FROM _timing_rows AS s
JOIN footprint_allocators AS a ON (a.run_id, a.footprint_id) = (s.opaque_run_id, s.footprint_id);

COMMENT ON VIEW node_memory IS 'One row for each timing row and allocator that it used.';
CALL _inherit_comments('node_memory', 'node_timings', 'footprint_allocators');
COMMENT ON COLUMN node_memory.total_bytes IS 'All the bytes that the node allocated.';
COMMENT ON COLUMN node_memory.peak_bytes IS 'The most bytes that it held at once.';
COMMENT ON COLUMN node_memory.live_bytes IS 'The bytes that it still held at its end.';
COMMENT ON COLUMN node_memory.allocator_bytes_in_use IS 'Bytes in use in the whole allocator, if it keeps count. A reading: never add these up.';


CREATE OR REPLACE VIEW node_allocations AS
SELECT
    s.run,
    s.profile,
    s.step,
    s.seq,
    s.device,
    s.graph,
    s.op_name,
    s.op_type,
    a.allocator,
    s.readings[a.record_reading + entry.number - 1] AS at_us,
    entry.bytes,
    s.run_id,
    s.profile_id
FROM _timing_rows AS s
JOIN footprint_allocators AS a ON (a.run_id, a.footprint_id) = (s.opaque_run_id, s.footprint_id)
CROSS JOIN unnest(a.record_bytes) WITH ORDINALITY AS entry (bytes, number);

COMMENT ON VIEW node_allocations IS 'One row for each allocation or free of memory that a node asked for.';
CALL _inherit_comments('node_allocations', 'node_memory');
COMMENT ON COLUMN node_allocations.at_us IS 'When it happened, in Unix microseconds.';
COMMENT ON COLUMN node_allocations.bytes IS 'The size in bytes; negative for a free.';


CREATE OR REPLACE VIEW node_outputs AS
SELECT
    s.run,
    s.profile,
    s.step,
    s.seq,
    s.device,
    s.graph,
    s.op_name,
    s.op_type,
    t.slot AS output_slot,
    t.dtype,
    t.shape,
    t.allocator,
    t.requested_bytes,
    t.allocated_bytes,
    nullif(s.readings[t.reading], 0) AS allocation_id,
    s.readings[t.reading + 1] <> 0 AS has_single_reference,
    to_hex(nullif(s.readings[t.reading + 2], 0)) AS address,
    s.run_id,
    s.profile_id
FROM _timing_rows AS s
JOIN footprint_tensors AS t ON (t.run_id, t.footprint_id) = (s.opaque_run_id, s.footprint_id);

COMMENT ON VIEW node_outputs IS 'One row for each output of a timing row, and each tensor that it kept a reference to. Outputs can share a buffer, so their sum overstates allocation.';
CALL _inherit_comments('node_outputs', 'node_memory', 'footprint_tensors');
COMMENT ON COLUMN node_outputs.output_slot IS 'Which output; NULL for a referenced tensor.';
COMMENT ON COLUMN node_outputs.shape IS 'The sizes of its dimensions.';
COMMENT ON COLUMN node_outputs.allocated_bytes IS 'The bytes given, if recorded.';
COMMENT ON COLUMN node_outputs.allocation_id IS 'The allocator''s number for the buffer.';
COMMENT ON COLUMN node_outputs.has_single_reference IS 'Whether nothing else referred to the buffer.';
COMMENT ON COLUMN node_outputs.address IS 'The buffer''s address, in hexadecimal.';


CREATE OR REPLACE VIEW memory_by_step AS
SELECT
    r.name AS run,
    p.position AS profile,
    p.step,
    p.host,
    a.allocator,
    a.peak_bytes,
    a.end_bytes,
    CASE WHEN p.step IS NOT NULL THEN a.end_bytes - lag(a.end_bytes) OVER (
        PARTITION BY r.run_id, r.name, p.file_id, a.allocator, p.step IS NULL ORDER BY p.position
    ) END AS growth_bytes,
    a.allocated_bytes,
    a.capacity_bytes,
    a.is_highest,
    r.run_id,
    p.profile_id
FROM runs AS r
JOIN profiles AS p ON p.run_id = _opaque(r.run_id)
JOIN allocator_steps AS a ON (a.run_id, a.profile_id) = (p.run_id, p.profile_id);

COMMENT ON VIEW memory_by_step IS 'One row for each step of a capture and each allocator.';
CALL _inherit_comments('memory_by_step', 'allocator_steps', 'profile_summary');
COMMENT ON COLUMN memory_by_step.growth_bytes IS 'How much more it held at the end than after the step before; NULL for a capture''s first step.';


CREATE OR REPLACE VIEW memory_peaks AS
SELECT DISTINCT ON (run_id, run, host, allocator)
    run,
    host,
    allocator,
    peak_bytes,
    step,
    capacity_bytes,
    -- Levels wander as buffers are freed early or late, so growth must be the rule and not one jump.
    CASE
        WHEN count(growth_bytes) OVER own < 3 THEN NULL
        WHEN count(*) FILTER (WHERE growth_bytes > 0) OVER own < 3 + 3 * count(*) FILTER (WHERE growth_bytes < 0) OVER own THEN 0
        ELSE greatest(avg(growth_bytes) OVER own, 0)::bigint
    END AS growth_bytes,
    run_id,
    profile_id
FROM memory_by_step
WINDOW own AS (PARTITION BY run_id, run, host, allocator)
ORDER BY run_id, run, host, allocator, is_highest DESC, peak_bytes DESC, profile;

COMMENT ON VIEW memory_peaks IS 'One row for each host and allocator of a run with captures: its peak, and whether it keeps growing.';
CALL _inherit_comments('memory_peaks', 'memory_by_step');
COMMENT ON COLUMN memory_peaks.peak_bytes IS 'The most that it held at once while it was captured.';
COMMENT ON COLUMN memory_peaks.step IS 'The step in which it first reached that; NULL if outside the steps.';
COMMENT ON COLUMN memory_peaks.growth_bytes IS 'What it gained in a step on average, if it rose at least three times, and three more for each time that it fell; else 0. NULL with under four steps.';


CREATE OR REPLACE VIEW memory_at_peak AS
SELECT
    m.run,
    m.host,
    m.allocator,
    m.peak_bytes,
    h.holder,
    h.op_name,
    h.bytes,
    h.buffers,
    h.bytes::float8 / nullif(m.peak_bytes, 0) AS share,
    m.run_id
FROM memory_peaks AS m
JOIN peak_holders AS h USING (run_id, profile_id, allocator);

COMMENT ON VIEW memory_at_peak IS 'What each allocator of memory_peaks held at its peak: one row for each op, and for each other kind of holder.';
CALL _inherit_comments('memory_at_peak', 'memory_peaks', 'peak_holders');
COMMENT ON COLUMN memory_at_peak.share IS 'Its share of the peak, from 0 to 1.';
