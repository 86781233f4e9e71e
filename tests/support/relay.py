"""A proxy in front of a test's database, which can stop forwarding."""

import socket
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psycopg

from archive.db.urls import parse_url


class Relay:
    """Listens on a socket in `folder`. While `flowing` is clear, it accepts and says nothing."""

    def __init__(self, url):
        with psycopg.connect(url) as direct:
            self._host, self._port = direct.info.host, direct.info.port
        # Not TMPDIR, whose path may be too long for a socket.
        self._temporary = tempfile.TemporaryDirectory(prefix="tfarchive-relay-", dir="/tmp")
        self.folder = Path(self._temporary.name)
        self.socket_path = self.folder / ".s.PGSQL.5432"
        self.url = psycopg.conninfo.make_conninfo(
            **parse_url(url) | {"host": str(self.folder), "port": "5432"}
        )
        self.flowing = threading.Event()
        self.flowing.set()
        self._listener = socket.create_server(str(self.socket_path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._temporary.cleanup()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        is_local = self._host.startswith("/")
        with client, socket.socket(socket.AF_UNIX if is_local else socket.AF_INET) as server:
            server.connect(
                f"{self._host}/.s.PGSQL.{self._port}" if is_local else (self._host, self._port)
            )
            answers = threading.Thread(target=self._forward, args=[server, client], daemon=True)
            answers.start()
            self._forward(client, server)
            answers.join()

    def _forward(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                self.flowing.wait()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
