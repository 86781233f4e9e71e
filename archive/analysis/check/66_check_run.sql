-- The gate, and its parts that judge time and memory.

-- A name, with * for any text, as a pattern for LIKE.
CREATE OR REPLACE FUNCTION _like_pattern(glob text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN replace(regexp_replace(glob, '[\\%_]', '\\\&', 'g'), '*', '%');

CREATE OR REPLACE FUNCTION _earlier_runs(id integer, tags jsonb, most integer) RETURNS integer[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    RETURN ARRAY(
        SELECT b.run_id
        FROM runs AS b, runs AS r
        WHERE r.run_id = id
            AND (coalesce(b.started_at, b.archived_at), b.run_id) < (coalesce(r.started_at, r.archived_at), r.run_id)
            AND b.run_id IN (
                SELECT run_id FROM run_tags JOIN jsonb_each_text(tags) USING (key, value)
                GROUP BY run_id HAVING count(*) = (SELECT count(*) FROM jsonb_each_text(tags))
            )
        ORDER BY coalesce(b.started_at, b.archived_at) DESC, b.run_id DESC
        LIMIT most
    );
END
$$;

-- A whole-run figure, judged as it is and again without what the accepted ops gained.
CREATE OR REPLACE FUNCTION _check_figure(part text, whole run_comparison, rest run_comparison, cause text)
RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    IF whole.verdict IS NULL THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM _finding(
        part,
        CASE
            WHEN whole.verdict IN ('unchanged', 'faster', 'shrunk') THEN 'pass'
            WHEN whole.verdict NOT IN ('slower', 'grown') THEN 'not_judged'
            WHEN rest.verdict = whole.verdict THEN 'fail'
            ELSE 'accepted'
        END,
        CASE
            WHEN whole.verdict IN ('slower', 'grown') AND rest.verdict <> whole.verdict
                THEN 'The accepted ops account for it.'
            WHEN whole.verdict = 'slower' THEN concat('Slower', cause, '.')
            WHEN whole.note IS NOT NULL THEN whole.note
            ELSE initcap(whole.verdict) || '.'
        END,
        whole.metric, NULL, NULL, NULL, whole.baseline_value, whole.run_value, whole.unit
    );
END
$$;

CREATE OR REPLACE FUNCTION _check_step(
    ids integer[], id integer, is_asked_for boolean, excused_us double precision, min_change double precision,
    min_share double precision, min_samples integer, min_score double precision, run_noise double precision
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    figure text := CASE
        WHEN _comparable(ids, id, 'step_time') = '{}' AND (_pooled(ARRAY[id], 'dump_step_time')).runs > 0
        THEN 'dump_step_time' ELSE 'step_time'
    END;
    level integer[] := _baseline_for(ids, id, figure);
    shift run_comparison;
    step check_finding;
    cause text;
BEGIN
    IF (_pooled(ARRAY[id], figure)).runs = 0 THEN
        RETURN QUERY SELECT * FROM _finding('step', 'not_judged', 'The run has no step times.');
        RETURN;
    ELSIF figure = 'dump_step_time' AND NOT is_asked_for THEN
        RETURN QUERY SELECT * FROM _finding(
            'step', 'not_judged', 'Step times from dumps are noisy, and count only when the part is asked for.'
        );
        RETURN;
    END IF;

    SELECT * INTO shift FROM _compare_shift(level, id, min_samples) WHERE verdict = 'slower';
    cause := coalesce(
        ', by a run-wide shift: the ops alike take ' || round(shift.run_value::numeric, 2) || ' times as long',
        (
            SELECT ', through ' || string_agg(label, ' and ' ORDER BY run_value - baseline_value DESC)
                FILTER (WHERE verdict = 'slower')
            FROM (VALUES ('host_time', 'CPU work'), ('kernel_time', 'GPU kernels'), ('copy_time', 'copies')) AS p (name, label),
                _compare_figure(level, id, name, min_change, min_share, min_samples, min_score, run_noise)
            HAVING count(*) > 1
        )
    );
    SELECT f.* INTO step
    FROM _compare_figure(level, id, figure, min_change, min_share, min_samples, min_score, run_noise) AS whole,
        _compare_figure(level, id, figure, min_change, min_share, min_samples, min_score, run_noise, excused_us) AS rest,
        _check_figure('step', whole, rest, cause) AS f;
    -- The ops are judged beyond a shift, so one that a noisy step time hides must fail here.
    IF step.outcome = 'not_judged' AND shift.change > min_change
        AND step.run_value - excused_us > step.baseline_value * (1 + min_change)
    THEN
        step.outcome := 'fail';
        step.detail := concat('Slower', cause, '.');
    END IF;
    RETURN NEXT step;
END
$$;

-- `compared` has the ops that got worse or are accepted, and `verdicts` counts all by their verdict.
CREATE OR REPLACE FUNCTION _check_ops(
    ids integer[], id integer, compared timing_comparison[], verdicts jsonb, accepted text[], min_samples integer
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    judged bigint := (
        SELECT coalesce(sum(value::bigint), 0) FROM jsonb_each(verdicts) WHERE key IN ('slower', 'faster', 'unchanged')
    );
    unjudged bigint := (SELECT sum(value::bigint) FROM jsonb_each(verdicts) WHERE key IN ('added', 'too_few_samples'));
BEGIN
    RETURN QUERY SELECT f.*
    FROM unnest(compared) AS c, _finding(
        'ops', CASE WHEN c.op_name LIKE ANY (accepted) THEN 'accepted' ELSE 'fail' END, 'Slower.',
        'op_time', c.op_name, c.graph, c.device, c.baseline_us, c.run_us, 'us'
    ) AS f
    WHERE c.verdict = 'slower'
    ORDER BY c.rank;

    IF judged = 0 THEN
        RETURN QUERY SELECT * FROM _finding('ops', 'not_judged', CASE
            WHEN NOT EXISTS (SELECT FROM op_rollups WHERE run_id = id) THEN 'The run has no op timings.'
            WHEN verdicts IS NULL THEN 'The baseline has no op timings.'
            WHEN _comparable(ids, id, 'step_time') = '{}' THEN 'The baseline was timed in another way.'
            WHEN NOT verdicts ? 'too_few_samples' THEN 'The runs have no op in common.'
            ELSE format('A verdict needs %s steps a side after warm-up.', min_samples)
        END);
    ELSIF NOT EXISTS (SELECT FROM unnest(compared) WHERE verdict = 'slower' AND NOT op_name LIKE ANY (accepted)) THEN
        RETURN QUERY SELECT * FROM _finding('ops', 'pass', concat(
            'No ', CASE WHEN FOUND THEN 'other ' END, 'op is slower, of ', judged, ' compared.',
            ' New or too seldom timed to compare: ' || unjudged || '.'
        ));
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION _check_memory(
    ids integer[], id integer, compared timing_comparison[], accepted text[], min_change double precision
) RETURNS SETOF check_finding LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    excused double precision := (
        SELECT coalesce(sum(greatest(run_bytes - coalesce(baseline_bytes, 0), 0)), 0)
        FROM unnest(compared) WHERE op_name LIKE ANY (accepted)
    );
BEGIN
    IF (_pooled(ARRAY[id], 'allocated_memory')).runs + (_pooled(ARRAY[id], 'peak_memory')).runs = 0 THEN
        RETURN QUERY SELECT * FROM _finding('memory', 'not_judged', 'The run''s memory was not traced.');
        RETURN;
    END IF;
    RETURN QUERY SELECT f.*
    FROM unnest('{peak_memory, allocated_memory}'::text[]) AS figure,
        _baseline_for(ids, id, figure) AS level,
        _compare_figure(level, id, figure, min_change, 0, 1, 0, 0) AS whole,
        _compare_figure(level, id, figure, min_change, 0, 1, 0, 0, excused) AS rest,
        _check_figure('memory', whole, rest, NULL) AS f
    ORDER BY figure DESC;
    RETURN QUERY SELECT f.*
    FROM unnest(compared) AS c, _finding(
        'memory', CASE WHEN c.op_name LIKE ANY (accepted) THEN 'accepted' ELSE 'fail' END, 'Grown.',
        'allocated_memory', c.op_name, c.graph, c.device, c.baseline_bytes, c.run_bytes, 'bytes'
    ) AS f
    WHERE c.memory_verdict = 'grown'
    ORDER BY c.run_bytes - c.baseline_bytes DESC, c.rank;
END
$$;

-- The runs that a finding's baseline rests on, chosen as _check_step, _check_memory and _compare_ops do.
CREATE OR REPLACE FUNCTION _level_runs(ids integer[], id integer, finding check_finding) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    figure text := CASE finding.part WHEN 'ops' THEN 'step_time' ELSE finding.metric END;
    key text := (
        SELECT min(op_key) FROM op_figures WHERE run_id = id AND (graph, op_name) = (finding.graph, finding.op_name)
    );
    level integer[] := _comparable(ids, id, figure);
BEGIN
    IF finding.part = 'health' OR level = '{}' THEN
        RETURN NULL;
    ELSIF key IS NULL OR figure = 'step_time' THEN
        level := _present_level(level, figure);
    END IF;
    IF key IS NOT NULL THEN
        level := coalesce(nullif(_present_level(level, figure, key), '{}'), level[1:1]);
    END IF;
    RETURN ARRAY(SELECT name FROM runs WHERE run_id = ANY (level) ORDER BY array_position(level, run_id));
END
$$;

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
SET search_path = tfarchive SET enable_seqscan = off SET jit = off AS $$
DECLARE
    all_parts CONSTANT text[] := '{health, step, ops, memory}';
    wanted text[] := coalesce(parts, all_parts);
    accepted text[] := ARRAY(SELECT _like_pattern(name) FROM unnest(accepted_ops) AS name WHERE name IS NOT NULL);
    id integer := _run_id(run);
    ids integer[];
    compared timing_comparison[] := '{}';
    verdicts jsonb;
    findings check_finding[] := '{}';
BEGIN
    IF num_nonnulls(baseline, nullif(baseline_tags, '{}')) <> 1 THEN
        RAISE 'A check needs either a baseline or baseline tags';
    ELSIF wanted = '{}' OR NOT wanted <@ all_parts THEN
        RAISE 'The parts of a check are health, step, ops and memory';
    ELSIF (last >= 1) IS NOT TRUE THEN
        RAISE 'A check needs at least one earlier run';
    END IF;
    PERFORM _require_thresholds(
        min_change, min_step_change, min_memory_change, min_share, min_samples, min_score, run_noise
    );
    ids := CASE WHEN baseline IS NULL THEN _earlier_runs(id, baseline_tags, last) ELSE ARRAY[_run_id(baseline)] END;

    findings := ARRAY(SELECT f FROM _check_ending(id) AS f);
    IF 'health' = ANY (wanted) THEN
        findings := findings || ARRAY(SELECT f FROM _check_health(ids, id, accepted) AS f);
    END IF;
    IF ids = '{}' THEN
        findings := findings || ARRAY(
            SELECT f FROM unnest(all_parts[2:]) AS part, _finding(part, 'not_judged', 'No earlier run has the baseline tag.') AS f
            WHERE part.part = ANY (wanted)
        );
    ELSIF wanted && all_parts[2:] THEN
        WITH every_op AS MATERIALIZED (
            SELECT c.verdict,
                CASE WHEN c.verdict = 'slower' OR c.memory_verdict = 'grown' OR c.op_name LIKE ANY (accepted) THEN c END AS op
            FROM _compare_ops(ids, id, min_change, min_share, min_samples, min_score, min_memory_change) AS c
        )
        SELECT
            ARRAY(SELECT op FROM every_op WHERE (op).rank IS NOT NULL),
            (SELECT jsonb_object_agg(verdict, ops) FROM (SELECT verdict, count(*) AS ops FROM every_op GROUP BY 1) AS n)
        INTO compared, verdicts;
        findings := findings || ARRAY(
            SELECT f FROM _check_step(
                ids, id, parts IS NOT NULL,
                (SELECT coalesce(sum(greatest(gained_us, 0)), 0) FROM unnest(compared) WHERE op_name LIKE ANY (accepted)),
                min_step_change, min_share, min_samples, min_score, run_noise
            ) AS f
            WHERE 'step' = ANY (wanted)
        ) || ARRAY(
            SELECT f FROM _check_ops(ids, id, compared, verdicts, accepted, min_samples) AS f WHERE 'ops' = ANY (wanted)
        ) || ARRAY(
            SELECT f FROM _check_memory(ids, id, compared, accepted, min_memory_change) AS f WHERE 'memory' = ANY (wanted)
        );
    END IF;

    RETURN QUERY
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
        _level_runs(ids, id, f)
    FROM unnest(findings) AS f;
END
$$;

COMMENT ON FUNCTION check_run IS 'The gate: fails on a crash, a new fault, a slower step, a slower op or grown memory. Give a baseline, or baseline_tags such as {"branch": "main"} for the last earlier runs that have them, of which those at the present level count. Without parts it judges what it can, and has too little evidence only if that is nothing; each part that is named (health, step, ops, memory) must be judged. accepted_ops are names, with * for any text, that do not fail it. The thresholds are those of compare_runs and compare_timings.';
