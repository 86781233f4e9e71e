"""A pruned run and its original files."""

import pytest

from archive.ingest.progress import Progress
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import dump_file, record_offsets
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
    report = stocked.ingest(*stocked.runs().column("location"), restore=True)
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
