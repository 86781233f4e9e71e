"""Arguments and options that several commands share, each declared once."""

import re
from collections.abc import Iterable
from contextvars import ContextVar
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from archive.cli.output import Format
from archive.errors import UsageError

if TYPE_CHECKING:
    from archive import Archive
    from archive.store.database import Database

_db: ContextVar[str | None] = ContextVar("db", default=None)
_require_db: ContextVar[bool] = ContextVar("require_db", default=False)

_AGE = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _remember_db(url: str | None) -> None:
    if url is not None:
        _db.set(url)


def _remember_require_db(required: bool) -> None:
    if required:
        _require_db.set(True)


# The program adds these two to every command, so no command declares them.
Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        callback=_remember_db,
        help="The PostgreSQL database. Default: TFARCHIVE_DB, else a private server.",
    ),
]
RequireDb = Annotated[
    bool,
    typer.Option(
        "--require-db",
        callback=_remember_require_db,
        help="Fail rather than use the private server. Also TFARCHIVE_REQUIRE_DB=1.",
    ),
]

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A name, a unique prefix, an id, latest or latest~N.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the rows.")]
LimitOption = Annotated[
    int | None,
    typer.Option("--limit", metavar="N", min=0, help="Print at most N rows; 0 for all."),
]
TagFilterOption = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY=VALUE", help="Only runs with this tag. May be repeated."),
]
SinceOption = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="WHEN",
        help="Only runs from then on: 2025-06-12, 2025-06-12T08:00 (UTC unless it says), or 7d.",
    ),
]
UntilOption = Annotated[
    str | None,
    typer.Option("--until", metavar="WHEN", help="Only runs before then; a date includes its day."),
]
StepOption = Annotated[
    str | None,
    typer.Option("--step", metavar="STEPS", help="A step or a range of them: 8, 5..9, 5.. or ..9."),
]
DeviceOption = Annotated[
    str | None, typer.Option("--device", metavar="NAME", help="Part of a device's name: GPU:1.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def chosen_database() -> "Database":
    """The database that the command line or the environment names. It does not connect."""
    from archive.store.database import Database

    return Database.resolve(_db.get(), allow_private=not _require_db.get())


def open_archive() -> "Archive":
    from archive import Archive

    return Archive(chosen_database())


def row_limit(limit: int | None, format: Format, *, table_default: int | None = None) -> int | None:
    """Unasked, only a table is cut short: a program that reads JSON or CSV expects every row."""
    if limit is None:
        return table_default if format is Format.TABLE else None
    return limit or None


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
    raise UsageError(f"{text!r} is not a length of time such as 90s, 30m, 12h, 7d or 2w.")


def parse_size(text: str) -> int:
    """Bytes, from `4096`, `64KiB`, `16MB` or `1G`. A bare prefix is binary."""
    if size := re.fullmatch(
        r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([kmg])(i?b)?|b)?", text.strip().lower()
    ):
        base = 1000 if size[3] == "b" else 1024
        return int(float(size[1]) * base ** " kmg".index(size[2] or " "))
    raise UsageError(f"{text!r} is not a size such as 4096, 64KiB or 16MB.")


def parse_moment(text: str | None, *, end_of_day: bool = False) -> datetime | None:
    """An ISO date or time, in UTC unless it says otherwise, or an age such as 7d."""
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
    """The first and last step of `8`, `5..9`, `5..` or `..9`; `5-9` and `5:9` work too."""
    if text is None:
        return None, None
    if steps := re.fullmatch(r"([0-9]{1,18})?(?:(\.\.|:|(?<=\d)-)([0-9]{1,18})?)?", text.strip()):
        first, last = (int(n) if n else None for n in (steps[1], steps[3 if steps[2] else 1]))
        if (first, last) != (None, None) and (first is None or last is None or first <= last):
            return first, last
    raise UsageError(f"{text!r} is not a step (8) or a range of steps (5..9, 5.., ..9).")
