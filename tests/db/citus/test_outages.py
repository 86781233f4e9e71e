from contextlib import contextmanager

import pytest
from psycopg import sql

from archive import Archive
from archive.db import citus
from archive.errors import UnavailableError
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump
from tests.support.postgres import database_name


def worker_of(cluster, url, run):
    with cluster.connect_as_admin(dbname=database_name(url)) as admin:
        [(host, port)] = admin.execute(
            "SELECT nodename, nodeport FROM pg_dist_shard_placement WHERE shardid ="
            " get_shard_id_for_distribution_column('tfarchive.tensors', tfarchive._run_id(%s))",
            [run],
        )
    return {"host": host, "port": port}


@contextmanager
def down(cluster, url, worker):
    """The worker drops this database's connections and takes no more. Other tests go on."""
    name = database_name(url)
    allow = sql.SQL("ALTER DATABASE {} ALLOW_CONNECTIONS {}")
    with cluster.connect_as_admin(**worker) as admin:
        admin.execute("SET citus.enable_ddl_propagation = off")
        admin.execute(allow.format(sql.Identifier(name), False))
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s",
            [name],
        )
        try:
            yield
        finally:
            admin.execute(allow.format(sql.Identifier(name), True))


def test_with_a_worker_down_a_query_that_needs_it_fails_whole(cluster, full_url, tmp_path):
    before = digest(full_url)
    needs_it = [
        ("sql", "SELECT count(*) FROM tensors"),
        ("sql", "SELECT run, seq FROM tensor_health"),
        ("tensors", "train_broken"),
        ("verify", "train_broken"),
        ("export", "train_broken", "--to", "parquet", "--output", tmp_path),
        ("delete", "train_broken", "--yes"),
    ]
    with down(cluster, full_url, worker_of(cluster, full_url, "train_broken")):
        for command in needs_it:
            result = tfarchive(*command, db=full_url)
            assert (result.code, result.stdout) == (4, ""), command
        assert len(tfarchive("runs", "--format", "json", db=full_url).json) == 7
    assert digest(full_url) == before


def test_an_ingest_that_met_a_worker_down_ends_as_a_clean_one(
    cluster, db_url, make_database, tmp_path
):
    dump, clean_url = Dump(tmp_path / "live"), make_database()
    dump.execute("AddV2")
    assert tfarchive("ingest", dump.write(), db=db_url).code == 0
    dump.execute("AddV2", nan=1)
    with down(cluster, db_url, worker_of(cluster, db_url, "live")):
        assert tfarchive("ingest", dump.write(), "--retries", 0, db=db_url).code == 4
    for url in (db_url, clean_url):
        assert tfarchive("ingest", dump.folder, db=url).code == 0
    assert digest(db_url) == digest(clean_url)


def test_a_writer_waits_for_a_commit_that_its_worker_has_not_finished(
    cluster, full_url, monkeypatch
):
    monkeypatch.setattr(citus, "RECOVERY_SECONDS", 0.2)
    where = worker_of(cluster, full_url, "rm_fast") | {"dbname": database_name(full_url)}
    with cluster.connect_as_admin(**where) as worker, Archive(full_url) as archive:
        worker.execute("BEGIN; PREPARE TRANSACTION 'citus_in_doubt'")
        try:
            with pytest.raises(UnavailableError, match="interrupted commit"):
                archive.delete("rm_fast")
        finally:
            worker.execute("COMMIT PREPARED 'citus_in_doubt'")
        archive.delete("rm_fast")
