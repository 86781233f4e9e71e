"""The file in which `record` notes how a program ended, beside TensorFlow's own files."""

import json
import re
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from typing import Self

from archive.formats.errors import FormatError

ENDING_FILE_NAME = "tfarchive-ending.json"
MAX_ENDING_BYTES = 1 << 20

_FORMAT = "tfarchive-ending"
_SIGNATURE = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*"format":\s*"tfarchive-ending"', re.DOTALL)


class ProgramOutcome(StrEnum):
    # The program is still running, or `record` was killed with it.
    UNFINISHED = "unfinished"
    FINISHED = "finished"
    CRASHED = "crashed"
    # By --stop-on-fault.
    STOPPED = "stopped"


@dataclass(frozen=True)
class EndingFile:
    """How a program ended. Most fields are columns of the table endings, and described there."""

    recording_id: str
    started_at: float
    outcome: ProgramOutcome = ProgramOutcome.UNFINISHED
    # Whether there is a dump or capture that this belongs with.
    has_data: bool = True
    # HOST.PID, as the names of the program's own event files have it.
    process: str | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: str | None = None
    exception_type: str | None = None
    message: str | None = None
    thread: str | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None
    code: str | None = None
    traceback: str | None = None
    recording_failure: str | None = None
    is_filtered: bool | None = None
    compiled_function: str | None = None

    def encode(self) -> bytes:
        content = {"format": _FORMAT, **asdict(self)}
        return json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n"

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """Parses the file, passing over fields that a later version may add. Raises FormatError."""
        try:
            given = json.loads(content)
            given["outcome"] = ProgramOutcome(given["outcome"])
            ending = cls(**{f.name: given[f.name] for f in fields(cls) if f.name in given})
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise FormatError(f"it is not as `tfarchive record` wrote it ({error})") from None
        for field in fields(cls):
            value = getattr(ending, field.name)
            is_too_great = type(value) is int and abs(value) >= 2**31
            if is_too_great or not isinstance(value, field.type):  # type: ignore[arg-type]
                raise FormatError(f"its {field.name} cannot be {value!r:.40}")
        return ending


def looks_like_ending(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))
