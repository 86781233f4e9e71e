"""Starts and stops the private server.

Two file locks keep order. Whoever starts or stops the server holds `control.lock`. Every process
that works on the data inherits `running.lock`, so it is free exactly when none is left, whatever a
pid file says after a crash or a reboot.
"""

import errno
import fcntl
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo

from archive.db.server import cluster
from archive.db.server.account import Account
from archive.db.server.disk import Disk
from archive.db.server.programs import find_programs
from archive.db.server.sockets import PORT, SOCKET_NAME, socket_folder
from archive.db.urls import format_url
from archive.errors import UnavailableError, UsageError

T = TypeVar("T")

# Long enough to replay, or to write out, a full write-ahead log on a slow disk.
_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 0.02
_LARGEST_LOG_BYTES = 10_000_000


def default_home() -> Path:
    if home := os.environ.get("TFARCHIVE_HOME"):
        return Path(home)
    data_home = Path(os.environ.get("XDG_DATA_HOME", ""))
    if data_home.is_absolute():
        return data_home / "tfarchive"
    try:
        return Path.home() / ".local" / "share" / "tfarchive"
    except RuntimeError:
        raise UsageError("This user has no home folder: set TFARCHIVE_HOME or pass --db.") from None


@dataclass(frozen=True)
class PrivateServer:
    home: Path
    durable: bool = True
    """False skips every flush to disk, for a server that will be thrown away."""

    @property
    def data(self) -> Path:
        return self.home / "data"

    @property
    def log(self) -> Path:
        return self.home / "server.log"

    @property
    def disk(self) -> Disk:
        return Disk(self.data, lambda: self._signal(signal.SIGHUP))

    def url(self, role: str = cluster.ROLE, database: str = cluster.DATABASE) -> str:
        with self._explained_failures():
            host = str(socket_folder(self.data))
        return format_url({"user": role, "dbname": database, "host": host, "port": str(PORT)})

    def conninfo(self, role: str = cluster.ROLE) -> str:
        """Gives a connection string that ignores PG* variables meant for some other server."""
        return make_conninfo(
            self.url(role),
            hostaddr="",
            options="",
            sslmode="disable",
            gssencmode="disable",
            channel_binding="disable",
            target_session_attrs="any",
        )

    def is_running(self) -> bool:
        with self._explained_failures(), suppress(FileNotFoundError):
            try:
                with (self.home / "running.lock").open("rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def connect(self, open_connection: Callable[[], T]) -> T:
        """Opens a connection, for which it starts the server or uses the reserve if need be."""
        with self._explained_failures():
            self._require_own_data()
            try:
                # On a full disk the server may crash at any moment, so room comes first.
                connection = None if self.disk.is_full() else open_connection()
            except psycopg.errors.ConnectionTimeout:
                raise  # A server that keeps us waiting is running already.
            except psycopg.OperationalError:
                connection = None
            if connection is None:
                with self.making_room(wait=False):
                    connection = open_connection()
            self.disk.keep_reserve()
            return connection

    @contextmanager
    def making_room(self, *, wait: bool = True) -> Iterator[None]:
        """Keeps the server running, with room to work in even if its disk is full."""
        self._require_own_data()
        with self.disk.using_reserve(wait=wait) as is_low:
            try:
                self.start()
                if is_low:
                    self._checkpoint()
                yield
            except (UnavailableError, psycopg.OperationalError) as error:
                if not self.disk.is_full():
                    raise
                raise UnavailableError(
                    f"The disk that holds {self.home} is full, and the private server's reserve"
                    " is used up: remove some other files from it, and try again."
                ) from error
            finally:
                if is_low:
                    self._checkpoint()

    def start(self) -> None:
        """Returns once the server takes connections, having set it up first if need be."""
        with self._explained_failures():
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._require_own_data()
            with self._locked("control.lock"):
                self._bring_up()

    def stop(self, *, immediately: bool = False) -> bool:
        """Ends the server and its sessions; False if it was not running.

        `immediately` is as good as a crash: the next start recovers from the log.
        """
        if not self.is_running():
            return False
        with self._explained_failures(), self._locked("control.lock"):
            for _ in self._polling("stop"):
                if not self.is_running():
                    break
                self._require_this_machine()
                self._signal(signal.SIGQUIT if immediately else signal.SIGINT)
        return True

    def pid(self) -> int | None:
        """Gives the id of the main process, unless the pid file is missing or stale."""
        try:
            pid = int((self.data / "postmaster.pid").read_bytes().partition(b"\n")[0])
        except (FileNotFoundError, ValueError):
            return None
        return pid if pid > 0 and _may_be_serving(pid, self.data) else None

    def major_version(self) -> int | None:
        """Reads the data folder's PostgreSQL version; None before there is a folder."""
        if not self.data.exists() or not any(self.data.iterdir()):
            return None
        try:
            return int((self.data / "PG_VERSION").read_text())
        except (FileNotFoundError, ValueError):
            raise UsageError(
                f"{self.data} is not a PostgreSQL data folder: choose another TFARCHIVE_HOME."
            ) from None

    def _signal(self, number: int) -> None:
        if pid := self.pid():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _checkpoint(self) -> None:
        """Has the server remove the log and the dropped files that it no longer needs."""
        with (
            suppress(psycopg.OperationalError),
            psycopg.connect(self.conninfo(cluster.SUPERUSER), autocommit=True) as connection,
        ):
            connection.execute("CHECKPOINT")

    def _bring_up(self) -> None:
        log_start = None
        for _ in self._polling("start"):
            if pq.PGconn.ping(self.conninfo().encode()) == pq.Ping.OK:
                return
            if self.is_running():
                self._require_this_machine()
            elif log_start is None:
                log_start = self._launch()
            else:
                said = self.log.read_bytes()[log_start:].decode(errors="replace")
                raise UnavailableError(
                    f"The private server did not start: {cluster.cause(said)} (see {self.log})."
                )

    def _launch(self) -> int:
        """Launches the server, and returns the offset in the log from which it writes."""
        with self._locked("running.lock") as lock:
            lock.truncate(0)
            lock.write(socket.gethostname().encode())
            programs = find_programs(self.home, self.major_version())
            if self.major_version() is None:
                cluster.create_cluster(self.data, programs, lock, durable=self.durable)
            account = Account.for_server()
            account.take_over(self.data)
            if self.pid() is None:
                # PostgreSQL would believe these if another process had been given the old pid.
                for name in ("postmaster.pid", f"{SOCKET_NAME}.lock"):
                    (self.data / name).unlink(missing_ok=True)
            settings = [*cluster.ISOLATION, *([] if self.durable else ["fsync=off"])]
            server = [str(programs.folder / "postgres"), *(f"--{setting}" for setting in settings)]
            if self.log.exists() and self.log.stat().st_size > _LARGEST_LOG_BYTES:
                self.log.replace(self.log.with_suffix(".log.old"))
            with _open_privately(self.log) as log:
                log_start = log.tell()
                # The shell exits at once, which leaves the server nobody's child to wait for.
                detached = ["/bin/sh", "-c", '"$@" &', "sh", *server]
                account.run(detached, data=self.data, holding=lock, log=log)
            return log_start

    def _require_own_data(self) -> None:
        """Keeps root from taking a user's archive over, as under a sudo that keeps HOME."""
        ours = (os.geteuid(), Account.for_server().uid, Account.for_initdb().uid)
        if self.data.exists() and self.data.stat().st_uid not in ours:
            raise UsageError(
                f"The archive in {self.home} belongs to another user: run tfarchive as that user,"
                " or choose another TFARCHIVE_HOME."
            )

    def _require_this_machine(self) -> None:
        machine = (self.home / "running.lock").read_text(errors="replace")
        if machine not in ("", socket.gethostname()) and self.pid() is None:
            raise UnavailableError(
                f"The private server in {self.home} is running on the machine {machine}:"
                " stop it there, or give both machines a shared server with --db."
            )

    @contextmanager
    def _locked(self, name: str) -> Iterator[IO[bytes]]:
        # Closed and never unlocked: unlocking would take the lock from its inheritors too.
        with _open_privately(self.home / name) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock

    def _polling(self, action: str) -> Iterator[None]:
        for _ in range(int(_TIMEOUT_SECONDS / _POLL_SECONDS)):
            yield
            time.sleep(_POLL_SECONDS)
        raise UnavailableError(
            f"The private server did not {action} in {_TIMEOUT_SECONDS} seconds (see {self.log})."
        )

    @contextmanager
    def _explained_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            may_pass = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM)
            raise (UnavailableError if may_pass else UsageError)(
                f"The private server cannot use {error.filename or self.home}: {error.strerror}."
            ) from error


def _open_privately(path: Path) -> IO[bytes]:
    return open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def _may_be_serving(pid: int, data: Path) -> bool:
    """False only when the process is surely not the server of this data folder."""
    process = Path("/proc", str(pid))
    try:
        os.kill(pid, 0)
        if not Path("/proc/self").exists():
            return True
        if b"postgres" not in (process / "cmdline").read_bytes():
            return False
    except OSError:
        return False
    try:
        return (process / "cwd").samefile(data)
    except PermissionError:  # Root in a container may not look.
        return True
    except OSError:
        return False
