import tarfile
from pathlib import Path

import pytest

from archive import Archive


@pytest.fixture(scope="session")
def revisions_url(make_database, tmp_path_factory):
    """An archive of the runs that programs/README.md lists."""
    folder = tmp_path_factory.mktemp("revisions")
    with tarfile.open(Path(__file__).with_name("runs.tar.xz")) as packed:
        # Debian 12's Python has no filters, and newer ones warn unless one is chosen.
        packed.extraction_filter = getattr(tarfile, "data_filter", None)
        packed.extractall(folder)
    url = make_database()
    with Archive(url) as archive:
        archive.ingest(folder)
    return url


@pytest.fixture
def revisions(revisions_url):
    with Archive(revisions_url, read_only=True) as archive:
        yield archive
