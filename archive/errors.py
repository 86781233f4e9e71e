"""The failures a caller is expected to handle. Each message is one sentence fit for a user."""

import shlex
import sys
from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    FINDING = 1
    USAGE = 2
    TOO_LITTLE_EVIDENCE = 3
    UNAVAILABLE = 4


class ArchiveError(Exception):
    """Base of every error that tfarchive raises on purpose."""

    exit_code = ExitCode.USAGE


class UsageError(ArchiveError):
    """The request is wrong, and repeating it will not help."""


class UnknownRunError(UsageError):
    """No run, or more than one, answers to a reference."""


class UnavailableError(ArchiveError):
    """The database or the file store cannot be used now. Trying again is safe."""

    exit_code = ExitCode.UNAVAILABLE


def missing_package(purpose: str, package: str) -> UsageError:
    """Names the package, as an extra needs the clone, and our Python, which need not be on PATH."""
    command = shlex.join([sys.executable, "-m", "pip", "install", package])
    return UsageError(f"{purpose} needs the package {package}: run `{command}`.")
