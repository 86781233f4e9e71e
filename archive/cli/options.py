"""Arguments and options that several commands share, each declared once."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated

import typer

from archive.cli.output import Format, notice

if TYPE_CHECKING:
    from archive import Archive
    from archive.db.database import Database

_db: ContextVar[str | None] = ContextVar("db", default=None)
_require_db: ContextVar[bool] = ContextVar("require_db", default=False)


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
        expose_value=False,
        help="The PostgreSQL database. Default: TFARCHIVE_DB, else a private server.",
    ),
]
RequireDb = Annotated[
    bool,
    typer.Option(
        "--require-db",
        callback=_remember_require_db,
        expose_value=False,
        help="Fail rather than use the private server. Also TFARCHIVE_REQUIRE_DB=1.",
    ),
]

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A name, a unique prefix, an id, latest or latest~N.")
]
WholeRunsArgument = Annotated[
    list[str], typer.Argument(metavar="RUN", help="Whole names, ids, latest or latest~N.")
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
NotifyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--notify",
        metavar="URL",
        help="Send each new failure to this URL of Apprise. May be repeated."
        " Default: TFARCHIVE_NOTIFY.",
    ),
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def chosen_database() -> "Database":
    """The database that the command line or the environment names. It does not connect."""
    from archive.db.database import Database

    return Database.resolve(_db.get(), allow_private=not _require_db.get())


def open_archive() -> "Archive":
    from archive import Archive

    return Archive(chosen_database(), notify=notice)


def row_limit(limit: int | None, format: Format, *, table_default: int | None = None) -> int | None:
    """The most rows to print. By default only a table is cut short: programs expect every row."""
    if limit is None:
        return table_default if format is Format.TABLE else None
    return limit or None
