import re
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.cli import tfarchive
from tests.support.dumps import Dump
from tests.support.pages import Page
from tests.support.samples import sample


def crawl(client, start, *, per_kind=2):
    """Follows links, a few of each kind: the same path with the same parameter names."""
    waiting, seen, pages = list(start), {}, {}
    while waiting:
        address = waiting.pop(0).partition("#")[0]
        parts = urlsplit(address)
        alike = seen.setdefault(
            (re.sub(r"@\w+|\d+$", "", parts.path), *parse_qs(parts.query)), set()
        )
        if address and address not in alike and len(alike) < per_kind:
            alike.add(address)
            pages[address] = Page(client.get(address))
            waiting += pages[address].links if not address.startswith("/api/") else []
    return pages


def test_markup_stays_text_on_every_page_that_links_lead_to(open_web, markup_url, markup):
    start = ["/runs/2", "/runs/3", "/compare?baseline=1&run=2", "/history", "/faults"]
    pages = crawl(open_web(markup_url), start)
    pages = {address: page for address, page in pages.items() if not address.startswith("/api")}
    views = {urlsplit(address).path.rpartition("/")[2] for address in pages}
    assert views >= {"", "2", "tensor", "source", "profile", "compare", "history", "faults"}
    for address, page in pages.items():
        assert "x-made" not in page.tags, address
        assert "\u202e" not in page.text, address
        assert all(link.startswith(("/", "#")) for link in page.links), address
    assert f"bad1 = {markup}\\u202e" in Page(open_web(markup_url).get("/runs/2/source")).text


def test_a_run_is_found_by_any_name(open_web, markup_url, markup):
    response = open_web(markup_url).get("/run", params={"name": f"bad/../{markup}?#%"})
    assert response.url.path.startswith("/runs/@")
    assert "as run 2," in Page(response).text


def test_every_sample_has_a_page_and_its_first_tensor_has_one(web, samples):
    for run in samples.runs():
        page = Page(web.get(f"/runs/{run['run_id']}"))
        tensors = [link for link in page.links if "/tensor?" in link]
        assert bool(tensors) == bool(samples.show(run["run_id"])["tensors"]), run["run"]
        if tensors:
            assert "Stack when the op" in Page(web.get(tensors[0])).text


@pytest.mark.parametrize("run", ["mode_no_tensor", "killed_ring", "filtered"])
def test_a_run_that_could_hide_a_fault_is_never_called_clean(web, run):
    text = Page(web.get(f"/runs/{run}")).text
    assert "? unknown" in text
    assert "may hide a fault" in text
    assert "✓" not in text


@pytest.mark.parametrize("run", ["mode_no_tensor", "filtered"])
def test_a_map_without_inf_or_nan_says_that_the_run_could_hide_some(web, run):
    assert "this run could hide one" in Page(web.get(f"/runs/{run}?show=nonfinite")).text


def test_a_finite_repeat_does_not_make_its_step_look_finite(open_web, archive, db_url, tmp_path):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("f")
    dump.op(graph, "x", "Log")
    dump.trace(graph, "x")
    dump.trace(graph, "x", nan=1)
    dump.call(graph)
    archive.ingest(dump.write())
    finite = archive.tensors("run", op="x")[0]
    address = "/runs/run/tensor?op={op_id}&step=0&seq={seq}".format_map(finite)
    this_repeat, steps = Page(open_web(db_url).get(address)).text.split("Step by step")
    assert "in step 0: finite" in this_repeat
    assert "NaN in 1 of 4" in steps


def test_a_late_evaluation_does_not_mark_training_as_bad_from_its_start(
    open_web, archive, db_url, tmp_path
):
    dump = Dump(tmp_path / "run")
    for name, nans in (("train", [0] * 38 + [1, 1]), ("evaluate", [1])):
        graph = dump.graph(name)
        dump.op(graph, "x", "Log")
        for nan in nans:
            dump.trace(graph, "x", nan=nan)
            dump.call(graph, nan=nan)
    archive.ingest(dump.write())
    text = Page(open_web(db_url).get("/runs/run")).text
    assert "train: inf or NaN in steps 38 to 39" in text
    assert "evaluate: inf or NaN in step 0" in text
    assert "inf or NaN in steps 0 to 39" not in text


def test_eager_ops_of_one_type_are_told_apart_by_their_lines(web):
    heat_map = Page(web.get("/runs/eager_fault?q=Mul")).text.split("Ops by step")[1]
    assert "Mul:0 eager_fault.py:17" in heat_map
    assert "Mul:0 eager_fault.py:18" in heat_map


def test_a_stack_whose_frames_were_lost_says_so(web, samples):
    result = samples.tensors("killed", op="__inference*")[0]
    page = Page(web.get("/runs/killed/tensor?op={op_id}&step={step}".format_map(result)))
    assert "holds no frame" in page.text


def test_the_list_tells_a_fault_from_a_harmless_mask(web):
    text = Page(web.get("/?q=train_")).text
    assert "train_broken ▲ inf or NaN: fault" in text
    assert "train_healthy △ inf or NaN: harmless" in text


@pytest.mark.parametrize(
    ("query", "nights"),
    [
        ("tag=commit%3Dc3d4&tag=&since=&health=", [9, 8, 7, 6]),
        ("q=A1B2+/05", [5]),
        ("since=2023-11-16&until=2023-11-17", [3, 2]),
        ("health=finite", []),
    ],
)
def test_the_list_is_filtered(open_web, nights_url, query, nights):
    words = Page(open_web(nights_url).get(f"/?{query}")).text.split()
    assert [word for word in words if "/" in word] == [f"nightly/{night:02}" for night in nights]


def test_an_empty_archive_says_what_to_do(open_web, db_url):
    client = open_web(db_url)
    for path in ("/", "/history", "/faults", "/ingests"):
        assert "tfarchive ingest" in Page(client.get(path)).text, path


def test_a_pruned_run_keeps_its_verdict_and_says_what_is_gone(open_web, archive, db_url):
    archive.ingest(sample("train_broken"), sample("rm_slow"))
    assert tfarchive("prune", "--older-than", "0s", db=db_url).code == 0
    pages = crawl(open_web(db_url), ["/runs/train_broken", "/runs/rm_slow"], per_kind=1)
    text = pages["/runs/train_broken"].text
    assert "train.py:38" in text
    assert "its tensors are gone" in text
    assert "its timings of ops are gone" in pages["/runs/rm_slow"].text


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/9999", 404, "no run with the id 9999"),
        ("/runs/train_broken?step=-1", 400, "step"),
        ("/runs/train_broken?step=2147483647&offset=2147483647", 200, "past the end"),
        ("/runs/train_broken?q=nothing&step=", 200, "Show all ops"),
        ("/runs/train_broken/tensor?op=9999", 400, "no such op output"),
        ("/runs/train_broken/tensor?output=1&step=0", 404, "may belong to another tensor"),
        ("/runs/@000000000000", 404, "never was in this archive"),
        ("/runs/train_broken/source?file=other.py", 200, "does not hold the text"),
        ("/runs/train_broken/profile", 200, "no op timings"),
        ("/runs/rm_slow/profile?step=99", 200, "No such step was profiled"),
        ("/compare?run=rm_slow", 200, "Choose a baseline"),
        ("/compare?baseline=rm_slow&run=train_broken", 200, "cannot be compared"),
        ("/history?run=rm_slow&op=wide/matmul", 400, "wide/MatMul"),
    ],
)
def test_a_dead_end_explains_itself(web, path, status, words):
    response = web.get(path)
    assert response.status_code == status
    assert words in response.text
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_a_report_that_fails_leaves_the_old_file(samples_url, tmp_path):
    report = tmp_path / "report.html"
    report.write_text("old")
    assert tfarchive("report", "missing", "--output", report, db=samples_url).code == 2
    assert report.read_text() == "old"
    result = tfarchive("report", "rm_slow", "--output", tmp_path, db=samples_url)
    assert (result.code, "Cannot write" in result.stderr) == (2, True)


def test_the_tensors_of_large_runs_are_compared_on_request(web, monkeypatch):
    monkeypatch.setattr("archive.web.overview._QUICKLY_COMPARED_TENSORS", 100)
    page = Page(web.get("/compare?baseline=train_healthy&run=train_broken"))
    assert "Not compared yet" in page.text
    (in_full,) = [link for link in page.links if "full=" in link]
    assert "The first to differ" in Page(web.get(in_full)).text
