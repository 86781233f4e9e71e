-- Drifts among the change points, and the runs that each finding of the gate rests on.

DO $$
DECLARE
    change text;
    refusal text;
BEGIN
    FOREACH change IN ARRAY ARRAY[
        'ALTER TYPE tfarchive.level_change ADD ATTRIBUTE kind text, ADD ATTRIBUTE previous_run_id integer',
        'ALTER TYPE tfarchive.check_finding ADD ATTRIBUTE part_outcome text, ADD ATTRIBUTE level_runs text[]'
    ] LOOP
        BEGIN
            EXECUTE change;
        EXCEPTION WHEN feature_not_supported THEN
            -- Citus takes a user's view on the type's function for a circular dependency, so each
            -- node makes the change by itself.
            SET LOCAL citus.enable_ddl_propagation = off;
            EXECUTE change;
            SELECT min(result) INTO refusal FROM run_command_on_workers(format(
                'DO %L', 'BEGIN SET LOCAL citus.enable_ddl_propagation = off; ' || change || '; END'
            ))
            -- A worker commits at once, so it may have the change from an upgrade that failed later.
            WHERE NOT success AND result NOT LIKE '%already exists%';
            IF refusal IS NOT NULL THEN
                RAISE 'A Citus worker could not be upgraded: %', refusal USING ERRCODE = 'connection_failure';
            END IF;
            SET LOCAL citus.enable_ddl_propagation = on;
        END;
    END LOOP;
END
$$;

COMMENT ON COLUMN level_change.run IS 'The first run at the new level; for a drift, the run at which it ends.';
COMMENT ON COLUMN level_change.before IS 'The old level in unit: the median of its last five runs, or of as many as it had.';
COMMENT ON COLUMN level_change.after IS 'The new level: the median of its first five runs, or of as many as it had.';
COMMENT ON COLUMN level_change.runs_after IS 'How many runs the new level, or the drift, has lasted, counted up to 5.';
COMMENT ON COLUMN level_change.previous_run IS 'The run to compare it with: the last at the old level that compare can tell from it.';
COMMENT ON COLUMN level_change.kind IS 'step, from one run to the next, or drift, over the runs from previous_run to run.';
COMMENT ON COLUMN level_change.previous_run_id IS 'The id of previous_run.';

COMMENT ON COLUMN check_finding.baselines IS 'The runs from which the baseline was taken, the latest first; the same in every row.';
COMMENT ON COLUMN check_finding.baseline_value IS 'The baseline''s value in unit: the median of level_runs.';
COMMENT ON COLUMN check_finding.part_outcome IS 'The outcome of the part as a whole: pass, fail or not_judged.';
COMMENT ON COLUMN check_finding.level_runs IS 'Those of baselines that are at the present level of this row''s figure, the latest first. NULL for health, and where nothing was compared.';
