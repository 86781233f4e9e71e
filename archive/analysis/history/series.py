"""Which runs are runs of one program: the series of those that have no tag `series`.

Two runs are linked if they share most of their ops, and a program is all that such links reach.
That follows a model as it is edited, and does not depend on the order of ingestion.
"""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from archive.db.database import Connection
from archive.db.ids import content_digest, content_id

# The share of the two runs' ops that both have. The sketches estimate it to within about 0.04.
_LINKED = 0.6
_HASHES = 128
_COUNTER = re.compile(r"_\d+")


def assign_series(connection: Connection, run_id: int) -> None:
    """Labels the run with its program, and relabels the runs that it links or no longer links."""
    sketch = _sketch(connection, run_id)
    if sketch is None:
        return
    # Held to the end of the transaction, so that runs analysed at the same time see each other.
    connection.execute("SELECT pg_advisory_xact_lock(%s)", [content_id("tfarchive programs")])
    (former,) = connection.execute(
        "INSERT INTO run_programs VALUES (%s, %s, '')"
        " ON CONFLICT (run_id) DO UPDATE SET sketch = excluded.sketch RETURNING program",
        [run_id, sketch],
    ).fetchall()[0]
    known = connection.execute(
        "SELECT sketch, bool_or(program = %s) FROM run_programs GROUP BY sketch ORDER BY sketch",
        [former],
        binary=True,
    ).fetchall()
    matrix = np.frombuffer(b"".join(row[0] for row in known), "<u4").reshape(-1, _HASHES)
    pending = {index for index, (_, is_affected) in enumerate(known) if is_affected}
    while pending:
        members = _reached(matrix, pending.pop())
        pending.difference_update(members)
        sketches = [known[index][0] for index in members]
        connection.execute(
            "UPDATE run_programs SET program = %(name)s"
            " WHERE sketch = ANY(%(sketches)b) AND program <> %(name)s",
            {"name": f"program-{content_digest(min(sketches))[:4].hex()}", "sketches": sketches},
        )


def _reached(matrix: NDArray[np.uint32], start: int) -> list[int]:
    members = [start]
    rest = np.delete(np.arange(len(matrix)), start)
    for member in members:  # It grows as links are found.
        linked = np.count_nonzero(matrix[rest] == matrix[member], axis=1) >= _LINKED * _HASHES
        members += rest[linked].tolist()
        rest = rest[~linked]
    return members


def _sketch(connection: Connection, run_id: int) -> bytes | None:
    """A MinHash of the run's ops; None if it has none.

    An op counts by its type, its name without counters, and the user's function that made it.
    This is looser than op_key on purpose: editing the line that starts training changes every key.
    """
    functions: dict[int, str | None] = dict(
        connection.execute("SELECT stack_id, function FROM stacks WHERE run_id = %s", [run_id])
    )
    ops = Counter(
        _COUNTER.sub("", f"{op_type} {name} {functions.get(stack_id)}")
        for op_type, name, stack_id in connection.execute(
            "SELECT op_type, op_name, stack_id FROM ops WHERE run_id = %s", [run_id]
        )
    )
    if not ops:
        return None
    ids = [content_id(op, copy) for op, count in ops.items() for copy in range(count)]
    hashes = np.array(ids, np.int64).view(np.uint64)
    multipliers = np.array([content_id("minhash", n) | 1 for n in range(_HASHES)], np.int64)
    least = [(hashes * multiplier).min() for multiplier in multipliers.view(np.uint64)]
    # The high bits chose the minimum and are nearly all zero, so the low ones are kept.
    return np.array(least, np.uint64).astype("<u4").tobytes()
