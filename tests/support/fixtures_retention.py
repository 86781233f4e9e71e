import pytest

from archive import Archive
from archive.db.database import Database
from tests.support.samples import sample

# Between them, these have rows in nearly every table.
STOCK = ("train_broken", "mode_full_tensor", "damaged_crc", "rm_session/events", "profiler_fast")


@pytest.fixture(scope="session")
def _stocked_template(make_database):
    url = make_database()
    with Archive(url) as archive:
        for name, _, part in (each.partition("/") for each in STOCK):
            archive.ingest(sample(name) / part, tags={"team": "vision"})
    return url


@pytest.fixture
def stocked_url(postgres, _stocked_template):
    """An archive of five runs, which the test may change."""
    url = postgres.copy_database(_stocked_template)
    yield url
    postgres.drop_database(url)


@pytest.fixture
def stocked(stocked_url):
    with Archive(stocked_url) as archive:
        yield archive


@pytest.fixture
def sql(stocked_url):
    with Database.resolve(stocked_url).connect() as connection:
        yield connection
