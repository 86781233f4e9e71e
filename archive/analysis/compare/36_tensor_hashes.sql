-- A short cut through the comparison of tensors, several times as fast as going pair by pair.
--
-- Each output's tensors are read once, into an array of hashes. Where both runs made the output in
-- the same steps and recorded it alike, the n-th hashes belong to the n-th pair, and only the first
-- pair that differs is fetched. All other outputs go pair by pair. The hashes judge nothing, but must
-- cover every column that 34_tensor_difference.sql reads.

-- The tensors of each output in order of step and record; -1 stands for no step. `evidence` is what
-- all of them record, and NULL if that varies.
CREATE OR REPLACE FUNCTION _tensor_hashes(id integer, from_step integer, to_step integer)
RETURNS TABLE (output_id integer, evidence text, steps integer[], seqs integer[], hashes bigint[])
LANGUAGE plpgsql STABLE ROWS 5000
SET search_path = tfarchive SET plan_cache_mode = force_custom_plan
SET enable_hashagg = on  -- Confines the set_config below to this call.
-- Parallel workers would lose the stored order, which spares most outputs a sort.
SET max_parallel_workers_per_gather = 0 AS $$
#variable_conflict use_column
DECLARE
    every_step CONSTANT integer[] := ARRAY(SELECT generate_series(from_step, to_step));
BEGIN
    -- Grouping by hash is twice as fast as by sorting, but holds up to 54 bytes a tensor in memory.
    IF (SELECT tensors > 2000000 FROM run_totals WHERE run_id = id) THEN
        PERFORM set_config('enable_hashagg', 'off', true);
    END IF;
    RETURN QUERY
    WITH stored AS (
        SELECT output_id,
            CASE
                WHEN count(value_digest) = count(*) OR count(value_digest) = 0
                    AND count(is_nonfinite) IN (0, count(*)) AND count(element_count) IN (0, count(*))
                THEN _evidence(count(value_digest) > 0, count(is_nonfinite) > 0, count(element_count) > 0)
            END AS evidence,
            array_agg(coalesce(step, -1)) AS steps, array_agg(seq) AS seqs,
            -- The counts go in as seeds, of which all 64 bits are used. Hashing a row takes far longer.
            array_agg(
                hashint4extended(coalesce(rank, -1), coalesce(element_count, -1) #
                hashint4extended(0, coalesce(zero_count, -1) #
                hashint4extended(0, coalesce(negative_count, -1) # CASE
                    WHEN shape IS NOT NULL OR value_digest IS NOT NULL
                        THEN hash_record_extended((shape, value_digest), 0)
                    WHEN is_nonfinite THEN hashint4extended(0, coalesce(nan_count, -1) #
                        hashint4extended(0, coalesce(pos_inf_count, -1) #
                        hashint4extended(0, coalesce(neg_inf_count, -1))))
                    ELSE 0
                END)))
            ) AS hashes
        FROM _tensors_of(id, id)
        WHERE step BETWEEN from_step AND to_step OR step IS NULL
        GROUP BY output_id
    )
    SELECT s.output_id, s.evidence, coalesce(sorted.steps, s.steps), coalesce(sorted.seqs, s.seqs),
        coalesce(sorted.hashes, s.hashes)
    FROM stored AS s,
    LATERAL (
        SELECT array_agg(step) AS steps, array_agg(seq) AS seqs, array_agg(hash) AS hashes
        FROM (
            SELECT unnest(s.steps), unnest(s.seqs), unnest(s.hashes)
            -- Most outputs are made once a step, and were stored in that order.
            WHERE s.steps[1] < 0
                OR s.steps <> every_step[s.steps[1] - from_step + 1:s.steps[1] - from_step + cardinality(s.steps)]
            ORDER BY 1, 2
        ) AS tensor (step, seq, hash)
    ) AS sorted;
END
$$;


-- One tensor of each of the given outputs. Their steps narrow the search.
CREATE OR REPLACE FUNCTION _tensors_at(id integer, output_ids integer[], seqs integer[], steps integer[])
RETURNS SETOF tensors
LANGUAGE plpgsql STABLE STRICT ROWS 5000 SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    from_step CONSTANT integer := (SELECT min(step) FROM unnest(steps) AS step WHERE step >= 0);
    to_step CONSTANT integer := (SELECT max(step) FROM unnest(steps) AS step);
    keys CONSTANT bigint[] := ARRAY(SELECT unnest(output_ids) * 4294967296 + unnest(seqs));
BEGIN
    RETURN QUERY
    SELECT * FROM tensors
    WHERE run_id = id AND (step BETWEEN from_step AND to_step OR step IS NULL)
        AND output_id * 4294967296 + seq = ANY (keys);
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
BEGIN
    RETURN QUERY
    WITH baseline_outputs AS MATERIALIZED (
        SELECT p.op_id AS new_op_id, o.*
        FROM unnest(baseline_op_ids, op_ids) AS p (baseline_op_id, op_id)
        JOIN _pairable_outputs AS o ON o.run_id = baseline_id AND o.op_id = p.baseline_op_id
    ), streams AS MATERIALIZED (
        -- An op's slot has several outputs if it changed its device, mode or dtype.
        SELECT min(b.op_id) AS baseline_op_id, r.op_id, min(b.output_id) AS baseline_output_id,
            min(r.output_id) AS output_id,
            count(*) = 1 AND bool_and(b.mode = r.mode AND (b.dtype <> r.dtype) IS NOT TRUE) AS is_alike,
            min(greatest(b.first_step, r.first_step)) AS from_step, max(least(b.last_step, r.last_step)) AS to_step
        FROM baseline_outputs AS b
        JOIN _pairable_outputs AS r ON r.run_id = id AND r.op_id = b.new_op_id AND r.slot = b.slot
        GROUP BY r.op_id, b.slot
    ), span AS (
        SELECT min(from_step) AS from_step, max(to_step) AS to_step FROM streams WHERE is_alike
    ), shared AS (
        -- Each side without the steps before or after the other's. width_bucket is a binary search.
        SELECT s.output_id, s.baseline_output_id, r.evidence,
            b.steps[b_first:b_last] AS old_steps, b.seqs[b_first:b_last] AS old_seqs,
            b.hashes[b_first:b_last] AS old_hashes,
            r.steps[r_first:r_last] AS steps, r.seqs[r_first:r_last] AS seqs, r.hashes[r_first:r_last] AS hashes
        FROM streams AS s
        JOIN _tensor_hashes(baseline_id, (SELECT from_step FROM span), (SELECT to_step FROM span)) AS b
            ON b.output_id = s.baseline_output_id
        JOIN _tensor_hashes(id, (SELECT from_step FROM span), (SELECT to_step FROM span)) AS r
            ON r.output_id = s.output_id
        CROSS JOIN LATERAL (
            SELECT width_bucket(r.steps[1] - 1, b.steps) + 1, width_bucket(r.steps[cardinality(r.steps)], b.steps),
                width_bucket(b.steps[1] - 1, r.steps) + 1, width_bucket(b.steps[cardinality(b.steps)], r.steps)
        ) AS bounds (b_first, b_last, r_first, r_last)
        -- As a plain equality, the planner could join the runs by evidence alone, in quadratic time.
        WHERE s.is_alike AND (b.evidence = r.evidence) IS TRUE
        OFFSET 0
    ), decided AS MATERIALIZED (
        SELECT output_id, baseline_output_id, evidence, cardinality(steps) AS compared,
            steps[width_bucket(-1, steps) + 1] AS first_step, nullif(steps[cardinality(steps)], -1) AS last_step,
            steps[turn] AS step, old_seqs[turn] AS old_seq, seqs[turn] AS seq
        FROM (
            SELECT *, CASE WHEN old_hashes <> hashes THEN (
                SELECT n FROM (SELECT generate_series(1, cardinality(hashes))) AS turns (n)
                WHERE old_hashes[n] <> hashes[n] LIMIT 1
            ) END AS turn
            FROM shared
            -- Unequal values may be within the tolerances, and unequal shapes partly unknown.
            WHERE old_steps = steps AND (evidence IN ('counts', 'finiteness') OR old_hashes = hashes)
            OFFSET 0
        ) AS paired
    ), wanted AS (
        SELECT array_agg(baseline_output_id) AS old_ids, array_agg(old_seq) AS old_seqs,
            array_agg(output_id) AS ids, array_agg(seq) AS seqs, array_agg(step) AS steps
        FROM decided WHERE seq IS NOT NULL
    ), rest AS (
        SELECT array_agg(baseline_op_id) AS baseline_op_ids, array_agg(op_id) AS op_ids,
            min(from_step) AS from_step, max(to_step) AS to_step
        FROM (
            SELECT baseline_op_id, op_id, min(from_step) AS from_step, max(to_step) AS to_step
            FROM streams LEFT JOIN decided USING (output_id)
            WHERE decided.compared IS NULL
            GROUP BY baseline_op_id, op_id
        ) AS undecided
    )
    SELECT s.output_id, s.baseline_output_id, s.compared::bigint, s.first_step, s.last_step, s.evidence, b.tensor, r.tensor,
        CASE WHEN s.seq IS NOT NULL THEN (_compare_summaries(b.tensor, r.tensor), NULL, NULL, NULL)::_value_difference END
    FROM decided AS s
    LEFT JOIN (SELECT _tensors_at(baseline_id, old_ids, old_seqs, steps) FROM wanted) AS b (tensor)
        ON (b.tensor).output_id = s.baseline_output_id
    LEFT JOIN (SELECT _tensors_at(id, ids, seqs, steps) FROM wanted) AS r (tensor)
        ON (r.tensor).output_id = s.output_id
    WHERE s.compared > 0 AND s.evidence <> 'nothing'
    UNION ALL
    SELECT (c).*
    FROM (
        SELECT _compare_pair_by_pair(baseline_id, id, rest.baseline_op_ids, rest.op_ids, from_step, to_step, rtol, atol)
        FROM rest
    ) AS slow (c)
    WHERE (c).output_id NOT IN (SELECT output_id FROM decided);
END
$$;
