"""Installs PostgreSQL from conda-forge, for a machine that has none."""

import asyncio
import fcntl
import logging
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from archive.db.server.sockets import short_path
from archive.errors import UnavailableError

_log = logging.getLogger(__name__)

# The room that conda's packages leave in their programs for the path of their folder.
_LONGEST_PREFIX = 255
_DOWNLOADS = "downloads"


def install(major: int, prefix: Path) -> None:
    """Installs PostgreSQL into `prefix`, unless that holds a finished installation."""
    built_in = short_path(prefix, _LONGEST_PREFIX)
    # The programs have their folder's path built in, so one that was moved is installed anew.
    receipt = prefix / "installed-at"

    def is_installed() -> bool:
        with suppress(FileNotFoundError):
            return receipt.read_bytes() == os.fsencode(prefix)
        return False

    if is_installed():
        return
    _make_readable_folder(prefix.parent)
    with (prefix.parent / "install.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed():
            return
        _log.warning("Fetching PostgreSQL %d from conda-forge into %s, once.", major, prefix)
        shutil.rmtree(prefix, ignore_errors=True)  # What a killed fetch left.
        _make_readable_folder(prefix)
        # A process of its own has its own umask, and works inside a notebook's event loop.
        result = subprocess.run(
            [sys.executable, "-P", "-m", __name__, str(major), built_in],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            umask=0o022,
            pass_fds=[lock.fileno()],
        )
        # Only now, since after a failure its threads go on writing until the process ends.
        shutil.rmtree(prefix if result.returncode else prefix / _DOWNLOADS, ignore_errors=True)
        if result.returncode != 0:
            cause = " ".join(result.stderr.split()).rstrip(".") or "the fetch was killed"
            raise UnavailableError(
                f"PostgreSQL {major} is not installed and could not be fetched ({cause}):"
                " install it with the system's package manager, or pass --db."
            )
        receipt.write_bytes(os.fsencode(prefix))


def _make_readable_folder(folder: Path) -> None:
    """Makes a folder that all can read, whatever the umask. Existing ones are left alone."""
    for missing in [path for path in (*reversed(folder.parents), folder) if not path.exists()]:
        missing.mkdir(exist_ok=True)
        missing.chmod(0o755)


async def _fetch(major: int, prefix: Path) -> None:
    import rattler

    cache = prefix / _DOWNLOADS
    packages = await rattler.solve(
        [os.environ.get("TFARCHIVE_CONDA_CHANNEL") or "conda-forge"],
        [f"postgresql {major}.*"],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_fetch(int(sys.argv[1]), Path(sys.argv[2])))
    except Exception as error:  # py-rattler's errors share no base class.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # Its threads can crash an interpreter that is shutting down.
