-- Which op of one run is which op of another. The package op_keys computes the hashes that it rests on.

-- The cosine of two sets: 1 if they are equal, 0 if they share nothing, NULL if one is empty.
CREATE OR REPLACE FUNCTION _overlap(one bigint[], other bigint[]) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT count(*) FROM (SELECT unnest(one) INTERSECT SELECT unnest(other)) AS shared)
    / nullif(sqrt(cardinality(one)::double precision * cardinality(other)), 0);


CREATE OR REPLACE FUNCTION _pair_graphs(baseline_id integer, id integer, only_kind text)
RETURNS TABLE (baseline_number integer, run_number integer, is_same boolean)
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    baseline_taken integer[] := '{}';
    run_taken integer[] := '{}';
    -- Two unrelated training steps score under 0.3; one step before and after an edit, over 0.7.
    least_likeness CONSTANT double precision := 0.6;
    least_likeness_of_namesakes CONSTANT double precision := 0.35;
BEGIN
    -- Equal graphs pair up in order. Sizes come first, since they tell retraces apart.
    is_same := true;
    FOR pass IN 1..2 LOOP
        FOR baseline_number, run_number IN
            SELECT min(number) FILTER (WHERE is_baseline), min(number) FILTER (WHERE NOT is_baseline)
            FROM (
                SELECT side.is_baseline, g.number, twins.*,
                    row_number() OVER (PARTITION BY side.is_baseline, twins.* ORDER BY g.number) AS place
                FROM (VALUES (true, baseline_id, baseline_taken), (false, id, run_taken))
                    AS side (is_baseline, run_id, taken)
                JOIN graph_signatures AS g ON g.run_id = side.run_id AND g.run_id IN (baseline_id, id)
                CROSS JOIN LATERAL (
                    SELECT g.name, g.structure, g.has_run, CASE pass WHEN 1 THEN g.sizes END AS sizes
                ) AS twins
                WHERE g.kind = coalesce(only_kind, g.kind) AND g.number <> ALL(side.taken)
            ) AS graphs
            GROUP BY name, structure, has_run, sizes, place
            HAVING count(*) = 2
        LOOP
            baseline_taken := baseline_taken || baseline_number;
            run_taken := run_taken || run_number;
            RETURN NEXT;
        END LOOP;
    END LOOP;

    FOR baseline_number, run_number, is_same IN
        WITH free AS MATERIALIZED (
            SELECT side.is_baseline, g.number, g.kind, g.name, g.caller, g.has_run, g.structure, g.sizes,
                g.distinct_lines, g.distinct_links
            FROM (VALUES (true, baseline_id, baseline_taken), (false, id, run_taken))
                AS side (is_baseline, run_id, taken)
            JOIN graph_signatures AS g ON g.run_id = side.run_id AND g.run_id IN (baseline_id, id)
            WHERE g.kind = coalesce(only_kind, g.kind) AND g.number <> ALL(side.taken)
        )
        SELECT b.number, r.number, b.structure = r.structure
        FROM free AS b
        JOIN free AS r ON r.kind = b.kind AND b.is_baseline AND NOT r.is_baseline
        CROSS JOIN LATERAL (
            SELECT _overlap(b.distinct_lines, r.distinct_lines) AS lines,
                _overlap(b.distinct_links, r.distinct_links) AS links
            OFFSET 0
        ) AS shared
        CROSS JOIN LATERAL (SELECT greatest(shared.lines, (shared.lines + shared.links) / 2)) AS l (likeness)
        WHERE (b.kind <> 'profiled' OR b.name = r.name) AND l.likeness >= CASE
            WHEN b.name = r.name OR b.caller = r.caller THEN least_likeness_of_namesakes
            ELSE least_likeness
        END
        ORDER BY b.has_run AND r.has_run DESC, l.likeness DESC, b.name = r.name DESC,
            b.sizes = r.sizes DESC, b.number, r.number
    LOOP
        CONTINUE WHEN baseline_number = ANY(baseline_taken) OR run_number = ANY(run_taken);
        baseline_taken := baseline_taken || baseline_number;
        run_taken := run_taken || run_number;
        RETURN NEXT;
    END LOOP;
END
$$;


-- In the functions below the ops of both graphs are numbered in one series: the baseline's up to
-- `split`, then the run's. partners[n] is the op that n is matched with, or 0.

-- Pairs of ops that are alone on their sides in having a signature.
CREATE OR REPLACE FUNCTION _pairs_by_signature(candidates integer[], signatures bigint[], split integer)
RETURNS TABLE (one integer, other integer)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT min(n), max(n)
    FROM unnest(candidates) AS n
    WHERE signatures[n] <> 0
    GROUP BY signatures[n]
    HAVING count(*) = 2 AND min(n) <= split AND max(n) > split;
END;


-- Pairs of ops that do the same for matched anchors.
CREATE OR REPLACE FUNCTION _pairs_by_role(
    candidates integer[], anchors integer[], roles bigint[], partners integer[]
) RETURNS TABLE (one integer, other integer)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT min(n), max(n)
    FROM unnest(candidates) AS n
    WHERE partners[anchors[n]] > 0
    GROUP BY least(anchors[n], partners[anchors[n]]), roles[n]
    HAVING count(*) = 2;
END;


-- Each matched neighbour that has one unmatched op of a label on either side, at the same input,
-- votes for that pair. A pair wins if neither op has as many votes for another. Where the label is
-- weak, the votes must come from all of the ops' computed inputs, or from both directions.
CREATE OR REPLACE FUNCTION _pairs_by_neighbours(
    edges integer[], producers integer[], consumers integer[], ports integer[], anchors integer[],
    is_feeder boolean[], partners integer[], labels bigint[], is_weak boolean, split integer
) RETURNS TABLE (one integer, other integer)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    WITH ends AS (
        SELECT side.op, side.neighbour, side.is_input, ports[e] AS port
        FROM unnest(edges) AS e
        CROSS JOIN LATERAL (VALUES (consumers[e], producers[e], true), (producers[e], consumers[e], false))
            AS side (op, neighbour, is_input)
        WHERE partners[side.op] = 0
            -- The gradient of an op that is new is new too.
            AND (anchors[side.op] = 0 OR is_feeder[side.op] OR partners[anchors[side.op]] > 0)
    ), proposals AS (
        SELECT min(op) AS one, max(op) AS other, is_input, is_feeder[min(neighbour)] AS is_from_feeder
        FROM ends
        WHERE partners[neighbour] > 0
        GROUP BY least(neighbour, partners[neighbour]), is_input, port, labels[op]
        HAVING count(*) = 2 AND min(op) <= split AND max(op) > split
    ), votes AS (
        SELECT one, other,
            count(*) FILTER (WHERE is_input AND NOT is_from_feeder) AS from_inputs,
            bool_or(is_input) AND bool_or(NOT is_input) AS is_enclosed,
            count(*) OVER (PARTITION BY one ORDER BY count(*) DESC) AS rivals_for_one,
            count(*) OVER (PARTITION BY other ORDER BY count(*) DESC) AS rivals_for_other
        FROM proposals
        GROUP BY one, other
    ), needs AS (
        SELECT op, count(*) AS inputs FROM ends WHERE is_input AND NOT is_feeder[neighbour] GROUP BY op
    )
    SELECT v.one, v.other
    FROM votes AS v
    LEFT JOIN needs AS of_one ON of_one.op = v.one
    LEFT JOIN needs AS of_other ON of_other.op = v.other
    WHERE v.rivals_for_one = 1 AND v.rivals_for_other = 1
        AND (NOT is_weak OR v.is_enclosed OR v.from_inputs >= greatest(of_one.inputs, of_other.inputs, 0));
END;


CREATE OR REPLACE FUNCTION _shifted(numbers integer[], shift integer) RETURNS integer[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT CASE n WHEN 0 THEN 0 ELSE n + shift END FROM unnest(numbers) AS n);


-- Matches the ops of two graphs that differ, by the strongest evidence first. Generic plans spare each
-- statement a copy of its arrays: 122 ms against 161 for 20,000 ops.
CREATE OR REPLACE FUNCTION _align_graphs(b graph_signatures, r graph_signatures) RETURNS SETOF _op_pair
LANGUAGE plpgsql STABLE
SET search_path = tfarchive SET plan_cache_mode = force_generic_plan
-- The planner cannot size what comes from arrays: matching 375 ops with 20,000 takes 3.7 s, or 4.5 without.
SET enable_nestloop = off AS $$
DECLARE
    split CONSTANT integer := cardinality(b.op_ids);
    op_ids CONSTANT bigint[] := b.op_ids || r.op_ids;
    anchors CONSTANT integer[] := b.anchors || _shifted(r.anchors, split);
    roles CONSTANT bigint[] := b.roles || r.roles;
    is_feeder CONSTANT boolean[] := b.is_feeder || r.is_feeder;
    producers CONSTANT integer[] := b.producers || _shifted(r.producers, split);
    consumers CONSTANT integer[] := b.consumers || _shifted(r.consumers, split);
    ports CONSTANT integer[] := b.ports || r.ports;
    partners integer[] := array_fill(0, ARRAY[cardinality(op_ids)]);
    unmatched integer[] := ARRAY(SELECT generate_series(1, cardinality(op_ids)));
    edges integer[] := ARRAY(SELECT generate_series(1, cardinality(ports)));
    -- Matches spread by one edge a pass. This many visits of an edge take a few seconds.
    budget integer := 3000000;
    backbone integer[];
    signatures bigint[];
    method text;
    ones integer[];
    others integer[];
BEGIN
    FOR method, signatures IN VALUES
        ('code', b.by_code || r.by_code),
        ('upstream', b.by_counted_ancestry || r.by_counted_ancestry),
        ('upstream', b.by_sized_ancestry || r.by_sized_ancestry),
        ('code', b.by_detail || r.by_detail),
        ('downstream', b.by_sized_descendants || r.by_sized_descendants),
        ('shape', b.by_width || r.by_width),
        ('shape', b.by_size || r.by_size),
        ('upstream', b.by_ancestry || r.by_ancestry),
        ('neighbours', b.by_neighbourhood || r.by_neighbourhood)
    LOOP
        SELECT array_agg(one), array_agg(other) INTO ones, others
        FROM _pairs_by_signature(coalesce(backbone, unmatched), signatures, split);
        FOR i IN 1..coalesce(cardinality(ones), 0) LOOP
            partners[ones[i]] := others[i];
            partners[others[i]] := ones[i];
        END LOOP;
        RETURN QUERY SELECT op_ids[one], op_ids[other], method FROM unnest(ones, others) AS p (one, other);
        backbone := ARRAY(
            SELECT n FROM unnest(coalesce(backbone, unmatched)) AS n WHERE anchors[n] = 0 AND partners[n] = 0
        );
    END LOOP;

    -- Each pass takes the strongest evidence that still finds something.
    WHILE budget > 0 LOOP
        unmatched := ARRAY(SELECT n FROM unnest(unmatched) AS n WHERE partners[n] = 0);
        EXIT WHEN cardinality(unmatched) = 0 OR unmatched[1] > split OR unmatched[cardinality(unmatched)] <= split;
        FOREACH method IN ARRAY ARRAY['role', 'neighbours', 'edited', 'renamed', 'order', 'name'] LOOP
            IF method = 'role' THEN
                SELECT array_agg(one), array_agg(other) INTO ones, others
                FROM _pairs_by_role(unmatched, anchors, roles, partners);
            ELSIF method IN ('neighbours', 'edited', 'renamed') THEN
                edges := ARRAY(
                    SELECT e FROM unnest(edges) AS e WHERE partners[producers[e]] = 0 OR partners[consumers[e]] = 0
                );
                budget := budget - cardinality(edges);
                signatures := CASE method
                    WHEN 'neighbours' THEN b.lines || r.lines
                    WHEN 'edited' THEN b.functions || r.functions
                    ELSE b.types || r.types
                END;
                SELECT array_agg(one), array_agg(other) INTO ones, others
                FROM _pairs_by_neighbours(
                    edges, producers, consumers, ports, anchors, is_feeder, partners, signatures,
                    method = 'renamed', split
                );
            ELSE
                signatures := CASE method WHEN 'order' THEN b.by_order || r.by_order ELSE b.by_name || r.by_name END;
                SELECT array_agg(one), array_agg(other) INTO ones, others
                FROM _pairs_by_signature(unmatched, signatures, split);
            END IF;
            EXIT WHEN ones IS NOT NULL;
        END LOOP;
        EXIT WHEN ones IS NULL;
        FOR i IN 1..cardinality(ones) LOOP
            partners[ones[i]] := others[i];
            partners[others[i]] := ones[i];
        END LOOP;
        RETURN QUERY SELECT op_ids[one], op_ids[other], method FROM unnest(ones, others) AS p (one, other);
    END LOOP;
END
$$;


-- The matched pairs alone. only_kind is graph, profiled, or eager (with calls).
CREATE OR REPLACE FUNCTION _align_ops(baseline_id integer, id integer, only_kind text DEFAULT NULL)
RETURNS SETOF _op_pair
LANGUAGE plpgsql STABLE ROWS 5000 SET search_path = tfarchive SET jit = off AS $$
DECLARE
    pair record;
BEGIN
    FOR pair IN SELECT * FROM _pair_graphs(baseline_id, id, only_kind) LOOP
        IF pair.is_same THEN
            RETURN QUERY
            SELECT unnest(b.op_ids), unnest(r.op_ids), 'same graph'
            FROM graph_signatures AS b, graph_signatures AS r
            WHERE (b.run_id, b.number, r.run_id, r.number) = (baseline_id, pair.baseline_number, id, pair.run_number);
        ELSE
            RETURN QUERY
            SELECT matched.*
            FROM graph_signatures AS b, graph_signatures AS r, _align_graphs(b, r) AS matched
            WHERE (b.run_id, b.number, r.run_id, r.number) = (baseline_id, pair.baseline_number, id, pair.run_number);
        END IF;
    END LOOP;
END
$$;


CREATE OR REPLACE FUNCTION align_ops(baseline text, run text) RETURNS SETOF aligned_op
LANGUAGE plpgsql STABLE STRICT
SET search_path = tfarchive SET jit = off AS $$
DECLARE
    baseline_id CONSTANT integer := _run_id(baseline);
    id CONSTANT integer := _run_id(run);
BEGIN
    RETURN QUERY
    SELECT b.op_name, r.op_name, m.matched_by, r.graph, b.graph, coalesce(r.kind, b.kind),
        coalesce(r.op_type, b.op_type), r.op_id, b.op_id, r.op_key, b.op_key, b.op_type
    FROM _align_ops(baseline_id, id) AS m
    FULL JOIN (SELECT * FROM ops WHERE run_id = baseline_id) AS b ON b.op_id = m.baseline_op_id
    FULL JOIN (SELECT * FROM ops WHERE run_id = id) AS r ON r.op_id = m.op_id
    ORDER BY r.op_id IS NULL, coalesce(r.kind, b.kind) COLLATE "C", coalesce(r.position, b.position),
        r.op_id, b.op_id;
END
$$;

COMMENT ON FUNCTION align_ops IS 'Matches the ops of two runs, whatever was renumbered or moved. One row for each pair, and for each op that only one run has. It works on pruned runs.';
COMMENT ON TYPE aligned_op IS 'A row of align_ops.';
COMMENT ON COLUMN aligned_op.baseline_op_name IS 'The op''s name in the baseline; NULL if only the run has it.';
COMMENT ON COLUMN aligned_op.op_name IS 'Its name in the run; NULL if only the baseline has it.';
COMMENT ON COLUMN aligned_op.matched_by IS 'The evidence, from strong to weak: same graph, code, upstream, downstream, shape, role, neighbours, edited, renamed, order or name. NULL where unmatched.';
COMMENT ON COLUMN aligned_op.graph IS 'Its graph in the run.';
COMMENT ON COLUMN aligned_op.baseline_graph IS 'Its graph in the baseline.';
COMMENT ON COLUMN aligned_op.kind IS 'graph, eager, call or profiled.';
COMMENT ON COLUMN aligned_op.op_type IS 'Its type in the run, else in the baseline.';
COMMENT ON COLUMN aligned_op.op_id IS 'Its id in the run, as in op_details.';
COMMENT ON COLUMN aligned_op.baseline_op_id IS 'Its id in the baseline.';
COMMENT ON COLUMN aligned_op.op_key IS 'Its key in the run. Matched ops can have different keys, since a key is made from one run alone.';
COMMENT ON COLUMN aligned_op.baseline_op_key IS 'Its key in the baseline.';
COMMENT ON COLUMN aligned_op.baseline_op_type IS 'Its type in the baseline. It can be another version of the type, or a call with another counter.';
