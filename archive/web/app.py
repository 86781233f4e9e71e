"""Puts the pages, the API and their guards together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from archive.db.database import Database
from archive.web import api, failures, pages
from archive.web.access import Access
from archive.web.guard import guard, head_as_get
from archive.web.pool import ArchivePool
from archive.web.rendering import STATIC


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
