"""The series of the runs that have no tag `series`: the runs of one model, in one place.

Runs with like models are linked, and a series is all that such links reach. That follows a model
as it is edited, and does not depend on the order of ingestion. Trainings, and runs in dated
folders, are linked only within their place, which keeps experiments apart from the nights.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from archive.analysis.history.models import LINKED, Model, overlap, read_sketch
from archive.analysis.history.places import is_dated, place_of
from archive.analysis.marks import Marks, Source
from archive.db.database import Connection
from archive.db.ids import content_digest, content_id

_T = TypeVar("_T")

# The place of dumps and profiles, which lie wherever they were written.
_ANYWHERE = ""
# The longest pause between two stages of a job.
_STAGE_PAUSE_SECONDS = 600

# The location that release 0.1 stored may lie deep inside the log folder.
_FACTS = """
    SELECT coalesce((SELECT min(log_folder) FROM run_identities WHERE run_id = r.run_id), location),
        EXISTS (SELECT FROM endings WHERE run_id = r.run_id),
        EXISTS (SELECT FROM logged_params WHERE run_id = r.run_id),
        ARRAY(SELECT label FROM metric_rollups WHERE run_id = r.run_id ORDER BY label COLLATE "C")
    FROM runs AS r WHERE run_id = %s
"""
_MEMBERS = """
    SELECT run_id, program, sketch, model, layers, metrics, parts.*
    FROM run_programs AS p JOIN runs USING (run_id), LATERAL (
        SELECT (array_agg(identity ORDER BY identity))[1] AS identity,
            min(log_folder), min(link), min(started_at), max(ended_at)
        FROM run_identities WHERE run_id = p.run_id
    ) AS parts (identity, folder, process, first, last)
    WHERE place = %s
    ORDER BY started_at, identity, run_id
"""
_IS_MOVE = """
    SELECT max(started_at) = max(started_at) FILTER (WHERE run_id = ANY(%(run_ids)s))
    FROM run_programs JOIN runs USING (run_id) WHERE place = %(old)s
    HAVING max(started_at) < ALL (
        SELECT started_at FROM run_programs JOIN runs USING (run_id) WHERE place = %(new)s
    )
"""


@dataclass(frozen=True)
class _Member:
    run_id: int
    # Its position among the runs of its place, the oldest first.
    position: int
    series: str
    model: Model
    metrics: tuple[str, ...]
    identity: bytes
    log_folder: str | None
    process: str | None
    started_at: float | None
    ended_at: float | None

    def follows(self, other: "_Member") -> bool:
        """Whether one process went straight on from the other training to this."""
        if not (self.process and self.started_at and other.ended_at):
            return False
        pause = self.started_at - other.ended_at
        return self.process == other.process and pause <= _STAGE_PAUSE_SECONDS


def analyse_series(marks: Marks) -> None:
    """The stage, which sketches the run's model only when its ops have changed."""
    scope, basis = (marks.connection, marks.run_id), marks.basis(Source.PROGRAM, Source.PROFILES)
    sketch = marks.result("sketch", basis, lambda: read_sketch(*scope).hex())
    assign_series(*scope, bytes.fromhex(sketch))


def assign_series(connection: Connection, run_id: int, sketch: bytes | None = None) -> None:
    """Labels the run with its series, and relabels the runs that it links or no longer links."""
    _lock(connection)
    # Release 0.1 stored no place, and its pruned runs are not analysed again.
    older = connection.execute("SELECT run_id FROM run_programs WHERE place IS NULL")
    changed = {run_id, *(each for (each,) in older)}
    former = connection.execute(
        "DELETE FROM run_programs WHERE run_id = ANY(%s) RETURNING place, program", [list(changed)]
    ).fetchall()
    places = {_describe(connection, each, sketch if each == run_id else None) for each in changed}
    places |= {place for place, _ in former}
    for place in places:
        if place is not None:
            _relabel(connection, place, {series for _, series in former})


def follow_moves(connection: Connection, met: Sequence[tuple[int, str]]) -> None:
    """Lets a job's series go on in the place that its tree has moved to.

    `met` has each run's id with the log folder in which it was just met. A tree has moved if
    several of its runs, the latest among them, turn up where there are only later ones.
    """
    query = "SELECT run_id, place FROM run_programs WHERE run_id = ANY(%s) AND place <> %s"
    places: dict[int, str] = dict(connection.execute(query, [[id for id, _ in met], _ANYWHERE]))
    moves = defaultdict(set)
    for run_id, folder in met:
        if places.get(run_id) not in (None, place := place_of(folder)):
            moves[places[run_id], place].add(run_id)
    for (old, new), run_ids in moves.items():
        move = {"old": old, "new": new, "run_ids": list(run_ids)}
        if len(run_ids) > 1 and connection.execute(_IS_MOVE, move).fetchone() == (True,):
            with connection.transaction():
                _lock(connection)
                connection.execute(
                    "UPDATE run_programs SET place = %(old)s, moved_to = %(new)s, program = ''"
                    " WHERE place IN (%(old)s, %(new)s)",
                    move,
                )
                _relabel(connection, old, set())


def _lock(connection: Connection) -> None:
    """Held to the end of the transaction, so that runs analysed at the same time see each other."""
    connection.execute("SELECT pg_advisory_xact_lock(%s)", [content_id("tfarchive programs")])


def _relabel(connection: Connection, place: str, touched: set[str]) -> None:
    """Labels the place's runs that have no series, and those of the `touched` series anew."""
    rows = connection.execute(_MEMBERS, [place], binary=True)
    members = [
        _Member(id, at, series, Model(sketch, name, (*layers,)), (*metrics,), key or b"", *job)
        for at, (id, series, sketch, name, layers, metrics, key, *job) in enumerate(rows)
    ]
    for group in chain.from_iterable(map(_stages, _groups(members, {"", *touched}))):
        label = _label(group)
        if stale := [each.run_id for each in group if each.series != label]:
            connection.execute(
                "UPDATE run_programs SET program = %s WHERE run_id = ANY(%s)", [label, stale]
            )


def _describe(connection: Connection, run_id: int, sketch: bytes | None) -> str | None:
    """Stores the run's model and place, and gives the place; None if nothing can link the run."""
    [(location, is_recorded, has_params, metrics)] = connection.execute(_FACTS, [run_id])
    sketch = read_sketch(connection, run_id) if sketch is None else sketch
    model = Model.read(connection, run_id, sketch)
    # `record` writes into a folder of its own each time.
    has_place = not is_recorded and (has_params or metrics or is_dated(location))
    if not (has_place or model.is_known):
        return None
    place = place_of(location) if has_place else _ANYWHERE
    move: tuple[str, str] | None = connection.execute(
        "SELECT place, moved_to FROM run_programs"
        " WHERE moved_to IS NOT NULL AND %s IN (place, moved_to) ORDER BY place LIMIT 1",
        [place],
    ).fetchone()
    place, moved_to = move or (place, None)
    connection.execute(
        "INSERT INTO run_programs VALUES (%s, %s, '', %s, %s, %s, %s, %s)",
        [run_id, model.sketch, place, model.name, list(model.layers), metrics, moved_to],
    )
    return place


def _groups(members: Sequence[_Member], touched: set[str]) -> Iterable[list[_Member]]:
    """Divides the runs of one place into series. Only the `touched` series can have changed."""
    by_model: defaultdict[Model, list[_Member]] = defaultdict(list)
    for member in members:
        by_model[member.model].append(member)
    known = [model for model in by_model if model.is_known]
    unknown = [member for member in members if not member.model.is_known]
    starts = [m for m in known if unknown or any(each.series in touched for each in by_model[m])]
    groups = [
        [member for model in models for member in by_model[model]]
        for models in _linked(known, starts, Model.is_like)
    ]
    by_metrics: defaultdict[tuple[str, ...], list[_Member]] = defaultdict(list)
    for member in _join_nearest(unknown, groups):
        by_metrics[member.metrics].append(member)
    for sets in _linked(list(by_metrics), list(by_metrics), _log_alike):
        groups.append([member for metrics in sets for member in by_metrics[metrics]])
    return groups


def _stages(group: list[_Member]) -> Iterable[list[_Member]]:
    """Divides a job that calls `fit` several times, as to fine-tune, into a series for each call.

    That takes two such jobs in different folders. In one, they may be a notebook's tries.
    """
    stages: defaultdict[int, list[_Member]] = defaultdict(list)
    latest: dict[str | None, tuple[_Member, int]] = {}
    for member in sorted(group, key=lambda member: member.position):
        before, stage = latest.get(member.log_folder, (None, 0))
        stage = stage + 1 if before and member.follows(before) else 0
        latest[member.log_folder] = member, stage
        stages[stage].append(member)
    folders = {member.log_folder for member in stages.get(1, ())}
    return stages.values() if len(folders) > 1 else [group]


def _linked(
    items: Sequence[_T], starts: Iterable[_T], is_like: Callable[[_T, _T], bool]
) -> Iterator[list[_T]]:
    """Yields each set of items that links reach from one of the `starts`."""
    rest = dict.fromkeys(items)
    for start in starts:
        if start in rest:
            del rest[start]
            reached = [start]
            for item in reached:  # It grows as links are found.
                for other in [each for each in rest if is_like(item, each)]:
                    del rest[other]
                    reached.append(other)
            yield reached


def _join_nearest(unknown: Sequence[_Member], groups: list[list[_Member]]) -> Iterator[_Member]:
    """Adds each run that shows no model to the group of the last run before it that logs alike.

    Such a run links nothing, or it would tie two models together. Yields those that fit nowhere.
    """
    group_of = {member.position: (member, group) for group in groups for member in group}
    positions = sorted(group_of)
    for member in unknown:
        at = bisect(positions, member.position)
        for position in (*reversed(positions[:at]), *positions[at:]):
            neighbour, group = group_of[position]
            if not (member.metrics and neighbour.metrics) or _log_alike(
                member.metrics, neighbour.metrics
            ):
                group.append(member)
                break
        else:
            yield member


def _log_alike(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    """Whether the metrics of one run are mostly those of the other, or are among them."""
    is_part = bool(one and other) and (set(one) <= set(other) or set(other) <= set(one))
    return is_part or overlap(Counter(one), Counter(other)) >= LINKED


def _label(group: Sequence[_Member]) -> str:
    """Names a series after its first run's content, so that later runs leave the label alone."""
    first = min(group, key=lambda member: member.position)
    return f"{first.model.name[:40] or 'program'}-{content_digest(first.identity)[:4].hex()}"
