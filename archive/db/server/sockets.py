"""Short paths to the server's socket and programs, wherever their folders are."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from archive.errors import UsageError

PORT = 5432  # Only a part of the socket's name.
SOCKET_NAME = f".s.PGSQL.{PORT}"

_LONGEST_PATH = 103  # On macOS; Linux allows 107 bytes.

# Not TMPDIR, which differs between a login shell and cron, and may itself be long.
_SHORTCUTS = Path("/tmp")


def socket_folder(data: Path) -> Path:
    """Gives the data folder itself, or else a short link to it."""
    return short_path(data, _LONGEST_PATH - len(f"/{SOCKET_NAME}"))


def short_path(folder: Path, most_bytes: int) -> Path:
    """Gives the folder itself if its path is short and plain, or else a link to it."""
    path = str(folder)
    # To libpq a comma separates hosts.
    if path.isprintable() and "," not in path and len(path.encode()) <= most_bytes:
        return folder
    link = _own_folder() / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link


def _own_folder() -> Path:
    folder = _SHORTCUTS / f"tfarchive-{os.geteuid()}"
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    # Whoever could write here could put their own server in the place of ours.
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise UsageError(
            f"{folder} is not yours alone: remove it, or choose a shorter TFARCHIVE_HOME."
        )
    return folder
