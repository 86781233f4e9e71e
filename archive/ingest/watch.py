"""Ingests the same paths again and again."""

import time
from collections.abc import Callable, Iterator

from archive.errors import ArchiveError, UnavailableError
from archive.ingest.report import IngestReport

_LONGEST_WAIT_IN_OUTAGE_SECONDS = 10

Poll = IngestReport | ArchiveError | OSError


def watch(ingest: Callable[[], IngestReport], interval_seconds: float) -> Iterator[Poll]:
    """Each poll's report, or what kept it from ending. The interval is the pause between polls.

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
        is_outage = isinstance(poll, UnavailableError)
        time.sleep(
            min(interval_seconds, _LONGEST_WAIT_IN_OUTAGE_SECONDS)
            if is_outage
            else interval_seconds
        )
