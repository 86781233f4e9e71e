"""Sends each piece of news once to each destination. What fails stays due for the next call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from archive.analysis.check.destinations import Destination
from archive.analysis.check.news import Message
from archive.analysis.check.scope import IN_SCOPE, Scope
from archive.db.client import Client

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
    for run_id in db.query(_DUE, scope.params).column("run_id"):
        with db.connected() as connection, connection.transaction():
            if (stored := db.row(_CLAIM, [run_id])) is None:
                continue
            reached = list(stored["delivered_to"])
            for each in destinations:
                if each.label in reached or each.label in done.failures:
                    continue
                if reason := each.send(Message.of(stored)):
                    done.failures[each.label] = reason
                else:
                    reached.append(each.label)
            is_sent = all(each.label in reached for each in destinations)
            connection.execute(_RECORD, [reached, is_sent, run_id])
        (done.sent if is_sent else done.due).append(stored["run"])
    return done
