"""The commands, for a role that was given `db grant-read`."""

from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.samples import sample

RUN = "train_broken"
READING = [
    ("status",),
    ("why", RUN),
    ("profile", "profiler_fast"),
    ("compare", "mode_full_tensor", RUN),
    ("history",),
    ("prune", RUN, "--dry-run"),
]
WRITING = [
    ("ingest", sample("non_ascii")),
    ("tag", RUN, "a=b"),
    ("pin", RUN),
    ("prune", RUN),
    ("delete", RUN, "--yes"),
]


def test_a_reader_gets_answers_and_is_plainly_refused_any_change(postgres, stocked_url):
    role = postgres.create_role()
    assert tfarchive("db", "grant-read", role, db=stocked_url).code == 0
    url, before = postgres.url_as(stocked_url, role), digest(stocked_url)

    for command in READING:
        assert tfarchive(*command, db=url).code == 0, command
    for command in WRITING:
        result = tfarchive(*command, db=url)
        assert (result.code, "permission denied" in result.stderr) == (2, True), command
    assert digest(stocked_url) == before
