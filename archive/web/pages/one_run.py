"""One run: its overview, a tensor, its source, and its time and memory."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from archive.analysis.profiles.choices import Grouping, Ranking
from archive.web import failures, highlighting, links, overview
from archive.web.parameters import Depth, Microseconds, Number, Offset, OpId, StepRange, steps_of
from archive.web.pool import Borrowed
from archive.web.rendering import linked_page

router = APIRouter()

_PROFILE_ROWS = 50
_SOURCE_LINES = 2000


@router.get("/run")
def by_name(archive: Borrowed, name: str) -> Response:
    """Redirects to a run by its name, which may hold what a path cannot carry."""
    with links.into(archive):
        return RedirectResponse(links.run_url(archive.resolve(name).run_id))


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
    return linked_page(
        archive, "run.html", overview=found, query={"q": q, "show": show, "baseline": baseline}
    )


@router.get("/runs/{run}/tensor")
def tensor(
    request: Request,
    archive: Borrowed,
    run: str,
    op: OpId = None,
    of: str | None = None,
    slot: Number = None,
    step: Number = None,
    seq: Number = None,
    at: Microseconds = None,
) -> Response:
    shown = overview.heading(archive, run)
    if op is None:
        message = (
            "This address names no op. One with `output=` is from tfarchive 0.1, and its number may"
            " belong to another tensor by now. Open the tensor from the run's heat map."
        )
        return failures.answer(request, 404, "No such tensor", message)
    time = None if at is None else links.EPOCH + at * links.MICROSECOND
    found = archive.neighbourhood(
        shown["run_id"], op_id=op, output_key=of, slot=slot, step=step, seq=seq, recorded_at=time
    )
    if seq is not None and found.tensor is None and shown["pruned_at"] is None:
        message = f"{shown['run']} does not hold this tensor of `{found.output['op_name']}`."
        return failures.answer(request, 404, "No such tensor", message)
    excerpt = overview.excerpt(archive, found)
    return linked_page(archive, "tensor.html", run=shown, found=found, excerpt=excerpt)


@router.get("/runs/{run}/source")
def source(
    archive: Borrowed,
    run: str,
    file: str = "",
    line: Number = None,
    op: OpId = None,
    set_id: Annotated[int | None, Query(alias="set", ge=-(2**63), lt=2**63)] = None,
) -> Response:
    shown = overview.heading(archive, run)
    run_id = shown["run_id"]
    file = file or next(iter(shown["user_files"]), "")
    versions = archive.source_versions(run_id, file)
    if op is not None:
        set_id = archive.source_set(run_id, op)
    if set_id is None and versions:
        set_id = versions[0]["set_ids"][0]
        line = line if len(versions) == 1 else None  # It may be a line of another version.
    text = archive.source(run_id, file, set_id=set_id)
    lines = None
    if text is not None:
        first = max(1, min((line or 1) - _SOURCE_LINES // 2, len(text) - _SOURCE_LINES + 1))
        lines = highlighting.numbered(text, first, first + _SOURCE_LINES - 1)
    return linked_page(
        archive,
        "source.html",
        run=shown,
        file=file,
        line=line,
        lines=lines,
        line_count=len(text or ()),
        versions=versions,
        set_id=set_id,
    )


@router.get("/runs/{run}/profile")
def profile(
    archive: Borrowed,
    run: str,
    by: Grouping = Grouping.OP,
    sort: Ranking = Ranking.TIME,
    depth: Depth = 1,
    step: StepRange = "",
    offset: Offset = 0,
) -> Response:
    shown, chosen = overview.heading(archive, run), steps_of(step)
    run_id = shown["run_id"]
    return linked_page(
        archive,
        "profile.html",
        run=shown,
        typical=archive.typical_step(run_id, step=chosen),
        rows=archive.profile(
            run_id, by=by, sort=sort, depth=depth, step=chosen, limit=_PROFILE_ROWS, offset=offset
        ),
        step_times=archive.step_times(run_id),
        steps=chosen,
        query={"by": by, "sort": sort, "depth": depth, "step": step},
        offset=offset,
        page_size=_PROFILE_ROWS,
    )
