"""Makes one op of the calls of one trace from one place.

A function's first call takes a path of its own through TensorFlow. Were that part of the op's
identity, as the whole stack is for an eager op, the result of step 0 would be an output apart.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from psycopg.rows import dict_row

from archive.analysis.tensors.digests import redigest
from archive.db import ids
from archive.db.copy import copy_rows
from archive.db.database import Connection
from archive.db.tables.ops import ops
from archive.db.tables.tensors import outputs

Record = dict[str, Any]

_OUTPUT_KEY = ("set_id", "op_id", "slot", "position", "device_number", "mode", "dtype")
_OUTPUT_COLUMNS = outputs.columns.keys()
_COMBINED = {
    **dict.fromkeys(("tensor_count", "checked_count", "nonfinite_count", "tail_count"), sum),
    **dict.fromkeys((name for name in _OUTPUT_COLUMNS if name.endswith("_total")), sum),
    **dict.fromkeys((name for name in _OUTPUT_COLUMNS if name.startswith("first_")), min),
    **dict.fromkeys((name for name in _OUTPUT_COLUMNS if name.startswith("last_")), max),
}


def dispatch_frames(connection: Connection, run_id: int) -> set[int]:
    """Finds the frames of the code with which TensorFlow traces and calls functions."""
    found = connection.execute(
        "SELECT frame_id FROM stack_frames JOIN source_files USING (run_id, set_id, file_index)"
        " WHERE run_id = %s AND path ~ %s",
        [run_id, r"(^|[/\\])tensorflow(_core)?[/\\]python[/\\]eager[/\\]"],
    )
    return {frame_id for (frame_id,) in found}


def call_op_id(
    op_type: str, graph_id: str | None, frame_ids: Iterable[int], dispatch: Collection[int]
) -> int:
    """Derives a call's op id from its stack, without the frames in `dispatch`."""
    place = (each for each in frame_ids if each not in dispatch)
    return ids.content_id("call", op_type, graph_id or "", *place)


def merge_call_ops(connection: Connection, run_id: int) -> bool:
    """Merges the ops that were stored before their frames were known. False if there are none."""
    # Exports from release 0.1 have a call's stack in its op alone.
    connection.execute(
        "UPDATE calls AS c SET stack_id = p.stack_id FROM ops AS p"
        " WHERE c.run_id = %(run)s AND p.run_id = %(run)s AND p.op_id = c.op_id"
        " AND c.stack_id IS NULL AND p.stack_id IS NOT NULL",
        {"run": run_id},
    )
    dispatch = dispatch_frames(connection, run_id)
    stored = connection.cursor(row_factory=dict_row).execute(
        "SELECT p.*, frame_ids FROM ops AS p LEFT JOIN stacks USING (run_id, stack_id)"
        " WHERE run_id = %s AND kind = 'call' ORDER BY position, op_id",
        [run_id],
    )
    new_ids: dict[int, int] = {}
    merged: dict[int, Record] = {}
    for op in stored:
        op_id = call_op_id(op["op_type"], op["graph_id"], op["frame_ids"] or (), dispatch)
        merged.setdefault(op_id, op | {"op_id": op_id})
        if op_id != op["op_id"]:
            new_ids[op["op_id"]] = op_id
    if not new_ids:
        return False
    affected = [*new_ids, *new_ids.values()]
    connection.execute(
        "DELETE FROM ops WHERE run_id = %s AND op_id = ANY(%b::bigint[])", [run_id, affected]
    )
    kept = [merged[op_id] for op_id in dict.fromkeys(new_ids.values())]
    copy_rows(connection, ops, [[op[column.name] for column in ops.columns] for op in kept])
    for table in ("executions", "calls"):
        _replace_ids(connection, run_id, table, "op_id", new_ids)
    _merge_outputs(connection, run_id, affected, new_ids)
    return True


def _merge_outputs(
    connection: Connection, run_id: int, op_ids: list[int], new_ids: Mapping[int, int]
) -> None:
    removed = connection.cursor(row_factory=dict_row).execute(
        "DELETE FROM outputs WHERE run_id = %s AND op_id = ANY(%b::bigint[]) RETURNING *",
        [run_id, op_ids],
    )
    alike: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
    for output in sorted(removed, key=lambda each: each["first_seq"]):
        output["op_id"] = new_ids.get(output["op_id"], output["op_id"])
        alike[tuple(output[name] for name in _OUTPUT_KEY)].append(output)
    copy_rows(connection, outputs, list(map(_combined, alike.values())))
    moved = {
        each["output_id"]: first["output_id"] for first, *later in alike.values() for each in later
    }
    if moved:
        _replace_ids(connection, run_id, "tensors", "output_id", moved)
        redigest(connection, run_id, {*moved, *moved.values()})


def _combined(parts: Sequence[Record]) -> list[Any]:
    """Combines several rows of `outputs`, the earliest first, into one."""
    row = dict(parts[0])
    for name, combine in _COMBINED.items():
        if known := [part[name] for part in parts if part[name] is not None]:
            row[name] = combine(known)  # type: ignore[operator]
    return [row[name] for name in _OUTPUT_COLUMNS]


def _replace_ids(
    connection: Connection, run_id: int, table: str, column: str, new_ids: Mapping[int, int]
) -> None:
    connection.execute(
        f"UPDATE {table} SET {column} = new_id"
        " FROM unnest(%b::bigint[], %b::bigint[]) AS given (old_id, new_id)"
        f" WHERE run_id = %s AND {column} = old_id",
        [list(new_ids), list(new_ids.values()), run_id],
        prepare=False,
    )
