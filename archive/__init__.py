"""The lasting, queryable memory of TensorFlow runs."""

from typing import TYPE_CHECKING

from archive.errors import ArchiveError, UnavailableError, UnknownRunError, UsageError

__all__ = [
    "Archive",
    "ArchiveError",
    "Row",
    "Rows",
    "Run",
    "UnavailableError",
    "UnknownRunError",
    "UsageError",
]

if TYPE_CHECKING:
    from archive.library.archive import Archive
    from archive.library.references import Run
    from archive.library.rows import Row, Rows
else:
    # Imported on first use, so that `tfarchive --help` does not wait for the database driver.
    _LAZY = {"Archive": "archive", "Row": "rows", "Rows": "rows", "Run": "references"}

    def __getattr__(name):
        from importlib import import_module

        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"archive.library.{_LAZY[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
