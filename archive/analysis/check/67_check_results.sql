-- The verdicts that `check --new` stores, and which runs are ready for one.

-- Few logs mark their end. So a training that has got exactly as far as the one before it in its series
-- need not fall silent first, and a job can check it at once. Should it go on, it is judged again.
CREATE OR REPLACE FUNCTION _is_ready(id integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    IF (SELECT is_finished FROM _run_progress WHERE run_id = id) THEN
        RETURN true;
    END IF;
    RETURN (SELECT is_settled FROM runs WHERE run_id = id)
        AND NOT EXISTS (SELECT FROM endings WHERE run_id = id)
        AND (
            SELECT coalesce(bool_and(r.last_step IS NOT DISTINCT FROM e.last_step), false)
            FROM metric_rollups AS e
            LEFT JOIN metric_rollups AS r ON r.run_id = id AND r.series_id = e.series_id
            WHERE e.run_id = (SELECT * FROM _earlier_in_series(id) LIMIT 1)
        );
END
$$;


CREATE OR REPLACE VIEW check_results AS
SELECT r.name AS run, c.verdict, c.is_repeat, c.checked_at, c.detail, c.summary, c.next_command, c.notified_at, c.run_id
FROM checks AS c
JOIN runs AS r USING (run_id);

COMMENT ON VIEW check_results IS 'One row for each run that check --new has judged against its series. A run that fails and is no repeat is news.';
CALL _inherit_comments('check_results', 'run_caveats', 'checks');
COMMENT ON COLUMN check_results.detail IS 'What failed and what changed there, a line each; without a failure, what was judged.';
