"""Corrects the steps of stored traces, when their calls or graphs arrive after them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from archive.analysis.marks import Marks, Source
from archive.analysis.runs.tallies import Tally
from archive.analysis.tensors.digests import redigest
from archive.analysis.tensors.steps.functions import Functions
from archive.analysis.tensors.steps.rollups import UNKNOWN, recount_steps
from archive.analysis.tensors.steps.trace_steps import TraceSteps
from archive.db.copy import update_rows
from archive.db.database import Connection
from archive.db.tables.tensors import outputs

_ROWS_PER_FETCH = 100_000


def correct_trace_steps(
    marks: Marks, set_id: int, tallies: Sequence[Tally], functions: Functions
) -> None:
    """Gives stored traces the steps they would have had if today's calls and graphs came first."""
    [(stored_basis,)] = marks.connection.execute(
        "SELECT trace_step_basis FROM file_sets WHERE run_id = %s AND set_id = %s",
        [marks.run_id, set_id],
    )
    calls = [each for each in tallies if each.set_id == set_id and each.is_call]
    name, grounds = f"trace steps of {set_id}", (Source.PROGRAM, functions, calls)
    if stored_basis and not marks.recall(name, marks.basis(*grounds, stored_basis)):
        steps = TraceSteps(marks, set_id, calls, functions)
        _correct(marks, set_id, steps, stored_basis)
        marks.keep(name, marks.basis(*grounds, steps.basis()))


def _correct(marks: Marks, set_id: int, steps: TraceSteps, stored_basis: list[int]) -> None:
    connection, run_id = marks.connection, marks.run_id
    stored = steps.stored_ports()
    basis = steps.basis()
    if basis == stored_basis:
        return
    is_tail_enough = basis[0] == stored_basis[0]
    if is_tail_enough:
        for _, port, total, in_tail in stored:
            steps.recall(port, total - in_tail, 0)
    else:
        marks.forget()
    ports = {id_: port for id_, port, _, in_tail in stored if in_tail or not is_tail_enough}
    if ports:
        tail_counts, moves = _reassign(connection, run_id, steps, ports, is_tail_enough)
        counted = [(output_id, tail_counts[output_id]) for output_id in ports]
        update_rows(connection, outputs, run_id, ["output_id"], ["tail_count"], counted)
        if moves:
            recount_steps(connection, run_id, set_id, "graph", moves if is_tail_enough else None)
    steps.save_basis()


def _reassign(
    connection: Connection,
    run_id: int,
    steps: TraceSteps,
    port_of_output: Mapping[int, int],
    tail_only: bool,
) -> tuple[Counter[int], set[int]]:
    """Stores the new steps.

    Returns each output's traces in the tail, and the steps that traces moved from or to.
    """
    scope = "run_id = %(run)s AND output_id = ANY(%(outputs)b::int[])"
    if tail_only:
        scope += " AND execution_seq IS NULL"
    parameters = {"run": run_id, "outputs": list(port_of_output)}
    tail_counts: Counter[int] = Counter()
    moved_outputs: set[int] = set()
    moved_steps: set[int] = set()
    with connection.cursor("trace_steps", binary=True) as stored:
        stored.execute(
            "SELECT wall_time, output_id, seq, coalesce(step, -1), coalesce(execution_seq, -1)"
            f" FROM tensors WHERE {scope} ORDER BY seq",
            parameters,
        )
        while rows := stored.fetchmany(_ROWS_PER_FETCH):
            wall_times, output_ids, seqs, old_steps, old_calls = map(np.array, zip(*rows))  # noqa: B905
            ports = np.array([port_of_output[each] for each in output_ids.tolist()])
            if steps.needs_earlier_calls(wall_times):
                steps.read_earlier_calls()
            new_steps, new_calls = steps.assign(ports, wall_times)
            tail_counts.update(output_ids[new_calls == UNKNOWN].tolist())
            is_moved = new_steps != old_steps
            moved_outputs.update(output_ids[is_moved].tolist())
            moved_steps.update(old_steps[is_moved].tolist(), new_steps[is_moved].tolist())
            differs = is_moved | (new_calls != old_calls)
            if differs.any():
                changes = {"seqs": seqs, "steps": new_steps, "calls": new_calls}
                connection.execute(
                    "UPDATE tensors SET step = nullif(new_step, -1),"
                    " execution_seq = nullif(new_call, -1)"
                    " FROM unnest(%(seqs)b::int[], %(steps)b::int[], %(calls)b::int[])"
                    f" AS given (at_seq, new_step, new_call) WHERE seq = at_seq AND {scope}",
                    parameters | {name: each[differs].tolist() for name, each in changes.items()},
                )
    if moved_outputs:
        redigest(connection, run_id, moved_outputs, moved_steps)
    return tail_counts, moved_steps
