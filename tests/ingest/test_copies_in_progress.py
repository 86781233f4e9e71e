"""However a copy arrives, the archive ends as that of one clean ingest."""

import os
import random
import shutil

import pytest

from archive import Archive
from archive.files.temporary_names import is_temporary
from archive.formats.protobuf.messages import RunMetadata
from archive.ingest import scan
from archive.ingest.importers.dumps import importer as dump_importer
from tests.support.digest import digest
from tests.support.dumps import dump_file, record_offsets
from tests.support.operation import damage, small_dump
from tests.support.queries import column_of, rows_of
from tests.support.samples import copy_of, sample

pytestmark = pytest.mark.slow

TRACES = "graph_execution_traces"
SEEDS = range(int(os.environ.get("TFARCHIVE_TEST_EXHAUSTIVE", 0)) * 12 or 1)


@pytest.fixture(scope="module")
def clean(make_database):
    """The digest of one clean ingest of a folder. Equal folders share one, to save time."""
    digests = {}

    def digest_of(folder):
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        key = (folder.name, *((path.relative_to(folder), path.read_bytes()) for path in files))
        if key not in digests:
            with Archive(url := make_database()) as archive:
                archive.ingest(folder)
            digests[key] = digest(url)
        return digests[key]

    return digest_of


def blank(path, start, end):
    """Returns what the file held."""
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + bytes(len(whole[start:end])) + whole[end:])
    return whole


def totals(archive):
    return rows_of(archive, "SELECT executions, graph_traces, profiles FROM run_summary")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("mode_full_tensor", "tfdbg*"),
        ("shared_run_id", "tfdbg*"),
        ("rm_session", "events/*"),
        ("rm_session", "*.pb"),
        ("profiler_fast", "**/*.pb"),
    ],
)
def test_blocks_that_are_filled_in_any_order_give_the_clean_archive(
    archive, db_url, clean, tmp_path, name, pattern, seed
):
    choices, folder, blocks = random.Random(f"{name}{seed}"), tmp_path / "run", []
    for source in sorted(sample(name).glob(pattern)):
        whole, path = source.read_bytes(), folder / source.relative_to(sample(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(len(whole)))
        size = max(len(whole) // choices.randint(10, 40), 32)
        blocks += ((path, at, whole[at : at + size]) for at in range(0, len(whole), size))
    choices.shuffle(blocks)
    pauses = {len(blocks) - 2, *choices.sample(range(len(blocks) // 2, len(blocks)), 3)}
    ids = set()

    for index, (path, at, block) in enumerate(blocks):
        with path.open("r+b") as file:
            file.seek(at)
            file.write(block)
        if index in pauses or index == len(blocks) - 1:
            ids |= {
                run.run_id for run in archive.ingest(folder, restore=choices.random() < 0.3).runs
            }

    assert digest(db_url) == clean(folder)
    assert (len(ids), archive.verify().column("verdict")) == (1, ["ok"])


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize(
    ("name", "pattern", "start", "end"),
    [
        ("mode_full_health", f"*.{TRACES}", 300, 700),
        ("mode_full_health", "*.metadata", 0, 100),
        ("rm_tf2", "events/*", 0, 30),
    ],
)
def test_a_mended_run_keeps_its_id_name_tags_and_pin(
    archive, db_url, clean, tmp_path, monkeypatch, name, pattern, start, end, is_pruned
):
    monkeypatch.setattr(dump_importer, "PATIENCE_SECONDS", -1)
    folder = copy_of(name, tmp_path / "run")
    (folder / "eager_run_metadata.pb").unlink(missing_ok=True)
    [path] = folder.glob(pattern)
    whole = blank(path, start, end)
    [run] = archive.ingest(folder, name="mine", tags={"a": "1"}).runs
    if is_pruned:
        archive.prune("mine")
    archive.pin("mine")

    path.write_bytes(whole)
    archive.ingest(folder)
    report = archive.ingest(folder, restore=is_pruned)

    assert (report.problems, report.known_problems) == ([], 0)
    assert rows_of(archive, "SELECT run_id, run, tags, is_pinned FROM run_summary") == [
        (run.run_id, "mine", {"a": "1"}, True)
    ]
    archive.unpin(archive.rename("mine", "run"))
    archive.tag("run", remove="a")
    assert digest(db_url) == clean(folder)


@pytest.mark.parametrize("hosts", ["a", "ab"])
def test_workers_whose_metadata_comes_last_end_as_one_run(
    archive, db_url, clean, tmp_path, monkeypatch, hosts
):
    monkeypatch.setattr(dump_importer, "PATIENCE_SECONDS", -1)
    for steps, host in enumerate("ab", 2):
        small_dump(tmp_path / "run", steps=steps, run_id="shared", host=host, script=host)
    wholes = {path: blank(path, 0, 999) for path in tmp_path.glob(f"run/*.[{hosts}].metadata")}
    archive.pin(archive.ingest(tmp_path).runs[0].run)

    for path, whole in wholes.items():
        path.write_bytes(whole)
    report = archive.ingest(tmp_path)

    assert [run.run for run in report.runs] == ["run"]
    assert archive.show("run")["is_pinned"]
    archive.unpin("run")
    assert digest(db_url) == clean(tmp_path)


def test_zeros_that_a_bare_message_cannot_show_are_replaced_too(archive, db_url, clean, tmp_path):
    message = RunMetadata.FromString((sample("rm_session") / "run_metadata.pb").read_bytes())
    message.step_stats.dev_stats[0].node_stats[-1].timeline_label = "x" * 500
    path = tmp_path / "step.pb"
    path.write_bytes(message.SerializeToString())
    start = path.read_bytes().index(b"x" * 500)
    whole = blank(path, start + 100, start + 400)
    assert len(archive.ingest(tmp_path).runs) == 1

    path.write_bytes(whole)
    archive.ingest(tmp_path)

    assert digest(db_url) == clean(tmp_path)


@pytest.mark.parametrize("mishap", ["new_hole", "sibling_hole", "sibling_gone", "cut"])
def test_mending_never_costs_an_archived_record(archive, db_url, clean, tmp_path, mishap):
    folder = small_dump(tmp_path / "run", steps=2000)
    traces, calls = dump_file(folder, TRACES), dump_file(folder, "execution")
    originals = {path: path.read_bytes() for path in (traces, calls)}
    blank(traces, 20_000, 30_000)
    archive.ingest(folder)
    before = digest(db_url)

    traces.write_bytes(originals[traces])
    {
        "new_hole": lambda: blank(traces, 10_000, 10_100),
        "sibling_hole": lambda: blank(calls, 10_000, 10_100),
        "sibling_gone": calls.unlink,
        "cut": lambda: os.truncate(traces, record_offsets(originals[traces])[-2]),
    }[mishap]()
    archive.ingest(folder, restore=True)

    after = digest(db_url)
    assert [after[name] for name in ("tensors", "executions")] == [
        before[name] for name in ("tensors", "executions")
    ]
    assert archive.ingest(folder).problems == []
    for path, whole in originals.items():
        if not path.exists() or path.read_bytes() != whole:
            path.write_bytes(whole)
    [run] = archive.ingest(folder).runs
    assert run.added["graph_traces"] == digest(db_url)["tensors"][0] - after["tensors"][0] > 0
    assert digest(db_url) == clean(folder)


def test_mending_keeps_the_values_that_a_lower_limit_would_drop(archive, tmp_path):
    traces = dump_file(copy_of("mode_full_tensor", tmp_path / "run"), TRACES)
    whole = blank(traces, 200, 300)
    archive.ingest(tmp_path)

    traces.write_bytes(whole)
    archive.ingest(tmp_path, max_value_bytes=0)

    assert column_of(archive, "SELECT problems FROM run_summary") == [0]
    assert column_of(archive, "SELECT DISTINCT content IS NULL FROM tensor_values") == [False]


def test_an_event_file_that_loses_its_start_is_no_second_run(archive, tmp_path):
    [path] = copy_of("rm_session", tmp_path / "run").glob("events/*")
    archive.ingest(path)
    before = totals(archive)

    blank(path, 0, 30)

    assert [problem.kind for problem in archive.ingest(path).problems] == ["rewritten"]
    assert totals(archive) == before


@pytest.mark.parametrize("seed", [None, *SEEDS])
def test_files_that_arrive_in_any_order_give_the_clean_archive(
    archive, db_url, clean, tmp_path, seed
):
    files = sorted(sample("killed").glob("tfdbg*"), key=lambda path: -path.stat().st_size)
    if seed is not None:
        random.Random(seed).shuffle(files)

    for path in files:
        shutil.copy(path, tmp_path)
        archive.ingest(tmp_path)

    assert digest(db_url) == clean(tmp_path)
    assert archive.verify().column("verdict") == ["ok"]


TEMPORARY = [".{}.Ab3d9f", "{}.1a2b3c4d.partial", "{}.6eFa0c12", "{}_.gstmp", "{}.part", "._{}"]


def test_only_names_that_no_finished_file_has_are_passed_over():
    assert all(is_temporary("/logs/" + each.format("a.pb")) for each in TEMPORARY)
    finished = ["a.pb.4f2a9c1b", "step.00000100", "events.out.tfevents.1.ab12cd34", ".a.pbtxt"]
    assert not any(is_temporary(f"/logs/{each}") for each in finished)


@pytest.mark.parametrize(
    ("form", "is_recognised"), [(".{}.Ab3d9f", True), (".{}.Ab3d9f", False), ("{}.ab12cd34", True)]
)
def test_a_temporary_name_leaves_no_problem_and_no_step(
    archive, db_url, clean, tmp_path, monkeypatch, form, is_recognised
):
    if not is_recognised:  # As in an archive that an earlier release filled.
        monkeypatch.setattr(scan, "is_temporary", lambda path: False)
    message = RunMetadata.FromString((sample("rm_session") / "run_metadata.pb").read_bytes())
    contents = []
    for _ in range(3):
        message.step_stats.dev_stats[0].node_stats[0].all_end_rel_micros += 1
        contents.append(message.SerializeToString())
    first, second, third = contents
    (tmp_path / "a.pb").write_bytes(first)
    (tmp_path / form.format("b.pb")).write_bytes(second)
    (tmp_path / form.format("c.pb")).write_bytes(third[:-99])
    archive.ingest(tmp_path)
    monkeypatch.undo()

    (tmp_path / form.format("c.pb")).write_bytes(third)
    for name in ("b.pb", "c.pb"):
        (tmp_path / form.format(name)).rename(tmp_path / name)
    archive.ingest(tmp_path)

    assert digest(db_url) == clean(tmp_path)


@pytest.mark.parametrize("is_scanned_again", [True, False])
def test_damage_in_a_file_that_is_gone_stays_on_record_but_passes_status(
    archive, tmp_path, is_scanned_again
):
    folder = damage(small_dump(tmp_path / "logs" / "damaged"))
    other = small_dump(tmp_path / "logs" / "other")
    archive.ingest(tmp_path / "logs")
    moved = folder.rename(folder.with_name("moved"))
    archive.ingest(tmp_path / "logs")
    assert archive.status(strict=True).verdict == "failing"

    shutil.rmtree(moved)
    archive.ingest(tmp_path / "logs" if is_scanned_again else other)

    assert archive.status(strict=True).verdict == "ok"
    assert rows_of(archive, "SELECT run, gone_at IS NOT NULL FROM ingest_problems") == [
        ("damaged", is_scanned_again)
    ]
    assert archive.show("damaged")["health"] == "unknown"


@pytest.mark.parametrize("order", [1, -1])
def test_of_copies_in_one_folder_the_numbered_name_gives_the_step(
    archive, db_url, clean, tmp_path, order
):
    for name in ["latest.pb", "step_9.pb", "step_9_copy.pb"][::order]:
        shutil.copy(sample("rm_session") / "run_metadata.pb", tmp_path / name)
        archive.ingest(tmp_path)

    stored = archive.sql("SELECT file_name, step FROM profiles")
    assert stored.tuples == [("step_9.pb", 9)]
    assert digest(db_url) == clean(tmp_path)
