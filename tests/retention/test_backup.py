"""The commands of docs/operating.md."""

import subprocess

import pytest

from archive import Archive
from archive.db.database import Database
from archive.db.server.programs import find_programs
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.samples import sample

pytestmark = pytest.mark.slow


@pytest.fixture
def back_up_and_restore(private_home, tmp_path):
    def both(source, target):
        programs, backup = find_programs(private_home, None).folder, tmp_path / "archive.dump"
        dump = ["--format=custom", "--schema=tfarchive", f"--file={backup}", source]
        restore = ["--no-owner", "--no-acl", "--single-transaction", f"--dbname={target}", backup]
        subprocess.run([programs / "pg_dump", *dump], check=True)
        subprocess.run([programs / "pg_restore", *restore], check=True)

    return both


def test_a_restored_backup_is_the_same_archive_and_carries_on(
    stocked, stocked_url, empty_db_url, back_up_and_restore
):
    stocked.prune("profiler_fast")
    back_up_and_restore(stocked_url, empty_db_url)
    assert digest(empty_db_url) == digest(stocked_url)
    with Archive(empty_db_url) as restored:
        report = restored.ingest(sample("train_broken"), sample("mode_shape"))
        outcomes = {run.run: run.outcome for run in report.runs}
        assert outcomes == {"train_broken": "unchanged", "mode_shape": "new"}
        assert "mismatch" not in restored.verify().column("verdict")

    with Database.resolve(empty_db_url).connect() as connection:
        connection.execute("SET search_path = ''")
        views = connection.execute("SELECT viewname FROM pg_views WHERE schemaname = 'tfarchive'")
        for (view,) in views.fetchall():
            connection.execute(f"SELECT * FROM tfarchive.{view} LIMIT 1")
        origins = connection.execute("SELECT * FROM tfarchive.nonfinite_origins('train_broken')")
        assert (
            origins.fetchall()
            == stocked.sql("SELECT * FROM nonfinite_origins('train_broken')").tuples
        )


def test_an_archive_moves_from_the_private_server_to_a_shared_one(
    empty_db_url, back_up_and_restore
):
    tfarchive("ingest", sample("mode_full_health"), "--tag", "moved=yes")
    private_url = tfarchive("db", "url").stdout.strip()
    back_up_and_restore(private_url, empty_db_url)
    assert digest(empty_db_url) == digest(private_url)
    assert tfarchive("verify", db=empty_db_url).stdout == "1 run: 1 ok.\n"
    assert tfarchive("ingest", sample("mode_shape"), db=empty_db_url).code == 0
