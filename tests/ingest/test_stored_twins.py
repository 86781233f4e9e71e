"""Release 0.1 made two runs of a profiled training, and none of one without a capture."""

import zipfile

import pytest

from archive import Archive
from tests.db.first_release import TWINS_DUMP, TWINS_EXPORT, restore, write_twin_logs
from tests.support.cli import tfarchive
from tests.support.queries import rows_of

pytestmark = pytest.mark.slow

FORMER_NAMES = {
    "first-20231114T221320": "first",
    "second-20231114T231320": "second",
    "second-20231115T001320": "second",
    "second-20231115T001322": "second",
}
RUNS = "SELECT run, started_at, profiles, node_stats, scalars FROM run_summary ORDER BY run"
ANSWERS = (
    RUNS,
    "SELECT run, split, name, step, value FROM metrics ORDER BY 1, 2, 3, 4",
    "SELECT run, step, step_us FROM profile_summary ORDER BY 1, 2, 3",
    "SELECT run, kind FROM run_caveats ORDER BY 1, 2",
    "SELECT run, previous_run FROM run_series ORDER BY 1",
)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_twin_logs(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="module")
def fresh_answers(postgres, logs):
    with Archive(postgres.create_archive()) as fresh:
        fresh.ingest(logs)
        return [rows_of(fresh, query) for query in ANSWERS]


def check_twins_are_one(archive, logs, fresh_answers):
    assert {name: archive.resolve(name).name for name in ("first", "first-20231114T221320")} == {
        "first": "first",
        "first-20231114T221320": "first",
    }
    assert archive.tags("first") == {"owner": "vision", "commit": "abc"}
    assert archive.show("first")["is_pinned"]

    report = archive.ingest(logs)

    assert {run.run: run.added["scalars"] for run in report.runs} == {
        "first": 6,
        "second": 12,
        "third": 3,
    }
    assert [rows_of(archive, query) for query in ANSWERS] == fresh_answers
    assert {name: archive.resolve(name).name for name in FORMER_NAMES} == FORMER_NAMES
    assert set(archive.verify().column("verdict")) == {"ok"}
    assert not archive.ingest(logs).added


def test_twins_in_the_database_become_one_run(postgres, logs, fresh_answers):
    restore(url := postgres.create_empty_database(), TWINS_DUMP)

    told = tfarchive("db", "upgrade", db=url).stderr
    assert "6 stored runs were parts of 3 trainings" in told
    assert "Ingest your log folders again" in told

    with Archive(url) as archive:
        check_twins_are_one(archive, logs, fresh_answers)


def test_exported_twins_become_one_run(archive, tmp_path, logs, fresh_answers):
    with zipfile.ZipFile(TWINS_EXPORT) as packed:
        packed.extractall(tmp_path)

    archive.ingest(tmp_path)

    check_twins_are_one(archive, logs, fresh_answers)
    again = archive.ingest(tmp_path)
    assert (again.added, again.problems) == ({}, [])
