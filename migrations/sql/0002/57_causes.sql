-- What slowdown_causes needs and gives.

ALTER TABLE op_rollups ADD COLUMN frequency DOUBLE PRECISION;
COMMENT ON COLUMN op_rollups.frequency IS 'The share of the typical steps that ran it, from 0 to 1; NULL in a run that release 0.1 pruned.';

CREATE TYPE slowdown_cause AS (
    rank bigint,
    cause text,
    gained_us double precision,
    detail text,
    share double precision,
    advice text
);
COMMENT ON TYPE slowdown_cause IS 'A row of slowdown_causes.';
COMMENT ON COLUMN slowdown_cause.rank IS 'From 1, by how much of the change the cause accounts for.';
COMMENT ON COLUMN slowdown_cause.cause IS 'input, between_steps, retracing, eager, ops, copies, machine or unexplained.';
COMMENT ON COLUMN slowdown_cause.gained_us IS 'Microseconds gained per step; negative if saved. The rows add up to the change in the step''s time.';
COMMENT ON COLUMN slowdown_cause.detail IS 'The cause in a sentence. Names from the program stand between backticks.';
COMMENT ON COLUMN slowdown_cause.share IS 'gained_us over the change in the step''s time.';
COMMENT ON COLUMN slowdown_cause.advice IS 'What to try; NULL where time was saved.';
