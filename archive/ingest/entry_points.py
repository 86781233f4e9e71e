"""What `Archive.ingest` and `Archive.watch` call. It imports the decoders only when they run."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from archive.db.client import Client
from archive.db.rows import Rows
from archive.errors import ArchiveError, UnavailableError, UsageError

if TYPE_CHECKING:
    from archive.ingest.progress import Progress
    from archive.ingest.report import IngestReport

    Poll = IngestReport | ArchiveError | OSError

Location = str | os.PathLike[str]

_LONGEST_WAIT_IN_OUTAGE_SECONDS = 10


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
    """Ingests the paths once."""
    return _prepare_ingest(db, paths, progress, choices, is_watch=False)()


def watch_paths(
    db: Client,
    *paths: Location,
    interval: float,
    progress: "Progress | None" = None,
    **choices: Unpack[IngestChoices],
) -> "Iterator[Poll]":
    """Ingests the paths again and again."""
    if not interval > 0:
        raise UsageError("The interval must be longer than zero.")
    if choices.get("restore"):
        raise UsageError("A watcher cannot --restore: it would undo every delete and prune.")
    return _watch(_prepare_ingest(db, paths, progress, choices, is_watch=True), interval)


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
    from archive.ingest.pipeline import Ingest
    from archive.ingest.progress import Progress
    from archive.ingest.tag_sources import PathPattern

    if db.is_read_only:
        raise UsageError("This archive was opened read-only.")
    if any(not os.fspath(path) for path in paths):
        raise UsageError("A path is empty; write . for the current folder.")
    given: dict[str, Any] = {key: value for key, value in choices.items() if value is not None}
    given["tags"] = {key: str(value) for key, value in given.get("tags", {}).items()}
    if "path_tags" in given:
        given["path_tags"] = PathPattern.parse(given["path_tags"])
    options, places = IngestOptions(**given, is_watch=is_watch), [os.fspath(p) for p in paths]
    return lambda: Ingest(db.database, places, options, progress or Progress()).run()


def _watch(ingest: "Callable[[], IngestReport]", interval_seconds: float) -> "Iterator[Poll]":
    """Yields each poll's report, or what kept it from ending, with a pause between polls.

    A failure that needs a person is raised only until the first poll has succeeded, when somebody
    is likely to be looking. Later, the watcher waits for the repair.
    """
    has_succeeded = False
    while True:
        poll: Poll
        try:
            poll = ingest()
            has_succeeded = True
        except (ArchiveError, OSError) as error:
            if not has_succeeded and not isinstance(error, UnavailableError | OSError):
                raise
            poll = error
        yield poll
        if isinstance(poll, UnavailableError):
            time.sleep(min(interval_seconds, _LONGEST_WAIT_IN_OUTAGE_SECONDS))
        else:
            time.sleep(interval_seconds)
