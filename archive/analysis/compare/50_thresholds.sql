-- What a difference must exceed to count. A test holds the defaults in --help equal to these.

-- The default of each threshold, for every function that takes it. History looks at every run of a
-- series, so its min_score, here min_level_score, is stricter than that of one comparison.
CREATE OR REPLACE FUNCTION _default(threshold text) RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE threshold
    WHEN 'min_change' THEN 0.17
    WHEN 'min_step_change' THEN 0.1
    WHEN 'min_memory_change' THEN 0.1
    WHEN 'min_share' THEN 0.01
    WHEN 'min_samples' THEN 4
    WHEN 'min_score' THEN 3
    WHEN 'min_level_score' THEN 4
    WHEN 'run_noise' THEN 0.035
    WHEN 'min_metric_change' THEN 0.05
    -- Three standard errors, where seeds alone move a metric by 8%.
    WHEN 'metric_noise' THEN 0.4
    WHEN 'rtol' THEN 1e-5
    WHEN 'atol' THEN 1e-8
END;

-- The thresholds on time and memory as one value, which the private functions pass around.
CREATE OR REPLACE FUNCTION _thresholds_of(
    min_change double precision DEFAULT _default('min_change'),
    min_step_change double precision DEFAULT _default('min_step_change'),
    min_memory_change double precision DEFAULT _default('min_memory_change'),
    min_share double precision DEFAULT _default('min_share'),
    min_samples integer DEFAULT _default('min_samples')::integer,
    min_score double precision DEFAULT _default('min_score'),
    run_noise double precision DEFAULT _default('run_noise')
) RETURNS _thresholds LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    given CONSTANT double precision[] :=
        ARRAY[min_change, min_step_change, min_memory_change, min_share, min_samples, min_score, run_noise];
BEGIN
    IF (0 <= ALL (given) AND 1e9 > ALL (given)) IS NOT TRUE THEN
        RAISE 'A threshold must be a finite number, and not negative';
    END IF;
    RETURN (min_change, min_step_change, min_memory_change, min_share, min_samples, min_score, run_noise);
END
$$;

-- Less than a page of memory is no finding, however small the program.
CREATE OR REPLACE FUNCTION _min_bytes() RETURNS double precision LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 4096;
