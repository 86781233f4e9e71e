-- Pauses that come every few steps, which a median does not show.

-- A pause is a wait, for input, tracing or between steps, that is a whole step longer than usual.
-- `step_us` is what they add to the mean step, but for the longest, which may be an epoch's end.
CREATE OR REPLACE FUNCTION _pauses(
    id integer, OUT pauses bigint, OUT steps bigint, OUT step_us double precision, OUT place text
) LANGUAGE sql STABLE SET search_path = tfarchive AS $$
    WITH timed AS (
        SELECT period_us, input_us, between_us, tracing_us, input_us + between_us + tracing_us AS wait_us
        FROM profiles WHERE run_id = id AND role = 'typical' AND period_us IS NOT NULL
    ),
    usual AS (
        SELECT count(*) AS steps, percentile_cont(0.25) WITHIN GROUP (ORDER BY period_us) AS period_us,
            percentile_cont(0.25) WITHIN GROUP (ORDER BY wait_us) AS wait_us
        FROM timed
    )
    SELECT count(*), min(usual.steps), coalesce((sum(extra_us) - max(extra_us)) / min(usual.steps), 0),
        mode() WITHIN GROUP (ORDER BY CASE greatest(input_us, between_us, tracing_us)
            WHEN input_us THEN 'waiting for input'
            WHEN between_us THEN 'in a callback or other work between steps'
            ELSE 'tracing a function again'
        END)
    FROM timed AS t, usual, LATERAL (SELECT t.wait_us - usual.wait_us) AS pause (extra_us)
    WHERE extra_us > usual.period_us
$$;

-- Describes the run's pauses if they recur, add `least_us` to the mean step, and are new. How many a
-- capture catches is chance, so they must cost several times those of any baseline.
CREATE OR REPLACE FUNCTION _new_pauses(baseline_ids integer[], id integer, least_us double precision)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    own record := _pauses(id);
BEGIN
    IF own.pauses < 2 OR own.step_us < least_us
        OR own.step_us < 4 * (SELECT max((_pauses(baseline)).step_us) FROM unnest(baseline_ids) AS baseline)
    THEN
        RETURN NULL;
    END IF;
    RETURN format(
        '%s of %s steps pause, %s. That adds at least %s to the mean step, which the median hides.',
        own.pauses, own.steps, own.place, _duration_text(own.step_us)
    );
END
$$;
