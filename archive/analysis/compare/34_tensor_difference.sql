-- The rule for whether two tensors differ, and in what words. _first_difference applies all of it:
-- _compare_summaries to shapes and counts, and _compare_values to FULL_TENSOR values.
-- The files after this one choose the pairs to put to it, and add what belongs to an output rather
-- than a tensor: its dtype, and how often a step made it.

-- What two tensors can be compared by, given what both have recorded.
CREATE OR REPLACE FUNCTION _evidence(has_value boolean, has_finiteness boolean, has_size boolean) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN has_value THEN 'values'
    WHEN has_finiteness THEN CASE WHEN has_size THEN 'counts' ELSE 'finiteness' END
    WHEN has_size THEN 'shapes'
    ELSE 'nothing'
END;

-- The distance of two numbers, without overflow. Two NaNs are equal, and so are two infinities of one sign.
CREATE OR REPLACE FUNCTION _abs_error(old double precision, new double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN old = new THEN 0
    WHEN abs(old) >= 'Infinity' OR abs(new) >= 'Infinity' THEN 'Infinity'
    WHEN (old < 0) <> (new < 0) AND abs(old) >= float8 '1.7976931348623155e308' - abs(new) THEN 'Infinity'
    ELSE abs(old - new)
END;

CREATE OR REPLACE FUNCTION _rel_error(error double precision, old double precision) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN error <= 0 THEN 0
    WHEN error = 'Infinity' THEN 'Infinity'
    WHEN error > least(abs(old), 1) * float8 '1e308' THEN 'Infinity'
    ELSE error / abs(old)
END;

CREATE OR REPLACE FUNCTION _format_number(value double precision) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
    WHEN abs(value) >= 'Infinity' THEN replace(value::text, 'Infinity', 'inf')
    WHEN value = 0 OR abs(value) BETWEEN 1e-3 AND 1e6 THEN trim_scale(to_char(value, '9.99EEEE')::numeric)::text
    ELSE btrim(to_char(value, '9.99EEEE'))
END;


-- How the statistics of two values differ. One that moved further than any element may move proves
-- that some element did.
CREATE OR REPLACE FUNCTION _compare_statistics(
    old tensor_values, new tensor_values, elements bigint, rtol double precision, atol double precision
) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT string_agg(format('%s moved by %s', name, _format_number(_abs_error(old_value, new_value))), ', ')
    FROM (
        VALUES ('minimum', old.minimum, new.minimum, float8 '1'), ('maximum', old.maximum, new.maximum, 1),
            ('mean', old.mean, new.mean, 1), ('norm', old.norm, new.norm, sqrt(elements))
    ) AS statistic (name, old_value, new_value, scale)
    WHERE old_value IS NOT NULL AND new_value IS NOT NULL
        AND _abs_error(old_value, new_value)::numeric > scale::numeric * (atol::numeric + CASE
            WHEN rtol = 0 THEN 0
            ELSE rtol::numeric * coalesce(greatest(abs(old.minimum), abs(old.maximum)), old.norm)::numeric
        END)
);


-- How two unequal values of one shape differ; difference is NULL if they agree within the tolerances.
-- Tolerances are for floats: other values must be equal.
CREATE OR REPLACE FUNCTION _compare_values(
    baseline_id integer, old_digest bytea, id integer, new_digest bytea, elements bigint,
    rtol double precision, atol double precision
) RETURNS _value_difference
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    old tensor_values;
    new tensor_values;
    was _number_layouts;
    now _number_layouts;
    old_content bytea;
    new_content bytea;
    is_float boolean;
    result _value_difference;
BEGIN
    SELECT * INTO old FROM tensor_values WHERE run_id = baseline_id AND value_digest = old_digest;
    SELECT * INTO new FROM tensor_values WHERE run_id = id AND value_digest = new_digest;
    SELECT * INTO was FROM _number_layouts WHERE dtype = old.dtype % 100;
    SELECT * INTO now FROM _number_layouts WHERE dtype = new.dtype % 100;
    is_float := was.exponent_bits IS NOT NULL AND now.exponent_bits IS NOT NULL;
    IF old.content IS NULL OR new.content IS NULL OR (was.parts = now.parts) IS NOT TRUE THEN
        result.difference := coalesce(
            _compare_statistics(old, new, elements, rtol, atol),
            CASE WHEN NOT is_float OR (rtol, atol) = (0, 0) THEN 'the values are not identical' END
        );
        RETURN result;
    END IF;
    old_content := old.content || '';  -- Decompressed once, and not for each element.
    new_content := new.content || '';
    SELECT max(error), max(_rel_error(error, old_value)), count(DISTINCT n / now.parts) FILTER (
            WHERE CASE
                WHEN is_float THEN error = 'Infinity' OR _rel_error(error - atol, old_value) > rtol
                ELSE error > 0 OR old.dtype = new.dtype
            END
        )
    INTO result.max_abs_error, result.max_rel_error, result.differing_elements
    FROM (
        SELECT n, old_value, _abs_error(old_value, new_value) AS error
        FROM (
            SELECT n,
                _number(old_bits, was.width, was.is_signed, was.exponent_bits, was.fraction_bits) AS old_value,
                _number(new_bits, now.width, now.is_signed, now.exponent_bits, now.fraction_bits) AS new_value
            FROM (
                SELECT n, _bits(old_content, n, was.width) AS old_bits, _bits(new_content, n, now.width) AS new_bits
                FROM (SELECT generate_series(0, length(new_content) / now.width - 1)) AS numbers (n)
                OFFSET 0
            ) AS encoded
            WHERE old_bits <> new_bits OR old.dtype <> new.dtype
            OFFSET 0
        ) AS decoded
        OFFSET 0
    ) AS errors;
    IF result.differing_elements > 0 THEN
        result.difference := format(
            '%s of %s elements, by up to %s (relative %s)', result.differing_elements, elements,
            _format_number(result.max_abs_error), _format_number(result.max_rel_error)
        );
    END IF;
    RETURN result;
END
$$;


CREATE OR REPLACE FUNCTION _count_change(what text, old bigint, new bigint) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN old <> new THEN format('%s %s instead of %s', new, what, old) END;

-- A count of inf or NaN, which is stored only for tensors that have any.
CREATE OR REPLACE FUNCTION _nonfinite_count(is_nonfinite boolean, stored bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN NOT is_nonfinite THEN 0 ELSE stored END;

-- What the two summaries show to differ. Values are compared elsewhere, with tolerances, so the
-- counts that rounding can change are left out where both sides have one.
CREATE OR REPLACE FUNCTION _compare_summaries(old tensors, new tensors) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(
    CASE
        WHEN old.shape <> new.shape AND -1 <> ALL(old.shape || new.shape)
            THEN format('shape %s instead of %s', _shape_label(new.shape), _shape_label(old.shape))
        WHEN old.element_count <> new.element_count OR old.rank <> new.rank THEN format(
            '%s instead of %s', _size_label(new.element_count, new.rank), _size_label(old.element_count, old.rank)
        )
    END,
    nullif(concat_ws(', ',
        _count_change('NaN', _nonfinite_count(old.is_nonfinite, old.nan_count),
            _nonfinite_count(new.is_nonfinite, new.nan_count)),
        _count_change('+inf', _nonfinite_count(old.is_nonfinite, old.pos_inf_count),
            _nonfinite_count(new.is_nonfinite, new.pos_inf_count)),
        _count_change('-inf', _nonfinite_count(old.is_nonfinite, old.neg_inf_count),
            _nonfinite_count(new.is_nonfinite, new.neg_inf_count)),
        CASE WHEN old.value_digest IS NULL OR new.value_digest IS NULL THEN nullif(concat_ws(', ',
            _count_change('zero', old.zero_count, new.zero_count),
            _count_change('negative', old.negative_count, new.negative_count)
        ), '') END
    ), ''),
    CASE
        WHEN new.is_nonfinite AND NOT old.is_nonfinite THEN 'inf or NaN, where the baseline is finite'
        WHEN old.is_nonfinite AND NOT new.is_nonfinite THEN 'finite, where the baseline has inf or NaN'
    END
);


-- The first of an output's suspect pairs that really differs. Without one, evidence says whether
-- some had to be judged by their statistics.
CREATE OR REPLACE FUNCTION _first_difference(
    olds tensors[], news tensors[], rtol double precision, atol double precision,
    OUT old tensors, OUT new tensors, OUT measured _value_difference, OUT evidence text
)
LANGUAGE plpgsql STABLE STRICT SET search_path = tfarchive AS $$
BEGIN
    FOR i IN 1..cardinality(news) LOOP
        old := olds[i];
        new := news[i];
        measured := NULL;
        IF old.value_digest <> new.value_digest AND old.shape = new.shape THEN
            measured := _compare_values(
                old.run_id, old.value_digest, new.run_id, new.value_digest, new.element_count, rtol, atol
            );
            IF measured.differing_elements IS NULL THEN
                evidence := 'statistics';
            ELSIF measured.difference IS NOT NULL THEN
                evidence := NULL;
            END IF;
        END IF;
        measured.difference := nullif(concat_ws('; ', _compare_summaries(old, new), measured.difference), '');
        EXIT WHEN measured.difference IS NOT NULL;
    END LOOP;
END
$$;
