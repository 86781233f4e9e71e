"""The tables, one topic a module, all in one `metadata`."""

from archive.db.tables import dumps, endings, graphs, ingests, names, ops, origins, profiles, rollups, runs, signatures, sizes, tensors
from archive.db.tables.base import Retention, is_large, metadata

__all__ = [
    "TABLES",
    "Retention",
    "dumps",
    "endings",
    "graphs",
    "ingests",
    "is_large",
    "metadata",
    "names",
    "ops",
    "origins",
    "profiles",
    "rollups",
    "runs",
    "signatures",
    "sizes",
    "tensors",
]

TABLES = sorted(metadata.tables.values(), key=lambda table: (not is_large(table), table.name))
