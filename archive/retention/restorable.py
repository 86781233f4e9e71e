"""Tells whether a run's files are still where they were read, so that pruning can be undone."""

from collections.abc import Mapping, Sequence
from functools import cache

from archive.db.database import Connection
from archive.errors import ArchiveError
from archive.files.listing import Folder, UnlistableError, walk


def have_files(connection: Connection, run_ids: Sequence[int]) -> dict[int, bool | None]:
    """Says whether all of each run's files are in place; None if their store is unreachable."""
    sizes_in = cache(_sizes_in)
    answers: dict[int, bool | None] = dict.fromkeys(run_ids, False)
    stored = connection.execute(
        "SELECT run_id, array_agg(path), array_agg(byte_offset) FROM files"
        " WHERE run_id = ANY(%s::int[]) AND byte_offset > 0 GROUP BY run_id",
        [list(run_ids)],
    )
    for run_id, paths, offsets in stored:
        try:
            answers[run_id] = all(
                sizes_in(path.rpartition("/")[0] or "/").get(path, 0) >= archived_bytes
                for path, archived_bytes in zip(paths, offsets, strict=True)
            )
        except ArchiveError:
            answers[run_id] = None
    return answers


def _sizes_in(folder: str) -> Mapping[str, int]:
    try:
        listing = next(walk(folder), None)
    except UnlistableError:
        return {}
    return {file.path: file.size for file in listing.files} if isinstance(listing, Folder) else {}
