"""Decides which parts of a log folder are one run.

It is a function of the parts' facts alone, so the order in which they arrived does not matter.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

from archive.ingest.grouping.series import find_series
from archive.ingest.grouping.spans import Span
from archive.ingest.grouping.trainings import find_sessions, find_trainings
from archive.ingest.parts import Part, Role


def group_parts(parts: Iterable[Part]) -> list[list[Part]]:
    """Gives the parts of each run. Both the runs and their parts are in order of time."""
    ordered = sorted(parts, key=_order)

    def having(*roles: Role) -> list[Part]:
        return [each for each in ordered if each.role in roles]

    sessions = find_sessions(having(Role.TRAINING, Role.NOTES))
    dumps = list(map(Span.of, _alike(having(Role.DUMP), lambda e: e.link or e.identity)))
    links = [each.parts for each in (*find_trainings(sessions), *dumps)]
    links += _link_dumps(dumps, sessions)
    for files in _alike(having(Role.CAPTURE, Role.STEP), lambda each: (each.role, each.folder)):
        for series in find_series(files):
            links += _link_profiles(series, [*dumps, *sessions])
    links += (_link_ending(each, ordered) for each in having(Role.ENDING, Role.LONE_ENDING))
    return _connected(ordered, links)


def may_follow(ending: Part, part: Part) -> bool:
    """Whether the part can be from the program whose ending this is."""
    if part.role in (Role.STEP, Role.ENDING, Role.LONE_ENDING):
        return False
    return part.started_at is None or part.started_at >= math.floor(ending.started_at or 0)


def _order(part: Part) -> tuple[float, float, str, bytes]:
    # Of files without any date, all that is known is which were archived first.
    arrival = 0 if part.started_at else math.inf if part.run_id is None else part.run_id
    return part.started_at or math.inf, arrival, part.path, part.identity


def _alike(parts: Sequence[Part], key: Callable[[Part], Hashable]) -> list[list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return list(groups.values())


def _link_dumps(dumps: Sequence[Span], sessions: Sequence[Span]) -> Iterator[list[Part]]:
    """Links each dump to the sessions that were written at the same time."""
    for dump in dumps:
        # Its start is rounded down to a second, in which the training before it may have ended.
        start = min(dump.start + 1, dump.end)
        during = [each for each in sessions if each.start <= dump.end and start <= each.end]
        for session in during or [each for each in sessions if each.was_open_during(dump)][-1:]:
            yield [dump.parts[0], session.parts[0]]


def _link_profiles(series: Span, programs: Sequence[Span]) -> Iterator[list[Part]]:
    """Links profiles to what ran while they were made. The rest of the series stays together."""
    files = series.parts
    if files[0].role is Role.CAPTURE:
        yield files + _running_during(series, programs)
        return
    hosts = [_running_during(Span.of([each]), programs) for each in files]
    # Steps that go on at the same pace after the last summary are still that program's.
    pace = 0.0
    for index, (before, file) in enumerate(pairwise(files), 1):
        gap = file.started_at - before.started_at if file.started_at and before.started_at else None
        if gap is not None and not hosts[index] and gap <= 2 * pace:
            hosts[index] = hosts[index - 1]
        pace = max(pace, gap or 0) if hosts[index] and hosts[index] == hosts[index - 1] else 0
    yield from ([file, *host] for file, host in zip(files, hosts, strict=True))
    yield [file for file, host in zip(files, hosts, strict=True) if not host]


def _running_during(span: Span, programs: Sequence[Span]) -> list[Part]:
    """One part of the program that ran at that time, if any did."""
    running = [each for each in programs if each.was_open_during(span)]
    best = min(running, key=lambda each: (each.gap_to(span), -each.start), default=None)
    return best.parts[:1] if best else []


def _link_ending(ending: Part, parts: Sequence[Part]) -> list[Part]:
    """Links an ending to all that its program wrote. Without an end, to the first of each kind."""
    later = [each for each in parts if may_follow(ending, each)]
    if ending.ended_at is not None:
        own = [each for each in later if (each.started_at or math.inf) <= ending.ended_at]
        return [ending, *(own or (later[:1] if ending.role is Role.ENDING else []))]
    is_event_file = (Role.TRAINING, Role.NOTES)
    return [ending, *(each[0] for each in _alike(later, lambda e: e.role in is_event_file))]


def _connected(parts: Sequence[Part], links: Iterable[Sequence[Part]]) -> list[list[Part]]:
    leaders = {each.identity: each.identity for each in parts}

    def leader_of(part: Part) -> bytes:
        key = part.identity
        while leaders[key] != key:
            leaders[key] = leaders[leaders[key]]
            key = leaders[key]
        return key

    for link in links:
        for one, other in pairwise(link):
            leaders[leader_of(other)] = leader_of(one)
    return _alike(parts, leader_of)
