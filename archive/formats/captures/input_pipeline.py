"""Finds when a program waited for tf.data, and which stage of the pipeline it waited for."""

import re
from collections import Counter, defaultdict

import numpy as np

from archive.formats.captures.host import ITERATOR_EVENT, Host
from archive.formats.captures.spans import Spans, rows_by_group

# The types of the ops that ask for the next element.
NEXT_ELEMENT = re.compile(r"IteratorGetNext(?:AsOptional|Sync)?")

_WAIT_EVENT = re.compile(
    rf"(?:\S+:|EagerLocalExecute: ){NEXT_ELEMENT.pattern}|{NEXT_ELEMENT.pattern}Op::DoCompute"
)
_DECORATION = re.compile(r"\[\d+\]|V\d+(?=::|\[|$)")
# TensorFlow wraps every pipeline in these.
_WRAPPERS = {"Root", "Model", "MaxIntraOpParallelism", "PrivateThreadPool", "Options"}

# A stage, after those that take their elements from it.
_Path = tuple[str, ...]


def input_waits(host: Host) -> Spans:
    """When the program asked for data. A stage that reads another dataset is not the program."""
    events = host.events.named(_WAIT_EVENT.fullmatch)
    return Spans.union(events[~host.is_inside_pipeline(events)].spans)


def stages_waited_for(
    host: Host, waits: Spans, windows: Spans
) -> tuple[list[str | None], list[int]]:
    """Gives each window the stage that it waited for longest, and that time.

    A stage that is busy while one of its sources is busy is only waiting for that source.
    """
    busy = _busy_times(host)
    # Prefetch does no work. It only looks busy where its source's event is cut off.
    stages = [path for path in busy if path[-1] != "Prefetch"]
    if not stages:
        return [None] * len(windows), [0] * len(windows)
    blamed = np.array(
        [
            busy[path].within(waits).without(_sources_busy(path, busy)).time_in(windows)
            for path in stages
        ]
    )
    names = _stage_names(stages, list(busy))
    longest, times = blamed.argmax(axis=0).tolist(), blamed.max(axis=0).tolist()
    return [names[s] if time else None for s, time in zip(longest, times, strict=True)], times


def _busy_times(host: Host) -> dict[_Path, Spans]:
    events = host.events.named(lambda name: name.startswith(ITERATOR_EVENT))
    codes, sorts = events.distinct()
    parts: defaultdict[_Path, list[Spans]] = defaultdict(list)
    for sort, rows in zip(sorts, rows_by_group(codes, len(sorts)), strict=True):
        stages = _DECORATION.sub("", sort.name).split("::")[1:]
        if path := tuple(stage for stage in stages if stage not in _WRAPPERS):
            parts[path].append(events.spans[rows])
    return {path: Spans.union(*parts[path]) for path in sorted(parts)}


def _sources_busy(path: _Path, busy: dict[_Path, Spans]) -> Spans:
    return Spans.union(*(busy[other] for other in busy if _feeds(other, path)))


def _feeds(source: _Path, path: _Path) -> bool:
    return len(source) > len(path) and source[: len(path)] == path


def _stage_names(paths: list[_Path], known: list[_Path]) -> list[str]:
    """Names a stage by its type and, where two have the same, by what comes before it."""
    counts = Counter(path[-1] for path in paths)
    sources = {path[:-1]: path[-1] for path in known}
    return [
        f"{path[-1]} after {sources[path]}"
        if counts[path[-1]] > 1 and path in sources
        else path[-1]
        for path in paths
    ]
