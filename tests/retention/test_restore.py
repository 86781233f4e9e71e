"""A pruned run and its original files."""

import pytest

from archive.ingest.progress import Progress
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump, dump_file, record_offsets
from tests.support.samples import copy_of, sample

TRACES = "graph_execution_traces"


def test_a_pruned_run_stays_pruned_on_the_next_scan(stocked, stocked_url, tmp_path):
    stocked.prune("train_broken")
    pruned = digest(stocked_url)
    report = stocked.ingest(sample("train_broken"), copy_of("train_broken", tmp_path / "copy"))
    assert [run.outcome for run in report.runs] == ["pruned"]
    assert digest(stocked_url) == pruned


def test_restoring_gives_the_whole_runs_back_under_their_ids_names_and_tags(stocked, stocked_url):
    stocked.rename("train_broken", "the bad one")
    before, ids = digest(stocked_url), stocked.runs().column("run_id")
    stocked.prune(keep_last=0)
    report = stocked.ingest(*stocked.sql("SELECT path FROM files").column("path"), restore=True)
    assert ({run.outcome for run in report.runs}, report.problems) == ({"restored"}, [])
    assert (digest(stocked_url), stocked.runs().column("run_id")) == (before, ids)


def lose(path):
    path.unlink()


def cut(path):
    data = path.read_bytes()
    path.write_bytes(data[: record_offsets(data)[-2]])


def damage(path):
    data = bytearray(path.read_bytes())
    data[record_offsets(data)[40] + 20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("spoil", [lose, cut, damage])
def test_part_of_its_files_cannot_take_its_summaries_away(stocked, stocked_url, tmp_path, spoil):
    stocked.prune("train_broken")
    pruned, copy = digest(stocked_url), copy_of("train_broken", tmp_path / "copy")
    spoil(dump_file(copy, TRACES))
    result = tfarchive("ingest", copy, "--restore", db=stocked_url)
    assert (result.code, digest(stocked_url)) == (1, pruned)
    assert "stays pruned" in result.stderr


def test_an_interrupted_restore_leaves_the_run_as_it_was(stocked, stocked_url):
    class Interrupting(Progress):
        read_bytes = 0

        def advanced(self, byte_count):
            self.read_bytes += byte_count
            if self.read_bytes > size - 1000:
                raise KeyboardInterrupt

    size = sum(path.stat().st_size for path in sample("train_broken").glob("tfdbg*"))
    stocked.prune("train_broken")
    pruned = digest(stocked_url)
    with pytest.raises(KeyboardInterrupt):
        stocked.ingest(
            sample("train_broken"), restore=True, batch_size=200, progress=Interrupting()
        )
    assert digest(stocked_url) == pruned


def test_a_dump_that_grew_while_pruned_comes_back_in_full(archive, tmp_path):
    live = copy_of("mode_full_health", tmp_path / "live")
    cut(dump_file(live, TRACES))
    archive.ingest(live)
    traces = archive.show("live")["graph_traces"]
    archive.prune("live")
    archive.ingest(sample("mode_full_health"), restore=True)
    assert archive.show("live")["graph_traces"] == traces + 1
    assert archive.verify().column("verdict") == ["ok"]


@pytest.fixture
def outgrown(archive, tmp_path):
    """A dump that was exported and pruned while it was finite, and then went NaN."""
    dump = Dump(tmp_path / "logs" / "job")
    graph = dump.graph("step")
    dump.op(graph, "Log", "Log")
    dump.trace(graph, "Log")
    dump.call(graph)
    archive.ingest(dump.write())
    archive.export_parquet("job", output=tmp_path / "exports")
    archive.prune("job")
    assert archive.show("job")["health"] == "finite"
    dump.trace(graph, "Log", nan=1)
    dump.call(graph)
    return dump.write()


def test_a_run_that_grows_after_pruning_is_reported_once_and_not_called_finite(archive, outgrown):
    assert [problem.kind for problem in archive.ingest(outgrown).problems] == ["outgrown"]
    assert archive.ingest(outgrown).problems == []
    assert (archive.show("job")["health"], archive.why("job").verdict) == ("unknown", "unknown")

    archive.ingest(outgrown.rename(outgrown.with_name("moved")), restore=True)
    assert (archive.show("job")["health"], archive.show("job")["problems"]) == ("nonfinite", 0)


def test_a_run_restored_from_its_export_gets_what_it_missed(archive, outgrown, tmp_path):
    archive.ingest(outgrown)
    archive.ingest(tmp_path / "exports")
    archive.ingest(outgrown)
    assert (archive.show("job")["health"], archive.show("job")["problems"]) == ("nonfinite", 0)


def test_the_damaged_end_of_a_pruned_dump_is_not_taken_for_growth(archive, tmp_path):
    traces = dump_file(copy_of("mode_full_health", tmp_path / "run"), TRACES)
    traces.write_bytes(traces.read_bytes() + bytes(100))
    archive.ingest(traces.parent)
    archive.prune("run")
    traces.touch()
    assert archive.ingest(traces.parent).problems == []
