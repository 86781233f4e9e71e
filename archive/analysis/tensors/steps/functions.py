"""Works out which graphs are traces of one tf.function.

A dump gives a graph a name, but no identity for its function. The stacks of its ops show whether
it was a function's first trace. A later trace goes to the function of its name that it is most
like: by the lines that it runs, then the variables that it takes, then the place of the call.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from archive.analysis.marks import Marks, Source
from archive.analysis.runs.tallies import Tally
from archive.analysis.tensors.steps.call_ops import dispatch_frames
from archive.db import ids
from archive.db.database import Connection

_TENSORFLOW = re.compile(r"(^|[/\\])tensorflow(_core)?[/\\]python[/\\]\w+[/\\]")
_FORWARD = re.compile(r"__forward_(.*)_(\d{1,18})", re.DOTALL)
_BACKWARD = re.compile(r"(?:__inference_)?__backward_(.*)_\d+_(\d{1,18})", re.DOTALL)


@dataclass(frozen=True)
class Functions:
    """The id of the function that each graph and each call belongs to."""

    of_graphs: Mapping[str, int]
    # By file set and op type, for the calls that name no graph.
    of_taped_calls: Mapping[tuple[int, str], int]

    def of_call(self, set_id: int, op_type: str, graph_id: str | None) -> int:
        known = self.of_graphs.get(graph_id or "") or self.of_taped_calls.get((set_id, op_type))
        return known or ids.function_id(graph_id or op_type)

    def member(self, tally: Tally) -> int:
        """What stands for the op in a loop: its id, or for a call its function's."""
        if tally.is_call:
            return self.of_call(tally.set_id, tally.op_type, tally.graph_id)
        return tally.op_id

    def call_counts(self, tallies: Iterable[Tally]) -> Counter[int]:
        counts: Counter[int] = Counter()
        for each in tallies:
            if each.is_call:
                counts[self.member(each)] += each.executions
        return counts


@dataclass(eq=False)
class _Trace:
    graph_id: str
    set_id: int
    name: str
    built_at: float
    # Whether it began its function; None if no stack shows how it was traced.
    is_first: bool | None = None
    # Frames of the function itself, and of what that calls directly.
    lines: set[int] = field(default_factory=set)
    callees: set[int] = field(default_factory=set)
    callers: set[tuple[int, ...]] = field(default_factory=set)
    variables: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class _FirstCall:
    set_id: int
    seq: int
    wall_time: float
    op_type: str
    graph_id: str | None
    stack_id: int | None


def find_functions(marks: Marks, tallies: Iterable[Tally]) -> Functions:
    """Groups a run's graphs into functions, each with an id derived from its first graph's."""
    calls = _first_calls(tallies)
    of_graphs, of_taped_calls = marks.result(
        "functions",
        marks.basis(Source.PROGRAM, calls),
        lambda: _find_functions(marks.connection, marks.run_id, calls),
    )
    return Functions(
        of_graphs, {(set_id, op_type): id_ for (set_id, op_type), id_ in of_taped_calls}
    )


def _find_functions(connection: Connection, run_id: int, calls: Sequence[_FirstCall]) -> object:
    graphs = connection.execute(
        "SELECT graph_id, set_id, name, wall_time FROM debugged_graphs WHERE run_id = %s"
        " ORDER BY set_id, seq",
        [run_id],
    )
    traces: dict[str, _Trace] = {}
    for row in graphs:
        traces.setdefault(row[0], _Trace(*row))
    same_named: dict[tuple[int, str], list[_Trace]] = defaultdict(list)
    for trace in traces.values():
        same_named[trace.set_id, trace.name].append(trace)
    repeated = [each for each in same_named.values() if len(each) > 1 and each[0].name]
    if ambiguous := {trace.graph_id: trace for each in repeated for trace in each}:
        their_calls = [call for call in calls if call.graph_id in ambiguous]
        _read_stacks(connection, run_id, ambiguous, their_calls)
        _read_variables(connection, run_id, ambiguous, their_calls)
    of_graphs = {
        trace.graph_id: ids.function_id(function[0].graph_id)
        for each in same_named.values()
        for function in _group(each)
        for trace in function
    }
    return of_graphs, list(_of_taped_calls(calls, same_named, of_graphs).items())


def _group(same_named: Iterable[_Trace]) -> list[list[_Trace]]:
    functions: list[list[_Trace]] = []
    # Those that were retraced before another began, as the models of earlier folds are.
    superseded: set[_Trace] = set()
    for trace in same_named:
        candidates = [] if trace.is_first else functions
        if trace.is_first is None:
            candidates = [each for each in functions if _shares_caller(trace, each)]
        if not candidates:
            superseded.update(each[0] for each in functions if len(each) > 1)
            functions.append([trace])
            continue
        # Functions that nothing tells apart are taken to be called in turn.
        ranks = [(*_likeness(trace, f), f[0] not in superseded, -len(f)) for f in candidates]
        candidates[ranks.index(max(ranks))].append(trace)
    return functions


def _likeness(trace: _Trace, function: Sequence[_Trace]) -> tuple[float, ...]:
    # A function's first traces say what it is. Asking all would take quadratic time.
    known = function[:8]
    return (
        any(trace.lines & each.lines for each in known),
        max(_overlap(trace.variables, each.variables) for each in known),
        _shares_caller(trace, known),
        max(_overlap(trace.callees, each.callees) for each in known),
    )


def _shares_caller(trace: _Trace, function: Sequence[_Trace]) -> bool:
    return any(trace.callers & each.callers for each in function)


def _overlap(one: set[int], other: set[int]) -> float:
    return len(one & other) / (len(one | other) or 1)


def _first_calls(tallies: Iterable[Tally]) -> list[_FirstCall]:
    """Lists the first call of each op, in order."""
    firsts: dict[tuple[int, int], _FirstCall] = {}
    for each in tallies:
        if each.is_call:
            facts = (each.earliest_time, each.op_type, each.graph_id, each.stack_id)
            firsts.setdefault(
                (each.set_id, each.op_id), _FirstCall(each.set_id, each.first_seq, *facts)
            )
    return list(firsts.values())


def _read_stacks(
    connection: Connection, run_id: int, traces: Mapping[str, _Trace], calls: Sequence[_FirstCall]
) -> None:
    """Notes each trace's lines and callers, and whether it began its function."""
    frames = connection.execute(
        "SELECT frame_id, function, path FROM stack_frames"
        " JOIN source_files USING (run_id, set_id, file_index) WHERE run_id = %s",
        [run_id],
    )
    in_tensorflow = {id_: function for id_, function, path in frames if _TENSORFLOW.search(path)}
    tracing = {id_ for id_, name in in_tensorflow.items() if name == "func_graph_from_py_func"}
    dispatch = dispatch_frames(connection, run_id)
    beginning = {id_ for id_ in dispatch if in_tensorflow.get(id_) == "_initialize"}
    built = connection.execute(
        "SELECT DISTINCT graph_id, stack_id FROM ops"
        " WHERE run_id = %s AND kind = 'graph' AND graph_id = ANY(%b::text[])",
        [run_id, list(traces)],
    ).fetchall()
    stack_ids = {stack_id for _, stack_id in built} | {call.stack_id for call in calls}
    stacks: dict[int | None, list[int]] = dict(
        connection.execute(
            "SELECT stack_id, frame_ids FROM stacks"
            " WHERE run_id = %s AND stack_id = ANY(%b::bigint[])",
            [run_id, list(stack_ids - {None})],
            binary=True,
        )
    )

    def own(frame_ids: Iterable[int]) -> tuple[int, ...]:
        return tuple(each for each in frame_ids if each not in in_tensorflow)

    # Ops of a nested function can be put into the graph around it, so the shallowest stacks count.
    depths: dict[str, int] = {}
    found = []
    for graph_id, stack_id in built:
        stack = stacks.get(stack_id, [])
        if places := [place for place, each in enumerate(stack) if each in tracing]:
            depths[graph_id] = min(len(places), depths.get(graph_id, len(places)))
            found.append((graph_id, stack, [0, *places]))
    for graph_id, stack, places in found:
        trace, depth = traces[graph_id], depths[graph_id]
        around, start = places[depth - 1 : depth + 1]
        trace.is_first = bool(trace.is_first) or not beginning.isdisjoint(stack[around:start])
        trace.callers.add(own(stack[:start]))
        inside = own(stack[start:])
        trace.lines.update(inside[:1])
        trace.callees.update(inside[1:3])
    for call in calls:
        if place := own(stacks.get(call.stack_id, ())):
            traces[call.graph_id or ""].callers.add(place)


def _read_variables(
    connection: Connection, run_id: int, traces: Mapping[str, _Trace], calls: Sequence[_FirstCall]
) -> None:
    """Notes the variables that each trace uses, whose handles are among its call's inputs."""
    if not calls:
        return
    makers = connection.execute(
        "SELECT op_id FROM ops WHERE run_id = %s AND kind = 'eager' AND op_type = 'VarHandleOp'",
        [run_id],
    ).fetchall()
    if not makers:
        return
    handles = set(
        connection.execute(
            "SELECT set_id, output_tensor_ids[1] FROM executions"
            " WHERE run_id = %s AND op_id = ANY(%b::bigint[])",
            [run_id, [op_id for (op_id,) in makers]],
        )
    )
    graph_ids = {(call.set_id, call.seq): call.graph_id for call in calls}
    for set_id, seq, inputs in connection.execute(
        "SELECT set_id, seq, input_tensor_ids FROM executions"
        " WHERE run_id = %s AND set_id = ANY(%b::bigint[]) AND seq = ANY(%b::int[])",
        [run_id, list({call.set_id for call in calls}), [call.seq for call in calls]],
    ):
        if graph_id := graph_ids.get((set_id, seq)):
            traces[graph_id].variables.update(each for each in inputs if (set_id, each) in handles)


def _of_taped_calls(
    calls: Iterable[_FirstCall],
    same_named: Mapping[tuple[int, str], Sequence[_Trace]],
    of_graphs: Mapping[str, int],
) -> dict[tuple[int, str], int]:
    """Finds the functions of calls that were made under a gradient tape.

    There a trace runs as `__forward_f_7`, and its gradient as a function that is numbered right
    after that. The gradients of a function count apart from it.
    """
    found: dict[tuple[int, str], int] = {}
    forwards: dict[tuple[int, str], dict[int, int]] = defaultdict(dict)
    for call in calls:
        set_id, op_type = call.set_id, call.op_type
        if call.graph_id or (set_id, op_type) in found:
            continue
        if forward := _FORWARD.fullmatch(op_type):
            traces = same_named.get((set_id, forward[1]), ())
            if built := [trace for trace in traces if trace.built_at <= call.wall_time]:
                found[set_id, op_type] = function_id = of_graphs[built[-1].graph_id]
                forwards[set_id, forward[1]][int(forward[2])] = function_id
        elif backward := _BACKWARD.fullmatch(op_type):
            numbered = forwards[set_id, backward[1]]
            if earlier := [number for number in numbered if number < int(backward[2])]:
                found[set_id, op_type] = ids.content_id("gradient", numbered[max(earlier)])
    return found
