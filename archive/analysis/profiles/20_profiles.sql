-- Time and memory by profile, by op and by timing row.

-- Joins go through _opaque to keep a filter on run_id from reaching every table as a constant. The
-- statistics do not know a new run, so the planner would expect one row from each table and join
-- them in nested loops: minutes instead of a second. Partitions are still pruned, at run time.
-- Citus needs that very constant to pick the shard, so in a distributed archive it gets through.
DO $$
BEGIN
    EXECUTE 'CREATE OR REPLACE FUNCTION _opaque(run_id integer) RETURNS integer'
        ' LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN run_id'
        || CASE WHEN _is_distributed() THEN '' ELSE ' + 0' END;
END
$$;

-- A negative duration comes from a clock that was set back, and measures nothing.
CREATE OR REPLACE FUNCTION _own_ns(duration_ns bigint, nested_ns bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN duration_ns >= 0 THEN duration_ns - coalesce(nested_ns, 0) END;

CREATE OR REPLACE FUNCTION _bigint_or_null(total numeric) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(total) < 9e18 THEN total::bigint END;

-- A distribution strategy repeats each op under replica_1/, replica_2/ and so on.
CREATE OR REPLACE FUNCTION _without_replica(op_name text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN strpos(op_name, 'replica_') = 0 THEN op_name ELSE regexp_replace(op_name, '(^|/)replica_\d+/', '\1') END;

-- An op's name without its last part. JAX wraps the user's scopes in its transformations, and adds
-- its own loops and calls: jit(step)/transpose(jvp(wide))/jit(relu)/max is in the scope wide.
CREATE OR REPLACE FUNCTION _op_scope(op_name text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN nullif(array_to_string(array_remove(trim_array(string_to_array(
    CASE
        WHEN strpos(op_name, '(') = 0 THEN _without_replica(op_name)
        ELSE regexp_replace(
            regexp_replace(op_name, '\m(p?jit|pmap|xla_computation)\([^()]*\)|\w*\(|\)', '', 'g'),
            '/(while/(body|cond)|cond/branch_\d+_fun|shard_map|closed_call|checkpoint|rematted_computation)(?=/)', '', 'g'
        )
    END || ' ', '/'
), 1), ''), '/'), '');


CREATE OR REPLACE VIEW profile_summary AS
SELECT
    r.name AS run,
    p.position AS profile,
    p.step,
    p.tag,
    p.host,
    coalesce(_moment(p.start_ns / 1e9), _moment(p.wall_time)) AS started_at,
    p.span_us AS step_us,
    p.host_us,
    p.kernel_us,
    p.copy_us,
    p.allocated_bytes,
    p.peak_bytes,
    p.node_stats,
    p.op_set_id,
    p.is_capture,
    p.file_name AS file,
    p.session_name,
    p.session_version,
    r.run_id,
    p.profile_id,
    p.role,
    p.phase,
    p.period_us,
    p.input_us,
    p.compute_us,
    p.transfer_us,
    p.between_us,
    p.traces,
    p.tracing_us,
    p.eager_ops,
    p.eager_us,
    p.input_stage,
    p.input_stage_us
FROM runs AS r
JOIN profiles AS p USING (run_id);

COMMENT ON VIEW profile_summary IS 'One row for each RunMetadata message, and for each step of each host of a profiler capture.';
CALL _inherit_comments('profile_summary', 'profiles');
COMMENT ON COLUMN profile_summary.run IS 'The run''s name.';
COMMENT ON COLUMN profile_summary.profile IS 'The profile''s number in the run, in order of time, from 0.';
COMMENT ON COLUMN profile_summary.step IS 'The step. Several profiles can share one. NULL for what a capture recorded outside its steps.';
COMMENT ON COLUMN profile_summary.started_at IS 'When the step began, or else when its event was written.';
COMMENT ON COLUMN profile_summary.step_us IS 'The step time in microseconds, from first start to last end. Ops overlap, so it is not their sum.';
COMMENT ON COLUMN profile_summary.host_us IS 'The sum of the ops'' time on the host, in microseconds.';
COMMENT ON COLUMN profile_summary.kernel_us IS 'The sum of GPU kernel time, in microseconds; NULL if no GPU was traced.';
COMMENT ON COLUMN profile_summary.copy_us IS 'The sum of GPU copy time, in microseconds; NULL if no GPU was traced.';
COMMENT ON COLUMN profile_summary.allocated_bytes IS 'The sum of what the ops allocated, freed again or not; NULL if memory was not traced.';
COMMENT ON COLUMN profile_summary.op_set_id IS 'Equal for profiles that timed the same ops; tells training steps from evaluation steps.';
COMMENT ON COLUMN profile_summary.file IS 'The name of the file that held it.';
COMMENT ON COLUMN profile_summary.run_id IS 'The run''s id.';
COMMENT ON COLUMN profile_summary.profile_id IS 'The profile''s id within the run.';
COMMENT ON COLUMN profile_summary.role IS 'typical if the run''s figures rest on it; warm_up; or other, for another kind of step, such as evaluation. NULL without a step or timings, and in a run that release 0.1 pruned.';


-- Devices and ops always match. But inner joins make the planner expect next to no nodes, and then it
-- may read a whole profile for each of them.
CREATE OR REPLACE VIEW op_timings AS
SELECT
    r.name AS run,
    p.position AS profile,
    p.step,
    d.name AS device,
    o.op_name,
    o.op_type,
    sum(_own_ns(s.duration_ns, s.nested_ns)::float8) FILTER (WHERE n.kind = 'host') / 1000 AS host_us,
    sum(_own_ns(s.duration_ns, s.nested_ns)::float8) FILTER (WHERE n.kind = 'kernel') / 1000 AS kernel_us,
    sum(_own_ns(s.duration_ns, s.nested_ns)::float8) FILTER (WHERE n.kind = 'copy') / 1000 AS copy_us,
    CASE WHEN p.allocated_bytes IS NOT NULL THEN _bigint_or_null(sum(f.allocated_bytes) FILTER (WHERE n.kind = 'host')) END AS allocated_bytes,
    o.graph,
    CASE WHEN p.allocated_bytes IS NOT NULL THEN max(f.peak_bytes) END AS peak_bytes,
    coalesce(nullif(count(*) FILTER (WHERE n.kind = 'host'), 0), count(*)) AS executions,
    bool_or(n.is_runtime) AS is_runtime,
    p.host,
    r.run_id,
    p.profile_id,
    n.op_id,
    n.device_id,
    p.role,
    _op_scope(o.op_name) AS scope
FROM profiles AS p
JOIN node_stats AS s USING (run_id, profile_id)
JOIN timed_nodes AS n USING (run_id, node_id)
LEFT JOIN devices AS d USING (run_id, device_id)
LEFT JOIN ops AS o USING (run_id, op_id)
LEFT JOIN footprints AS f USING (run_id, footprint_id)
JOIN runs AS r ON _opaque(r.run_id) = p.run_id
WHERE n.op_id IS NOT NULL
GROUP BY
    n.op_id, p.profile_id, n.device_id, -- These tell groups apart, the first with the fewest ties.
    s.run_id, -- Lets Citus group on the run's shard.
    r.run_id, r.name, p.position, p.step, p.host, p.allocated_bytes, p.role,
    d.name, o.graph, o.op_name, o.op_type;

COMMENT ON VIEW op_timings IS 'One row for each profile, device and op. Each kernel and copy is counted once, apart from host time.';
CALL _inherit_comments('op_timings', 'profile_summary');
COMMENT ON COLUMN op_timings.device IS 'The device, under its canonical name.';
COMMENT ON COLUMN op_timings.op_name IS 'The op''s name after optimisation. An eager op''s name is its type.';
COMMENT ON COLUMN op_timings.op_type IS 'The op''s type, if known.';
COMMENT ON COLUMN op_timings.host_us IS 'Microseconds on the host, over all its executions. For a GPU op, the time to launch it.';
COMMENT ON COLUMN op_timings.kernel_us IS 'Microseconds in GPU kernels or on a TPU; NULL if it had none.';
COMMENT ON COLUMN op_timings.copy_us IS 'Microseconds in GPU copies; NULL if it had none.';
COMMENT ON COLUMN op_timings.allocated_bytes IS 'Bytes allocated over all its executions; NULL if memory was not traced.';
COMMENT ON COLUMN op_timings.graph IS 'Tells apart ops of one name.';
COMMENT ON COLUMN op_timings.peak_bytes IS 'The most bytes that one execution held in one allocator.';
COMMENT ON COLUMN op_timings.executions IS 'How often it ran on the host; without host rows, how many kernels and copies it had.';
COMMENT ON COLUMN op_timings.is_runtime IS 'Whether the runtime made the op, as it does _SOURCE, arguments and transfers.';
COMMENT ON COLUMN op_timings.op_id IS 'The op''s id within the run.';
COMMENT ON COLUMN op_timings.device_id IS 'The device''s id.';
COMMENT ON COLUMN op_timings.scope IS 'The op''s name without its last part, its replica or JAX''s transformations; NULL if nothing is left.';


CREATE OR REPLACE VIEW kernel_timings AS
SELECT
    r.name AS run,
    p.position AS profile,
    p.step,
    d.name AS device,
    o.op_name,
    o.op_type,
    n.node_name AS kernel,
    sum(_own_ns(s.duration_ns, s.nested_ns)::float8) FILTER (WHERE n.kind = 'host') / 1000 AS host_us,
    sum(_own_ns(s.duration_ns, s.nested_ns)::float8) FILTER (WHERE n.kind = 'kernel') / 1000 AS kernel_us,
    sum(_own_ns(s.duration_ns, s.nested_ns)::float8) FILTER (WHERE n.kind = 'copy') / 1000 AS copy_us,
    count(*) AS executions,
    n.hlo_op,
    n.file,
    n.line,
    o.graph,
    p.host,
    p.role,
    r.run_id,
    p.profile_id,
    n.op_id,
    n.device_id
FROM profiles AS p
JOIN node_stats AS s USING (run_id, profile_id)
JOIN timed_nodes AS n USING (run_id, node_id)
LEFT JOIN devices AS d USING (run_id, device_id)
LEFT JOIN ops AS o USING (run_id, op_id)
JOIN runs AS r ON _opaque(r.run_id) = p.run_id
WHERE n.op_id IS NOT NULL AND (n.kind <> 'host' OR n.hlo_op IS NOT NULL)
GROUP BY
    n.op_id, p.profile_id, n.device_id, n.node_name, n.hlo_op, n.file, n.line, s.run_id,
    r.run_id, r.name, p.position, p.step, p.host, p.role, d.name, o.graph, o.op_name, o.op_type;

COMMENT ON VIEW kernel_timings IS 'The level below op_timings: one row for each profile, device, op and kernel. Copies and XLA''s instructions on a CPU or TPU count as kernels.';
CALL _inherit_comments('kernel_timings', 'op_timings', 'timed_nodes');
COMMENT ON COLUMN kernel_timings.kernel IS 'The name of the kernel, copy or instruction, in full.';
COMMENT ON COLUMN kernel_timings.host_us IS 'Microseconds on the host, for an XLA instruction on a CPU.';
COMMENT ON COLUMN kernel_timings.executions IS 'How often it ran.';


-- Filter by run_id, and join further tables by opaque_run_id, which a filter does not reach.
CREATE OR REPLACE VIEW _timing_rows AS
SELECT
    r.run_id, p.run_id AS opaque_run_id, r.name AS run,
    p.profile_id, p.position AS profile, p.step,
    d.name AS device, o.graph, o.op_name, o.op_type,
    n.kind, n.lane, n.node_name, n.label, n.is_runtime, s.footprint_id,
    s.position AS seq, s.start_ns, s.duration_ns, s.nested_ns, s.compute_start_ns, s.compute_end_ns,
    s.scheduled_ns, s.thread_id, s.readings
FROM profiles AS p
JOIN node_stats AS s USING (run_id, profile_id)
JOIN timed_nodes AS n USING (run_id, node_id)
LEFT JOIN devices AS d USING (run_id, device_id)
LEFT JOIN ops AS o USING (run_id, op_id)
JOIN runs AS r ON _opaque(r.run_id) = p.run_id;


CREATE OR REPLACE VIEW node_timings AS
SELECT
    s.run,
    s.profile,
    s.step,
    s.seq,
    s.device,
    s.graph,
    s.op_name,
    s.op_type,
    s.kind,
    s.lane,
    s.node_name,
    coalesce(f.label_prefix || s.label, f.label_prefix, s.label) AS label,
    s.start_ns,
    s.duration_ns,
    _own_ns(s.duration_ns, s.nested_ns) AS own_ns,
    s.compute_start_ns,
    s.compute_end_ns,
    s.scheduled_ns,
    s.thread_id,
    t.name AS thread,
    f.temp_bytes,
    f.persistent_bytes,
    s.is_runtime,
    s.run_id,
    s.profile_id
FROM _timing_rows AS s
LEFT JOIN footprints AS f ON (f.run_id, f.footprint_id) = (s.opaque_run_id, s.footprint_id)
LEFT JOIN (
    SELECT run_id, profile_id, lane, thread_id, min(name) AS name
    FROM profile_threads
    GROUP BY run_id, profile_id, lane, thread_id
) AS t ON (t.run_id, t.profile_id, t.lane, t.thread_id) = (s.opaque_run_id, s.profile_id, s.lane, s.thread_id);

COMMENT ON VIEW node_timings IS 'One row for each timing row as it was recorded. GPU rows repeat across lanes, so filter by kind before adding up.';
CALL _inherit_comments('node_timings', 'op_timings', 'node_stats');
COMMENT ON COLUMN node_timings.seq IS 'The timing row''s position in its profile.';
COMMENT ON COLUMN node_timings.op_name IS 'The op; NULL for a row that counts towards none.';
COMMENT ON COLUMN node_timings.kind IS 'host, kernel or copy; repeat for a row that another lane also has; other for waits and unclassified events.';
COMMENT ON COLUMN node_timings.lane IS 'The device string, or the capture''s plane, as recorded.';
COMMENT ON COLUMN node_timings.node_name IS 'The row''s name, as recorded.';
COMMENT ON COLUMN node_timings.label IS 'The timeline label, or a description of the kernel.';
COMMENT ON COLUMN node_timings.start_ns IS 'The start in Unix nanoseconds, unless the lane has a clock of its own.';
COMMENT ON COLUMN node_timings.duration_ns IS 'The duration in nanoseconds, as recorded.';
COMMENT ON COLUMN node_timings.own_ns IS 'What op_timings counts, in nanoseconds: in a capture, the duration less the ops that it encloses.';
COMMENT ON COLUMN node_timings.compute_start_ns IS 'When the computation itself began, in nanoseconds from the start.';
COMMENT ON COLUMN node_timings.compute_end_ns IS 'When it ended, in nanoseconds from the start.';
COMMENT ON COLUMN node_timings.scheduled_ns IS 'When the node became ready or the kernel was launched, in Unix nanoseconds.';
COMMENT ON COLUMN node_timings.thread IS 'Its name, if recorded.';
COMMENT ON COLUMN node_timings.temp_bytes IS 'Bytes of temporary memory, if recorded.';
COMMENT ON COLUMN node_timings.persistent_bytes IS 'Bytes that outlast the step, such as a constant''s, if recorded.';
