"""A link opens what it promises."""

import re

import pytest

from tests.support.cli import tfarchive
from tests.support.dumps import Dump
from tests.support.pages import Page
from tests.support.samples import sample


def marked(response):
    return [re.sub("<.*?>", "", line) for line in re.findall("<mark>(.*?)</mark>", response.text)]


@pytest.mark.parametrize("faulty", ["a", "b"])
def test_source_is_that_of_the_process_that_built_the_op(
    open_web, archive, db_url, tmp_path, faulty
):
    for host in "ab":
        dump = Dump(tmp_path / "run", host=host, run_id="shared")
        graph = dump.graph("f")
        dump.op(graph, "Log", "Log", code=f"version_{host} = log(x)")
        dump.trace(graph, "Log", nan=host == faulty)
        dump.call(graph, nan=host == faulty)
        dump.write()
    archive.ingest(tmp_path / "run")
    client, line = open_web(db_url), [f"version_{faulty} = log(x)"]
    links = Page(client.get("/runs/run")).labelled
    tensor = client.get(links["Log:0, step 0: NaN"])
    assert marked(tensor) == line
    for link in (
        links["train.py:1"],
        *(each for each in Page(tensor).links if "#L" in each),
    ):
        source = client.get(link)
        assert marked(source) == line
        assert marked(client.get(Page(source).labelled["1"])) == line
    unsure = client.get("/runs/run/source?line=1")
    assert "2 versions of this file" in Page(unsure).text
    assert marked(unsure) == []


def test_a_cell_and_the_steps_around_it_open_the_worst_repeat(web):
    name = "gradient_tape/while/Placeholder_3:0"
    links = Page(web.get("/runs/loop_gradient")).labelled
    page = Page(web.get(links[f"{name}, step 1: NaN; 3 of 3 repeats are not finite"]))
    assert f"{name} in step 1: NaN" in page.text
    assert "+inf" not in page.text.split("Step by step")[1].split("Stack")[0]
    assert f"{name} in step 2: NaN" in Page(web.get(page.labelled["Later step →"])).text


def test_the_timeline_has_the_chosen_steps_one_after_another(web, samples):
    link = Page(web.get("/runs/rm_slow/profile?step=5..7")).labelled[
        "Timeline of steps 5 to 7, for Perfetto"
    ]
    slices = [event for event in web.get(link).json()["traceEvents"] if event["ph"] == "X"]
    steps = [each["args"]["step"] for each in sorted(slices, key=lambda each: each["ts"])]
    singly = [
        step
        for step in (5, 6, 7)
        for event in samples.perfetto_trace("rm_slow", step)["traceEvents"]
        if event["ph"] == "X"
    ]
    assert steps == singly
    assert len({each["pid"] for each in slices}) == 1


def test_only_what_pruning_drops_is_said_to_be_pruned(open_web, archive, db_url, tmp_path):
    archive.ingest(sample("train_broken"), sample("rm_slow"))
    dump = Dump(tmp_path / "stackless")
    dump.add("execution", execution={"op_type": b"Exp"})
    archive.ingest(dump.write())
    assert tfarchive("prune", "--older-than", "0s", db=db_url).code == 0
    client = open_web(db_url)
    assert "tf.math.log(probs)" in Page(client.get("/runs/train_broken/source")).text
    assert "does not hold the text" in client.get("/runs/train_broken/source?file=x.py").text
    assert "holds no source of yours" in client.get("/runs/rm_slow/source").text
    assert list(archive.stack("stackless", "Exp").notices) == [
        "The dump holds no stack for this op."
    ]
    assert "has no graph" in tfarchive("export", "stackless", "--to", "dot", db=db_url).stderr
