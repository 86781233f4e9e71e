"""Runs PostgreSQL's programs, which refuse to run as root.

An ordinary user runs them as themselves. Root runs them under another user id, and hands them their
folder as an open descriptor, so that the folders above it can stay closed to that id.
"""

import os
import pwd
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

# Debian and systemd both leave this id unassigned. Under `nobody`, any other process of `nobody`
# could reach the data through the server's entry in /proc.
_UNASSIGNED_ID = 65529

_DESCRIPTORS = Path("/proc/self/fd")


@dataclass(frozen=True)
class Account:
    """Whom a program runs as. None stands for the current user."""

    uid: int | None = None

    @classmethod
    def for_server(cls) -> "Account":
        return cls(_UNASSIGNED_ID) if is_root() else cls()

    @classmethod
    def for_initdb(cls) -> "Account":
        """Unlike the server, initdb insists on a user that has a name."""
        return cls(pwd.getpwnam("nobody").pw_uid) if is_root() else cls()

    def take_over(self, folder: Path) -> None:
        """Hands a folder to this account, itself last, so that its owner shows it is done."""
        if self.uid is None or folder.stat().st_uid == self.uid:
            return
        for _, folders, files, parent in os.fwalk(folder):
            for name in folders + files:
                os.chown(name, self.uid, self.uid, dir_fd=parent, follow_symlinks=False)
        os.chown(folder, self.uid, self.uid)

    def run(
        self,
        command: Sequence[str | Path],
        *,
        data: Path | None = None,
        holding: IO[Any] | None = None,
        log: IO[Any] | None = None,
        script: str = "",
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program on the folder `data`, clear of the caller's terminal and PG* variables.

        It and all its children inherit the open file `holding`, and with it any lock on that file.
        """
        environment = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
        if libraries := os.environ.get("LD_LIBRARY_PATH"):
            environment["LD_LIBRARY_PATH"] = libraries
        descriptors = [holding.fileno()] if holding else []
        with ExitStack() as opened:
            if data and self.uid is not None and _DESCRIPTORS.is_dir():
                folder = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
                opened.callback(os.close, folder)
                descriptors.append(folder)
                data = _DESCRIPTORS / str(folder)
            return subprocess.run(
                command,
                input=script,
                stdout=log or subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                cwd="/",
                env=environment | ({"PGDATA": str(data)} if data else {}),
                pass_fds=descriptors,
                start_new_session=True,
                user=self.uid,
                group=self.uid,
                extra_groups=None if self.uid is None else [],
            )


def is_root() -> bool:
    return os.geteuid() == 0
