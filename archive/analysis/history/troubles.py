"""What last went wrong in each series, and in which run that began."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import dropwhile, takewhile

from archive.analysis.faults.queries import read_findings
from archive.analysis.history.trends import Trouble
from archive.db.client import Client
from archive.db.rows import Row

_MOST_SERIES = 25
_KINDS = """
    SELECT run_id, kind, layer, input_name FROM _findings
    WHERE run_id = ANY(%s) AND severity <> 'note' AND faint_share IS NULL
"""


def troubles(db: Client, runs: Mapping[int, Row]) -> Iterator[tuple[str, Trouble]]:
    """Takes the runs by id, the latest first."""
    wrong, by_series = defaultdict(set), defaultdict(list)
    for run_id, *what in db.query(_KINDS, [list(runs)]).tuples:
        wrong[run_id].add(tuple(what))
    for run_id, run in runs.items():
        by_series[run["series"]].append(run_id)
    troubled = [(name, ids) for name, ids in by_series.items() if wrong.keys() & ids]
    for series, ids in troubled[:_MOST_SERIES]:
        latest, *earlier = dropwhile(lambda each: each not in wrong, ids)
        first = read_findings(db, latest)[0]
        trouble = (first.kind, first.layer, first.input_name)
        alike = {each for each in earlier if trouble in wrong.get(each, ())}
        *_, since = latest, *takewhile(alike.__contains__, earlier)
        yield series, Trouble(first, runs[latest]["run"], runs[since]["run"], latest == ids[0])
