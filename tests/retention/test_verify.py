import pytest

from archive import Archive, UsageError
from tests.support.cli import tfarchive
from tests.support.digest import digest


def verdicts(archive):
    return {row["run"]: row["verdict"] for row in archive.verify()}


def test_a_sound_archive_passes_and_is_left_as_it_was(stocked_url):
    before = digest(stocked_url)
    result = tfarchive("verify", db=stocked_url)
    assert (result.code, result.stdout) == (0, "5 runs: 5 ok.\n")
    assert digest(stocked_url) == before


def test_the_rollups_of_every_sample_equal_a_recount(samples):
    assert [row for row in samples.verify() if row["mismatches"]] == []


@pytest.mark.parametrize(
    ("table", "change", "condition", "named"),
    [
        ("tensors", None, "true", "outputs"),
        ("executions", None, "true", "run_totals.executions"),
        ("tensor_values", None, "true", "tensor_values"),
        ("node_stats", None, "true", "profiles.node_stats"),
        ("node_defs", None, "true", "graph_defs.node_count"),
        ("stack_frames", None, "true", "run_totals.stack_frames"),
        ("calls", None, "true", "calls"),
        ("origins", None, "is_fault", "origins"),
        ("run_totals", "nonfinite_tensors = 0", "nonfinite_tensors > 0", "nonfinite_tensors"),
        ("outputs", "nan_total = nan_total + 1", "nan_total > 0", "outputs.nan_total"),
        ("profiles", "host_us = host_us + 1", "host_us > 0", "profiles.host_us"),
        ("op_rollups", None, "true", "op_rollups"),
        ("stacks", "line = line + 1", "line > 0", "stacks"),
        ("ops", "op_key = 'other'", "true", "ops"),
    ],
)
def test_a_deleted_row_or_an_altered_rollup_is_found(
    stocked_url, sql, table, change, condition, named
):
    action = f"UPDATE {table} SET {change}" if change else f"DELETE FROM {table}"
    first = f"SELECT run_id, ctid FROM {table} WHERE {condition} ORDER BY ctid, run_id LIMIT 1"
    [(run_id, place)] = sql.execute(first)
    assert sql.execute(f"{action} WHERE run_id = {run_id} AND ctid = '{place}'").rowcount == 1
    result = tfarchive("verify", run_id, db=stocked_url)
    assert result.code == 1
    assert named in result.stdout


def test_what_cannot_be_checked_is_not_called_ok(stocked, sql):
    stocked.prune("train_broken")
    sql.execute("UPDATE runs SET is_settled = false WHERE name = 'damaged_crc'")
    found = verdicts(stocked)
    assert found["train_broken"] == found["damaged_crc"] == "partly_checked"
    sql.execute("UPDATE run_totals SET tensors = tensors + 1")
    assert set(verdicts(stocked).values()) == {"mismatch"}


def test_a_repair_gives_the_derived_facts_of_a_fresh_ingest(stocked_url, sql):
    fresh = digest(stocked_url)
    sql.execute("DELETE FROM origins WHERE is_fault; UPDATE ops SET op_key = 'old'")
    sql.execute("DELETE FROM op_rollups; UPDATE stacks SET line = line + 1")
    assert "verify --repair` mends 1 run" in tfarchive("verify", "train_b", db=stocked_url).stderr

    result = tfarchive("verify", "--repair", db=stocked_url)

    assert (result.code, result.stdout.splitlines()[-1]) == (0, "5 runs: 5 repaired.")
    assert digest(stocked_url) == fresh


def test_a_repair_leaves_alone_a_run_that_is_pruned_or_has_lost_rows(stocked, stocked_url, sql):
    stocked.prune("train_broken")
    sql.execute("DELETE FROM tensors")
    before = digest(stocked_url)

    rows = stocked.verify("train_broken", "damaged_crc", repair=True)

    assert rows.column("verdict") == ["partly_checked", "mismatch"]
    assert digest(stocked_url) == before


def test_a_reader_can_recount_but_not_derive(stocked, stocked_url, postgres):
    role = postgres.create_role()
    stocked.grant_read(role)
    with Archive(postgres.url_as(stocked_url, role)) as reader:
        [row] = reader.verify("train_broken")
        with pytest.raises(UsageError, match="right to write"):
            reader.verify("train_broken", repair=True)
    assert (row["verdict"], "right to write" in row["unchecked"]) == ("partly_checked", True)
