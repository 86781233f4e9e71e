"""What each profiled op's outputs have in common over all of a run's profiles."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from archive.db.copy import Row
from archive.db.database import Connection

_TIMING_ROWS_PER_PAGE = 200_000

# A dtype and a shape for each slot.
_Outputs = Mapping[int, tuple[str | None, list[int] | None]]

_DISTINCT_PROFILES = """
    SELECT DISTINCT ON (footprint_set_id) profile_id, node_stats FROM profiles
    WHERE run_id = %s AND footprint_set_id IS NOT NULL AND NOT is_capture
"""
_NODES = "SELECT node_id, op_id, device_id FROM timed_nodes WHERE run_id = %s AND op_id IS NOT NULL"
# Nodes of like layers have the same output sizes, which are then merged once for all of them.
_NODES_BY_SIZES = """
    SELECT sizes, array_agg(node_id)
    FROM (
        SELECT node_id, string_agg(int8send(footprint_id), '') AS sizes FROM node_stats
        WHERE run_id = %s AND profile_id = ANY(%s::bigint[])
        GROUP BY node_id
    ) AS nodes
    GROUP BY sizes
"""
_TENSORS = """
    SELECT footprint_id, slot, dtype, shape FROM footprint_tensors
    WHERE run_id = %s AND footprint_id = ANY(%b::bigint[])
        AND slot IS NOT NULL AND dtype IS NOT NULL
"""


def output_rows(connection: Connection, run_id: int) -> list[Row]:
    """Makes the rows of `profiled_outputs`, without the run."""
    places = {node_id: tuple(place) for node_id, *place in connection.execute(_NODES, [run_id])}
    found: dict[tuple[int, ...], _Outputs] = {}
    for profile_ids in _pages_of_profiles(connection, run_id):
        for node_ids, outputs in _outputs_in(connection, run_id, profile_ids):
            for place in filter(None, map(places.get, node_ids)):
                found[place] = _merged(found.get(place, {}), outputs)
    return [
        (*place, slot, *output)
        for place, outputs in found.items()
        for slot, output in outputs.items()
    ]


def _pages_of_profiles(connection: Connection, run_id: int) -> Iterator[list[int]]:
    """Yields ids of profiles in batches, leaving out those with the same sizes as another."""
    page, rows = [], 0
    for profile_id, node_stats in connection.execute(_DISTINCT_PROFILES, [run_id]):
        page.append(profile_id)
        rows += node_stats
        if rows >= _TIMING_ROWS_PER_PAGE:
            yield page
            page, rows = [], 0
    if page:
        yield page


def _outputs_in(
    connection: Connection, run_id: int, profile_ids: Sequence[int]
) -> Iterator[tuple[list[int], _Outputs]]:
    """Yields groups of nodes, each with what its outputs have in common in these profiles."""
    packed = connection.execute(_NODES_BY_SIZES, [run_id, profile_ids], binary=True, prepare=False)
    groups = [(nodes, set(np.frombuffer(sizes, ">i8").tolist())) for sizes, nodes in packed]
    outputs: dict[int, _Outputs] = {key: {} for _, size_ids in groups for key in size_ids}
    tensors = connection.execute(_TENSORS, [run_id, list(outputs)], binary=True, prepare=False)
    for size_id, slot, dtype, shape in tensors:
        outputs[size_id] = _merged(outputs[size_id], {slot: (dtype, shape)})
    for nodes, size_ids in groups:
        yield nodes, reduce(_merged, map(outputs.__getitem__, size_ids))


def _merged(ours: _Outputs, theirs: _Outputs) -> _Outputs:
    if not ours or ours == theirs:
        return theirs
    merged = dict(ours)
    for slot, (dtype, shape) in theirs.items():
        our_dtype, our_shape = ours.get(slot, (dtype, shape))
        merged[slot] = (dtype if dtype == our_dtype else None, _common(shape, our_shape))
    return merged


def _common(shape: list[int] | None, other: list[int] | None) -> list[int] | None:
    if shape is None or other is None or len(shape) != len(other):
        return None
    return [size if size == alike else -1 for size, alike in zip(shape, other, strict=True)]
