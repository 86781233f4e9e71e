"""Names for runs and tensors that come from their content, for links that must last.

A run's id and an output's id are numbered on arrival, a run can be renamed, and steps are inferred
anew as a dump grows. What was recorded does not change.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from archive.analysis.filters import AT_STEP
from archive.analysis.runs.references import KEY_BYTES
from archive.db.client import Client
from archive.db.ids import content_digest
from archive.db.rows import Row

_RUN_KEYS = """
    SELECT r.run_id, r.name, i.identity
    FROM runs AS r CROSS JOIN LATERAL (
        SELECT identity FROM run_identities WHERE run_id = r.run_id ORDER BY identity || '' LIMIT 1
    ) AS i
    WHERE r.run_id = ANY(%s::integer[]) OR r.name = ANY(%s::text[])
"""
_OUTPUT = "SELECT * FROM _named_outputs WHERE run_id = %s AND output_id = %s"
_MISCOUNTED = "SELECT true FROM files WHERE run_id = %s AND NOT is_seq_exact LIMIT 1"
_TIME = f"""
    SELECT _moment(wall_time) FROM tensors
    WHERE run_id = %(run_id)s AND {AT_STEP} AND output_id = %(output_id)s AND seq = %(seq)s
"""


def output_key(output: Mapping[str, Any]) -> str:
    """Tells an output from the others of its op. With a seq, it names one tensor of the run."""
    facts = ("set_id", "kind", "output_position", "device", "mode", "dtype")
    return content_digest(*(output[fact] or "" for fact in facts))[:4].hex()


def has_output_key(output: Mapping[str, Any], key: str) -> bool:
    """Checks an output's key, which may have been made before its device's name arrived."""
    return key in (output_key(output), output_key({**output, "device": None}))


def run_keys(db: Client, runs: Iterable[int | str]) -> dict[int | str, str]:
    """Looks up keys, such as @3fa85f64a1b2, which find a run under any name and in any archive."""
    wanted = list(runs)
    params = [[run for run in wanted if isinstance(run, kind)] for kind in (int, str)]
    return {
        ref: f"@{identity[:KEY_BYTES].hex()}"
        for run_id, name, identity in db.query(_RUN_KEYS, params).tuples
        for ref in (run_id, name)
    }


def is_seq_exact(db: Client, run_id: int) -> bool:
    """False if damage hid some records. Repairing it renumbers those after it."""
    return not db.value(_MISCOUNTED, [run_id])


def named_output(db: Client, run_id: int, output_id: int | None) -> Row | None:
    return db.row(_OUTPUT, [run_id, output_id])


def recorded_at(db: Client, output: Row, step: int | None, seq: int | None) -> datetime | None:
    """Looks up the time of an output's tensor, which finds it even after it is renumbered."""
    time: datetime | None = db.value(_TIME, {**output, "step": step, "seq": seq})
    return time
