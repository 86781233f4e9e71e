"""The archive's answers as JSON.

A route that is named after a command gives that command's rows, and its parameters are named after
the command's options.
"""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from archive import Rows, parsing
from archive.analysis.compare.thresholds import Thresholds
from archive.errors import UnavailableError
from archive.web.answers import Paged, refuse_unknown_parameters, send_object
from archive.web.parameters import (
    Depth,
    NonNegative,
    Number,
    Offset,
    OpId,
    RunChoice,
    RunFilter,
    SetId,
    Share,
    StepRange,
    Tags,
    share_of,
    steps_of,
    tags_of,
)
from archive.web.pool import Borrowed

DESCRIPTION = (
    "Read-only. A list is one array of objects, as from `--format json`, paged by `limit` and"
    ' `offset`. The header `Link` has the next page as `rel="next"`, `X-Total-Count` the number of'
    " rows, and `X-Notices` what a reader should know, such as why there are no rows. Unknown is"
    ' `null`; NaN and the infinities are `"NaN"`, `"Infinity"` and `"-Infinity"`. Send the'
    " server's token as `Authorization: Bearer TOKEN`."
)

RunName = Annotated[
    str, Query(description="A name, a unique prefix, an id, a key, latest or latest~N.")
]
Metrics = Annotated[
    tuple[str, ...], Query(description="Such as val_loss; * is any text. May be repeated.")
]
OpType = Annotated[str | None, Query(alias="type")]


class Failure(BaseModel):
    error: str


# The guard checks the token. It is declared here for the sake of the OpenAPI document.
router = APIRouter(
    prefix="/api",
    dependencies=[Depends(HTTPBearer(auto_error=False)), Depends(refuse_unknown_parameters)],
    responses={"4XX": {"model": Failure}, "5XX": {"model": Failure}},
)
_LIST: dict[str, Any] = {"response_model": list[dict[str, Any]]}
_OBJECT: dict[str, Any] = {"response_model": dict[str, Any]}


@router.get("/health", **_OBJECT)
def health(request: Request) -> Response:
    """200 if the database answers, else 503. It needs no token, and tells nothing more."""
    try:
        with request.app.state.pool.archive():
            return JSONResponse({"status": "ok"})
    except UnavailableError:
        return JSONResponse({"status": "unavailable"}, 503)


@router.get("/runs", **_LIST)
def runs(archive: Borrowed, wanted: Annotated[RunFilter, Depends()], page: Paged) -> Response:
    """Rows of `run_summary`, newest first."""
    return page.send(wanted.runs(archive, page.limit, page.offset))


@router.get("/show", **_LIST)
def show(archive: Borrowed, run: RunName, page: Paged) -> Response:
    """One row: the run, with its devices, graphs and caveats."""
    return page.cut_and_send(Rows.of_one(archive.show(run)))


def _record_filters(
    op: str | None = None, step: StepRange = "", device: str | None = None, nonfinite: bool = False
) -> dict[str, Any]:
    return {"op": op, "step": steps_of(step), "device": device, "nonfinite": nonfinite}


RecordFilters = Annotated[dict[str, Any], Depends(_record_filters)]


@router.get("/tensors", **_LIST)
def tensors(
    archive: Borrowed,
    run: RunName,
    wanted: RecordFilters,
    page: Paged,
    op_type: OpType = None,
    graph: str | None = None,
    kind: Literal["graph", "eager"] | None = None,
    seq: Number = None,
) -> Response:
    """Rows of `tensor_health`. `op`, `type` and `graph` may contain `*`."""
    wanted |= {"op_type": op_type, "graph": graph, "kind": kind, "seq": seq}
    return page.send(archive.tensors(run, **wanted, **page.window))


@router.get("/executions", **_LIST)
def executions(
    archive: Borrowed,
    run: RunName,
    wanted: RecordFilters,
    page: Paged,
    kind: Literal["eager", "call"] | None = None,
) -> Response:
    """Rows of `execution_details`: eager ops and function calls."""
    return page.send(archive.executions(run, kind=kind, **wanted, **page.window))


@router.get("/stack", **_LIST)
def stack(
    archive: Borrowed,
    run: RunName,
    page: Paged,
    op: str | None = None,
    graph: str | None = None,
    execution: Number = None,
    set_id: SetId = None,
) -> Response:
    """The frames of an op's or an execution's stack, outermost first."""
    frames = archive.stack(run, op, graph=graph, execution=execution, set_id=set_id)
    return page.cut_and_send(frames)


@router.get("/profile", **_LIST)
def profile(
    archive: Borrowed,
    run: RunName,
    page: Paged,
    by: Literal["op", "type", "scope", "device", "kernel"] = "op",
    sort: Literal["time", "memory"] = "time",
    step: StepRange = "",
    device: str | None = None,
    depth: Depth = 1,
    op: str | None = None,
    phase: Literal["train", "validation", "predict"] | None = None,
    peaks: bool = False,
) -> Response:
    """Time and memory in a typical step, largest first; with `peaks`, rows of `memory_at_peak`."""
    if peaks:
        return page.send(archive.memory_at_peak(run, **page.window))
    steps = steps_of(step)
    rows = archive.profile(
        run,
        by=by,
        sort=sort,
        step=steps,
        device=device,
        depth=depth,
        op=op,
        phase=phase,
        **page.window,
    )
    return page.send(rows)


@router.get("/metrics", **_LIST)
def metrics(
    archive: Borrowed,
    run: RunName,
    page: Paged,
    metric: str | None = None,
    points: bool = False,
    step: StepRange = "",
) -> Response:
    """Rows of `metric_summary`; with `metric`, `step` or `points`, rows of `metrics`."""
    if metric or step or points:
        return page.send(archive.metrics(run, metric or None, step=steps_of(step), **page.window))
    return page.send(archive.metric_summary(run, **page.window))


@router.get("/params", **_LIST)
def params(archive: Borrowed, run: RunName, page: Paged) -> Response:
    """Rows of `run_params`: the hyperparameters, and then the model's configuration."""
    return page.send(archive.params(run, **page.window))


@router.get("/curves", **_LIST)
def curves(
    archive: Borrowed, chosen: Annotated[RunChoice, Depends()], page: Paged, metric: Metrics = ()
) -> Response:
    """A row for each run and metric, with `steps` and `values`: about 250 of a longer curve."""
    return page.cut_and_send(archive.curves(chosen.runs(archive), metric))


@router.get("/sweep", **_LIST)
def sweep(
    archive: Borrowed,
    chosen: Annotated[RunChoice, Depends()],
    page: Paged,
    metric: Metrics = (),
    sort: Annotated[str | None, Query(description="The metric to rank by.")] = None,
) -> Response:
    """A row for each run, the best first: the parameters that vary, and metrics' last values."""
    return page.cut_and_send(archive.sweep(chosen.runs(archive), metric, sort=sort).to_rows())


@router.get("/why", **_LIST)
def why(archive: Borrowed, run: RunName, page: Paged, baseline: str | None = None) -> Response:
    """Rows of `nonfinite_origins`: where inf or NaN began, the likeliest cause first."""
    return page.cut_and_send(archive.nonfinite_origins(run, baseline))


@router.get("/findings", **_LIST)
def findings(archive: Borrowed, run: RunName, page: Paged, baseline: str | None = None) -> Response:
    """Rows of `findings`: what is wrong with a training, the likeliest cause first."""
    return page.cut_and_send(archive.findings(run, baseline))


@router.get("/faults", **_LIST)
def faults(
    archive: Borrowed,
    page: Paged,
    run: str | None = None,
    op_type: OpType = None,
    min_runs: Annotated[int, Query(ge=1, lt=2**31)] = 1,
) -> Response:
    """Rows of `recurring_faults`; with a run, those that it has."""
    rows = archive.recurring_faults(run=run, op_type=op_type, min_runs=min_runs, **page.window)
    return page.send(rows)


def _thresholds(
    min_change: Share = None,
    min_step_change: Share = None,
    min_memory_change: Share = None,
    min_share: Share = None,
    min_samples: Annotated[int | None, Query(ge=1, lt=10**9)] = None,
    min_metric_change: Share = None,
    lower_is_better: Metrics = (),
    higher_is_better: Metrics = (),
) -> Thresholds:
    return Thresholds(
        min_change=share_of(min_change),
        min_step_change=share_of(min_step_change),
        min_memory_change=share_of(min_memory_change),
        min_share=share_of(min_share),
        min_samples=min_samples,
        min_metric_change=share_of(min_metric_change),
        lower_is_better=lower_is_better or None,
        higher_is_better=higher_is_better or None,
    )


@router.get("/compare", **_LIST)
def compare(
    archive: Borrowed,
    baseline: RunName,
    run: RunName,
    page: Paged,
    thresholds: Annotated[Thresholds, Depends(_thresholds)],
    part: Literal[
        "metrics", "tensors", "time", "ops", "source", "context", "matches", "figures", "causes"
    ]
    | None = None,
    rtol: NonNegative = None,
    atol: NonNegative = None,
) -> Response:
    """A row for each conclusion or, with `part`, that part's rows."""
    if part == "matches":
        return page.send(archive.align_ops(baseline, run, **page.window))
    if part == "figures":
        return page.cut_and_send(archive.compare_runs(baseline, run, thresholds))
    if part == "causes":
        return page.cut_and_send(archive.slowdown_causes(baseline, run, thresholds))
    limit = None if part else 0  # The conclusions need none of the parts' rows.
    report = archive.compare(
        baseline, run, part, rtol=rtol, atol=atol, thresholds=thresholds, limit=limit
    )
    return page.cut_and_send(report.to_rows())


@router.get("/history", **_LIST)
def history(
    archive: Borrowed,
    page: Paged,
    op: str | None = None,
    series: str | None = None,
    run: str | None = None,
    tag: Tags = (),
    metric: Annotated[
        tuple[str, ...], Query(description="time, memory, nonfinite, zeros, metrics, or a metric.")
    ] = (),
    last: Annotated[
        int, Query(ge=0, le=10**9, description="Runs of each series; 0 for all.")
    ] = 250,
    until: Annotated[str | None, Query(description="The last run to look at.")] = None,
) -> Response:
    """Figures over the runs of each series, with the runs at which they changed level."""
    report = archive.history(
        op,
        tags=tags_of(tag),
        series=series,
        run=run,
        metrics=metric or None,
        last=last or None,
        until=until,
    )
    return page.cut_and_send(report.to_rows())


@router.get("/heat-map", **_OBJECT)
def heat_map(
    archive: Borrowed, run: RunName, q: str = "", step: Number = None, offset: Offset = 0
) -> Response:
    """40 op outputs from `offset`, by up to 32 steps from `step`."""
    return send_object(archive.heat_map(run, search=q, first_step=step, offset=offset))


@router.get("/neighbourhood", **_OBJECT)
def neighbourhood(
    archive: Borrowed,
    run: RunName,
    output_id: Number = None,
    op_id: OpId = None,
    step: Number = None,
    seq: Number = None,
) -> Response:
    """One tensor, with its inputs, consumers and stack."""
    return send_object(
        archive.neighbourhood(run, output_id=output_id, op_id=op_id, step=step, seq=seq)
    )


@router.get("/perfetto", **_OBJECT)
def perfetto(archive: Borrowed, run: RunName, step: StepRange = "") -> Response:
    """The timeline of a step, or a range of steps, as a Chrome trace."""
    headers = {"Content-Disposition": 'attachment; filename="trace.json"'}
    return JSONResponse(archive.perfetto_trace(run, steps_of(step)), headers=headers)


@router.get("/status", **_LIST)
def status(
    archive: Borrowed,
    page: Paged,
    path: Annotated[str | None, Query(description="An absolute path, or a URL.")] = None,
    max_age: Annotated[str | None, Query(description="30m, 1d and the like.")] = None,
    strict: bool = False,
) -> Response:
    """One row: how the last ingest ended. Its `verdict` is ok, failing or unknown."""
    oldest = None if max_age is None else parsing.parse_age(max_age)
    return page.cut_and_send(archive.status(path, max_age=oldest, strict=strict).to_rows())


@router.get("/check-results", **_LIST)
def check_results(archive: Borrowed, page: Paged, run: str | None = None) -> Response:
    """Rows of `check_results`: the verdicts of `check --new`, of the latest run first."""
    return page.send(archive.check_results(run, **page.window))


@router.get("/problems", **_LIST)
def problems(archive: Borrowed, page: Paged, run: str | None = None) -> Response:
    """Rows of `ingest_problems`, for one run or for all."""
    return page.send(archive.problems(run, **page.window))
