"""The source files that a dump holds. The copies of a run's processes can differ."""

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client
from archive.db.rows import Rows

_SOURCE = """
    SELECT t.lines FROM source_files AS f LEFT JOIN source_texts AS t USING (text_digest)
    WHERE f.run_id = %(id)s AND f.path = %(file)s AND f.set_id = coalesce(%(set)s, f.set_id)
    ORDER BY t.lines IS NULL, f.set_id, f.seq LIMIT 1
"""
_VERSIONS = """
    SELECT array_agg(DISTINCT f.set_id) AS set_ids, array_agg(DISTINCT f.host) AS hosts,
        _moment(min(s.wall_time)) AS started_at
    FROM source_files AS f JOIN file_sets AS s USING (run_id, set_id)
    WHERE run_id = %s AND f.path = %s AND f.text_digest IS NOT NULL
    GROUP BY f.text_digest ORDER BY started_at, set_ids
"""
# A worker's traces can refer to ops that another process built, so the op's frames decide.
_SET_OF_OP = """
    SELECT f.set_id FROM ops AS p JOIN stacks AS s USING (run_id, stack_id)
    JOIN stack_frames AS f ON f.run_id = p.run_id AND f.frame_id = ANY(s.frame_ids)
    WHERE p.run_id = %s AND p.op_id = %s ORDER BY f.set_id + 0 LIMIT 1
"""


def read_source(db: Client, run: RunRef, file: str, set_id: int | None) -> list[str] | None:
    """Reads a file's lines from the dump, if it has them."""
    lines = db.value(_SOURCE, {"id": resolve(db, run).run_id, "file": file, "set": set_id})
    return None if lines is None else [line.rstrip("\r") for line in lines]


def source_versions(db: Client, run_id: int, file: str) -> Rows:
    """Lists the different texts that the run's processes had for a file."""
    return db.query(_VERSIONS, [run_id, file])


def source_set(db: Client, run_id: int, op_id: int) -> int | None:
    """Finds the file set whose source an op's stack points into."""
    set_id: int | None = db.value(_SET_OF_OP, [run_id, op_id])
    return set_id
