CREATE TABLE graph_signatures (
    run_id INTEGER NOT NULL,
    number INTEGER NOT NULL,
    basis TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    caller BIGINT,
    has_run BOOLEAN NOT NULL,
    structure BIGINT NOT NULL,
    sizes BIGINT NOT NULL,
    distinct_lines BIGINT[] NOT NULL,
    distinct_links BIGINT[] NOT NULL,
    op_ids BIGINT[] NOT NULL,
    is_feeder BOOLEAN[] NOT NULL,
    anchors INTEGER[] NOT NULL,
    roles BIGINT[] NOT NULL,
    types BIGINT[] NOT NULL,
    functions BIGINT[] NOT NULL,
    lines BIGINT[] NOT NULL,
    by_code BIGINT[] NOT NULL,
    by_counted_ancestry BIGINT[] NOT NULL,
    by_sized_ancestry BIGINT[] NOT NULL,
    by_detail BIGINT[] NOT NULL,
    by_sized_descendants BIGINT[] NOT NULL,
    by_size BIGINT[] NOT NULL,
    by_width BIGINT[] NOT NULL,
    by_ancestry BIGINT[] NOT NULL,
    by_neighbourhood BIGINT[] NOT NULL,
    by_order BIGINT[] NOT NULL,
    by_name BIGINT[] NOT NULL,
    producers INTEGER[] NOT NULL,
    consumers INTEGER[] NOT NULL,
    ports INTEGER[] NOT NULL,
    CONSTRAINT graph_signatures_pkey PRIMARY KEY (run_id, number),
    CONSTRAINT graph_signatures_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE graph_signatures IS 'Hashes by which the ops of one graph are matched; 0 stands for none. Derived.';
COMMENT ON COLUMN graph_signatures.run_id IS 'The run.';
COMMENT ON COLUMN graph_signatures.number IS 'Graphs that ran come first, in the order in which they were built.';
COMMENT ON COLUMN graph_signatures.basis IS 'A hash of the rows that this was derived from.';
COMMENT ON COLUMN graph_signatures.kind IS 'graph, profiled, or eager for all eager ops and calls.';
COMMENT ON COLUMN graph_signatures.name IS 'The graph''s name, without counters.';
COMMENT ON COLUMN graph_signatures.caller IS 'The user''s line that first called it.';
COMMENT ON COLUMN graph_signatures.has_run IS 'Whether a call or a tensor of it was recorded.';
COMMENT ON COLUMN graph_signatures.structure IS 'Its ops'' types, scopes, code and edges, in order.';
COMMENT ON COLUMN graph_signatures.sizes IS 'The sizes of its ops'' outputs.';
COMMENT ON COLUMN graph_signatures.distinct_lines IS 'The distinct values of lines.';
COMMENT ON COLUMN graph_signatures.distinct_links IS 'The distinct pairs of types that an edge joins.';
COMMENT ON COLUMN graph_signatures.op_ids IS 'Its ops. An op''s number is its place here, from 1.';
COMMENT ON COLUMN graph_signatures.is_feeder IS 'By op: it is a constant, an argument or a variable read.';
COMMENT ON COLUMN graph_signatures.anchors IS 'By op: the number of the op that it serves.';
COMMENT ON COLUMN graph_signatures.roles IS 'By op: what it does for its anchor.';
COMMENT ON COLUMN graph_signatures.types IS 'By op: its type.';
COMMENT ON COLUMN graph_signatures.functions IS 'By op: its type, its name without counters, and the user''s innermost function.';
COMMENT ON COLUMN graph_signatures.lines IS 'By op: the same, with the user''s innermost line.';
COMMENT ON COLUMN graph_signatures.by_code IS 'By op: the same, with all of the user''s lines.';
COMMENT ON COLUMN graph_signatures.by_counted_ancestry IS 'By op: all that it comes from, and how many ops are like those.';
COMMENT ON COLUMN graph_signatures.by_sized_ancestry IS 'By op: all that it comes from, with sizes.';
COMMENT ON COLUMN graph_signatures.by_detail IS 'By op: its code with the numbers in it, and the types in its scope.';
COMMENT ON COLUMN graph_signatures.by_sized_descendants IS 'By op: all that comes of it, with sizes.';
COMMENT ON COLUMN graph_signatures.by_size IS 'By op: its detail and its size.';
COMMENT ON COLUMN graph_signatures.by_width IS 'By op: its detail and the size of its scope''s smallest variable.';
COMMENT ON COLUMN graph_signatures.by_ancestry IS 'By op: all that it comes from.';
COMMENT ON COLUMN graph_signatures.by_neighbourhood IS 'By op: the ops within two edges, and its place among such ops.';
COMMENT ON COLUMN graph_signatures.by_order IS 'By op: its line, its place among the ops of that line, and their number.';
COMMENT ON COLUMN graph_signatures.by_name IS 'By op: its type and full name, if it has no edges.';
COMMENT ON COLUMN graph_signatures.producers IS 'By edge: the number of the op that it leaves.';
COMMENT ON COLUMN graph_signatures.consumers IS 'By edge: the number of the op that it enters.';
COMMENT ON COLUMN graph_signatures.ports IS 'By edge: which input of the consumer it is.';
