"""Captures that release 0.1 stored say what they lack, until they are read again."""

import pytest

from archive import Archive
from tests.db.first_release import restore
from tests.support.samples import copy_of

RUN = "profiler_fast"
# The path and stamp that release 0.1 saw the file with would otherwise let a scan pass over it.
STAMPS = "SELECT stamp FROM seen_files WHERE kind = 'xspace'"
STORED = f"""
    SELECT t.profiles, t.node_stats,
        (SELECT count(*) FROM node_stats WHERE run_id = t.run_id),
        (SELECT array_agg(node_id ORDER BY node_id) FROM timed_nodes WHERE run_id = t.run_id),
        (SELECT array_agg(op_id ORDER BY op_id) FROM ops WHERE run_id = t.run_id),
        (SELECT array_agg(period_us ORDER BY position) FROM profiles WHERE run_id = t.run_id)
    FROM run_totals AS t JOIN runs AS r USING (run_id) WHERE r.name = '{RUN}'
"""


@pytest.mark.parametrize("is_pruned", [False, True])
def test_an_older_capture_is_read_again(empty_db_url, db_url, tmp_path, is_pruned):
    restore(empty_db_url)
    folder = copy_of(RUN, tmp_path / RUN)
    with Archive(empty_db_url) as old, Archive(db_url) as new:
        old.upgrade()
        assert old.sql(STAMPS).tuples == [("",)]
        if is_pruned:
            old.prune(RUN)
        assert "older_capture" in [caveat["kind"] for caveat in old.show(RUN)["caveats"]]
        assert "the time between steps" in " ".join(old.profile(RUN).notices)
        [memory] = old.check(RUN, RUN, parts="memory").findings
        assert "read only in part" in memory["detail"]

        report = old.ingest(folder, restore=is_pruned)
        new.ingest(folder)
        assert not report.problems
        assert old.show(RUN)["caveats"] == []
        assert old.sql(STORED).tuples == new.sql(STORED).tuples
        assert old.typical_step(RUN)["periods"] == 10
