"""Keeps the names of runs what the tree of log folders makes them, whichever came first."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from archive.db.database import Connection
from archive.db.locks import registry_transaction
from archive.ingest.naming import Renamed, keep_answering, name_folders, names_for, undated

_RUNS = "SELECT run_id, name, named_after, started_at FROM runs ORDER BY started_at, run_id"
_RETIRED = "SELECT name FROM former_names WHERE run_id IS NULL"
_RENAME = """
    UPDATE runs AS r SET name = given.name
    FROM unnest(%b::int[], %b::text[]) AS given (run_id, name) WHERE r.run_id = given.run_id
"""


@dataclass(frozen=True, slots=True)
class _Run:
    run_id: int
    name: str
    folder: str | None
    started_at: datetime | None


def name_after_tree(connection: Connection, new_run_ids: Collection[int]) -> list[Renamed]:
    """Renames the runs whose names nobody chose. Returns those of them that are not new."""
    with registry_transaction(connection):
        runs = [_Run(*row) for row in connection.execute(_RUNS)]
        retired = {name for (name,) in connection.execute(_RETIRED)}
        names = {run: name for run, name in _names(runs, retired) if name != run.name}
        if not names:
            return []
        run_ids = [run.run_id for run in names]
        # They may swap names, and no run is named by a number.
        connection.execute(_RENAME, [run_ids, list(map(str, run_ids))])
        connection.execute(_RENAME, [run_ids, list(names.values())])
        holders = {name: run.run_id for run, name in names.items()}
        known = [run for run in names if run.run_id not in new_run_ids]
        keep_answering(connection, {r.name: r.run_id for r in known if r.name not in holders})
    return [Renamed(r.run_id, r.name, names[r], holders.get(r.name, r.run_id)) for r in known]


def _names(runs: Sequence[_Run], retired: Collection[str]) -> Iterator[tuple[_Run, str]]:
    """Gives a folder's name to its first run, and appends their start to the others'."""
    stems = name_folders({run.folder for run in runs if run.folder}, None)
    for run in runs:
        # A name does not shrink when the run that it was told from is deleted.
        if run.folder and f"/{run.folder}".endswith(f"/{(own := undated(run.name))}"):
            stems[run.folder] = max(stems[run.folder], own, key=len)
    taken = {run.name for run in runs if not run.folder}
    for run in runs:
        if run.folder:
            wanted = names_for(stems[run.folder], run.started_at)
            name = next(e for e in wanted if e not in taken and (e == run.name or e not in retired))
            taken.add(name)
            yield run, name
