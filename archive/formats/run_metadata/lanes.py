"""The device strings of a StepStats. Each names a lane: one of several views of a device."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from archive.formats.text import storable

LOCAL_TASK = "/job:localhost/replica:0/task:0"

_DEVICE = re.compile(
    r"(?:/job:(?P<job>[^/]+))?(?:/replica:(?P<replica>\d+))?(?:/task:(?P<task>\d+))?"
    r"/(?:host:CPU(?P<host>.*)|(?:device:)?(?!task:|replica:)(?P<type>\w+):(?P<index>\d+)"
    r"(?P<view>[ /].*)?)"
)
_STREAM = re.compile(r"/stream[:#]\d")


class RowKind(StrEnum):
    """What a timing row's duration counts as. The last two count as nothing."""

    HOST = "host"
    KERNEL = "kernel"
    COPY = "copy"
    REPEAT = "repeat"
    OTHER = "other"


class LaneRole(Enum):
    EXECUTOR = auto()
    COPIES = auto()
    STREAM = auto()
    ALL_STREAMS = auto()
    HOST_TRACE = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Lane:
    name: str
    device: str
    role: LaneRole

    @property
    def task(self) -> str:
        """The process, whose devices share their allocators."""
        return self.device.partition("/device:")[0]


def read_lanes(names: Sequence[str]) -> list[Lane]:
    """Parses a message's device strings. GPU lanes seldom name a task, so take the others'."""
    names = [storable(name) for name in names]
    matches = [_DEVICE.fullmatch(name) for name in names]
    placed = {(_task(match), _unit(match)) for match in matches if match and match["job"]}
    lanes = []
    for name, match in zip(names, matches, strict=True):
        if match is None:
            lanes.append(Lane(name, name, LaneRole.EXECUTOR))
            continue
        unit = _unit(match)
        if match["job"]:
            tasks = {_task(match)}
        else:
            tasks = {task for task, other in placed if other == unit}
            tasks = tasks or {task for task, _ in placed} or {LOCAL_TASK}
        lanes.append(Lane(name, (tasks.pop() if len(tasks) == 1 else "") + unit, _role(match)))
    return lanes


def canonical_device(name: str) -> str | None:
    """Spells a node's device the usual way. A partial one, such as /job:ps, stays partial."""
    name = storable(name)
    match = _DEVICE.fullmatch(name)
    if match is None:
        return name or None
    return (_task(match) if match["job"] else "") + _unit(match)


def _task(match: re.Match[str]) -> str:
    return f"/job:{match['job']}/replica:{match['replica'] or 0}/task:{match['task'] or 0}"


def _unit(match: re.Match[str]) -> str:
    return f"/device:{(match['type'] or 'CPU').upper()}:{match['index'] or 0}"


def _role(match: re.Match[str]) -> LaneRole:
    view = match["view"]
    if match["host"] is not None:
        return LaneRole.HOST_TRACE
    if not view:
        return LaneRole.EXECUTOR
    if "memcpy" in view.lower() and not _STREAM.search(view):
        return LaneRole.COPIES
    if view.endswith("/stream:all"):
        return LaneRole.ALL_STREAMS
    return LaneRole.STREAM if _STREAM.search(view) else LaneRole.OTHER
