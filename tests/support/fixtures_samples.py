"""Archives to test against."""

import pytest

from archive import Archive
from tests.support.samples import ROOT, SAMPLES


@pytest.fixture
def archive(db_url):
    """An empty archive of the test's own."""
    with Archive(db_url) as opened:
        yield opened


@pytest.fixture(scope="session")
def samples_url(make_database):
    """Every sample, each run named after its folder. Shared between tests, so only read it."""
    url = make_database()
    with Archive(url) as opened:
        opened.ingest(*SAMPLES.values())
    return url


@pytest.fixture(scope="session")
def samples(samples_url):
    with Archive(samples_url, read_only=True) as opened:
        yield opened


@pytest.fixture(scope="session")
def example_logs_url(make_database):
    """The log tree of the manual's examples. Shared between tests, so only read it."""
    url = make_database()
    with Archive(url) as opened:
        opened.ingest(ROOT / "examples" / "logs")
    return url
