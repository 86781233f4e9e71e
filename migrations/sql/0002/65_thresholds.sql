-- The thresholds on time and memory as one value.

CREATE TYPE _thresholds AS (
    min_change double precision,
    min_step_change double precision,
    min_memory_change double precision,
    min_share double precision,
    min_samples integer,
    min_score double precision,
    run_noise double precision
);

-- Private objects of release 0.1 that are gone, or now have other names or parameters.
DROP FUNCTION IF EXISTS _require_thresholds, _compare_figure, _compare_ops, _check_step, _check_memory,
    _compare_context, _compare_statistics, _figure, _compare_summaries, _bad_count, _fingerprints,
    _check_figure, _earlier_runs, _is_health_known;
DO $$
BEGIN
    DROP VIEW IF EXISTS _ops_of_idle_twins;
EXCEPTION WHEN dependent_objects_still_exist THEN NULL;  -- A user's view keeps it.
END
$$;
