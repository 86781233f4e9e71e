-- What differs around two runs: parameters, versions, tags, devices and source files.

CREATE OR REPLACE FUNCTION _path_parts(path text) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN string_to_array(translate(path, '\', '/'), '/');

-- How many names two paths have in common, counted from the file's own.
CREATE OR REPLACE FUNCTION _shared_ending(path text, other_path text) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (
    SELECT min(back)
    FROM _path_parts(path) AS one, _path_parts(other_path) AS other, generate_series(0, cardinality(one)) AS back
    WHERE (one[cardinality(one) - back] = other[cardinality(other) - back]) IS NOT TRUE
);

-- A file's lines, without the line ends and byte order mark, which vary between checkouts.
CREATE OR REPLACE FUNCTION _source_lines(digest bytea) RETURNS text[]
LANGUAGE sql STABLE STRICT
RETURN (
    SELECT string_to_array(ltrim(rtrim(replace(array_to_string(lines, E'\n'), E'\r', ''), E'\n'), E'\uFEFF'), E'\n')
    FROM source_texts
    WHERE text_digest = digest
);

-- How many lines differ. An edited line counts once, and a line that only moved does not count.
CREATE OR REPLACE FUNCTION _changed_lines(one text[], other text[]) RETURNS bigint
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN greatest(
    (SELECT count(*) FROM (SELECT unnest(one) EXCEPT ALL SELECT unnest(other)) AS removed),
    (SELECT count(*) FROM (SELECT unnest(other) EXCEPT ALL SELECT unnest(one)) AS added)
);

CREATE OR REPLACE VIEW _user_files AS
SELECT DISTINCT ON (run_id, path) run_id, path, text_digest
FROM source_files
WHERE owner = 'user'
ORDER BY run_id, path, text_digest;


-- The user's files whose text differs, or that one run lacks. Checkouts move and files are renamed,
-- so files are paired by how their paths end, then by having at least half their lines in common.
CREATE OR REPLACE FUNCTION _changed_files(baseline_id integer, id integer)
RETURNS TABLE (baseline_path text, path text, baseline_lines text[], lines text[])
LANGUAGE plpgsql STABLE SET search_path = tfarchive AS $$
DECLARE
    baseline_taken text[] := '{}';
    run_taken text[] := '{}';
    pair record;
BEGIN
    IF (SELECT count(DISTINCT run_id) FROM source_files WHERE run_id IN (baseline_id, id)) < 2 THEN
        RETURN;
    END IF;
    FOR pass IN 1..2 LOOP
        FOR pair IN
            WITH free AS MATERIALIZED (
                SELECT f.*, (_path_parts(f.path))[cardinality(_path_parts(f.path))] AS name
                FROM _user_files AS f
                WHERE f.run_id IN (baseline_id, id) AND f.path <> ALL(CASE f.run_id WHEN id THEN run_taken ELSE baseline_taken END)
            )
            SELECT b.path AS old_path, r.path AS new_path, b.text_digest AS old_text, r.text_digest AS new_text
            FROM free AS b JOIN free AS r ON b.run_id = baseline_id AND r.run_id = id
            WHERE CASE pass
                WHEN 1 THEN b.name = r.name
                ELSE 2 * _changed_lines(_source_lines(b.text_digest), _source_lines(r.text_digest))
                    <= cardinality(_source_lines(b.text_digest))
            END
            ORDER BY _shared_ending(b.path, r.path) DESC, b.text_digest = r.text_digest DESC NULLS LAST,
                b.path COLLATE "C", r.path COLLATE "C"
        LOOP
            CONTINUE WHEN pair.old_path = ANY(baseline_taken) OR pair.new_path = ANY(run_taken);
            baseline_taken := baseline_taken || pair.old_path;
            run_taken := run_taken || pair.new_path;
            CONTINUE WHEN pair.old_text = pair.new_text;
            RETURN QUERY
            SELECT pair.old_path, pair.new_path, old, new
            FROM _source_lines(pair.old_text) AS old, _source_lines(pair.new_text) AS new
            WHERE old <> new;
        END LOOP;
    END LOOP;
    RETURN QUERY
    SELECT f.path, NULL, _source_lines(f.text_digest), NULL::text[]
    FROM _user_files AS f WHERE f.run_id = baseline_id AND f.path <> ALL(baseline_taken)
    UNION ALL
    SELECT NULL, f.path, NULL, _source_lines(f.text_digest)
    FROM _user_files AS f WHERE f.run_id = id AND f.path <> ALL(run_taken);
END
$$;


CREATE OR REPLACE FUNCTION _device_label(name text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(name, '^(/job:localhost/replica:0/task:0)?/device:', '');

-- The parameters of two runs that differ. 32 and 32.0 do not, and neither do those of a source that
-- only one run logged.
CREATE OR REPLACE FUNCTION _changed_params(baseline_id integer, id integer)
RETURNS TABLE (place integer, name text, old text, new text, summary text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = tfarchive AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH b AS MATERIALIZED (SELECT * FROM run_params WHERE run_id = baseline_id),
        r AS MATERIALIZED (SELECT * FROM run_params WHERE run_id = id)
    -- The user's own names come first, then the model's, then its layers'.
    SELECT CASE WHEN 'hparams' IN (b.source, r.source) THEN -3 WHEN name NOT LIKE '%.%' THEN -2 WHEN b.value <> r.value THEN -1 ELSE 0 END,
        name, b.value, r.value, CASE
            -- A tuner draws numbers with 17 digits.
            WHEN b.value || ' ' || r.value ~ '\.[0-9]{7}' AND _metric_text(b.number) <> _metric_text(r.number)
                THEN format('%s %s > %s', name, _metric_text(b.number), _metric_text(r.number))
            ELSE format('%s %s > %s', name, coalesce(b.value, '(none)'), coalesce(r.value, '(none)'))
        END
    FROM b FULL JOIN r USING (name)
    WHERE b.value IS DISTINCT FROM r.value AND (b.number = r.number) IS NOT TRUE
        AND (b.source IS NOT NULL OR r.source IN (SELECT source FROM b))
        AND (r.source IS NOT NULL OR b.source IN (SELECT source FROM r))
        -- A layer that only one has is told by its class alone.
        AND (name LIKE '%.class' OR split_part(name, '.', 1) || '.class' NOT IN (
            SELECT name FROM b FULL JOIN r USING (name) WHERE b.source IS NULL OR r.source IS NULL
        ))
        -- So is a replaced optimiser, schedule or layer, for the settings that only one kind has.
        AND (name LIKE '%.class' OR b.source = r.source OR 'hparams' IN (b.source, r.source) IS TRUE OR NOT EXISTS (
            SELECT FROM b AS old_whole FULL JOIN r AS new_whole USING (name)
            WHERE old_whole.value IS DISTINCT FROM new_whole.value
                AND starts_with(coalesce(b.name, r.name), regexp_replace(name, '\.class$', '') || '.')
        ));
END
$$;

-- What a run did not record is unknown, so it is no change.
CREATE OR REPLACE FUNCTION compare_context(baseline text, run text) RETURNS SETOF context_change
LANGUAGE plpgsql STABLE STRICT ROWS 5 SET search_path = tfarchive SET jit = off AS $$
DECLARE
    baseline_id CONSTANT integer := _run_id(baseline);
    id CONSTANT integer := _run_id(run);
BEGIN
    RETURN QUERY
    WITH facts (run_id, place, aspect, name, value) AS (
        SELECT run_id, 1, 'version', 'TensorFlow', tensorflow_version FROM runs WHERE run_id IN (baseline_id, id)
        UNION ALL
        SELECT run_id, 2, 'mode', 'debug mode', string_agg(mode, ', ' ORDER BY mode)
        FROM (SELECT DISTINCT run_id, mode FROM outputs WHERE run_id IN (baseline_id, id)) AS modes
        GROUP BY run_id
        UNION ALL
        SELECT run_id, 3, 'tag', key, value FROM run_tags WHERE run_id IN (baseline_id, id)
        UNION ALL
        SELECT run_id, 4, 'device', _device_label(name), name FROM devices WHERE run_id IN (baseline_id, id)
    ), sides AS (
        SELECT place, aspect, name,
            min(value) FILTER (WHERE run_id = baseline_id) AS old,
            min(value) FILTER (WHERE run_id = id) AS new
        FROM facts
        WHERE aspect = 'tag' OR aspect IN (
            SELECT aspect FROM facts WHERE value IS NOT NULL GROUP BY aspect HAVING count(DISTINCT run_id) = 2
        )
        GROUP BY place, aspect, name
    ), changes AS (
        SELECT place, aspect, name, old, new, CASE
                WHEN aspect = 'device' THEN name || CASE WHEN old IS NULL THEN ' added' ELSE ' removed' END
                ELSE format('%s %s > %s', name, coalesce(old, '(none)'), coalesce(new, '(none)'))
            END AS summary
        FROM sides
        WHERE old IS DISTINCT FROM new AND (aspect <> 'device' OR old IS NULL OR new IS NULL)
        UNION ALL
        SELECT place, 'parameter', name, old, new, summary FROM _changed_params(baseline_id, id)
        UNION ALL
        SELECT 5, 'source', name, f.baseline_path, f.path, name || CASE
                WHEN f.baseline_path IS NULL THEN ' (only in the run)'
                WHEN f.path IS NULL THEN ' (only in the baseline)'
                WHEN changed = 0 THEN ' (lines reordered)'
                WHEN changed = 1 THEN ' (1 line)'
                ELSE format(' (%s lines)', changed)
            END
        FROM _changed_files(baseline_id, id) AS f,
            regexp_replace(coalesce(f.path, f.baseline_path), '^.*[/\\]', '') AS name,
            _changed_lines(f.baseline_lines, f.lines) AS changed
    )
    SELECT aspect, name, CASE WHEN old IS NULL THEN 'added' WHEN new IS NULL THEN 'removed' ELSE 'changed' END,
        old, new, summary
    FROM changes
    ORDER BY place, name COLLATE "C", new COLLATE "C", old COLLATE "C";
END
$$;

COMMENT ON FUNCTION compare_context IS 'What differs around two runs: hyperparameters, the TensorFlow version, debug mode, tags, devices and the user''s source files. What one run did not record at all is left out. It works on pruned runs.';
COMMENT ON TYPE context_change IS 'A row of compare_context.';
COMMENT ON COLUMN context_change.aspect IS 'parameter, version, mode, tag, device or source.';
COMMENT ON COLUMN context_change.name IS 'What differs: for example a tag''s key, a device or a file''s name.';
COMMENT ON COLUMN context_change.change IS 'added, removed or changed. A dump has only the source files that its stacks pass through.';
COMMENT ON COLUMN context_change.baseline_value IS 'Its value in the baseline; for a file, its path.';
COMMENT ON COLUMN context_change.run_value IS 'Its value in the run.';
COMMENT ON COLUMN context_change.summary IS 'The change in a few words.';
