CREATE TYPE _op_pair AS (baseline_op_id bigint, op_id bigint, matched_by text);

CREATE TYPE aligned_op AS (
    baseline_op_name text,
    op_name text,
    matched_by text,
    graph text,
    baseline_graph text,
    kind text,
    op_type text,
    op_id bigint,
    baseline_op_id bigint,
    op_key text,
    baseline_op_key text,
    baseline_op_type text
);

CREATE TYPE context_change AS (
    aspect text,
    name text,
    change text,
    baseline_value text,
    run_value text,
    summary text
);

CREATE TYPE op_change AS (
    change text,
    op_name text,
    baseline_op_name text,
    op_type text,
    graph text,
    output_slot integer,
    baseline_value text,
    run_value text,
    file text,
    line integer,
    code text,
    kind text,
    op_id bigint,
    baseline_op_id bigint
);

CREATE TYPE tensor_difference AS (
    rank integer,
    step integer,
    op_name text,
    baseline_op_name text,
    difference text,
    evidence text,
    inputs_agree boolean,
    graph text,
    op_type text,
    output_slot integer,
    device text,
    max_abs_error double precision,
    max_rel_error double precision,
    differing_elements bigint,
    element_count bigint,
    file text,
    line integer,
    code text,
    kind text,
    seq integer,
    baseline_seq integer,
    op_id bigint,
    baseline_op_id bigint,
    output_id integer,
    baseline_output_id integer,
    compared_tensors bigint,
    first_step integer,
    last_step integer
);

CREATE TYPE tensor_element AS (
    position bigint,
    indexes bigint[],
    value double precision,
    imaginary double precision
);

CREATE TYPE _value_difference AS (
    difference text,
    max_abs_error double precision,
    max_rel_error double precision,
    differing_elements bigint
);
