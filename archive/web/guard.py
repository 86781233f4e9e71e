"""What every request passes through: the Host check, signing in, and the protective headers."""

import logging
from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.middleware.base import RequestResponseEndpoint

from archive.web import failures
from archive.web.access import Access
from archive.web.rendering import page

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
_OPEN_PATHS = ("/health", "/api/health")
_LARGEST_FORM_BYTES = 4096
_COOKIE_SECONDS = 30 * 86_400

_log = logging.getLogger(__name__)


async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
    try:
        response = await _refusal(request) or await call_next(request)
    except Exception:
        _log.exception("The request for %r failed.", request.scope["path"])
        message = "This is a bug in tfarchive. The server's log has the details."
        response = failures.answer(request, 500, "Something went wrong", message)
    response.headers.update(_HEADERS)
    return response


async def _refusal(request: Request) -> Response | None:
    access: Access = request.app.state.access
    path = request.scope["path"]
    if not access.accepts_host(request.headers.get("host", "")):
        return PlainTextResponse(
            "This server does not answer to that name. Use localhost, or start it with"
            " --allow-host NAME and a token.",
            400,
        )
    if path in _OPEN_PATHS or path.startswith("/static/"):
        return None
    if access.token is not None and request.method == "POST" and not failures.is_api(request):
        return await _sign_in(request, access)
    cookie = request.cookies.get(access.cookie_name, "")
    if access.admits(request.headers.get("authorization", ""), cookie):
        return None
    return _challenge(request, was_wrong=False)


def _challenge(request: Request, *, was_wrong: bool) -> Response:
    response = (
        failures.answer(request, 401, "", "Send the token as `Authorization: Bearer TOKEN`.")
        if failures.is_api(request)
        else page("sign_in.html", 401, was_wrong=was_wrong)
    )
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _sign_in(request: Request, access: Access) -> Response:
    """The form posts to the page that was asked for, so the token is never part of a URL."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM_BYTES:
            return _challenge(request, was_wrong=True)
    offered = parse_qs(body.decode(errors="replace")).get("token", [""])[0]
    if not access.is_token(offered.strip()):
        return _challenge(request, was_wrong=True)
    # Two leading slashes would name another site.
    path = "/" + request.scope["raw_path"].decode("latin-1").partition("?")[0].lstrip("/\\")
    query = request.scope["query_string"].decode("latin-1")
    response = RedirectResponse(f"{path}?{query}" if query else path, 303)
    response.set_cookie(
        access.cookie_name,
        access.cookie_value,
        max_age=_COOKIE_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.scope["scheme"] == "https",
    )
    return response
