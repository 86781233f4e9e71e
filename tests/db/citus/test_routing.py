"""The cluster is told to refuse any query that needs more than one shard."""

import pytest
from psycopg import sql

from archive.db.database import Database
from archive.db.partitions import LARGE_TABLES
from tests.support.cli import tfarchive
from tests.support.postgres import database_name
from tests.support.samples import sample

_VIEWS_OF_LARGE_TABLES = """
    SELECT DISTINCT view_name FROM information_schema.view_table_usage
    WHERE view_schema = 'tfarchive' AND table_name = ANY(%s)
"""


@pytest.fixture
def one_shard_url(cluster, full_url):
    setting = "ALTER DATABASE {} SET citus.multi_task_query_log_level = error"
    cluster.administer(setting, database_name(full_url))
    assert "multi-task" in tfarchive("sql", "SELECT count(*) FROM tensors", db=full_url).stderr
    return full_url


def test_a_view_filtered_by_run_id_reaches_one_shard(one_shard_url):
    with Database.resolve(one_shard_url).connect() as connection:
        views = connection.execute(
            _VIEWS_OF_LARGE_TABLES, [[*LARGE_TABLES, "_timing_rows"]]
        ).fetchall()
        assert {("tensor_health",), ("op_timings",), ("node_memory",)} < set(views)
        for (view,) in views:
            query = sql.SQL("SELECT * FROM {} WHERE run_id = %s").format(sql.Identifier(view))
            assert any(connection.execute(query, [run_id]).rowcount for run_id in range(1, 8)), view


def test_commands_reach_one_shard_at_a_time_and_answer_as_before(
    cluster, plain_url, one_shard_url, tmp_path
):
    questions = [
        ("runs",),
        ("show", "train_broken"),
        ("tensors", "train_broken", "--nonfinite"),
        ("tensors", "mode_full_tensor"),
        ("executions", "train_broken"),
        ("profile", "rm_fast"),
        ("why", "train_broken"),
        ("faults",),
        ("history",),
        ("check", "rm_slow", "--baseline", "rm_fast"),
        ("compare", "rm_fast", "rm_slow"),
        ("compare", "mode_full_tensor", "mode_full_health"),
    ]
    for question in questions:
        answer = tfarchive(*question, db=one_shard_url)
        assert answer.code in (0, 1), answer.stderr
        assert answer == tfarchive(*question, db=plain_url)
    changes = [
        ("ingest", sample("keras_fit")),
        ("export", "keras_fit", "--to", "parquet", "--output", tmp_path),
        ("report", "train_broken", "--output", tmp_path / "report.html"),
        ("verify",),
    ]
    for change in changes:
        result = tfarchive(*change, db=one_shard_url)
        assert result.code == 0, result.stderr
