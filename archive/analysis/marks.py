"""What the stages remember of a run, so that analysing its growth costs no more than the growth.

A *mark* is a stage's note to itself: that it has run, a result, or how far it has come. Each is
kept with its *basis*, a hash of what it rests on, and is recalled only while that is the same.
Marks presume that rows are only added. Whatever deletes or rewrites rows drops the run's marks,
which is always safe: without them, each stage starts from the beginning.
"""

import json
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from typing import Any

from archive.db.analysis_version import ANALYSIS_VERSION
from archive.db.database import Connection
from archive.db.ids import content_id
from archive.db.run_tables import forget_marks


class Source(Enum):
    """A part of a run that stages read, and a query whose rows change whenever that part does."""

    # A dump's source, stacks, graphs, ops and outputs, but not how often they ran.
    PROGRAM = """
        SELECT ARRAY(SELECT set_id FROM file_sets WHERE run_id = %(run)s ORDER BY 1),
            ARRAY(
                SELECT byte_offset FROM files WHERE run_id = %(run)s
                    AND kind IN ('source_files', 'stack_frames', 'graphs') ORDER BY file_id),
            (SELECT count(*) FROM ops WHERE run_id = %(run)s),
            (SELECT count(*) FROM stacks WHERE run_id = %(run)s),
            count(*), count(*) FILTER (WHERE checked_count > 0)
        FROM outputs WHERE run_id = %(run)s
    """
    # The profiles, and the names of their files, which give steps.
    PROFILES = """
        SELECT profiles, node_stats, (SELECT count(*) FROM captures WHERE run_id = %(run)s),
            ARRAY(
                SELECT name FROM files WHERE run_id = %(run)s AND set_id IS NULL ORDER BY file_id)
        FROM run_totals WHERE run_id = %(run)s
    """


_SAVE = """
    INSERT INTO analysis_marks SELECT %s, * FROM unnest(%b::text[], %b::bigint[], %b::text[])
    ON CONFLICT (run_id, name) DO UPDATE SET (basis, state) = (excluded.basis, excluded.state)
"""


class Marks:
    """One run's marks. Use it under the run's lock, and make a new one once rows have arrived."""

    def __init__(self, connection: Connection, run_id: int) -> None:
        self.connection, self.run_id = connection, run_id
        stored = connection.execute(
            "SELECT name, basis, state FROM analysis_marks WHERE run_id = %s", [run_id], binary=True
        )
        self._marks: dict[str, tuple[int, str]] = {name: (basis, s) for name, basis, s in stored}
        self._unsaved: set[str] = set()
        self._sources: dict[Source, str] = {}

    @cached_property
    def set_ids(self) -> list[int]:
        """The run's file sets. It has none without a dump."""
        query = "SELECT set_id FROM file_sets WHERE run_id = %s ORDER BY 1"
        return [set_id for (set_id,) in self.connection.execute(query, [self.run_id])]

    def basis(self, *grounds: object) -> int:
        """Hashes the present state of each Source, and the repr of anything else."""
        parts = (self._read(e) if isinstance(e, Source) else repr(e) for e in grounds)
        return content_id(ANALYSIS_VERSION, *parts)

    def recall(self, name: str, basis: int) -> Any:
        """The state that was kept on this basis, as JSON gives it back, or else None."""
        kept_on, state = self._marks.get(name, (None, ""))
        return json.loads(state) if kept_on == basis else None

    def keep(self, name: str, basis: int, state: object = True) -> None:
        mark = (basis, json.dumps(state, separators=(",", ":")))
        if self._marks.get(name) != mark:
            self._marks[name] = mark
            self._unsaved.add(name)

    def result(self, name: str, basis: int, compute: Callable[[], object]) -> Any:
        """What `compute` gives, as JSON gives it back. It is called once for each basis."""
        if self._marks.get(name, (None,))[0] != basis:
            self.keep(name, basis, compute())
        return self.recall(name, basis)

    def program_rows(self, name: str, query: str) -> list[Any]:
        """The rows, as lists, of a query that reads only Source.PROGRAM. Its parameter is `run`."""

        def read() -> object:
            return self.connection.execute(query, {"run": self.run_id}, prepare=False).fetchall()

        return list(self.result(name, self.basis(Source.PROGRAM), read))

    def forget(self) -> None:
        """Drops all marks, for a stage that has rewritten rows."""
        forget_marks(self.connection, self.run_id)
        for each in (self._marks, self._unsaved, self._sources):
            each.clear()

    def save(self) -> None:
        """Stores the new marks. Call it in the transaction that did what they say."""
        if names := sorted(self._unsaved):
            bases, states = zip(*map(self._marks.__getitem__, names), strict=True)
            self.connection.execute(_SAVE, [self.run_id, names, list(bases), list(states)])
            self._unsaved.clear()

    def _read(self, source: Source) -> str:
        if source is Source.PROGRAM and not self.set_ids:
            return ""
        if source not in self._sources:
            rows = self.connection.execute(source.value, {"run": self.run_id}).fetchall()
            self._sources[source] = repr(rows)
        return self._sources[source]
