"""A real PgBouncer in front of a test's database."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from archive.db.urls import format_url, parse_url
from tests.support.operation import eventually
from tests.support.relay import Relay

_NOBODY = 65534


@contextmanager
def running_pooler(program, url, mode, pool_size):
    login = parse_url(url)
    user, database = login["user"], login["dbname"]
    # PgBouncer refuses to run as root, and no other account can reach a private server's socket.
    with Relay(url) as relay:
        folder = relay.folder
        (folder / "users").write_text(f'"{user}" "{login["password"]}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n{database} = host={folder} port=5432\n[pgbouncer]\n"
            f"unix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = trust\n"
            f"auth_file = {folder}/users\npool_mode = {mode}\ndefault_pool_size = {pool_size}\n"
        )
        account = _NOBODY if os.geteuid() == 0 else None
        for path in (folder, *folder.iterdir()) if account else ():
            os.chown(path, account, -1)
        with subprocess.Popen([program, "-q", folder / "pgbouncer.ini"], user=account) as process:
            try:
                address = {"host": str(folder), "port": "6432", "user": user, "dbname": database}
                eventually((folder / ".s.PGSQL.6432").exists)
                yield format_url(address)
            finally:
                process.kill()


@pytest.fixture
def pooled():
    """Call it with a database's URL and a pool mode for the URL of a PgBouncer in front of it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        pytest.skip("PgBouncer is not installed.")
    with ExitStack() as stack:
        yield lambda url, mode, pool_size=1: stack.enter_context(
            running_pooler(program, url, mode, pool_size)
        )
