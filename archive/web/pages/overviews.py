"""The archive as a whole: its runs, its ingests and its API."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from archive.web.parameters import Offset, RunFilter
from archive.web.pool import Borrowed
from archive.web.rendering import linked_page, page

router = APIRouter()

_PAGE_SIZE = 50
_RECENT_INGESTS = 15


@router.get("/")
@router.get("/runs")
def runs(
    archive: Borrowed,
    wanted: Annotated[RunFilter, Depends()],
    offset: Offset = 0,
    baseline: str = "",
    run: str = "",
) -> Response:
    picked = {"baseline": baseline, "run": run}
    rows = wanted.runs(archive, _PAGE_SIZE, offset)
    return linked_page(
        archive,
        "runs.html",
        rows.column("run_id"),
        picked={side: archive.resolve(ref) for side, ref in picked.items() if ref},
        runs=rows,
        verdicts=archive.fault_verdicts(rows.column("run_id")),
        status=archive.status(),
        query=asdict(wanted),
        offset=offset,
        page_size=_PAGE_SIZE,
    )


@router.get("/ingests")
def ingests(archive: Borrowed, offset: Offset = 0) -> Response:
    return linked_page(
        archive,
        "ingests.html",
        status=archive.status(),
        ingests=archive.ingests(limit=_RECENT_INGESTS),
        problems=archive.problems(limit=_PAGE_SIZE, offset=offset),
        offset=offset,
        page_size=_PAGE_SIZE,
    )


@router.get("/api")
def api(request: Request) -> Response:
    return page("api.html", schema=request.app.openapi())
