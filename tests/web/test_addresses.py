"""A link goes on opening what it opened, or says that it cannot."""

import re
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.dumps import Dump, record_offsets
from tests.support.pages import Page
from tests.support.samples import sample
from tests.web.conftest import ingest_nights

pytestmark = pytest.mark.slow


def opened(client, address):
    """What tells a tensor from all others here: its name, its zeros and its record."""
    text = Page(client.get(address)).text
    return re.search(
        r"(\S+:0) (?:in step \d+|without a step): (.*?) of 99.*?(\w+ record \d+)", text
    ).groups()


def tensor_links(client, run):
    links = Page(client.get(f"/runs/{run}?show=all")).links
    return {link: opened(client, link) for link in set(links) if "/tensor?" in link}


def run_command(*words, db):
    result = tfarchive(*words, db=db)
    assert result.code == 0, result.stderr


def test_tensor_links_outlast_growth_pruning_renaming_and_a_move(
    open_web, archive, db_url, make_database, tmp_path
):
    dump, client = Dump(tmp_path / "run"), open_web(db_url)
    graph = dump.graph("f")
    for name in "ab":
        dump.op(graph, name, "Log", code="f()")  # The call's line too: the source cannot grow.
        dump.trace(graph, name, size=99, zero=ord(name) - 96)
    archive.ingest(dump.write())
    early = tensor_links(client, "run")
    # Eager outputs are numbered after these two now, and before them when all is read at once.
    dump.call(graph, size=99, zero=3)
    dump.trace(graph, "a", size=99, nan=1)
    dump.call(graph, size=99, nan=2)
    archive.ingest(dump.write())
    links = early | tensor_links(client, "run")
    assert len(set(links.values())) == 5
    first_id = archive.tensors("run", op="a")[0]["output_id"]

    run_command("prune", "run", db=db_url)
    for link, (name, *_) in links.items():
        assert re.search(f"{name} [^:]*: pruned", Page(client.get(link)).text)
    archive.ingest(dump.folder, restore=True)
    assert archive.tensors("run", op="a")[0]["output_id"] != first_id
    run_command("rename", "run", "renamed", db=db_url)
    assert {link: opened(client, link) for link in links} == links

    archive.export_parquet("renamed", output=str(tmp_path / "exports"))
    other = Dump(tmp_path / "other")
    other.execute("Exp")
    with Archive(elsewhere := make_database()) as second:
        second.ingest(other.write())
        there = open_web(elsewhere)
        assert {there.get(link).status_code for link in links} == {404}
        second.ingest(tmp_path / "exports")
    assert {link: opened(there, link) for link in links} == links


def test_links_into_an_eager_run_outlast_the_discovery_of_its_steps(
    open_web, archive, db_url, tmp_path
):
    dump, client = Dump(tmp_path / "run"), open_web(db_url)

    def train(steps):
        for step in steps:
            dump.execute("Mul", size=99, zero=step + 1)
            dump.execute("AssignSubVariableOp", [1000], size=99, zero=step + 1)
        archive.ingest(dump.write())

    train([0])
    assert archive.tensors("run").column("step") == [None, None]
    links = tensor_links(client, "run")
    train([1, 2, 3])
    assert None not in archive.tensors("run").column("step")
    assert links
    assert {link: opened(client, link) for link in links} == links


def test_links_outlast_the_renumbering_of_records_after_damage(open_web, archive, db_url, tmp_path):
    dump, client = Dump(tmp_path / "run"), open_web(db_url)
    graph = dump.graph("f")
    dump.op(graph, "a", "Log")
    for step in range(8):
        dump.trace(graph, "a", size=99, zero=step + 1, nan=step == 6)
        dump.call(graph, size=99, zero=step + 1)
    dump.write()
    path = dump.path("graph_execution_traces")
    data = bytearray(path.read_bytes())
    start, end = record_offsets(data)[1:5:3]
    data[start:end] = bytes(end - start)
    path.write_bytes(data)
    archive.ingest(dump.folder)
    before = tensor_links(client, "run")
    run_command("delete", "run", "--yes", db=db_url)
    archive.ingest(dump.write(), restore=True)
    after = {link: opened(client, link) for link in before}
    assert after != before
    assert [each[:2] for each in after.values()] == [each[:2] for each in before.values()]


@pytest.mark.parametrize("change", [r"at=\d+/at=1", r"of=\w+/of=00000000", r"seq=.*/seq=999999"])
def test_an_address_that_finds_no_tensor_says_so(web, change):
    link = Page(web.get("/runs/train_broken")).labelled["Log:0, step 8: -inf"]
    response = web.get(re.sub(*change.split("/"), link))
    assert response.status_code in (400, 404)
    assert re.search("does not hold this tensor|no such op output", response.text)


def test_a_comparison_across_a_change_outlasts_a_swap_of_names(open_web, archive, db_url, tmp_path):
    ingest_nights(archive, tmp_path)
    client = open_web(db_url)
    links = Page(client.get("/history")).labelled
    run_command("rename", "nightly/06", "culprit", db=db_url)
    run_command("rename", "nightly/00", "nightly/06", db=db_url)
    assert "culprit against nightly/05" in Page(client.get(links["Compare across it"])).text
    assert Page(client.get(links["nightly/06"])).text.startswith("culprit")


@pytest.mark.parametrize(
    "path",
    [
        *("/", "/faults", "/history", "/ingests", "/runs/rm_slow/profile"),
        *("/runs/train_broken?baseline=train_healthy", "/runs/train_broken/source"),
        *(
            "/compare?baseline=train_healthy&run=train_broken",
            "/compare?baseline=rm_fast&run=rm_slow",
        ),
    ],
)
def test_no_link_holds_the_name_or_number_of_a_run_or_an_output(web, path):
    runs = []
    for parts in map(urlsplit, Page(web.get(path)).links):
        query = parse_qs(parts.query)
        assert not {"output", "name"} & set(query), parts
        runs += [*query.get("run", ()), *query.get("baseline", ())]
        runs += re.findall("^/runs/([^/]+)", parts.path)
    assert all(re.fullmatch("@[0-9a-f]{12}", run) for run in runs), runs
    assert runs or path == "/ingests"


def test_a_typed_comparison_gets_a_lasting_address(web, samples):
    response = web.get("/compare?baseline=rm_fast&run=rm_slow&typed=1")
    names = {side: samples.resolve(key).name for side, key in response.url.params.items()}
    assert names == {"baseline": "rm_fast", "run": "rm_slow"}
    assert "rm_" not in str(response.url)


def test_links_to_results_outlast_the_late_arrival_of_the_program(
    open_web, archive, db_url, tmp_path
):
    """Until then, a call's device has no name, and its first stack passes for another op's."""
    folder = shutil.copytree(sample("train_broken"), tmp_path / "run")
    late = {
        path: path.read_bytes()
        for path in folder.iterdir()
        if path.suffix in (".source_files", ".stack_frames", ".graphs")
    }
    for path in late:
        path.write_bytes(b"")
    archive.ingest(folder)
    client = open_web(db_url)
    shown = Page(client.get("/runs/run?show=all&q=__inference")).labelled
    for path, content in late.items():
        path.write_bytes(content)
    archive.ingest(folder)
    for step, state in ((0, "finite"), (1, "finite"), (8, "NaN")):
        link = shown[f"__inference_train_step_194:0, step {step}: {state}"]
        assert (
            f"__inference_train_step_194:0 in step {step}: {state}" in Page(client.get(link)).text
        )
