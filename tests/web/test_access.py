import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from archive import UsageError
from archive.web import server
from archive.web.access import Access
from tests.support.cli import tfarchive
from tests.support.fixtures_web import running_site

pytestmark = pytest.mark.slow

TOKEN = "correct-horse-battery"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_names_are_answered(web, host):
    assert web.get("/api/runs", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example", "a@localhost", ""])
def test_other_names_are_refused(web, host):
    response = web.get("/api/runs", headers={"Host": host})
    assert response.status_code == 400
    assert "--allow-host" in response.text


def test_allowed_names_are_the_only_further_ones():
    access = Access("0.0.0.0", TOKEN, ("Archive.example",))
    assert access.accepts_host("archive.example:443")
    assert not access.accepts_host("other.example")
    assert Access("0.0.0.0", TOKEN).accepts_host("other.example")


def test_without_a_token_one_is_made_and_needed(open_web, samples_url):
    access = Access()
    assert access.token != Access().token
    client = open_web(samples_url, access)
    for path in ("/", "/runs/train_broken/source", "/api/runs", "/?token=", f"/?token={TOKEN}"):
        assert client.get(path).status_code == 401
    authorized = client.get("/api/runs", headers={"Authorization": f"Bearer {access.token}"})
    assert authorized.status_code == 200


def test_the_link_signs_in_and_leaves_the_token_out_of_the_address(open_web, samples_url):
    access = Access()
    client = open_web(samples_url, access)
    response = client.get(f"/?q=train&token={access.token}&tag=")
    assert response.url == "http://localhost/?q=train&tag="
    assert "train_broken" in response.text
    assert access.token not in response.text + str(response.history[0].headers)


def test_signing_out_ends_that_sign_in_and_no_other(open_web, samples_url):
    access = Access(token=TOKEN)
    leaving, staying = open_web(samples_url, access), open_web(samples_url, access)
    copies = []
    for client in (leaving, leaving, staying):
        assert client.post("/", data={"token": TOKEN}).status_code == 200
        copies.append({"Cookie": f"tfarchive={client.cookies['tfarchive']}"})
    assert leaving.post("/sign-out").status_code == 401
    assert not leaving.cookies
    assert [leaving.get("/", headers=copy).status_code for copy in copies] == [401, 401, 200]


def test_a_sign_in_expires(monkeypatch):
    monkeypatch.setattr("archive.web.access.SIGN_IN_SECONDS", -1)
    access = Access()
    assert not access.admits("", access.sign_in())


def test_a_browser_signs_in_and_out_of_two_servers_separately(tab, samples_url):
    with (
        running_site(samples_url, Access(token=TOKEN)) as first,
        running_site(samples_url, Access(token=TOKEN)) as second,
    ):
        for site in (first, second):
            tab.goto(f"{site}/runs/train_broken/source")
            assert tab.get_by_role("button", name="Sign out").count() == 0
            tab.get_by_label("Token").fill(TOKEN)
            tab.get_by_role("button", name="Sign in").click()
            tab.get_by_text("log_probs").first.wait_for()
        tab.get_by_role("button", name="Sign out").click()
        tab.get_by_label("Token").wait_for()
        tab.go_back()
        assert "log_probs" not in tab.content()
        assert tab.goto(first).status == 200


def test_a_short_token_is_refused_without_being_shown():
    result = tfarchive("serve", "--token", "hunter2")
    assert result.code == 2
    assert "at least 16" in result.stderr
    assert "hunter2" not in result.stderr


def test_with_a_token_every_route_but_health_needs_it(open_web, samples_url):
    client = open_web(samples_url, Access(token=TOKEN))
    paths = {*client.app.openapi()["paths"], "/", "/runs/1", "/runs/1/source", "/api/openapi.json"}
    answered = {path for path in paths if client.get(path).status_code != 401}
    assert answered == {"/api/health"}
    for wrong in (f"Bearer {TOKEN}x", "Bearer ", TOKEN, "Bearer é".encode()):
        assert client.get("/api/runs", headers={"Authorization": wrong}).status_code == 401
    assert client.get("/api/runs", params={"token": TOKEN}).status_code == 401
    assert client.get("/api/runs", headers=BEARER).status_code == 200


def test_signing_in_leads_to_the_page_that_was_asked_for(open_web, samples_url):
    client = open_web(samples_url, Access(token=TOKEN))
    assert "not the token" in client.post("/", data={"token": "wrong"}).text
    response = client.post("/?q=train", data={"token": TOKEN}, follow_redirects=False)
    assert response.headers["Location"] == "/?q=train"
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert TOKEN not in response.headers["Set-Cookie"]
    assert "train_broken" in client.get("/?q=train").text
    odd = client.post("http://localhost//a.example", data={"token": TOKEN}, follow_redirects=False)
    assert odd.headers["Location"] == "/a.example"


def test_nothing_can_be_changed_through_the_server(web):
    assert {method for path in web.app.openapi()["paths"].values() for method in path} == {"get"}
    assert web.post("/api/runs").status_code == 405
    with web.app.state.pool.archive() as archive, pytest.raises(UsageError, match="read-only"):
        archive.rename("train_broken", "other")


def test_a_slow_query_is_stopped_and_the_server_carries_on(open_web, db_url, connection):
    client = open_web(db_url, query_seconds=0.5)
    assert client.get("/api/health").status_code == 200
    with connection.transaction():
        connection.execute("LOCK TABLE runs")
        stopped = client.get("/")
    assert stopped.status_code == 504
    assert "--query-timeout" in stopped.text
    assert client.get("/").status_code == 200


def test_lost_connections_are_replaced(open_web, db_url, connection):
    client = open_web(db_url)
    assert client.get("/api/runs").json() == []
    connection.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename = user"
    )
    assert client.get("/api/runs").json() == []


def test_an_outage_is_reported_as_one(open_web, tmp_path, monkeypatch):
    monkeypatch.setattr("archive.web.pool._WAIT_SECONDS", 0.1)
    client = open_web(f"postgresql:///archive?host={tmp_path}")
    health = client.get("/health")
    assert (health.status_code, health.json()) == (503, {"status": "unavailable"})
    assert "Try again" in client.get("/").text


def test_a_port_that_is_taken_is_named(samples_url):
    with server.listen("127.0.0.1", 0) as taken:
        result = tfarchive("serve", "--port", taken.getsockname()[1], db=samples_url)
    assert result.code == 2
    assert "Choose another --port" in result.stderr


def test_serve_listens_on_loopback_logs_no_token_and_stops_cleanly(samples_url, monkeypatch):
    monkeypatch.setenv("TFARCHIVE_TOKEN", TOKEN)
    command = [sys.executable, "-m", "archive", "serve", "--port", "0", "--db", samples_url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            greeting = process.stdout.readline()
            address = greeting.split()[-1]
            assert address.startswith("http://127.0.0.1:"), greeting
            with httpx2.Client(base_url=address, trust_env=False, timeout=30) as client:
                assert client.get("/api/runs", headers=BEARER).status_code == 200
                assert client.get("/", params={"token": TOKEN}).status_code == 401
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.stdout.read() == ""
    assert process.returncode == 0


def test_serve_prints_a_link_that_signs_in_and_closes_its_log_to_others(
    samples_url, tmp_path, monkeypatch
):
    monkeypatch.delenv("TFARCHIVE_TOKEN", raising=False)
    command = [sys.executable, "-m", "archive", "serve", "--port", "0", "--db", samples_url]
    log = tmp_path / "serve.log"
    log.touch()
    log.chmod(0o644)
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            while "token=" not in log.read_text() and process.poll() is None:
                time.sleep(0.05)
            link = log.read_text().split()[-1]
            address, token = link.split("?token=")
            with httpx2.Client(trust_env=False, timeout=30, follow_redirects=True) as client:
                assert client.get(address).status_code == 401
                assert client.get(link).url == address
                for path in ("", "health", "api/runs", "static/page.css", "runs/none"):
                    head, whole = client.head(address + path), client.get(address + path)
                    assert (head.status_code, head.content) == (whole.status_code, b"")
                    assert int(head.headers["Content-Length"]) == len(whole.content)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert log.stat().st_mode & 0o777 == 0o600
    assert log.read_text().count(token) == 1


def test_more_requests_than_threads_and_connections_are_all_answered(web):
    with ThreadPoolExecutor(60) as clients:
        responses = list(clients.map(web.get, ["/api/runs?limit=1"] * 60))
    assert {response.status_code for response in responses} == {200}
