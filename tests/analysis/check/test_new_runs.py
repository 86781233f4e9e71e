"""`check --new`: each run gets one verdict, and only a new way of failing is news."""

from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.timed_runs import OPS, changed

STEPS = 6


def add(runs, *levels, **how):
    return runs.add_all([changed(level) for level in levels], steps=STEPS, **how)


def states(archive):
    """A letter for each run, oldest first: Unjudged, Pass, News or Repeat."""
    letters = {"too_little_evidence": "U", "pass": "P", "fail": "N"}
    rows = reversed(archive.check_results())
    return "".join("R" if row["is_repeat"] else letters[row["verdict"]] for row in rows)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([1, 1, 2, 2, 2, 4], "UPNRPN"),  # A level that has lasted is the baseline.
        ([1, 1, 2, 1, 1, 2], "UPNPPN"),  # A failure that comes back is news again.
        ([1, 1, 1, 2, 9], "UPPNN"),  # So is one that is much worse than the last.
    ],
)
def test_only_a_new_way_of_failing_is_news(runs, levels, expected):
    add(runs, *levels)
    runs.archive.check_new()
    assert states(runs.archive) == expected


def test_nights_that_arrive_one_by_one_exit_with_1_on_their_news_alone(runs):
    codes = []
    for level in (1, 1, 2, 2, 2):
        add(runs, level)
        codes.append(tfarchive("check", "--new", db=runs.url).code)
    assert (codes, states(runs.archive)) == ([0, 0, 1, 0, 0], "UPNRP")
    again = tfarchive("check", "--new", db=runs.url)
    assert (again.code, again.stdout) == (0, "0 runs judged, 0 new failures.\n")


def test_another_op_or_part_that_fails_is_news(runs):
    runs.add_all([OPS, OPS, changed(norm=1.5), changed(norm=1.5, pool=1.4)], steps=STEPS)
    checks = runs.archive.check_new(parts="ops")
    assert states(runs.archive) == "UPNN"
    assert [news.stored["detail"].split()[0] for news in checks.news] == ["norm", "pool"]


def test_a_run_that_cannot_be_judged_does_not_make_a_repeat_news(runs):
    for size in (10**6, 10**6, 10**7, None, 10**7):
        runs.add(steps=2, memory={"conv": size})
    runs.archive.check_new()
    assert states(runs.archive) == "UPNUR"


def test_news_names_its_cause_and_a_command_that_works(runs):
    add(runs, 1, 1, tags={"commit": "a1b2"})
    add(runs, 2, tags={"commit": "c3d4"})
    shown = tfarchive("check", "--new", db=runs.url).stdout
    assert "run0: the first of its series" in shown
    assert "run2: slower" in shown
    assert "Changed since run1: commit a1b2 > c3d4." in shown
    assert "failed: slower" in tfarchive("show", "run2", db=runs.url).stdout
    [stored] = runs.archive.check_results("run2")
    assert stored["next_command"] == "tfarchive compare run1 run2"
    assert tfarchive(*stored["next_command"].split()[1:], db=runs.url).code == 0


def test_a_tag_leaves_the_runs_of_other_teams_alone(runs):
    add(runs, 1, tags={"team": "a"})
    add(runs, 2, tags={"team": "b"})
    result = tfarchive("check", "--new", "--tag", "team=a", "--format", "json", db=runs.url)
    assert (result.code, [row["run"] for row in result.json]) == (0, ["run0"])


def test_two_jobs_at_once_judge_each_run_once(runs):
    names = add(runs, 1, 1, 2, 2)

    def job(_):
        with Archive(runs.url) as archive:
            return [each.result.run for each in archive.check_new().judged]

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(job, range(2))
    assert (sorted(first + second), states(runs.archive)) == (names, "UPNR")


def test_a_verdict_outlasts_pruning_restoring_and_an_export(runs, tmp_path):
    names = add(runs, 1, 2)
    archive = runs.archive
    archive.check_new()
    stored = "SELECT run, verdict, is_repeat, checked_at, detail FROM check_results ORDER BY run"
    before = archive.sql(stored).tuples

    archive.prune(*names)
    archive.ingest(*(runs.folder / name for name in names), restore=True)
    archive.export_parquet(names[1], output=tmp_path / "export")
    archive.delete(names[1], reclaim=False)
    archive.ingest(tmp_path / "export", restore=True)

    assert archive.check_new().judged == ()
    assert archive.sql(stored).tuples == before
    assert set(archive.verify().column("verdict")) == {"ok"}


def test_junit_has_a_case_for_each_part_and_keeps_names_as_text(runs):
    op, name = "a<b>&\x1b\uffff", '<run a="1">'
    baseline = runs.add({**OPS, op: 1000}, steps=STEPS)
    runs.add({**OPS, op: 9000}, name=name, steps=STEPS)
    result = tfarchive("check", name, "--baseline", baseline, "--format", "junit", db=runs.url)

    root = ElementTree.fromstring(result.stdout)
    cases = {case.get("name"): case[0] for case in root.iter("testcase")}
    assert (result.code, root[0].get("name"), root.get("failures")) == (1, name, "2")
    assert (cases["health"].tag, cases["ops"].tag) == ("skipped", "failure")
    assert cases["ops"].get("message").startswith("a<b>&\\x1b\ufffd ")


def test_junit_fails_on_news_alone(runs):
    add(runs, 1, 1, 2, 2)
    result = tfarchive("check", "--new", "--format", "junit", db=runs.url)
    junitparser = pytest.importorskip("junitparser")
    suites = list(junitparser.JUnitXml.fromstring(result.stdout.encode()))
    failed = [[case.name for case in suite if case.is_failure] for suite in suites]
    assert failed == [[], [], ["step"], []]
    assert [suite.failures for suite in suites] == [0, 0, 1, 0]
    assert "skipped" not in ElementTree.fromstring(result.stdout).attrib


@pytest.mark.parametrize(
    "arguments", ["", "--new latest", "--new --baseline x", "latest --tag a=b", "x --notify a://b"]
)
def test_wrong_usage_judges_nothing(shared_url, arguments):
    result = tfarchive("check", *arguments.split(), db=shared_url)
    assert (result.code, result.stdout) == (2, "")
