"""The address of each view. Runs and tensors are given by their content, so that links last."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from archive import Archive
from archive.analysis.faults.diagnosis import Origin
from archive.analysis.tensors.addresses import TensorAddress
from archive.errors import UnknownRunError

EPOCH = datetime.fromtimestamp(0, UTC)
MICROSECOND = timedelta(microseconds=1)

_RUN_PARAMETERS = ("run", "baseline", "last_run")


@dataclass
class _Lookups:
    archive: Archive
    keys: dict[int | str, str] = field(default_factory=dict)
    is_seq_exact: dict[int, bool] = field(default_factory=dict)


# Imported macros see only globals, so the archive of the page cannot be one of its variables.
_lookups: ContextVar[_Lookups] = ContextVar("lookups")


@contextmanager
def into(archive: Archive, runs: Iterable[int | str] = ()) -> Iterator[None]:
    """Makes links lead into this archive. The keys of `runs` are fetched at once."""
    token = _lookups.set(_Lookups(archive, archive.run_keys(runs)))
    try:
        yield
    finally:
        _lookups.reset(token)


def run_key(run: int | str) -> str:
    """Gives the key of a run, however it is named. What names no run is left as it is."""
    lookups = _lookups.get()
    if run not in lookups.keys:
        lookups.keys[run] = str(run)
        with suppress(UnknownRunError):
            run_id = lookups.archive.resolve(run).run_id
            lookups.keys[run] = lookups.archive.run_keys([run_id]).get(run_id, str(run_id))
    return lookups.keys[run]


def url(path: str, *base: Mapping[str, Any], **changes: Any) -> str:
    """Builds an address. Empty values are left out, lists repeat, and runs are given by key."""
    given = {key: value for each in (*base, changes) for key, value in each.items()}
    params = {
        key: run_key(value) if key in _RUN_PARAMETERS else value
        for key, value in given.items()
        if value not in (None, "")
    }
    query = urlencode(params, doseq=True, safe="@")
    return f"{path}?{query}" if query else path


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
    return _address_url(tensor["run_id"], TensorAddress.of({**tensor, **changes}))


def output_url(output: Mapping[str, Any], step: int | None, seq: int | None) -> str:
    """Links to one tensor of an output. Its time is looked up only if its seq could change."""
    lookups, run_id = _lookups.get(), output["run_id"]
    if run_id not in lookups.is_seq_exact:
        lookups.is_seq_exact[run_id] = lookups.archive.is_seq_exact(run_id)
    if lookups.is_seq_exact[run_id]:
        return tensor_url(output, step=step, seq=seq, recorded_at=None)
    return record_url(run_id, output["output_id"], step, seq)


def record_url(run_id: int, output_id: int, step: int | None, seq: int | None) -> str:
    """Links to a tensor whose output's row is not at hand."""
    address = _lookups.get().archive.tensor_address(run_id, output_id, step, seq)
    return _address_url(run_id, address)


def origin_url(run_id: int, origin: Origin) -> str:
    return _address_url(run_id, _lookups.get().archive.origin_address(run_id, origin))


def _address_url(run_id: int, address: TensorAddress | None) -> str:
    if address is None:
        return ""
    time = None if address.recorded_at is None else (address.recorded_at - EPOCH) // MICROSECOND
    place = {"op": address.op_id, "of": address.output_key, "step": address.step}
    return run_url(run_id, "tensor", place, seq=address.seq, at=time)
