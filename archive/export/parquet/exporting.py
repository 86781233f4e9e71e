"""Whole runs as Parquet, for cold storage and for other engines."""

import os
from dataclasses import astuple, fields

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows
from archive.export.parquet import require_parquet


def export_parquet(db: Client, *runs: RunRef, output: str | os.PathLike[str]) -> Rows:
    """Writes each run into a folder of its own under a path or URL."""
    require_parquet()
    from archive.export.parquet.writing import ExportedRun, export_run

    exported = []
    for run_id in dict.fromkeys([resolve(db, run).run_id for run in runs]):
        with db.snapshot() as connection:
            exported.append(astuple(export_run(connection, run_id, os.fspath(output))))
    return Rows([field.name for field in fields(ExportedRun)], exported)
