"""Divides the captures or step files of one folder into the executions that wrote them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from archive.ingest.grouping.spans import Span
from archive.ingest.grouping.trainings import NEAR_SECONDS
from archive.ingest.parts import Part, Role

_NUMBER = re.compile(r"[0-9]{1,18}")
# No program starts again faster, whereas threads may write their files in any order.
_RESTART_SECONDS = 1


def find_series(files: Sequence[Part]) -> list[Span]:
    """Cuts the files, which are in order of time, where a name recurs or the steps go back."""
    counters = _counters(files) if files[0].role is Role.STEP else {}
    series: list[Span] = []
    names: set[str] = set()
    reached: dict[str, int] = {}
    for file in files:
        pattern, step = _NUMBER.sub("0", file.name), counters.get(file.name)
        silence = file.started_at - series[-1].end if series and file.started_at else 0
        goes_back = step is not None and step < reached.get(pattern, step)
        if (
            not series
            or file.name in names
            or (goes_back and silence > _RESTART_SECONDS)
            or (file.role is Role.CAPTURE and silence > NEAR_SECONDS)
        ):
            series.append(Span())
            names, reached = set(), {}
        series[-1].add(file)
        names.add(file.name)
        if step is not None:
            reached[pattern] = step
    return series


def _counters(files: Sequence[Part]) -> dict[str, int]:
    """The number in each name, where that number alone tells it from the names like it."""
    alike: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
    for file in files:
        alike[_NUMBER.sub("0", file.name)][file.name] = list(map(int, _NUMBER.findall(file.name)))
    counters: dict[str, int] = {}
    for numbers in alike.values():
        varying = [each for each in zip(*numbers.values(), strict=True) if len(set(each)) > 1]
        if len(varying) == 1:
            counters |= zip(numbers, varying[0], strict=True)
    return counters
