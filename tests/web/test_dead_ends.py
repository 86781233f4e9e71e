"""Whatever a page shows can be searched for, followed and corrected."""

import random
from urllib.parse import parse_qs, urlsplit

import pytest

from archive.web.phrases import labels
from tests.support.cli import tfarchive
from tests.support.dumps import Dump
from tests.support.pages import Page


@pytest.mark.parametrize("name", ["Log:0", "train_step/Log", "train_step/Log:0"])
def test_an_op_is_found_by_every_name_that_is_shown(web, samples, samples_url, name):
    run = "train_broken"
    assert "Log:0, step 8: -inf" in Page(web.get(f"/runs/{run}", params={"q": f" {name}"})).labelled
    rows = web.get("/api/tensors", params={"run": run, "op": name}).json()
    assert {row["op_name"] for row in rows} == {"Log"}
    assert "train.py:38" in tfarchive("stack", run, name, db=samples_url).stdout
    assert samples.dot_graph(run, op=name) == samples.dot_graph(run, op="Log")
    assert {trend.op_name for trend in samples.history(name, run=run).trends} == {"Log"}


def test_an_ops_own_name_comes_before_a_graphs(archive, tmp_path):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("dense")
    for name in ("MatMul", "dense/MatMul"):
        dump.op(graph, name, "MatMul", code=name)
        dump.trace(graph, name)
    dump.execute("Mul")
    archive.ingest(dump.write())
    for name in ("dense/MatMul", "dense/*", "dense/dense/MatMul:0"):
        assert archive.tensors("run", op=name).column("op_name") == ["dense/MatMul"]
        assert archive.stack("run", name).column("code") == ["dense/MatMul"]
    assert archive.executions("run", op="(eager)/Mul:0").column("op_type") == ["Mul"]


@pytest.mark.parametrize(
    ("query", "label"),
    [("q=Softmax_1/none", None), ("q=a&show=all", "Next page"), ("q=onehot", "Show all ops")],
)
def test_links_of_the_map_keep_the_baseline_and_the_search(web, samples, query, label):
    page = Page(web.get(f"/runs/train_broken?baseline=train_healthy&{query}"))
    kept = parse_qs(urlsplit(page.labelled[label or "Show all ops"]).query)
    assert samples.resolve(kept["baseline"][0]).name == "train_healthy"
    assert kept["q"] == parse_qs(query)["q"]


def test_neighbours_are_found_through_identity_ops(archive, tmp_path):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("f")
    for name, op_type, inputs in [
        ("a", "Log", []),
        ("b", "Exp", []),
        ("both", "IdentityN", ["a:0", "b:0"]),
        ("copy", "Identity", ["both:1"]),
        ("of_a", "Neg", ["both:0"]),
        ("of_b", "Neg", ["copy:0"]),
        ("Identity", "Identity", ["of_b:0"]),
    ]:
        dump.op(graph, name, op_type, inputs)
        if not op_type.startswith("Identity"):
            dump.trace(graph, name)
    dump.call(graph)
    archive.ingest(dump.write())

    def around(op):
        found = archive.neighbourhood(
            "run", op_id=archive.tensors("run", op=op)[0]["op_id"], step=0
        )
        return [(each.tensor["op_name"], each.through) for each in found.inputs + found.consumers]

    assert around("a") == [("of_a", "both")]
    assert around("b") == [("of_b", "both")]
    assert around("of_b") == [("b", "copy"), ("__inference_f_1", "Identity")]


def test_the_faults_page_links_every_run(web, samples):
    links = Page(web.get("/faults")).labelled
    faults = samples.recurring_faults()
    assert faults[0]["runs"] > 4
    assert {name for fault in faults for name in fault["run_names"]} <= set(links)


def test_history_pages_back_to_the_first_run(open_web, nights_url, monkeypatch):
    monkeypatch.setattr("archive.web.pages._HISTORY_RUNS", 4)
    client, address, seen = open_web(nights_url), "/history", []
    while address:
        page = Page(client.get(address))
        seen.append([night for night in range(10) if f"nightly/{night:02}:" in page.text])
        assert "--last" not in page.text
        address = page.labelled.get("← Earlier runs")
    assert seen == [[6, 7, 8, 9], [2, 3, 4, 5], [0, 1]]


@pytest.mark.parametrize(
    ("path", "typed", "words"),
    [
        ("/", {"q": "train", "since": "yesterday"}, "is not a date"),
        ("/", {"tag": "series", "until": "7d"}, "KEY=VALUE"),
        ("/compare", {"baseline": "rm_fsat", "run": "rm_slow"}, "did you mean"),
        ("/history", {"op": "wide/matmul", "series": ""}, "measured an op named"),
        ("/history", {"last_run": "<nothing>"}, "There is no run"),
        ("/runs/train_broken", {"q": "Log", "step": "eight"}, "valid integer"),
        ("/runs/rm_slow/profile", {"step": "9..5", "depth": "2"}, "is not a step"),
        ("/runs/rm_slow/profile", {"depth": "0"}, "depth"),
    ],
)
def test_a_typo_keeps_the_form_with_what_was_typed(web, path, typed, words):
    response = web.get(path, params=typed)
    page = Page(response, 404 if {"baseline", "last_run"} & set(typed) else 400)
    assert typed.items() <= page.fields.items()
    assert words in page.text


@pytest.mark.parametrize(
    ("health", "run"), [("fault", "train_broken"), ("harmless", "train_healthy")]
)
def test_the_health_filter_tells_faults_from_harmless_values(
    web, samples, samples_url, health, run
):
    verdicts = samples.fault_verdicts(samples.runs().column("run_id"))
    listed = web.get("/api/runs", params={"health": health}).json()
    assert {row["run_id"] for row in listed} == {k for k, v in verdicts.items() if v == health}
    for text in (
        Page(web.get("/", params={"health": health, "q": "train_"})).text,
        tfarchive("runs", "train_", "--health", health, db=samples_url).stdout,
    ):
        assert [name for name in ("train_broken", "train_healthy") if name in text] == [run]


def test_labels_keep_the_part_in_which_names_differ():
    names = [f"nightly/2025-06-{day}/resnet50_imagenet/train" for day in (10, 11, 20)]
    assert [*labels(names, 12).values()] == ["…2025-06-10…", "…2025-06-11…", "…2025-06-20…"]


def test_different_names_never_share_a_label():
    chance = random.Random(1)
    for _ in range(200):
        names = {"/".join(chance.choices(["a", "b", "long" * 3], k=4)) for _ in range(6)}
        assert len(set(labels(names, 10).values())) == len(names)
