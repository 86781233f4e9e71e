-- The differences between two runs' tensors, ranked so that a cause comes before its effects.

-- The outputs that each op reads. Identity is never traced, so what it passes on stands in for it.
-- Asked about many ops, it answers for all, which is quicker than picking them out.
CREATE OR REPLACE FUNCTION _graph_inputs(id integer, op_ids bigint[])
RETURNS TABLE (op_id bigint, port integer, producer_id bigint, slot integer)
LANGUAGE plpgsql STABLE STRICT ROWS 5000 SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_column
DECLARE
    identities bigint[];
BEGIN
    IF op_ids = '{}' THEN
        RETURN;
    END IF;
    identities := ARRAY(SELECT op_id FROM ops WHERE run_id = id AND op_type IN ('Identity', 'IdentityN'));
    RETURN QUERY
    WITH RECURSIVE passed_on AS MATERIALIZED (
        SELECT op_id, position, input_op_id, input_slot FROM op_inputs
        WHERE run_id = id AND op_id = ANY (identities) AND NOT is_control
    ), direct AS MATERIALIZED (
        SELECT op_id, position, input_op_id, input_slot FROM op_inputs
        WHERE run_id = id AND (cardinality(op_ids) > 1000 OR op_id = ANY (op_ids)) AND NOT is_control
    ), indirect AS (
        SELECT * FROM direct WHERE input_op_id = ANY (identities)
        UNION
        SELECT i.op_id, i.position, p.input_op_id, p.input_slot
        FROM indirect AS i
        JOIN passed_on AS p ON p.op_id = i.input_op_id AND p.position = i.input_slot
    )
    SELECT * FROM (TABLE direct UNION ALL SELECT * FROM indirect) AS reads WHERE input_op_id <> ALL (identities);
END
$$;

-- The same for single executions, which are linked by tensor ids. A constant has no producer.
CREATE OR REPLACE FUNCTION _eager_inputs(id integer, set_ids bigint[], seqs integer[])
RETURNS TABLE (set_id bigint, seq integer, producer_id bigint, slot integer)
LANGUAGE plpgsql STABLE SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_column
DECLARE
    last_seq CONSTANT integer := (SELECT max(each_seq) FROM unnest(seqs) AS each_seq);
BEGIN
    RETURN QUERY
    WITH earlier AS MATERIALIZED (
        SELECT set_id, seq, op_id, input_tensor_ids, output_tensor_ids FROM executions
        WHERE run_id = id AND seq <= last_seq
    ), reads AS (
        SELECT set_id, seq, unnest(input_tensor_ids) AS tensor_id
        FROM earlier
        JOIN (SELECT DISTINCT * FROM unnest(set_ids, seqs)) AS wanted (set_id, seq) USING (set_id, seq)
    ), made AS (
        SELECT set_id, op_id, unnest(output_tensor_ids) AS tensor_id, generate_subscripts(output_tensor_ids, 1) - 1 AS slot
        FROM earlier
    )
    SELECT set_id, reads.seq, made.op_id, made.slot FROM reads LEFT JOIN made USING (set_id, tensor_id);
END
$$;

-- The last-built op that an op depends on and the baseline lacks. Counts can miss what it changed.
CREATE OR REPLACE FUNCTION _added_op_upstream(baseline_id integer, id integer, of_op bigint) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE upstream (op_id) AS (
        SELECT of_op
        UNION
        SELECT unnest(ARRAY(
            SELECT i.input_op_id FROM op_inputs AS i WHERE i.run_id = id AND i.op_id = u.op_id AND NOT i.is_control
        ))
        FROM upstream AS u
    )
    SELECT op_name
    FROM ops
    WHERE run_id = id AND op_id = ANY(ARRAY(
        SELECT op_id FROM upstream EXCEPT SELECT op_id FROM _align_ops(baseline_id, id, 'graph')
    ))
    ORDER BY position DESC NULLS LAST, op_id
    LIMIT 1;
END;

-- Where the runs took different traces of a function in one step, as for batches of different
-- lengths: the ops of each such pair of graphs, and the steps in which to compare them. The given
-- pairs of ops say which functions correspond. Only the earliest are given, since each costs a search.
CREATE OR REPLACE FUNCTION _crossed_traces(baseline_id integer, id integer, paired_baseline_ops bigint[], paired_ops bigint[])
RETURNS TABLE (baseline_op_ids bigint[], op_ids bigint[], from_step integer, to_step integer)
LANGUAGE plpgsql STABLE STRICT ROWS 1
SET search_path = tfarchive SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    most_pairs CONSTANT integer := 32;
    most_steps CONSTANT integer := 50;
    crossed record;
    b graph_signatures;
    r graph_signatures;
BEGIN
    IF NOT EXISTS (
        SELECT FROM debugged_graphs WHERE run_id IN (baseline_id, id) GROUP BY run_id, function_id HAVING count(*) > 1
    ) THEN
        RETURN;
    END IF;
    FOR crossed IN
        WITH called AS MATERIALIZED (
            SELECT c.run_id, c.function_id, c.step, p.graph_id
            FROM calls AS c JOIN ops AS p USING (run_id, op_id)
            WHERE c.run_id IN (baseline_id, id) AND p.run_id IN (baseline_id, id)
        ), graphs AS MATERIALIZED (
            SELECT g.run_id, g.number, g.op_ids AS members, p.graph_id, f.function_id
            FROM graph_signatures AS g
            JOIN ops AS p ON p.run_id = g.run_id AND p.op_id = g.op_ids[1] AND p.run_id IN (baseline_id, id)
            JOIN (SELECT DISTINCT run_id, graph_id, function_id FROM called) AS f
                ON f.run_id = g.run_id AND f.graph_id = p.graph_id
            WHERE g.run_id IN (baseline_id, id) AND g.kind = 'graph'
        ), members AS MATERIALIZED (
            SELECT run_id, number, function_id, unnest(members) AS op_id FROM graphs
        ), paired AS MATERIALIZED (
            SELECT DISTINCT was.number AS old_number, now.number, was.function_id AS old_function, now.function_id
            FROM unnest(paired_baseline_ops, paired_ops) AS p (old_op, op)
            JOIN members AS was ON was.run_id = baseline_id AND was.op_id = p.old_op
            JOIN members AS now ON now.run_id = id AND now.op_id = p.op
        ), functions AS (
            SELECT old_function, function_id,
                count(*) OVER (PARTITION BY old_function) * count(*) OVER (PARTITION BY function_id) = 1 AS is_clear
            FROM paired GROUP BY old_function, function_id
        )
        SELECT was_graph.number AS old_number, now_graph.number, min(now.step) AS first, max(now.step) AS last
        FROM functions AS f
        JOIN called AS was ON was.run_id = baseline_id AND was.function_id = f.old_function
        JOIN called AS now ON now.run_id = id AND now.function_id = f.function_id AND now.step = was.step
        JOIN graphs AS was_graph ON was_graph.run_id = baseline_id AND was_graph.graph_id = was.graph_id
        JOIN graphs AS now_graph ON now_graph.run_id = id AND now_graph.graph_id = now.graph_id
        WHERE f.is_clear AND (was_graph.number, now_graph.number) NOT IN (SELECT old_number, number FROM paired)
        GROUP BY 1, 2 ORDER BY 3, 1, 2 LIMIT most_pairs
    LOOP
        SELECT * INTO b FROM graph_signatures WHERE run_id = baseline_id AND number = crossed.old_number;
        SELECT * INTO r FROM graph_signatures WHERE run_id = id AND number = crossed.number;
        IF b.structure = r.structure THEN
            baseline_op_ids := b.op_ids;
            op_ids := r.op_ids;
        ELSE
            SELECT array_agg(m.baseline_op_id), array_agg(m.op_id) INTO baseline_op_ids, op_ids FROM _align_graphs(b, r) AS m;
        END IF;
        from_step := crossed.first;
        to_step := least(crossed.last, crossed.first + most_steps);
        RETURN NEXT;
    END LOOP;
END
$$;


-- The first rows of compare_tensors, each beside what was compared in all. If there are none, one row
-- has the totals alone. Only ranking takes every output: names and causes are found for these rows.
CREATE OR REPLACE FUNCTION _first_differences(
    baseline_id integer, id integer, rtol double precision, atol double precision, all_outputs boolean, most numeric
) RETURNS TABLE (
    outputs bigint, differing bigint, pairs bigint, first integer, last integer, outputs_by_evidence jsonb,
    described tensor_difference
)
LANGUAGE plpgsql STABLE
SET search_path = tfarchive
-- These hold in all the functions that it calls, too.
SET jit = off  -- 0.13 s against 3.1 s.
SET work_mem = '64MB' SET hash_mem_multiplier = 16  -- 1.8 s against 2.0 for 20,000 ops.
-- The planner takes a run that it has not sampled for one row: 49 ms against 115 for 375 ops.
SET enable_nestloop = off SET enable_mergejoin = off AS $$
#variable_conflict use_column
DECLARE
    baseline_op_ids bigint[];
    op_ids bigint[];
BEGIN
    rtol := coalesce(rtol, _default('rtol'));
    atol := coalesce(atol, _default('atol'));
    IF least(rtol, atol) < 0 OR greatest(rtol, atol) >= 'Infinity' THEN
        RAISE 'A tolerance must be a finite number, and not negative.';
    END IF;
    IF _tensor_obstacle(baseline_id, id) IS NULL THEN
        SELECT array_agg(m.baseline_op_id), array_agg(m.op_id) INTO baseline_op_ids, op_ids
        FROM unnest(ARRAY['graph', 'eager']) AS kind, _align_ops(baseline_id, id, kind) AS m;
    END IF;

    RETURN QUERY
        -- Within a pairing, an op has one partner. Pairing 0 is that of the whole runs.
        WITH crossed AS MATERIALIZED (
            SELECT * FROM _crossed_traces(baseline_id, id, baseline_op_ids, op_ids)
                WITH ORDINALITY AS x (old_ops, new_ops, from_step, to_step, pairing)
        ), pairs AS MATERIALIZED (
            SELECT 0 AS pairing, unnest(baseline_op_ids) AS baseline_op_id, unnest(op_ids) AS op_id
            UNION ALL
            SELECT pairing, unnest(old_ops), unnest(new_ops) FROM crossed
        ), compared AS MATERIALIZED (
            SELECT c.pairing, c.output_id, c.baseline_output_id, c.compared, c.first_step, c.last_step, c.evidence,
                (c.new).seq IS NOT NULL AS differs, (c.new).step, (c.new).seq, (c.new).wall_time, (c.new).execution_seq,
                c.new, c.turn, (c.old).seq AS baseline_seq, c.measured, o.op_id, o.slot, o.position, o.set_id, o.kind, o.device_id
            FROM (
                SELECT 0 AS pairing, * FROM _compare_outputs(baseline_id, id, baseline_op_ids, op_ids, rtol, atol)
                UNION ALL
                SELECT pairing, (each_pair).*, NULL FROM (
                    SELECT pairing, _compare_pair_by_pair(baseline_id, id, old_ops, new_ops, from_step, to_step, rtol, atol)
                    FROM crossed
                ) AS x (pairing, each_pair)
            ) AS c
            JOIN outputs AS o ON o.run_id = id AND o.output_id = c.output_id
            WHERE op_ids IS NOT NULL
        ), earliest AS NOT MATERIALIZED (
            SELECT *, compared AS all_compared, first_step AS from_step, last_step AS to_step
            FROM compared WHERE NOT EXISTS (SELECT FROM crossed)
            UNION ALL (
                SELECT DISTINCT ON (output_id) *, (sum(compared) OVER of_output)::bigint,
                    min(first_step) OVER of_output, max(last_step) OVER of_output
                FROM compared WHERE EXISTS (SELECT FROM crossed)
                WINDOW of_output AS (PARTITION BY output_id)
                ORDER BY output_id, differs DESC, step, pairing
            )
        ), coverage AS (
            SELECT sum(outputs)::bigint AS outputs, coalesce(sum(differing), 0)::bigint AS differing,
                coalesce(sum(pairs), 0)::bigint AS pairs, min(first) AS first, max(last) AS last,
                jsonb_object_agg(evidence, outputs) AS outputs_by_evidence
            FROM (
                SELECT evidence, count(*), count(seq), sum(all_compared), min(from_step), max(to_step)
                FROM earliest GROUP BY evidence
            ) AS by_evidence (evidence, outputs, differing, pairs, first, last)
        ), differing AS MATERIALIZED (
            SELECT pairing, output_id, step, seq, wall_time, op_id, set_id, kind,
                min(wall_time) OVER (PARTITION BY set_id, kind, step, execution_seq) AS step_time
            FROM earliest WHERE differs
        ), inputs AS MATERIALIZED (
            SELECT d.pairing, d.output_id, d.step, d.wall_time, i.port, i.producer_id, i.slot
            FROM differing AS d
            JOIN _graph_inputs(id, ARRAY(SELECT op_id FROM differing)) AS i USING (op_id)
            UNION ALL
            SELECT d.pairing, d.output_id, NULL, d.wall_time, NULL, i.producer_id, i.slot
            FROM differing AS d
            JOIN _eager_inputs(
                id,
                ARRAY(SELECT set_id FROM differing WHERE kind = 'eager' ORDER BY output_id),
                ARRAY(SELECT seq FROM differing WHERE kind = 'eager' ORDER BY output_id)
            ) AS i USING (set_id, seq)
            WHERE d.kind = 'eager'
        ), inherited AS (
            SELECT DISTINCT i.output_id
            FROM inputs AS i
            JOIN compared AS source ON (source.pairing, source.op_id, source.slot) = (i.pairing, i.producer_id, i.slot)
            WHERE source.differs AND coalesce(source.step <= i.step, source.wall_time <= i.wall_time)
        ), foremost AS (
            -- Ops of one step can be recorded in any order, so within it the edges decide.
            SELECT output_id, step_time, inherited.output_id IS NOT NULL AS is_inherited
            FROM differing LEFT JOIN inherited USING (output_id)
            ORDER BY step_time, is_inherited, wall_time, seq
            FETCH FIRST (least(most, 2147483647)) ROWS WITH TIES
        ), shown AS MATERIALIZED (
            SELECT c.*, f.step_time, f.is_inherited, p.baseline_op_id
            FROM earliest AS c
            LEFT JOIN foremost AS f USING (output_id)
            JOIN pairs AS p USING (pairing, op_id)
            WHERE f.output_id IS NOT NULL OR all_outputs
        ), olds AS (
            SELECT _tensors_in_turn(baseline_id, array_agg(baseline_output_id), array_agg(step), array_agg(turn)) AS found
            FROM shown WHERE turn IS NOT NULL
        ), shown_inputs AS MATERIALIZED (
            SELECT i.*, c.baseline_op_id FROM inputs AS i JOIN shown AS c USING (output_id)
        ), causes AS (
            SELECT i.output_id,
                bool_or(
                    (was.producer_id, was.slot) <> (producer.baseline_op_id, i.slot)
                    OR (recorded.op_id IS NOT NULL AND producer.op_id IS NULL)
                ) AS has_new_input,
                bool_and(source.op_id IS NOT NULL) AS are_all_compared
            FROM shown_inputs AS i
            LEFT JOIN _graph_inputs(baseline_id, ARRAY(SELECT baseline_op_id FROM shown WHERE differs)) AS was
                ON was.op_id = i.baseline_op_id AND was.port = i.port
            LEFT JOIN compared AS source ON (source.pairing, source.op_id, source.slot) = (i.pairing, i.producer_id, i.slot)
            LEFT JOIN ops AS recorded ON recorded.run_id = id AND recorded.op_id = i.producer_id
            LEFT JOIN pairs AS producer ON producer.pairing = i.pairing AND producer.op_id = i.producer_id
            GROUP BY i.output_id
        ), described AS (
            SELECT row_number() OVER in_order AS place, (
                CASE WHEN c.differs THEN row_number() OVER in_order END,
                c.step, r.op_name, b.op_name,
                CASE WHEN c.turn IS NULL THEN (c.measured).difference ELSE _compare_summaries((olds.found).tensor, c.new) END,
                c.evidence,
                CASE
                    WHEN NOT c.differs THEN NULL
                    WHEN c.is_inherited OR causes.has_new_input THEN false
                    WHEN causes.are_all_compared OR r.op_type = 'Const' THEN true
                END,
                r.graph, r.op_type, c.slot, d.name,
                (c.measured).max_abs_error, (c.measured).max_rel_error, (c.measured).differing_elements,
                (c.new).element_count, coalesce(l.file, s.file), coalesce(l.line, s.line), coalesce(l.code, s.code),
                c.kind, c.seq, coalesce(((olds.found).tensor).seq, c.baseline_seq), r.op_id, b.op_id,
                c.output_id, c.baseline_output_id, c.all_compared, c.from_step, c.to_step
            )::tensor_difference AS described
            FROM shown AS c
            LEFT JOIN causes USING (output_id)
            LEFT JOIN olds ON (olds.found).output_id = c.baseline_output_id AND c.turn IS NOT NULL
            JOIN ops AS r ON r.run_id = id AND r.op_id = c.op_id
            JOIN ops AS b ON b.run_id = baseline_id AND b.op_id = c.baseline_op_id
            LEFT JOIN stacks AS s ON s.run_id = id AND s.stack_id = r.stack_id
            LEFT JOIN LATERAL (
                SELECT * FROM _op_layers
                WHERE run_id = id AND op_id = r.op_id AND file IS NOT NULL AND _only_trains(s.code) LIMIT 1
            ) AS l ON true
            LEFT JOIN devices AS d ON d.run_id = id AND d.device_id = c.device_id
            WINDOW in_order AS (
                ORDER BY c.differs DESC, c.step_time, c.is_inherited, c.wall_time, c.seq,
                    r.position, r.op_id, c.position, c.slot
            )
        )
        SELECT coverage.*, d.described
        FROM coverage LEFT JOIN described AS d ON d.place <= coalesce(most, d.place)
        ORDER BY d.place;
END
$$;


CREATE OR REPLACE FUNCTION compare_tensors(
    baseline text, run text, rtol double precision DEFAULT NULL, atol double precision DEFAULT NULL,
    all_outputs boolean DEFAULT false
) RETURNS SETOF tensor_difference
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    baseline_id CONSTANT integer := _run_id(baseline);
    id CONSTANT integer := _run_id(run);
    each_row record;
BEGIN
    FOR each_row IN SELECT outputs, described FROM _first_differences(baseline_id, id, rtol, atol, all_outputs, NULL) LOOP
        IF each_row.outputs IS NULL THEN
            RAISE WARNING 'No tensors were compared: %.', _why_nothing_compared(baseline_id, id);
        ELSIF (each_row.described).output_id IS NOT NULL THEN
            RETURN NEXT each_row.described;
        END IF;
    END LOOP;
END
$$;

COMMENT ON FUNCTION compare_tensors IS 'One row for each output of a matched op that differs between two runs, at the first step where it does. In FULL_TENSOR, floats differ where |run - baseline| > atol + rtol * |baseline|; the defaults are rtol 1e-5 and atol 1e-8. No rows can also mean that nothing could be compared, and then it warns. With all_outputs, the outputs that agree follow, without a rank.';
COMMENT ON TYPE tensor_difference IS 'A row of compare_tensors. It describes the run''s tensor, unless a column names the baseline.';
CALL _inherit_comments('tensor_difference', 'tensor_health', 'aligned_op');
COMMENT ON COLUMN tensor_difference.rank IS '1 is the first divergence. Steps are ranked in order of time, and within one, ops whose inputs had not differed come first.';
COMMENT ON COLUMN tensor_difference.step IS 'The step at which the output first differs; NULL where steps cannot be inferred.';
COMMENT ON COLUMN tensor_difference.baseline_op_name IS 'The op''s name in the baseline.';
COMMENT ON COLUMN tensor_difference.difference IS 'How the run''s tensor differs from the baseline''s.';
COMMENT ON COLUMN tensor_difference.evidence IS 'What was compared: values, statistics (of values too large to keep), counts, finiteness or shapes. Only values can show that two tensors agree.';
COMMENT ON COLUMN tensor_difference.inputs_agree IS 'True if all its inputs were compared and none had differed by then. False if one had, or comes from another op than in the baseline. NULL if one was not recorded, as with an argument or a variable.';
COMMENT ON COLUMN tensor_difference.max_abs_error IS 'The greatest |run - baseline| of an element; infinite where one is not finite and the other differs. NULL without both values.';
COMMENT ON COLUMN tensor_difference.max_rel_error IS 'The greatest |run - baseline| / |baseline| of an element.';
COMMENT ON COLUMN tensor_difference.differing_elements IS 'The elements beyond the tolerances.';
COMMENT ON COLUMN tensor_difference.seq IS 'The differing tensor''s record in the run.';
COMMENT ON COLUMN tensor_difference.baseline_seq IS 'Its record in the baseline.';
COMMENT ON COLUMN tensor_difference.baseline_output_id IS 'The output''s id in the baseline.';
COMMENT ON COLUMN tensor_difference.compared_tensors IS 'How many tensors of this output were paired.';
COMMENT ON COLUMN tensor_difference.first_step IS 'The least step of those.';
COMMENT ON COLUMN tensor_difference.last_step IS 'The greatest step of those.';
