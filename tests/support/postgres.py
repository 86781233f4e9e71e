"""A real PostgreSQL server for the tests, and databases on it that belong to an ordinary role."""

import itertools
import os
import secrets
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from psycopg import sql

from archive.db import citus
from archive.db.database import Database
from archive.db.distribution import distribute
from archive.db.server import PrivateServer
from archive.db.urls import format_url, parse_url

ON_CITUS = bool(os.environ.get("TFARCHIVE_TEST_CITUS"))

needs_one_snapshot = pytest.mark.skipif(ON_CITUS, reason="the nodes of a cluster share no snapshot")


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


class Cluster(Server):
    """A Citus cluster, whose archives are distributed. Each database exists on every node."""

    SHARDS = 4

    def __init__(self, admin_url):
        with psycopg.connect(admin_url) as admin:
            self.workers = citus.workers(admin)
            [self._coordinator] = admin.execute(
                "SELECT nodename, nodeport FROM pg_dist_node WHERE groupid = 0"
            )
        super().__init__(admin_url)

    def administer(self, statement, *names, database=None):
        """On each node by itself. With a `database`, passing it on is left to Citus."""
        if database:
            super().administer(statement, *names, database=database)
        else:
            self._on_every_node(sql.SQL(statement).format(*map(sql.Identifier, names)))

    def create_cluster_database(self, *, with_workers=True):
        """An empty database in which Citus is set up."""
        url = self.create_empty_database()
        self._on_every_node("CREATE EXTENSION citus", dbname=database_name(url))
        with (
            self.connect_as_admin() as turn,
            self.connect_as_admin(dbname=database_name(url)) as admin,
        ):
            # Adding a node rewrites the cluster's roles, so test processes take turns.
            turn.execute("SELECT pg_advisory_lock(0)")
            admin.execute("SELECT citus_set_coordinator_host(%s, %s)", self._coordinator)
            for worker in self.workers if with_workers else ():
                admin.execute("SELECT citus_add_node(%s, %s::int)", worker)
        return url

    def copy_database(self, url):
        """Citus's own background connections to the original are ended first."""
        name = database_name(url)
        self.administer("ALTER DATABASE {} ALLOW_CONNECTIONS false", name)
        try:
            others = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = {}"
            self._on_every_node(sql.SQL(others).format(name))
            return super().copy_database(url)
        finally:
            self.administer("ALTER DATABASE {} ALLOW_CONNECTIONS true", name)

    def drop_database(self, url):
        """It is closed first, or Citus's background connections would come straight back."""
        if url in self._databases:
            self.administer("ALTER DATABASE {} ALLOW_CONNECTIONS false", database_name(url))
            try:
                super().drop_database(url)
            except psycopg.errors.ObjectInUse:  # One of them was already on its way in.
                super().drop_database(url)

    def connect_as_admin(self, **where):
        return psycopg.connect(**parse_url(self.admin_url) | where, autocommit=True)

    @cached_property
    def _template(self):
        url = self.create_cluster_database()
        with Database.resolve(url).connect() as connection:
            distribute(connection, self.SHARDS)
        return url

    def _on_every_node(self, statement, **where):
        def run(node):
            with self.connect_as_admin(**node, **where) as admin:
                admin.execute("SET citus.enable_ddl_propagation = off")
                admin.execute(statement)

        nodes = [{}, *({"host": host, "port": port} for host, port in self.workers)]
        with ThreadPoolExecutor() as threads:
            list(threads.map(run, nodes))


def database_name(url):
    return parse_url(url)["dbname"]


@contextmanager
def running_server():
    """The cluster at TFARCHIVE_TEST_CITUS or the server at TFARCHIVE_TEST_SERVER, each a
    superuser's URL, else a throwaway private server."""
    coordinator_url = os.environ.get("TFARCHIVE_TEST_CITUS")
    if admin_url := coordinator_url or os.environ.get("TFARCHIVE_TEST_SERVER"):
        server = (Cluster if coordinator_url else Server)(admin_url)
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
