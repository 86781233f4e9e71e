import pytest

from archive.db.database import Database
from tests.support.profiles import StoredRun


@pytest.fixture(scope="session")
def _profile_archive(make_database):
    with Database.resolve(make_database()).connect() as connection:
        yield connection


@pytest.fixture
def store(_profile_archive):
    """Call it with messages for a new run that holds them."""
    return lambda *items: StoredRun(_profile_archive).add(*items)
