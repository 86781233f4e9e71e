import json

import pytest

from archive.cli.app import build_program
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
        ("history?run=rm_slow&metric=time&last=2", "history --run rm_slow --metric time --last 2"),
        ("show?run=train_broken", "show train_broken"),
        ("faults?type=Log&min_runs=2", "faults --type Log --min-runs 2"),
        ("compare?baseline=rm_fast&run=rm_slow", "compare rm_fast rm_slow"),
        *(
            (
                f"compare?baseline=rm_fast&run=rm_slow&part={part}&min_change=500%25",
                f"compare rm_fast rm_slow --{part} --min-change 500%",
            )
            for part in ("time", "figures", "matches")
        ),
    ],
)
def test_a_route_gives_what_its_command_gives(web, samples_url, route, command):
    expected = tfarchive(*command.split(), "--format", "json", db=samples_url).json
    assert expected
    assert web.get(f"/api/{route}").json() == expected


def test_the_status_is_the_commands_but_for_its_age(web, samples_url):
    [expected] = tfarchive("status", "--max-age", "0s", "--format", "json", db=samples_url).json
    [given] = web.get("/api/status?max_age=0s").json()
    assert given["verdict"] == "failing"
    assert given | {"age_seconds": 0} == expected | {"age_seconds": 0}


def test_a_route_takes_every_option_that_chooses_its_commands_rows(web):
    of_the_terminal = {"db", "require_db", "format", "all", "value", "save", "findings"}
    parts = {"metrics", "tensors", "time", "ops", "source", "context", "matches", "figures"}
    parts.add("layers")
    paths = web.get("/api/openapi.json").json()["paths"]
    missing = {
        (name, option)
        for name, command in build_program().commands.items()
        if (route := paths.get(f"/api/{name}"))
        for option in (each.opts[0].strip("-").replace("-", "_").lower() for each in command.params)
        if option not in of_the_terminal | parts | {p["name"] for p in route["get"]["parameters"]}
    }
    assert missing == set()


@pytest.mark.parametrize(
    "route",
    [
        *("runs?", "runs?q=r&", "tensors?run=train_broken&op=Log&"),
        "compare?baseline=train_healthy&run=train_shifted&part=ops&",
    ],
)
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
        names = [each["name"] for each in methods["get"].get("parameters", ())]
        given = {name: value for name, value in usual.items() if name in names}
        response = web.get(path, params=given | special.get(path, {}))
        assert response.status_code == 200, (path, response.text)
        assert isinstance(response.json(), list | dict)
        assert methods["get"]["description"]


@pytest.mark.parametrize(
    ("route", "status", "words"),
    [
        ("show?run=train_borken", 404, "did you mean 'train_broken'"),
        ("show", 400, "`run`"),
        ("runs?helth=finite", 400, "no parameter `helth`"),
        ("compare?baseline=rm_fast&run=rm_slow&min_change=20", 400, "not a share"),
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
