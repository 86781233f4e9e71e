"""Databases for every test. Other shared fixtures are in tests/support/fixtures_*.py."""

import os
import shutil
from pathlib import Path

import pytest

from archive.db.database import Database
from archive.db.server import PrivateServer
from archive.db.server.programs import find_programs
from tests.support.postgres import running_server

pytest_plugins = [
    f"tests.support.{path.stem}"
    for path in sorted((Path(__file__).parent / "support").glob("fixtures_*.py"))
]


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_developers_archive(tmp_path_factory):
    """Covers the fixtures of wider scope, which are built before any test's own."""
    home = tmp_path_factory.mktemp("homes") / "session"
    fetched = home.with_name("fetched")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TFARCHIVE_DB", raising=False)
        patch.delenv("TFARCHIVE_REQUIRE_DB", raising=False)
        patch.setenv("TFARCHIVE_HOME", str(home))
        if not {"TFARCHIVE_TEST_SERVER", "TFARCHIVE_TEST_CITUS"} & os.environ.keys():
            # A machine without PostgreSQL then fetches it once, and not for every home.
            patch.setenv("TFARCHIVE_PG_BIN", str(find_programs(fetched).folder))
        yield home.parent
    _clear_away(home)
    _clear_away(fetched)


def _clear_away(home):
    PrivateServer(home).stop(immediately=True)
    # pytest keeps its folders for a while, and these two are large.
    (home / "reserve").unlink(missing_ok=True)
    shutil.rmtree(home / "programs", ignore_errors=True)


@pytest.fixture(autouse=True)
def private_home(_away_from_the_developers_archive, request, monkeypatch):
    """This test's own TFARCHIVE_HOME, not yet made. A server left running there is stopped."""
    home = _away_from_the_developers_archive / f"{abs(hash(request.node.nodeid)):x}"
    monkeypatch.setenv("TFARCHIVE_HOME", str(home))
    yield home
    _clear_away(home)


@pytest.fixture(scope="session")
def postgres():
    with running_server() as server:
        yield server


@pytest.fixture(scope="session")
def make_database(postgres):
    """Call it for the URL of a new, empty archive that lasts until the session ends."""
    return postgres.create_archive


@pytest.fixture
def db_url(postgres):
    """An archive with the schema and no runs."""
    url = postgres.create_archive()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def empty_db_url(postgres):
    """A database without the schema."""
    url = postgres.create_empty_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def connection(db_url):
    with Database.resolve(db_url).connect() as connection:
        yield connection
