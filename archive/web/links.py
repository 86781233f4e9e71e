"""The address of each view. Runs and tensors are given by their content, so that links last."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from archive.analysis.faults.diagnosis import Origin
from archive.analysis.faults.queries import origin_output
from archive.analysis.runs.references import resolve
from archive.analysis.tensors import addresses
from archive.db.client import Client
from archive.db.rows import Row
from archive.errors import UnknownRunError

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)

_RUN_PARAMETERS = ("run", "baseline", "last_run")


@dataclass
class Lookups:
    """The archive that a request's links lead into, and what has been looked up in it."""

    db: Client
    keys: dict[int | str, str] = field(default_factory=dict)
    is_seq_exact: dict[int, bool] = field(default_factory=dict)


# Imported macros see only globals, so the archive of the page cannot be one of its variables.
lookups: ContextVar[Lookups] = ContextVar("lookups")


def fetch_keys(runs: Iterable[int | str]) -> None:
    """Looks up in one query the keys of the runs that a page will link to."""
    known = lookups.get()
    known.keys |= addresses.run_keys(known.db, runs)


def run_key(run: int | str) -> str:
    """Gives the key of a run, however it is named. What names no run is left as it is."""
    known = lookups.get()
    if run not in known.keys:
        known.keys[run] = str(run)
        with suppress(UnknownRunError):
            run_id = resolve(known.db, run).run_id
            known.keys[run] = addresses.run_keys(known.db, [run_id]).get(run_id, str(run_id))
    return known.keys[run]


def url(path: str, *base: Mapping[str, Any], **changes: Any) -> str:
    """Builds an address. Empty values are left out, lists repeat, and runs are given by key."""
    given = {key: value for each in (*base, changes) for key, value in each.items()}
    params = {
        key: _keys(value) if key in _RUN_PARAMETERS else value
        for key, value in given.items()
        if value not in (None, "")
    }
    query = urlencode(params, doseq=True, safe="@")
    return f"{path}?{query}" if query else path


def _keys(runs: int | str | tuple[str, ...]) -> list[str]:
    return [run_key(run) for run in (runs if isinstance(runs, tuple) else [runs])]


def run_url(run: int | str, view: str = "", /, *base: Mapping[str, Any], **changes: Any) -> str:
    return url(f"/runs/{run_key(run)}/{view}".rstrip("/"), *base, **changes)


def source_url(
    run_id: int,
    file: str,
    line: int | None = None,
    op_id: int | None = None,
    set_id: int | None = None,
) -> str:
    """Links to a source file. `op_id` or `set_id` says which process's copy is meant."""
    address = run_url(run_id, "source", file=file, op=op_id, set=set_id, line=line)
    return address + (f"#L{line}" if line else "")


def tensor_url(tensor: Mapping[str, Any], **changes: Any) -> str:
    """Links to a row of `tensor_health`, or an output's row with a step, a seq and a time."""
    row = {**tensor, **changes}
    time = None if row["recorded_at"] is None else (row["recorded_at"] - EPOCH) // MICROSECOND
    place = {"op": row["op_id"], "of": addresses.output_key(row), "step": row["step"]}
    return run_url(row["run_id"], "tensor", place, seq=row["seq"], at=time)


def output_url(output: Row, step: int | None, seq: int | None) -> str:
    """Links to one tensor of an output. Its time is looked up only if its seq could change."""
    known, run_id = lookups.get(), output["run_id"]
    if run_id not in known.is_seq_exact:
        known.is_seq_exact[run_id] = addresses.is_seq_exact(known.db, run_id)
    is_exact = known.is_seq_exact[run_id]
    time = None if is_exact else addresses.recorded_at(known.db, output, step, seq)
    return tensor_url(output, step=step, seq=seq, recorded_at=time)


def record_url(run_id: int, output_id: int | None, step: int | None, seq: int | None) -> str:
    """Links to a tensor whose output's row is not at hand."""
    output = addresses.named_output(lookups.get().db, run_id, output_id)
    return output_url(output, step, seq) if output else ""


def origin_url(run_id: int, origin: Origin) -> str:
    output_id = origin_output(lookups.get().db, run_id, origin)
    return record_url(run_id, output_id, origin.step, origin.seq)
