-- What the parts of the gate share. Each gives its findings, or one row that says why it passed or
-- was not judged.

CREATE OR REPLACE FUNCTION _finding(
    part text, outcome text, detail text, metric text DEFAULT NULL, op_name text DEFAULT NULL,
    graph text DEFAULT NULL, device text DEFAULT NULL, baseline_value double precision DEFAULT NULL,
    run_value double precision DEFAULT NULL, unit text DEFAULT NULL
) RETURNS SETOF check_finding LANGUAGE plpgsql IMMUTABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY SELECT
        NULL::text, part, outcome, metric, op_name, graph, device, baseline_value, run_value, unit, detail,
        NULL::text[], NULL::text, NULL::text[];
END
$$;
