-- Memory as RunMetadata records it for each execution of a node.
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
