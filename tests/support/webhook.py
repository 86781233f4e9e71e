"""A web server on loopback that keeps what is posted to it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SECRET = "hunter2token"


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"json://{self.address}/{SECRET}"
        self.status = 200
        self.paths, self.posts = [], []

    @property
    def titles(self):
        return [post["title"] for post in self.posts]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.paths.append(self.path)
        if self.server.status == 200:
            self.server.posts.append(post)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.path.encode())  # As many servers do, it quotes the secret back.

    def log_message(self, *_):
        pass


@contextmanager
def webhook():
    with Webhook() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
