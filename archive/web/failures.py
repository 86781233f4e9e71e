"""Errors as a page for people and as JSON for programs, each saying what to do."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from psycopg.errors import QueryCanceled
from starlette.exceptions import HTTPException

from archive.db.failures import TimeLimitError
from archive.errors import ArchiveError, UnavailableError, UnknownRunError
from archive.web.rendering import page

# The form of each page that has one, by route, and the page's title.
_FORMS = {
    "/": ("runs", "Runs"),
    "/runs": ("runs", "Runs"),
    "/compare": ("compare", "Compare two runs"),
    "/metrics": ("metrics", "Metrics"),
    "/history": ("history", "History"),
    "/runs/{run}": ("heat_map", "Ops by step"),
    "/runs/{run}/profile": ("profile", "Time and memory"),
}


def is_api(request: Request) -> bool:
    path: str = request.scope["path"]
    return path.startswith("/api/") or path == "/health"


def answer(request: Request, status: int, title: str, message: str) -> Response:
    if is_api(request):
        return JSONResponse({"error": message}, status)
    return page("error.html", status, form=None, title=title, message=message)


def _answer_with_form(request: Request, status: int, title: str, message: str) -> Response:
    """Answers a mistake with the form that it was typed into, if the page has one."""
    form, heading = _FORMS.get(request.scope["route"].path, (None, None))
    # A run that the path names cannot be corrected in the form.
    if form is None or (status == 404 and request.path_params):
        return answer(request, status, title, message)
    typed = {**request.query_params, "tag": request.query_params.getlist("tag")}
    if form == "metrics":
        typed["run"] = [] if status == 404 else request.query_params.getlist("run")
    return page("error.html", status, form=form, title=heading, query=typed, message=message)


def install_handlers(app: FastAPI) -> None:
    @app.exception_handler(ArchiveError)
    def on_archive_error(request: Request, error: ArchiveError) -> Response:
        if isinstance(error, TimeLimitError) and isinstance(error.__cause__, QueryCanceled):
            message = (
                f"A query was stopped after {request.app.state.pool.query_seconds:g} s. Ask for"
                " less, use the command line, or start the server with a longer --query-timeout."
            )
            return answer(request, 504, "That took too long", message)
        if isinstance(error, TimeLimitError):
            return answer(request, 504, "That took too long", str(error))
        if isinstance(error, UnavailableError):
            message = f"{error} Try again shortly; `tfarchive db status` shows its state."
            return answer(request, 503, "The database is unavailable", message)
        if isinstance(error, UnknownRunError):
            return _answer_with_form(request, 404, "No such run", str(error))
        return _answer_with_form(request, 400, "That cannot be shown", str(error))

    @app.exception_handler(RequestValidationError)
    def on_invalid_parameter(request: Request, error: RequestValidationError) -> Response:
        message = " ".join(f"`{each['loc'][-1]}`: {each['msg']}." for each in error.errors())
        return _answer_with_form(request, 400, "The address is wrong", message)

    @app.exception_handler(HTTPException)
    def on_http_error(request: Request, error: HTTPException) -> Response:
        messages = {404: "There is nothing at this address.", 405: "This server only reads."}
        message = messages.get(error.status_code, error.detail)
        response = answer(request, error.status_code, error.detail, message)
        response.headers.update(error.headers or {})
        return response
