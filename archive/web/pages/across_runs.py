"""Several runs: a comparison of two, the history of a series, and faults that recur."""

from fastapi import APIRouter, Response

from archive.web import overview
from archive.web.parameters import Number, Offset, Tags, tags_of
from archive.web.pool import Borrowed
from archive.web.rendering import page

router = APIRouter()

_SUGGESTED_RUNS = 200
_PAGE_SIZE = 50
_SERIES_PER_PAGE = 8


@router.get("/compare")
def compare(
    archive: Borrowed, baseline: str = "", run: str = "", limit: Number = None, full: bool = False
) -> Response:
    found = None
    if baseline and run:
        found = overview.compare(archive, baseline, run, limit=limit, in_full=full)
    return page(
        "compare.html",
        found=found,
        baseline_name=archive.resolve(baseline).name if baseline else "",
        run_name=archive.resolve(run).name if run else "",
        names=archive.runs(limit=_SUGGESTED_RUNS).column("run"),
    )


@router.get("/history")
def history(
    archive: Borrowed,
    op: str = "",
    series: str = "",
    run: str = "",
    tag: Tags = (),
    offset: Offset = 0,
) -> Response:
    report = archive.history(op or None, tags=tags_of(tag), series=series or None, run=run or None)
    lone_runs_last = sorted(report.trends, key=lambda trend: len(trend.points) < 2)
    names = list(dict.fromkeys(trend.series for trend in lone_runs_last))
    return page(
        "history.html",
        report=report,
        names=names,
        query={"op": op, "series": series, "run": run, "tag": tag},
        offset=offset,
        page_size=_SERIES_PER_PAGE,
    )


@router.get("/faults")
def faults(archive: Borrowed, offset: Offset = 0) -> Response:
    rows = archive.recurring_faults(limit=_PAGE_SIZE, offset=offset)
    return page("faults.html", faults=rows, offset=offset, page_size=_PAGE_SIZE)
