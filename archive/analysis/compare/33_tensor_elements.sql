-- FULL_TENSOR values, element by element. The small functions are single expressions, so that the
-- planner inlines them. PostgreSQL raises an error on overflow and underflow, and they avoid both.

-- By TensorFlow's DataType number. A complex element is two floats.
CREATE OR REPLACE VIEW _number_layouts (dtype, width, parts, is_signed, exponent_bits, fraction_bits) AS
VALUES
    (1, 4, 1, true, 8, 23),        -- float32
    (2, 8, 1, true, 11, 52),       -- float64
    (19, 2, 1, true, 5, 10),       -- float16
    (14, 2, 1, true, 8, 7),        -- bfloat16
    (24, 1, 1, true, 5, 2),        -- float8_e5m2
    (8, 4, 2, true, 8, 23),        -- complex64
    (18, 8, 2, true, 11, 52),      -- complex128
    (6, 1, 1, true, NULL, NULL),   -- int8
    (5, 2, 1, true, NULL, NULL),   -- int16
    (3, 4, 1, true, NULL, NULL),   -- int32
    (9, 8, 1, true, NULL, NULL),   -- int64
    (4, 1, 1, false, NULL, NULL),  -- uint8
    (17, 2, 1, false, NULL, NULL), -- uint16
    (22, 4, 1, false, NULL, NULL), -- uint32
    (23, 8, 1, false, NULL, NULL), -- uint64
    (10, 1, 1, false, NULL, NULL), -- bool
    (11, 1, 1, true, NULL, NULL),  -- qint8
    (15, 2, 1, true, NULL, NULL),  -- qint16
    (13, 4, 1, true, NULL, NULL),  -- qint32
    (12, 1, 1, false, NULL, NULL), -- quint8
    (16, 2, 1, false, NULL, NULL); -- quint16

CREATE OR REPLACE FUNCTION _four_bytes(content bytea, start integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (get_byte(content, start) | (get_byte(content, start + 1) << 8) | (get_byte(content, start + 2) << 16))
    | (get_byte(content, start + 3)::bigint << 24);

-- The little-endian bits of the n-th number, from 0.
CREATE OR REPLACE FUNCTION _bits(content bytea, n integer, width integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE width
    WHEN 1 THEN get_byte(content, n)
    WHEN 2 THEN get_byte(content, 2 * n) | (get_byte(content, 2 * n + 1) << 8)
    WHEN 4 THEN _four_bytes(content, 4 * n)
    ELSE _four_bytes(content, 8 * n) | (_four_bytes(content, 8 * n + 4) << 32)
END;

CREATE OR REPLACE FUNCTION _magnitude(exponent bigint, fraction bigint, exponent_bits integer, fraction_bits integer)
RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN exponent = (1 << exponent_bits) - 1 THEN CASE fraction WHEN 0 THEN float8 'Infinity' ELSE 'NaN' END
    ELSE (fraction | (least(exponent, 1) << fraction_bits))::float8
        * float8 '2' ^ (greatest(exponent, 1) + 1 - (1 << (exponent_bits - 1)) - fraction_bits)::float8
END;

CREATE OR REPLACE FUNCTION _number(
    bits bigint, width integer, is_signed boolean, exponent_bits integer, fraction_bits integer
) RETURNS double precision
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
    WHEN exponent_bits IS NOT NULL THEN (1 - 2 * ((bits >> (8 * width - 1)) & 1))::float8 * _magnitude(
        (bits >> fraction_bits) & ((1 << exponent_bits) - 1), bits & ((1::bigint << fraction_bits) - 1),
        exponent_bits, fraction_bits
    )
    WHEN is_signed THEN (bits << (64 - 8 * width)) >> (64 - 8 * width)
    WHEN bits < 0 THEN (bits + 18446744073709551616)::float8
    ELSE bits
END;

-- Two NaNs are equal, and so are two infinities of one sign.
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

CREATE OR REPLACE FUNCTION _figure(value double precision) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
    WHEN abs(value) >= 'Infinity' THEN replace(value::text, 'Infinity', 'inf')
    WHEN value = 0 OR abs(value) BETWEEN 1e-3 AND 1e6 THEN trim_scale(to_char(value, '9.99EEEE')::numeric)::text
    ELSE btrim(to_char(value, '9.99EEEE'))
END;


CREATE OR REPLACE FUNCTION tensor_elements(run text, value_digest bytea) RETURNS SETOF tensor_element
LANGUAGE plpgsql STABLE STRICT
SET search_path = tfarchive SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    id CONSTANT integer := _run_id(run);
    stored tensor_values;
    layout _number_layouts;
    content bytea;
    strides bigint[] := '{}';
    stride bigint := 1;
BEGIN
    SELECT * INTO stored FROM tensor_values AS v WHERE v.run_id = id AND v.value_digest = tensor_elements.value_digest;
    SELECT * INTO layout FROM _number_layouts AS l WHERE l.dtype = stored.dtype % 100;
    IF stored.content IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('Run %L has no such value, or it was too large to keep.', run);
    ELSIF layout.dtype IS NULL THEN
        RAISE 'The elements of DataType % cannot be read in SQL. Use tfarchive tensors.', stored.dtype;
    END IF;
    content := stored.content || '';  -- Decompressed once, and not for each element.
    FOR axis IN REVERSE cardinality(stored.shape)..1 LOOP
        strides := stride || strides;
        stride := stride * stored.shape[axis];
    END LOOP;
    RETURN QUERY
    SELECT n::bigint,
        ARRAY(SELECT n / strides[axis] % stored.shape[axis] FROM generate_subscripts(strides, 1) AS axis),
        _number(first, layout.width, layout.is_signed, layout.exponent_bits, layout.fraction_bits),
        _number(second, layout.width, layout.is_signed, layout.exponent_bits, layout.fraction_bits)
    FROM (
        SELECT n, _bits(content, n * layout.parts, layout.width) AS first,
            CASE layout.parts WHEN 2 THEN _bits(content, 2 * n + 1, layout.width) END AS second
        FROM generate_series(0, length(content) / layout.width / layout.parts - 1) AS n
        OFFSET 0
    ) AS numbers;
END
$$;

COMMENT ON FUNCTION tensor_elements IS 'The elements of a FULL_TENSOR value, given its value_digest from tensor_health. It reads the floats of 16 bits or more, float8_e5m2, complex numbers, the integers of 8 bits or more, and booleans.';
COMMENT ON TYPE tensor_element IS 'A row of tensor_elements.';
COMMENT ON COLUMN tensor_element.position IS 'The element''s place in row-major order, from 0.';
COMMENT ON COLUMN tensor_element.indexes IS 'Its index along each axis, from 0.';
COMMENT ON COLUMN tensor_element.value IS 'Its value; the real part of a complex number. Integers beyond 2^53 are rounded.';
COMMENT ON COLUMN tensor_element.imaginary IS 'The imaginary part of a complex number, else NULL.';


-- A statistic that moved further than any element may move proves that some element did.
CREATE OR REPLACE FUNCTION _compare_statistics(
    old tensor_values, new tensor_values, elements bigint, rtol double precision, atol double precision
) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT string_agg(format('%s moved by %s', name, _figure(_abs_error(old_value, new_value))), ', ')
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
LANGUAGE plpgsql STABLE SET search_path = tfarchive SET jit = off AS $$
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
            _figure(result.max_abs_error), _figure(result.max_rel_error)
        );
    END IF;
    RETURN result;
END
$$;
