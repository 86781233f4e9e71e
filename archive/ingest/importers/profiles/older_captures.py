"""Makes way for a capture that release 0.1 stored, which is read again when its file is seen."""

from collections import Counter
from collections.abc import Iterable

from archive.db.database import Connection

_OF_OLDER_CAPTURES = """
    FROM profiles WHERE run_id = %(run)s AND is_capture
        AND file_id NOT IN (SELECT file_id FROM captures WHERE run_id = %(run)s)
"""
_DELETIONS = [
    "DELETE FROM node_stats WHERE run_id = %(run)s AND profile_id = ANY(%(ids)s)",
    "DELETE FROM profile_threads WHERE run_id = %(run)s AND profile_id = ANY(%(ids)s)",
    "DELETE FROM profiles WHERE run_id = %(run)s AND profile_id = ANY(%(ids)s)",
]
# EXCEPT hashes or sorts, where a join on a run without statistics might loop.
_ORPHAN_DELETIONS = [
    """
    DELETE FROM timed_nodes WHERE run_id = %(run)s AND node_id = ANY(ARRAY(
        SELECT node_id FROM timed_nodes WHERE run_id = %(run)s
        EXCEPT SELECT node_id FROM node_stats WHERE run_id = %(run)s))
    """,
    """
    DELETE FROM ops WHERE run_id = %(run)s AND op_id = ANY(ARRAY(
        SELECT op_id FROM ops WHERE run_id = %(run)s AND kind = 'profiled'
        EXCEPT SELECT op_id FROM timed_nodes WHERE run_id = %(run)s))
    """,
]


def older_capture_files(connection: Connection, run_id: int) -> set[int]:
    found = connection.execute(f"SELECT DISTINCT file_id {_OF_OLDER_CAPTURES}", {"run": run_id})
    return {file_id for (file_id,) in found}


def older_capture_totals(connection: Connection, run_id: int) -> Counter[str]:
    """What they add to run_totals. Read again, they may rightly add less."""
    query = f"SELECT count(*), coalesce(sum(node_stats), 0) {_OF_OLDER_CAPTURES}"
    [(profiles, rows)] = connection.execute(query, {"run": run_id})
    return Counter(profiles=profiles, node_stats=int(rows))


def delete_older_captures(
    connection: Connection, run_id: int, file_ids: Iterable[int]
) -> Counter[str]:
    """Deletes what is stored of those files that are such captures. Returns its totals."""
    found = connection.execute(
        f"SELECT profile_id, node_stats {_OF_OLDER_CAPTURES} AND file_id = ANY(%(files)s)",
        {"run": run_id, "files": list(file_ids)},
    ).fetchall()
    if not found:
        return Counter()
    for statement in _DELETIONS:
        connection.execute(statement, {"run": run_id, "ids": [each for each, _ in found]})
    delete_unused_ops(connection, run_id)
    return Counter(profiles=len(found), node_stats=sum(rows for _, rows in found))


def delete_unused_ops(connection: Connection, run_id: int) -> None:
    """Deletes the profiled ops that no profile has any more."""
    for statement in _ORPHAN_DELETIONS:
        connection.execute(statement, {"run": run_id})
