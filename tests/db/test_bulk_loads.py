"""COPY's own encodings, and what keeps a freshly loaded table quick to read."""

import re

import numpy as np
import psycopg
import pytest

from archive.db.copy import copy_columns, copy_rows
from archive.db.partitions import ensure_partitions
from archive.db.statistics import Summariser, refresh_statistics
from archive.db.tables.profiles import node_stats
from archive.db.tables.tensors import executions
from archive.formats.tfrecord.payloads import Lists
from tests.support.postgres import ON_CITUS

on_one_server = pytest.mark.skipif(ON_CITUS, reason="a cluster's rows are on its workers")

# Two functions take turns, and one has been called far more often than the other.
LOAD = """
    INSERT INTO tensors (run_id, output_id, seq, step, wall_time, execution_seq)
    SELECT 1, n % 300, n, n / 600 + n / 300 % 2 * 5000, 0, n / 300
    FROM generate_series(0, 119999) AS n
"""


@pytest.fixture
def loaded(connection):
    ensure_partitions(connection, 1)
    connection.execute("ALTER TABLE tensors_p0 SET (autovacuum_enabled = off)")
    connection.execute(LOAD)
    return connection


def share_read_for_one_step(connection):
    query = "SELECT * FROM tensors WHERE run_id = 1 AND step = 100"
    plan = "\n".join(line for (line,) in connection.execute(f"EXPLAIN ANALYZE {query}"))
    passed_over = sum(map(int, re.findall(r"Rows Removed by [\w ]+: (\d+)", plan)))
    return (passed_over + len(connection.execute(query).fetchall())) / 120_000


def test_after_a_load_one_step_is_found_without_reading_the_run(loaded):
    assert share_read_for_one_step(loaded) == 1

    refresh_statistics(loaded)

    assert share_read_for_one_step(loaded) < 0.1


@on_one_server
def test_a_second_session_indexes_a_long_load(loaded):
    loaded.execute("ANALYZE tensors_p0")

    with Summariser(loaded, 1) as summariser:
        summariser.note_sent(120_000)

    assert share_read_for_one_step(loaded) < 0.1


@on_one_server
def test_refreshing_passes_over_a_busy_table_and_leaves_the_settings_alone(connection, db_url):
    ensure_partitions(connection, 1)
    connection.execute(LOAD.replace("119999", "9999"))
    settings = (
        "SELECT current_setting('lock_timeout'), current_setting('default_statistics_target')"
    )
    before = connection.execute(settings).fetchall()

    with psycopg.connect(db_url) as other:
        other.execute("LOCK tfarchive.tensors_p0 IN SHARE UPDATE EXCLUSIVE MODE")
        refresh_statistics(connection)
    with connection.transaction():
        refresh_statistics(connection)

        assert connection.execute(settings).fetchall() == before
    counted = connection.execute("SELECT reltuples FROM pg_class WHERE relname = 'tensors_p0'")
    assert counted.fetchall() == [(10_000,)]


@pytest.mark.parametrize("numbers", [[], [0], [-1, None, 2**31 - 1]])
def test_integer_arrays_arrive_as_they_were_given(connection, numbers):
    ensure_partitions(connection, 1)
    wide = [None if each is None else each << 32 for each in numbers]

    copy_rows(connection, executions, [(1, 0, 0, 0, 0.0, None, None, 0, 0, wide, [], numbers)])

    stored = connection.execute("SELECT input_tensor_ids, output_device_numbers FROM executions")
    assert stored.fetchall() == [(wide, numbers)]


def send_in_background(connection, *blocks):
    """Each block is 20,000 timing rows, far more than a socket holds, or an error to raise."""
    ensure_partitions(connection, 1)
    with copy_columns(connection, node_stats, run_id=1, in_background=True) as copy:
        for block in blocks:
            if isinstance(block, BaseException):
                raise block
            rows = {"run_id": 1, "position": np.arange(20_000), "node_id": 1, "thread_id": 0}
            copy.write(20_000, {**rows, "profile_id": block})


def test_rows_sent_in_the_background_all_arrive(connection):
    send_in_background(connection, 1, 2, 3, 4)

    counted = "SELECT profile_id, count(DISTINCT position) FROM node_stats GROUP BY 1 ORDER BY 1"
    assert connection.execute(counted).fetchall() == [(each, 20_000) for each in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("mishap", "error"),
    [(None, psycopg.errors.NotNullViolation), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_while_sending_in_the_background_is_raised_and_stores_nothing(
    connection, mishap, error
):
    with pytest.raises(error):
        send_in_background(connection, 1, 2, mishap, 4)

    assert connection.execute("SELECT count(*) FROM node_stats").fetchone() == (0,)


def test_rows_that_differ_in_their_nulls_and_arrays_arrive_in_one_write(connection):
    ensure_partitions(connection, 1)
    wide, narrow = [[], [-1, 2**62], [5]], [[2**31 - 1], [], []]
    values = dict.fromkeys(executions.columns.keys(), 1) | {
        "seq": np.arange(3),
        "step": np.array([7, 8, 9]),
        "input_tensor_ids": Lists.of(wide),
        "output_tensor_ids": Lists.of([[]] * 3),
        "output_device_numbers": Lists.of(narrow),
    }

    with copy_columns(connection, executions) as copy:
        copy.write_uneven(3, values, {"step": np.array([False, True, False])})

    query = "SELECT step, input_tensor_ids, output_device_numbers FROM executions ORDER BY seq"
    assert connection.execute(query).fetchall() == list(
        zip([7, None, 9], wide, narrow, strict=True)
    )
