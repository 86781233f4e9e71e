"""One importer for each kind of input. archive/ingest/importer.py has their interface."""

from typing import Any

from archive.ingest.importer import Importer
from archive.ingest.importers.captures import CaptureImporter
from archive.ingest.importers.dumps.importer import DumpImporter
from archive.ingest.importers.endings import EndingImporter
from archive.ingest.importers.event_files import EventFileImporter
from archive.ingest.importers.parquet import ParquetImporter
from archive.ingest.importers.run_metadata import RunMetadataImporter

# They are asked, and their files are loaded, in this order.
IMPORTERS: list[Importer[Any]] = [
    ParquetImporter(),
    DumpImporter(),
    RunMetadataImporter(),
    CaptureImporter(),
    EventFileImporter(),
    EndingImporter(),
]


def importer_of(kind: str | None) -> Importer[Any]:
    return next(each for each in IMPORTERS if each.kind == kind)
