"""The pages. A route reads its parameters, asks the library, and fills a template."""

from fastapi import APIRouter

from archive.web.pages import across_runs, one_run, overviews

router = APIRouter(include_in_schema=False)
for _topic in (overviews, one_run, across_runs):
    router.include_router(_topic.router)
