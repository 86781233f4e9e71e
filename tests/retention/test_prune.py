import shutil
from datetime import UTC, datetime, timedelta

import pytest

from archive.db.run_tables import DETAIL_TABLES
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.runs import add_run
from tests.support.samples import copy_of


@pytest.fixture
def dated(connection, db_url):
    """Runs that are named after their age in days."""
    for days, kind in ((1, "ci"), (10, "ci"), (20, "release"), (30, "ci"), (40, "release")):
        started_at = datetime.now(UTC) - timedelta(days=days)
        add_run(connection, f"d{days}", started_at=started_at, tags={"kind": kind})
    return db_url


def pruned_runs(url):
    runs = tfarchive("runs", "--format", "json", db=url).json
    return {run["run"] for run in runs if run["pruned_at"]}


@pytest.mark.parametrize(
    ("criteria", "expected"),
    [
        ("--older-than 15d", {"d20", "d30", "d40"}),
        ("--older-than 1.1mo", {"d40"}),
        ("--older-than 6min", {"d1", "d10", "d20", "d30", "d40"}),
        ("--tag kind=release", {"d20", "d40"}),
        ("--keep-last 3", {"d30", "d40"}),
        ("--tag kind=ci --keep-last 1", {"d10", "d30"}),
        ("--older-than 5d --keep-last 4", {"d40"}),
        ("d10 d30 --older-than 15d", {"d30"}),
    ],
)
def test_a_run_must_meet_every_criterion_and_repeating_prunes_no_more(dated, criteria, expected):
    first = tfarchive("prune", *criteria.split(), "--format", "json", db=dated)
    again = tfarchive("prune", *criteria.split(), "--format", "json", db=dated)
    assert {run["run"] for run in first.json} == expected == pruned_runs(dated)
    assert (again.code, again.json) == (0, [])


def test_without_a_criterion_nothing_is_pruned(dated):
    result = tfarchive("prune", db=dated)
    assert (result.code, pruned_runs(dated)) == (2, set())
    assert "--older-than" in result.stderr


@pytest.mark.parametrize("age", ["6m", "6M", "6 m"])
def test_an_age_that_could_be_minutes_or_months_is_refused(dated, age):
    result = tfarchive("prune", "--older-than", age, db=dated)
    assert (result.code, pruned_runs(dated)) == (2, set())
    assert "6min, or 6mo" in result.stderr


def test_a_terminal_is_asked_and_told_what_could_not_come_back(archive, db_url, tmp_path):
    runs = {"kept": "train_healthy", "gone": "train_broken", "cut": "filtered", "pin": "non_ascii"}
    for name, source in runs.items():
        archive.ingest(copy_of(source, tmp_path / name))
    archive.pin("pin")
    shutil.rmtree(tmp_path / "gone")
    next((tmp_path / "cut").glob("*.graphs")).write_bytes(b"")

    def prune(answer):
        return tfarchive("prune", "--keep-last", "0", db=db_url, stdin=answer, terminal=200)

    declined = prune("\n")
    assert "This prunes 3 runs" in declined.stderr
    assert "2 have no files left to restore from: gone, cut." in declined.stderr
    assert (declined.code, pruned_runs(db_url)) == (0, set())
    prune("y\n")
    assert pruned_runs(db_url) == {"kept", "gone", "cut"}
    assert "?" not in prune("").stderr


def test_yes_spares_a_terminal_the_question(dated):
    tfarchive("prune", "d10", "--yes", db=dated, terminal=80)
    assert pruned_runs(dated) == {"d10"}


def test_a_pinned_run_is_spared_until_it_is_unpinned(dated):
    tfarchive("pin", "d40", db=dated)
    listed = tfarchive("prune", "--older-than", "25d", "--format", "json", db=dated).json
    assert {run["run"]: run["outcome"] for run in listed} == {"d40": "pinned", "d30": "pruned"}
    assert pruned_runs(dated) == {"d30"}
    tfarchive("unpin", "d40", db=dated)
    tfarchive("prune", "--older-than", "25d", db=dated)
    assert pruned_runs(dated) == {"d30", "d40"}


def test_a_dry_run_lists_the_runs_and_changes_nothing(stocked_url):
    before = digest(stocked_url)
    result = tfarchive("prune", "--keep-last", "0", "--dry-run", db=stocked_url)
    assert result.stdout.count("would prune") == 5
    assert digest(stocked_url) == before


def test_pruning_drops_the_detail_and_nothing_else(stocked, stocked_url):
    before, origins = digest(stocked_url), stocked.nonfinite_origins("train_broken").tuples
    history = stocked.sql("SELECT run, step_us FROM run_history ORDER BY run").tuples
    stocked.prune(tags={"team": "vision"})
    after, detail = digest(stocked_url), {table.name for table in DETAIL_TABLES}
    assert all(before[name][0] for name in ("tensors", "tensor_values", "node_stats"))
    assert {after[name][0] for name in detail} == {0}
    assert {name for name in before if before[name] != after[name]} - detail == {"runs"}
    assert stocked.nonfinite_origins("train_broken").tuples == origins != []
    assert stocked.sql("SELECT run, step_us FROM run_history ORDER BY run").tuples == history


def test_a_pruned_run_is_shown_as_smaller_by_its_detail(stocked):
    before = stocked.show("train_broken")["size_bytes"]
    [pruned] = stocked.prune("train_broken").runs
    assert (
        0 < stocked.show("train_broken")["size_bytes"] == before - pruned["detail_bytes"] < before
    )


def test_an_interrupted_run_is_analysed_first_and_never_called_finite(stocked, sql):
    run_id = stocked.resolve("mode_full_tensor").run_id
    sql.execute("UPDATE runs SET is_settled = false WHERE run_id = %s", [run_id])
    sql.execute("UPDATE source_files SET owner = NULL WHERE run_id = %s", [run_id])
    stocked.prune(run_id)
    shown = stocked.show(run_id)
    assert shown["user_files"]
    assert {each["kind"] for each in shown["caveats"] if each["hides_faults"]} == {
        "pruned_unfinished"
    }
