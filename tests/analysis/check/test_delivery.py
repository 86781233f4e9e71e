"""`--notify`: each piece of news arrives once, and the URL's secret goes nowhere else."""

import json
import math
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from archive import Archive
from tests.support.cli import tfarchive
from tests.support.event_logs import START, write_training
from tests.support.timed_runs import changed
from tests.support.webhook import SECRET, webhook


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.fixture
def slower(runs):
    """An archive whose second run is news."""
    runs.add_all([changed(1), changed(2)], steps=6)
    return runs


def check_new(runs, *urls):
    return tfarchive("check", "--new", *(f"--notify={url}" for url in urls), db=runs.url)


def test_news_is_sent_once_with_its_cause_and_a_command(slower, hook, monkeypatch):
    monkeypatch.setenv("TFARCHIVE_NOTIFY", hook.url)
    assert [check_new(slower).code for _ in range(2)] == [1, 0]
    [post] = hook.posts
    assert (post["title"], post["type"]) == ("run1: slower", "failure")
    assert "step time 10 ms > 20" in post["message"]
    assert post["message"].endswith("Look further: tfarchive compare run0 run1")


def test_a_failed_delivery_is_repeated_to_that_url_alone_and_tells_no_secret(slower, hook):
    with webhook() as other:
        hook.status = 500
        failed = [check_new(slower, hook.url, other.url) for _ in range(2)]
        hook.status = 200
        mended = [check_new(slower, hook.url, other.url) for _ in range(2)]

    assert [result.code for result in failed + mended] == [1, 4, 0, 0]
    assert hook.titles == other.titles == ["run1: slower"]
    assert "URL 1 (JSON): it answered with HTTP 500" in failed[0].stderr
    assert SECRET not in f"{failed}{mended}{slower.archive.sql('TABLE checks').tuples}"


def test_the_news_of_a_long_history_is_one_message_but_for_the_latest(runs, hook):
    for night in range(22):
        loss = math.nan if night % 2 else 0.5
        write_training(runs.folder / f"n{night}", START + 1000 * night, losses=[loss])
    runs.archive.ingest(runs.folder)
    with webhook() as other:
        other.status = 500
        codes = [check_new(runs, hook.url, other.url).code]
        other.status = 200
        codes += [check_new(runs, hook.url, other.url).code for _ in range(2)]

    assert (codes, hook.posts) == ([1, 0, 0], other.posts)
    latest = [f"n{night}: diverged" for night in (17, 19, 21)]
    assert hook.titles == ["8 earlier runs failed their checks", *latest]
    *lines, last = hook.posts[0]["message"].split("\n")
    assert lines == [f"n{n}: diverged. Look further: tfarchive why n{n}" for n in range(15, 0, -2)]
    listed = tfarchive(*shlex.split(last.partition(": tfarchive ")[2]), db=runs.url)
    assert listed.stdout.count("tfarchive why") == 11


def test_two_jobs_at_once_send_once(slower, hook):
    def job(_):
        with Archive(slower.url) as archive:
            archive.check_new()
            return archive.send_news(hook.url).sent

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(job, range(2))) == [[], ["run1"]]
    assert len(hook.posts) == 1


@pytest.mark.parametrize("url", [f"nowhere://{SECRET}", SECRET, f"json://[{SECRET}", " "])
def test_a_wrong_url_is_refused_before_anything_is_judged(runs, url):
    runs.add(steps=1)
    result = check_new(runs, url)
    assert (result.code, SECRET in result.stderr, len(runs.archive.check_results())) == (
        2,
        False,
        0,
    )


def test_a_second_url_that_is_taken_for_a_path_is_not_repeated(runs, hook):
    result = tfarchive(
        "ingest", runs.folder, "--watch", "--notify", hook.url, hook.url, db=runs.url
    )
    assert (result.code, "json:// is not supported" in result.stderr) == (2, True)
    assert SECRET not in f"{result}{runs.archive.sql('TABLE ingests').tuples}"


def test_a_missing_extra_is_named(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    result = check_new(runs, "json://127.0.0.1")
    command = shlex.split(result.stderr.split("`")[1])
    assert (result.code, command) == (2, [sys.executable, "-m", "pip", "install", "apprise"])


def test_a_web_address_is_a_webhook_and_names_stay_text(slower, hook):
    slower.archive.rename("run1", "$(x) @all <b>")
    check_new(slower, f"http://{hook.address}/in?token={SECRET}")
    [post], run_id = hook.posts, slower.archive.resolve("latest").run_id

    assert hook.paths == [f"/in?token={SECRET}"]
    assert post["title"] == f"Run {run_id} failed its check"
    assert post["message"].startswith("$(x) \N{FULLWIDTH COMMERCIAL AT}all <b> failed")
    assert post["message"].endswith(f"tfarchive compare run0 {run_id}")


@pytest.mark.slow
def test_a_watcher_tells_of_its_own_runs_and_hides_the_url(runs, hook, tmp_path):
    runs.add_all([{"other": 10_000}, {"other": 90_000}], steps=6)
    watched = tmp_path / "watched"
    watched.mkdir()
    for folder in [runs.write(changed(level), steps=6) for level in (1, 2)]:
        folder.rename(watched / folder.name)
    hook.status = 503
    command = [sys.executable, "-m", "archive", "--db", runs.url, "ingest", watched, "--watch"]
    options = ["--interval", "0.1", "--log-format", "json", "--notify", hook.url]
    lines = []
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as watcher:
        try:
            for line in watcher.stderr:
                lines.append(line)
                if (event := json.loads(line)["event"]) == "undelivered":
                    hook.status = 200
                elif event == "sent":
                    break
            title = Path(f"/proc/{watcher.pid}/cmdline").read_text()
        finally:
            watcher.terminate()

    assert hook.titles == ["run3: slower"]
    assert "--notify" in title
    assert SECRET not in title + "".join(lines)
