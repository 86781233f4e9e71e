-- The gate's part `health`.

-- How the program ended, which counts whatever the parts and the baseline: one that failed fails, and
-- one that was not recorded to its end cannot pass.
CREATE OR REPLACE FUNCTION _check_ending(id integer)
RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN QUERY SELECT f.*
    FROM run_endings AS e, _finding(
        'health', CASE WHEN e.outcome IN ('crashed', 'stopped') THEN 'fail' ELSE 'not_judged' END,
        coalesce(e.detail, format('Only part of the program was recorded: %s.', e.recording_failure)), 'ending'
    ) AS f
    WHERE e.run_id = id AND (e.outcome <> 'finished' OR e.recording_failure IS NOT NULL);
END
$$;

-- The run's new faults. One is new unless the latest baseline with a dump has it, so a fault that
-- comes back is new again.
CREATE OR REPLACE FUNCTION _check_health(baseline_ids integer[], id integer, accepted text[])
RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    run text := (SELECT name FROM runs WHERE run_id = id);
    baseline text := (
        SELECT name FROM runs JOIN run_totals USING (run_id)
        WHERE run_id = ANY (baseline_ids) AND tensors > 0
        ORDER BY array_position(baseline_ids, run_id) LIMIT 1
    );
    fault record;
    old_faults integer := 0;
    outcomes text[] := '{}';
BEGIN
    FOR fault IN
        SELECT o.*, CASE WHEN op_name LIKE ANY (accepted) THEN 'accepted' ELSE 'fail' END AS outcome,
            CASE
                WHEN NOT _only_trains(o.code) THEN concat(o.file, ':' || o.line)
                WHEN NOT _only_trains(f.code) THEN concat(f.file, ':' || f.line)
            END AS place
        FROM nonfinite_origins(run, baseline) AS o
        LEFT JOIN run_findings AS f ON f.run_id = id AND f.origin_id = o.origin_id AND f.kind <> 'diverged'
        WHERE verdict = 'fault' ORDER BY rank
    LOOP
        IF NOT fault.is_new_fault THEN
            old_faults := old_faults + 1;
            CONTINUE;
        END IF;
        outcomes := outcomes || fault.outcome;
        RETURN QUERY SELECT * FROM _finding(
            'health', fault.outcome,
            concat(
                'Inf or NaN ', CASE WHEN fault.is_certain THEN 'begins' ELSE 'is first seen' END, ' here',
                ' at step ' || fault.step, ', ' || regexp_replace(nullif(fault.place, ''), '.*[/\\]', ''), '.',
                CASE WHEN fault.is_new_fault IS NULL THEN ' No baseline shows whether it is new.' END
            ),
            'fault', fault.op_name, fault.graph
        );
    END LOOP;

    -- Divergence and skipped updates need no op that made inf or NaN.
    FOR fault IN
        SELECT * FROM _compared_findings(id, baseline_ids)
        WHERE kind IN ('diverged', 'skipped_updates') AND origin_id IS NULL AND function IS NOT NULL AND is_new IS NOT false
    LOOP
        outcomes := outcomes || 'fail'::text;
        RETURN QUERY SELECT * FROM _finding('health', 'fail', fault.summary, fault.kind);
    END LOOP;

    IF 'fail' = ANY (outcomes) OR EXISTS (SELECT FROM _check_ending(id)) THEN
        RETURN;
    ELSIF NOT (SELECT is_health_known FROM _run_health WHERE run_id = id) THEN
        RETURN QUERY SELECT * FROM _finding('health', 'not_judged', coalesce(
            (
                SELECT string_agg(concat_ws(' ', detail, remedy), ' ' ORDER BY kind)
                FROM run_caveats WHERE run_id = id AND hides_faults
            ),
            'The run has no debugger dump.'
        ));
    ELSIF baseline_ids = '{}' THEN
        RETURN QUERY SELECT * FROM _finding('health', 'not_judged', 'No earlier run can be the baseline.');
    ELSE
        RETURN QUERY SELECT * FROM _finding('health', 'pass', CASE
            WHEN old_faults > 0 THEN format('No new fault, but faults that the baseline has too: %s.', old_faults)
            WHEN outcomes <> '{}' THEN 'No other fault.'
            ELSE 'No fault.'
        END);
    END IF;
END
$$;
