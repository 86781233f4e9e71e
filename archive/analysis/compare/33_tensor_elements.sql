-- Decodes the elements of FULL_TENSOR values. The small functions are single expressions, so that the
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
