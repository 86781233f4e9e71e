"""What `Archive.ingest` and `Archive.watch` call. It imports the decoders only when they run."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypedDict, Unpack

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
    from archive.ingest.pipeline import Ingest

    return Ingest(db, paths, progress, choices).run()


def watch_paths(
    db: Client,
    *paths: Location,
    interval: float,
    progress: "Progress | None" = None,
    **choices: Unpack[IngestChoices],
) -> "Iterator[Poll]":
    """Ingests the paths again and again."""
    from archive.ingest.pipeline import Ingest

    if not interval > 0:
        raise UsageError("The interval must be longer than zero.")
    if choices.get("restore"):
        raise UsageError("A watcher cannot --restore: it would undo every delete and prune.")
    return _watch(Ingest(db, paths, progress, {**choices, "is_watch": True}).run, interval)


def caveats_of(db: Client, run_ids: Iterable[int]) -> Rows:
    """What the data of these runs cannot show."""
    return db.query(
        "SELECT * FROM run_caveats WHERE run_id = ANY(%s) ORDER BY run_id, kind",
        [list(run_ids)],
    )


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
