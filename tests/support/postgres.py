"""A real PostgreSQL server for the tests, and databases on it that belong to an ordinary role."""

import itertools
import os
import secrets
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import psycopg
from psycopg import sql

from archive.store.database import Database
from archive.store.server import PrivateServer
from archive.store.urls import format_url, parse_url


class Server:
    """Makes roles and databases through an administrator's URL, and removes them afterwards."""

    def __init__(self, admin_url):
        self.admin_url = admin_url
        self._prefix = f"tfarchive_test_{secrets.token_hex(4)}"
        self._numbers = itertools.count()
        self._password = secrets.token_hex(12)
        self._roles = []
        self._databases = set()
        self.owner = self.create_role()

    def administer(self, statement, *names, database=None):
        """Runs a statement as the administrator; `names` fill its {} as identifiers."""
        where = {"dbname": database} if database else {}
        with psycopg.connect(**parse_url(self.admin_url) | where, autocommit=True) as admin:
            admin.execute(sql.SQL(statement).format(*map(sql.Identifier, names)))

    def create_role(self):
        role = self._new_name()
        self.administer(f"CREATE ROLE {{}} LOGIN PASSWORD '{self._password}'", role)
        self._roles.append(role)
        return role

    def url(self, database, role=None):
        parameters = parse_url(self.admin_url) | {"dbname": database, "user": role or self.owner}
        parameters.pop("password", None)
        return format_url(parameters).replace("@", f":{quote(self._password)}@", 1)

    def url_as(self, url, role):
        return self.url(database_name(url), role)

    def create_empty_database(self, encoding="UTF8"):
        return self._create(f"TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")

    def create_archive(self):
        """The URL of a new database that holds the schema and no runs."""
        return self.copy_database(self._template)

    def copy_database(self, url):
        """Nobody may be connected to the original."""
        return self._create("TEMPLATE {}", database_name(url))

    def drop_database(self, url):
        self.administer("DROP DATABASE IF EXISTS {} WITH (FORCE)", database_name(url))
        self._databases.discard(url)

    def clean_up(self):
        for url in list(self._databases):
            self.drop_database(url)
        for role in self._roles:
            self.administer("DROP ROLE {}", role)

    @cached_property
    def _template(self):
        url = self.create_empty_database()
        Database.resolve(url).connect().close()
        return url

    def _create(self, options, *names):
        name = self._new_name()
        statement = f"CREATE DATABASE {{}} OWNER {{}} STRATEGY file_copy {options}"
        self.administer(statement, name, self.owner, *names)
        self._databases.add(self.url(name))
        return self.url(name)

    def _new_name(self):
        return f"{self._prefix}_{next(self._numbers)}"


def database_name(url):
    return parse_url(url)["dbname"]


@contextmanager
def running_server():
    """The server at TFARCHIVE_TEST_SERVER (a superuser's URL), else a throwaway private one."""
    if admin_url := os.environ.get("TFARCHIVE_TEST_SERVER"):
        server = Server(admin_url)
        try:
            yield server
        finally:
            server.clean_up()
        return
    with tempfile.TemporaryDirectory(prefix="tfarchive-test-") as home:
        private = PrivateServer(Path(home), durable=False)
        try:
            private.start()
            yield Server(private.url("postgres", "postgres"))
        finally:
            private.stop(immediately=True)
