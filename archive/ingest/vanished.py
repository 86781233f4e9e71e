"""Ends the problems of files that are no longer there."""

from collections.abc import Sequence

from archive.db.database import Connection
from archive.db.ids import content_digest
from archive.files.listing import Folder, Unlisted
from archive.files.temporary_names import final_names, is_temporary
from archive.formats.text import storable
from archive.ingest.problems import path_source


def review_problems(connection: Connection, entries: Sequence[Folder | Unlisted]) -> None:
    """Deletes each problem whose file has gone. One that is a run's loss is only marked."""
    problems = connection.execute(
        "SELECT problem_id, file, source_id, run_id, gone_at FROM problems ORDER BY 1"
    ).fetchall()
    if not problems:
        return
    folders = [each for each in entries if isinstance(each, Folder)]
    listed = {storable(each.path) for each in folders if not each.only}
    present = {storable(each.path) for each in entries}
    present |= {storable(file.path) for each in folders for file in each.files}

    def has_vanished(path: str) -> bool:
        parent = path.rpartition("/")[0]
        return bool(parent) and path not in present and (parent in listed or has_vanished(parent))

    def was_being_copied(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return is_temporary(path) or any(f"{folder}/{n}" in present for n in final_names(name))

    for problem_id, file, source_id, run_id, gone_at in problems:
        if not has_vanished(file):
            if gone_at and file in present:
                connection.execute(
                    "UPDATE problems SET gone_at = NULL WHERE problem_id = %s", [problem_id]
                )
        elif run_id is None or (source_id == path_source(file) and was_being_copied(file)):
            connection.execute("DELETE FROM problems WHERE problem_id = %s", [problem_id])
            # Should it come back as it was, it must be read again.
            digest = content_digest(file)
            connection.execute("DELETE FROM seen_files WHERE path_digest = %s", [digest])
        elif not gone_at:
            connection.execute(
                "UPDATE problems SET gone_at = now() WHERE problem_id = %s", [problem_id]
            )
