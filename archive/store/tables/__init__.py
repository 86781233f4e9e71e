"""The tables, one topic a module. Importing the package registers them all in `metadata`."""

import importlib
import pkgutil

from archive.store.tables.base import metadata

__all__ = ["metadata"]

for _topic in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_topic.name}")
