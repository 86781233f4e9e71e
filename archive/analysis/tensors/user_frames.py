"""Tells the user's source files from libraries, and finds the user's own frame in each stack."""

import re
from collections.abc import Collection

from archive.db.copy import Row, update_rows
from archive.db.database import Connection
from archive.db.tables.dumps import source_files, stacks

_FRAMEWORK = re.compile(
    r"""
      /tensorflow(_core|_estimator)/python/ | /tensorflow(_core|_estimator)?/(_api|compiler)/
    | /(tf_)?keras/src/\w+/
    | /(site|dist)-packages/(tensorflow\w*|keras|tf_keras|absl|numpy|optree|six\.py)(/|$)
    | /(lib|lib64)/python\d[\d.]*t?/(?!(.*/)?(site|dist)-packages/)    # the standard library
    | ^\w:.*/(python\d*|\w*conda\d*|envs/[^/]+)/lib/(?!(.*/)?site-packages/)  # and on Windows
    | <frozen\s | <__array_function__
    | /__autograph_generated_file[^/]*$
    | /bin/[^/.]+$                                                    # a console script
    | /_tfarchive_[^/]*$                                              # the launcher of `record`
    """,
    re.VERBOSE | re.IGNORECASE,
)
_INSTALLED = re.compile(r"/(site|dist)-packages/")
# Not every folder called tensorflow/python is TensorFlow's: people keep their scripts in one.
_TENSORFLOW = re.compile(r"(.*/)tensorflow/python/(debug|eager|framework|ops)\b")
# The file, line, function and code of a stack in which the user's frame is unknown.
_NOWHERE = (None, None, None, None)


def user_paths(paths: Collection[str]) -> set[str]:
    """Picks the user's own files from a run's source files."""
    spelt = {path: path.replace("\\", "/") for path in paths}
    # Whatever the folder that TensorFlow is installed in is called, it holds libraries.
    homes = tuple({found[1] for found in map(_TENSORFLOW.match, spelt.values()) if found})
    tensorflow = tuple(f"{home}tensorflow/python/" for home in homes)
    outside = {
        path: name
        for path, name in spelt.items()
        if not _FRAMEWORK.search(name) and not name.startswith(tensorflow)
    }
    own = {
        path
        for path, name in outside.items()
        if not _INSTALLED.search(name) and not name.startswith(homes)
    }
    # With no file left, the program itself was installed as a package.
    return own or set(outside)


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
