"""The tables, one topic a module."""

import importlib
import pkgutil

from archive.store.tables.base import DECLARED, Table

__all__ = ["TABLES", "Table"]

for _topic in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_topic.name}")

TABLES = sorted(DECLARED.values(), key=lambda table: (not table.is_large, table.name))
