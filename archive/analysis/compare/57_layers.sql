-- The time that two runs' ops gained, rolled up by layer.

-- An op's scope, without the parts that TensorFlow adds around and inside a layer.
CREATE OR REPLACE FUNCTION _layer_scope(op_name text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN nullif(trim(BOTH '/' FROM regexp_replace(
    regexp_replace(
        '/' || _op_scope(op_name) || '/',
        '^.*/(gradient_tape|gradients(_\d+)?|(Stateful)?PartitionedCall(_\d+)?)/|^/while/(body/_\d+/(while/)?)?', '/'
    ),
    '/([^/]*_grad|(moments|batchnorm|Tensordot|einsum|stateless_dropout|random_uniform|AssignMovingAvg|Gelu|while|cond)(_\d+)?'
    || '|ArithmeticOptimizer|(?<=/dropout(_\d+)?/)dropout)/.*', ''
)), '');

-- The optimizer's own scope, if the layer lies in it.
CREATE OR REPLACE FUNCTION _optimizer_of(layer text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (regexp_match(
    layer,
    '^(?:training(?:_\d+)?/)?((?:ada(?:m|mw|max|grad|delta|factor)|nadam|sgd|rmsprop|ftrl|lion|lamb|muon|momentum'
    || '|gradientdescent|\w*optimizer)(?:_\d+)?)(?:/|$)',
    'i'
))[1];

-- Each layer's time in both runs, under the name that it has in the run. An op without a scope stands for itself.
CREATE OR REPLACE FUNCTION _layer_times(baseline_id integer, id integer)
RETURNS TABLE (layer text, is_update boolean, baseline_us double precision, run_us double precision)
LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off SET enable_nestloop = off AS $$
BEGIN
    RETURN QUERY
    WITH own AS MATERIALIZED (SELECT op_id, op_name, work_us FROM _step_ops WHERE run_id = id),
    named AS MATERIALIZED (
        SELECT op_name, _layer_scope(op_name) AS scope, op_name ~ '(^|/)gradient_tape/|/ReadVariableOp(_\d+)?$' AS is_derived,
            sum(before) AS before, sum(after) AS after
        FROM (
            SELECT op_name, 0 AS before, work_us AS after FROM own
            UNION ALL
            SELECT coalesce(r.op_name, b.op_name), b.work_us, 0
            FROM _step_ops AS b
            LEFT JOIN _align_ops(baseline_id, id, 'profiled') AS m ON m.baseline_op_id = b.op_id
            LEFT JOIN (SELECT DISTINCT op_id, op_name FROM own) AS r ON r.op_id = m.op_id
            WHERE b.run_id = baseline_id
        ) AS both_runs
        GROUP BY op_name
    ),
    forward AS (SELECT scope FROM named WHERE NOT is_derived AND scope IS NOT NULL),
    layered AS (
        -- The scope of a gradient, or of a variable's read, may end with the name of the op that it serves.
        SELECT before, after, _optimizer_of(scope) AS optimizer, CASE
            WHEN is_derived AND scope NOT IN (TABLE forward) AND parent IN (TABLE forward) THEN parent
            ELSE coalesce(scope, op_name)
        END AS name
        FROM named, substring(scope FROM '^(.*)/') AS parent
    )
    SELECT coalesce(optimizer, name), optimizer IS NOT NULL, sum(before), sum(after) FROM layered GROUP BY 1, 2;
END
$$;

-- Names the layers that moved most in the `direction`, 1 or -1: "`wide` (4.1 times), `proj` (3.9 times) and ...".
-- Where many share the change, it names the blocks that hold them.
CREATE OR REPLACE FUNCTION _layers_that_moved(baseline_id integer, id integer, direction double precision)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
BEGIN
    RETURN (
        WITH layers AS MATERIALIZED (SELECT *, string_to_array(layer, '/') AS path FROM _layer_times(baseline_id, id)),
        blocks AS (
            SELECT depth, path[:depth] AS path, is_update, sum(baseline_us) AS before, sum(run_us) AS after,
                direction * sum(run_us - baseline_us) AS moved
            FROM layers, generate_series(1, (SELECT least(max(cardinality(path)), 8) FROM layers)) AS depth
            GROUP BY 1, 2, 3
        ),
        ranked AS (
            SELECT *, row_number() OVER (PARTITION BY depth ORDER BY moved DESC, path) AS place,
                moved / nullif(sum(greatest(moved, 0)) OVER (PARTITION BY depth), 0) AS share,
                count(*) OVER (PARTITION BY depth, path[cardinality(path)]) > 1 AS is_ambiguous
            FROM blocks
        ),
        best AS (
            SELECT depth FROM ranked WHERE place <= 4 AND share > 0
            GROUP BY depth ORDER BY least(sum(share), 0.6) DESC, depth DESC LIMIT 1
        ),
        shown AS (
            SELECT row_number() OVER (ORDER BY is_update, place) AS place, count(*) OVER () AS total, concat(
                CASE WHEN is_update THEN 'the updates by ' END,
                _code_span(CASE WHEN is_ambiguous THEN array_to_string(path, '/') ELSE path[cardinality(path)] END),
                ' (', CASE WHEN before = 0 THEN 'new' WHEN after = 0 THEN 'gone' ELSE _factor_text(after / before) END, ')'
            ) AS name
            FROM ranked JOIN best USING (depth)
            WHERE place = 1 OR place <= 4 AND share >= 0.1
        )
        SELECT string_agg(CASE place WHEN 1 THEN '' WHEN total THEN ' and ' ELSE ', ' END || name, '' ORDER BY place)
        FROM shown
    );
END
$$;
