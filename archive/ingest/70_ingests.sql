-- What each ingest did. A live one holds an advisory lock on its id (archive/ingest/log_entry.py),
-- which the server frees when the process dies: that tells running from interrupted.

CREATE OR REPLACE VIEW ingest_log AS
SELECT
    i.ingest_id,
    i.started_at,
    i.finished_at,
    CASE
        WHEN i.outcome IS NOT NULL THEN i.outcome
        WHEN i.ingest_id % 2147483648 IN (
            SELECT objid::bigint
            FROM pg_locks
            WHERE locktype = 'advisory' AND classid = x'74666169'::int AND objsubid = 2
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        ) THEN 'running'
        ELSE 'interrupted'
    END AS outcome,
    i.detail,
    i.host,
    i.paths,
    i.is_watch,
    i.new_runs,
    i.extended_runs,
    i.unchanged_runs,
    i.records,
    i.new_problems,
    i.repeats,
    i.first_started_at
FROM ingests AS i;

COMMENT ON VIEW ingest_log IS 'One row for each ingest. One that adds nothing, and ends like the previous ingest of its paths, takes over that row.';
CALL _inherit_comments('ingest_log', 'ingests');
COMMENT ON COLUMN ingest_log.started_at IS 'When it began, by the database''s clock.';
COMMENT ON COLUMN ingest_log.finished_at IS 'When it ended; NULL if it is running or was interrupted.';
COMMENT ON COLUMN ingest_log.outcome IS 'running; ok; problems (it met new damage); nothing (a path had no input); waiting (the same, for a watcher); failed; stopped (a watcher was told to); interrupted (killed, or cut off from the database).';
COMMENT ON COLUMN ingest_log.new_runs IS 'Runs that it created. All the counts are NULL unless it ran to its end.';
COMMENT ON COLUMN ingest_log.unchanged_runs IS 'Runs that it found with nothing new, pruned ones included.';
COMMENT ON COLUMN ingest_log.records IS 'The sum of what it added to the counts of run_summary.';
COMMENT ON COLUMN ingest_log.new_problems IS 'Rows of ingest_problems that it was the first to report.';
COMMENT ON COLUMN ingest_log.repeats IS 'How many ingests in a row this stands for. The other columns describe the last.';
