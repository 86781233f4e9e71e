"""Which version of the code is being run."""

import subprocess
from pathlib import Path

_GIT_TIMEOUT_SECONDS = 30


def git_tags(script: Path | None) -> dict[str, str]:
    """Gives `commit` and `dirty`, where known, of the script's repository or else the current."""
    folders = [script if script.is_dir() else script.parent] if script else []
    for folder in (*folders, Path()):
        if commit := _git(folder, "rev-parse", "--verify", "HEAD"):
            edited = _git(folder, "status", "--porcelain", "--untracked-files=no")
            # Logs and checkpoints are untracked too, and say nothing about the code.
            added = _git(folder, "ls-files", "--others", "--exclude-standard", ":/*.py")
            if edited is None or added is None:
                return {"commit": commit}
            return {"commit": commit, "dirty": "true" if edited or added else "false"}
    return {}


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            errors="replace",
            timeout=_GIT_TIMEOUT_SECONDS,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
