"""Archives a recording while it grows, and watches it for a fault."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing

from archive.analysis.faults.diagnosis import Diagnosis, Origin
from archive.analysis.faults.queries import diagnose
from archive.analysis.runs.references import Run, resolve
from archive.db.client import Client
from archive.errors import UnavailableError
from archive.ingest.entry_points import IngestChoices, caveats_of, ingest_paths
from archive.ingest.report import IngestReport
from archive.record.folder import DumpFolder
from archive.record.settings import PROFILE, Settings
from archive.record.supervisor import Supervisor

# Twice the time between the launcher's flushes, so that every look is behind a new one.
_SHORTEST_PAUSE_SECONDS = 1
# Leaves four fifths of a core to the program, however long an ingest comes to take.
_PAUSE_PER_BUSY_SECOND = 4
_LONGEST_PAUSE_SECONDS = 60


class Follower(threading.Thread):
    """A thread, so that a database that hangs never holds up a signal."""

    def __init__(
        self,
        db: Client,
        folder: DumpFolder,
        supervisor: Supervisor,
        settings: Settings,
        name: str,
        is_name_given: bool,
        tags: Mapping[str, str],
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(name="tfarchive follower", daemon=True)
        self._db = db
        self._folder = folder
        self._supervisor = supervisor
        self._settings = settings
        self._naming: IngestChoices = {"name": name} if is_name_given else {"default_name": name}
        self._notify = notify
        self._finishing = threading.Event()
        self._faults = FaultWatch()
        self.tags = dict(tags)
        self.report = IngestReport()
        self.archived: Run | None = None
        # Why the latest attempt failed.
        self.failure: Exception | None = None
        self.is_complete = False
        self.caveat_kinds: list[str] = []

    def connect(self) -> None:
        """A refusal is raised, since waiting will not mend it. An outage is borne."""
        try:
            self._db.database.connect(own_session=True).close()
        except UnavailableError as error:
            self._failed(error)

    def finish(self) -> None:
        """Asks for one last ingest."""
        self._finishing.set()

    def run(self) -> None:
        with closing(self._db):
            pause: float = _SHORTEST_PAUSE_SECONDS
            while not self._finishing.wait(pause):
                started = time.monotonic()
                # A capture is one message, and looks damaged until it is whole.
                if self._settings.mode != PROFILE or "captured" in self._supervisor.events:
                    self._attempt(self._catch_up)
                pause = (time.monotonic() - started) * _PAUSE_PER_BUSY_SECOND
                if self._faults.is_in_doubt and self.failure is None:
                    pause = 0
                pause = min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            self.is_complete = self._attempt(self._ingest)

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception as error:  # Not even a bug of ours may cost the training or its dump.
            self._failed(error)
            return False
        return True

    def _failed(self, error: Exception) -> None:
        if self.failure is None and not self._finishing.is_set():
            unwatched = " No fault can stop it meanwhile." if self._settings.stop_on_fault else ""
            self._notify(
                f"{error} The program goes on, recording into {self._folder.path}, and archiving"
                f" will be tried again.{unwatched}"
            )
        self.failure = error

    def _catch_up(self) -> None:
        self._ingest()
        if not self._settings.stop_on_fault or self.archived is None:
            return
        # Without its ops' records, any tensor looks like a result.
        if "unresolved_ops" in self.caveat_kinds:
            return
        if self._faults.is_sure(diagnose(self._db, self.archived)):
            self._supervisor.stop()

    def _ingest(self) -> None:
        sources = self._folder.sources()
        if not sources and self._finishing.is_set() and "name" in self._naming:
            # An ingest that finds nothing keeps an earlier run from passing for this one.
            sources = [self._folder.path]
        if not sources:
            return
        # Retries are for the last chance, unless the database is known to be away.
        retries = None if self._finishing.is_set() and self.failure is None else 0
        latest = ingest_paths(
            self._db, *sources, **self._naming | {"tags": self.tags, "retries": retries}
        )
        for each in latest.renamed:
            self._notify(f"The earlier run {each.former_name} is now {each.name}.")
        self.report = latest
        is_news = self.archived is None or self.failure is not None
        self.failure = None
        self.archived = resolve(self._db, latest.runs[0].run_id) if latest.runs else None
        self.caveat_kinds = caveats_of(self._db, [r.run_id for r in latest.runs]).column("kind")
        if is_news and self.archived and not self._finishing.is_set():
            self._notify(f"Archiving as {self.archived.name}.")


class FaultWatch:
    """Tells a fault from what only looks like one because the rest is not written yet."""

    def __init__(self) -> None:
        self._last_seen: set[tuple[int, int | None]] = set()
        # A fault has been seen once, so the second look should come soon.
        self.is_in_doubt = False

    def is_sure(self, diagnosis: Diagnosis) -> bool:
        """It takes two looks: a call's record can reach the disk before the last of its traces."""
        seen = {(each.op_id, each.seq) for each in diagnosis.faults if not _may_be_a_mask(each)}
        is_confirmed = bool(seen & self._last_seen)
        self.is_in_doubt = bool(seen) and not self._last_seen
        self._last_seen = seen
        return is_confirmed


def _may_be_a_mask(fault: Origin) -> bool:
    """Its step has not ended, or it is an eager -inf that no op has taken so far."""
    kinds = fault.spread[-1].kinds if fault.spread else fault.kinds
    is_waiting = fault.fate == "result" and fault.graph == "(eager)" and kinds == ["-inf"]
    return fault.fate == "unfinished" or is_waiting
