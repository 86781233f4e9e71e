"""The first and last steps that the table outputs keeps of its tensors."""

from collections.abc import Collection, Mapping, Sequence

from archive.db.copy import Row, update_rows
from archive.db.database import Connection
from archive.db.tables.tensors import outputs

# Stands for no step in arrays of steps.
UNKNOWN = -1


# Each of those columns, and how it picks among steps.
_EXTREMES = {
    "first_step": min,
    "last_step": max,
    "first_nonfinite_step": min,
    "last_nonfinite_step": max,
}
_STORED = f"""
    SELECT output_id, {", ".join(_EXTREMES)} FROM outputs
    WHERE (run_id, set_id, kind) = (%s, %s, %s)
"""
_COUNTED = """
    SELECT output_id, min(step), max(step),
        min(step) FILTER (WHERE is_nonfinite), max(step) FILTER (WHERE is_nonfinite)
    FROM tensors WHERE run_id = %s {} GROUP BY output_id
"""
# The index of steps is searched once for each.
_MOST_STEPS_LOOKED_UP = 200


def recount_steps(
    connection: Connection,
    run_id: int,
    set_id: int,
    kind: str,
    moves: Collection[int] | None = None,
) -> None:
    """Brings the rollups of steps into line after the tensors' steps were changed.

    Given all the steps that tensors moved from or to, it reads only those, if they settle it.
    """
    stored = connection.execute(_STORED, [run_id, set_id, kind], binary=True).fetchall()
    rows = None
    if moves is not None and len(moves) <= _MOST_STEPS_LOOKED_UP:
        query = _COUNTED.format("AND step = ANY(%s::int[])")
        counted = connection.execute(query, [run_id, list(moves)], binary=True, prepare=False)
        rows = _amended(stored, {row[0]: row[1:] for row in counted}, moves)
    if rows is None:
        own = {row[0] for row in stored}
        counted = connection.execute(_COUNTED.format(""), [run_id], binary=True, prepare=False)
        rows = [row for row in counted if row[0] in own]
    update_rows(connection, outputs, run_id, ["output_id"], list(_EXTREMES), rows)


def _amended(
    stored: Sequence[Row], counted: Mapping[int, Row], steps: Collection[int]
) -> list[Row] | None:
    """Combines the rollups with those counted in these steps; None if an extreme has gone."""
    rows: list[Row] = []
    for output_id, *olds in stored:
        row = [output_id]
        news = counted.get(output_id, [None] * len(olds))
        for pick, old, new in zip(_EXTREMES.values(), olds, news, strict=True):
            row.append(pick((each for each in (old, new) if each is not None), default=None))
            if old in steps and row[-1] != new:
                return None
        rows.append(row)
    return rows
