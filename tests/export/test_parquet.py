import json
import shutil
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from hashlib import sha256

import duckdb
import pyarrow.parquet as pq
import pytest

from archive import Archive
from archive.db.database import Database
from archive.db.tables import TABLES
from archive.errors import UnavailableError, UsageError
from archive.export.parquet import writing
from archive.export.parquet.manifest import MANIFEST_NAME, Manifest, TableFile
from archive.export.parquet.tables import EXPORTED_TABLES, arrow_schema
from archive.retention.pruning import prune_run
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump, dump_file, record_offsets
from tests.support.postgres import needs_one_snapshot
from tests.support.queries import column_of
from tests.support.samples import copy_of, sample

pytestmark = pytest.mark.slow


@pytest.fixture
def exports(tmp_path):
    return tmp_path / "exports"


@pytest.fixture
def exported(stocked, exports):
    """The folder of one run."""
    stocked.export_parquet("mode_full_tensor", output=exports)
    return exports / "run=mode_full_tensor"


def export_all(archive, output):
    return archive.export_parquet(*archive.runs().column("run_id"), output=output)


def outcomes(report):
    return {run.outcome for run in report.runs}


def test_every_table_is_exported_but_the_caches_and_those_about_no_run():
    left_out = {table.name for table in TABLES if table not in EXPORTED_TABLES}
    assert left_out == {"seen_files", "ingests", "former_names", "analysis_marks"}
    assert not [table.name for table in EXPORTED_TABLES if "run" in arrow_schema(table).names]


def test_another_archive_gets_the_runs_without_loss_and_only_once(
    stocked, stocked_url, archive, db_url, exports
):
    stocked.pin("train_broken")
    export_all(stocked, exports)
    first = archive.ingest(exports)
    assert (outcomes(first), first.problems) == ({"new"}, [])
    assert digest(db_url) == digest(stocked_url)
    again = archive.ingest(exports, *column_of(stocked, "SELECT path FROM files"))
    assert (outcomes(again), again.problems) == ({"unchanged"}, [])
    assert digest(db_url) == digest(stocked_url)
    assert set(archive.verify().column("verdict")) == {"ok"}


def test_ingesting_the_export_undoes_a_prune(stocked, stocked_url, exports):
    export_all(stocked, exports)
    stocked.rename("train_broken", "renamed since")
    before = digest(stocked_url)
    stocked.prune(keep_last=0)
    assert outcomes(stocked.ingest(exports)) == {"restored"}
    assert digest(stocked_url) == before


def test_an_export_that_a_scan_of_logs_comes_across_waits_to_be_asked(stocked, exported, tmp_path):
    copy_of("mode_full_tensor", tmp_path / "logs")
    stocked.prune("mode_full_tensor")
    assert outcomes(stocked.ingest(tmp_path)) == {"pruned"}


def test_a_deleted_run_comes_back_only_when_asked(stocked, stocked_url, exported):
    before = digest(stocked_url)
    stocked.delete("mode_full_tensor")
    assert stocked.ingest(exported).deleted == [str(exported)]
    stocked.ingest(exported, restore=True)
    assert digest(stocked_url) == before


def test_two_ingests_at_once_add_the_run_once(exported, db_url):
    def ingest(_):
        with Archive(db_url) as archive:
            return archive.ingest(exported).runs[0].outcome

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(ingest, range(2))) == ["new", "unchanged"]


def test_an_export_of_a_live_run_is_neither_a_way_back_nor_a_dead_end(archive, tmp_path, exports):
    live = copy_of("mode_full_health", tmp_path / "live")
    traces = dump_file(live, "graph_execution_traces")
    whole = traces.read_bytes()
    traces.write_bytes(whole[: record_offsets(whole)[-2]])
    archive.ingest(live)
    archive.export_parquet("live", output=exports / "early")
    traces.write_bytes(whole)
    archive.ingest(live)
    archive.export_parquet("live", output=exports / "late")
    archive.prune("live")
    assert [each.kind for each in archive.ingest(exports / "early").problems] == [
        "conflicting_export"
    ]
    archive.delete("live")
    archive.ingest(exports / "early", restore=True)
    [run] = archive.ingest(exports / "late").runs
    assert (run.outcome, run.added["graph_traces"]) == ("extended", 1)


def test_duckdb_reads_the_layout_directly(stocked, exports):
    name = "nightly/δ 50% [a]='b'"
    stocked.rename("train_broken", name)
    export_all(stocked, exports)
    counted = duckdb.sql(
        f"SELECT run, count(*) FROM '{exports}/run=*/tensors.parquet'"
        f" JOIN '{exports}/run=*/outputs.parquet' USING (run, output_id)"
        f" JOIN '{exports}/run=*/ops.parquet' USING (run, op_id) WHERE is_nonfinite GROUP BY run"
    )
    expected = stocked.sql("SELECT run, count(*) FROM tensor_health WHERE is_nonfinite GROUP BY 1")
    assert name in dict(expected.tuples)
    assert dict(counted.fetchall()) == dict(expected.tuples)


def test_times_come_back_bit_for_bit_and_a_trace_takes_few_bytes(archive, connection, tmp_path):
    dump = Dump(tmp_path / "run")
    graph = dump.graph("step")
    for _ in range(100):
        for op in range(100):
            dump.trace(graph, f"op{op}", negative=op % 3)
        dump.call(graph)
    for odd in (float("nan"), float("-inf"), 1 / 3):
        dump.now = odd
        dump.trace(graph, "op0")
    archive.ingest(dump.write())

    def times():
        stored = connection.execute("SELECT wall_time FROM tensors", binary=True)
        return sorted(struct.pack("d", time) for (time,) in stored)

    before = times()
    archive.export_parquet("run", output=tmp_path / "exports")
    assert (tmp_path / "exports/run=run/tensors.parquet").stat().st_size < 5 * len(before)
    archive.prune("run")
    archive.ingest(tmp_path / "exports")
    assert times() == before


def flip_a_byte(folder):
    data = bytearray((folder / "tensors.parquet").read_bytes())
    data[50] ^= 1
    (folder / "tensors.parquet").write_bytes(data)


def edit_manifest(**changes):
    def edit(folder):
        path = folder / MANIFEST_NAME
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


@pytest.mark.parametrize(
    ("spoil", "kind", "cause"),
    [
        (flip_a_byte, "damaged_export", "tensors.parquet fails its checksum"),
        (lambda f: (f / "ops.parquet").unlink(), "damaged_export", "ops.parquet is missing"),
        (lambda f: (f / MANIFEST_NAME).unlink(), "damaged_export", "not written or copied whole"),
        (lambda f: (f / MANIFEST_NAME).write_text("[1"), "damaged_export", "not a valid manifest"),
        (edit_manifest(tables={}), "damaged_export", "fails its checksum"),
        (edit_manifest(format_version=2), "newer_export", "install a newer one"),
    ],
)
def test_a_damaged_or_newer_export_is_a_problem_until_it_is_mended(
    exported, archive, db_url, tmp_path, spoil, kind, cause
):
    sound = shutil.copytree(exported, tmp_path / "sound")
    spoil(exported)
    result = tfarchive("ingest", exported, db=db_url)
    assert (result.code, cause in result.stderr) == (1, True)
    assert (archive.problems().column("kind"), len(archive.runs())) == ([kind], 0)
    shutil.copytree(sound, exported, dirs_exist_ok=True)
    assert (outcomes(archive.ingest(exported)), len(archive.problems())) == ({"new"}, 0)


def test_a_column_that_an_older_export_lacks_gets_its_default(exported, archive):
    path = exported / "runs.parquet"
    pq.write_table(pq.ParquetFile(path).read().drop_columns("is_pinned"), path)
    with (exported / MANIFEST_NAME).open("rb") as stream:
        manifest = Manifest.read(stream)
    file = TableFile(1, path.stat().st_size, sha256(path.read_bytes()).hexdigest())
    older = replace(manifest, tables={**manifest.tables, "runs": file})
    (exported / MANIFEST_NAME).write_bytes(older.to_bytes())
    archive.ingest(exported)
    assert archive.runs().column("is_pinned") == [False]


def test_a_failed_export_leaves_the_earlier_one_and_nothing_else(stocked, sql, exported, exports):
    before = {path: path.read_bytes() for path in exports.rglob("*.*")}
    sql.execute("DELETE FROM tensors WHERE seq = 1")
    with pytest.raises(UnavailableError, match="tensors disagree"):
        stocked.export_parquet("mode_full_tensor", output=exports)
    assert {path: path.read_bytes() for path in exports.rglob("*.*")} == before


@needs_one_snapshot
def test_an_export_is_of_one_moment(stocked, stocked_url, archive, exports, monkeypatch):
    def prune_then_write(*arguments):
        with Database.resolve(stocked_url).connect() as other:
            prune_run(other, run_id)
        return write_table(*arguments)

    run_id, write_table = stocked.resolve("mode_full_tensor").run_id, writing.write_table
    monkeypatch.setattr(writing, "write_table", prune_then_write)
    stocked.export_parquet(run_id, output=exports)
    archive.ingest(exports)
    assert stocked.resolve(run_id).pruned_at
    assert archive.verify().column("verdict") == ["ok"]


def test_an_export_never_replaces_one_that_holds_more_or_another_run(stocked, exported, exports):
    stocked.export_parquet("mode_full_tensor", output=exports)
    assert list(exports.iterdir()) == [exported]
    stocked.prune("mode_full_tensor")
    with pytest.raises(UsageError, match="more of this run"):
        stocked.export_parquet("mode_full_tensor", output=exports)
    stocked.rename("mode_full_tensor", "former")
    stocked.rename("damaged_crc", "mode_full_tensor")
    with pytest.raises(UsageError, match="another run of that name"):
        stocked.export_parquet("mode_full_tensor", output=exports)


def test_a_pruned_run_travels_with_its_summaries_and_a_long_name(stocked, archive, exports):
    run = stocked.rename("train_broken", "😀" * 300)
    stocked.prune(run)
    stocked.export_parquet(run, output=exports)
    archive.ingest(exports)
    assert archive.resolve(run.name).pruned_at
    assert archive.nonfinite_origins(run.name).tuples == stocked.nonfinite_origins(run).tuples


def test_a_taken_name_gets_the_start_time(exported, archive):
    archive.ingest(sample("mode_shape"), name="mode_full_tensor")
    [run] = archive.ingest(exported).runs
    assert run.run.startswith("mode_full_tensor-20")


def test_without_pyarrow_one_sentence_names_the_extra(stocked_url, exports, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for module in ("tables", "writing"):
        monkeypatch.delitem(sys.modules, f"archive.export.parquet.{module}")
    result = tfarchive("export", "latest", "--to", "parquet", "--output", exports, db=stocked_url)
    assert (result.code, result.stderr.count("\n")) == (2, 1)
    assert "pip install pyarrow" in result.stderr
