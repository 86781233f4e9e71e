"""Query parameters that pages and API share."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BeforeValidator, Field

from archive import Archive, Row, Rows, parsing

# A form sends its empty fields too.
_BLANK_IS_NONE = BeforeValidator(lambda value: None if value == "" else value)

Number = Annotated[Annotated[int, Field(ge=0, lt=2**31)] | None, _BLANK_IS_NONE]
Limit = Annotated[int, Query(ge=1, le=10_000, description="The most rows to give.")]
Offset = Annotated[int, Query(ge=0, lt=2**31, description="How many rows to pass over.")]
OpId = Annotated[Annotated[int, Field(ge=-(2**63), lt=2**63)] | None, _BLANK_IS_NONE]
SetId = Annotated[int | None, Query(alias="set", ge=-(2**63), lt=2**63)]
Microseconds = Annotated[int | None, Query(gt=-(10**16), lt=25 * 10**16)]
Depth = Annotated[int, Query(ge=1, le=100)]
NonNegative = Annotated[float | None, Query(ge=0, allow_inf_nan=False)]
Tags = Annotated[tuple[str, ...], Query(description="KEY=VALUE. May be repeated.")]
Moment = Annotated[str, Query(description="2025-06-12, 2025-06-12T08:00 (UTC) or 7d.")]
Share = Annotated[str | None, Query(description="20%, 150% or 0.2.")]
StepRange = Annotated[str, Query(description="A step or a range of them: 8, 5..9, 5.. or ..9.")]

_MOST_RUNS = 10**6
_WITH_METRICS = """
    SELECT run_id FROM _series_members AS s
    WHERE run_id = ANY(%(runs)s::integer[]) AND %(series)s IN ('', series)
        AND EXISTS (SELECT FROM metric_rollups WHERE run_id = s.run_id)
    ORDER BY ordered_at DESC, run_id DESC
"""


def steps_of(text: str) -> tuple[int | None, int | None]:
    return parsing.parse_steps(text or None)


def share_of(text: str | None) -> float | None:
    return parsing.parse_share(text) if text else None


def tags_of(pairs: tuple[str, ...]) -> dict[str, str]:
    return parsing.parse_tags(filter(None, pairs))


def page_of(rows: Rows, limit: int, offset: int) -> Rows:
    """Cuts one page out of an answer that `Archive` gives whole."""
    kept = rows.tuples[offset : offset + limit]
    hidden = rows.hidden + len(rows.tuples[offset + limit :])
    return Rows(rows.columns, kept, hidden=hidden, notices=rows.notices)


@dataclass(frozen=True)
class RunFilter:
    """The parameters that choose runs from the list."""

    q: Annotated[str, Query(description="Words that must all be in the name or the tags.")] = ""
    prefix: str = ""
    tag: Tags = ()
    since: Moment = ""
    until: Moment = ""
    health: Literal["", "finite", "nonfinite", "unknown", "fault", "harmless"] = ""
    where: Annotated[tuple[str, ...], Query(description="val_loss<0.5. May be repeated.")] = ()
    sort: Annotated[str, Query(description="A metric or parameter; -NAME to descend.")] = ""
    show: Annotated[tuple[str, ...], Query(description="Metrics or parameters to add.")] = ()

    def runs(self, archive: Archive, limit: int, offset: int) -> Rows:
        filters: dict[str, Any] = {
            "tags": tags_of(self.tag),
            "since": parsing.parse_moment(self.since or None),
            "until": parsing.parse_moment(self.until or None, end_of_day=True),
            "health": self.health or None,
            "where": [each for each in self.where if each],
            "sort": self.sort or None,
            "show": self.show,
        }
        words = self.q.casefold().split()
        if not words:
            return archive.runs(self.prefix, **filters, limit=limit, offset=offset)
        rows = archive.runs(self.prefix, **filters)
        found = rows.where(lambda run: all(word in _searched_text(run) for word in words))
        notices = rows.notices or ([] if found else ["No run has those words in its name or tags."])
        return page_of(found.with_notices(*notices), limit, offset)


@dataclass(frozen=True)
class RunChoice:
    """The parameters that choose runs to set side by side: by name, or else by a search."""

    run: Annotated[tuple[str, ...], Query(description="A run. May be repeated.")] = ()
    q: Annotated[str, Query(description="Words that must all be in the name or the tags.")] = ""
    series: str = ""
    tag: Tags = ()
    since: Moment = ""

    def runs(self, archive: Archive) -> list[int]:
        """The ids of those of them that logged metrics."""
        if self.run:
            ids = [archive.resolve(name).run_id for name in self.run]
        else:
            search = RunFilter(self.q, tag=self.tag, since=self.since)
            ids = search.runs(archive, _MOST_RUNS, 0).column("run_id")
        logged = archive.sql(_WITH_METRICS, {"runs": ids, "series": self.series})
        return logged.column("run_id")


def _searched_text(run: Row) -> str:
    return " ".join([run["run"], *map("=".join, run["tags"].items())]).casefold()
