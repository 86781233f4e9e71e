-- What is defined differently in a distributed archive. `db distribute` applies these files again.

CREATE OR REPLACE FUNCTION _is_distributed() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN 'tensors'::regclass IN (SELECT logicalrelid FROM pg_dist_partition);
END
$$;

-- For a query that sets two runs' tensors side by side. One server inlines it. A cluster fetches
-- each run from its shard and leaves the rest to the coordinator, because Citus loses rows when
-- it inlines a common table expression twice with different filters.
DO $do$
BEGIN
    IF _is_distributed() THEN
        CREATE OR REPLACE FUNCTION _tensors_of(one integer, other integer) RETURNS SETOF tensors
        LANGUAGE plpgsql STABLE ROWS 100000 SET search_path = tfarchive AS $$
        BEGIN
            RETURN QUERY SELECT * FROM tensors WHERE run_id = one;
            IF other <> one THEN
                RETURN QUERY SELECT * FROM tensors WHERE run_id = other;
            END IF;
        END
        $$;
    ELSE
        CREATE OR REPLACE FUNCTION _tensors_of(one integer, other integer) RETURNS SETOF tensors
        LANGUAGE sql STABLE PARALLEL SAFE
        AS 'SELECT * FROM tfarchive.tensors WHERE run_id IN (one, other)';
    END IF;
END
$do$;
