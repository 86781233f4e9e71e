"""Names runs after their log folders, and moves a name that was asked for to the newer run."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, count

from archive.analysis.runs.names import MAX_NAME_LENGTH, is_reference
from archive.analysis.runs.references import retire_name
from archive.db.database import Connection
from archive.db.locks import registry_transaction
from archive.formats.text import storable

# What a name that is taken gets appended, and the room that this needs.
START_TIME = re.compile(r"-(\d{8}T\d{6}|undated)(-\d+)?$")
_MAX_UNDATED_LENGTH = MAX_NAME_LENGTH - 30

# KerasTuner gives this name to a folder of every trial.
_TUNER_FOLDER = re.compile(r"execution\d+")

_RENAME = "UPDATE runs SET name = %s, named_after = NULL WHERE run_id = %s"
_NEWEST = "ORDER BY coalesce(started_at, archived_at) DESC, run_id DESC"


@dataclass(frozen=True, slots=True)
class Renamed:
    """An earlier run that had to give up its name."""

    run_id: int
    former_name: str
    name: str
    # The run that answers to the name now. None if the input held no one run to take it.
    successor_id: int | None

    def __str__(self) -> str:
        if self.successor_id == self.run_id:
            return f"{self.former_name} is now {self.name}, and answers to both names."
        holder = "no run" if self.successor_id is None else "the new run"
        return f"{self.former_name} now names {holder}, and the earlier run is {self.name}."


def name_folders(folders: Collection[str], chosen: str | None) -> dict[str, str]:
    """Names each log folder by the shortest ending of its path that no other has."""
    if chosen is not None and len(folders) == 1:
        return dict.fromkeys(folders, chosen)
    endings = {folder: _endings(folder) for folder in folders}
    uses = Counter(ending for each in endings.values() for ending in each)
    names = {}
    for folder, candidates in endings.items():
        usable = (each for each in candidates if uses[each] == 1 and _says_enough(each))
        name = next(usable, "/" + candidates[-1])
        names[folder] = (name if chosen is None else f"{chosen}/{name}")[-_MAX_UNDATED_LENGTH:]
    return names


def _says_enough(name: str) -> bool:
    return not is_reference(name) and not _TUNER_FOLDER.fullmatch(name)


def _endings(folder: str) -> list[str]:
    printable = "".join("_" if unicodedata.category(c) == "Cc" else c for c in storable(folder))
    parts = [part for part in printable.split("/") if part.strip()] or ["run"]
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


def names_for(name: str, started_at: datetime | None) -> Iterator[str]:
    """The name itself, and then what it becomes while that is taken."""
    start = f"{started_at.astimezone(UTC):%Y%m%dT%H%M%S}" if started_at else "undated"
    dated = f"{name[:_MAX_UNDATED_LENGTH]}-{start}"
    return chain([name, dated], (f"{dated}-{number}" for number in count(2)))


def undated(name: str) -> str:
    return START_TIME.sub("", name)


def free_name(connection: Connection, name: str, started_at: datetime | None) -> str:
    """The name itself if no run has it, else the name with the start time."""
    is_taken = "SELECT FROM runs WHERE name = %s"
    candidates = names_for(name, started_at)
    return next(c for c in candidates if not connection.execute(is_taken, [c]).rowcount)


def keep_answering(connection: Connection, run_ids: Mapping[str, int]) -> None:
    """Lets each name, which its run has lost, go on meaning that run until another takes it."""
    connection.execute(
        "INSERT INTO former_names SELECT * FROM unnest(%b::text[], %b::int[])"
        " ON CONFLICT (name) DO UPDATE SET run_id = excluded.run_id",
        [list(run_ids), list(run_ids.values())],
    )


def give_to_newest(
    connection: Connection, name: str, run_ids: Collection[int], joined: Collection[int]
) -> list[Renamed]:
    """Gives the name to the newest of a log folder's runs, if that one is new to the archive.

    A run is new until it is first analysed, so an ingest that was cut short here is made good.
    `joined` are the runs that have just gained files.
    """
    with registry_transaction(connection):
        holder = connection.execute("SELECT run_id FROM runs WHERE name = %s", [name]).fetchone()
        runs = connection.execute(
            f"SELECT run_id, name, is_settled FROM runs WHERE run_id = ANY(%b::int[]) {_NEWEST}",
            [list(run_ids)],
        )
        for run_id, own_name, is_analysed in runs.fetchall():
            wanted_it = undated(own_name) == name[:_MAX_UNDATED_LENGTH]
            if holder is None:
                # It gave the name up for unfinished files, which have proved to be its own.
                if wanted_it and run_id in joined:
                    connection.execute(_RENAME, [name, run_id])
                break
            if run_id == holder[0]:
                break
            if wanted_it and not is_analysed and (run_id > holder[0] or holder[0] in run_ids):
                return hand_over(connection, name, run_id)
    return []


def take_from_earlier(
    connection: Connection, name: str, run_ids: Collection[int], is_prefix: bool = False
) -> list[Renamed]:
    """Takes the name from a run that started before the newest of these, however long archived.

    That one gets it, unless the name is only a prefix to theirs.
    """
    with registry_transaction(connection):
        newest = connection.execute(
            f"SELECT run_id, name FROM runs WHERE run_id = ANY(%b::int[]) OR name = %s {_NEWEST}",
            [list(run_ids), name],
        ).fetchone()
        if newest is None or newest[1] == name:
            return []
        renamed = hand_over(connection, name, None if is_prefix else newest[0])
        if renamed and not is_prefix:
            retire_name(connection, newest[1])
        return renamed


def release_name(
    connection: Connection, name: str, started_before: float = math.inf
) -> list[Renamed]:
    """Leaves the name to no run, if the one that has it started before this Unix time."""
    with registry_transaction(connection):
        earlier = connection.execute(
            "SELECT FROM runs WHERE name = %s"
            " AND extract(epoch FROM coalesce(started_at, archived_at))::float8 < %s",
            [name, started_before],
        )
        return hand_over(connection, name, None) if earlier.rowcount else []


def hand_over(connection: Connection, name: str, successor_id: int | None) -> list[Renamed]:
    """Appends its start time to the run that has the name. Its id, tags and pin stay."""
    with registry_transaction(connection):
        holder = connection.execute(
            "SELECT run_id, coalesce(started_at, archived_at) FROM runs WHERE name = %s", [name]
        ).fetchone()
        if holder is None or holder[0] == successor_id:
            return []
        run_id, started_at = holder
        # The successor may hold the very name that the other is about to get.
        connection.execute(_RENAME, [str(successor_id), successor_id])
        dated = free_name(connection, name, started_at)
        connection.execute(_RENAME, [dated, run_id])
        connection.execute(_RENAME, [name, successor_id])
        if successor_id is None:
            retire_name(connection, name)
    return [Renamed(run_id, name, dated, successor_id)]
