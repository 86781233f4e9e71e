"""An archive that release 0.1 filled and distributed upgrades as a plain one does."""

import pytest

from archive import Archive
from tests.db.citus.test_distributing import query
from tests.db.first_release import make
from tests.support.cli import tfarchive
from tests.support.digest import digest

pytestmark = pytest.mark.slow

USERS_VIEWS = {
    "faults": "SELECT op_name FROM nonfinite_origins('eager_fault')",
    "tensors": "SELECT count(*) FROM tfarchive.tensors",
    "timings": "SELECT count(*) FROM op_timings",
    "nodes": "SELECT count(*) FROM tfarchive.node_stats",
}


def test_the_first_releases_distributed_archive_opens_whole(cluster, tmp_path):
    release = make.unpack_release(tmp_path / "release")
    logs = make.write_twin_logs(make.write_logs(tmp_path / "logs"))
    plain, distributed = (cluster.create_cluster_database() for _ in range(2))
    make.run_release(distributed, release, "db", "distribute", "--shards", "2")
    for url in (plain, distributed):
        make.run_release(url, release, "ingest", logs, code=1)  # One sample is damaged.
    for name, definition in USERS_VIEWS.items():
        query(distributed, f"CREATE VIEW public.my_{name} AS {definition}")
    before = [sorted(query(distributed, f"TABLE public.my_{name}")) for name in USERS_VIEWS]

    assert [tfarchive("db", "upgrade", db=url).code for url in (plain, distributed)] == [0, 0]

    assert [sorted(query(distributed, f"TABLE public.my_{name}")) for name in USERS_VIEWS] == before
    assert digest(distributed) == digest(plain)
    assert tfarchive("verify", db=distributed).code == 0
    for url in (plain, distributed):
        with Archive(url) as archive:
            assert archive.ingest(logs).added["scalars"]
    assert digest(distributed) == digest(plain)
