"""Finds the user's own frame in each stack."""

from archive.db.copy import Row, update_rows
from archive.db.database import Connection
from archive.db.tables.dumps import source_files, stacks
from archive.formats.source_paths import user_paths

# The file, line, function and code of a stack in which the user's frame is unknown.
_NOWHERE = (None, None, None, None)


def find_user_frames(connection: Connection, run_id: int) -> None:
    """Stores who owns each source file, and the innermost frame of the user's in each stack."""
    files = connection.execute(
        "SELECT set_id, seq, file_index, path, text_digest FROM source_files WHERE run_id = %s",
        [run_id],
    ).fetchall()
    own = user_paths({path for *_, path, _ in files})
    owners = [
        (set_id, seq, "user" if path in own else "library") for set_id, seq, _, path, _ in files
    ]
    update_rows(connection, source_files, run_id, ["set_id", "seq"], ["owner"], owners)

    sources = {(set_id, index): (path, digest) for set_id, _, index, path, digest in files}
    texts: dict[bytes | None, list[str]] = dict(
        connection.execute(
            "SELECT text_digest, lines FROM source_texts WHERE text_digest = ANY(%b::bytea[])",
            [[digest for path, digest in sources.values() if path in own]],
            binary=True,
        )
    )
    # None for a library's frame.
    places: dict[int, Row | None] = {}
    for frame_id, set_id, index, line, function, recorded in connection.execute(
        "SELECT frame_id, set_id, file_index, line, function, code FROM stack_frames"
        " WHERE run_id = %s ORDER BY seq DESC",
        [run_id],
    ):
        path, digest = sources.get((set_id, index), (None, None))
        if path in own:
            lines = texts.get(digest, [])
            code = lines[line - 1] if line and 0 < line <= len(lines) else recorded
            places[frame_id] = (path, line, function, code and code.strip())
        else:
            places[frame_id] = _NOWHERE if path is None else None
    rows = []
    for stack_id, frame_ids in connection.execute(
        "SELECT stack_id, frame_ids FROM stacks WHERE run_id = %s", [run_id], binary=True
    ):
        # A missing frame ends the search: it may be the user's, and an outer one would mislead.
        outwards = (places.get(frame_id, _NOWHERE) for frame_id in reversed(frame_ids))
        rows.append((stack_id, *next(filter(None, outwards), _NOWHERE)))
    update_rows(
        connection, stacks, run_id, ["stack_id"], ["file", "line", "function", "code"], rows
    )
