"""Tells the user's source files from libraries, and finds the user's own frame in each stack."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from archive.db.copy import update_rows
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


@dataclass(frozen=True, slots=True)
class _Source:
    path: str
    text_digest: bytes | None


@dataclass(frozen=True, slots=True)
class _Frame:
    source: _Source | None
    line: int | None
    function: str
    code: str | None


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

    sources = {(set_id, index): _Source(*source) for set_id, _, index, *source in files}
    recorded = connection.execute(
        "SELECT frame_id, set_id, file_index, line, function, code FROM stack_frames"
        " WHERE run_id = %s ORDER BY seq DESC",
        [run_id],
    )
    frames = {
        frame_id: _Frame(sources.get((set_id, index)), *rest)
        for frame_id, set_id, index, *rest in recorded
    }
    texts = _texts_of(connection, [each for each in sources.values() if each.path in own])
    found = connection.execute(
        "SELECT stack_id, frame_ids FROM stacks WHERE run_id = %s", [run_id], binary=True
    )
    rows = [
        (stack_id, *_describe(_innermost_own(frame_ids, frames, own), texts))
        for stack_id, frame_ids in found
    ]
    update_rows(
        connection, stacks, run_id, ["stack_id"], ["file", "line", "function", "code"], rows
    )


def _texts_of(connection: Connection, sources: list[_Source]) -> Mapping[bytes | None, list[str]]:
    rows = connection.execute(
        "SELECT text_digest, lines FROM source_texts WHERE text_digest = ANY(%b::bytea[])",
        [[each.text_digest for each in sources]],
        binary=True,
    )
    return defaultdict(list, rows.fetchall())


def _innermost_own(frame_ids: list[int], frames: dict[int, _Frame], own: set[str]) -> _Frame | None:
    for frame_id in reversed(frame_ids):
        frame = frames.get(frame_id)
        if frame is None or frame.source is None:
            return None  # The missing frame may be the user's, and an outer one would mislead.
        if frame.source.path in own:
            return frame
    return None


def _describe(
    frame: _Frame | None, texts: Mapping[bytes | None, list[str]]
) -> tuple[str | None, int | None, str | None, str | None]:
    if frame is None or frame.source is None:
        return None, None, None, None
    lines = texts[frame.source.text_digest]
    code = lines[frame.line - 1] if frame.line and 0 < frame.line <= len(lines) else frame.code
    return frame.source.path, frame.line, frame.function, code and code.strip()
