"""Corrects the steps of stored calls and eager ops, and of the tensors that take theirs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from archive.analysis.marks import Marks, Source
from archive.analysis.runs.tallies import HAS_TRUE_STEP, Tally, tally_executions
from archive.analysis.tensors.digests import redigest
from archive.analysis.tensors.steps.eager_loop import (
    HEAD_EXECUTIONS,
    Head,
    Loop,
    find_loop,
    is_call,
)
from archive.analysis.tensors.steps.functions import Functions, find_functions
from archive.analysis.tensors.steps.rollups import UNKNOWN, recount_steps
from archive.db.copy import update_rows
from archive.db.database import Connection
from archive.db.tables.dumps import debugged_graphs
from archive.db.tables.tensors import calls, executions

_MARK = "execution steps"
_INFERRED = f"""
    SELECT array_agg(seq), array_agg(op_id), array_agg(coalesce(step, -1)), array_agg(first_input)
    FROM (
        SELECT seq, op_id, step, input_tensor_ids[1] AS first_input FROM executions
        WHERE run_id = %s AND set_id = %s AND seq > %s AND NOT {HAS_TRUE_STEP}
        ORDER BY seq LIMIT {HEAD_EXECUTIONS}
    ) AS page
"""

# By op, its id in the loop and its type.
_Known = Mapping[int, tuple[int, str]]


class Numbering(NamedTuple):
    """What a loader needs to give steps to a file set's next executions."""

    functions: Functions
    call_counts: Counter[int]
    loop: Loop | None
    openers: int
    # The executions that the loop was learnt from; None once it holds for good.
    head: Head | None


def resume_numbering(marks: Marks, set_id: int) -> Numbering:
    tallies = tally_executions(marks)
    functions = find_functions(marks, tallies)
    own = [each for each in tallies if each.set_id == set_id]
    inferred = [each for each in own if not each.has_true_step]
    scope = (marks.connection, marks.run_id, set_id)
    loop = read_loop(*scope)
    openers = sum(e.executions for e in inferred if loop and functions.member(e) == loop.opener)
    head = None
    if sum(each.executions for each in inferred) < HEAD_EXECUTIONS:
        head = _read_page(*scope, -1).head(_executed_ops(own, functions)) if inferred else Head()
    return Numbering(functions, functions.call_counts(own), loop, openers, head)


class _Page(NamedTuple):
    """Executions without a true step, as many as a head has."""

    seqs: list[int]
    op_ids: list[int]
    steps: list[int]
    first_inputs: list[int | None]

    def head(self, known: _Known) -> Head:
        members = {op_id: member for op_id, (member, _) in known.items()}
        op_ids = list(map(members.__getitem__, self.op_ids))
        return Head(op_ids, self.first_inputs, dict(known.values()))


def _read_page(connection: Connection, run_id: int, set_id: int, after_seq: int) -> _Page:
    [row] = connection.execute(_INFERRED, [run_id, set_id, after_seq], binary=True, prepare=False)
    return _Page._make(column or [] for column in row)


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
    # The stored steps follow another loop.
    connection.execute(
        "DELETE FROM analysis_marks WHERE run_id = %s AND name = %s", [run_id, _MARK]
    )


def correct_execution_steps(marks: Marks, tallies: Sequence[Tally], functions: Functions) -> None:
    """Numbers the calls and eager ops anew, if the functions or a loop may have changed."""
    connection, run_id = marks.connection, marks.run_id
    basis = marks.basis(Source.PROGRAM, functions)
    if marks.recall(_MARK, basis):
        return
    of_graphs = list(functions.of_graphs.items())
    update_rows(connection, debugged_graphs, run_id, ["graph_id"], ["function_id"], of_graphs)
    for set_id in marks.set_ids:
        own = [each for each in tallies if each.set_id == set_id]
        if moved := _renumber(connection, run_id, set_id, own, functions):
            _move(connection, run_id, set_id, moved)
            marks.forget()
    marks.keep(_MARK, basis)


def _renumber(
    connection: Connection, run_id: int, set_id: int, tallies: Sequence[Tally], functions: Functions
) -> dict[int, int | None]:
    """Gives the new steps of a file set's executions, by seq."""
    scope = (connection, run_id, set_id)
    known = _executed_ops(tallies, functions)
    regrouped, moved = _renumber_calls(*scope, known, any(e.has_true_step for e in tallies))
    page = _read_page(*scope, -1)
    loop = find_loop(page.head(known))
    is_other_loop = loop != read_loop(*scope)
    if is_other_loop:
        save_loop(*scope, loop)
    openers = 0
    while page.seqs:
        steps = np.full(len(page.seqs), UNKNOWN)
        if loop:
            steps, openers = loop.steps(np.array(page.head(known).op_ids), openers)
        for at in np.flatnonzero(steps != page.steps).tolist():
            if not is_call(known[page.op_ids[at]][1]):
                moved[page.seqs[at]] = None if steps[at] == UNKNOWN else int(steps[at])
        # A loader changes its mind about the loop only within the head.
        if not (is_other_loop or regrouped):
            break
        page = _read_page(*scope, page.seqs[-1])
    return moved


def _executed_ops(tallies: Sequence[Tally], functions: Functions) -> _Known:
    return {each.op_id: (functions.member(each), each.op_type) for each in tallies}


def _renumber_calls(
    connection: Connection, run_id: int, set_id: int, known: _Known, has_true_steps: bool
) -> tuple[bool, dict[int, int | None]]:
    """Counts each function's calls. Returns whether any changed, and the new steps by seq."""
    counts: Counter[int] = Counter()
    changed = []
    moved: dict[int, int | None] = {}
    given = f"SELECT seq FROM executions WHERE run_id = %s AND set_id = %s AND {HAS_TRUE_STEP}"
    true = {seq for (seq,) in connection.execute(given, [run_id, set_id])} if has_true_steps else ()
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
