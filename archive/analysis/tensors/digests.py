"""Keeps a 64-bit digest of each tensor, so that `compare` reads only the tensors that differ.

The loaders append digests in the transaction that stores the tensors. Whatever then changes a
tensor's step or output must call `redigest`. A run that lacks any of its digests is compared by
its rows, so a missing digest costs time, but a stale one could hide a difference.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from archive.db.database import Connection

Columns = Mapping[str, NDArray[Any]]

# A row of this many digests is still stored in line, and a step's place in it fits a byte.
STEPS_PER_BLOCK = 128
# Appending rewrites a row. Past this, as a dataset's function gets, the row only counts.
_MOST_DIGESTS_PER_ROW = 65_536
_ROWS_PER_FETCH = 50_000
# Stands for no step, and for the block of such tensors.
_STEPLESS = -1

# With shape and value_digest, all that compare/34_tensor_difference.sql reads of a tensor.
_NUMBERS = (
    *("rank", "element_count", "zero_count", "negative_count"),
    *("is_nonfinite", "nan_count", "pos_inf_count", "neg_inf_count"),
)
_VALUE_WORDS = 2
_SCATTER = 0x9E3779B97F4A7C15
_STIR = np.uint64(0xBF58476D1CE4E5B9)

# Citus takes no parameter after ON CONFLICT.
_APPEND = """
    INSERT INTO tensor_digests AS old
    SELECT %(run)s, output_id, block, tensors, nullif(first, -1), nullif(last, -1),
        CASE WHEN tensors <= {most} THEN substr(%(steps)b, start + 1, tensors) END,
        CASE WHEN tensors <= {most} THEN substr(%(digests)b, 8 * start + 1, 8 * tensors) END
    FROM unnest(
        %(outputs)b::int[], %(blocks)b::int[], %(starts)b::int[], %(counts)b::int[],
        %(firsts)b::int[], %(lasts)b::int[]
    ) AS given (output_id, block, start, tensors, first, last)
    ON CONFLICT (run_id, output_id, block) DO UPDATE SET
        tensor_count = old.tensor_count + excluded.tensor_count,
        first_step = least(old.first_step, excluded.first_step),
        last_step = greatest(old.last_step, excluded.last_step),
        steps = CASE WHEN old.tensor_count + excluded.tensor_count <= {most}
            THEN old.steps || excluded.steps END,
        digests = CASE WHEN old.tensor_count + excluded.tensor_count <= {most}
            THEN old.digests || excluded.digests END
"""
_STORED = f"""
    SELECT shape, value_digest, output_id, seq, coalesce(step, -1),
        {", ".join(f"coalesce({name}, '0')" for name in _NUMBERS)}
    FROM tensors WHERE run_id = %(run)s AND {{}} ORDER BY seq
"""


class DigestWriter:
    """Each flush must bring an output only later tensors than the one before it did."""

    def __init__(self, connection: Connection, run_id: int) -> None:
        self._connection = connection
        self._run_id = run_id
        self._added: list[tuple[NDArray[Any], ...]] = []

    def add(self, columns: Columns) -> None:
        """Takes columns of the table tensors, in any order of rows. It sends nothing."""
        if len(columns["seq"]):
            places = (columns[name].astype(np.int32) for name in ("output_id", "step", "seq"))
            self._added.append((*places, _digests(columns)))

    def flush(self) -> None:
        if not self._added:
            return
        outputs, steps, seqs, digests = map(np.concatenate, zip(*self._added, strict=True))
        self._added.clear()
        blocks = steps // STEPS_PER_BLOCK
        order = _order_by(outputs, blocks, seqs)
        outputs, blocks, steps = outputs[order], blocks[order], steps[order]
        starts = np.flatnonzero(
            np.append(True, (outputs[1:] != outputs[:-1]) | (blocks[1:] != blocks[:-1]))
        )
        rows = {
            "outputs": outputs[starts],
            "blocks": blocks[starts],
            "starts": starts,
            "counts": np.diff(starts, append=len(order)),
            "firsts": np.minimum.reduceat(steps, starts),
            "lasts": np.maximum.reduceat(steps, starts),
        }
        self._connection.execute(
            _APPEND.format(most=_MOST_DIGESTS_PER_ROW),
            {
                "run": self._run_id,
                "steps": (steps % STEPS_PER_BLOCK).astype(np.uint8).tobytes(),
                "digests": digests[order].astype("<u8", copy=False).tobytes(),
                **{name: column.tolist() for name, column in rows.items()},
            },
            prepare=False,
        )


def complete_digests(connection: Connection, run_id: int) -> None:
    """Digests a run that was stored without its digests. It needs a transaction."""
    [(is_digested,)] = connection.execute("SELECT _is_digested(%s)", [run_id])
    if not is_digested:
        connection.execute("DELETE FROM tensor_digests WHERE run_id = %s", [run_id])
        _digest_stored(connection, "true", {"run": run_id})


def redigest(
    connection: Connection,
    run_id: int,
    output_ids: Collection[int],
    steps: Iterable[int | None] | None = None,
) -> None:
    """Digests outputs again, after their tensors were moved. It needs a transaction.

    `steps` are all those that a tensor has left or entered; by default, any may be.
    """
    parameters: dict[str, object] = {"run": run_id, "outputs": list(output_ids)}
    of_digests = of_tensors = "output_id = ANY(%(outputs)b::int[])"
    if steps is not None:
        blocks = {(_STEPLESS if step is None else step) // STEPS_PER_BLOCK for step in steps}
        first = min(blocks - {_STEPLESS}, default=0)
        last = max(blocks, default=_STEPLESS)
        parameters |= {
            "first": first,
            "last": last,
            "first_step": first * STEPS_PER_BLOCK,
            "last_step": (last + 1) * STEPS_PER_BLOCK - 1,
            "stepless": _STEPLESS in blocks,
        }
        of_digests += " AND (block BETWEEN %(first)s AND %(last)s OR %(stepless)s AND block < 0)"
        of_tensors += (
            " AND (step BETWEEN %(first_step)s AND %(last_step)s OR %(stepless)s AND step IS NULL)"
        )
    connection.execute(
        f"DELETE FROM tensor_digests WHERE run_id = %(run)s AND {of_digests}",
        parameters,
        prepare=False,
    )
    _digest_stored(connection, of_tensors, parameters)


def _digest_stored(connection: Connection, condition: str, parameters: Mapping[str, Any]) -> None:
    writer = DigestWriter(connection, parameters["run"])
    with connection.cursor("digested_tensors", binary=True) as stored:
        stored.execute(_STORED.format(condition), parameters)
        while rows := stored.fetchmany(_ROWS_PER_FETCH):
            shapes, values, *numbers = zip(*rows, strict=True)
            names = ("output_id", "seq", "step", *_NUMBERS)
            columns = dict(zip(names, np.array(numbers, np.int64), strict=True))
            if any(shapes):
                axes = zip_longest(*(shape or () for shape in shapes), fillvalue=0)
                columns["shape"] = np.array(list(axes)).T
            if any(values):
                columns["value_digest"] = np.array([each or b"" for each in values], "S16")
            writer.add(columns)
            writer.flush()


def _digests(columns: Columns) -> NDArray[np.uint64]:
    """Sums a hash of each number. That of 0 is 0, so a column may be left out if it is NULL."""
    numbers = {place: columns[name] for place, name in enumerate(_NUMBERS) if name in columns}
    if "value_digest" in columns:
        words = np.frombuffer(columns["value_digest"].tobytes(), "<i8").reshape(-1, _VALUE_WORDS)
        numbers.update(enumerate(words.T, len(_NUMBERS)))
    if "shape" in columns:
        numbers.update(enumerate(columns["shape"].T, len(_NUMBERS) + _VALUE_WORDS))
    total = np.zeros(len(columns["seq"]), np.uint64)
    for place, column in numbers.items():
        if column.any():
            hashed = column.astype(np.uint64)
            hashed *= np.uint64(pow(_SCATTER, place + 1, 2**64))
            hashed ^= hashed >> np.uint64(32)
            hashed *= _STIR
            hashed ^= hashed >> np.uint64(29)
            total += hashed
    return total


def _order_by(outputs: NDArray[Any], blocks: NDArray[Any], seqs: NDArray[Any]) -> NDArray[Any]:
    """As np.lexsort, but several times as fast: seqs are nearly in order, and keys are small."""
    keys = outputs.astype(np.int64) * (int(np.ptp(blocks)) + 1) + blocks
    keys -= keys.min()
    by_seq = np.argsort(seqs, kind="stable")
    narrow = keys.astype(np.min_scalar_type(keys.max()))
    return by_seq[np.argsort(narrow[by_seq], kind="stable")]
