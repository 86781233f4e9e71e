"""Which layer an op belongs to: as `record` noted it, or else by its name scope and its stack."""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from archive.analysis.faults.finding import Code
from archive.analysis.faults.origins import op_types
from archive.analysis.marks import Marks, Source

_GRADIENT = re.compile(r"(.*/)?(gradient_tape|gradients(_\d+)?)/")
_NO_LAYER = re.compile(r"(?<![^/])(replica_\d+|while(_\d+)?|cond(_\d+)?)/")
_KERAS_LAYER = r"keras.*[/\\](layers[/\\]layer|engine[/\\]base_layer(_v1)?)\.py$"
# Some versions of Keras 3 enter each scope twice, so that `dense` becomes `dense_1`.
_NUMBERED_TWICE = re.compile(r".*(_1|_\d+_\d+)")

_NOTED = "SELECT layer, file, line, code FROM _op_layers WHERE run_id = %s AND op_id = %s LIMIT 1"
_FRAMES = """
    SELECT function, file, owner FROM _stack_lines
    WHERE run_id = %(run)s
        AND stack_id = (SELECT stack_id FROM ops WHERE run_id = %(run)s AND op_id = %(op)s)
    ORDER BY depth
"""
# Each graph op, with the number of Keras layers that were being called when it was made.
_DEPTHS = """
    WITH calls AS MATERIALIZED (
        SELECT DISTINCT frame_id FROM stack_frames AS f
        JOIN source_files AS s USING (run_id, set_id, file_index)
        WHERE run_id = %(run)s AND f.function = '__call__' AND s.path ~ %(keras)s
    ), depths AS MATERIALIZED (
        SELECT stack_id, count(*) AS depth FROM stacks, unnest(frame_ids) AS frame_id
        WHERE run_id = %(run)s AND frame_id = ANY(ARRAY(SELECT frame_id FROM calls))
        GROUP BY stack_id
    )
    SELECT op_name, op_type, coalesce(depth, 0) FROM ops LEFT JOIN depths USING (stack_id)
    WHERE run_id = %(run)s AND kind = 'graph'
"""


class Frame(NamedTuple):
    function: str | None
    file: str | None
    owner: str | None

    @property
    def calls_layer(self) -> bool:
        return self.function == "__call__" and bool(re.search(_KERAS_LAYER, self.file or ""))


class Layers:
    def __init__(self, marks: Marks, is_noted: bool) -> None:
        self._marks, self._is_noted = marks, is_noted
        self._connection, self._run_id = marks.connection, marks.run_id
        self.frames = cache(self._frames)

    def of(self, op_id: int, op_name: str) -> tuple[str | None, Code]:
        """The op's layer, and the line that built it."""
        if self._is_noted:
            row = self._connection.execute(_NOTED, [self._run_id, op_id]).fetchone()
            return (row[0], Code(*row[1:])) if row else (None, Code())
        return self.by_scope(op_name), Code()

    def by_scope(self, op_name: str) -> str | None:
        scope = _NO_LAYER.sub("", _GRADIENT.sub("", op_name, count=1))
        while scope := scope.rpartition("/")[0]:
            if scope in self._scopes:
                return self._scopes[scope]
        return None

    def only_runs_the_model(self, op_id: int) -> bool:
        """Whether the op's line of the user's lies outside every layer, as that of `fit` does."""
        frames = self.frames(op_id)
        own = max((i for i, frame in enumerate(frames) if frame.owner == "user"), default=0)
        return not any(frame.calls_layer for frame in frames[:own])

    def _frames(self, op_id: int) -> list[Frame]:
        rows = self._connection.execute(_FRAMES, {"run": self._run_id, "op": op_id})
        return [Frame(*row) for row in rows]

    @cached_property
    def _scopes(self) -> dict[str, str]:
        marks = self._marks
        return dict(marks.result("layers", marks.basis(Source.PROGRAM), self._find_scopes))

    def _find_scopes(self) -> dict[str, str]:
        parameters = {"run": self._run_id, "keras": _KERAS_LAYER}
        rows = self._connection.execute(_DEPTHS, parameters).fetchall()
        ops = [(_NO_LAYER.sub("", name).split("/"), kind, depth) for name, kind, depth in rows]
        paths = {tuple(parts[:depth]) for parts, _, depth in ops if 0 < depth < len(parts)}
        return dict(_of_keras(paths) if paths else _of_name_scopes(ops))


def _of_keras(paths: set[tuple[str, ...]]) -> Iterator[tuple[str, str]]:
    """Each layer's call opens one scope. The outermost is the model's, if any lies inside it."""
    models = {path[0] for path in paths if len(path) > 1}
    is_twice = all(_NUMBERED_TWICE.fullmatch(part) for path in paths for part in path)
    for path in paths:
        parts = [part.rpartition("_")[0] if is_twice else part for part in path]
        if layer := "/".join(parts[path[0] in models :]):
            yield "/".join(path), layer


def _of_name_scopes(ops: list[tuple[list[str], str | None, int]]) -> Iterator[tuple[str, str]]:
    """Without Keras, a layer is a scope whose ops read a variable. An optimiser's also write."""
    writing = {parts[0] for parts, op_type, _ in ops if op_types.writes_variable(op_type)}
    for parts, op_type, _ in ops:
        scope = "/".join(parts[:-2])
        is_read = op_type == "ReadVariableOp" and not _GRADIENT.match(f"{scope}/")
        if scope and is_read and parts[0] not in writing:
            yield scope, scope
