"""Lays timing rows out as a Chrome trace: a process for each device, a track for each thread."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from archive.analysis.profiles.timed import Profile
from archive.db.rows import Row

Event = dict[str, Any]

# Some GPU tracers count from boot. A row that starts this far outside its step is on such a clock.
_CLOCK_TOLERANCE_NS = 600 * 10**9


@dataclass(frozen=True, slots=True)
class _Process:
    """A device of one host. `place` tells apart the profiles that share a step."""

    host: str | None
    place: int
    device: str
    has_own_clock: bool


def build(run: str, profiles: Sequence[Profile], timings: Sequence[Row]) -> dict[str, Any]:
    """Builds the trace of these profiles from their rows of `node_timings`."""
    by_id = {profile.profile_id: profile for profile in profiles}
    usable = [
        row
        for row in timings
        if row["start_ns"] is not None and row["duration_ns"] is not None
        if row["duration_ns"] >= 0
    ]
    # Steps follow one another in the same processes. Profiles that share a step each get their own.
    of_step: dict[int | None, list[int]] = defaultdict(list)
    for profile in profiles:
        of_step[profile.step].append(profile.profile_id)
    places = {each: place for ids in of_step.values() for place, each in enumerate(ids)}
    processes: dict[_Process, list[Row]] = defaultdict(list)
    for row in usable:
        profile = by_id[row["profile_id"]]
        place, has_own_clock = places[profile.profile_id], _has_own_clock(row, profile)
        processes[_Process(profile.host, place, row["device"], has_own_clock)].append(row)
    starts = {process: min(row["start_ns"] for row in rows) for process, rows in processes.items()}
    shared_start = min((starts[each] for each in starts if not each.has_own_clock), default=0)

    events: list[Event] = []
    # Perfetto takes the thread whose id is its process's for the main one, so they never coincide.
    thread_ids = count(len(processes) + 1)
    for pid, (process, rows) in enumerate(processes.items(), 1):
        profile = by_id[rows[0]["profile_id"]]
        words = [
            process.host,
            process.device,
            f"(profile {profile.position})" if len(profiles) > len(of_step) else None,
            "(own clock, shifted to 0)" if process.has_own_clock and profile.start_ns else None,
        ]
        events.append(_name_event("process_name", " ".join(filter(None, words)), pid=pid))
        zero = starts[process] if process.has_own_clock else shared_start
        for name, track in _named_tracks(rows, may_nest=profile.is_capture):
            tid = next(thread_ids)
            events.append(_name_event("thread_name", name, pid=pid, tid=tid))
            events += [_slice(row, by_id[row["profile_id"]].step, zero, pid, tid) for row in track]
    return {
        "traceEvents": events,
        "otherData": {
            "run": run,
            "step": profiles[0].step if len(of_step) == 1 else None,
            "steps": list(of_step),
            "rows_without_usable_time": len(timings) - len(usable),
        },
    }


def _has_own_clock(row: Row, profile: Profile) -> bool:
    if profile.start_ns is None:
        return True
    since_start = row["start_ns"] - profile.start_ns
    span_ns = (profile.span_us or 0) * 1000
    return not -_CLOCK_TOLERANCE_NS <= since_start <= span_ns + _CLOCK_TOLERANCE_NS


def _named_tracks(rows: list[Row], *, may_nest: bool) -> Iterator[tuple[str, list[Row]]]:
    threads: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for row in rows:
        threads[row["lane"], row["thread_id"]].append(row)
    for (lane, thread_id), of_thread in sorted(threads.items()):
        first = of_thread[0]
        name = first["thread"] or (
            f"thread {thread_id}" if lane == first["device"] else f"{lane} {thread_id}"
        )
        for number, track in enumerate(_tracks(of_thread, may_nest=may_nest), 1):
            yield (name if number == 1 else f"{name} ({number})"), track


def _tracks(rows: list[Row], *, may_nest: bool) -> list[list[Row]]:
    """Puts each row on the first track where it nests in the others or lies apart from them.

    Only in a capture does an event inside another belong to it; elsewhere that is chance.
    """
    tracks: list[tuple[list[Row], list[int]]] = []
    for row in sorted(rows, key=lambda row: (row["start_ns"], -row["duration_ns"])):
        start, end = row["start_ns"], row["start_ns"] + row["duration_ns"]
        for track, open_ends in tracks:
            while open_ends and open_ends[-1] <= start:
                open_ends.pop()
            if not open_ends or (may_nest and end <= open_ends[-1]):
                track.append(row)
                open_ends.append(end)
                break
        else:
            tracks.append(([row], [end]))
    return [track for track, _ in tracks]


def _name_event(what: str, name: str, **ids: int) -> Event:
    return {"ph": "M", "name": what, **ids, "args": {"name": name}}


def _slice(row: Row, step: int | None, zero: int, pid: int, tid: int) -> Event:
    details = {
        "type": row["op_type"],
        "node": row["node_name"],
        "label": row["label"],
        "step": step,
    }
    return {
        "ph": "X",
        "name": row["op_name"] or row["node_name"],
        "cat": row["kind"],
        "pid": pid,
        "tid": tid,
        "ts": (row["start_ns"] - zero) / 1000,
        "dur": row["duration_ns"] / 1000,
        "args": {key: value for key, value in details.items() if value not in (None, "")},
    }
