-- A short cut through the comparison of tensors, which reads one pair of each output that differs.
--
-- Where both runs recorded an output alike, and made it equally often in each step that they share,
-- the n-th digests of a block belong to the n-th pair. All other outputs go pair by pair. The digests
-- judge nothing, but tensors/digests.py must cover every column that 34_tensor_difference.sql reads.

CREATE OR REPLACE FUNCTION _is_digested(id integer) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    digested CONSTANT bigint := (SELECT coalesce(sum(tensor_count), 0) FROM tensor_digests WHERE run_id = id);
BEGIN
    RETURN digested = (SELECT tensors FROM run_totals WHERE run_id = id);
END
$$;

-- In a function of its own, so that Citus asks one shard.
CREATE OR REPLACE FUNCTION _digests_of(id integer) RETURNS SETOF tensor_digests
LANGUAGE plpgsql STABLE ROWS 10000 SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM tensor_digests WHERE run_id = id;
END
$$;

-- A block without the tensors of those steps that the other run's block lacks.
CREATE OR REPLACE FUNCTION _in_shared_steps(own tensor_digests, other tensor_digests) RETURNS tensor_digests
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    places CONSTANT integer[] := ARRAY(
        SELECT DISTINCT get_byte(other.steps, generate_series(0, length(other.steps) - 1))
    );
    steps CONSTANT bytea := own.steps || '';  -- Decompressed once, and not for each tensor.
    digests CONSTANT bytea := own.digests || '';
BEGIN
    SELECT count(*), min(get_byte(steps, n)) + own.first_step / 128 * 128, max(get_byte(steps, n)) + own.first_step / 128 * 128,
        coalesce(string_agg(substr(steps, n + 1, 1), ''), ''), coalesce(string_agg(substr(digests, 8 * n + 1, 8), ''), '')
    INTO own.tensor_count, own.first_step, own.last_step, own.steps, own.digests
    FROM (SELECT generate_series(0, length(steps) - 1)) AS tensors (n)
    WHERE get_byte(steps, n) = ANY (places);
    RETURN own;
END
$$;


-- For each of the given outputs, the tensor that had the given turn, from 1, in the given step.
CREATE OR REPLACE FUNCTION _tensors_in_turn(id integer, output_ids integer[], steps integer[], turns integer[])
RETURNS SETOF tensors
LANGUAGE plpgsql STABLE STRICT ROWS 5000 SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    wanted record;
BEGIN
    -- A look-up is not cheap, so steps that are near each other share one.
    FOR wanted IN
        SELECT min(step) AS from_step, max(step) AS to_step,
            array_agg(output_id * 4294967296 + coalesce(step, 0)) AS in_steps,
            array_agg(output_id * 4294967296 + turn) AS in_turns
        FROM unnest(output_ids, steps, turns) AS given (output_id, step, turn)
        GROUP BY step / 32
    LOOP
        RETURN QUERY
        SELECT (tensor).*
        FROM (
            SELECT t::tensors AS tensor, output_id, row_number() OVER (PARTITION BY output_id ORDER BY seq) AS turn
            FROM tensors AS t
            WHERE run_id = id
                AND (step BETWEEN wanted.from_step AND wanted.to_step OR wanted.from_step IS NULL AND step IS NULL)
                AND output_id * 4294967296 + coalesce(step, 0) = ANY (wanted.in_steps)
        ) AS in_step
        WHERE output_id * 4294967296 + turn = ANY (wanted.in_turns);
    END LOOP;
END
$$;


-- The same rows as _compare_pair_by_pair gives, and a test holds it to that.
CREATE OR REPLACE FUNCTION _compare_outputs(
    baseline_id integer, id integer, baseline_op_ids bigint[], op_ids bigint[],
    rtol double precision, atol double precision
) RETURNS TABLE (
    output_id integer, baseline_output_id integer, compared bigint, first_step integer, last_step integer,
    evidence text, old tensors, new tensors, measured _value_difference
)
LANGUAGE plpgsql STABLE ROWS 5000
SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_column
DECLARE
    are_digested CONSTANT boolean := _is_digested(baseline_id) AND _is_digested(id);
BEGIN
    RETURN QUERY
    WITH baseline_outputs AS MATERIALIZED (
        SELECT p.op_id AS new_op_id, o.*
        FROM unnest(baseline_op_ids, op_ids) AS p (baseline_op_id, op_id)
        JOIN _pairable_outputs AS o ON o.run_id = baseline_id AND o.op_id = p.baseline_op_id
    ), streams AS MATERIALIZED (
        -- An op's slot has several outputs if it changed its device, mode or dtype.
        SELECT min(b.op_id) AS baseline_op_id, r.op_id, min(b.output_id) AS baseline_output_id,
            min(r.output_id) AS output_id, min(r.evidence COLLATE "C") AS evidence,
            are_digested AND count(*) = 1
                AND bool_and(b.mode = r.mode AND (b.evidence = r.evidence) IS TRUE AND (b.dtype <> r.dtype) IS NOT TRUE)
                AS is_alike,
            min(greatest(b.first_step, r.first_step)) AS from_step, max(least(b.last_step, r.last_step)) AS to_step
        FROM baseline_outputs AS b
        JOIN _pairable_outputs AS r ON r.run_id = id AND r.op_id = b.new_op_id AND r.slot = b.slot
        GROUP BY r.op_id, b.slot
    ), blocks AS MATERIALIZED (
        SELECT output_id, (new).tensor_count, (new).first_step, (new).last_step,
            ((old).steps = (new).steps) IS TRUE AS is_in_step,
            -- Tensors without a step come last.
            CASE WHEN (old).digests <> (new).digests THEN coalesce((new).first_step, 2147483647) END AS differs_from,
            (new).steps || '' AS steps, nullif((old).digests, (new).digests) || '' AS old_digests,
            nullif((new).digests, (old).digests) || '' AS digests
        FROM (
            SELECT s.output_id,
                CASE WHEN position(b.steps IN r.steps) = 0 THEN _in_shared_steps(b, r) ELSE b END AS old,
                CASE WHEN position(r.steps IN b.steps) = 0 THEN _in_shared_steps(r, b) ELSE r END AS new
            FROM streams AS s
            JOIN _digests_of(baseline_id) AS b ON b.output_id = s.baseline_output_id
            JOIN _digests_of(id) AS r ON r.output_id = s.output_id AND r.block = b.block
            WHERE s.is_alike AND s.evidence <> 'nothing'
            OFFSET 0
        ) AS shared
    ), summed AS (
        SELECT output_id, sum(tensor_count) AS compared, min(first_step) AS first_step, max(last_step) AS last_step,
            bool_and(is_in_step) AS is_in_step, min(differs_from) AS differs_from
        FROM blocks GROUP BY output_id
    ), located AS MATERIALIZED (
        SELECT output_id, baseline_output_id, evidence, compared, first_step, last_step,
            block_step / 128 * 128 + get_byte(steps, n) AS step,
            CASE position(substr(steps, n + 1, 1) IN steps) WHEN n + 1 THEN 1 ELSE (
                SELECT nullif(count(*), 0)::integer FROM generate_series(0, n) AS earlier
                WHERE get_byte(steps, earlier) = get_byte(steps, n)
            ) END AS turn
        FROM (
            SELECT output_id, s.baseline_output_id, s.evidence, t.compared, t.first_step, t.last_step,
                b.first_step AS block_step, b.steps,
                CASE WHEN differs_from IS NOT NULL THEN (
                    SELECT min(get_byte(b.steps, n) * 65536 + n) % 65536
                    FROM (SELECT generate_series(0, b.tensor_count - 1)) AS pairs (n)
                    WHERE substr(b.old_digests, 8 * n + 1, 8) <> substr(b.digests, 8 * n + 1, 8)
                ) END AS n
            FROM streams AS s
            LEFT JOIN summed AS t USING (output_id)
            LEFT JOIN blocks AS b USING (output_id, differs_from)
            WHERE s.is_alike AND t.is_in_step IS NOT FALSE
            OFFSET 0
        ) AS first_unequal
    ), wanted AS (
        SELECT array_agg(baseline_output_id) AS old_ids, array_agg(output_id) AS ids, array_agg(step) AS steps,
            array_agg(turn) AS turns
        FROM located WHERE turn IS NOT NULL
    ), fetched AS (
        SELECT l.*, b.tensor AS old, r.tensor AS new,
            CASE WHEN l.turn IS NOT NULL THEN _compare_summaries(b.tensor, r.tensor) END AS of_summaries,
            _first_difference(CASE WHEN (b.tensor).value_digest IS NOT NULL THEN ARRAY[b.tensor] END, ARRAY[r.tensor], rtol, atol)
                AS of_values
        FROM located AS l
        LEFT JOIN (SELECT _tensors_in_turn(baseline_id, old_ids, steps, turns) FROM wanted) AS b (tensor)
            ON (b.tensor).output_id = l.baseline_output_id
        LEFT JOIN (SELECT _tensors_in_turn(id, ids, steps, turns) FROM wanted) AS r (tensor)
            ON (r.tensor).output_id = l.output_id
        OFFSET 0
    ), decided AS MATERIALIZED (
        SELECT output_id, baseline_output_id, compared, first_step, last_step,
            coalesce((of_values).evidence, evidence COLLATE "default") AS evidence, old, new,
            CASE WHEN turn IS NOT NULL
                THEN coalesce((of_values).measured, (of_summaries, NULL, NULL, NULL)::_value_difference)
            END AS measured
        FROM fetched
        -- Unequal values may be within the tolerances, and unequal shapes partly unknown.
        WHERE turn IS NULL OR coalesce(of_summaries, ((of_values).measured).difference) IS NOT NULL
    ), rest AS (
        SELECT array_agg(baseline_op_id) AS baseline_op_ids, array_agg(op_id) AS op_ids,
            min(from_step) AS from_step, max(to_step) AS to_step
        FROM (
            SELECT baseline_op_id, op_id, min(from_step) AS from_step, max(to_step) AS to_step
            FROM streams AS s
            WHERE NOT EXISTS (SELECT FROM decided AS d WHERE d.output_id = s.output_id)
            GROUP BY baseline_op_id, op_id
        ) AS undecided
    )
    SELECT * FROM decided WHERE compared > 0
    UNION ALL
    SELECT (c).*
    FROM (
        SELECT _compare_pair_by_pair(baseline_id, id, rest.baseline_op_ids, rest.op_ids, from_step, to_step, rtol, atol)
        FROM rest
    ) AS slow (c)
    WHERE (c).output_id NOT IN (SELECT output_id FROM decided);
END
$$;
