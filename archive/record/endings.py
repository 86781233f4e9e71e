"""Works out how the program ended, from its exit status and what the launcher saw."""

import ast
import linecache
import re
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archive.formats.endings import EndingFile, ProgramOutcome
from archive.formats.source_paths import user_paths
from archive.record.parameters import without_secrets

# The launcher writes into these. They are filled with blanks first, in case the disk fills.
EXCEPTION_FILES = ("exception", "thread_exception")
RESERVED_BYTES = 48 << 10

_MESSAGE_BYTES = 1000
_TRACEBACK_BYTES = 16_000
# TensorFlow's messages hold the stack that made the op, and AutoGraph's the stack that raised.
_FRAME_IN_MESSAGE = re.compile(r'^\s*File "(.+)", line (\d{1,9}), in (\S+).*$', re.MULTILINE)
_STACK_IN_MESSAGE = re.compile(
    r"""
      ^Graph\ execution\ error:$ | ^in\ user\ code:$ | ^Detected\ at\ node\ .*:$
    | ^<stack\ traces\ unavailable>$ | ^Traceback\ \(most\ recent\ call\ last\):$
    | ^\ *File\ ".+",\ line\ \d+,\ in\ .*(\n\ {4,}\S.*)?
    | \[\[.*\]\] | \[Op:\w+\](\ name:\ ?\S*)? | \{\{function_node\ \S+\}\} | \x1b\[\d*m
    """,
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class _Frame:
    file: str
    line: int
    function: str

    @property
    def code(self) -> str:
        return _clipped(linecache.getline(self.file, self.line).strip(), _MESSAGE_BYTES)


def completed_ending(
    unfinished: EndingFile,
    control: Path,
    returncode: int,
    was_stopped: bool,
    arguments: Sequence[str],
) -> EndingFile:
    """Fills in how the program ended. `returncode` is negative for a signal."""
    ending = _with_exception(unfinished, control, returncode, arguments)
    has_crashed = returncode or ending.exception_type is not None
    outcome = ProgramOutcome.CRASHED if has_crashed else ProgramOutcome.FINISHED
    names = {number.value: number.name for number in signal.Signals}
    return replace(
        ending,
        outcome=ProgramOutcome.STOPPED if was_stopped else outcome,
        ended_at=time.time(),
        exit_code=returncode if returncode >= 0 else 128 - returncode,
        signal=names.get(-returncode, str(-returncode)) if returncode < 0 else None,
    )


def _with_exception(
    ending: EndingFile, control: Path, returncode: int, arguments: Sequence[str]
) -> EndingFile:
    """Adds the exception that ended the program, or else the first that ended a thread."""
    # Test runners leave their last failure where Python leaves an uncaught exception.
    for name in EXCEPTION_FILES if returncode else EXCEPTION_FILES[1:]:
        with suppress(OSError, SyntaxError):
            literal = (control / name).read_text().partition("\n")[0].strip()
            kind, whole_message, thread, stack = ast.literal_eval(literal)
            break
    else:
        return ending
    whole_message = without_secrets(whole_message, arguments)
    linecache.checkcache()
    frames = [_Frame(*each) for each in stack]  # Outermost first.
    listed = "".join(
        f'  File "{each.file}", line {each.line}, in {each.function}\n    {each.code}\n'
        for each in frames
    )
    message = " ".join(_STACK_IN_MESSAGE.sub("", whole_message).split())
    ending = replace(
        ending,
        exception_type=_clipped(kind, _MESSAGE_BYTES),
        message=_clipped(message.removeprefix(f"{kind}: "), _MESSAGE_BYTES) or None,
        thread=thread and _clipped(thread, _MESSAGE_BYTES),
        traceback=_clipped(f"{listed}{kind}: {whole_message}", _TRACEBACK_BYTES),
    )
    quoted = _FRAME_IN_MESSAGE.findall(whole_message)
    frames += [_Frame(file, int(line), function) for file, line, function in quoted]
    own = user_paths({each.file for each in frames})
    if frame := next((each for each in reversed(frames) if each.file in own), None):
        file, function = (_clipped(each, _MESSAGE_BYTES) for each in (frame.file, frame.function))
        code = frame.code or None
        ending = replace(ending, file=file, line=frame.line, function=function, code=code)
    return ending


def _clipped(text: str, most_bytes: int) -> str:
    """Makes the text valid UTF-8, and leaves out its middle if it is too long."""
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) > most_bytes:
        encoded = encoded[: most_bytes // 2] + b" ... " + encoded[-most_bytes // 2 :]
    return encoded.decode(errors="ignore")
