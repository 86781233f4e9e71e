"""Finds the executions that made or took given eager tensors, without reading all the others.

Tensor ids rise with time, so the least and greatest id of each block of executions rule out nearly
all blocks.
"""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from archive.analysis.marks import Marks

_BLOCK = 1024
_IN_RANGE = "run_id = %(run)s AND set_id = %(set)s AND seq BETWEEN %(first)s AND %(last)s"
_BLOCKS = f"""
    SELECT seq / {_BLOCK}, min(made), max(made), max(taken)
    FROM executions, unnest(output_tensor_ids, input_tensor_ids) AS ids (made, taken)
    WHERE {_IN_RANGE} GROUP BY 1 ORDER BY 1
"""
_NEIGHBOURS = f"""
    SELECT seq, op_id, step, input_tensor_ids, output_tensor_ids FROM executions WHERE {_IN_RANGE}
        AND (output_tensor_ids && %(made)b::bigint[] OR input_tensor_ids && %(taken)b::bigint[])
    ORDER BY seq
"""


def read_neighbours(
    marks: Marks, set_id: int, last_seq: int, made: Collection[int], taken: Collection[int]
) -> Iterator[tuple[Any, ...]]:
    """Yields in order the executions up to `last_seq` that made any of `made` or took any `taken`.

    Each has its seq, op id, step, and the ids of its inputs and outputs.
    """
    given = {"run": marks.run_id, "set": set_id, "made": list(made), "taken": list(taken)}
    least_taken = min(taken, default=None)
    blocks = [
        block
        for block, low, high, high_taken in _blocks(marks, set_id, last_seq)
        if (low is not None and any(low <= each <= high for each in made))
        or (least_taken is not None and high_taken is not None and least_taken <= high_taken)
    ]
    for _, adjacent in groupby(enumerate(blocks), lambda pair: pair[1] - pair[0]):
        numbers = [block for _, block in adjacent]
        last = min((numbers[-1] + 1) * _BLOCK - 1, last_seq)
        within = {"first": numbers[0] * _BLOCK, "last": last}
        yield from marks.connection.execute(_NEIGHBOURS, given | within, prepare=False)


def _blocks(marks: Marks, set_id: int, last_seq: int) -> list[Any]:
    """Lists each block's number, the least and greatest id made, and the greatest taken."""
    name, basis = f"tensor ids of {set_id}", marks.basis()
    covered, blocks = marks.recall(name, basis) or (-1, [])
    if last_seq > covered:
        unfinished = (covered + 1) // _BLOCK
        given = {"run": marks.run_id, "set": set_id, "first": unfinished * _BLOCK, "last": last_seq}
        blocks = [each for each in blocks if each[0] < unfinished]
        blocks += marks.connection.execute(_BLOCKS, given, prepare=False)
        marks.keep(name, basis, [last_seq, blocks])
    return list(blocks)
