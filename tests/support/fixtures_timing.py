import pytest

from archive import Archive
from tests.support.samples import sample
from tests.support.timed_runs import TimedRuns

RECORDED = (
    *("rm_fast", "rm_slow", "rm_fast_repeat"),
    *("profiler_fast", "profiler_slow", "profiler_fast_busy"),
    *("train_healthy", "train_broken", "train_shifted", "mode_no_tensor", "mode_full_health"),
    *("killed_ring", "ring_overflow"),
)


@pytest.fixture(scope="session")
def recorded_url(make_database):
    """Runs of real TensorFlow. Shared between tests, so only read it."""
    url = make_database()
    with Archive(url) as archive:
        archive.ingest(*map(sample, RECORDED))
    return url


@pytest.fixture(scope="session")
def recorded(recorded_url):
    with Archive(recorded_url, read_only=True) as archive:
        yield archive


@pytest.fixture(scope="session")
def shared_url(make_database):
    return make_database()


@pytest.fixture
def runs(shared_url, tmp_path):
    """Makes runs in an archive that is emptied of them afterwards, which beats a new database."""
    with Archive(shared_url) as archive:
        yield TimedRuns(archive, shared_url, tmp_path)
        with archive.database.connect() as connection:
            connection.execute("DELETE FROM runs; DELETE FROM run_identities")
