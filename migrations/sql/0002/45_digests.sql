CREATE TABLE tensor_digests (
    run_id INTEGER NOT NULL,
    output_id INTEGER NOT NULL,
    block INTEGER NOT NULL,
    tensor_count INTEGER NOT NULL,
    first_step INTEGER,
    last_step INTEGER,
    steps BYTEA,
    digests BYTEA,
    CONSTRAINT tensor_digests_pkey PRIMARY KEY (run_id, output_id, block)
) PARTITION BY RANGE (run_id);
COMMENT ON TABLE tensor_digests IS 'A digest of each tensor, with a row for each output and 128 steps. Comparisons read only the tensors whose digests differ.';
COMMENT ON COLUMN tensor_digests.run_id IS 'The run.';
COMMENT ON COLUMN tensor_digests.output_id IS 'The op output that made the tensors.';
COMMENT ON COLUMN tensor_digests.block IS 'Their steps divided by 128; -1 for the tensors without a step.';
COMMENT ON COLUMN tensor_digests.tensor_count IS 'How many there are.';
COMMENT ON COLUMN tensor_digests.first_step IS 'The least of their steps.';
COMMENT ON COLUMN tensor_digests.last_step IS 'The greatest of their steps.';
COMMENT ON COLUMN tensor_digests.steps IS 'A byte for each, in order of seq: its step modulo 128. NULL if there are over 65,536.';
COMMENT ON COLUMN tensor_digests.digests IS 'Eight bytes for each: a hash of its shape, counts and value. NULL where steps is.';

-- The stored runs get their digests when they are analysed again.
DO $$
DECLARE
    sibling record;
BEGIN
    FOR sibling IN
        SELECT relname, pg_get_expr(relpartbound, oid) AS bounds
        FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE inhparent = 'tensors'::regclass
    LOOP
        EXECUTE 'CREATE TABLE ' || quote_ident(replace(sibling.relname, 'tensors', 'tensor_digests'))
            || ' PARTITION OF tensor_digests ' || sibling.bounds;
    END LOOP;
END
$$;

DROP FUNCTION IF EXISTS _tensors_at, _compare_outputs;
