"""What depends on all of a run's profiles: their steps and order, and the facts about its ops."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from archive.analysis.profiles.profiled_ops import analyse_profiled_ops
from archive.db.copy import update_rows
from archive.db.database import Connection
from archive.db.tables.profiles import profiles

_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,18}(?![0-9])")
_LONE_NUMBER = re.compile(r"(?<![0-9A-Za-z])[0-9]{1,18}(?![0-9])")
_NAMED_STEP = re.compile(
    r"(?:(?i:step)|(?<![A-Za-z])(?i:iter|iteration)|Iter|Iteration)[ _=:-]?([0-9]{1,18})(?![0-9])"
)
_TIMESTAMP = re.compile(
    r"""
    (?<![0-9]) (
        20[0-9]{2} ([-_.]?) (0[1-9]|1[0-2]) \2 (0[1-9]|[12][0-9]|3[01])        # a date
        ([-_T ]? [0-2][0-9] ([-_:.]?) [0-5][0-9] \6 [0-5][0-9] (\.[0-9]+)?)?   # with its time
        | 1[4-9][0-9]{8} ([0-9]{3})* (\.[0-9]+)?                              # Unix time
    ) (?![0-9])
    """,
    re.VERBOSE,
)
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*)+$")

# A bare message has no date but that of its rows, and may have no rows.
_PROFILES = """
    SELECT profile_id, file_id, file_name, is_capture, tag, recorded_step,
        coalesce(start_ns / 1e9, extract(epoch FROM _moment(wall_time)))::float8, seq
    FROM profiles
    WHERE run_id = %s
"""


@dataclass(frozen=True, slots=True)
class _Profile:
    profile_id: int
    file_id: int
    file_name: str
    is_capture: bool
    tag: str | None
    recorded_step: int | None
    time: float | None
    seq: int


def analyse_profiles(connection: Connection, run_id: int) -> None:
    """Stores each profile's step and position, and then the facts about the profiled ops."""
    found = [_Profile(*row) for row in connection.execute(_PROFILES, [run_id])]
    if not found:
        return
    steps = _steps(found)
    found.sort(key=lambda p: (p.time is None, p.time, steps[p.profile_id] or 0, *_file_order(p)))
    rows = [(p.profile_id, steps[p.profile_id], position) for position, p in enumerate(found)]
    update_rows(connection, profiles, run_id, ["profile_id"], ["step", "position"], rows)
    analyse_profiled_ops(connection, run_id)


def _file_order(profile: _Profile) -> tuple[str, int, str, int]:
    return profile.file_name, profile.seq, profile.tag or "", profile.profile_id


def _steps(found: Sequence[_Profile]) -> dict[int, int | None]:
    """Takes Event.step unless it is always 0, else a number in the tag or name, else the order."""
    steps = {p.profile_id: p.recorded_step for p in found if p.is_capture}
    event_files: defaultdict[int, list[_Profile]] = defaultdict(list)
    bare: list[_Profile] = []
    for profile in sorted((p for p in found if not p.is_capture), key=_file_order):
        is_bare = profile.recorded_step is None and profile.tag is None
        (bare if is_bare else event_files[profile.file_id]).append(profile)

    for events in event_files.values():
        if any(profile.recorded_step for profile in events):
            steps |= {profile.profile_id: profile.recorded_step for profile in events}
        else:
            # An event file's own name holds a date, and no step.
            steps |= _steps_from_names(events, [profile.tag or "" for profile in events])
    bare.sort(key=lambda profile: (profile.time is None, profile.time))
    return steps | _steps_from_names(bare, [_SUFFIXES.sub("", p.file_name) for p in bare])


def _steps_from_names(ordered: Sequence[_Profile], names: Sequence[str]) -> dict[int, int]:
    """Picks the number that is called a step, else the last that differs between like names."""
    undated = [_TIMESTAMP.sub("_", name) for name in names]
    numbers = [[int(digits) for digits in _NUMBER.findall(name)] for name in undated]
    patterns = [tuple(_NUMBER.split(name)) for name in undated]
    alike: defaultdict[tuple[str, ...], list[list[int]]] = defaultdict(list)
    for pattern, own in zip(patterns, numbers, strict=True):
        alike[pattern].append(own)
    places = {
        pattern: max(
            (place for place, seen in enumerate(zip(*lists, strict=True)) if len(set(seen)) > 1),
            default=None,
        )
        for pattern, lists in alike.items()
    }
    steps = {}
    for order, profile in enumerate(ordered):
        place = places[patterns[order]]
        # Where the time tells the files apart, the 50 of resnet50 is only part of a word.
        constants = _NUMBER if undated[order] == names[order] else _LONE_NUMBER
        if named := _NAMED_STEP.search(names[order]):
            steps[profile.profile_id] = int(named[1])
        elif place is not None:
            steps[profile.profile_id] = numbers[order][place]
        else:
            steps[profile.profile_id] = int([order, *constants.findall(undated[order])][-1])
    return steps
