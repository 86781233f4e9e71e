"""The pages. A route reads its parameters, asks `Archive`, and fills a template."""

from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from archive.analysis.filters import Grouping, Ranking
from archive.analysis.tensors.sources import source_set, source_versions
from archive.api import client_of
from archive.web import failures, highlighting, links, overview
from archive.web.parameters import (
    Depth,
    Microseconds,
    Number,
    Offset,
    OpId,
    RunChoice,
    RunFilter,
    SetId,
    StepRange,
    Tags,
    page_of,
    steps_of,
    tags_of,
)
from archive.web.pool import Borrowed
from archive.web.rendering import page

router = APIRouter(include_in_schema=False)

_HOLDERS_SHOWN = 20
_PAGE_SIZE = 50
_RECENT_INGESTS = 15
_SOURCE_LINES = 2000
_SUGGESTED_RUNS = 200
_SERIES_PER_PAGE = 8
_HISTORY_RUNS = 250
_OVERLAID_RUNS = 100
_OVERLAID_CURVES = 200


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
    links.fetch_keys(rows.column("run_id"))
    return page(
        "runs.html",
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
    return page(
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


@router.get("/run")
def by_name(archive: Borrowed, name: str) -> Response:
    """Redirects to a run by its name, which may hold what a path cannot carry."""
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
    view = {"search": q, "first_step": step, "offset": offset, "focus_op_id": op}
    only = show == "nonfinite" if show else None
    found = overview.gather(archive, run, baseline or None, only_nonfinite=only, **view)
    return page("run.html", overview=found, query={"q": q, "show": show, "baseline": baseline})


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
    return page("tensor.html", run=shown, found=found, excerpt=excerpt)


@router.get("/runs/{run}/source")
def source(
    archive: Borrowed,
    run: str,
    file: str = "",
    line: Number = None,
    op: OpId = None,
    set_id: SetId = None,
) -> Response:
    shown = overview.heading(archive, run)
    run_id = shown["run_id"]
    file = file or next(iter(shown["user_files"]), "")
    versions = source_versions(client_of(archive), run_id, file)
    if op is not None:
        set_id = source_set(client_of(archive), run_id, op)
    if set_id is None and versions:
        set_id = versions[0]["set_ids"][0]
        line = line if len(versions) == 1 else None  # It may be a line of another version.
    text = archive.source(run_id, file, set_id=set_id)
    lines = None
    if text is not None:
        first = max(1, min((line or 1) - _SOURCE_LINES // 2, len(text) - _SOURCE_LINES + 1))
        lines = highlighting.numbered(text, first, first + _SOURCE_LINES - 1)
    return page(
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
    device: str = "",
    op: str = "",
    phase: Literal["", "train", "validation", "predict"] = "",
    offset: Offset = 0,
) -> Response:
    shown, chosen = overview.heading(archive, run), steps_of(step)
    run_id = shown["run_id"]
    return page(
        "profile.html",
        run=shown,
        typical=archive.typical_step(run_id, step=chosen, phase=phase or None),
        rows=archive.profile(
            run_id,
            by=by,
            sort=sort,
            depth=depth,
            step=chosen,
            device=device or None,
            op=op or None,
            phase=phase or None,
            limit=_PAGE_SIZE,
            offset=offset,
        ),
        peaks=archive.memory_peaks(run_id),
        held=archive.memory_at_peak(run_id, limit=_HOLDERS_SHOWN),
        step_times=archive.step_times(run_id),
        steps=chosen,
        query={"by": by, "sort": sort, "depth": depth, "step": step}
        | {"device": device, "op": op, "phase": phase},
        offset=offset,
        page_size=_PAGE_SIZE,
    )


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
        return RedirectResponse(links.url("/compare", ids))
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
    last_run: str = "",
    metric: str = "",
    offset: Offset = 0,
) -> Response:
    report = archive.history(
        op or None,
        tags=tags_of(tag),
        series=series or None,
        run=run or None,
        metrics=metric or None,
        last=_HISTORY_RUNS,
        until=last_run or None,
    )
    lone_runs_last = sorted(report.trends, key=lambda trend: len(trend.points) < 2)
    names = list(dict.fromkeys(trend.series for trend in lone_runs_last))
    links.fetch_keys({point.run for trend in report.trends for point in trend.points})
    return page(
        "history.html",
        last_run_name=archive.resolve(last_run).name if last_run else "",
        report=report,
        names=names,
        query={"op": op, "series": series, "run": run, "tag": tag, "last_run": last_run}
        | {"metric": metric},
        offset=offset,
        page_size=_SERIES_PER_PAGE,
    )


@router.get("/metrics")
def metrics(
    archive: Borrowed,
    chosen: Annotated[RunChoice, Depends()],
    metric: str = "",
    sort: str = "",
    offset: Offset = 0,
) -> Response:
    names = [metric] if metric else []
    sweep = archive.sweep(chosen.runs(archive), names, sort=sort or None)
    shown = page_of(sweep.to_rows(), _OVERLAID_RUNS, offset)
    trials = sweep.trials[offset : offset + _OVERLAID_RUNS]
    ids = [trial.run_id for trial in trials]
    links.fetch_keys(ids)
    drawn = [label for label in sweep.metrics if any(label in trial.metrics for trial in trials)]
    most = max(_OVERLAID_CURVES // max(len(ids), 1), 1)
    return page(
        "metrics.html",
        sweep=sweep,
        trials=trials,
        shown=shown,
        curves=archive.curves(ids, drawn, most=most),
        query={**asdict(chosen), "metric": metric, "sort": sort},
        offset=offset,
        page_size=_OVERLAID_RUNS,
    )


@router.get("/faults")
def faults(archive: Borrowed, offset: Offset = 0) -> Response:
    rows = archive.recurring_faults(limit=_PAGE_SIZE, offset=offset)
    links.fetch_keys({name for row in rows for name in row["run_names"]})
    return page("faults.html", faults=rows, offset=offset, page_size=_PAGE_SIZE)
