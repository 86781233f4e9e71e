"""Values as a person reads them. Unknown is a dash, never a zero."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from archive.text.values import to_text

UNKNOWN = "-"
_LONGEST_NAME, _LONGEST_KERNEL = 120, 60

Number = float | Decimal

# Controls, direction overrides, invisible separators and lone surrogates: whatever could move the
# cursor, or make a line read as something it is not.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff]"
)


def inert(text: str, *, keep: str = "") -> str:
    """Writes each unsafe character, except those to `keep`, as its escape sequence."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def cell(value: object) -> str:
    """Writes any value for a table, rounded."""
    if value is None:
        return UNKNOWN
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return number(value)
    if isinstance(value, datetime):
        return moment(value)
    return to_text(value)


def number(value: Number | None, digits: int = 6) -> str:
    """Rounds to significant digits, though never within the whole part."""
    if value is None:
        return UNKNOWN
    if math.isnan(value):
        return "NaN"
    value = float(value)
    return f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def count(value: int | Decimal | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def plural(amount: int, noun: str, nouns: str | None = None) -> str:
    return f"{amount:,} {noun if amount == 1 else nouns or noun + 's'}"


def words(name: str) -> str:
    """Writes a name such as too_few_samples as prose."""
    return name.replace("_", " ")


def percent(share: Number | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def duration(microseconds: Number | None) -> str:
    return _scaled(microseconds, (("us", 1000), ("ms", 1000), ("s", 60), ("min", 60)), "h")


def age(length: timedelta) -> str:
    """Writes a length of time in the largest unit of which it has two or more."""
    seconds = length.total_seconds()
    for unit, each in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * each:
            return f"{seconds // each:,.0f} {unit}"
    return f"{seconds:.0f} s"


def size(byte_count: Number | None) -> str:
    return _scaled(byte_count, [(unit, 1000) for unit in ("B", "kB", "MB", "GB")], "TB")


def _scaled(value: Number | None, units: Sequence[tuple[str, int]], largest: str) -> str:
    if value is None:
        return UNKNOWN
    amount = float(value)
    for unit, next_unit in units:
        if abs(float(f"{amount:.3g}")) < next_unit:
            return f"{number(amount, 3)} {unit}"
        amount /= next_unit
    return f"{number(amount, 3)} {largest}"


def moment(value: datetime | None) -> str:
    """Writes a time in UTC, to the second."""
    if value is None:
        return UNKNOWN
    return f"{value.astimezone(UTC) if value.tzinfo else value:%Y-%m-%d %H:%M:%S}"


def tags(pairs: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(pairs.items()))


def short_device(name: str | None) -> str:
    """Drops the part of the name that every device of a single process has."""
    if name is None:
        return UNKNOWN
    return name.removeprefix("/job:localhost/replica:0/task:0/").removeprefix("device:")


def shortened(name: str | None) -> str:
    """Leaves out the middle of a name that would make a table very wide."""
    if name is None or len(name) <= _LONGEST_NAME:
        return cell(name)
    return f"{name[:17]}...{name[20 - _LONGEST_NAME :]}"  # Ops differ towards the end.


def short_kernel(name: str) -> str:
    """Drops a C++ kernel's namespaces, and its end if that is far off: kernels differ early on."""
    plain = re.sub(r"\b\w+::|^void ", "", name)
    return plain if len(plain) <= _LONGEST_KERNEL else f"{plain[: _LONGEST_KERNEL - 3]}..."


def code_places(places: Sequence[str] | None) -> str:
    """Writes places such as /src/train.py:38 without their folders, and counts those past two."""
    named = ", ".join(code_place(place, None) for place in (places or [UNKNOWN])[:2])
    return f"{named} and {len(places) - 2} more" if places and len(places) > 2 else named


def code_place(file: str | None, line: int | None) -> str:
    """Writes a place in the code as train.py:38."""
    if file is None:
        return UNKNOWN
    name = re.split(r"[/\\]", file)[-1]
    return name if line is None else f"{name}:{line}"


def width(text: str) -> int:
    """Counts terminal cells, of which an East Asian character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
