"""Runs as folders of Parquet files. docs/parquet.md describes the format."""

from importlib.util import find_spec

from archive.errors import UsageError


def require_parquet() -> None:
    """Call it before importing any module here but `manifest`."""
    if not (find_spec("pyarrow") and find_spec("fsspec")):
        raise UsageError("Parquet needs an extra: pip install 'tfarchive[parquet]'.")
