"""The one place where an exception becomes a sentence and an exit code."""

import errno
import os
import re
import sys
import traceback
from contextlib import suppress

import typer

from archive.cli import output
from archive.errors import ArchiveError, ExitCode

# What a shell reports for SIGINT and SIGPIPE, and sysexits.h's code for a bug. None of the three
# may pass for a finding.
INTERRUPTED = 130
PIPE_CLOSED = 141
INTERNAL_ERROR = 70

_WORTH_A_RETRY = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENOMEM, errno.ESTALE)
# One slash too, since a URL that was taken for a path has lost the other.
_URL_PASSWORD = re.compile(r"(\w:/{1,2}[^\s:/]*:)\S*@")
_NAMED_PASSWORD = re.compile(r"(password\s*=\s*)('(?:\\.|[^'])*'|[^\s&]+)", re.IGNORECASE)


def report(error: BaseException) -> int:
    """Tells the user what went wrong, and gives the exit code."""
    if isinstance(error, typer.Exit):
        return error.exit_code
    if isinstance(error, BrokenPipeError):
        _discard_stdout()
        return PIPE_CLOSED
    if type(error).__name__ == "NoArgsIsHelpError":
        output.notice(str(error))
        return ExitCode.USAGE
    message, code = _explain(error)
    if code == INTERNAL_ERROR and os.environ.get("TFARCHIVE_TRACEBACK"):
        output.notice(without_passwords("".join(traceback.format_exception(error))))
    with suppress(OSError):
        output.notice(f"tfarchive: {without_passwords(message)}")
    try:
        sys.stdout.flush()
    except OSError:
        _discard_stdout()
    return code


def without_passwords(text: str) -> str:
    """Masks the passwords in a message, which may quote a URL typed in the wrong place."""
    return _NAMED_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, ArchiveError):
        return str(error), error.exit_code
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return "Interrupted.", INTERRUPTED
    if isinstance(error, typer.TyperException):
        message = " ".join(error.format_message().split()).replace(": Value error, ", ": ")
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        return f"{message}{'' if message.endswith(('.', '?')) else '.'}{hint}", ExitCode.USAGE
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        code = ExitCode.UNAVAILABLE if error.errno in _WORTH_A_RETRY else ExitCode.USAGE
        return f"{where}{error.strerror or error}.", code
    if isinstance(error, MemoryError):
        return "There is not enough memory for this.", ExitCode.UNAVAILABLE
    detail = str(error).strip().partition("\n")[0]
    return (
        f"This is a bug ({type(error).__name__}: {detail}); TFARCHIVE_TRACEBACK=1 shows where.",
        INTERNAL_ERROR,
    )


def _discard_stdout() -> None:
    """Points stdout at nothing: Python flushes once more as it exits, and would complain."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
