CREATE TABLE endings (
    run_id INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    ended_at TIMESTAMP WITH TIME ZONE,
    exit_code INTEGER,
    signal TEXT,
    exception_type TEXT,
    message TEXT,
    thread TEXT,
    file TEXT,
    line INTEGER,
    function TEXT,
    code TEXT,
    traceback TEXT,
    recording_failure TEXT,
    CONSTRAINT endings_pkey PRIMARY KEY (run_id),
    CONSTRAINT endings_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE endings IS 'How the program ended, for each run that `record` made.';
COMMENT ON COLUMN endings.run_id IS 'The run.';
COMMENT ON COLUMN endings.outcome IS 'finished, crashed, stopped or unfinished.';
COMMENT ON COLUMN endings.ended_at IS 'When the program ended.';
COMMENT ON COLUMN endings.exit_code IS 'As a shell gives it: 128 and the number, for a signal.';
COMMENT ON COLUMN endings.signal IS 'The signal that killed the program.';
COMMENT ON COLUMN endings.exception_type IS 'The class of the exception that nothing caught.';
COMMENT ON COLUMN endings.message IS 'Its message, without the stack that TensorFlow puts there.';
COMMENT ON COLUMN endings.thread IS 'The thread that it ended; NULL for the main one.';
COMMENT ON COLUMN endings.file IS 'The user''s innermost file in its traceback.';
COMMENT ON COLUMN endings.line IS 'The line in that file, from 1.';
COMMENT ON COLUMN endings.function IS 'The function of that line.';
COMMENT ON COLUMN endings.code IS 'The text of that line.';
COMMENT ON COLUMN endings.traceback IS 'The frames and the whole message; of a long one, both ends.';
COMMENT ON COLUMN endings.recording_failure IS 'Why part of the program went unrecorded.';
