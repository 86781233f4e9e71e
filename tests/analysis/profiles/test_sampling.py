"""`profile` on a run with more timing rows than it can read in a moment."""

import pytest

from archive.analysis.profiles import queries as profiling
from tests.support.cli import tfarchive
from tests.support.profiles import CPU, row, step_stats


@pytest.fixture
def large(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "_MOST_TIMING_ROWS", 40)
    for step in range(60):
        rows = row("always", 100 * step, 7), row(f"turn_{step % 3}", 100 * step)
        (tmp_path / f"step_{step}.pb").write_bytes(step_stats((CPU, *rows)).SerializeToString())
    archive.ingest(tmp_path)
    return archive


def test_a_sample_is_owned_up_to_and_misses_no_step_that_takes_its_turn(large, db_url):
    rows = large.profile("latest")
    assert (rows[0]["op_name"], rows[0]["time_us"], rows[0]["profiles"]) == ("always", 7, 20)
    assert sorted(rows.column("op_name")) == ["always", "turn_0", "turn_1", "turn_2"]
    assert "20 of the 57 profiles" in rows.notices[0]
    printed = tfarchive("profile", "latest", db=db_url).stdout
    assert "the median of 19" in printed  # One of three kinds, without its first step.
    assert "20 of 20" in printed


def test_steps_that_are_asked_for_are_all_read(large):
    rows = large.profile("latest", step=(0, None))
    assert (rows.column("profiles"), rows.notices) == ([60, 20, 20, 20], ())


def test_a_device_that_the_sample_misses_is_not_said_to_have_no_ops(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "_MOST_TIMING_ROWS", 1)
    monkeypatch.setattr(profiling, "_FEWEST_SAMPLED_STEPS", 1)
    for step in range(3):
        rows = [row(f"op_{number}", 100 * step + number) for number in range(8)]
        own = (f"/job:localhost/replica:0/task:0/device:CPU:{step + 1}", row("rare", 100 * step))
        message = step_stats((CPU, *rows), own)
        (tmp_path / f"step_{step}.pb").write_bytes(message.SerializeToString())
    archive.ingest(tmp_path)

    found = {name: archive.profile("latest", device=name) for name in ("CPU:2", "CPU:3")}
    (missed,) = (name for name, rows in found.items() if not rows)
    assert "1 of the 2 profiles, so rare ops may be missing" in found[missed].notices[-1]
    assert archive.profile("latest", device=missed, step=(None, 2)).column("op_name") == ["rare"]
