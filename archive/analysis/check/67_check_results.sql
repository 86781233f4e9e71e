-- The verdicts that `check --new` stores, and which runs are ready for one.

CREATE OR REPLACE FUNCTION _is_ready(id integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN (SELECT is_settled FROM runs WHERE run_id = id)
        AND NOT EXISTS (SELECT FROM endings WHERE run_id = id AND outcome = 'unfinished');
END
$$;


CREATE OR REPLACE VIEW check_results AS
SELECT r.name AS run, c.verdict, c.is_repeat, c.checked_at, c.detail, c.summary, c.next_command, c.notified_at, c.run_id
FROM checks AS c
JOIN runs AS r USING (run_id);

COMMENT ON VIEW check_results IS 'One row for each run that check --new has judged against its series. A run that fails and is no repeat is news.';
CALL _inherit_comments('check_results', 'run_caveats', 'checks');
COMMENT ON COLUMN check_results.detail IS 'What failed and what changed there, a line each; without a failure, what was judged.';
