-- Lets a column that several views share be described once.

-- Gives each column of a view the comment of the column of that name in the first source that has
-- one. Call it before the view's own COMMENT ON COLUMN, which then replace those that do not fit.
CREATE OR REPLACE PROCEDURE _inherit_comments(target regclass, VARIADIC sources regclass[])
LANGUAGE plpgsql SET search_path = tfarchive AS $$
DECLARE
    shared record;
BEGIN
    FOR shared IN
        SELECT DISTINCT ON (attname) attname, col_description(s.attrelid, s.attnum) AS comment
        FROM pg_attribute AS t JOIN pg_attribute AS s USING (attname)
        WHERE t.attrelid = target AND s.attrelid = ANY(sources)
            AND col_description(s.attrelid, s.attnum) IS NOT NULL
        ORDER BY attname, array_position(sources, s.attrelid::regclass)
    LOOP
        EXECUTE format('COMMENT ON COLUMN %s.%I IS %L', target, shared.attname, shared.comment);
    END LOOP;
END
$$;
