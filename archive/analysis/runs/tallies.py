"""Counts of a dump's executions and values, which are kept up by reading only the new ones."""

from math import isnan
from operator import add
from typing import NamedTuple

from archive.analysis.marks import Marks
from archive.db.statistics import planning_without
from archive.formats.dumps.summaries import Mode

# Whether `record` wrote an execution with its step, which is then left as it is.
HAS_TRUE_STEP = (
    f"(mode = {Mode.FULL_NUMERICS} AND coalesce(event_step, 0) BETWEEN 0 AND {2**31 - 1})"
)
_LATER = f"""
    SELECT op_id, mode, {HAS_TRUE_STEP}, count(*), min(seq), max(seq), min(wall_time)
    FROM executions WHERE run_id = %s AND set_id = %s AND seq > %s GROUP BY 1, 2, 3 ORDER BY 5
"""
_OPS = """
    SELECT op_id, kind = 'call', op_type, graph_id, stack_id FROM ops
    WHERE run_id = %(run)s AND kind IN ('eager', 'call') ORDER BY op_id
"""
_VALUES = """
    SELECT count(*), count(*) - count(content), coalesce(sum(pg_column_size(content)), 0)
    FROM tensor_values WHERE run_id = %s
"""


class ValueTally(NamedTuple):
    values: int
    # Those that were too large to keep.
    left_out: int
    stored_bytes: int


class Tally(NamedTuple):
    """The executions of one op, in one file set and one mode."""

    set_id: int
    op_id: int
    mode: int
    has_true_step: bool
    executions: int
    first_seq: int
    last_seq: int
    earliest_time: float
    is_call: bool
    op_type: str
    graph_id: str | None
    stack_id: int | None


def tally_executions(marks: Marks) -> list[Tally]:
    """Lists the tallies by file set, in the order of their first executions."""
    facts = {op_id: rest for op_id, *rest in marks.program_rows("executed ops", _OPS)}
    return [
        Tally._make([set_id, *row, *facts[row[0]]])
        for set_id in marks.set_ids
        for row in _count(marks, set_id)
    ]


def _count(marks: Marks, set_id: int) -> list[list[int]]:
    name, basis = f"executions of {set_id}", marks.basis()
    rows = {tuple(row[:3]): row for row in marks.recall(name, basis) or ()}
    counted = max((row[5] for row in rows.values()), default=-1)
    connection = marks.connection
    with connection.transaction(), planning_without(connection, "sort"):
        later = connection.execute(_LATER, [marks.run_id, set_id, counted], prepare=False)
    for op_id, mode, is_true, count, first, last, time in later:
        row = rows.setdefault((op_id, mode, is_true), [op_id, mode, is_true, 0, first, last, time])
        row[3] += count
        row[5:] = last, time if isnan(row[6]) else min(row[6], time)
    if later.rowcount:
        marks.keep(name, basis, list(rows.values()))
    return list(rows.values())


def tally_values(marks: Marks) -> ValueTally:
    def count() -> object:
        return marks.connection.execute(_VALUES, [marks.run_id], prepare=False).fetchone()

    return ValueTally._make(marks.result("values", marks.basis(), count))


def count_values_in(marks: Marks, digests: list[bytes]) -> None:
    """Values have no order to go on from, so call this in the transaction that stores new ones."""
    if before := marks.recall("values", marks.basis()):
        query = f"{_VALUES} AND value_digest = ANY(%b)"
        [added] = marks.connection.execute(query, [marks.run_id, digests], prepare=False)
        marks.keep("values", marks.basis(), list(map(add, before, added)))
        marks.save()
