CREATE TABLE run_findings (
    run_id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    kind TEXT NOT NULL,
    summary TEXT NOT NULL,
    function TEXT,
    phase TEXT,
    epoch INTEGER,
    batch INTEGER,
    step BIGINT,
    layer TEXT,
    input_name TEXT,
    file TEXT,
    line INTEGER,
    code TEXT,
    losses TEXT,
    evidence TEXT[] NOT NULL,
    advice TEXT,
    learning_rate DOUBLE PRECISION,
    origin_id BIGINT,
    faint_share DOUBLE PRECISION,
    CONSTRAINT run_findings_pkey PRIMARY KEY (run_id, position),
    CONSTRAINT run_findings_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE run_findings IS 'What is wrong with each training, apart from a crash. The function findings ranks it. Derived.';
COMMENT ON COLUMN run_findings.run_id IS 'The run.';
COMMENT ON COLUMN run_findings.position IS 'Its order, from 0: the likeliest cause first.';
COMMENT ON COLUMN run_findings.kind IS 'As in the function findings.';
COMMENT ON COLUMN run_findings.summary IS 'What went wrong, in a sentence.';
COMMENT ON COLUMN run_findings.function IS 'The training that it is of, as in recorded_functions.';
COMMENT ON COLUMN run_findings.phase IS 'train, validation or predict; NULL where it is not known.';
COMMENT ON COLUMN run_findings.epoch IS 'The epoch in which it was first seen, from 0.';
COMMENT ON COLUMN run_findings.batch IS 'The batch within that epoch, from 0.';
COMMENT ON COLUMN run_findings.step IS 'The step, from 0. Each function counts its own.';
COMMENT ON COLUMN run_findings.layer IS 'The layer, by the name that the user gave.';
COMMENT ON COLUMN run_findings.input_name IS 'The model''s input, or y for the target.';
COMMENT ON COLUMN run_findings.file IS 'The user''s file to look at.';
COMMENT ON COLUMN run_findings.line IS 'The line in it: that of the op, else the one that built the layer or the optimiser.';
COMMENT ON COLUMN run_findings.code IS 'The text of that line.';
COMMENT ON COLUMN run_findings.losses IS 'The loss up to it, as in 108 > 96 > 6e+05 > inf.';
COMMENT ON COLUMN run_findings.evidence IS 'What it rests on, in sentences.';
COMMENT ON COLUMN run_findings.advice IS 'What to try.';
COMMENT ON COLUMN run_findings.learning_rate IS 'The learning rate at the time, where that may be the cause.';
COMMENT ON COLUMN run_findings.origin_id IS 'Its origin of inf or NaN, as in nonfinite_origins.';
COMMENT ON COLUMN run_findings.faint_share IS 'Set if so few units are dead or saturated that it counts only where good runs had far fewer.';

ALTER TABLE step_graphs ADD COLUMN optimizer_file TEXT;
COMMENT ON COLUMN step_graphs.optimizer_file IS 'The user''s file that made the optimiser.';
ALTER TABLE step_graphs ADD COLUMN optimizer_line INTEGER;
COMMENT ON COLUMN step_graphs.optimizer_line IS 'The line that made it, from 1.';
ALTER TABLE step_graphs ADD COLUMN optimizer_code TEXT;
COMMENT ON COLUMN step_graphs.optimizer_code IS 'The text of that line.';
ALTER TABLE origins ADD COLUMN masked_by_op_id BIGINT;
COMMENT ON COLUMN origins.masked_by_op_id IS 'The `where` that hid the value from the results, if only the gradient took it further.';
ALTER TABLE origins ADD COLUMN phase TEXT;
COMMENT ON COLUMN origins.is_aftermath IS 'Whether a variable already held inf or NaN by then, and may have led to it.';
COMMENT ON COLUMN origins.phase IS 'train, validation or predict; NULL where it is not known.';
ALTER TABLE origins ADD COLUMN epoch INTEGER;
COMMENT ON COLUMN origins.epoch IS 'The epoch of that step, from 0.';
ALTER TABLE origins ADD COLUMN batch INTEGER;
COMMENT ON COLUMN origins.batch IS 'Its batch within the epoch, from 0.';
ALTER TABLE origins ADD COLUMN layer TEXT;
COMMENT ON COLUMN origins.layer IS 'The layer that the op belongs to.';
ALTER TABLE origins ADD COLUMN layer_file TEXT;
COMMENT ON COLUMN origins.layer_file IS 'The file that built the layer, if the op''s own line only runs the model.';
ALTER TABLE origins ADD COLUMN layer_line INTEGER;
COMMENT ON COLUMN origins.layer_line IS 'The line that built it, likewise.';
ALTER TABLE origins ADD COLUMN layer_code TEXT;
COMMENT ON COLUMN origins.layer_code IS 'The text of that line.';
COMMENT ON COLUMN nonfinite_origin.fate IS 'Where its value ended: variable, check, result (a metric is one), unfinished, stored (it was found in a variable that had been finite), skipped (loss scaling skipped update after update) or absorbed.';

CREATE TYPE finding AS (
    rank integer,
    severity text,
    kind text,
    phase text,
    epoch integer,
    batch integer,
    step bigint,
    layer text,
    input_name text,
    file text,
    line integer,
    detail text,
    code text,
    summary text,
    losses text,
    evidence text[],
    advice text,
    is_new boolean,
    baseline_note text,
    function text,
    origin_id bigint
);
COMMENT ON TYPE finding IS 'A row of findings.';
COMMENT ON COLUMN finding.rank IS 'From 1: faults, then warnings, then notes; within each, what is new and then the likeliest cause.';
COMMENT ON COLUMN finding.severity IS 'fault, warning or note.';
COMMENT ON COLUMN finding.kind IS 'A fault is bad_input, diverged, bad_op, skipped_updates or crashed. A warning is dead_units, saturated, vanishing_gradients, no_gradient, no_updates or double_softmax. A note is frozen.';
COMMENT ON COLUMN finding.phase IS 'train, validation or predict; NULL where it is not known.';
COMMENT ON COLUMN finding.epoch IS 'The epoch in which it was first seen, from 0.';
COMMENT ON COLUMN finding.batch IS 'The batch within that epoch, from 0.';
COMMENT ON COLUMN finding.step IS 'The step, from 0. Each function counts its own.';
COMMENT ON COLUMN finding.layer IS 'The layer, by the name that the user gave.';
COMMENT ON COLUMN finding.input_name IS 'The model''s input, or y for the target.';
COMMENT ON COLUMN finding.file IS 'The user''s file to look at.';
COMMENT ON COLUMN finding.line IS 'The line in it: that of the op, else the one that built the layer or the optimiser.';
COMMENT ON COLUMN finding.detail IS 'The summary, the losses and the evidence, as one text.';
COMMENT ON COLUMN finding.code IS 'The text of that line.';
COMMENT ON COLUMN finding.summary IS 'What went wrong, in a sentence.';
COMMENT ON COLUMN finding.losses IS 'The loss up to it, as in 108 > 96 > 6e+05 > inf.';
COMMENT ON COLUMN finding.evidence IS 'What it rests on, in sentences.';
COMMENT ON COLUMN finding.advice IS 'What to try.';
COMMENT ON COLUMN finding.is_new IS 'Whether the baseline lacks it; NULL without a baseline that could show it.';
COMMENT ON COLUMN finding.baseline_note IS 'The baseline''s own figures, in sentences.';
COMMENT ON COLUMN finding.function IS 'The training that it is of, as in recorded_functions.';
COMMENT ON COLUMN finding.origin_id IS 'Its origin of inf or NaN, as in nonfinite_origins.';
