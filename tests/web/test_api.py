import json

import pytest

from tests.support.cli import tfarchive


@pytest.mark.parametrize(
    ("route", "command"),
    [
        ("runs", "runs"),
        ("runs?health=nonfinite&prefix=train", "runs train --health nonfinite"),
        ("tensors?run=dtypes_full_tensor", "tensors dtypes_full_tensor"),
        ("tensors?run=train_broken&op=Log&step=7..9", "tensors train_broken --op Log --step 7..9"),
        ("executions?run=train_broken", "executions train_broken"),
        ("profile?run=rm_slow&by=scope", "profile rm_slow --by scope"),
        ("why?run=train_broken", "why train_broken"),
        ("history?run=rm_slow", "history --run rm_slow"),
    ],
)
def test_a_route_gives_what_its_command_gives(web, samples_url, route, command):
    expected = tfarchive(*command.split(), "--format", "json", db=samples_url).json
    assert expected
    assert web.get(f"/api/{route}").json() == expected


@pytest.mark.parametrize("route", ["runs?", "runs?q=r&", "tensors?run=train_broken&op=Log&"])
def test_following_the_links_gives_every_row_once(web, route):
    whole = web.get(f"/api/{route}").json()
    rows, following = [], {"url": f"/api/{route}limit=15"}
    while following:
        page = web.get(following["url"])
        assert page.headers["X-Total-Count"] == str(len(whole))
        rows += page.json()
        following = page.links.get("next")
    assert len(whole) > 15
    assert rows == whole


def test_an_empty_answer_says_why(web):
    response = web.get("/api/tensors?run=mode_no_tensor&nonfinite=true")
    assert response.json() == []
    assert "was not recorded" in json.loads(response.headers["X-Notices"])[0]


def test_every_route_of_the_openapi_document_answers(web):
    paths = web.get("/api/openapi.json").json()["paths"]
    assert "/api/runs" in paths
    usual = {"run": "train_broken", "baseline": "train_healthy"}
    special = {
        "/api/perfetto": {"run": "rm_slow"},
        "/api/stack": {"op": "Log"},
        "/api/neighbourhood": {"output_id": 1, "step": 0},
    }
    for path, methods in paths.items():
        response = web.get(path, params=usual | special.get(path, {}))
        assert response.status_code == 200, (path, response.text)
        assert isinstance(response.json(), list | dict)
        assert methods["get"]["description"]


@pytest.mark.parametrize(
    ("route", "status", "words"),
    [
        ("show?run=train_borken", 404, "did you mean 'train_broken'"),
        ("show", 400, "`run`"),
        ("runs?limit=0", 400, "`limit`"),
        ("runs?offset=99999999999999999999", 400, "`offset`"),
        ("runs?since=yesterday", 400, "not a date"),
        ("runs?tag=series", 400, "KEY=VALUE"),
        ("runs?prefix=%00", 400, "NUL"),
        ("sql?query=SELECT+1", 404, "nothing at this address"),
    ],
)
def test_a_bad_request_gets_its_reason(web, route, status, words):
    response = web.get(f"/api/{route}")
    assert response.status_code == status
    assert words in response.json()["error"]
