-- Pairs each tensor of one run with its counterpart in the other, and compares the pairs one by one.

-- The outputs whose tensors can be paired. A negative slot stands in for one that is unknown.
-- Dataset functions, which have no steps, run on many threads: their order pairs nothing.
-- `evidence` is what all of an output's tensors record, and NULL if some of them are blank.
CREATE OR REPLACE VIEW _pairable_outputs AS
SELECT run_id, output_id, op_id, coalesce(slot, -1 - position) AS slot, mode, dtype, first_step, last_step,
    CASE WHEN checked_count IN (0, tensor_count) THEN _evidence(
        mode = 'FULL_TENSOR' AND dtype IS NOT NULL, checked_count > 0, element_total IS NOT NULL
    ) END AS evidence
FROM outputs
WHERE NOT (kind = 'graph' AND first_step IS NULL);

-- Why no tensor of one run can be paired with one of the other, or NULL.
CREATE OR REPLACE FUNCTION _tensor_obstacle(baseline_id integer, id integer) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    side record;
BEGIN
    FOR side IN
        SELECT r.run_id, r.name, r.pruned_at, t.tensors, t.executions,
            ARRAY(SELECT kind FROM run_caveats AS c WHERE c.run_id = r.run_id) AS gaps
        FROM runs AS r JOIN run_totals AS t USING (run_id)
        WHERE r.run_id IN (baseline_id, id) AND t.run_id IN (baseline_id, id)
        ORDER BY r.run_id = id
    LOOP
        IF side.tensors = 0 THEN
            RETURN format('%s recorded no tensors', side.name);
        ELSIF side.pruned_at IS NOT NULL THEN
            RETURN format('the tensors of %s were pruned', side.name);
        ELSIF NOT EXISTS (SELECT FROM outputs WHERE run_id = side.run_id AND mode <> 'NO_TENSOR') THEN
            RETURN format('%s was recorded in NO_TENSOR mode', side.name);
        ELSIF baseline_id = id THEN
            CONTINUE;
        ELSIF 'uncertain_steps' = ANY(side.gaps)
            OR ('counted_steps' = ANY(side.gaps) AND side.gaps && ARRAY['ring_buffer', 'damaged'])
        THEN
            RETURN format('%s lost records, so its steps cannot be numbered', side.name);
        -- Tensor ids count from the start of the process, so equal ones show that equally much was dropped.
        ELSIF 'ring_buffer' = ANY(side.gaps) AND side.executions = 1000 THEN
            CONTINUE WHEN (
                SELECT count(DISTINCT output_tensor_ids) = 1 AND count(DISTINCT run_id) = 2
                FROM executions WHERE run_id IN (baseline_id, id) AND seq = 0
            );
            RETURN format('a ring buffer dropped the first executions of %s, so its steps cannot be numbered', side.name);
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- The reason to give when a comparison of tensors has no row at all.
CREATE OR REPLACE FUNCTION _why_nothing_compared(baseline_id integer, id integer) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(_tensor_obstacle(baseline_id, id), 'no matched op has comparable tensors in a step of both runs');


-- One row for each output that both runs recorded of the given pairs of ops, which have no
-- step in common outside from_step to to_step.
--
-- The n-th tensor of an output within a step is paired with the n-th in the other run. Where
-- records were lost, that holds only in the steps that have equally many on both sides.
CREATE OR REPLACE FUNCTION _compare_pair_by_pair(
    baseline_id integer, id integer, baseline_op_ids bigint[], op_ids bigint[], from_step integer, to_step integer,
    rtol double precision, atol double precision
) RETURNS TABLE (
    output_id integer, baseline_output_id integer, compared bigint, first_step integer, last_step integer,
    evidence text, old tensors, new tensors, measured _value_difference
)
LANGUAGE plpgsql STABLE ROWS 5000
SET search_path = tfarchive SET plan_cache_mode = force_custom_plan
-- The planner takes a run that it has not sampled for one row: under a second against minutes.
SET enable_nestloop = off AS $$
#variable_conflict use_column
DECLARE
    is_whole CONSTANT boolean := NOT EXISTS (
        SELECT FROM run_caveats
        WHERE run_id IN (baseline_id, id) AND kind IN (
            'ring_buffer', 'missing_traces', 'damaged', 'unfinished_file', 'unfinished_call', 'ingest_unfinished'
        )
    );
    weakest_first CONSTANT text[] := '{shapes, finiteness, counts, values}';
    olds tensors[];
    news tensors[];
    remark text;
    remark_seq integer;
    first record;
BEGIN
    IF op_ids IS NULL THEN
        RETURN;
    END IF;
    FOR output_id, baseline_output_id, compared, first_step, last_step, evidence, olds, news, remark, remark_seq IN
        WITH streams AS MATERIALIZED (
            SELECT side.is_baseline, o.output_id, o.dtype, side.pair * 4294967296 + o.slot AS stream
            FROM (
                SELECT true, baseline_id, * FROM unnest(baseline_op_ids) WITH ORDINALITY
                UNION ALL
                SELECT false, id, * FROM unnest(op_ids) WITH ORDINALITY
            ) AS side (is_baseline, run_id, op_id, pair)
            JOIN _pairable_outputs AS o USING (run_id, op_id)
            WHERE o.run_id IN (baseline_id, id)
        ), numbered AS NOT MATERIALIZED (
            SELECT t.*, t::tensors AS tensor, s.is_baseline, s.stream, s.dtype, coalesce(t.step, -1) AS at_step,
                row_number() OVER in_step AS turn, count(*) OVER in_step AS turns
            FROM _tensors_of(baseline_id, id) AS t
            JOIN streams AS s ON s.output_id = t.output_id
            WHERE t.step BETWEEN from_step AND to_step OR t.step IS NULL
            WINDOW in_step AS (
                PARTITION BY t.run_id, s.is_baseline, s.stream, coalesce(t.step, -1) ORDER BY t.seq
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
            )
        ), paired AS (
            SELECT r.stream, r.step, r.seq, r.output_id, b.output_id AS baseline_output_id,
                b.tensor AS old, r.tensor AS new,
                array_position(weakest_first, _evidence(
                    b.value_digest IS NOT NULL AND r.value_digest IS NOT NULL,
                    b.is_nonfinite IS NOT NULL AND r.is_nonfinite IS NOT NULL,
                    b.element_count IS NOT NULL AND r.element_count IS NOT NULL
                )) AS strength,
                b.value_digest <> r.value_digest AS has_other_value,
                _compare_summaries(b.tensor, r.tensor) IS NOT NULL AS has_other_summary,
                CASE
                    WHEN b.dtype <> r.dtype THEN format('%s instead of %s', r.dtype, b.dtype)
                    WHEN b.turns <> r.turns AND r.turn = least(b.turns, r.turns) AND r.step IS NOT NULL
                        THEN format('made %s times in the step instead of %s', r.turns, b.turns)
                END AS remark
            FROM (SELECT * FROM numbered WHERE run_id = baseline_id AND is_baseline) AS b
            JOIN (SELECT * FROM numbered WHERE run_id = id AND NOT is_baseline) AS r USING (stream, at_step, turn)
            WHERE is_whole OR b.turns = r.turns
            OFFSET 0  -- Or each use of a column would compute it again.
        ), marked AS (
            -- Other counts are a difference for certain, so only an output's first such pair matters.
            SELECT *,
                coalesce(has_other_value, has_other_summary) OR remark IS NOT NULL AS is_suspect,
                count(*) FILTER (WHERE (has_other_value IS NULL AND has_other_summary) OR remark IS NOT NULL) OVER (
                    PARTITION BY stream ORDER BY step, seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                ) = 0 AS is_needed
            FROM paired
            WHERE strength IS NOT NULL
        )
        SELECT min(output_id) AS output_id, min(baseline_output_id) AS baseline_output_id, count(*) AS compared,
            min(step) AS first_step, max(step) AS last_step,
            weakest_first[min(strength)] AS evidence,
            array_agg(old ORDER BY step, seq) FILTER (WHERE is_suspect AND is_needed) AS olds,
            array_agg(new ORDER BY step, seq) FILTER (WHERE is_suspect AND is_needed) AS news,
            min(remark) FILTER (WHERE is_needed) AS remark,
            min(seq) FILTER (WHERE is_needed AND remark IS NOT NULL) AS remark_seq
        FROM marked
        GROUP BY stream
    LOOP
        old := NULL;
        new := NULL;
        measured := NULL;
        IF news IS NOT NULL THEN
            first := _first_difference(olds, news, rtol, atol);
            evidence := coalesce(first.evidence, evidence);
            measured := first.measured;
            IF (first.new).seq = remark_seq THEN
                measured.difference := concat_ws('; ', remark, measured.difference);
            END IF;
            IF measured.difference IS NULL THEN
                measured := NULL;
            ELSE
                old := first.old;
                new := first.new;
                output_id := new.output_id;
                baseline_output_id := old.output_id;
            END IF;
        END IF;
        RETURN NEXT;
    END LOOP;
END
$$;
