"""A run in the formats of other tools: Chrome traces for Perfetto, and DOT for Graphviz."""

from typing import Any

from archive.analysis import filters
from archive.analysis.filters import StepRange
from archive.analysis.profiles.timed import Profile, Role, timed_profiles
from archive.analysis.runs.references import Run, RunRef, resolve, some_of, suggestion
from archive.db.client import Client
from archive.db.rows import Row
from archive.errors import UsageError
from archive.export import chrome_trace, dot

# A trace is built in memory, at about a kilobyte a row.
_MOST_ROWS_OF_A_RANGE = 500_000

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
_EDGES = """
    SELECT input_name, node_name, input_slot, is_control FROM graph_edges
    WHERE run_id = %(id)s AND graph_id = %(graph_id)s AND function IS NULL
    ORDER BY node_name, position
"""
_GRAPHS_WITH_OP = """
    SELECT graph, NULL::bigint FROM ops WHERE run_id = %(id)s AND op_name = %(op)s
    UNION SELECT NULL, body_id FROM node_defs WHERE run_id = %(id)s AND name = %(op)s
"""


def perfetto_trace(db: Client, ref: RunRef, steps: StepRange) -> dict[str, Any]:
    """Builds the timeline of some steps as a Chrome trace."""
    with db.snapshot() as connection:
        run = resolve(db, ref)
        profiles = _profiles_of_steps(run, timed_profiles(connection, run.run_id), steps)
        timings = db.query(_TIMINGS, [run.run_id, [profile.profile_id for profile in profiles]])
    if not timings:
        raise UsageError(filters.pruned_notice(run.name, "timings of ops"))
    return chrome_trace.build(run.name, profiles, timings)


def dot_graph(db: Client, ref: RunRef, graph: str | None, op: str | None, depth: int) -> str:
    """Draws one of a run's graphs, or the part of it around an op, in DOT."""
    if depth < 0:
        raise UsageError("A depth cannot be negative.")
    with db.snapshot():
        run = resolve(db, ref)
        chosen, op = _one_graph(db, run, graph, op)
        params = {"id": run.run_id, "graph": chosen["graph"], "graph_id": chosen["graph_id"]}
        is_ops = chosen["graph_id"] is None
        nodes = [dot.Node(*row) for row in db.query(_OPS if is_ops else _NODES, params).tuples]
        edges = [dot.Edge(*row) for row in db.query(_OP_EDGES if is_ops else _EDGES, params).tuples]
    if op is not None:
        kept = dot.around(op, depth, edges)
        nodes = [node for node in nodes if node.name in kept]
        edges = [edge for edge in edges if {edge.producer, edge.consumer} <= kept]
    return dot.write(f"{run.name}: {chosen['graph']}", nodes, edges, op)


def _one_graph(db: Client, run: Run, graph: str | None, op: str | None) -> tuple[Row, str | None]:
    """Finds the graph that is meant, and the op's name without any `:slot`."""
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
    """Finds the graphs that have an op, given as `name`, `name:slot` or `graph/name`."""
    bare = filters.without_slot(op)
    meanings = [(op, graphs), (bare, graphs)] + [
        (bare.removeprefix(prefix), [graph])
        for graph in graphs
        if bare.startswith(prefix := f"{graph['graph']}/")
    ]
    for name, candidates in meanings:
        places = db.query(_GRAPHS_WITH_OP, {"id": run.run_id, "op": name}).tuples
        holding = [
            graph
            for graph in candidates
            if (graph["graph"], None) in places or (None, graph["graph_id"]) in places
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


def _profiles_of_steps(run: Run, timed: list[Profile], steps: StepRange) -> list[Profile]:
    """Chooses the profiles of these steps, or for a whole run those of its median step."""
    if not timed:
        raise UsageError(
            f"{run.name} has no op timings, so no timeline. They come from the profiler"
            " (`tfarchive record --mode profile`), or from RunMetadata with FULL_TRACE."
        )
    if steps.is_whole_run:
        numbered = [profile for profile in timed if profile.step is not None]
        if not numbered:
            return timed
        typical = [profile for profile in numbered if profile.role == Role.TYPICAL]
        by_time = sorted(typical or numbered, key=lambda profile: profile.span_us or 0)
        steps = StepRange.of(by_time[(len(by_time) - 1) // 2].step)
    chosen = [profile for profile in timed if profile.step in steps]
    if not chosen:
        span = filters.describe_span(profile.step for profile in timed)
        is_one = steps.first == steps.last
        what = f"Step {steps.first} was not" if is_one else "None of those steps was"
        raise UsageError(f"{what} profiled; {run.name} has {span}.")
    rows = sum(profile.node_stats for profile in chosen)
    if rows > _MOST_ROWS_OF_A_RANGE and len({profile.step for profile in chosen}) > 1:
        raise UsageError(
            f"Those steps have {rows:,} timings, and a timeline of several steps takes"
            f" {_MOST_ROWS_OF_A_RANGE:,}: ask for fewer."
        )
    return chosen
