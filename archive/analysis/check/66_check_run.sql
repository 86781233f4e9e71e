-- The gate: chooses the baseline, gathers the parts' findings, and gives the verdict.

CREATE OR REPLACE FUNCTION check_run(
    run text,
    baseline text DEFAULT NULL,
    baseline_tags jsonb DEFAULT NULL,
    last integer DEFAULT 10,
    parts text[] DEFAULT NULL,
    accepted_ops text[] DEFAULT '{}',
    min_change double precision DEFAULT _default('min_change'),
    min_step_change double precision DEFAULT _default('min_step_change'),
    min_memory_change double precision DEFAULT _default('min_memory_change'),
    min_share double precision DEFAULT _default('min_share'),
    min_samples integer DEFAULT _default('min_samples')::integer,
    min_score double precision DEFAULT _default('min_score'),
    run_noise double precision DEFAULT _default('run_noise')
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE
SET search_path = tfarchive
-- 60 ms, against many seconds of compiling.
SET jit = off AS $$
DECLARE
    timed_parts CONSTANT text[] := '{step, ops, memory}';
    all_parts CONSTANT text[] := '{health, learning, metrics}'::text[] || timed_parts;
    wanted text[] := coalesce(parts, all_parts);
    accepted text[] := ARRAY(SELECT _like_pattern(name) FROM unnest(accepted_ops) AS name WHERE name IS NOT NULL);
    id integer := _run_id(run);
    thresholds _thresholds := _thresholds_of(
        min_change, min_step_change, min_memory_change, min_share, min_samples, min_score, run_noise
    );
    is_against_series CONSTANT boolean := num_nonnulls(baseline, nullif(baseline_tags, '{}')) = 0;
    ids integer[];  -- The latest first.
    compared timing_comparison[] := '{}';
    verdicts jsonb;
    findings check_finding[] := '{}';
BEGIN
    IF num_nonnulls(baseline, nullif(baseline_tags, '{}')) > 1 THEN
        RAISE 'A check takes either a baseline or baseline tags';
    ELSIF wanted = '{}' OR NOT wanted <@ all_parts THEN
        RAISE 'The parts of a check are health, learning, metrics, step, ops and memory';
    ELSIF (last >= 1) IS NOT TRUE THEN
        RAISE 'A check needs at least one earlier run';
    END IF;
    IF baseline IS NOT NULL THEN
        ids := ARRAY[_run_id(baseline)];
    ELSIF baseline_tags <> '{}' THEN
        ids := ARRAY(
            SELECT run_id FROM _tagged_members(baseline_tags)
            WHERE (ordered_at, run_id) < (SELECT ordered_at, run_id FROM _series_members WHERE run_id = id)
            ORDER BY ordered_at DESC, run_id DESC LIMIT last
        );
    ELSE
        -- OFFSET 0 keeps the planner from asking every run of the archive whether it is ready.
        ids := ARRAY(
            SELECT earlier FROM (SELECT * FROM _earlier_in_series(id) OFFSET 0) AS e (earlier)
            WHERE _is_ready(earlier) LIMIT last
        );
    END IF;

    findings := ARRAY(SELECT f FROM _check_ending(id) AS f);
    IF 'health' = ANY (wanted) THEN
        findings := findings || ARRAY(SELECT f FROM _check_health(ids, id, accepted) AS f);
    END IF;
    IF 'learning' = ANY (wanted) THEN
        findings := findings || ARRAY(SELECT f FROM _check_learning(ids, id, accepted, parts IS NOT NULL) AS f);
    END IF;
    IF 'metrics' = ANY (wanted) THEN
        findings := findings || ARRAY(
            -- Against runs that the user chose, a short trial is usual.
            SELECT f FROM _check_metrics(ids, id, accepted_ops, parts IS NOT NULL, is_against_series AND _is_ready(id)) AS f
        );
    ELSIF 'health' = ANY (wanted) THEN
        findings := findings || ARRAY(SELECT f FROM _check_loss_as_health(id, accepted_ops) AS f);
    END IF;
    IF ids = '{}' THEN
        findings := findings || ARRAY(
            SELECT f FROM unnest(timed_parts) AS part, _finding(part, 'not_judged', 'No earlier run can be the baseline.') AS f
            WHERE part.part = ANY (wanted)
        );
    ELSIF wanted && timed_parts THEN
        WITH every_op AS MATERIALIZED (
            SELECT c.verdict,
                CASE WHEN c.verdict = 'slower' OR c.memory_verdict = 'grown' OR c.op_name LIKE ANY (accepted) THEN c END AS op
            FROM _compare_timings(ids, id, thresholds) AS c
        )
        SELECT
            ARRAY(SELECT op FROM every_op WHERE (op).rank IS NOT NULL),
            (SELECT jsonb_object_agg(verdict, ops) FROM (SELECT verdict, count(*) AS ops FROM every_op GROUP BY 1) AS n)
        INTO compared, verdicts;
        findings := findings || ARRAY(
            SELECT f FROM _check_step(
                ids, id, parts IS NOT NULL,
                (SELECT coalesce(sum(greatest(gained_us, 0)), 0) FROM unnest(compared) WHERE op_name LIKE ANY (accepted)),
                thresholds
            ) AS f
            WHERE 'step' = ANY (wanted)
        ) || ARRAY(
            SELECT f FROM _check_ops(ids, id, compared, verdicts, accepted, min_samples) AS f WHERE 'ops' = ANY (wanted)
        ) || ARRAY(
            SELECT f FROM _check_memory(ids, id, compared, accepted, thresholds) AS f WHERE 'memory' = ANY (wanted)
        );
    END IF;

    RETURN QUERY
    -- Whether a part was judged is decided here alone. Reports read it from part_outcome.
    WITH by_part AS (
        SELECT part, CASE
            WHEN bool_or(outcome = 'fail') THEN 'fail'
            -- An accepted fault says nothing of what went unrecorded.
            WHEN bool_or(outcome = 'pass' OR outcome = 'accepted' AND part <> 'health') THEN 'pass'
            ELSE 'not_judged'
        END AS outcome
        FROM unnest(findings) GROUP BY part
    )
    SELECT
        (
            SELECT CASE
                WHEN bool_or(outcome = 'fail') THEN 'fail'
                WHEN EXISTS (SELECT FROM _check_ending(id)) THEN 'too_little_evidence'
                WHEN CASE WHEN parts IS NULL THEN bool_or(outcome = 'pass') ELSE bool_and(outcome = 'pass') END THEN 'pass'
                ELSE 'too_little_evidence'
            END
            FROM by_part
        ),
        f.part, f.outcome, f.metric, f.op_name, f.graph, f.device, f.baseline_value, f.run_value, f.unit, f.detail,
        ARRAY(SELECT name FROM runs WHERE run_id = ANY (ids) ORDER BY array_position(ids, run_id)),
        (SELECT outcome FROM by_part WHERE part = f.part),
        CASE f.part WHEN 'metrics' THEN f.level_runs ELSE _level_runs(ids, id, f) END
    FROM unnest(findings) AS f;
END
$$;

COMMENT ON FUNCTION check_run IS 'The gate: fails on a crash, a new fault, a new warning about learning, a metric that is worse or not finite, a slower step, a slower op or grown memory. Give a baseline, or baseline_tags such as {"branch": "main"} for the last earlier runs that have them, of which those at the present level count. With neither, it takes the last earlier runs of the run''s series. Without parts it judges what it can, and has too little evidence only if that is nothing; each part that is named (health, learning, metrics, step, ops, memory) must be judged. accepted_ops are names of ops, metrics, layers or kinds of warning, with * for any text, that do not fail it. The thresholds are those of compare_runs and compare_timings, and the settings those of compare_metrics.';
