import pytest

from archive import UnknownRunError, UsageError
from archive.db.run_tables import drop_run
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump
from tests.support.runs import add_run
from tests.support.samples import sample


@pytest.fixture
def url(db_url, connection):
    add_run(connection, "one", started_at="2025-06-01 12:00", tags={"series": "a", "gpu": "t4"})
    add_run(connection, "two", started_at="2025-06-02 23:59", tags={"series": "a"})
    add_run(connection, "three", started_at="2025-06-03 00:00")
    return db_url


def names(url, *filters):
    return [run["run"] for run in tfarchive("runs", *filters, "--format", "json", db=url).json]


def test_runs_are_filtered_by_name_tag_and_date(url):
    assert names(url) == ["three", "two", "one"]
    assert names(url, "t") == ["three", "two"]
    assert names(url, "--tag", "series=a") == ["two", "one"]
    assert names(url, "--tag", "series=a", "--tag", "gpu=t4") == ["one"]
    assert names(url, "--since", "2025-06-02", "--until", "2025-06-02") == ["two"]
    assert names(url, "--since", "1h") == []


def test_an_empty_list_says_why(db_url, connection):
    assert "tfarchive ingest" in tfarchive("runs", db=db_url).stderr
    add_run(connection, "one")
    assert "the archive has 1" in tfarchive("runs", "--health", "finite", db=db_url).stderr


def test_tags_are_set_and_removed_all_or_none(url):
    def tags(*arguments):
        result = tfarchive("tag", "one", *arguments, "--format", "json", db=url)
        return {row["key"]: row["value"] for row in result.json}

    assert tags("series=b=c", "note=", "--remove", "gpu") == {"series": "b=c", "note": ""}
    assert tfarchive("tag", "one", "fine=1", "b\x1bad=1", db=url).code == 2
    assert tfarchive("tag", "one", "fine=1", "--remove", "fine", db=url).code == 2
    assert tags() == {"series": "b=c", "note": ""}
    assert "had no tag 'x'" in tfarchive("tag", "one", "--remove", "x", db=url).stderr


def test_a_number_given_as_a_tag_at_ingest_becomes_text(archive, tmp_path):
    archive.ingest(Dump(tmp_path).write(), tags={"lr": 0.1})
    assert archive.tags("latest") == {"lr": "0.1"}


def test_a_new_name_must_be_free_and_no_reference(url):
    for name in ("two", "latest", "latest~3", "42", " "):
        assert tfarchive("rename", "one", name, db=url).code == 2
    assert tfarchive("rename", "on", "exp/1 'x'", db=url).stdout == "Renamed one to exp/1 'x'.\n"
    assert names(url) == ["three", "two", "exp/1 'x'"]


def test_delete_asks_first(url):
    unasked = tfarchive("delete", "one", db=url, stdin="y\n")
    assert (unasked.code, "--yes" in unasked.stderr) == (2, True)
    for answer in ("\n", "no\n", ""):
        assert "Nothing was" in tfarchive("delete", "one", db=url, stdin=answer, terminal=80).stderr
    assert len(names(url)) == 3
    assert "(one)?" in tfarchive("delete", "one", db=url, stdin="y\n", terminal=80).stderr
    assert names(url) == ["three", "two"]


def test_delete_resolves_every_reference_before_it_begins(url):
    assert tfarchive("delete", "one", "absent", "--yes", db=url).code == 2
    assert tfarchive("delete", "latest", "latest", "three", "--yes", db=url).code == 0
    assert names(url) == ["two", "one"]


@pytest.mark.parametrize("command", [["delete", "night-1", "--yes"], ["rename", "night-1", "old"]])
def test_a_name_that_is_gone_is_no_prefix_of_another(db_url, connection, command):
    for name in ("night-1", "night-10"):
        add_run(connection, name)

    first, repeated = (tfarchive(*command, db=db_url) for _ in range(2))

    assert (first.code, repeated.code) == (0, 2)
    assert "deleted or renamed" in repeated.stderr
    assert tfarchive("show", "night-1", db=db_url).code == 2
    add_run(connection, "night-1")
    assert tfarchive("delete", "night-1", "--yes", db=db_url).code == 0


@pytest.mark.parametrize("command", ["delete -y", "prune", "unpin", "tag --remove gpu"])
def test_whatever_destroys_takes_no_prefix(db_url, connection, command):
    add_run(connection, "night-10", tags={"gpu": "t4"})
    if command == "unpin":
        tfarchive("pin", "night-10", db=db_url)
    before = digest(db_url)

    result = tfarchive(*command.split(), "night-1", db=db_url)

    assert (result.code, "only whole names: night-10" in result.stderr) == (2, True)
    assert digest(db_url) == before


def test_the_library_destroys_by_no_prefix_either(archive, connection):
    add_run(connection, "night-10")
    for destroy in (archive.delete, archive.prune, archive.unpin):
        with pytest.raises(UnknownRunError, match="whole names"):
            destroy("night-1")
    assert archive.resolve("night-1").pruned_at is None


def test_a_pinned_run_stops_a_delete_before_it_begins(url, archive):
    unpinned_when_resolved = archive.resolve("two")
    archive.pin("two")

    result = tfarchive("delete", "one", "two", "--yes", db=url)

    assert (result.code, "unpin" in result.stderr) == (2, True)
    with pytest.raises(UsageError, match="a pin protects two"):
        archive.delete(unpinned_when_resolved)
    assert names(url) == ["three", "two", "one"]


def test_a_run_pinned_while_its_delete_waits_is_left_whole(archive, connection, db_url):
    archive.ingest(sample("train_broken"))
    run = archive.pin("train_broken")
    before = digest(db_url)
    assert not drop_run(connection, run.run_id)
    assert digest(db_url) == before


def test_a_reader_who_may_not_write_is_told_so(url):
    read_only = f"{url}{'&' if '?' in url else '?'}options=-cdefault_transaction_read_only%3Don"
    result = tfarchive("rename", "one", "other", db=read_only)
    assert (result.code, "does not allow" in result.stderr) == (2, True)
