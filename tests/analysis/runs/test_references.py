import pytest

from archive import Archive, UnavailableError, UnknownRunError
from archive.db.database import Database
from tests.support.runs import add_run

# In order of id, which is not the order of time.
RUNS = [
    ("nightly/a", "2025-06-03"),
    ("nightly/ab", "2025-06-01"),
    ("latest_try", "2025-06-02"),
    ("20250604-lr", "2025-06-02"),
    ("100%_done", "2025-05-01"),
    ("9lives", "2025-04-01"),
]


@pytest.fixture(scope="module")
def archive(make_database):
    with Database.resolve(make_database()).connect() as connection:
        for name, started_at in RUNS:
            add_run(connection, name, started_at=started_at)
        yield Archive.using(connection)


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("nightly/a", "nightly/a"),
        ("lat", "latest_try"),
        ("100%", "100%_done"),
        ("2", "nightly/ab"),
        (2, "nightly/ab"),
        ("20250604", "20250604-lr"),
        ("latest", "nightly/a"),
        ("latest~0", "nightly/a"),
        ("latest~1", "20250604-lr"),
        ("latest~2", "latest_try"),
    ],
)
def test_a_reference_finds_its_run(archive, reference, name):
    assert archive.resolve(reference).name == name


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("night", "2 runs: nightly/a, nightly/ab"),
        ("nigthly/ab", "did you mean 'nightly/ab'"),
        ("/data/experiments/9lives/", "did you mean '9lives'"),
        ("latest~6", "the oldest is latest~5"),
        ("9", "no run with the id 9: did you mean '9lives'"),
        ("9" * 30, "no run"),
        ("%", "no run"),
        ("", "empty"),
        ("a\0b", "no run"),
        ("\udcff", "no run"),
    ],
)
def test_a_bad_reference_is_explained(archive, reference, message):
    with pytest.raises(UnknownRunError, match=message):
        archive.resolve(reference)


def test_a_run_without_a_start_time_counts_from_its_archiving(connection):
    add_run(connection, "undated")
    add_run(connection, "old", started_at="2001-01-01")
    assert Archive.using(connection).resolve("latest").name == "undated"


@pytest.mark.parametrize(
    ("limit", "offset", "ids", "hidden"),
    [
        (2, 0, [1, 2], 4),
        (2, 3, [4, 5], 1),
        (6, 0, [1, 2, 3, 4, 5, 6], 0),
        (0, 0, [], 6),
        (None, 5, [6], 0),
        (2, 9, [], 0),
        (10**20, 4, [5, 6], 0),
    ],
)
def test_a_page_counts_the_rows_after_it(archive, limit, offset, ids, hidden):
    rows = archive.sql("SELECT run_id FROM runs ORDER BY 1", limit=limit, offset=offset)
    assert (rows.column("run_id"), rows.hidden) == (ids, hidden)


def test_closing_leaves_a_lent_connection_open(connection):
    with Archive.using(connection) as archive:
        archive.runs()
    assert not connection.closed


def test_an_archive_connects_only_when_asked_and_again_after_a_loss(
    db_url, connection, private_home
):
    Archive().close()
    assert not private_home.exists()
    with Archive(db_url) as archive:
        pid = archive.sql("SELECT pg_backend_pid() AS pid")[0]["pid"]
        connection.execute("SELECT pg_terminate_backend(%s::int, 5000)", [pid])
        with pytest.raises(UnavailableError):
            archive.runs()
        assert len(archive.runs()) == 0
