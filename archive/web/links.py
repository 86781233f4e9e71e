"""The address of each view. A run is given by its id, which outlasts a renaming."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode


def url(path: str, *base: Mapping[str, Any], **changes: Any) -> str:
    """Empty values are left out, and a list repeats its key."""
    params = {key: value for given in (*base, changes) for key, value in given.items()}
    query = urlencode({k: v for k, v in params.items() if v not in (None, "")}, doseq=True)
    return f"{path}?{query}" if query else path


def run_url(run_id: int, view: str = "", *base: Mapping[str, Any], **changes: Any) -> str:
    return url(f"/runs/{run_id}/{view}".rstrip("/"), *base, **changes)


def tensor_url(tensor: Mapping[str, Any]) -> str:
    """Takes a row of `tensor_health`."""
    place = {"output": tensor["output_id"], "step": tensor["step"], "seq": tensor["seq"]}
    return run_url(tensor["run_id"], "tensor", place)


def source_url(run_id: int, file: str, line: int | None = None) -> str:
    return run_url(run_id, "source", file=file, line=line) + (f"#L{line}" if line else "")
