import socket
import sys

import psycopg
import pytest
from werkzeug import Response

from tests.support.cli import tfarchive
from tests.support.digest import digest
from tests.support.dumps import Dump

pytestmark = pytest.mark.slow


@pytest.fixture
def url(s3, tmp_path):
    dump = Dump(tmp_path / "run")
    dump.execute("AddV2")
    return s3.upload(dump.write(), "run")


def ingest(url, db_url):
    return tfarchive("ingest", url, "--retries", 0, db=db_url)


def stored(db_url, query):
    with psycopg.connect(db_url, options="-c search_path=tfarchive") as connection:
        return connection.execute(query).fetchall()


@pytest.mark.parametrize("missing", ["s3://no-such-bucket/run", "{bucket}other", "{bucket}ru"])
def test_a_missing_bucket_or_prefix_is_wrong_usage(s3, url, db_url, missing):
    result = ingest(missing.format(bucket=s3.url()), db_url)
    assert result.code == 2
    assert "no such bucket, or nothing under that prefix" in result.stderr


def test_a_watcher_waits_for_a_prefix_that_is_not_there_yet(s3, archive, tmp_path):
    polls = archive.watch(s3.url("later"), interval=0.01)
    assert next(polls).runs == []
    s3.upload(Dump(tmp_path / "run").write(), "later")
    assert [each.run for each in next(polls).runs] == ["later"]


def test_an_unreachable_store_is_an_outage(url, db_url, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://me:hunter2@127.0.0.1:{port}")
        result = ingest(url, db_url)
    assert result.code == 4
    assert "object store is unavailable" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("status", "code", "can_list"),
    [
        (403, "InvalidAccessKeyId", False),
        (403, "AccessDenied", True),
        (400, "ExpiredToken", True),
        (500, "InternalError", True),
    ],
)
def test_a_refusing_store_is_an_outage_and_no_files_problem(
    s3, url, db_url, status, code, can_list
):
    refusal = s3.error(status, code, f"No, {s3.secret}")
    s3.interfere = lambda request: refusal if request.range or not can_list else None
    result = ingest(url, db_url)
    assert result.code == 4
    assert stored(db_url, "SELECT * FROM problems") == []
    assert s3.secret not in result.stderr + str(stored(db_url, "SELECT * FROM ingests"))

    s3.interfere = None
    assert ingest(url, db_url).code == 0


def test_credentials_that_arrive_later_are_picked_up(s3, url, db_url, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    result = ingest(url, db_url)
    assert result.code == 4
    assert "credentials" in result.stderr

    file.write_text("[default]\naws_access_key_id = renewed\naws_secret_access_key = dummy\n")
    assert ingest(url, db_url).code == 0
    assert "Credential=renewed/" in s3.requests[-1].headers["Authorization"]


def test_one_denied_or_frozen_object_is_reported_and_passed_over(s3, url, db_url):
    s3.put("run/frozen", b"x", StorageClass="GLACIER")
    s3.put("run/private", b"x")
    denial = s3.error(403, "AccessDenied")
    s3.interfere = lambda request: denial if request.path.endswith("private") else None

    assert ingest(url, db_url).code == 1
    assert stored(db_url, "SELECT file, detail FROM problems ORDER BY 1") == [
        (f"{url}/frozen", "It cannot be read: it is in cold storage."),
        (f"{url}/private", "It cannot be read: the store denies access to it."),
    ]
    assert digest(db_url)["executions"][0] == 1


def test_throttling_and_a_broken_answer_are_retried(s3, url, db_url):
    broken = Response(iter([b"x"]), 206, {"Content-Length": "9", "Connection": "close"})
    failures = [s3.error(503, "SlowDown"), None, s3.error(503, "SlowDown"), broken]
    s3.interfere = lambda _: failures.pop(0) if failures else None

    assert ingest(url, db_url).code == 0
    assert not failures
    assert digest(db_url)["executions"][0] == 1


@pytest.mark.parametrize(
    "given",
    [
        "s3://key:hunter2/x@bucket/run",
        "s3://bucket/run?X-Amz-Signature=hunter2",
        "ftp://me:hunter2@127.0.0.1/run",
    ],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(s3, db_url, given):
    result = ingest(given, db_url)
    assert result.code == 2
    assert "hunter2" not in result.stderr + str(stored(db_url, "SELECT * FROM ingests"))
    assert s3.requests == []


@pytest.mark.parametrize(("scheme", "package"), [("s3", "s3fs"), ("gs", "gcsfs")])
def test_a_missing_extra_is_named(db_url, monkeypatch, scheme, package):
    monkeypatch.setitem(sys.modules, package, None)
    result = ingest(f"{scheme}://bucket/run", db_url)
    assert result.code == 2
    assert f"{scheme}:// needs the package {package}: run `" in result.stderr
    assert f" -m pip install {package}`." in result.stderr
