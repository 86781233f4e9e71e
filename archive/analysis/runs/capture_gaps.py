"""Words what a run's profiler captures failed to record, for its caveats."""

from collections.abc import Iterator
from enum import StrEnum, auto
from textwrap import shorten

from archive.db.database import Connection


class CaptureGap(StrEnum):
    NO_DEVICE_TRACE = auto()
    DROPPED_EVENTS = auto()
    CAPTURE_MESSAGE = auto()
    EMPTY_CAPTURE = auto()


# What a capture lacks, and the remedy.
_WORDING = {
    CaptureGap.NO_DEVICE_TRACE: (
        "The profiler recorded none of the GPU's work, so what is left is no profile of the model.",
        "Put CUPTI on the library path, allow it to read the GPU's counters, and capture again.",
    ),
    CaptureGap.DROPPED_EVENTS: (
        "The profiler dropped events, so some ops and steps are missing or too short.",
        "Capture fewer steps.",
    ),
    CaptureGap.CAPTURE_MESSAGE: ("The profiler reported a problem.", None),
    CaptureGap.EMPTY_CAPTURE: (
        "A capture holds no op.",
        "Start the profiler before the steps that it should see, and stop it after them.",
    ),
}
_MOST_QUOTES, _LONGEST_QUOTE = 3, 300

_CAPTURES = """
    SELECT errors || warnings, lacks_device_trace, has_dropped_events,
        file_id IN (SELECT file_id FROM profiles WHERE run_id = %(run)s AND node_stats > 0)
    FROM captures WHERE run_id = %(run)s ORDER BY file_id
"""


def capture_gaps(
    connection: Connection, run_id: int
) -> Iterator[tuple[CaptureGap, str, str | None]]:
    """Yields each kind of gap with its description and its remedy. A capture has its worst one."""
    said: dict[CaptureGap, list[str]] = {}
    for messages, lacks_device, has_dropped, has_ops in connection.execute(
        _CAPTURES, {"run": run_id}
    ):
        worst_first = {
            CaptureGap.NO_DEVICE_TRACE: lacks_device,
            CaptureGap.DROPPED_EVENTS: has_dropped,
            CaptureGap.EMPTY_CAPTURE: not has_ops,
            CaptureGap.CAPTURE_MESSAGE: messages,
        }
        if gap := next((gap for gap, is_there in worst_first.items() if is_there), None):
            said.setdefault(gap, []).extend(messages)
    for gap, messages in said.items():
        detail, remedy = _WORDING[gap]
        yield gap, detail + _quoted(messages), remedy


def _quoted(messages: list[str]) -> str:
    distinct = list(dict.fromkeys(messages))
    quotes = [f'"{shorten(message, _LONGEST_QUOTE)}"' for message in distinct[:_MOST_QUOTES]]
    if len(distinct) > _MOST_QUOTES:
        quotes.append(f"and {len(distinct) - _MOST_QUOTES:,} more")
    return f" It says: {', '.join(quotes)}." if quotes else ""
