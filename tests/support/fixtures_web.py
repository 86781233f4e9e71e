"""Clients of the web server: one in this process, and a real browser on a real socket."""

import os
import shutil
import threading
from contextlib import ExitStack, contextmanager

import pytest

from archive.db.database import Database
from archive.web.access import Access

# Unless a test gives an `access` of its own, servers have this token, and clients and tabs send it.
TOKEN = "the-token-of-the-tests"
SIGNED_IN = {"Authorization": f"Bearer {TOKEN}"}

_QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def web_client(url, access=None, **settings):
    from fastapi.testclient import TestClient

    from archive.web.server import create_app

    app = create_app(Database.resolve(url), access or Access(token=TOKEN), **settings)
    with TestClient(
        app, base_url="http://localhost", headers=None if access else SIGNED_IN
    ) as client:
        yield client


@contextmanager
def running_site(url, access=None):
    """The address of a server on a free loopback port."""
    from archive.web import server

    with server.listen("127.0.0.1", 0) as listener:
        address = server.address(listener).rstrip("/")
        app = server.create_app(Database.resolve(url), access or Access(token=TOKEN))
        site = server.make_server(app)
        thread = threading.Thread(target=site.run, args=[[listener]])
        thread.start()
        try:
            yield address
        finally:
            site.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def web(samples_url):
    """A client of the archive of samples."""
    with web_client(samples_url) as client:
        yield client


@pytest.fixture
def open_web():
    """Call it with a database's URL, and what else `create_app` takes, for a client."""
    with ExitStack() as stack:
        yield lambda *given, **settings: stack.enter_context(web_client(*given, **settings))


# Playwright keeps an event loop running in the tests' thread, so it must not outlast its module.
@pytest.fixture(scope="module")
def chromium():
    """TFARCHIVE_CHROMIUM, else one on PATH. Once that is set, a missing browser is a failure."""
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    program = os.environ.get("TFARCHIVE_CHROMIUM") or next(filter(None, found), None)
    if program is None:
        pytest.skip("No Chromium: put one on PATH, or name it in TFARCHIVE_CHROMIUM.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium puts a socket in TMPDIR, and dies if that path is long.
        browser = playwright.chromium.launch(
            executable_path=program, args=_QUIET_BROWSER, env=os.environ | {"TMPDIR": "/tmp"}
        )
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    """A browser tab. A script error, a dialog or anything that the policy blocks fails the test."""
    context = chromium.new_context(
        viewport={"width": 1360, "height": 900}, extra_http_headers=SIGNED_IN
    )
    page = context.new_page()
    troubles = []
    page.on("pageerror", troubles.append)
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Security Policy" in line.text and troubles.append(line.text))
    yield page
    context.close()
    assert troubles == []
