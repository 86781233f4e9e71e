-- A short cut through the comparison of tensors, which reads one pair of each output that differs.
--
-- Where both runs recorded an output alike, and made it equally often in each step that they share,
-- the n-th digests of a block belong to the n-th pair. All other outputs go pair by pair. A digest
-- (tensors/digests.py) must cover just the columns that 34_tensor_difference.sql reads.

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

-- The bytes 0 to 127.
CREATE OR REPLACE FUNCTION _places_in_block() RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT string_agg(set_byte('\x00', 0, place), '') FROM generate_series(0, 127) AS place);

-- A block without the tensors of those steps that the other run's block lacks.
CREATE OR REPLACE FUNCTION _in_shared_steps(own tensor_digests, other tensor_digests) RETURNS tensor_digests
LANGUAGE plpgsql IMMUTABLE SET search_path = tfarchive SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    steps CONSTANT bytea := own.steps || '';  -- Decompressed once, and not for each tensor.
    digests CONSTANT bytea := own.digests || '';
    start CONSTANT integer := own.first_step / 128 * 128;
    places integer[];
BEGIN
    -- Usually the other run just ended sooner.
    IF rtrim(steps, substr(_places_in_block(), other.last_step - start + 2)) = other.steps THEN
        own.digests := substr(digests, 1, 8 * other.tensor_count);
        own.tensor_count := other.tensor_count;
        own.first_step := other.first_step;
        own.last_step := other.last_step;
        own.steps := other.steps;
        RETURN own;
    END IF;
    places := ARRAY(SELECT DISTINCT get_byte(other.steps, generate_series(0, other.tensor_count - 1)));
    SELECT count(*), start + min(get_byte(steps, n)), start + max(get_byte(steps, n)),
        coalesce(string_agg(substr(steps, n + 1, 1), ''), ''), coalesce(string_agg(substr(digests, 8 * n + 1, 8), ''), '')
    INTO own.tensor_count, own.first_step, own.last_step, own.steps, own.digests
    FROM (SELECT generate_series(0, own.tensor_count - 1)) AS tensors (n)
    WHERE get_byte(steps, n) = ANY (places);
    RETURN own;
END
$$;


-- For each of the given outputs, the tensor that had the given turn, from 1, in the given step.
CREATE OR REPLACE FUNCTION _tensors_in_turn(id integer, output_ids integer[], steps integer[], turns integer[])
RETURNS TABLE (output_id integer, tensor tensors)
LANGUAGE plpgsql STABLE STRICT ROWS 5000 SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_column
DECLARE
    near record;
BEGIN
    -- A look-up is not cheap, so steps that are near each other share one.
    FOR near IN
        SELECT min(step) AS from_step, max(step) AS to_step, array_agg(output_id) AS output_ids,
            array_agg(coalesce(step, -1)) AS steps, array_agg(turn) AS turns
        FROM (SELECT unnest(output_ids), unnest(steps), unnest(turns)) AS given (output_id, step, turn)
        GROUP BY step / 32
    LOOP
        RETURN QUERY
        SELECT output_id, tensor
        FROM (
            SELECT t.output_id, t::tensors AS tensor, wanted.turn,
                row_number() OVER (PARTITION BY t.output_id ORDER BY t.seq)
            FROM tensors AS t
            JOIN (SELECT unnest(near.output_ids), unnest(near.steps), unnest(near.turns))
                AS wanted (output_id, step, turn) ON (wanted.output_id, wanted.step) = (t.output_id, coalesce(t.step, -1))
            WHERE t.run_id = id
                AND (t.step BETWEEN near.from_step AND near.to_step OR near.from_step IS NULL AND t.step IS NULL)
        ) AS in_step
        WHERE row_number = turn;
    END LOOP;
END
$$;


-- The rows that _compare_pair_by_pair gives, and a test holds it to that. But where the digests alone
-- prove a difference, `old` and `measured` are left to the caller, which needs few: `turn` finds them.
CREATE OR REPLACE FUNCTION _compare_outputs(
    baseline_id integer, id integer, baseline_op_ids bigint[], op_ids bigint[],
    rtol double precision, atol double precision
) RETURNS TABLE (
    output_id integer, baseline_output_id integer, compared bigint, first_step integer, last_step integer,
    evidence text, old tensors, new tensors, measured _value_difference, turn integer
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
        FROM (SELECT unnest(baseline_op_ids), unnest(op_ids)) AS p (baseline_op_id, op_id)
        JOIN _pairable_outputs AS o ON o.run_id = baseline_id AND o.op_id = p.baseline_op_id
    ), streams AS MATERIALIZED (
        SELECT b.op_id AS baseline_op_id, r.op_id, r.slot, b.output_id AS baseline_output_id, r.output_id, r.evidence,
            r.mode IN ('CURT_HEALTH', 'CONCISE_HEALTH', 'FULL_HEALTH') AS has_only_counts,
            are_digested AND b.mode = r.mode AND (b.evidence = r.evidence) IS TRUE AND (b.dtype <> r.dtype) IS NOT TRUE
                AS is_alike,
            greatest(b.first_step, r.first_step) AS from_step, least(b.last_step, r.last_step) AS to_step
        FROM baseline_outputs AS b
        JOIN _pairable_outputs AS r ON r.run_id = id AND r.op_id = b.new_op_id AND r.slot = b.slot
    ), unlike AS MATERIALIZED (
        -- An op's slot has several outputs if it changed its device, mode or dtype.
        SELECT op_id, slot FROM streams GROUP BY op_id, slot HAVING count(*) > 1 OR NOT bool_and(is_alike)
    ), blocks AS (
        SELECT s.output_id, s.baseline_output_id, s.evidence, s.has_only_counts,
            CASE WHEN position(b.steps IN r.steps) = 0 THEN _in_shared_steps(b, r) ELSE b END AS old,
            CASE WHEN position(r.steps IN b.steps) = 0 THEN _in_shared_steps(r, b) ELSE r END AS new
        FROM streams AS s
        JOIN _digests_of(baseline_id) AS b ON b.output_id = s.baseline_output_id
        JOIN _digests_of(id) AS r ON r.output_id = s.output_id AND r.block = b.block
        WHERE s.evidence <> 'nothing' AND NOT EXISTS (SELECT FROM unlike AS u WHERE (u.op_id, u.slot) = (s.op_id, s.slot))
        OFFSET 0
    ), summed AS (
        SELECT output_id, baseline_output_id, evidence, has_only_counts, sum((new).tensor_count) AS compared,
            min((new).first_step) AS first_step, max((new).last_step) AS last_step,
            bool_and(((old).steps = (new).steps) IS TRUE) AS is_in_step,
            -- The first block that differs. Tensors without a step come last, and so does -1 as bytes.
            min((new).first_step) FILTER (WHERE (old).digests <> (new).digests) AS unequal_from,
            min(ARRAY[int4send((new).block), (new).steps, (old).digests, (new).digests])
                FILTER (WHERE (old).digests <> (new).digests) AS unequal
        FROM blocks GROUP BY output_id, baseline_output_id, evidence, has_only_counts
    ), located AS MATERIALIZED (
        -- That block's first unequal pair, by step and then by record. It is the n-th, from 0.
        SELECT output_id, baseline_output_id, evidence, has_only_counts, compared, first_step, last_step, is_in_step,
            unequal_from / 128 * 128 + get_byte(steps, n) AS step,
            -- It has the first turn, unless its step occurs earlier in the block.
            CASE WHEN position(substr(steps, n + 1, 1) IN steps) <= n THEN (
                SELECT count(*)::integer FROM generate_series(0, n) AS earlier
                WHERE get_byte(steps, earlier) = get_byte(steps, n)
            ) WHEN n IS NOT NULL THEN 1 END AS turn
        FROM (
            SELECT *, CASE WHEN is_in_step AND steps IS NOT NULL THEN (
                SELECT min(get_byte(steps, n) * 65536 + n) % 65536
                FROM (SELECT generate_series(0, length(steps) - 1)) AS pairs (n)
                WHERE substr(old_digests, 8 * n + 1, 8) <> substr(digests, 8 * n + 1, 8)
            ) END AS n
            FROM (SELECT *, unequal[2] AS steps, unequal[3] AS old_digests, unequal[4] AS digests FROM summed OFFSET 0) AS s
            OFFSET 0
        ) AS first_unequal
    ), news AS (
        SELECT _tensors_in_turn(id, array_agg(output_id), array_agg(step), array_agg(turn)) AS found
        FROM located WHERE turn IS NOT NULL
    ), olds AS (
        SELECT _tensors_in_turn(baseline_id, array_agg(baseline_output_id), array_agg(step), array_agg(turn)) AS found
        FROM located WHERE turn IS NOT NULL AND NOT has_only_counts
    ), judged AS MATERIALIZED (
        SELECT output_id, baseline_output_id, compared, first_step, last_step,
            coalesce((first).evidence, evidence) AS evidence, old, new, (first).measured,
            CASE WHEN has_only_counts THEN turn END AS turn,
            -- Unequal values may be within the tolerances, and unequal shapes partly unknown.
            is_in_step AND (
                turn IS NULL OR has_only_counts AND (new).seq IS NOT NULL OR ((first).measured).difference IS NOT NULL
            ) AS is_decided
        FROM (
            SELECT l.*, (b.found).tensor AS old, (r.found).tensor AS new, _first_difference(
                CASE WHEN l.turn IS NOT NULL AND NOT l.has_only_counts THEN ARRAY[(b.found).tensor] END,
                CASE WHEN NOT l.has_only_counts THEN ARRAY[(r.found).tensor] END, rtol, atol
            ) AS first
            FROM located AS l
            LEFT JOIN olds AS b ON (b.found).output_id = l.baseline_output_id
            LEFT JOIN news AS r ON (r.found).output_id = l.output_id
            OFFSET 0
        ) AS fetched
    ), rest AS (
        SELECT array_agg(baseline_op_id) AS baseline_op_ids, array_agg(op_id) AS op_ids,
            min(from_step) AS from_step, max(to_step) AS to_step
        FROM (
            SELECT baseline_op_id, op_id, min(from_step) AS from_step, max(to_step) AS to_step
            FROM (
                SELECT s.* FROM streams AS s JOIN unlike USING (op_id, slot)
                UNION ALL
                SELECT s.* FROM streams AS s JOIN judged USING (output_id) WHERE NOT is_decided
            ) AS each_stream
            GROUP BY baseline_op_id, op_id
        ) AS undecided
    )
    SELECT output_id, baseline_output_id, compared, first_step, last_step, evidence, old, new, measured, turn
    FROM judged WHERE is_decided AND compared > 0
    UNION ALL
    SELECT (c).*, NULL
    FROM (
        SELECT _compare_pair_by_pair(baseline_id, id, rest.baseline_op_ids, rest.op_ids, from_step, to_step, rtol, atol)
        FROM rest
    ) AS slow (c)
    WHERE (c).output_id NOT IN (SELECT output_id FROM judged WHERE is_decided);
END
$$;
