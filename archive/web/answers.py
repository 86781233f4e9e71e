"""How the API answers: rows a page at a time, or one object."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse

from archive import Rows
from archive.errors import UsageError
from archive.text.values import to_jsonable
from archive.web.parameters import Limit, Offset, page_of
from archive.web.rendering import analysis_notice


@dataclass(frozen=True)
class Paging:
    """The page of rows that a request asks for."""

    request: Request
    limit: Limit = 1000
    offset: Offset = 0

    @property
    def window(self) -> dict[str, Any]:
        """The arguments that make `Archive` give just this page."""
        return {"limit": self.limit, "offset": self.offset}

    def send(self, page: Rows) -> Response:
        headers = {}
        if page or not self.offset:
            headers["X-Total-Count"] = str(self.offset + len(page) + page.hidden)
        if page.hidden:
            following = self.request.url.include_query_params(offset=self.offset + len(page))
            headers["Link"] = f'<{following}>; rel="next"'
        return JSONResponse(page.to_jsonable(), headers=headers | _notices(*page.notices))

    def cut_and_send(self, whole: Rows) -> Response:
        return self.send(page_of(whole, self.limit, self.offset))


Paged = Annotated[Paging, Depends()]


def refuse_unknown_parameters(request: Request) -> None:
    """Refuses a mistyped filter, which would otherwise give unfiltered rows."""
    route = request.app.openapi()["paths"][request.scope["route"].path]["get"]
    known = [each["name"] for each in route.get("parameters", ())]
    if known and (unknown := [name for name in request.query_params if name not in known]):
        raise UsageError(f"There is no parameter `{unknown[0]}` here, only {', '.join(known)}.")


def _notices(*own: str) -> dict[str, str]:
    notices = list(filter(None, [*own, analysis_notice.get()]))
    return {"X-Notices": json.dumps(notices)} if notices else {}


def _plain(value: object) -> Any:
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Rows | list | tuple):
        return [_plain(item) for item in value]
    return to_jsonable(value)


def send_object(value: object) -> Response:
    return JSONResponse(_plain(value), headers=_notices())
