CREATE TABLE analysis_marks (
    run_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    basis BIGINT NOT NULL,
    state TEXT NOT NULL,
    CONSTRAINT analysis_marks_pkey PRIMARY KEY (run_id, name),
    CONSTRAINT analysis_marks_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE analysis_marks IS 'A cache that lets the analysis of a growing run go on from where it was.';
COMMENT ON COLUMN analysis_marks.run_id IS 'The run.';
COMMENT ON COLUMN analysis_marks.name IS 'The part of the analysis that left the mark.';
COMMENT ON COLUMN analysis_marks.basis IS 'A hash of what it rests on.';
COMMENT ON COLUMN analysis_marks.state IS 'What that part remembers, as JSON.';
