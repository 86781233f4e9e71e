-- Runs as a whole: what was archived, and what it cannot show.

CREATE OR REPLACE FUNCTION _run_id(run text) RETURNS integer
LANGUAGE plpgsql STABLE STRICT SET search_path = tfarchive AS $$
DECLARE
    id integer := coalesce(
        (SELECT run_id FROM runs WHERE name = run), (SELECT run_id FROM former_names WHERE name = run)
    );
BEGIN
    IF id IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('There is no run named %L.', run);
    END IF;
    RETURN id;
END
$$;

-- Recorded clocks can hold anything, and to_timestamp raises on what it cannot represent.
CREATE OR REPLACE FUNCTION _moment(unix_seconds double precision) RETURNS timestamptz
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN unix_seconds > 0 AND unix_seconds < 2e11 THEN to_timestamp(unix_seconds) END;


CREATE OR REPLACE VIEW ingest_problems AS
SELECT r.name AS run, p.file, p.byte_offset, p.kind, p.detail, p.found_at, p.run_id, p.gone_at
FROM problems AS p
LEFT JOIN runs AS r USING (run_id);

COMMENT ON VIEW ingest_problems IS 'One row for each piece of damaged or unreadable input.';
CALL _inherit_comments('ingest_problems', 'problems');
COMMENT ON COLUMN ingest_problems.run IS 'The run; NULL where the file could not be put down to one.';
COMMENT ON COLUMN ingest_problems.file IS 'The path at which the problem was met.';
COMMENT ON COLUMN ingest_problems.kind IS 'A fixed name for the sort of trouble, such as bad_payload_checksum.';
COMMENT ON COLUMN ingest_problems.run_id IS 'The run''s id.';


CREATE OR REPLACE VIEW run_caveats AS
SELECT r.name AS run, c.kind, c.detail, c.remedy, c.hides_faults, r.run_id
FROM runs AS r
JOIN (
    SELECT run_id, kind, detail, remedy, hides_faults FROM caveats
    UNION ALL
    SELECT run_id, 'damaged',
        format('Some input was damaged or unreadable (problems: %s), so records may be missing.', count(*)),
        'See the view ingest_problems.', true
    FROM problems
    GROUP BY run_id
    UNION ALL
    SELECT run_id, 'ingest_unfinished', 'An ingest of this run is under way or was interrupted.',
        'Let it finish, or run it again.', true
    FROM runs
    WHERE NOT is_settled
    UNION ALL
    SELECT run_id, 'older_analysis', 'Its steps and conclusions are from an older version of the analysis.',
        'Run `tfarchive db upgrade` as a role that may write.', false
    FROM runs
    WHERE analysis_version < _analysis_version() AND pruned_at IS NULL
    UNION ALL
    SELECT DISTINCT run_id, 'older_capture',
        'Release 0.1 read its capture, and left out the time between steps, the wait for input,'
            || ' the ops behind kernels and XLA, memory, and the profiler''s own errors.',
        'Ingest the capture''s file again, with --restore if the run is pruned.', false
    FROM files AS f
    WHERE kind = 'xspace' AND byte_offset > 0
        AND NOT EXISTS (SELECT FROM captures AS c WHERE (c.run_id, c.file_id) = (f.run_id, f.file_id))
    UNION ALL
    SELECT DISTINCT run_id, 'summaries_unread', 'Its scalars and hyperparameters were not read, since release 0.1 archived it.',
        'Ingest its log folder again.', false
    FROM files AS f
    WHERE kind = 'events' AND NOT EXISTS (SELECT FROM event_files AS e WHERE (e.run_id, e.file_id) = (f.run_id, f.file_id))
    UNION ALL
    SELECT run_id, 'pruned', 'The detail was pruned; summaries, origins and history remain.',
        'Ingest its files or its export again with --restore.', false
    FROM runs
    WHERE pruned_at IS NOT NULL
) AS c USING (run_id);

COMMENT ON VIEW run_caveats IS 'One row for each thing that a run''s data cannot show.';
CALL _inherit_comments('run_caveats', 'caveats');
COMMENT ON COLUMN run_caveats.run IS 'The run''s name.';
COMMENT ON COLUMN run_caveats.kind IS 'A fixed name for the gap, such as no_health or ring_buffer.';
COMMENT ON COLUMN run_caveats.hides_faults IS 'Whether an inf or NaN could have gone unrecorded. Such a run is never called finite.';
COMMENT ON COLUMN run_caveats.run_id IS 'The run''s id.';


CREATE OR REPLACE VIEW run_endings AS
SELECT
    r.name AS run, e.outcome,
    CASE
        WHEN e.outcome = 'finished' THEN NULL
        WHEN e.outcome = 'unfinished' THEN 'The program is still running, or `tfarchive record` was killed with it.'
        WHEN e.outcome = 'stopped' THEN 'The program was stopped at a fault.'
        WHEN e.exception_type IS NOT NULL THEN concat(
            coalesce('The thread ' || e.thread, 'The program'), ' raised ', e.exception_type,
            ' at ' || regexp_replace(e.file, '.*[/\\]', '') || ':' || e.line, coalesce(': ' || e.message, '.')
        )
        WHEN e.signal IS NOT NULL THEN format('The program was killed by %s.', e.signal)
        ELSE format('The program exited with code %s.', e.exit_code)
    END AS detail,
    e.exit_code, e.signal, e.exception_type, e.message, e.thread, e.file, e.line, e.function, e.code,
    e.traceback, e.recording_failure, e.ended_at, r.run_id
FROM runs AS r
JOIN endings AS e USING (run_id)
UNION ALL
-- Runs of release 0.1 have only these tags.
SELECT
    r.name, 'crashed', format('The program exited with code %s.', t.value),
    substring(t.value FROM '^[0-9]{1,3}$')::integer, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, r.run_id
FROM runs AS r
JOIN run_tags AS t USING (run_id)
WHERE t.key = 'exit_code' AND t.value ~ '^[1-9][0-9]{0,2}$'
    AND NOT EXISTS (SELECT FROM endings AS e WHERE e.run_id = r.run_id);

COMMENT ON VIEW run_endings IS 'One row for each run that record made: how its program ended. Any other run whose tag exit_code is a number above 0 counts as crashed.';
CALL _inherit_comments('run_endings', 'run_caveats', 'endings');
COMMENT ON COLUMN run_endings.outcome IS 'finished; crashed, by an exception in any thread, a signal or an exit code other than 0; stopped, by --stop-on-fault; or unfinished, while it runs or if record was killed with it.';
COMMENT ON COLUMN run_endings.detail IS 'What went wrong, as a sentence; NULL if it finished.';


-- Whether each run has stopped growing. Few programs say so, so it mostly goes by silence: when an
-- ingest last looked, the run had written nothing for three times its longest pause, and for as long
-- as its writer may hold records back.
CREATE OR REPLACE VIEW _run_progress AS
WITH looks AS MATERIALIZED (
    SELECT rtrim(path, '/') || '/' AS path, max(started_at) AS at
    FROM ingests, unnest(paths) AS path
    WHERE outcome IN ('ok', 'problems', 'nothing', 'waiting')
    GROUP BY 1
),
written AS NOT MATERIALIZED (
    SELECT run_id, min(started_at) AS since, max(coalesce(ended_at, started_at)) AS until,
        max(ended_at) FILTER (WHERE is_closed) AS closed_at,
        bool_and(role IN ('capture', 'step')) AS has_only_profiles,
        3 * coalesce(max(pause), 0) + CASE
            -- It is in its first epoch, whose length nothing tells.
            WHEN bool_or(role IN ('training', 'notes')) AND count(first_step) = 0 AND NOT bool_or(is_legacy) THEN 3600
            WHEN bool_or(role = 'training' AND path NOT LIKE '%.v2') THEN 120
            ELSE 10
        END AS patience
    FROM run_identities
    GROUP BY run_id
)
SELECT r.run_id, _moment(w.until) AS written_until,
    r.is_settled AND CASE
        WHEN e.outcome IS NOT NULL THEN e.outcome <> 'unfinished'
        WHEN w.until IS NULL OR w.closed_at >= w.until - 1 THEN true
        -- Beside event files, a capture may be of a training that has not caught up with it yet.
        WHEN w.has_only_profiles AND NOT EXISTS (
            SELECT FROM run_identities AS i WHERE i.log_folder = r.location AND i.role = 'training'
        ) THEN true
        ELSE s.silence > CASE WHEN w.has_only_profiles THEN 600 ELSE w.patience END
    END AS is_finished,
    -- All in seconds. The silence is endless once the end is known.
    CASE WHEN e.outcome <> 'unfinished' OR w.closed_at >= w.until - 1 THEN 'Infinity' ELSE s.silence END AS silence,
    w.patience, w.until - w.since AS duration
FROM runs AS r
LEFT JOIN written AS w USING (run_id)
LEFT JOIN endings AS e USING (run_id),
LATERAL (
    SELECT extract(epoch FROM coalesce((
        SELECT max(l.at) FROM looks AS l
        WHERE EXISTS (SELECT FROM files AS f WHERE f.run_id = r.run_id AND (f.path || '/') ^@ l.path)
    ), now())) - w.until AS silence
) AS s;


-- Each run's totals, and whether every inf or NaN of the run would have been recorded.
CREATE OR REPLACE VIEW _run_health AS
SELECT
    run_id, executions, graph_traces, graph_ops, stack_frames, source_files, profiles, node_stats,
    nonfinite_tensors,
    tensors > 0 AND NOT EXISTS (
        SELECT FROM run_caveats AS c WHERE c.run_id = t.run_id AND c.hides_faults
    ) AS is_health_known
FROM run_totals AS t;


-- Two runs that were merged after pruning may each have brought one.
CREATE OR REPLACE VIEW _main_losses AS
SELECT DISTINCT ON (run_id) run_id, label, last_value FROM metric_rollups WHERE is_main_loss ORDER BY run_id, label DESC;


CREATE OR REPLACE VIEW run_summary AS
SELECT
    r.name AS run,
    r.started_at,
    r.tensorflow_version,
    CASE
        WHEN t.nonfinite_tensors > 0 THEN 'nonfinite'
        WHEN t.is_health_known THEN 'finite'
        ELSE 'unknown'
    END AS health,
    t.executions,
    t.graph_traces,
    t.graph_ops,
    t.stack_frames,
    t.source_files,
    t.profiles,
    t.node_stats,
    (SELECT count(*) FROM problems AS p WHERE p.run_id = r.run_id) AS problems,
    (
        SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM run_tags AS g WHERE g.run_id = r.run_id
    ) AS tags,
    r.run_id,
    r.location,
    r.archived_at,
    r.is_pinned,
    r.pruned_at,
    z.summary_bytes + CASE WHEN r.pruned_at IS NULL THEN z.detail_bytes ELSE 0 END AS size_bytes,
    (SELECT e.outcome FROM run_endings AS e WHERE e.run_id = r.run_id) AS outcome,
    (SELECT e.detail FROM run_endings AS e WHERE e.run_id = r.run_id) AS outcome_detail,
    (SELECT n.scalars FROM run_totals AS n WHERE n.run_id = r.run_id) AS scalars,
    (SELECT m.last_value FROM _main_losses AS m WHERE m.run_id = r.run_id) AS last_loss,
    (SELECT m.label FROM _main_losses AS m WHERE m.run_id = r.run_id) AS loss_metric
FROM runs AS r
JOIN _run_health AS t USING (run_id)
LEFT JOIN run_sizes AS z USING (run_id);

COMMENT ON VIEW run_summary IS 'One row for each run. The counts are of input records.';
CALL _inherit_comments('run_summary', 'run_caveats', 'runs');
COMMENT ON COLUMN run_summary.started_at IS 'When the program started; NULL if its files do not say.';
COMMENT ON COLUMN run_summary.health IS 'nonfinite if any tensor held inf or NaN, harmless or not; finite if none did and nothing was hidden; else unknown, for the reasons in run_caveats.';
COMMENT ON COLUMN run_summary.executions IS 'Eager ops and calls of top-level functions.';
COMMENT ON COLUMN run_summary.graph_traces IS 'Tensors recorded inside graphs.';
COMMENT ON COLUMN run_summary.graph_ops IS 'Op creation records.';
COMMENT ON COLUMN run_summary.stack_frames IS 'Stack frame records.';
COMMENT ON COLUMN run_summary.source_files IS 'Source file records.';
COMMENT ON COLUMN run_summary.profiles IS 'RunMetadata messages, empty ones included, and steps of profiler captures.';
COMMENT ON COLUMN run_summary.node_stats IS 'Timing rows in those profiles.';
COMMENT ON COLUMN run_summary.problems IS 'Rows of ingest_problems.';
COMMENT ON COLUMN run_summary.tags IS 'The run''s tags, as an object: tags->>''series''.';
COMMENT ON COLUMN run_summary.run_id IS 'The run''s id, which commands accept in place of its name.';
COMMENT ON COLUMN run_summary.is_pinned IS 'Whether pruning spares the run.';
COMMENT ON COLUMN run_summary.pruned_at IS 'When the run''s detail was dropped; NULL while it is whole.';
COMMENT ON COLUMN run_summary.size_bytes IS 'An estimate of the bytes that the run takes, with indexes and without shared source text; NULL until its first ingest ends.';
COMMENT ON COLUMN run_summary.outcome IS 'finished, crashed, stopped or unfinished, as in run_endings; NULL if it is not known how the program ended.';
COMMENT ON COLUMN run_summary.outcome_detail IS 'What went wrong with the program, as a sentence.';
COMMENT ON COLUMN run_summary.scalars IS 'Points of scalar series, with those that a resumed training replaced.';
COMMENT ON COLUMN run_summary.last_loss IS 'The last value of loss_metric, which may be NaN or infinite.';
COMMENT ON COLUMN run_summary.loss_metric IS 'The run''s main loss, such as validation/epoch_loss; NULL if it logged none.';
