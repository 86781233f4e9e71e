"""Real Chromium on a real server."""

import re

import pytest
from playwright.sync_api import expect

from archive import Archive
from archive.web.access import Access
from tests.support.cli import tfarchive
from tests.support.fixtures_web import running_site

pytestmark = pytest.mark.slow

expect.set_options(timeout=30_000)  # CI machines can be very busy.


@pytest.fixture(scope="module")
def site(samples_url):
    with running_site(samples_url) as address:
        yield address


def search(tab, site, words):
    tab.goto(site)
    tab.get_by_label("Search").fill(words)
    tab.keyboard.press("Enter")
    tab.wait_for_url(re.compile("q="))


def test_the_run_list_leads_to_the_faulty_source_line(tab, site):
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    search(tab, site, "train")
    tab.get_by_role("link", name="train_broken").click()
    expect(tab.locator(".card").first).to_contain_text(re.compile(r"Log:0.*step 8", re.DOTALL))

    tab.get_by_role("link", name="mul:0, step 8: NaN", exact=True).click()
    tab.get_by_role("group", name="Inputs and consumers").get_by_text("Log:0", exact=True).click()
    expect(tab.locator(".card h2")).to_have_text("Log:0 in step 8: -inf in 1 of 12")
    expect(tab.get_by_role("group", name="Inputs and consumers")).to_contain_text("Softmax_1:0")
    expect(tab.locator("mark")).to_contain_text("tf.math.log(probs)")

    tab.get_by_role("link", name="train.py:38").first.click()
    expect(tab.locator("#L38 mark")).to_contain_text("log_probs = tf.math.log(probs)")
    expect(tab.locator("#L38")).to_be_in_viewport()
    assert {url.startswith(site) for url in requested} == {True}


def test_the_heat_map_works_by_keyboard(tab, site):
    tab.goto(f"{site}/runs/train_broken")
    tab.get_by_role("button", name="Apply").focus()
    for key in ["Tab", "ArrowDown", "ArrowDown", *["ArrowRight"] * 10, "ArrowLeft", "Enter"]:
        tab.keyboard.press(key)
    expect(tab.locator(".card h2")).to_contain_text("Log:0 in step 8")


def test_two_runs_are_picked_and_compared(tab, site):
    search(tab, site, "rm_")
    tab.get_by_label("Baseline: rm_fast", exact=True).check()
    tab.get_by_label("Compare: rm_slow", exact=True).check()
    tab.get_by_role("button", name="Compare").first.click()
    expect(tab.locator(".card")).to_contain_text("wide/MatMul")
    slower = tab.get_by_role("row").filter(has_text="wide/MatMul").filter(has_text="slower")
    expect(slower).to_have_count(1)
    expect(slower.get_by_role("img", name="Distribution over steps")).to_be_visible()

    tab.get_by_label("Baseline", exact=True).fill("train_healthy")
    tab.get_by_label("Run", exact=True).fill("train_shifted")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("heading", level=1)).to_have_text("train_shifted against train_healthy")
    expect(tab.locator(".code .added").first).to_be_visible()


def test_a_change_in_history_leads_to_the_comparison_across_it(tab, nights_url):
    with running_site(nights_url) as site:
        tab.goto(site)
        tab.get_by_role("link", name="History").click()
        tab.get_by_role("link", name="conv/Conv2D").click()
        expect(tab.get_by_role("heading", level=1)).to_have_text("History of conv/Conv2D")
        expect(tab.get_by_role("row").filter(has_text="nightly/06")).to_contain_text("c3d4")
        expect(tab.locator("svg .dot:visible")).to_have_count(10)
        tab.locator("svg:visible").get_by_text("since nightly/06").click()
        expect(tab.get_by_role("heading", level=1)).to_have_text("nightly/06 against nightly/05")
        expect(tab.locator(".card")).to_contain_text("conv/Conv2D is 2.0 times slower")


def test_markup_from_dumps_is_inert_in_the_browser(tab, markup_url, markup, tmp_path):
    report = tmp_path / "report.html"
    assert tfarchive("report", 2, "--baseline", 1, "--output", report, db=markup_url).code == 0
    with running_site(markup_url) as site:
        with Archive(markup_url) as archive:
            tensor = "/runs/2/tensor?op={op_id}&step=1".format_map(archive.tensors(2)[0])
        paths = ["/", "/runs/2", tensor, "/compare?baseline=1&run=2"]
        for address in [*(site + path for path in paths), report.as_uri()]:
            tab.goto(address)
            assert markup in tab.locator("main").inner_text()
            assert tab.locator("x-made, [onclick]").count() == 0


def test_a_report_is_styled_and_whole_without_any_request(tab, samples_url, tmp_path):
    report = tmp_path / "artefacts" / "report.html"
    words = ["train_broken", "--baseline", "train_healthy", "--output", report]
    assert tfarchive("report", *words, db=samples_url).code == 0
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    tab.goto(report.as_uri())
    expect(tab.locator("mark").first).to_contain_text("tf.math.log(probs)")
    expect(tab.get_by_role("heading", name="Compared with train_healthy")).to_be_visible()
    expect(tab.locator("td.is-nan").first).to_have_css("color", "rgb(255, 255, 255)")
    assert tab.locator("[href], [src], form, script").count() == 0
    assert requested == [report.as_uri()]


def test_a_pasted_address_survives_signing_in(tab, samples_url):
    token = "correct-horse-battery"
    with running_site(samples_url, Access(token=token)) as site:
        tab.goto(f"{site}/runs/train_broken/source?line=38#L38")
        assert "log_probs" not in tab.content()
        tab.get_by_label("Token").fill(token)
        tab.keyboard.press("Enter")
        expect(tab.locator("#L38 mark")).to_be_in_viewport()


def test_pages_follow_the_dark_setting_and_fit_a_narrow_window(tab, site):
    tab.emulate_media(color_scheme="dark")
    tab.set_viewport_size({"width": 420, "height": 800})
    for path in ("/", "/runs/train_broken", "/compare?baseline=rm_fast&run=rm_slow"):
        tab.goto(site + path)
        expect(tab.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
        assert tab.locator("html").evaluate("root => root.scrollWidth") == 420


def test_tags_and_changes_are_in_sight_on_a_phone(tab, nights_url):
    tab.set_viewport_size({"width": 360, "height": 2400})
    with running_site(nights_url) as site:
        tab.goto(site)
        expect(tab.get_by_role("link", name="series=nightly").first).to_be_in_viewport(ratio=1)
        tab.goto(f"{site}/history")
        for name in ("nightly/06", "Compare across it"):
            expect(tab.get_by_role("link", name=name, exact=True).first).to_be_in_viewport(ratio=1)
        since = tab.locator("svg:visible").get_by_text("since nightly/06")
        expect(since).to_be_in_viewport(ratio=1)


def test_a_picked_baseline_outlasts_paging_and_searching(tab, nights_url, monkeypatch):
    monkeypatch.setattr("archive.web.pages._PAGE_SIZE", 3)
    with running_site(nights_url) as site:
        search(tab, site, "a1b2")
        tab.get_by_label("Baseline: nightly/05").check()
        tab.get_by_role("button", name="Next page").click()
        expect(tab.get_by_text("Runs 4 to 6 of 6")).to_be_visible()
        tab.get_by_label("Search").fill("c3d4")
        tab.keyboard.press("Enter")
        tab.get_by_label("Compare: nightly/08").check()
        tab.get_by_role("button", name="Compare the two").click()
        expect(tab.get_by_role("heading", level=1)).to_have_text("nightly/08 against nightly/05")
