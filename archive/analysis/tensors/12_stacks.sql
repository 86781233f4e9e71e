-- Call stacks frame by frame, and the source that they point into.

-- A frame or a file may be missing from a killed dump, or recorded twice: each gives one row.
CREATE OR REPLACE VIEW _stack_lines AS
SELECT
    s.run_id,
    s.stack_id,
    (listed.ordinal - 1)::integer AS depth,
    source.path AS file,
    frame.line,
    frame.function,
    btrim(coalesce(t.lines[frame.line], nullif(frame.code, '')), E' \t\r\f\uFEFF') AS code,
    source.owner,
    s.host
FROM stacks AS s
CROSS JOIN LATERAL unnest(s.frame_ids) WITH ORDINALITY AS listed (frame_id, ordinal)
LEFT JOIN LATERAL (
    SELECT * FROM stack_frames AS f
    WHERE f.run_id = s.run_id AND f.frame_id = listed.frame_id
    ORDER BY f.set_id + 0, f.seq -- The sum keeps the planner from walking the primary key.
    LIMIT 1
) AS frame ON true
LEFT JOIN LATERAL (
    SELECT * FROM source_files AS f
    WHERE f.run_id = s.run_id AND f.set_id = frame.set_id AND f.file_index = frame.file_index
    ORDER BY f.seq
    LIMIT 1
) AS source ON true
LEFT JOIN source_texts AS t ON t.text_digest = source.text_digest;


CREATE OR REPLACE VIEW op_stacks AS
SELECT
    r.name AS run, p.graph, p.op_name, p.op_type, l.depth, l.file, l.line, l.function, l.code,
    l.owner, l.host, p.run_id, p.op_id
FROM ops AS p
JOIN runs AS r ON r.run_id = p.run_id
JOIN _stack_lines AS l ON l.run_id = p.run_id AND l.stack_id = p.stack_id;

COMMENT ON VIEW op_stacks IS 'One row for each frame of each op''s stack. A graph op''s stack is from when it was built.';
CALL _inherit_comments('op_stacks', 'op_details', 'stacks');
COMMENT ON COLUMN op_stacks.op_name IS 'The op. Eager ops share names, and op_id tells them apart.';
COMMENT ON COLUMN op_stacks.depth IS 'The frame''s place in the stack; 0 is the outermost.';
COMMENT ON COLUMN op_stacks.file IS 'The path; NULL if the dump lacks the frame or its file.';
COMMENT ON COLUMN op_stacks.function IS 'The function''s name; NULL if the dump lacks the frame.';
COMMENT ON COLUMN op_stacks.code IS 'The text of the line, stripped; NULL if the dump lacks it.';
COMMENT ON COLUMN op_stacks.owner IS 'user or library.';


CREATE OR REPLACE VIEW execution_stacks AS
SELECT
    r.name AS run, e.seq, e.step, p.op_type, s.depth, s.file, s.line, s.function, s.code, s.owner, s.host,
    e.run_id, e.set_id, e.op_id
FROM executions AS e
JOIN runs AS r ON r.run_id = e.run_id
JOIN ops AS p ON p.run_id = e.run_id AND p.op_id = e.op_id
LEFT JOIN calls AS c ON c.run_id = e.run_id AND c.set_id = e.set_id AND c.seq = e.seq
JOIN _stack_lines AS s ON s.run_id = e.run_id AND s.stack_id = coalesce(c.stack_id, p.stack_id);

COMMENT ON VIEW execution_stacks IS 'One row for each frame of the stack of each eager op and function call.';
CALL _inherit_comments('execution_stacks', 'op_stacks', 'execution_details');
COMMENT ON COLUMN execution_stacks.op_type IS 'The op''s type, or the called function.';


CREATE OR REPLACE VIEW source_lines AS
SELECT
    r.name AS run, f.path AS file, l.line::integer AS line, rtrim(l.code, E'\r') AS code, f.owner,
    f.host, f.run_id, f.set_id
FROM source_files AS f
JOIN runs AS r ON r.run_id = f.run_id
JOIN source_texts AS t ON t.text_digest = f.text_digest
CROSS JOIN LATERAL unnest(t.lines) WITH ORDINALITY AS l (code, line);

COMMENT ON VIEW source_lines IS 'One row for each line of each source file that a dump embeds, as it was when the program ran.';
CALL _inherit_comments('source_lines', 'op_stacks');
COMMENT ON COLUMN source_lines.file IS 'The path on the machine that ran the program.';
COMMENT ON COLUMN source_lines.code IS 'The line, with its indentation.';
COMMENT ON COLUMN source_lines.set_id IS 'The file set. Each process of a run embeds its own copy of a file.';
