"""One run: its overview, a tensor, its source, and its time and memory."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from archive.library.filters import step_bounds
from archive.web import highlighting, overview
from archive.web.links import run_url
from archive.web.parameters import Depth, Number, Offset, OpId, StepRange, steps_of
from archive.web.pool import Borrowed
from archive.web.rendering import page

router = APIRouter()

_PROFILE_ROWS = 50
_SOURCE_LINES = 2000


@router.get("/run")
def by_name(archive: Borrowed, name: str) -> Response:
    """For scripts that know only a name, which may be anything that a path cannot carry."""
    return RedirectResponse(run_url(archive.resolve(name).run_id))


@router.get("/runs/{run}")
def summary(
    archive: Borrowed,
    run: str,
    q: str = "",
    show: Literal["", "all", "nonfinite"] = "",
    step: Number = None,
    offset: Number = None,
    op: OpId = None,
    baseline: str = "",
) -> Response:
    view = overview.MapView(q, show == "nonfinite" if show else None, step, offset, op)
    found = overview.gather(archive, run, baseline or None, view)
    return page("run.html", overview=found, query={"q": q, "show": show, "baseline": baseline})


@router.get("/runs/{run}/tensor")
def tensor(
    archive: Borrowed,
    run: str,
    output: Number = None,
    op: OpId = None,
    slot: Number = None,
    step: Number = None,
    seq: Number = None,
) -> Response:
    shown = overview.heading(archive, run)
    found = archive.neighbourhood(
        shown["run_id"], output_id=output, op_id=op, slot=slot, step=step, seq=seq
    )
    return page("tensor.html", run=shown, found=found, excerpt=overview.excerpt(archive, found))


@router.get("/runs/{run}/source")
def source(archive: Borrowed, run: str, file: str = "", line: Number = None) -> Response:
    shown = overview.heading(archive, run)
    file = file or next(iter(shown["user_files"]), "")
    text = archive.source(shown["run_id"], file)
    lines = None
    if text is not None:
        first = max(1, min((line or 1) - _SOURCE_LINES // 2, len(text) - _SOURCE_LINES + 1))
        lines = highlighting.numbered(text, first, first + _SOURCE_LINES - 1)
    return page(
        "source.html", run=shown, file=file, line=line, lines=lines, line_count=len(text or ())
    )


@router.get("/runs/{run}/profile")
def profile(
    archive: Borrowed,
    run: str,
    by: Literal["op", "type", "scope", "device"] = "op",
    sort: Literal["time", "memory"] = "time",
    depth: Depth = 1,
    step: StepRange = "",
    offset: Offset = 0,
) -> Response:
    shown, chosen = overview.heading(archive, run), steps_of(step)
    run_id = shown["run_id"]
    first, last = step_bounds(chosen)
    return page(
        "profile.html",
        run=shown,
        typical=archive.typical_step(run_id, step=chosen),
        rows=archive.profile(
            run_id, by=by, sort=sort, depth=depth, step=chosen, limit=_PROFILE_ROWS, offset=offset
        ),
        step_times=archive.step_times(run_id),
        only_step=first if first == last else None,
        query={"by": by, "sort": sort, "depth": depth, "step": step},
        offset=offset,
        page_size=_PROFILE_ROWS,
    )
