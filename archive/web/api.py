"""The library's answers as JSON. A route is named after the command that prints the same."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from archive import Rows
from archive.errors import UnavailableError
from archive.library.values import to_jsonable
from archive.web.parameters import (
    Depth,
    Limit,
    Number,
    Offset,
    OpId,
    RunFilter,
    StepRange,
    Tags,
    page_of,
    steps_of,
    tags_of,
)
from archive.web.pool import Borrowed

DESCRIPTION = (
    "Read-only. A list is one array of objects, as from `--format json`, paged by `limit` and"
    ' `offset`. The header `Link` has the next page as `rel="next"`, `X-Total-Count` the number of'
    " rows, and `X-Notices` what a reader should know, such as why there are no rows. Unknown is"
    ' `null`; NaN and the infinities are `"NaN"`, `"Infinity"` and `"-Infinity"`. A server with a'
    " token needs `Authorization: Bearer TOKEN`."
)

RunName = Annotated[str, Query(description="A name, a unique prefix, an id, latest or latest~N.")]


class Failure(BaseModel):
    error: str


@dataclass(frozen=True)
class Paging:
    request: Request
    limit: Limit = 1000
    offset: Offset = 0

    def send(self, page: Rows) -> Response:
        headers = {}
        if page or not self.offset:
            headers["X-Total-Count"] = str(self.offset + len(page) + page.hidden)
        if page.hidden:
            following = self.request.url.include_query_params(offset=self.offset + len(page))
            headers["Link"] = f'<{following}>; rel="next"'
        if page.notices:
            headers["X-Notices"] = json.dumps(page.notices)
        return JSONResponse(page.to_jsonable(), headers=headers)

    def cut_and_send(self, whole: Rows) -> Response:
        return self.send(page_of(whole, self.limit, self.offset))


Paged = Annotated[Paging, Depends()]

# The guard checks the token. It is declared here for the sake of the OpenAPI document.
router = APIRouter(
    prefix="/api",
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": Failure}, "5XX": {"model": Failure}},
)
_LIST: dict[str, Any] = {"response_model": list[dict[str, Any]]}
_OBJECT: dict[str, Any] = {"response_model": dict[str, Any]}


def _plain(value: object) -> Any:
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Rows | list | tuple):
        return [_plain(item) for item in value]
    return to_jsonable(value)


def _send(value: object) -> Response:
    return JSONResponse(_plain(value))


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


@router.get("/show", **_OBJECT)
def show(archive: Borrowed, run: RunName) -> Response:
    """One run, with its devices, graphs and caveats."""
    return _send(archive.show(run))


@router.get("/tensors", **_LIST)
def tensors(
    archive: Borrowed,
    run: RunName,
    page: Paged,
    op: str | None = None,
    op_type: str | None = None,
    graph: str | None = None,
    step: StepRange = "",
    device: str | None = None,
    nonfinite: bool = False,
) -> Response:
    """Rows of `tensor_health`. `op`, `op_type` and `graph` may contain `*`."""
    return page.send(
        archive.tensors(
            run,
            op=op,
            op_type=op_type,
            graph=graph,
            step=steps_of(step),
            device=device,
            nonfinite=nonfinite,
            limit=page.limit,
            offset=page.offset,
        )
    )


@router.get("/executions", **_LIST)
def executions(
    archive: Borrowed,
    run: RunName,
    page: Paged,
    op: str | None = None,
    step: StepRange = "",
    nonfinite: bool = False,
) -> Response:
    """Rows of `execution_details`: eager ops and function calls."""
    steps = steps_of(step)
    return page.send(
        archive.executions(
            run, op=op, step=steps, nonfinite=nonfinite, limit=page.limit, offset=page.offset
        )
    )


@router.get("/stack", **_LIST)
def stack(
    archive: Borrowed,
    run: RunName,
    page: Paged,
    op: str | None = None,
    graph: str | None = None,
    execution: Number = None,
) -> Response:
    """The frames of an op's or an execution's stack, outermost first."""
    return page.cut_and_send(archive.stack(run, op, graph=graph, execution=execution))


@router.get("/profile", **_LIST)
def profile(
    archive: Borrowed,
    run: RunName,
    page: Paged,
    by: Literal["op", "type", "scope", "device"] = "op",
    sort: Literal["time", "memory"] = "time",
    step: StepRange = "",
    depth: Depth = 1,
) -> Response:
    """Time and memory in a typical step, largest first."""
    steps = steps_of(step)
    return page.send(
        archive.profile(
            run, by=by, sort=sort, step=steps, depth=depth, limit=page.limit, offset=page.offset
        )
    )


@router.get("/why", **_LIST)
def why(archive: Borrowed, run: RunName, page: Paged, baseline: str | None = None) -> Response:
    """Rows of `nonfinite_origins`: where inf or NaN began, the likeliest cause first."""
    return page.cut_and_send(archive.nonfinite_origins(run, baseline))


@router.get("/faults", **_LIST)
def faults(archive: Borrowed, page: Paged, run: str | None = None) -> Response:
    """Rows of `recurring_faults`; with a run, those that it has."""
    return page.send(archive.recurring_faults(run=run, limit=page.limit, offset=page.offset))


@router.get("/compare", **_OBJECT)
def compare(archive: Borrowed, baseline: RunName, run: RunName, limit: Limit = 1000) -> Response:
    """The conclusions, and each part of the comparison with up to `limit` rows."""
    return _send(archive.compare(baseline, run, limit=limit))


@router.get("/history", **_LIST)
def history(
    archive: Borrowed,
    page: Paged,
    op: str | None = None,
    series: str | None = None,
    run: str | None = None,
    tag: Tags = (),
) -> Response:
    """Figures over the runs of each series, with the runs at which they changed level."""
    report = archive.history(op, tags=tags_of(tag), series=series, run=run)
    return page.cut_and_send(report.to_rows())


@router.get("/heat-map", **_OBJECT)
def heat_map(
    archive: Borrowed, run: RunName, q: str = "", step: Number = None, offset: Offset = 0
) -> Response:
    """40 op outputs from `offset`, by up to 32 steps from `step`."""
    return _send(archive.heat_map(run, search=q, first_step=step, offset=offset))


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
    return _send(archive.neighbourhood(run, output_id=output_id, op_id=op_id, step=step, seq=seq))


@router.get("/perfetto", **_OBJECT)
def perfetto(archive: Borrowed, run: RunName, step: Number = None) -> Response:
    """A step's timeline as a Chrome trace."""
    headers = {"Content-Disposition": 'attachment; filename="trace.json"'}
    return JSONResponse(archive.perfetto_trace(run, step), headers=headers)


@router.get("/status", **_OBJECT)
def status(archive: Borrowed) -> Response:
    """The outcome of the last ingest."""
    return _send(archive.status())


@router.get("/problems", **_LIST)
def problems(archive: Borrowed, page: Paged, run: str | None = None) -> Response:
    """Rows of `ingest_problems`, for one run or for all."""
    return page.send(archive.problems(run, limit=page.limit, offset=page.offset))
