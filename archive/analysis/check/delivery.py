"""Sends each piece of news once to each destination. What fails stays due for the next call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from archive.analysis.check.destinations import Destination
from archive.analysis.check.news import Message
from archive.analysis.check.scope import IN_SCOPE, Scope
from archive.db.client import Client

# With more news than this, as of a whole history, only the latest gets a message of its own.
_MOST_MESSAGES = 10
_LATEST = 3

_IS_DUE = "verdict = 'fail' AND NOT is_repeat AND notified_at IS NULL"
_DUE = f"""
    SELECT run_id FROM checks JOIN ({IN_SCOPE}) AS members USING (run_id)
    WHERE {_IS_DUE} ORDER BY ordered_at, run_id
"""
# The lock is held while the news is sent, so another job waits, and then finds it delivered.
_CLAIM = f"""
    SELECT r.name AS run, r.location, c.* FROM checks AS c JOIN runs AS r USING (run_id)
    WHERE run_id = %s AND {_IS_DUE} FOR UPDATE OF c
"""
_RECORD = """
    UPDATE checks SET delivered_to = %s, notified_at = CASE WHEN %s THEN now() END WHERE run_id = %s
"""


@dataclass
class Deliveries:
    """What one call of `Archive.send_news` did."""

    # The runs whose news has now reached every destination, and those whose news is still due.
    sent: list[str] = field(default_factory=list)
    due: list[str] = field(default_factory=list)
    # Why a destination failed, by its label.
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def complaints(self) -> list[str]:
        return [
            f"News was not delivered to {label}: {reason}. It will be sent again next time."
            for label, reason in self.failures.items()
        ]


def send_news(db: Client, scope: Scope, destinations: Sequence[Destination]) -> Deliveries:
    """Sends the news that is due, oldest first. A failing destination holds up no other."""
    done = Deliveries()
    due = db.query(_DUE, scope.params).column("run_id")
    earlier = due[:-_LATEST] if len(due) > _MOST_MESSAGES else []
    for run_ids in (earlier, *([each] for each in due[len(earlier) :])):
        _send_together(db, run_ids, destinations, done)
    return done


def _send_together(
    db: Client, run_ids: Sequence[int], destinations: Sequence[Destination], done: Deliveries
) -> None:
    """Sends each destination one message, with the news of these runs that it lacks."""
    with db.connected() as connection, connection.transaction():
        claimed = [row for run_id in run_ids if (row := db.row(_CLAIM, [run_id]))]
        for each in destinations:
            lacking = [row for row in claimed if each.label not in row["delivered_to"]]
            if not lacking or each.label in done.failures:
                continue
            if reason := each.send(Message.of(lacking)):
                done.failures[each.label] = reason
            else:
                for row in lacking:
                    row["delivered_to"].append(each.label)
        for row in claimed:
            is_sent = all(each.label in row["delivered_to"] for each in destinations)
            connection.execute(_RECORD, [row["delivered_to"], is_sent, row["run_id"]])
            (done.sent if is_sent else done.due).append(row["run"])
