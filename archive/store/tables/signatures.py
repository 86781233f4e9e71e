"""What matching the ops of two runs needs, worked out once for each run."""

from archive.store.tables.base import (
    BOOL,
    BOOL_ARRAY,
    INT4,
    INT4_ARRAY,
    INT8,
    INT8_ARRAY,
    TEXT,
    key,
    optional,
    required,
    run_table,
)

# Arrays, since matching reads a graph whole, and since they compress: most hashes repeat.
graph_signatures = run_table(
    "graph_signatures",
    "Hashes by which the ops of one graph are matched; 0 stands for none. Derived.",
    key("number", INT4, "Graphs that ran come first, in the order in which they were built."),
    required("basis", TEXT, "A hash of the rows that this was derived from."),
    required("kind", TEXT, "graph, profiled, or eager for all eager ops and calls."),
    required("name", TEXT, "The graph's name, without counters."),
    optional("caller", INT8, "The user's line that first called it."),
    required("has_run", BOOL, "Whether a call or a tensor of it was recorded."),
    required("structure", INT8, "Its ops' types, scopes, code and edges, in order."),
    required("sizes", INT8, "The sizes of its ops' outputs."),
    required("distinct_lines", INT8_ARRAY, "The distinct values of lines."),
    required("distinct_links", INT8_ARRAY, "The distinct pairs of types that an edge joins."),
    required("op_ids", INT8_ARRAY, "Its ops. An op's number is its place here, from 1."),
    required("is_feeder", BOOL_ARRAY, "By op: it is a constant, an argument or a variable read."),
    required("anchors", INT4_ARRAY, "By op: the number of the op that it serves."),
    *(
        required(name, INT8_ARRAY, f"By op: {meaning}.")
        for name, meaning in (
            ("roles", "what it does for its anchor"),
            ("types", "its type"),
            ("functions", "its type, its name without counters, and the user's innermost function"),
            ("lines", "the same, with the user's innermost line"),
            ("by_code", "the same, with all of the user's lines"),
            ("by_counted_ancestry", "all that it comes from, and how many ops are like those"),
            ("by_sized_ancestry", "all that it comes from, with sizes"),
            ("by_detail", "its code with the numbers in it, and the types in its scope"),
            ("by_sized_descendants", "all that comes of it, with sizes"),
            ("by_size", "its detail and its size"),
            ("by_width", "its detail and the size of its scope's smallest variable"),
            ("by_ancestry", "all that it comes from"),
            ("by_neighbourhood", "the ops within two edges, and its place among such ops"),
            ("by_order", "its line, its place among the ops of that line, and their number"),
            ("by_name", "its type and full name, if it has no edges"),
        )
    ),
    required("producers", INT4_ARRAY, "By edge: the number of the op that it leaves."),
    required("consumers", INT4_ARRAY, "By edge: the number of the op that it enters."),
    required("ports", INT4_ARRAY, "By edge: which input of the consumer it is."),
)
