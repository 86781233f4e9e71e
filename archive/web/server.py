"""Puts the pages, the API and their guards together, and serves them."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from archive.db.database import Database
from archive.errors import UsageError
from archive.web import api, failures, pages
from archive.web.access import Access
from archive.web.guard import guard, head_as_get
from archive.web.pool import ArchivePool
from archive.web.rendering import STATIC

# Long enough for requests to give up on a frozen database and be answered.
_GRACE_SECONDS = 7


def create_app(database: Database, access: Access, *, query_seconds: float = 15) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with ArchivePool(database, query_seconds) as app.state.pool:
            yield

    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(
        title="tfarchive",
        version=version("tfarchive"),
        description=api.DESCRIPTION,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.access = access
    app.include_router(api.router)
    app.include_router(pages.router)
    app.add_api_route("/health", api.health, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.middleware("http")(guard)
    app.add_middleware(head_as_get)
    failures.install_handlers(app)
    return app


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from error


def address(listener: socket.socket) -> str:
    """Where a browser on this machine finds the server."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def make_server(app: FastAPI) -> uvicorn.Server:
    """Makes a server without an access log, since the link that signs in holds the token."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
    )
