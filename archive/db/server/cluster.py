"""Makes the private server's data folder, and chooses its settings."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from archive.db.server.account import Account
from archive.db.server.programs import Programs
from archive.db.server.sockets import PORT
from archive.errors import UnavailableError
from archive.files.flushing import flush_folder

SUPERUSER = "postgres"
ROLE = DATABASE = "tfarchive"

# Given on the command line, where no configuration file can undo them. The socket lies in the data
# folder, which PostgreSQL itself insists is closed to other users; being relative, its path is
# never too long for the server.
ISOLATION = (
    "listen_addresses=",
    "unix_socket_directories=.",
    "unix_socket_permissions=0700",
    f"port={PORT}",
)

_TUNING = """
# Bulk loads on a machine with other work to do. Every commit is still flushed to disk.
shared_buffers = 256MB
work_mem = 32MB
maintenance_work_mem = 256MB
wal_level = minimal
max_wal_senders = 0
wal_buffers = 16MB
wal_compression = off
wal_writer_delay = 20ms
wal_init_zero = off
max_wal_size = 2GB
checkpoint_timeout = 15min
random_page_cost = 1.1
max_locks_per_transaction = 256
jit = off
# Containers have a small /dev/shm, and systemd empties it when a user logs out.
dynamic_shared_memory_type = mmap
log_checkpoints = off
log_min_error_statement = panic
"""

# tfarchive works as an ordinary role here too, so a query cannot read files or run programs.
_FIRST_STATEMENTS = f"""\
CREATE ROLE {ROLE} LOGIN
CREATE DATABASE {DATABASE} OWNER {ROLE} STRATEGY file_copy
SELECT enumvals FROM pg_settings WHERE name = 'default_toast_compression'
"""


def create_cluster(data: Path, programs: Programs, lock: IO[Any], *, durable: bool) -> None:
    """Builds the folder aside and renames it, so that `data` is either whole or absent."""
    draft = data.with_name(f"{data.name}.unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    account = Account.for_initdb()

    def run(program: Path, *arguments: str, script: str = "") -> str:
        result = account.run([program, *arguments], data=draft, holding=lock, script=script)
        if result.returncode != 0:
            raise UnavailableError(
                f"The private server could not be set up in {data.parent}: {cause(result.stdout)}."
            )
        return result.stdout

    try:
        account.take_over(draft)
        # The C locale sorts alike under every C library, so a system upgrade spoils no index.
        identity = (f"--username={SUPERUSER}", "--auth=trust", "--encoding=UTF8", "--locale=C")
        with _runnable_initdb(programs.folder) as initdb:
            run(initdb, *identity, "--no-sync")
        single_user = ("--single", "-F", "-c", "exit_on_error=on", "postgres")
        has_lz4 = "lz4" in run(programs.folder / "postgres", *single_user, script=_FIRST_STATEMENTS)
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write(_TUNING + ("default_toast_compression = lz4\n" if has_lz4 else ""))
        if durable:
            with _runnable_initdb(programs.folder) as initdb:
                run(initdb, "--sync-only")
        draft.rename(data)
        flush_folder(data.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _runnable_initdb(folder: Path) -> Iterator[Path]:
    """Yields initdb, or a copy if its path is odd: it hands its own real path to a shell."""
    if set('"$`\\').isdisjoint(str(folder.resolve())):
        yield folder / "initdb"
        return
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="tfarchive-initdb-") as name:
        stand_in = Path(name, folder.name)
        stand_in.mkdir()
        for path in (stand_in.parent, stand_in):
            path.chmod(0o755)
        for sibling in set(folder.parent.iterdir()) - {folder}:
            stand_in.with_name(sibling.name).symlink_to(sibling)
        (stand_in / "postgres").symlink_to(folder / "postgres")
        yield Path(shutil.copy(folder / "initdb", stand_in))


def cause(output: str) -> str:
    """Finds the line of a PostgreSQL program's output that says why it failed."""
    lines = output.strip().splitlines()
    for line in lines:
        for marker in ("PANIC:", "FATAL:", "error:"):
            if marker in line and "the database system is" not in line:
                return line.partition(marker)[2].strip().rstrip(".")
    return lines[-1].strip().rstrip(".") if lines else "it ended without a message"
