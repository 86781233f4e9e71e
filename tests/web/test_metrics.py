"""Curves, a sweep's table and a metric's history, as pages and as JSON."""

from math import nan

import pytest

from archive import Archive
from archive.web.curves import draw
from tests.support.cli import tfarchive
from tests.support.event_logs import START, write_training
from tests.support.fixtures_web import running_site, web_client
from tests.support.pages import Page

LAST_LOSSES = {"a": 0.5, "b": 0.2, "c": nan, "d": 1e20, "e": 0.4}


@pytest.fixture(scope="module")
def sweep_url(make_database, tmp_path_factory, markup):
    url, folder = make_database(), tmp_path_factory.mktemp("sweep")
    for day, (name, loss) in enumerate(LAST_LOSSES.items()):
        write_training(
            folder / name,
            START + 86_400 * day,
            val_losses=[2, 1, loss],
            params={"rate": day / 10, "fixed": 1, markup: f"{name}{markup}"},
            metrics={"val_accuracy": [0.1, 0.2, 0.9 - day / 10], f"acc {markup}": [0, -1, day]},
        )
    with Archive(url) as archive:
        archive.ingest(*sorted(folder.iterdir()), tags={"series": "sweep"})
    return url


@pytest.fixture(scope="module")
def client(sweep_url):
    with web_client(sweep_url) as client:
        yield client


def test_a_sweep_is_ranked_and_has_the_parameters_that_vary(client):
    rows = client.get("/api/sweep").json()
    assert [row["run"] for row in rows] == ["b", "e", "a", "d", "c"]
    assert (rows[0]["rate"], "fixed" in rows[0]) == ("0.1", False)
    by_accuracy = client.get("/api/sweep?sort=val_accuracy&run=e&run=a").json()
    assert [row["run"] for row in by_accuracy] == ["a", "e"]
    assert client.get("/api/sweep?metric=nothing").status_code == 400


def test_curves_come_as_json(client):
    [curve] = client.get("/api/curves?run=c&metric=val_loss").json()
    assert (curve["steps"], curve["values"]) == ([0, 1, 2], [2, 1, "NaN"])


@pytest.mark.parametrize(
    ("route", "command"),
    [
        ("compare?baseline=a&run=d&part=metrics", "compare a d --metrics"),
        ("history?metric=val_loss", "history --metric val_loss"),
        ("metrics?run=c&metric=val_loss", "metrics c val_loss"),
        ("params?run=c", "params c"),
    ],
)
def test_a_route_gives_what_its_command_gives(client, sweep_url, route, command):
    expected = tfarchive(*command.split(), "--format", "json", db=sweep_url).json
    assert expected
    assert client.get(f"/api/{route}").json() == expected


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("/runs/c", "Fault: validation/epoch_loss is NaN"),
        ("/metrics", "best first by validation/epoch_loss"),
        ("/metrics?run=a&run=b&metric=*acc*", "Against the best"),
        ("/metrics?q=nothing", "No such run has logged metrics"),
        ("/compare?baseline=a&run=d", "part at epoch 2"),
        ("/history", "rate 0.1 > 0.2"),
        ("/faults", "validation/epoch_loss held inf or NaN"),
    ],
)
def test_a_page_shows_metrics_as_text_and_its_links_lead_somewhere(client, address, words):
    page = Page(client.get(address))
    assert words in page.text
    assert "x-made" not in page.tags
    for link in [link for link in page.links if link.startswith("/metrics?")][:2]:
        Page(client.get(link))


def test_a_curve_that_blew_up_does_not_flatten_the_others():
    curves = [{"steps": [0, 1, 2], "values": v} for v in ([2, 1, 0.5], [1e20] * 3, [2, nan, 1])]
    drawing = draw(curves, 560)
    assert drawing.y.high == 2
    assert [trace.is_off_the_scale for trace in drawing.traces] == [False, True, False]
    assert (drawing.traces[2].gap, drawing.traces[2].path.count("M")) == (drawing.x(1), 2)


def test_a_sweep_is_sorted_by_a_click(tab, sweep_url):
    with running_site(sweep_url) as site:
        tab.goto(f"{site}/metrics")
        assert tab.locator("svg.chart").first.locator("g.curve").count() == len(LAST_LOSSES)
        tab.get_by_role("link", name="validation/epoch_accuracy").click()
        tab.wait_for_url("**sort=**")
        assert tab.locator("tbody th a").all_inner_texts() == list(LAST_LOSSES)
