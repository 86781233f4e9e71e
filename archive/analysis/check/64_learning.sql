-- The gate's part `learning`. Asked for, it fails on any warning; otherwise only on one that is new.

CREATE OR REPLACE FUNCTION _check_learning(ids integer[], id integer, accepted text[], is_asked_for boolean)
RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    evidence CONSTANT text := (SELECT e.evidence FROM _learning_evidence AS e WHERE run_id = id);
    f finding;
    outcome text;
    outcomes text[] := '{}';
BEGIN
    FOR f IN SELECT * FROM _compared_findings(id, ids) LOOP
        -- A fault is for `health` to judge, but a training that it ruined must not pass here.
        CONTINUE WHEN f.severity = 'fault' AND (NOT is_asked_for OR f.phase IN ('validation', 'predict') OR f.kind = 'crashed');
        -- To freeze a layer is usually meant, unless the good runs trained it.
        CONTINUE WHEN f.severity = 'note' AND f.is_new IS NOT true;
        outcome := CASE
            WHEN f.layer LIKE ANY (accepted) OR f.kind LIKE ANY (accepted) THEN 'accepted'
            WHEN is_asked_for OR f.is_new THEN 'fail'
            WHEN NOT f.is_new THEN 'pass'
            ELSE 'not_judged'
        END;
        outcomes := outcomes || outcome;
        RETURN QUERY SELECT * FROM _finding('learning', outcome, concat(f.summary, CASE
            WHEN f.is_new THEN ' That is new.'
            WHEN NOT f.is_new THEN ' The baseline has that too.'
            WHEN NOT is_asked_for THEN ' No baseline shows whether that is new.'
        END), f.kind, f.layer);
    END LOOP;

    IF outcomes <> '{}' OR NOT is_asked_for AND (
        evidence IS DISTINCT FROM 'norms' OR ids = '{}'
        OR EXISTS (SELECT FROM run_findings WHERE run_id = id AND _severity(kind) = 'fault')
    ) THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM _finding('learning', CASE WHEN evidence IS NULL THEN 'not_judged' ELSE 'pass' END, CASE evidence
        WHEN 'norms' THEN 'No layer is dead, saturated or cut off, and the weights change.'
        WHEN 'zeros' THEN 'No layer is dead, as far as counts of zeros show.'
        ELSE 'The run does not show its layers on three training steps. Record a compiled training with `tfarchive record`.'
    END);
END
$$;
