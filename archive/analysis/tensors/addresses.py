"""Names for runs and tensors that come from their content, for links that must last.

A run's id and an output's id are numbered on arrival, a run can be renamed, and steps are inferred
anew as a dump grows. What was recorded does not change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from archive.analysis.filters import AT_STEP
from archive.analysis.runs.references import KEY_BYTES
from archive.db.client import Client
from archive.db.ids import content_digest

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
    WHERE run_id = %(id)s AND {AT_STEP} AND output_id = %(output)s AND seq = %(seq)s
"""


@dataclass(frozen=True)
class TensorAddress:
    """The arguments with which `Archive.neighbourhood` finds a tensor again."""

    op_id: int
    output_key: str
    step: int | None
    seq: int | None
    recorded_at: datetime | None

    @classmethod
    def of(cls, tensor: Mapping[str, Any]) -> "TensorAddress":
        """Makes the address of a row of `tensor_health`."""
        place = (tensor["step"], tensor["seq"], tensor["recorded_at"])
        return cls(tensor["op_id"], output_key(tensor), *place)


def output_key(output: Mapping[str, Any]) -> str:
    """Tells an output from the others of its op. With a seq, it names one tensor of the run."""
    facts = ("set_id", "kind", "output_position", "device", "mode", "dtype")
    return content_digest(*(output[fact] or "" for fact in facts))[:4].hex()


def has_output_key(output: Mapping[str, Any], key: str) -> bool:
    """Checks an output's key, which may have been made before its device's name arrived."""
    return key in (output_key(output), output_key({**output, "device": None}))


def run_keys(db: Client, runs: Iterable[int | str]) -> dict[int | str, str]:
    """Looks up the keys of runs, by id and by name."""
    wanted = list(runs)
    params = [[run for run in wanted if isinstance(run, kind)] for kind in (int, str)]
    return {
        ref: f"@{identity[:KEY_BYTES].hex()}"
        for run_id, name, identity in db.query(_RUN_KEYS, params).tuples
        for ref in (run_id, name)
    }


def is_seq_exact(db: Client, run_id: int) -> bool:
    """Tells whether the run's records will keep their numbers."""
    return not db.value(_MISCOUNTED, [run_id])


def tensor_address(
    db: Client, run_id: int, output_id: int, step: int | None, seq: int | None
) -> TensorAddress | None:
    """Makes the lasting address of an output's tensor."""
    output = db.row(_OUTPUT, [run_id, output_id])
    if output is None:
        return None
    time = None
    if not is_seq_exact(db, run_id):
        params = {"id": run_id, "step": step, "output": output_id, "seq": seq}
        time = db.value(_TIME, params)
    return TensorAddress(output["op_id"], output_key(output), step, seq, time)
