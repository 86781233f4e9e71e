"""Lays timing rows out as a Chrome trace: a process for each device, a track for each thread."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from archive.db.rows import Row

Event = dict[str, Any]

# Some GPU tracers count from boot. A row that starts this far outside its step is on such a clock.
_CLOCK_TOLERANCE_NS = 600 * 10**9


def build(run: str, profiles: Sequence[Row], timings: Sequence[Row]) -> dict[str, Any]:
    by_id = {profile["profile_id"]: profile for profile in profiles}
    usable = [
        row
        for row in timings
        if row["start_ns"] is not None and row["duration_ns"] is not None
        if row["duration_ns"] >= 0
    ]
    # Steps follow one another in the same processes. Profiles that share a step each get their own.
    of_step: dict[int | None, list[int]] = defaultdict(list)
    for profile in profiles:
        of_step[profile["step"]].append(profile["profile_id"])
    places = {each: place for ids in of_step.values() for place, each in enumerate(ids)}
    processes: dict[tuple[tuple[str | None, int], str, bool], list[Row]] = defaultdict(list)
    for row in usable:
        profile = by_id[row["profile_id"]]
        source = (profile["host"], places[row["profile_id"]])
        processes[source, row["device"], _has_own_clock(row, profile)].append(row)
    starts = {key: min(row["start_ns"] for row in rows) for key, rows in processes.items()}
    shared_start = min((start for key, start in starts.items() if not key[2]), default=0)

    events: list[Event] = []
    # Perfetto takes the thread whose id is its process's for the main one, so they never coincide.
    thread_ids = iter(range(len(processes) + 1, len(processes) + len(usable) + 1))
    for pid, (key, rows) in enumerate(processes.items(), 1):
        _, device, has_own_clock = key
        profile = by_id[rows[0]["profile_id"]]
        words = [
            profile["host"],
            device,
            f"(profile {profile['position']})" if len(profiles) > len(of_step) else None,
            "(own clock, shifted to 0)" if has_own_clock and profile["start_ns"] else None,
        ]
        events.append(_naming("process_name", " ".join(filter(None, words)), pid=pid))
        zero = starts[key] if has_own_clock else shared_start
        for name, track in _named_tracks(rows, may_nest=profile["is_capture"]):
            tid = next(thread_ids)
            events.append(_naming("thread_name", name, pid=pid, tid=tid))
            events += [
                _slice(row, by_id[row["profile_id"]]["step"], zero, pid, tid) for row in track
            ]
    return {
        "traceEvents": events,
        "otherData": {
            "run": run,
            "step": profiles[0]["step"] if len(of_step) == 1 else None,
            "steps": list(of_step),
            "rows_without_usable_time": len(timings) - len(usable),
        },
    }


def _has_own_clock(row: Row, profile: Row) -> bool:
    if profile["start_ns"] is None:
        return True
    since_start = row["start_ns"] - profile["start_ns"]
    span_ns = (profile["span_us"] or 0) * 1000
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
    """Slices of one track must nest or be apart, so each goes on the first track where it does.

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


def _naming(what: str, name: str, **ids: int) -> Event:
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
