"""Runs as folders of Parquet files. docs/formats.md describes the format."""

from importlib.util import find_spec

from archive.errors import UsageError


def require_parquet() -> None:
    """Names the missing extra. Call it before importing a module here that needs pyarrow."""
    if find_spec("pyarrow") is None:
        raise UsageError("Parquet needs an extra: pip install 'tfarchive[parquet]'.")
