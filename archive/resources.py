"""Finds the top-level folders that a wheel carries inside the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def bundled_folder(name: str) -> Path:
    """`migrations` or `protos`: the wheel's copy, else the checkout's in an editable install."""
    packaged = _PACKAGE / f"_{name}"
    return packaged if packaged.is_dir() else _PACKAGE.parent / name
