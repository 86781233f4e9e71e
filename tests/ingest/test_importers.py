"""A new kind of input is one importer, and one line that registers it."""

import csv
import shutil
from datetime import timedelta

import pytest

from archive.db.ids import content_digest
from archive.formats.endings import ENDING_FILE_NAME, EndingFile
from archive.formats.protobuf.messages import RunMetadata
from archive.ingest.importer import Importer
from archive.ingest.importers import IMPORTERS
from archive.ingest.importers.profiles.catalog import NodeCatalog
from archive.ingest.importers.profiles.profile import ProfileSource
from archive.ingest.importers.profiles.writer import ProfileWriter
from archive.ingest.importers.run_metadata import read_profile
from archive.ingest.parts import Part, Role
from archive.ingest.plan import Input
from tests.support.queries import rows_of


class OpTimesImporter(Importer[bytes]):
    """Imports a CSV file of ops and their microseconds, as one profile."""

    kind = "op_times"
    description = "table of op times"

    def recognise(self, candidate):
        return candidate.head.startswith(b"op,microseconds\n")

    def identify(self, files, plan):
        for scanned in files:
            with plan.failed.trying(scanned.file.path):
                text = scanned.file.head(scanned.file.size)
                yield Input(scanned, Part(content_digest(self.kind, text), Role.STEP), text)

    def load(self, inputs, writer):
        for item in inputs:
            if not writer.archived_bytes(item.key):
                source = ProfileSource.of_file(item.key, item.scanned.file)
                profiles = ProfileWriter(writer.connection, writer.run_id)
                profiles.add(read_profile(as_run_metadata(item.content), source, NodeCatalog()))
                writer.add_whole_files({item.key: item.scanned.file}, profiles.flush)


def as_run_metadata(text):
    rows = csv.DictReader(text.decode().splitlines())
    ops = [{"node_name": r["op"], "all_end_rel_micros": int(r["microseconds"])} for r in rows]
    stats = {"dev_stats": [{"device": "/device:CPU:0", "node_stats": ops}]}
    return RunMetadata(step_stats=stats).SerializeToString()


@pytest.fixture
def _registered():
    IMPORTERS.append(OpTimesImporter())
    yield
    IMPORTERS.pop()


@pytest.mark.usefixtures("_registered")
def test_a_new_kind_is_ingested_once_pruned_and_restored(archive, tmp_path):
    (folder := tmp_path / "times").mkdir()
    (file := folder / "times.csv").write_text("op,microseconds\nMatMul,120\nRelu,7\n")

    def ingest(path=folder, **options):
        report = archive.ingest(path, **options)
        [run] = report.runs
        assert (report.problems, report.barren_paths) == ([], {})
        durations = rows_of(archive, "SELECT duration_ns FROM node_stats ORDER BY 1")
        return run.run, run.outcome, dict(run.added), durations

    records, durations = {"profiles": 1, "node_stats": 2}, [(7_000,), (120_000,)]
    assert ingest() == ("times", "new", records, durations)
    assert ingest() == ("times", "unchanged", {}, durations)
    assert ingest(shutil.copytree(folder, tmp_path / "copy")) == ingest()
    archive.prune(older_than=timedelta(0))
    file.touch()
    assert ingest() == ("times", "pruned", {}, [])
    assert ingest(restore=True) == ("times", "restored", records, durations)
    assert archive.verify().column("verdict") == ["ok"]


@pytest.mark.usefixtures("_registered")
def test_a_new_kind_is_named_among_what_was_sought(archive, tmp_path):
    (tmp_path / "notes.txt").write_text("no input")

    assert archive.ingest(tmp_path).barren_paths == {
        str(tmp_path): "none of its files is a debugger dump, RunMetadata, profiler capture"
        " or table of op times"
    }


def test_an_ending_that_awaits_its_dump_is_not_taken_for_a_deleted_run(archive, tmp_path):
    (tmp_path / ENDING_FILE_NAME).write_bytes(EndingFile("id", 1.0).encode())

    assert [archive.ingest(tmp_path).deleted for _ in range(2)] == [[], []]
