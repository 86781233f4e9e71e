"""Names for runs and tensors that come from their content, for links that must last.

A run's id and an output's id are numbered on arrival, a run can be renamed, and steps are inferred
anew as a dump grows. What was recorded does not change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from archive.library.base import ArchiveBase
from archive.library.diagnosis import Origin
from archive.library.references import KEY_BYTES
from archive.store.ids import content_digest

_RUN_KEYS = """
    SELECT r.run_id, r.name, i.identity
    FROM runs AS r CROSS JOIN LATERAL (
        SELECT identity FROM run_identities WHERE run_id = r.run_id ORDER BY identity || '' LIMIT 1
    ) AS i
    WHERE r.run_id = ANY(%s::integer[]) OR r.name = ANY(%s::text[])
"""
_OUTPUT = "SELECT * FROM _named_outputs WHERE run_id = %s AND output_id = %s"
_OUTPUT_OF_ORIGIN = """
    SELECT o.output_id FROM origins AS g JOIN outputs AS o USING (run_id, set_id, op_id)
    WHERE run_id = %s AND origin_id = %s AND (o.slot, o.device_id, o.dtype)
        IS NOT DISTINCT FROM (g.slot, g.device_id, g.dtype)
    ORDER BY o.first_nonfinite_seq = g.seq DESC NULLS LAST, o.nonfinite_count = 0, o.position
"""
_MISCOUNTED = "SELECT true FROM files WHERE run_id = %s AND NOT is_seq_exact LIMIT 1"
_TIME = """
    SELECT _moment(wall_time) FROM tensors
    WHERE run_id = %(id)s AND {step} AND output_id = %(output)s AND seq = %(seq)s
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
        """Takes a row of `tensor_health`."""
        place = (tensor["step"], tensor["seq"], tensor["recorded_at"])
        return cls(tensor["op_id"], output_key(tensor), *place)


def output_key(output: Mapping[str, Any]) -> str:
    """Tells an output from the others of its op. With a seq, it names one tensor of the run."""
    facts = ("set_id", "kind", "output_position", "device", "mode", "dtype")
    return content_digest(*(output[fact] or "" for fact in facts))[:4].hex()


def has_output_key(output: Mapping[str, Any], key: str) -> bool:
    """The name of an eager op's device is in another file, and may arrive after the key is made."""
    return key in (output_key(output), output_key({**output, "device": None}))


def at_step(statement: str, step: int | None) -> str:
    """Fills in `{step}`. IS NOT DISTINCT FROM would not use the index."""
    return statement.replace("{step}", "step IS NULL" if step is None else "step = %(step)s")


class Addresses(ArchiveBase):
    def run_keys(self, runs: Iterable[int | str]) -> dict[int | str, str]:
        """The keys of the runs with these ids or whole names, by id and by name.

        A key, such as @3fa85f64a1b2, finds its run under any name and in any archive.
        """
        wanted = list(runs)
        params = [[run for run in wanted if isinstance(run, kind)] for kind in (int, str)]
        return {
            ref: f"@{identity[:KEY_BYTES].hex()}"
            for run_id, name, identity in self._query(_RUN_KEYS, params).tuples
            for ref in (run_id, name)
        }

    def is_seq_exact(self, run_id: int) -> bool:
        """False if damage hid some records. Repairing it renumbers those after it."""
        return not self._value(_MISCOUNTED, [run_id])

    def tensor_address(
        self, run_id: int, output_id: int, step: int | None, seq: int | None
    ) -> TensorAddress | None:
        """The lasting address of an output's tensor; None if the run has no such output."""
        output = self._row(_OUTPUT, [run_id, output_id])
        if output is None:
            return None
        time = None
        if not self.is_seq_exact(run_id):
            params = {"id": run_id, "step": step, "output": output_id, "seq": seq}
            time = self._value(at_step(_TIME, step), params)
        return TensorAddress(output["op_id"], output_key(output), step, seq, time)

    def origin_address(self, run_id: int, origin: Origin) -> TensorAddress | None:
        """The lasting address of the tensor that an origin describes."""
        output_id = self._value(_OUTPUT_OF_ORIGIN, [run_id, origin.origin_id])
        if output_id is None:
            return None
        return self.tensor_address(run_id, output_id, origin.step, origin.seq)
