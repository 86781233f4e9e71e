"""What one ingest tells its caller, and the monitor."""

import gzip
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from archive import Archive, UsageError
from archive.files.redaction import logged_path
from archive.formats.protobuf.messages import Event
from archive.ingest.importers.dumps import importer as dump_importer
from archive.ingest.progress import Progress
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import dump_file, framed
from tests.support.operation import column, damage, eventually, held_mid_batch, small_dump
from tests.support.samples import copy_of


def header_only(folder):
    folder.mkdir()
    first = Event(wall_time=1.7e9, file_version=b"brain.Event:2").SerializeToString()
    (folder / "events.out.tfevents.1.host").write_bytes(framed(first))
    return folder


def test_each_path_without_input_is_named_with_its_reason(db_url, tmp_path):
    good, events = small_dump(tmp_path / "good"), header_only(tmp_path / "events_only")
    (empty := tmp_path / "empty").mkdir()
    (notes := good / "notes.txt").write_text("nothing of interest")

    for outcome in ("1 new", "1 unchanged"):
        result = tfarchive("ingest", good, events, empty, notes, db=db_url)

        assert result.code == 2
        assert outcome in result.stdout
        assert result.stderr.count("Nothing to ingest") == 3
        assert f"{events}: its event file holds no data yet" in result.stderr
        assert f"{empty}: it holds no files" in result.stderr
        assert f"{notes}: it is not a debugger dump" in result.stderr
    assert tfarchive("status", db=db_url).code == 1


def test_a_dump_whose_metadata_is_still_empty_waits(db_url, tmp_path):
    metadata = dump_file(small_dump(tmp_path / "run"), "metadata")
    record = metadata.read_bytes()
    metadata.write_bytes(b"")

    early = tfarchive("ingest", tmp_path, db=db_url)
    metadata.write_bytes(record)

    assert (early.code, early.stderr.split(":")[0]) == (0, "waiting")
    assert "1 new" in tfarchive("ingest", tmp_path, db=db_url).stdout


@pytest.mark.parametrize("left", [None, b""])
def test_a_dump_that_stays_without_metadata_is_a_problem_until_it_gets_it(
    archive, db_url, tmp_path, monkeypatch, left
):
    metadata = dump_file(small_dump(tmp_path / "run"), "metadata")
    record = metadata.read_bytes()
    metadata.unlink() if left is None else metadata.write_bytes(left)
    assert archive.ingest(tmp_path).waiting == [str(metadata)]
    monkeypatch.setattr(dump_importer, "PATIENCE_SECONDS", -60)

    assert [tfarchive("ingest", tmp_path, db=db_url).code for _ in range(2)] == [1, 0]
    assert archive.problems().column("kind") == ["no_metadata"]
    metadata.write_bytes(record)
    assert len(archive.ingest(tmp_path).runs) == 1
    assert not archive.problems()


def test_removing_an_archived_dumps_metadata_is_no_problem(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(dump_importer, "PATIENCE_SECONDS", -60)
    archive.ingest(folder := small_dump(tmp_path / "run"))
    dump_file(folder, "metadata").unlink()
    report = archive.ingest(small_dump(folder, started=1_800_000_000))
    assert (report.problems, report.waiting) == ([], [])


def test_a_missing_path_holds_up_no_other(archive, db_url, tmp_path):
    result = tfarchive("ingest", tmp_path / "gone", small_dump(tmp_path / "good"), db=db_url)

    assert (result.code, archive.runs().column("run")) == (2, ["good"])
    assert f"Nothing to ingest at {tmp_path / 'gone'}: it does not exist." in result.stderr
    with pytest.raises(UsageError, match="it does not exist"):
        archive.ingest(tmp_path / "gone")


def test_a_packed_dump_is_to_be_unpacked(db_url, tmp_path):
    folder = small_dump(tmp_path / "logs/run")
    packs = [shutil.make_archive(tmp_path / f"{k}/run", k, folder) for k in ("zip", "tar", "gztar")]
    for path in list(folder.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    small_dump(tmp_path / "logs/other")

    among_others = tfarchive("ingest", tmp_path / "logs", db=db_url)
    alone = tfarchive("ingest", *packs, tmp_path / "zip", folder, db=db_url)

    assert among_others.code == 0
    assert f"compressed dump files in {folder}; unpack them first" in among_others.stderr
    assert (alone.code, alone.stderr.count("unpack it first")) == (2, 5)


def test_a_copy_is_named_once_with_the_run_that_it_is(archive, db_url, tmp_path):
    copy = shutil.copytree(small_dump(tmp_path / "first"), tmp_path / "second")

    first, again = (tfarchive("ingest", tmp_path, db=db_url) for _ in range(2))
    dump_file(tmp_path / "first", "graphs").touch()

    assert (first.code, again.stderr) == (0, "")
    assert first.stderr == f"copy: archived already, from another path: {copy} (as first).\n"
    assert archive.ingest(tmp_path).copies == []


def test_a_path_that_holds_only_a_deleted_run_is_not_wrong(archive, db_url, tmp_path):
    archive.ingest(folder := copy_of("rm_fast", tmp_path / "run"))
    archive.delete("run")
    for _ in range(2):
        result = tfarchive("ingest", folder, db=db_url)
        assert (result.code, result.stderr.split(":")[0]) == (0, "skipped")


def test_damage_fails_one_ingest_and_stays_in_sight(db_url, tmp_path):
    damage(small_dump(tmp_path / "run"))

    def codes(*commands):
        return [tfarchive(*command, db=db_url).code for command in commands]

    assert codes(["status"], ["ingest", tmp_path], ["status"]) == [3, 1, 1]
    again = tfarchive("ingest", tmp_path, db=db_url)
    assert again.code == 0
    assert "1 problem reported earlier" in again.stderr
    assert codes(["status"], ["status", "--strict"]) == [0, 1]
    assert "1 problem in ingest_problems" in tfarchive("status", db=db_url).stdout


def test_damage_that_an_interrupted_ingest_met_is_reported_by_the_next(archive, tmp_path):
    class Interrupting(Progress):
        def ingested(self, run):
            raise KeyboardInterrupt

    damage(small_dump(tmp_path / "run"))
    with pytest.raises(KeyboardInterrupt):
        archive.ingest(tmp_path, progress=Interrupting())

    assert [len(archive.ingest(tmp_path).problems) for _ in range(2)] == [1, 0]


def test_ingests_that_add_nothing_share_a_row(archive, tmp_path):
    one, other = small_dump(tmp_path / "one"), small_dump(tmp_path / "other")
    added = archive.ingest(one).added
    for _ in range(4):
        archive.ingest(one)
        archive.ingest(other)

    columns = ("outcome", "new_runs", "unchanged_runs", "records", "repeats")
    assert [tuple(row[name] for name in columns) for row in archive.ingests(one)] == [
        ("ok", 0, 1, 0, 4),
        ("ok", 1, 0, added.total() - added["tensors"], 1),
    ]
    assert len(archive.ingests()) == 4


def test_status_judges_age_and_one_path_at_a_time(connection, db_url, tmp_path):
    good, gone = small_dump(tmp_path / "good"), tmp_path / "gone"
    assert tfarchive("ingest", gone, db=db_url).code == 2
    tfarchive("ingest", good, db=db_url)
    connection.execute("UPDATE ingests SET finished_at = finished_at - interval '2 hours'")

    assert tfarchive("status", "--max-age", "3h", db=db_url).code == 0
    assert tfarchive("status", "--max-age", "1h", db=db_url).code == 1
    failed = tfarchive("status", f"{gone}/", "--format", "json", db=db_url)
    assert (failed.code, failed.json[0]["outcome"]) == (1, "failed")
    assert "it does not exist" in failed.json[0]["detail"]


def test_a_killed_ingest_is_told_from_a_running_one(archive, db_url, start, tmp_path):
    with held_mid_batch(db_url) as held:
        command = start("ingest", small_dump(tmp_path / "run"), "--db", db_url)
        eventually(held)
        assert archive.ingests().column("outcome") == ["running"]
        command.kill()

    eventually(lambda: archive.ingests().column("outcome") == ["interrupted"])
    status = tfarchive("status", db=db_url)
    assert status.code == 1
    assert "was killed" in status.stdout


def test_a_lost_connection_is_retried_and_the_report_misses_nothing(
    archive, connection, db_url, make_database, tmp_path
):
    folder = damage(small_dump(tmp_path / "run"))
    with ThreadPoolExecutor() as thread:
        with held_mid_batch(db_url) as held:
            ingest = thread.submit(archive.ingest, folder)
            [backend] = eventually(held)
            connection.execute("SELECT pg_terminate_backend(%s::int, 60000)", [backend])
        report = ingest.result()

    clean = Archive(clean_url := make_database()).ingest(folder)
    assert [run.outcome for run in report.runs] == ["new"]
    assert (report.added["executions"], report.problems) == (2, clean.problems)
    assert digest(db_url) == digest(clean_url)
    assert column(connection, "SELECT outcome FROM ingest_log") == ["problems"]


def test_an_outage_that_outlasts_the_retries_exits_4_in_json_too(tmp_path):
    url = f"postgresql://me:secret@/db?host={tmp_path}"
    result = tfarchive("ingest", tmp_path, "--retries", 1, "--log-format", "json", db=url)

    assert result.code == 4
    assert [json.loads(line)["event"] for line in result.stderr.splitlines()] == [
        "retrying",
        "failed",
    ]
    assert "secret" not in result.stderr


def test_a_scan_of_unchanged_runs_opens_no_file(archive, tmp_path):
    folder = small_dump(tmp_path / "dump")
    (folder / "tfarchive-tags.txt").write_text("a=1")
    (folder / "notes.txt").write_text("a neighbour")
    shutil.copytree(folder, tmp_path / "copy")
    header_only(tmp_path / "scalars")
    copy_of("rm_session", tmp_path / "profiles")
    opened = []
    prefix = f"{tmp_path}/"
    sys.addaudithook(
        lambda event, details: (
            event == "open" and str(details[0]).startswith(prefix) and opened.append(details[0])
        )
    )
    first = archive.ingest(tmp_path)
    assert opened
    opened.clear()

    second = archive.ingest(tmp_path)

    assert opened == []
    assert [run.outcome for run in second.runs] == ["unchanged"] * len(first.runs)


@pytest.mark.parametrize(
    "url", ["s3://key:secret@bucket/logs/", "s3://bucket/logs?X-Amz-Signature=secret&more=1"]
)
def test_the_log_keeps_no_secret_of_a_url(url):
    assert logged_path(url) == "s3://bucket/logs"


def test_an_export_is_input_and_only_a_single_ingest_wakes_its_pruned_run(
    archive, db_url, tmp_path
):
    archive.ingest(small_dump(tmp_path / "run"))
    exports = tmp_path / "exports"
    assert tfarchive("export", "run", "--to", "parquet", "--output", exports, db=db_url).code == 0
    assert tfarchive("prune", "--older-than", "0s", db=db_url).code == 0

    watched, asked = next(archive.watch(exports)), archive.ingest(exports, tags={"from": "exports"})

    assert [report.runs[0].outcome for report in (watched, asked)] == ["pruned", "restored"]
    assert not asked.barren_paths
    assert archive.tags("run") == {"from": "exports"}
