import json

import pytest

from archive import UsageError
from archive.formats.errors import FormatError
from archive.ingest.tag_sources import PathPattern, parse_tag_file
from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.operation import small_dump

TAGS = {"owner": "Zoë", "lr": "1e-3", "flags": "a=1 #2"}
LINES = '# a comment\n\nowner = Zoë\nlr=1e-3\nflags="a=1 #2"\n'
JSON = '{\n"owner": "Zoë", "lr": 1e-3,\n"flags": "a=1 #2", "unset": null}\n'


@pytest.mark.parametrize("text", [LINES, JSON], ids=["lines", "json"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_tag_file_reads_the_same_however_it_was_saved(text, newline, encoding):
    assert parse_tag_file(text.replace("\n", newline).encode(encoding)) == TAGS


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (" resnet  # nightly", "resnet"),
        ("resnet\t#nightly, a=b", "resnet"),
        (" # unset", ""),
        (" #ff0000 # red", "#ff0000"),
        ("#7", "#7"),
        (" PR#7", "PR#7"),
        (" https://example.org/a?b=1#top  # docs", "https://example.org/a?b=1#top"),
        (' "PR #7"  # the "fix"', "PR #7"),
        (" '# 1'", "# 1"),
        (" it's fine # isn't it", "it's fine"),
        (r' "C:\new\table"', r"C:\new\table"),
        (' "" # empty', ""),
    ],
)
def test_a_comment_is_no_part_of_a_value(written, value):
    assert parse_tag_file(f"key ={written}".encode()) == {"key": value}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a=1\nowner: me", "line 2 is not KEY=VALUE"),
        (b"owner  # as in owner=me", "line 1 is not KEY=VALUE"),
        (b"a=1\na=2", "'a' twice"),
        (b'{"a": 1, "a": 2}', "'a' twice"),
        (b'{"a": {"b": 1}}', "value of 'a'"),
        (b'{"a": 1', "not valid JSON"),
        (b"[1]", "array"),
        (b"name=a\0b", "not valid text"),
        ("owner=Zoë\n".encode("cp1252"), "save it as UTF-8"),
        (b"#" * 70_000, "larger than 64 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_tag_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(FormatError, match=cause):
        parse_tag_file(content)


@pytest.mark.parametrize(
    ("pattern", "tags"),
    [
        ("{series}/seed-{seed}", {"series": "res.net", "seed": "7"}),
        ("{team}/*/*/", {"team": "vision"}),
        ("/logs/{team}/**", {"team": "vision"}),
        ("logs/**/seed-{the seed}", {"the seed": "7"}),
        (r"seed-(?P<seed>\d+)(?P<retry>b)?", {"seed": "7"}),
        ("/{team}/*/*", None),
        ("eed-{seed}", None),
        ("{team}/res.ne./*", None),
    ],
)
def test_a_pattern_takes_tags_from_whole_parts_of_the_path(pattern, tags):
    assert PathPattern.parse(pattern).tags_of("/logs/vision/res.net/seed-7") == tags


@pytest.mark.parametrize("pattern", ["logs/*", "{a}/{a}", "{a", "{}", "{a=b}", "(?P<a>"])
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(UsageError):
        PathPattern.parse(pattern)


def test_a_late_tag_file_ends_as_one_that_was_there_from_the_start(
    archive, db_url, make_database, tmp_path
):
    folder = small_dump(tmp_path / "resnet" / "first")
    command = ("ingest", tmp_path, "--path-tags", "{series}/*", "--tag", "owner=ci")
    tfarchive(*command, db=db_url)
    (folder / "TFArchive-Tags.json").write_text(json.dumps({"series": "x", "amp": True}))

    late = tfarchive(*command, db=db_url)

    assert archive.tags("first") == {"series": "resnet", "owner": "ci", "amp": "true"}
    assert "'series' was not applied to first (has 'resnet', not 'x')" in late.stderr
    tfarchive(*command, db=(clean := make_database()))
    assert digest(db_url) == digest(clean)


def test_a_malformed_tag_file_is_a_problem_until_it_is_mended_or_removed(archive, tmp_path):
    files = [small_dump(tmp_path / name) / "tfarchive-tags.txt" for name in ("mended", "removed")]
    for file in files:
        file.write_text("good=1\noops")

    first, second = archive.ingest(tmp_path), archive.ingest(tmp_path)

    assert [(p.file, p.kind) for p in first.problems] == [(str(f), "bad_tags") for f in files]
    assert first.added["graph_traces"] == 6
    assert archive.tags("mended") == {}
    assert archive.sql("SELECT DISTINCT health FROM run_summary").tuples == [("finite",)]
    assert (second.problems, second.known_problems) == ([], 2)
    files[0].write_text("good=1")
    files[1].unlink()
    assert archive.ingest(tmp_path).known_problems == 0
    assert archive.tags("mended") == {"good": "1"}


def test_a_value_that_the_first_release_stored_with_its_comment_is_mended(archive, tmp_path):
    written = {
        "series": "resnet  # nightly",
        "title": '"PR #7" # the fix',
        "unset": "# later",
        "edited": "a # b",
        "quoted": '"a # b"',
    }
    lines = (f"{key} = {value}\n" for key, value in written.items())
    (small_dump(tmp_path / "run") / "tfarchive-tags.txt").write_text("".join(lines))
    archive.ingest(tmp_path)
    archive.tag("run", written | {"edited": "a # by hand", "quoted": "a # b"})

    archive.ingest(tmp_path)

    assert archive.tags("run") == {
        "series": "resnet",
        "title": "PR #7",
        "unset": "",
        "edited": "a # by hand",
        "quoted": "a # b",
    }


def test_a_reused_folder_does_not_relabel_its_earlier_run(archive, tmp_path):
    for number in (1, 2):
        folder = small_dump(tmp_path / "nightly", started=1_700_000_000 + number)
        (folder / "tfarchive-tags.txt").write_text(f"commit={'a' * number}")
        archive.ingest(tmp_path)

    assert [archive.tags(run) for run in ("latest~1", "latest")] == [
        {"commit": "a"},
        {"commit": "aa"},
    ]


def test_a_name_or_tag_that_was_not_applied_is_mentioned(archive, db_url, tmp_path):
    folder = small_dump(tmp_path / "run")
    first = tfarchive("ingest", folder, "--name", "one", "--tag", "a=1", db=db_url)

    second = tfarchive(
        *("ingest", folder, "--name", "two", "--tag", "a=2", "--tag", "b=3"), db=db_url
    )

    assert "not applied" not in first.stderr
    assert second.code == 0
    assert "--name was not applied to one (not two)" in second.stderr
    assert "'a' was not applied to one (has '1', not '2')" in second.stderr
    assert archive.tags("one") == {"a": "1", "b": "3"}


def test_a_pattern_that_misses_a_new_run_says_so(db_url, tmp_path):
    folder = small_dump(tmp_path / "run")
    result = tfarchive("ingest", folder, "--path-tags", "seed-{seed}", db=db_url)
    assert f"--path-tags does not match {folder}" in result.stderr
