import pytest

from archive import Archive
from tests.analysis.profiles.test_devices import on_gpu
from tests.support.event_logs import write_training
from tests.support.postgres import ON_CITUS
from tests.support.samples import sample

# With a training's scalars and a GPU's capture, they fill every large table.
RUNS = ["train_broken", "mode_full_tensor", "mode_full_health", "rm_fast", "rm_slow"]


@pytest.fixture(scope="session")
def cluster(request):
    if not ON_CITUS:
        pytest.skip("TFARCHIVE_TEST_CITUS does not name the coordinator of a Citus cluster")
    return request.getfixturevalue("postgres")


@pytest.fixture(scope="session")
def plain_url(cluster, tmp_path_factory):
    """Some runs in an archive that is not distributed, in a database where it could be."""
    url = cluster.create_cluster_database()
    logs = tmp_path_factory.mktemp("logs")
    write_training(logs / "training")
    (logs / "gpu").mkdir()
    space = on_gpu(("gemm", {"tf_op": "mm:MatMul"}))
    (logs / "gpu" / "host.xplane.pb").write_bytes(space.SerializeToString())
    with Archive(url) as archive:
        archive.ingest(*map(sample, RUNS), logs)
    return url


@pytest.fixture(scope="session")
def _distributed(cluster, plain_url):
    url = cluster.copy_database(plain_url)
    with Archive(url) as archive:
        archive.distribute(cluster.SHARDS)
    return url


@pytest.fixture
def full_url(cluster, _distributed):
    """The same runs, in an archive that was distributed when it held them."""
    url = cluster.copy_database(_distributed)
    yield url
    cluster.drop_database(url)
