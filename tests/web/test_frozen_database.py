"""A database that keeps its connections open and answers nothing."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.operation import eventually
from tests.support.relay import Relay

pytestmark = pytest.mark.slow

_WAITING = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'runs'::regclass"


@pytest.fixture
def relay(db_url, monkeypatch):
    monkeypatch.setattr("archive.web.pool._WAIT_SECONDS", 1.0)
    monkeypatch.setattr("archive.web.pool._ANSWER_SECONDS", 1)
    monkeypatch.setattr("archive.web.pool._PROBE_INTERVAL_SECONDS", 0.1)
    with Relay(db_url) as relay:
        yield relay


def test_every_request_gets_503_and_the_server_recovers(relay, open_web):
    client = open_web(relay.url)
    eventually(lambda: client.get("/").status_code == 200)
    relay.flowing.clear()
    with ThreadPoolExecutor(30) as clients:
        responses = list(clients.map(client.get, ["/", "/api/runs", "/health"] * 10))
    assert {response.status_code for response in responses} == {503}
    relay.flowing.set()
    eventually(lambda: client.get("/health").status_code == 200)
    assert client.get("/api/runs").json() == []


def test_a_query_under_way_is_given_up_long_before_its_time_limit(relay, open_web, connection):
    client = open_web(relay.url, query_seconds=3600)
    eventually(lambda: client.get("/health").status_code == 200)
    with ThreadPoolExecutor(1) as clients, connection.transaction():
        connection.execute("LOCK TABLE runs")
        response = clients.submit(client.get, "/api/runs")
        eventually(lambda: connection.execute(_WAITING).rowcount)
        with pytest.raises(TimeoutError):  # While the database answers, a slow query may go on.
            response.result(timeout=0.5)
        relay.flowing.clear()
        try:
            assert response.result(timeout=30).status_code == 503
        finally:
            relay.flowing.set()


def test_ctrl_c_stops_the_server_meanwhile(relay, monkeypatch):
    monkeypatch.delenv("TFARCHIVE_TOKEN", raising=False)
    command = [sys.executable, "-m", "archive", "serve", "--port", "0", "--db", relay.url]
    with subprocess.Popen(command, text=True, stderr=subprocess.PIPE) as process:
        try:
            health = process.stderr.readline().split()[-1].partition("?")[0] + "health"
            assert httpx2.get(health, trust_env=False, timeout=30).status_code == 200
            relay.flowing.clear()
            with pytest.raises(httpx2.ReadTimeout):
                httpx2.get(health, trust_env=False, timeout=0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
            assert process.stderr.read() == ""
        finally:
            process.kill()
