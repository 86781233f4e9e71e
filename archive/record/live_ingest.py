"""Archives a recording while it grows, and watches it for a fault."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from archive.analysis.faults.diagnosis import Origin
from archive.analysis.faults.queries import diagnose
from archive.analysis.runs.references import Run, resolve
from archive.db.client import Client
from archive.db.database import Database
from archive.errors import UnavailableError
from archive.ingest.catching_up import catch_up
from archive.ingest.entry_points import IngestChoices, caveats_of, ingest_paths
from archive.ingest.report import IngestReport
from archive.record.events import Event
from archive.record.settings import Mode
from archive.record.supervisor import Supervisor

# Twice the time between the launcher's flushes, so that every look is behind a new one.
_SHORTEST_PAUSE_SECONDS = 1
# Leaves four fifths of a core to the program, however long an ingest comes to take.
_PAUSE_PER_BUSY_SECOND = 4
# Between the steps that are replayed only scalars are written, and no fault can be among those.
_QUIET_PER_BUSY_SECOND = 100
_LONGEST_PAUSE_SECONDS = 60
_MOST_FAULTS = 20


class LiveIngest(threading.Thread):
    """Ingests the folder over and over, in a thread, so that a hung database delays no signal."""

    def __init__(
        self,
        database: Database,
        supervisor: Supervisor,
        choices: IngestChoices,
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(name="tfarchive ingest", daemon=True)
        self._db = Client(database, on_connect=catch_up)
        self._folder = supervisor.folder
        self._supervisor = supervisor
        self._settings = supervisor.settings
        self._choices = choices
        self._notify = notify
        self._finishing = threading.Event()
        self._faults_seen: set[tuple[int, int | None]] = set()
        # A fault has been seen once, so the second look should come soon.
        self._is_unconfirmed = False
        self._report = IngestReport()
        self.archived: Run | None = None
        # Why the latest attempt failed.
        self.failure: Exception | None = None
        self.is_complete = False
        self._caveat_kinds: list[str] = []

    def connect(self) -> None:
        """Tries the database. Only a refusal is raised: an outage may pass."""
        try:
            self._db.database.connect(own_session=True).close()
        except UnavailableError as error:
            self._note_failure(error)

    def finish(self) -> None:
        """Asks for one last ingest."""
        self._finishing.set()

    def run(self) -> None:
        with closing(self._db):
            pause: float = _SHORTEST_PAUSE_SECONDS
            dump_bytes, quiet_until = 0, 0.0
            while not self._finishing.wait(pause):
                started = time.monotonic()
                known_bytes, dump_bytes = dump_bytes, self._folder.dump_bytes()
                is_quiet = 0 < known_bytes == dump_bytes and started < quiet_until
                if is_quiet and not self._is_unconfirmed and self.failure is None:
                    pause = _SHORTEST_PAUSE_SECONDS
                    continue
                # A capture is one message, and looks damaged until it is whole.
                is_profile = self._settings.mode is Mode.PROFILE
                if not is_profile or Event.CAPTURED in self._supervisor.events:
                    self._attempt(self._ingest_and_watch)
                busy = time.monotonic() - started
                pause, quiet_until = (
                    busy * _PAUSE_PER_BUSY_SECOND,
                    started + busy * _QUIET_PER_BUSY_SECOND,
                )
                if self._is_unconfirmed and self.failure is None:
                    pause = 0
                pause = min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            self.is_complete = self._attempt(self._ingest)

    def what_is_missing(self) -> str | None:
        """Why the archive holds less than the files do, after the last ingest."""
        run, report = self.archived, self._report
        if report.deleted or (run and run.pruned_at):
            return "The run was deleted or pruned while it was being recorded."
        if report.problems or report.known_problems:
            return "Some of the files are damaged: see the view ingest_problems."
        if run is None or report.waiting:
            return "The dump has no whole metadata record, and cannot be archived without one."
        if "values_left_out" in self._caveat_kinds:
            return "Some values were too large for the archive."
        return None

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception as error:  # Not even a bug of ours may cost the training or its dump.
            self._note_failure(error)
            return False
        return True

    def _note_failure(self, error: Exception) -> None:
        if self.failure is None and not self._finishing.is_set():
            unwatched = " No fault can stop it meanwhile." if self._settings.stop_on_fault else ""
            self._notify(
                f"{error} The program goes on, recording into {self._folder.path}, and archiving"
                f" will be tried again.{unwatched}"
            )
        self.failure = error

    def _ingest_and_watch(self) -> None:
        self._ingest()
        if not self._settings.stop_on_fault or self.archived is None:
            return
        # Without its ops' records, any tensor looks like a result.
        if "unresolved_ops" in self._caveat_kinds:
            return
        faults = diagnose(self._db, self.archived, None, _MOST_FAULTS).faults
        seen = {(each.op_id, each.seq) for each in faults if not _may_be_a_mask(each)}
        # One look is not enough: a call's record can reach the disk before the last of its traces.
        if seen & self._faults_seen:
            self._supervisor.stop()
        self._is_unconfirmed = bool(seen) and not self._faults_seen
        self._faults_seen = seen

    def _ingest(self) -> None:
        sources = self._folder.sources()
        if not sources and self._finishing.is_set() and "name" in self._choices:
            # An ingest that finds nothing keeps an earlier run from passing for this one.
            sources = [self._folder.path]
        if not sources:
            return
        # Retries are for the last chance, unless the database is known to be away.
        retries = None if self._finishing.is_set() and self.failure is None else 0
        latest = ingest_paths(self._db, *sources, **self._choices | {"retries": retries})
        for each in latest.renamed:
            which = "Its log folder's" if each.successor_id == each.run_id else "The earlier"
            self._notify(f"{which} run {each.former_name} is now {each.name}.")
        self._report = latest
        is_news = self.archived is None or self.failure is not None
        self.failure = None
        self.archived = resolve(self._db, latest.runs[0].run_id) if latest.runs else None
        self._caveat_kinds = caveats_of(self._db, [r.run_id for r in latest.runs]).column("kind")
        if is_news and self.archived and not self._finishing.is_set():
            self._notify(f"Archiving as {self.archived.name}.")


def _may_be_a_mask(fault: Origin) -> bool:
    """Whether its step has not ended, or it is an eager -inf that no op has taken so far."""
    kinds = fault.spread[-1].kinds if fault.spread else fault.kinds
    is_waiting = fault.fate == "result" and fault.graph == "(eager)" and kinds == ["-inf"]
    return fault.fate == "unfinished" or is_waiting
