"""Corrects the steps of stored calls and eager ops, and of the tensors that take theirs."""

from collections import Counter
from collections.abc import Mapping

from archive.analysis.tensors.digests import redigest
from archive.analysis.tensors.steps.eager_loop import (
    HEAD_EXECUTIONS,
    Executed,
    Loop,
    find_loop,
    is_call,
)
from archive.analysis.tensors.steps.functions import Functions
from archive.analysis.tensors.steps.rollups import recount_steps
from archive.db.copy import update_rows
from archive.db.database import Connection
from archive.db.tables.tensors import calls, executions
from archive.formats.dumps.summaries import Mode

_ROWS_PER_FETCH = 100_000
# Whether `record` wrote an execution with its step, which is then left as it is.
HAS_TRUE_STEP = (
    f"(mode = {Mode.FULL_NUMERICS} AND coalesce(event_step, 0) BETWEEN 0 AND {2**31 - 1})"
)


def read_head(
    connection: Connection, run_id: int, set_id: int, functions: Functions
) -> list[Executed]:
    """Reads the first executions, from which the loop is learnt."""
    head = connection.execute(
        "SELECT op_id, input_tensor_ids[1] FROM executions"
        f" WHERE run_id = %s AND set_id = %s AND NOT {HAS_TRUE_STEP} ORDER BY seq LIMIT %s",
        [run_id, set_id, HEAD_EXECUTIONS],
        binary=True,
    ).fetchall()
    known = _executed_ops(connection, run_id, set_id, functions) if head else {}
    return [Executed(*known[op_id], first_input) for op_id, first_input in head]


def read_loop(connection: Connection, run_id: int, set_id: int) -> Loop | None:
    [(numbers,)] = connection.execute(
        "SELECT eager_loop FROM file_sets WHERE run_id = %s AND set_id = %s", [run_id, set_id]
    )
    return Loop(numbers[0], numbers[1], frozenset(numbers[2:])) if numbers else None


def save_loop(connection: Connection, run_id: int, set_id: int, loop: Loop | None) -> None:
    connection.execute(
        "UPDATE file_sets SET eager_loop = %s WHERE run_id = %s AND set_id = %s",
        [[loop.opener, loop.period, *sorted(loop.members)] if loop else None, run_id, set_id],
    )


def correct_execution_steps(
    connection: Connection, run_id: int, set_id: int, functions: Functions
) -> None:
    """Numbers a file set's calls and eager ops anew. It needs a transaction."""
    scope = (connection, run_id, set_id)
    known = _executed_ops(*scope, functions)
    regrouped, moved = _renumber_calls(*scope, known)
    loop = find_loop(read_head(*scope, functions))
    is_other_loop = loop != read_loop(*scope)
    if is_other_loop:
        save_loop(*scope, loop)
    # A loader changes its mind about the loop only within the head.
    limit = None if is_other_loop or regrouped else HEAD_EXECUTIONS
    openers = 0
    with connection.cursor("eager_steps", binary=True) as stored:
        stored.execute(
            "SELECT seq, op_id, step FROM executions WHERE run_id = %s AND set_id = %s"
            f" AND NOT {HAS_TRUE_STEP} ORDER BY seq LIMIT %s",
            [run_id, set_id, limit],
        )
        stored.itersize = _ROWS_PER_FETCH
        for seq, op_id, old_step in stored:
            member, op_type = known[op_id]
            openers += loop is not None and member == loop.opener
            step = loop.step(member, openers) if loop else None
            if step != old_step and not is_call(op_type):
                moved[seq] = step
    if moved:
        _move(*scope, moved)


def _executed_ops(
    connection: Connection, run_id: int, set_id: int, functions: Functions
) -> dict[int, tuple[int, str]]:
    """Gives each op's id in the loop, which for a call is its function's, and its type."""
    found = connection.execute(
        "SELECT op_id, kind, op_type, graph_id FROM ops"
        " WHERE run_id = %s AND kind IN ('eager', 'call')",
        [run_id],
    )
    return {
        op_id: (functions.of_call(set_id, op_type, graph_id) if kind == "call" else op_id, op_type)
        for op_id, kind, op_type, graph_id in found
    }


def _renumber_calls(
    connection: Connection, run_id: int, set_id: int, known: Mapping[int, tuple[int, str]]
) -> tuple[bool, dict[int, int | None]]:
    """Counts each function's calls. Returns whether any changed, and the new steps by seq."""
    counts: Counter[int] = Counter()
    changed = []
    moved: dict[int, int | None] = {}
    given = f"SELECT seq FROM executions WHERE run_id = %s AND set_id = %s AND {HAS_TRUE_STEP}"
    true = {seq for (seq,) in connection.execute(given, [run_id, set_id])}
    for seq, op_id, old_function, old_step in connection.execute(
        "SELECT seq, op_id, function_id, step FROM calls WHERE run_id = %s AND set_id = %s"
        " ORDER BY seq",
        [run_id, set_id],
        binary=True,
    ):
        function_id = known[op_id][0]
        step = old_step if seq in true else counts[function_id]
        counts[function_id] += 1
        if (function_id, step) != (old_function, old_step):
            changed.append((set_id, seq, function_id, step))
        if step != old_step:
            moved[seq] = step
    update_rows(connection, calls, run_id, ["set_id", "seq"], ["function_id", "step"], changed)
    return bool(changed), moved


def _move(
    connection: Connection, run_id: int, set_id: int, steps: Mapping[int, int | None]
) -> None:
    rows = [(set_id, seq, step) for seq, step in steps.items()]
    update_rows(connection, executions, run_id, ["set_id", "seq"], ["step"], rows)
    for kind in ("eager", "graph"):
        # The outputs of a dataset's function have no steps, and get none.
        found = connection.execute(
            "SELECT output_id FROM outputs WHERE (run_id, set_id, kind) = (%s, %s, %s)"
            " AND (kind = 'eager' OR first_step IS NOT NULL)",
            [run_id, set_id, kind],
        ).fetchall()
        if not found:
            continue
        updated = connection.execute(
            "UPDATE tensors SET step = new_step"
            " FROM unnest(%b::int[], %b::int[]) AS given (at_seq, new_step)"
            " WHERE run_id = %s AND output_id = ANY(%b::int[]) AND execution_seq = at_seq"
            " AND step IS DISTINCT FROM new_step",
            [list(steps), list(steps.values()), run_id, [each for (each,) in found]],
            prepare=False,
        )
        if updated.rowcount:
            redigest(connection, run_id, [each for (each,) in found])
            recount_steps(connection, run_id, set_id, kind)
