"""Brings the archive's runs into line with how the parts of a log folder group."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial

from archive.analysis.history.series import assign_series
from archive.db.database import Connection
from archive.db.locks import registry_transaction
from archive.formats.text import storable
from archive.ingest.grouping import group_parts
from archive.ingest.naming import free_name
from archive.ingest.parts import DELETED, Part, Role, store_parts
from archive.ingest.plan import Plan

_LATEST_PLAUSIBLE_TIME = 2e11

# `record` notes an ending before its program starts.
_REDATE = """
    UPDATE runs AS r SET started_at = p.at FROM (
        SELECT run_id, _moment(coalesce(
            min(least(opened_at, started_at)) FILTER (WHERE role <> 'ending'), min(started_at)
        )) AS at
        FROM run_identities WHERE run_id = ANY(%b::int[]) GROUP BY run_id
    ) AS p
    WHERE r.run_id = p.run_id AND p.at IS NOT NULL AND r.started_at IS DISTINCT FROM p.at
"""


@dataclass
class Group:
    """Parts that should be one run."""

    parts: list[Part]
    # The archived runs that are its own. Several are to be merged.
    run_ids: list[int] = field(default_factory=list)

    @property
    def strays(self) -> list[Part]:
        """Those that are archived in the run of another group."""
        return [each for each in self.parts if each.run_id and each.run_id not in self.run_ids]


def match_runs(groups: Iterable[list[Part]]) -> list[Group]:
    """Gives each archived run to the group that has its chief part."""
    matched = [Group(parts) for parts in groups]
    ranks = {role: rank for rank, role in enumerate(Role)}
    claims = sorted(
        (ranks[part.role], index, part.run_id)
        for index, group in enumerate(matched)
        for part in group.parts
        if part.run_id
    )
    owners = {run_id: index for _, index, run_id in reversed(claims)}
    for run_id, index in sorted(owners.items()):
        matched[index].run_ids.append(run_id)
    return matched


def regroup(plan: Plan) -> list[Group]:
    """Groups what was found together with what is archived. It writes nothing."""
    earlier = {item.replaces.identity: item.identity for item in plan.found if item.replaces}
    identities = {*earlier, *(item.identity for item in plan.found)}
    parts, known = plan.read_parts(identities), plan.look_up(identities)
    if plan.options.restore:
        parts = {key: part for key, part in parts.items() if part.run_id}
    parts = _without_recordings(parts, storable(plan.folder.path))
    parts |= {each.identity: each for each in _enclosed(parts.values(), plan)}
    # Of the names that one message has, one with a number says the most.
    found = sorted((e.part for e in plan.found), key=lambda e: any(map(str.isdecimal, e.name)))
    for seen in (*plan.revised, *found):
        old = parts.get(seen.identity)
        parts[seen.identity] = (
            old.updated(seen) if old else replace(seen, run_id=known.get(seen.identity))
        )
    groups = group_parts(part for key, part in parts.items() if key not in earlier)
    homes = {part.identity: group for group in groups for part in group} if earlier else {}
    for key, successor in earlier.items():
        if known.get(key):
            homes[successor].append(replace(parts[successor], identity=key, run_id=known[key]))
    return match_runs(groups)


def _without_recordings(parts: Mapping[bytes, Part], log_folder: str) -> dict[bytes, Part]:
    """Leaves out what `record` wrote elsewhere for this folder's runs. It goes where they go."""
    here = {(e.run_id, e.link) for e in parts.values() if e.link and e.log_folder == log_folder}
    recordings = {
        each.log_folder
        for each in parts.values()
        if each.role in (Role.ENDING, Role.LONE_ENDING) and (each.run_id, each.link) in here
    } - {log_folder}
    return {key: each for key, each in parts.items() if each.log_folder not in recordings}


def _enclosed(parts: Iterable[Part], plan: Plan) -> list[Part]:
    """Those parts anew that were read in a folder which has proved to be a side of this one."""
    folder = storable(plan.folder.path)
    inside = [e for e in parts if e.log_folder != folder and e.log_folder.startswith(folder)]
    paths = {storable(each.file.path) for each in plan.folder.files} if inside else set()
    return [each.at(folder, each.full_path) for each in inside if each.full_path in paths]


@dataclass
class Registry:
    """Gives each input of one log folder its run, and creates the runs that are new."""

    created: set[int] = field(default_factory=set)
    # Runs that new content has joined.
    joined: set[int] = field(default_factory=set)
    # By identity, the run that a part was taken out of. A new run inherits its tags and pin.
    origins: dict[bytes, int] = field(default_factory=dict)

    def assign(self, plan: Plan) -> list[list[int]]:
        """Stores the parts, and returns the sets of runs that are to be merged."""
        connection = plan.connection
        with registry_transaction(connection):
            groups, before = regroup(plan), plan.read_parts([e.identity for e in plan.found])
            parts = [part for group in groups for part in self._settle(group, plan)]
            changed = [each for each in parts if each != before.get(each.identity)]
            store_parts(connection, changed)
            redate(connection, {each.run_id for each in changed if each.run_id})
            for part in changed:
                old = before.get(part.identity)
                if old and old.run_id and old.log_folder != part.log_folder:
                    connection.execute(
                        "UPDATE runs SET location = %(new)s, named_after = CASE"
                        " WHEN named_after IS NOT NULL THEN %(new)s END WHERE run_id = %(run)s",
                        {"new": part.log_folder, "run": old.run_id},
                    )
                    assign_series(connection, old.run_id)
        return [group.run_ids for group in groups if len(group.run_ids) > 1]

    def _settle(self, group: Group, plan: Plan) -> list[Part]:
        """The group's parts, with a run for the new ones."""
        if not (new := [each for each in group.parts if each.run_id is None]):
            return group.parts
        if group.run_ids:
            stored = stored_runs(plan.connection, group.run_ids)
            self.joined.add(run_id := min(stored, key=lambda key: (stored[key].is_pruned, key)))
        elif any(each.run_id == DELETED for each in group.parts):
            run_id = DELETED
        else:
            run_id = self._create(new, plan)
        return [
            replace(each, run_id=run_id) if each.run_id is None else each for each in group.parts
        ]

    def _create(self, parts: Sequence[Part], plan: Plan) -> int:
        connection, options, folder = plan.connection, plan.options, storable(plan.folder.path)
        starts = (e.opened_at or e.started_at for e in parts if e.role is not Role.ENDING)
        started_at = as_moment(min(filter(None, starts), default=None))
        name = free_name(connection, plan.folder.run_name, started_at)
        [(run_id,)] = connection.execute(
            "INSERT INTO runs (name, location, named_after) VALUES (%s, %s, %s) RETURNING run_id",
            [name, folder, None if options.name or options.default_name else folder],
        )
        connection.execute("INSERT INTO run_totals (run_id) VALUES (%s)", [run_id])
        origins = {self.origins[each.identity] for each in parts if each.identity in self.origins}
        for origin in sorted(origins):
            inherit_labels(connection, run_id, origin)
        add_missing_tags(connection, {run_id: options.tags})
        self.created.add(run_id)
        return int(run_id)


def distribute_inputs(plan: Plan) -> None:
    """Sorts what was found by its run, and puts each failed file down to the likeliest one."""
    parts = plan.read_parts([item.identity for item in plan.found])
    runs = plan.look_up([item.replaces.identity for item in plan.found if item.replaces])
    plan.inputs = defaultdict(list)
    for item in plan.found:
        part = parts[item.identity]
        is_replacing = item.replaces and runs.get(item.replaces.identity) == part.run_id
        settled = replace(item, part=part, replaces=item.replaces if is_replacing else None)
        plan.inputs[part.run_id or DELETED].append(settled)
    archived = [each for each in parts.values() if each.run_id]
    likeliest = cache(partial(_likeliest_run, archived))
    for path, part in plan.unidentified.items():
        if path in plan.failed:
            plan.failed.assign(path, likeliest(part.role, part.folder, part.started_at))


def _likeliest_run(
    archived: Sequence[Part], role: Role, folder: str, started_at: float | None
) -> int | None:
    """The run of the nearest part of that kind or, without a time, of the latest."""
    alike = (
        (abs((each.started_at or 0) - (started_at or _LATEST_PLAUSIBLE_TIME)), each.run_id)
        for each in archived
        if role is Role.ENDING or (each.role, each.folder) == (role, folder)
    )
    return min(alike, default=(math.inf, None))[1]


def redate(connection: Connection, run_ids: Collection[int]) -> None:
    """Lets each run start with its first part."""
    connection.execute(_REDATE, [list(run_ids)], prepare=False)


def inherit_labels(connection: Connection, run_id: int, origin_id: int) -> None:
    """Gives the run another's pin, and those of its tags that it lacks."""
    ids = {"run": run_id, "origin": origin_id}
    connection.execute(
        "INSERT INTO run_tags SELECT %(run)s, key, value FROM run_tags"
        " WHERE run_id = %(origin)s ON CONFLICT DO NOTHING",
        ids,
    )
    connection.execute(
        "UPDATE runs SET is_pinned = true WHERE run_id = %(run)s"
        " AND (SELECT is_pinned FROM runs WHERE run_id = %(origin)s)",
        ids,
    )


@dataclass(frozen=True, slots=True)
class StoredRun:
    name: str
    is_pruned: bool
    location: str


def stored_runs(connection: Connection, run_ids: Iterable[int]) -> dict[int, StoredRun]:
    rows = connection.execute(
        "SELECT run_id, name, pruned_at IS NOT NULL, location FROM runs"
        " WHERE run_id = ANY(%b::int[])",
        [list(run_ids)],
    )
    return {run_id: StoredRun(*row) for run_id, *row in rows}


def as_moment(unix_seconds: float | None) -> datetime | None:
    if unix_seconds is None or not 0 < unix_seconds < _LATEST_PLAUSIBLE_TIME:
        return None
    return datetime.fromtimestamp(unix_seconds, UTC)


def add_missing_tags(connection: Connection, by_run: Mapping[int, Mapping[str, str]]) -> None:
    """Adds the tags that each run lacks. Tonight's `commit=` must not relabel older runs."""
    if rows := [(run_id, *tag) for run_id, tags in by_run.items() for tag in tags.items()]:
        connection.execute(
            "INSERT INTO run_tags SELECT run_id, key, value FROM runs"
            " JOIN unnest(%b::int[], %b::text[], %b::text[]) AS given (run_id, key, value)"
            " USING (run_id) ORDER BY 1, 2 FOR KEY SHARE OF runs ON CONFLICT DO NOTHING",
            list(map(list, zip(*rows, strict=True))),
        )
