-- The verdicts that `check --new` stores, and which runs are ready for one.

-- Few logs mark their end, so the longer of the two runs before it in its series is the guide. A training
-- that has got exactly as far need not fall silent first, and a job can check it at once. One that has
-- not may be in a long validation, and must be silent for longer. Should either go on, it is judged again.
CREATE OR REPLACE FUNCTION _is_ready(id integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    progress record;
    earlier integer[];
    reach record;
BEGIN
    SELECT * INTO progress FROM _run_progress WHERE run_id = id;
    IF progress.is_finished AND (progress.silence < 86400) IS NOT TRUE THEN
        RETURN true;
    END IF;
    earlier := ARRAY(SELECT * FROM _earlier_in_series(id) LIMIT 2);
    SELECT bool_and(r.last_step IS NOT DISTINCT FROM e.last_step) AS is_same, bool_or(r.last_step < e.last_step) AS is_less
    INTO reach
    FROM (SELECT series_id, max(last_step) AS last_step FROM metric_rollups WHERE run_id = ANY (earlier) GROUP BY 1) AS e
    LEFT JOIN metric_rollups AS r ON r.run_id = id AND r.series_id = e.series_id;
    IF progress.is_finished THEN
        RETURN (reach.is_less OR earlier <> '{}' AND _has_only_begun(id)) IS NOT TRUE OR progress.silence > (
            SELECT max(greatest(patience, duration / 10, 120)) FROM _run_progress WHERE run_id = ANY (earlier)
        );
    END IF;
    RETURN reach.is_same IS TRUE
        AND (SELECT is_settled FROM runs WHERE run_id = id) AND NOT EXISTS (SELECT FROM endings WHERE run_id = id);
END
$$;


CREATE OR REPLACE VIEW check_results AS
SELECT r.name AS run, c.verdict, c.is_repeat, c.checked_at, c.detail, c.summary, c.next_command, c.notified_at, c.run_id
FROM checks AS c
JOIN runs AS r USING (run_id);

COMMENT ON VIEW check_results IS 'One row for each run that check --new has judged against its series. A run that fails and is no repeat is news.';
CALL _inherit_comments('check_results', 'run_caveats', 'checks');
COMMENT ON COLUMN check_results.detail IS 'What failed and what changed there, a line each; without a failure, what was judged.';
