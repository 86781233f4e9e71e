"""Which runs a job judges and tells of. Teams that share an archive each take their own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from psycopg.types.json import Jsonb

from archive.analysis.runs.references import RunRef, resolve
from archive.db.client import Client

IN_SCOPE = """
    SELECT run_id, ordered_at FROM _tagged_members(%(tags)s)
    WHERE %(run_ids)s::integer[] IS NULL OR run_id = ANY(%(run_ids)s)
"""


@dataclass(frozen=True)
class Scope:
    # None stands for every run.
    run_ids: list[int] | None
    tags: Mapping[str, str]

    @classmethod
    def of(cls, db: Client, runs: Iterable[RunRef] | None, tags: Mapping[str, str] | None) -> Self:
        given = [runs] if isinstance(runs, str) else runs
        # An id is taken as it is, since a watcher gives thousands of them on every poll.
        run_ids = None if given is None else [_id_of(db, run) for run in given]
        return cls(run_ids, {key: str(value) for key, value in (tags or {}).items()})

    @property
    def params(self) -> dict[str, object]:
        """The parameters of IN_SCOPE."""
        return {"run_ids": self.run_ids, "tags": Jsonb(self.tags)}


def _id_of(db: Client, run: RunRef) -> int:
    return run if isinstance(run, int) else resolve(db, run).run_id
