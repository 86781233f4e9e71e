"""What every request passes through: the Host check, signing in and out, and protective headers."""

import logging
from urllib.parse import parse_qs, urlencode

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.middleware.base import RequestResponseEndpoint
from starlette.types import ASGIApp, Receive, Scope, Send

from archive.web import failures
from archive.web.access import SIGN_IN_SECONDS, Access, cookie_name
from archive.web.rendering import page

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_OPEN_PATHS = ("/health", "/api/health")
_LARGEST_FORM_BYTES = 4096

_log = logging.getLogger(__name__)


async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
    try:
        response = await _intercept(request) or await call_next(request)
    except Exception:
        _log.exception("The request for %r failed.", request.scope["path"])
        message = "This is a bug in tfarchive. The server's log has the details."
        response = failures.answer(request, 500, "Something went wrong", message)
    response.headers.update(_HEADERS)
    # After a sign-out, the Back button must find no stored page.
    is_static = request.scope["path"].startswith("/static/")
    response.headers["Cache-Control"] = "no-cache" if is_static else "no-store"
    return response


def head_as_get(app: ASGIApp) -> ASGIApp:
    """Routes HEAD as GET. The server keeps its own scope, and so leaves the body out."""

    async def routed(scope: Scope, receive: Receive, send: Send) -> None:
        is_head = scope.get("method") == "HEAD"
        await app({**scope, "method": "GET"} if is_head else scope, receive, send)

    return routed


async def _intercept(request: Request) -> Response | None:
    """Refuses, signs in or signs out. None lets the request through."""
    access: Access = request.app.state.access
    path = request.scope["path"]
    if not access.accepts_host(request.headers.get("host", "")):
        return PlainTextResponse(
            "This server does not answer to that name. Use localhost, or start it with"
            " --allow-host NAME.",
            400,
        )
    if path in _OPEN_PATHS or path.startswith("/static/"):
        return None
    if not failures.is_api(request):
        if request.method == "POST" and path == "/sign-out":
            return _sign_out(request, access)
        if request.method == "POST":
            return _sign_in(request, access, await _posted_token(request))
        # A chosen token outlasts the server, so it must not get into histories and proxies' logs.
        if access.is_token_made and "token" in request.query_params:
            return _sign_in(request, access, request.query_params["token"])
    if access.admits(request.headers.get("authorization", ""), _cookie(request)):
        return None
    return _challenge(request, was_wrong=False)


def _challenge(request: Request, *, was_wrong: bool) -> Response:
    is_token_made = request.app.state.access.is_token_made
    if failures.is_api(request):
        advice = "Send the token as `Authorization: Bearer TOKEN`."
        if is_token_made:
            advice += " It is in the link that the server printed; TFARCHIVE_TOKEN sets your own."
        response = failures.answer(request, 401, "", advice)
    else:
        response = page("sign_in.html", 401, was_wrong=was_wrong, is_token_made=is_token_made)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _posted_token(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM_BYTES:
            return ""
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0]


def _sign_in(request: Request, access: Access, offered: str) -> Response:
    """Leads on to the page that was asked for, at an address without the token."""
    if not access.is_token(offered):
        return _challenge(request, was_wrong=True)
    # Two leading slashes would name another site.
    path = "/" + request.scope["raw_path"].decode("latin-1").partition("?")[0].lstrip("/\\")
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    response = RedirectResponse(f"{path}?{query}" if query else path, 303)
    access.sign_out(_cookie(request))  # Once replaced, it could never be signed out.
    response.set_cookie(
        cookie_name(request.headers["host"]),
        access.sign_in(),
        max_age=SIGN_IN_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.scope["scheme"] == "https",
    )
    return response


def _sign_out(request: Request, access: Access) -> Response:
    response = RedirectResponse("/", 303)
    # Another site's form comes without the cookie, and so signs nobody out.
    if cookie := _cookie(request):
        access.sign_out(cookie)
        response.delete_cookie(cookie_name(request.headers["host"]))
    return response


def _cookie(request: Request) -> str:
    return request.cookies.get(cookie_name(request.headers["host"]), "")
