-- The default marks the identities that are stored. archive/ingest/upgrading.py fills in their facts.
ALTER TABLE run_identities
    ADD COLUMN is_legacy boolean NOT NULL DEFAULT true,
    ADD COLUMN role text,
    ADD COLUMN log_folder text,
    ADD COLUMN path text,
    ADD COLUMN link text,
    ADD COLUMN opened_at double precision,
    ADD COLUMN started_at double precision,
    ADD COLUMN ended_at double precision,
    ADD COLUMN pause double precision,
    ADD COLUMN first_step bigint,
    ADD COLUMN step_gap bigint,
    ADD COLUMN is_closed boolean NOT NULL DEFAULT false;
ALTER TABLE run_identities ALTER COLUMN is_legacy SET DEFAULT false;
CREATE INDEX run_identities_by_folder ON run_identities USING hash (log_folder);
CREATE INDEX run_identities_legacy ON run_identities (role, run_id) WHERE is_legacy;
COMMENT ON TABLE run_identities IS 'Each file or dump of a run: how it is recognised wherever it is copied, and the facts that decide its run.';
COMMENT ON COLUMN run_identities.is_legacy IS 'Release 0.1 made it, which knew an event file by its first RunMetadata.';
COMMENT ON COLUMN run_identities.role IS 'dump, training, capture, step, notes, ending or lone_ending; NULL if unknown.';
COMMENT ON COLUMN run_identities.log_folder IS 'The log folder in which it was first read.';
COMMENT ON COLUMN run_identities.path IS 'Its path within that folder.';
COMMENT ON COLUMN run_identities.link IS 'For a dump, the id that the workers of a cluster share. For an event file or an ending, the host and process.';
COMMENT ON COLUMN run_identities.opened_at IS 'When an event file was made, in Unix seconds.';
COMMENT ON COLUMN run_identities.started_at IS 'When its first record was made, in Unix seconds.';
COMMENT ON COLUMN run_identities.ended_at IS 'When its last record was made, in Unix seconds; NULL if it does not say.';
COMMENT ON COLUMN run_identities.pause IS 'The most seconds between two records near either end of an event file.';
COMMENT ON COLUMN run_identities.first_step IS 'The first step of an event file, or with Keras its first epoch.';
COMMENT ON COLUMN run_identities.step_gap IS 'The distance from that step to the next.';
COMMENT ON COLUMN run_identities.is_closed IS 'The event file ends with the hparams plugin''s note that the training is over.';

ALTER TABLE runs ADD COLUMN named_after text;
COMMENT ON TABLE runs IS 'One training, or one execution of another program.';
COMMENT ON COLUMN runs.named_after IS 'The log folder whose path gives its name; NULL if the name was chosen.';

ALTER TABLE former_names
    ADD COLUMN run_id integer,
    ADD CONSTRAINT former_names_run_id_fkey FOREIGN KEY (run_id) REFERENCES runs (run_id) ON DELETE SET NULL;
COMMENT ON COLUMN former_names.run_id IS 'The run that still answers to it, because an ingest merged or renamed that run.';

COMMENT ON COLUMN seen_files.searched_bytes IS 'How much of a file is known to hold no data.';
COMMENT ON COLUMN seen_files.fingerprint IS 'Only release 0.1 used it.';

-- The next scan looks again at the runs that may hold more than one execution.
DELETE FROM seen_files WHERE run_id IN (
    SELECT run_id FROM files GROUP BY run_id
    HAVING count(DISTINCT set_id IS NULL) > 1 OR count(*) FILTER (WHERE kind = 'run_metadata') > 1
);
