"""Several runs: a comparison of two, the history of a series, and faults that recur."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from archive.web import links, overview
from archive.web.parameters import Number, Offset, Tags, tags_of
from archive.web.pool import Borrowed
from archive.web.rendering import linked_page

router = APIRouter()

_SUGGESTED_RUNS = 200
_PAGE_SIZE = 50
_SERIES_PER_PAGE = 8
_HISTORY_RUNS = 250


@router.get("/compare")
def compare(
    archive: Borrowed,
    baseline: str = "",
    run: str = "",
    limit: Number = None,
    full: bool = False,
    typed: bool = False,
) -> Response:
    if typed:
        # A form sends names. The address that stays in the browser should outlast them.
        chosen = {"baseline": baseline, "run": run}
        ids = {side: archive.resolve(ref).run_id for side, ref in chosen.items() if ref}
        with links.into(archive):
            return RedirectResponse(links.url("/compare", ids))
    found = None
    if baseline and run:
        found = overview.compare(archive, baseline, run, limit=limit, in_full=full)
    return linked_page(
        archive,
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
    last_run: str = "",
    offset: Offset = 0,
) -> Response:
    report = archive.history(
        op or None,
        tags=tags_of(tag),
        series=series or None,
        run=run or None,
        last=_HISTORY_RUNS,
        until=last_run or None,
    )
    lone_runs_last = sorted(report.trends, key=lambda trend: len(trend.points) < 2)
    names = list(dict.fromkeys(trend.series for trend in lone_runs_last))
    return linked_page(
        archive,
        "history.html",
        {point.run for trend in report.trends for point in trend.points},
        last_run_name=archive.resolve(last_run).name if last_run else "",
        report=report,
        names=names,
        query={"op": op, "series": series, "run": run, "tag": tag, "last_run": last_run},
        offset=offset,
        page_size=_SERIES_PER_PAGE,
    )


@router.get("/faults")
def faults(archive: Borrowed, offset: Offset = 0) -> Response:
    rows = archive.recurring_faults(limit=_PAGE_SIZE, offset=offset)
    return linked_page(
        archive,
        "faults.html",
        {name for row in rows for name in row["run_names"]},
        faults=rows,
        offset=offset,
        page_size=_PAGE_SIZE,
    )
