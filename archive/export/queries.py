"""A run in the formats of other tools: Chrome traces for Perfetto, and DOT for Graphviz."""

from typing import Any

from archive.analysis import filters
from archive.analysis.filters import Steps
from archive.analysis.profiles.roles import Role
from archive.analysis.runs.references import Run, RunRef, resolve, some_of, suggestion
from archive.db.client import Client
from archive.db.rows import Row, Rows
from archive.errors import UsageError
from archive.export import chrome_trace, dot

# A trace is built in memory, at about a kilobyte a row.
_MOST_ROWS_OF_A_RANGE = 500_000

_TIMED_PROFILES = """
    SELECT profile_id, position, step, host, is_capture, start_ns, span_us, node_stats, role
    FROM profiles
    WHERE run_id = %s AND node_stats > 0 ORDER BY position
"""
_TIMINGS = """
    SELECT profile_id, device, lane, thread_id, thread, kind, op_name, op_type, node_name, label,
        start_ns, duration_ns
    FROM node_timings
    WHERE run_id = %s AND profile_id = ANY(%s::bigint[]) AND kind <> 'repeat'
    ORDER BY profile, seq
"""

# The ops that were built or timed come first; then the GraphDefs, numbered by size.
_GRAPHS = """
    SELECT graph, NULL::bigint AS graph_id, count(*) AS ops, 0 AS preference
    FROM ops WHERE run_id = %(id)s AND kind IN ('graph', 'profiled') GROUP BY graph
    UNION ALL
    SELECT role || ' #' || row_number() OVER (PARTITION BY role ORDER BY node_count DESC, graph_id),
        graph_id, node_count, CASE role WHEN 'pre_optimization' THEN 1 ELSE 2 END
    FROM (
        SELECT DISTINCT role, graph_id, node_count FROM profile_graphs WHERE run_id = %(id)s
    ) AS g
    ORDER BY preference, ops DESC, graph
"""
_HAD_PROFILES = "SELECT true FROM profiles WHERE run_id = %s AND NOT is_capture LIMIT 1"
_OPS = """
    SELECT p.op_name, p.op_type, p.file, p.line, o.nonfinite, o.first_step
    FROM op_details AS p
    LEFT JOIN (
        SELECT op_id, sum(nonfinite_count) > 0 AS nonfinite, min(first_nonfinite_step) AS first_step
        FROM outputs WHERE run_id = %(id)s GROUP BY op_id
    ) AS o USING (op_id)
    WHERE p.run_id = %(id)s AND p.graph = %(graph)s AND p.kind IN ('graph', 'profiled')
    ORDER BY p.position, p.op_name
"""
_OP_EDGES = """
    SELECT input_op_name, op_name, input_slot, is_control FROM op_edges
    WHERE run_id = %(id)s AND graph = %(graph)s ORDER BY op_name, input_position
"""
_NODES = """
    SELECT node_name, op_type FROM graph_nodes
    WHERE run_id = %(id)s AND graph_id = %(graph_id)s AND function IS NULL ORDER BY position
"""
_NODE_EDGES = """
    SELECT input_name, node_name, input_slot, is_control FROM graph_edges
    WHERE run_id = %(id)s AND graph_id = %(graph_id)s AND function IS NULL
    ORDER BY node_name, position
"""
_GRAPHS_WITH_OP = """
    SELECT graph, NULL::bigint FROM ops WHERE run_id = %(id)s AND op_name = %(op)s
    UNION SELECT NULL, body_id FROM node_defs WHERE run_id = %(id)s AND name = %(op)s
"""


def perfetto_trace(db: Client, run: RunRef, step: Steps = None) -> dict[str, Any]:
    """The timeline of a step, or a range of steps, as a Chrome trace, ready for `json.dump`.

    Without a `step` it is the one of median time; `otherData` says which.
    """
    with db.snapshot():
        found = resolve(db, run)
        profiles = _profiles_of_steps(found, db.query(_TIMED_PROFILES, [found.run_id]), step)
        timings = db.query(_TIMINGS, [found.run_id, [p["profile_id"] for p in profiles]])
    if not timings:
        raise UsageError(filters.pruned_notice(found.name, "timings of ops"))
    return chrome_trace.build(found.name, profiles, timings)


def dot_graph(
    db: Client, run: RunRef, *, graph: str | None = None, op: str | None = None, depth: int = 2
) -> str:
    """A graph in Graphviz's DOT, or only what lies `depth` edges up and down from `op`.

    Without a `graph` it is the largest, or the one that has the op.
    """
    if depth < 0:
        raise UsageError("A depth cannot be negative.")
    with db.snapshot():
        found = resolve(db, run)
        chosen, op = _one_graph(db, found, graph, op)
        params = {"id": found.run_id, "graph": chosen["graph"], "graph_id": chosen["graph_id"]}
        nodes, edges = (_OPS, _OP_EDGES) if chosen["graph_id"] is None else (_NODES, _NODE_EDGES)
        drawing = dot.Graph(
            f"{found.name}: {chosen['graph']}",
            [dot.Node(*node) for node in db.query(nodes, params).tuples],
            [dot.Edge(*edge) for edge in db.query(edges, params).tuples],
        )
    return dot.write(drawing if op is None else dot.around(drawing, op, depth), focus=op)


def _one_graph(db: Client, run: Run, graph: str | None, op: str | None) -> tuple[Row, str | None]:
    """The graph that is meant, and the op's name without any `:slot`."""
    graphs = list(db.query(_GRAPHS, {"id": run.run_id}))
    if not graphs and run.pruned_at is not None and db.value(_HAD_PROFILES, [run.run_id]):
        raise UsageError(filters.pruned_notice(run.name, "graphs"))
    if not graphs:
        raise UsageError(f"{run.name} has no graph: `tfarchive show` says what it has.")
    names = [each["graph"] for each in graphs]
    is_graph = filters.name_matcher(graph)
    chosen = [each for each in graphs if is_graph(each["graph"])]
    if not chosen:
        raise UsageError(f"{run.name} has no graph {graph!r}: it has {some_of(names)}.")
    if op is not None:
        chosen, op = _graphs_with_op(db, run, chosen, op)
    chosen = [each for each in chosen if each["preference"] == chosen[0]["preference"]]
    if len(chosen) > 1 and (graph, op) != (None, None):
        choices = some_of([f"--graph {each['graph']!r}" for each in chosen])
        raise UsageError(f"That fits {len(chosen)} graphs; choose one: {choices}.")
    return chosen[0], op


def _graphs_with_op(db: Client, run: Run, graphs: list[Row], op: str) -> tuple[list[Row], str]:
    bare = filters.without_slot(op)
    readings = [(op, graphs), (bare, graphs)] + [
        (bare.removeprefix(prefix), [graph])
        for graph in graphs
        if bare.startswith(prefix := f"{graph['graph']}/")
    ]
    for name, candidates in readings:
        homes = db.query(_GRAPHS_WITH_OP, {"id": run.run_id, "op": name}).tuples
        holding = [
            graph
            for graph in candidates
            if (graph["graph"], None) in homes or (None, graph["graph_id"]) in homes
        ]
        if holding:
            return holding, name
    known = db.query(
        "SELECT DISTINCT op_name FROM ops WHERE run_id = %s AND graph = ANY(%s) ORDER BY 1",
        [run.run_id, [graph["graph"] for graph in graphs]],
    )
    where = f"The graph {graphs[0]['graph']!r}" if len(graphs) == 1 else run.name
    hint = suggestion(op, known.column("op_name")) or "."
    raise UsageError(f"{where} has no graph op {op!r}{hint}")


def _profiles_of_steps(run: Run, timed: Rows, steps: Steps) -> list[Row]:
    if not timed:
        raise UsageError(
            f"{run.name} has no op timings, so no timeline. They come from the profiler"
            " (`tfarchive record --mode profile`), or from RunMetadata with FULL_TRACE."
        )
    numbered = [profile for profile in timed if profile["step"] is not None]
    first, last = filters.step_bounds(steps)
    if not numbered and (first, last) == (None, None):
        return list(timed)
    if (first, last) == (None, None):
        typical = [profile for profile in numbered if profile["role"] == Role.TYPICAL]
        by_time = sorted(typical or numbered, key=lambda profile: profile["span_us"] or 0)
        first = last = by_time[(len(by_time) - 1) // 2]["step"]
    chosen = [
        profile
        for profile in numbered
        if (first is None or first <= profile["step"]) and (last is None or profile["step"] <= last)
    ]
    if not chosen:
        known = [profile["step"] for profile in numbered]
        span = filters.describe_steps(min(known, default=None), max(known, default=None))
        what = f"Step {first} was not" if first == last else "None of those steps was"
        raise UsageError(f"{what} profiled; {run.name} has {span}.")
    rows = sum(profile["node_stats"] for profile in chosen)
    if rows > _MOST_ROWS_OF_A_RANGE and len({profile["step"] for profile in chosen}) > 1:
        raise UsageError(
            f"Those steps have {rows:,} timings, and a timeline of several steps takes"
            f" {_MOST_ROWS_OF_A_RANGE:,}: ask for fewer."
        )
    return chosen
