CREATE TABLE run_sizes (
    run_id INTEGER NOT NULL,
    summary_bytes BIGINT NOT NULL,
    detail_bytes BIGINT NOT NULL,
    CONSTRAINT run_sizes_pkey PRIMARY KEY (run_id),
    CONSTRAINT run_sizes_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE run_sizes IS 'An estimate of each run''s share of the tables and their indexes. Derived.';
COMMENT ON COLUMN run_sizes.run_id IS 'The run.';
COMMENT ON COLUMN run_sizes.summary_bytes IS 'What pruning keeps.';
COMMENT ON COLUMN run_sizes.detail_bytes IS 'What pruning drops, or has dropped.';
