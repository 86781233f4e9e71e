"""Call stacks without what moves: paths and line numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from archive.analysis.compare.op_keys.names import fingerprint, statement
from archive.db.database import Connection


class Frame(NamedTuple):
    function: str
    # The line's statement, without and with its numbers.
    code: str
    exact_code: str


@dataclass(frozen=True)
class Stack:
    # The user's frames, outermost first.
    frames: tuple[Frame, ...]
    # Stands for the library functions on the way.
    route: int
    set_id: int | None


NO_STACK = Stack((), 0, None)


def select(connection: Connection, value: object, query: str) -> list[Any]:
    return connection.execute(query, [value], binary=True).fetchall()


def read_stacks(connection: Connection, run_id: int) -> Mapping[int | None, Stack]:
    of_run = partial(select, connection, run_id)
    files = of_run(
        "SELECT set_id, file_index, text_digest FROM source_files"
        " WHERE run_id = %s AND owner = 'user' ORDER BY seq"
    )
    own = {(set_id, index): digest for set_id, index, digest in files}
    of_digests = "SELECT text_digest, lines FROM source_texts WHERE text_digest = ANY(%b::bytea[])"
    texts = dict(select(connection, list(own.values()), of_digests))
    users: dict[int, Frame] = {}
    libraries: dict[int, str] = {}
    sets: dict[int, int] = {}
    for frame_id, set_id, index, line, function, code in of_run(
        "SELECT frame_id, set_id, file_index, line, function, code FROM stack_frames"
        " WHERE run_id = %s ORDER BY seq DESC"
    ):
        sets[frame_id] = set_id
        if (set_id, index) in own:
            lines = texts.get(own[set_id, index], ())
            text = lines[line - 1] if line and 0 < line <= len(lines) else code or ""
            users[frame_id] = Frame(
                function, statement(text, has_numbers=False), statement(text, has_numbers=True)
            )
        else:
            libraries[frame_id] = function
    return {
        stack_id: Stack(
            tuple(users[each] for each in frame_ids if each in users),
            fingerprint([libraries[each] for each in frame_ids if each in libraries]),
            next((sets[each] for each in frame_ids if each in sets), None),
        )
        for stack_id, frame_ids in of_run(
            "SELECT stack_id, frame_ids FROM stacks WHERE run_id = %s"
        )
    }
