"""The tables, one topic a module, all in one `metadata`."""

# Importing a topic adds its tables.
from archive.db.tables import checks, dumps, findings, graphs, learning, memory, metrics, ops, origins, profiles, rollups, runs, tensors  # noqa: F401
from archive.db.tables.base import Retention, is_large, metadata

__all__ = ["TABLES", "Retention", "is_large", "metadata"]

TABLES = sorted(metadata.tables.values(), key=lambda table: (not is_large(table), table.name))
