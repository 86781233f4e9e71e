"""From what a user typed to one run."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from archive.db.client import Client
from archive.db.database import Connection
from archive.errors import UnknownRunError, UsageError

NO_RUNS = "The archive has no runs yet: add some with `tfarchive ingest PATH`."

_SELECT = "SELECT run_id, name, started_at, archived_at, pruned_at, is_pinned FROM runs"
_NEWEST_FIRST = "ORDER BY coalesce(started_at, archived_at) DESC, run_id DESC"
_LATEST = re.compile(r"latest(?:~([0-9]{1,9}))?")
_ID = re.compile(r"[0-9]{1,9}")
# A short number is only ever an id: `why 2` must not answer for 2024-06-12.
_DIGITS_OF_A_DATE = 6
_MOST_CHOICES = 8
# A run's key is the beginning of one of its identities.
KEY_BYTES = 6
_KEY = re.compile(f"@([0-9a-f]{{{2 * KEY_BYTES}}})")
_HAD_NAME = "WHERE run_id = (SELECT run_id FROM former_names WHERE name = %s)"
_HAS_KEY = "WHERE run_id IN (SELECT run_id FROM run_identities WHERE identity BETWEEN %s AND %s)"


@dataclass(frozen=True)
class Run:
    """An archived run, as it was when it was looked up."""

    run_id: int
    name: str
    started_at: datetime | None
    archived_at: datetime
    pruned_at: datetime | None
    is_pinned: bool = field(default=False, compare=False)


RunRef = str | int | Run


def resolve(db: Client, ref: RunRef, *, exact: bool = False) -> Run:
    """Finds the one run that `ref` means. With `exact`, the beginning of a name is not enough."""

    def find(clauses: str, *params: Any) -> list[Run]:
        return [Run(*row) for row in db.query(f"{_SELECT} {clauses}", params).tuples]

    text = str(ref.run_id if isinstance(ref, Run) else ref)
    if not text:
        raise UnknownRunError("The name of the run is empty.")
    if re.search("[\0\ud800-\udfff]", text):
        raise UnknownRunError(f"There is no run {text!r}.")

    is_id = _ID.fullmatch(text) is not None
    if latest := _LATEST.fullmatch(text):
        found = find(f"{_NEWEST_FIRST} OFFSET %s LIMIT 1", int(latest[1] or 0))
    elif is_id:
        found = find("WHERE run_id = %s", int(text))
    else:
        found = find("WHERE name = %s", text) or find(_HAD_NAME, text)
    if not found and (key := _KEY.fullmatch(text)):
        start = bytes.fromhex(key[1])
        if not (found := find(_HAS_KEY, start, start + b"\xff" * 16)):
            raise UnknownRunError(f"The run {text} was deleted, or never was in this archive.")
    may_be_prefix = isinstance(ref, str) and not (is_id and len(text) < _DIGITS_OF_A_DATE)
    if not found and not latest and may_be_prefix:
        # Once night-1 is gone, `check night-1` must not judge night-10.
        if db.value("SELECT true FROM former_names WHERE name = %s", [text]):
            raise UnknownRunError(f"There is no run {text!r} any more: it was deleted or renamed.")
        found = find("WHERE starts_with(name, %s) ORDER BY name", text)
        if found and exact:
            raise UnknownRunError(
                f"There is no run {text!r}, and this takes only whole names:"
                f" {some_of([run.name for run in found])}."
            )
    if len(found) == 1:
        return found[0]
    if found:
        names = some_of([run.name for run in found])
        raise UnknownRunError(f"{text!r} begins the names of {len(found):,} runs: {names}.")
    raise UnknownRunError(_explain_absence(text, [run.name for run in find(_NEWEST_FIRST)]))


def retire_name(connection: Connection, name: str) -> None:
    """Remembers a name that a run is about to lose, so that it is never taken for a prefix."""
    connection.execute(
        "INSERT INTO former_names VALUES (%s) ON CONFLICT (name) DO UPDATE SET run_id = NULL",
        [name],
    )


def refuse_pinned(runs: Sequence[Run]) -> None:
    if pinned := [run.name for run in runs if run.is_pinned]:
        raise UsageError(
            f"Nothing was deleted, because a pin protects {some_of(pinned)}:"
            " `tfarchive unpin` removes it."
        )


def _explain_absence(text: str, names: Sequence[str]) -> str:
    if not names:
        return f"There is no run {text!r}. {NO_RUNS}"
    if _LATEST.fullmatch(text):
        return f"There is no run {text!r}: the oldest is latest~{len(names) - 1}."
    what = f"with the id {text}" if _ID.fullmatch(text) else repr(text)
    return f"There is no run {what}{suggestion(text, names) or ': `tfarchive runs` lists them.'}"


def suggestion(text: str, names: Sequence[str]) -> str | None:
    """The end of a sentence that offers the names most like `text`, if any is."""
    wanted = text.casefold().strip("/")
    alike = [name for name in names if wanted in name.casefold()][:3]
    # A run is named after its folder, and people give the path that they ingested.
    alike = alike or [name for name in names if wanted.endswith(f"/{name.casefold()}")][:3]
    alike = alike or difflib.get_close_matches(text, names)
    return f": did you mean {' or '.join(map(repr, alike))}?" if alike else None


def some_of(names: Sequence[str]) -> str:
    """Lists the first few names, and counts the rest."""
    rest = len(names) - _MOST_CHOICES
    return ", ".join(names[:_MOST_CHOICES]) + (f" and {rest:,} more" if rest > 0 else "")
