"""Tags, ages, sizes, moments, steps and shares, from what a person typed."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta

from archive.errors import UsageError

_DAY = 86_400
_SECONDS = {
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": _DAY,
    "w": 7 * _DAY,
    "mo": 30 * _DAY,
    "y": 365 * _DAY,
}
_AGE = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]+)?) ?({'|'.join(_SECONDS)})")


def parse_tags(pairs: Iterable[str] | None) -> dict[str, str]:
    tags: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise UsageError(f"A tag is written KEY=VALUE, not {pair!r}.")
        if tags.setdefault(key, value) != value:
            raise UsageError(f"The tag {key!r} is given twice, with different values.")
    return tags


def parse_age(text: str) -> timedelta:
    if age := _AGE.fullmatch(text.strip()):
        seconds = float(age[1]) * _SECONDS[age[2]]
        if seconds < timedelta(days=365_000).total_seconds():
            return timedelta(seconds=seconds)
    raise UsageError(f"{text!r} is not a length of time such as 90s, 30min, 12h, 7d, 2w or 6mo.")


def parse_long_age(text: str) -> timedelta:
    """Reads an age where months are as likely as minutes, and the wrong guess would lose data."""
    if (age := _AGE.fullmatch(text.strip().lower())) and age[2] == "m":
        raise UsageError(
            f"{text!r} could be minutes or months: write {age[1]}min, or {age[1]}mo for months"
            " of 30 days."
        )
    return parse_age(text)


def parse_size(text: str) -> int:
    """Reads bytes from `4096`, `64KiB`, `16MB` or `1G`. A bare prefix is binary."""
    if size := re.fullmatch(
        r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([kmg])(i?b)?|b)?", text.strip().lower()
    ):
        base = 1000 if size[3] == "b" else 1024
        return int(float(size[1]) * base ** " kmg".index(size[2] or " "))
    raise UsageError(f"{text!r} is not a size such as 4096, 64KiB or 16MB.")


def parse_moment(text: str | None, *, end_of_day: bool = False) -> datetime | None:
    """Reads an ISO date or time, in UTC unless it says otherwise, or an age such as 7d."""
    if text is None:
        return None
    text = text.strip()
    if _AGE.fullmatch(text):
        return datetime.now(UTC) - parse_age(text)
    try:
        midnight = datetime.combine(date.fromisoformat(text), time(), UTC)
        return midnight + timedelta(days=end_of_day)
    except (ValueError, OverflowError):
        pass
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"{text!r} is not a date (2025-06-12), a time (2025-06-12T08:00) or an age (7d)."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_steps(text: str | None) -> tuple[int | None, int | None]:
    """Reads the first and last step of `8`, `5..9`, `5..` or `..9`; `5-9` and `5:9` work too."""
    if text is None:
        return None, None
    if steps := re.fullmatch(r"([0-9]{1,18})?(?:(\.\.|:|(?<=\d)-)([0-9]{1,18})?)?", text.strip()):
        first, last = (int(n) if n else None for n in (steps[1], steps[3 if steps[2] else 1]))
        if (first, last) != (None, None) and (first is None or last is None or first <= last):
            return first, last
    raise UsageError(f"{text!r} is not a step (8) or a range of steps (5..9, 5.., ..9).")


def parse_share(text: str) -> float:
    """Reads 20% or 0.2. A bare 20 is refused: the wrong guess would switch a check off."""
    number, is_percent = text.strip().removesuffix("%"), text.strip().endswith("%")
    try:
        value = float(number)
    except ValueError:
        value = -1
    if not 0 <= value < (1e9 if is_percent else 1):
        raise UsageError(f"{text!r} is not a share such as 20%, 150% or 0.2.")
    return value / 100 if is_percent else value
