"""The caveats that an answer about a run must carry."""

from archive.analysis.runs.references import Run
from archive.db.client import Client


def blind_spots(db: Client, run: Run) -> list[str]:
    """Why an inf or NaN of this run could have gone unrecorded, each with its remedy."""
    return doubts(db, run, of_health=True, of_steps=False)


def doubts(db: Client, run: Run, *, of_health: bool, of_steps: bool = True) -> list[str]:
    """What could hide an inf or NaN, and what could leave steps out or number them too low."""
    caveats = db.query(
        "SELECT detail, remedy FROM run_caveats WHERE run_id = %s AND (%s AND hides_faults"
        " OR %s AND kind IN ('ring_buffer', 'uncertain_steps')) ORDER BY kind",
        [run.run_id, of_health, of_steps],
    )
    return [" ".join(filter(None, caveat)) for caveat in caveats.tuples]
