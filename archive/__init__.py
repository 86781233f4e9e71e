"""The lasting, queryable memory of TensorFlow runs."""

from typing import TYPE_CHECKING

from archive.errors import ArchiveError, UnavailableError, UnknownRunError, UsageError

__all__ = [
    "Archive",
    "ArchiveError",
    "Database",
    "Row",
    "Rows",
    "Run",
    "Thresholds",
    "UnavailableError",
    "UnknownRunError",
    "UsageError",
    "metadata",
]

if TYPE_CHECKING:
    from archive.analysis.compare.thresholds import Thresholds
    from archive.analysis.runs.references import Run
    from archive.api import Archive
    from archive.db.database import Database
    from archive.db.rows import Row, Rows
    from archive.db.tables import metadata
else:
    # Imported on first use, so that `tfarchive --help` does not wait for the database driver.
    _HOMES = {
        "Archive": "api",
        "Database": "db.database",
        "Row": "db.rows",
        "Rows": "db.rows",
        "Run": "analysis.runs.references",
        "Thresholds": "analysis.compare.thresholds",
        "metadata": "db.tables",
    }

    def __getattr__(name):
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"archive.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
