"""What a watcher with --notify does after each poll: it judges the new runs, and sends the news."""

from archive import Archive
from archive.analysis.check.destinations import destinations
from archive.cli.ingest_log import IngestLog
from archive.errors import ArchiveError
from archive.ingest.messages import Event, Level


class Teller:
    """Judges the watcher's runs and logs what comes of it. A lasting trouble is logged once."""

    def __init__(self, archive: Archive, urls: list[str], log: IngestLog) -> None:
        destinations(urls)  # Refuses a wrong URL now, while somebody is looking.
        self._archive, self._urls, self._log = archive, urls, log
        self._troubles: list[str] = []

    def tell(self, run_ids: list[int]) -> None:
        try:
            with self._archive:  # Closes the connection, which would lie idle until the next poll.
                troubles = self._judge_and_send(run_ids)
        except ArchiveError as error:
            troubles = [f"The new runs could not be judged: {error}"]
        fresh = [trouble for trouble in troubles if trouble not in self._troubles]
        self._log.write(*(Event(Level.ERROR, "undelivered", trouble) for trouble in fresh))
        self._troubles = troubles

    def _judge_and_send(self, run_ids: list[int]) -> list[str]:
        for judged in self._archive.check_new(run_ids).judged:
            stored = judged.stored
            facts = {key: stored[key] for key in ("run", "run_id", "verdict", "is_repeat")}
            level, name = (Level.WARNING, "news") if judged.is_news else (Level.INFO, "judged")
            self._log.write(Event(level, name, f"{stored['run']}: {stored['summary']}", facts))
        deliveries = self._archive.send_news(self._urls, run_ids)
        self._log.write(*(Event(Level.INFO, "sent", run, {"run": run}) for run in deliveries.sent))
        return deliveries.complaints
