"""Adding to the archive."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from archive.db.client import Client
from archive.db.rows import Rows
from archive.errors import UsageError

if TYPE_CHECKING:
    from archive.ingest.progress import Progress
    from archive.ingest.report import IngestReport
    from archive.ingest.watch import Poll

Location = str | os.PathLike[str]


class IngestChoices(TypedDict, total=False):
    """The options of `tfarchive ingest`. None stands for the default."""

    name: str | None
    default_name: str | None
    tags: Mapping[str, str] | None
    path_tags: str | None
    max_value_bytes: int | None
    batch_size: int | None
    restore: bool
    retries: int | None
    jobs: int | None
    scheduler: str | None


def ingest_paths(
    db: Client,
    *paths: Location,
    progress: "Progress | None" = None,
    **choices: Unpack[IngestChoices],
) -> "IngestReport":
    """Archives whatever is new under the paths, and is safe to repeat after any failure.

    Damaged input raises nothing: it is in the report, and the rest is archived. With `jobs`,
    new processes import the main module, which needs the usual `__name__` guard.
    """
    return _prepare_ingest(db, paths, progress, choices, is_watch=False)()


def watch_paths(
    db: Client,
    *paths: Location,
    interval: float = 30,
    progress: "Progress | None" = None,
    **choices: Unpack[IngestChoices],
) -> "Iterator[Poll]":
    """Ingests without end, pausing `interval` seconds. Yields each report, or the failure."""
    from archive.ingest.watch import watch

    if not interval > 0:
        raise UsageError("The interval must be longer than zero.")
    if choices.get("restore"):
        raise UsageError("A watcher cannot --restore: it would undo every delete and prune.")
    return watch(_prepare_ingest(db, paths, progress, choices, is_watch=True), interval)


def caveats_of(db: Client, run_ids: Iterable[int]) -> Rows:
    """What the data of these runs cannot show."""
    return db.query(
        "SELECT * FROM run_caveats WHERE run_id = ANY(%s) ORDER BY run_id, kind",
        [list(run_ids)],
    )


def _prepare_ingest(
    db: Client,
    paths: tuple[Location, ...],
    progress: "Progress | None",
    choices: IngestChoices,
    *,
    is_watch: bool,
) -> "Callable[[], IngestReport]":
    # Readers should not pay for importing the decoders.
    from archive.ingest.options import IngestOptions
    from archive.ingest.pipeline import ingest
    from archive.ingest.tag_sources import PathPattern

    if db.is_read_only:
        raise UsageError("This archive was opened read-only.")
    if any(not os.fspath(path) for path in paths):
        raise UsageError("A path is empty; write . for the current folder.")
    given: dict[str, Any] = {key: value for key, value in choices.items() if value is not None}
    given["tags"] = {key: str(value) for key, value in given.get("tags", {}).items()}
    if "path_tags" in given:
        given["path_tags"] = PathPattern.parse(given["path_tags"])
    options = IngestOptions(**given)
    return partial(ingest, db.database, paths, options, progress, is_watch=is_watch)
