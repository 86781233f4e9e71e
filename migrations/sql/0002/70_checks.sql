CREATE TABLE checks (
    run_id INTEGER NOT NULL,
    verdict TEXT NOT NULL,
    is_repeat BOOLEAN NOT NULL,
    checked_at TIMESTAMP WITH TIME ZONE NOT NULL,
    summary TEXT NOT NULL,
    detail TEXT NOT NULL,
    next_command TEXT,
    records BIGINT NOT NULL,
    judged_parts TEXT[] NOT NULL,
    failures TEXT[] NOT NULL,
    failure_values DOUBLE PRECISION[] NOT NULL,
    delivered_to TEXT[] NOT NULL,
    notified_at TIMESTAMP WITH TIME ZONE,
    CONSTRAINT checks_pkey PRIMARY KEY (run_id),
    CONSTRAINT checks_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE checks IS 'The stored verdict of each run that `check --new` has judged.';
COMMENT ON COLUMN checks.run_id IS 'The run.';
COMMENT ON COLUMN checks.verdict IS 'pass, fail or too_little_evidence.';
COMMENT ON COLUMN checks.is_repeat IS 'It fails as the last run that could be judged did, so it is no news.';
COMMENT ON COLUMN checks.checked_at IS 'When it was last judged.';
COMMENT ON COLUMN checks.summary IS 'The verdict in a few words, such as slower or diverged.';
COMMENT ON COLUMN checks.detail IS 'What failed and what changed there, a line each; else what was judged.';
COMMENT ON COLUMN checks.next_command IS 'The command that tells more of a failure.';
COMMENT ON COLUMN checks.records IS 'A count of what was read from its files by then. More reopens it.';
COMMENT ON COLUMN checks.judged_parts IS 'The parts that passed or failed.';
COMMENT ON COLUMN checks.failures IS 'A key for each thing that failed, equal from run to run.';
COMMENT ON COLUMN checks.failure_values IS 'By failure: the run''s value, or NaN if it has no size.';
COMMENT ON COLUMN checks.delivered_to IS 'The position and service of each URL that took its news.';
COMMENT ON COLUMN checks.notified_at IS 'When every URL had taken its news; NULL until then, and without news.';
