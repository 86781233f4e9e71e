"""Reads both ends of an event file, to learn when it was written and from which step."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO

from google.protobuf.message import DecodeError

from archive.formats.protobuf.messages import Event
from archive.formats.tfrecord.framing import Damage, read_records
from archive.formats.tfrecord.tail import last_records

# Keras counts epochs on from where it resumes, but its batches start again.
_EPOCHS = b"epoch_"
_KERAS_COUNTERS = (b"batch_", b"evaluation_")
_KERAS_MODEL = b"keras"
_KERAS_TRACE = re.compile(rb"batch_\d+")
_SWEEP = b"_hparams_/experiment"
_SESSION_END = b"_hparams_/session_end_info"

# Enough for a large model's histograms to come between two points of a series.
_HEAD_RECORDS = 5000
_TAIL_RECORDS = 200
_LATEST_PLAUSIBLE_TIME = 2e11


@dataclass
class Outline:
    """What tells an event file from others, and places it among them. Times are Unix seconds."""

    # The first intact record, which is usually a header, and the first one after it with data.
    first_record: bytes | None = None
    first_data: bytes | None = None
    # Damage that comes before the data.
    damage: list[Damage] = field(default_factory=list)
    # The header's time, which TensorFlow rounds down to a second.
    opened_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    # The longest silence between two records, near either end.
    pause: float | None = None
    # The first step of its leading series, and the distance to the second.
    first_step: int | None = None
    step_gap: int | None = None
    # Whether a training began, though it may have written no step yet.
    is_training: bool = False
    # Whether the hparams plugin has noted the end of the training.
    is_closed: bool = False


def read_outline(stream: IO[bytes], size: int) -> Outline:
    outline, steps = Outline(), _FirstSteps()
    times: list[float] = []
    for index, payload in enumerate(_payloads(stream, size, outline)):
        outline.first_record = outline.first_record or payload
        if index >= _HEAD_RECORDS and not steps.awaits_epochs:
            break
        if index >= _HEAD_RECORDS and _EPOCHS not in payload:
            continue
        event = _event_of(payload)
        if event.HasField("file_version"):
            outline.opened_at = outline.opened_at or _time_of(event)
        elif [value.tag for value in event.summary.value] != [_SWEEP]:
            outline.first_data = outline.first_data or payload
            times += filter(None, [_time_of(event)])
            steps.add(event)
            if steps.are_known:
                break
    if outline.first_data is None:
        return outline
    tail = last_records(stream, size, _TAIL_RECORDS)
    events = (event for event in map(_event_of, tail) if not event.HasField("file_version"))
    late_times = list(filter(None, map(_time_of, events)))
    outline.started_at = min(times, default=outline.opened_at)
    outline.ended_at = max(times + late_times, default=outline.opened_at)
    pauses = (later - earlier for each in (times, late_times) for earlier, later in pairwise(each))
    outline.pause = max(pauses, default=None)
    outline.first_step, outline.step_gap = steps.leading()
    outline.is_training = steps.has_keras_mark or outline.first_step is not None
    outline.is_closed = any(_SESSION_END in payload for payload in tail[-1:])
    return outline


def _payloads(stream: IO[bytes], size: int, outline: Outline) -> Iterator[bytes]:
    for piece in read_records(stream, 0, size):
        if not isinstance(piece, Damage):
            yield from piece.payloads
        elif outline.first_data is None:
            outline.damage.append(piece)


def _event_of(payload: bytes) -> Event:
    with suppress(DecodeError):  # Loading the file reports it.
        return Event.FromString(payload)
    return Event()


def _time_of(event: Event) -> float | None:
    return event.wall_time if 0 < event.wall_time < _LATEST_PLAUSIBLE_TIME else None


class _FirstSteps:
    """Collects the first two steps of each series."""

    def __init__(self) -> None:
        self.has_keras_mark = False
        self._scalars: defaultdict[bytes, list[int]] = defaultdict(list)
        self._profiles: list[int] = []
        # The first series to have two steps, of Keras's epochs and of all.
        self._epochs: list[int] = []
        self._first_curve: list[int] = []
        self._counts_batches = False

    @property
    def awaits_epochs(self) -> bool:
        return self._counts_batches or self.has_keras_mark

    @property
    def are_known(self) -> bool:
        return len(self._epochs) > 1 or (bool(self._first_curve) and not self.awaits_epochs)

    def add(self, event: Event) -> None:
        if event.HasField("tagged_run_metadata"):
            _note(self._profiles, event.step)
        for value in event.summary.value:
            tag, plugin = value.tag, value.metadata.plugin_data.plugin_name
            if value.HasField("simple_value") or plugin == b"scalars" or tag in self._scalars:
                _note(steps := self._scalars[tag], event.step)
                self._counts_batches |= tag.startswith(_KERAS_COUNTERS)
                if tag.startswith(_EPOCHS):
                    self._epochs = self._epochs or steps
                if len(steps) > 1:
                    self._first_curve = self._first_curve or steps
            elif tag == _KERAS_MODEL or _KERAS_TRACE.fullmatch(tag):
                self.has_keras_mark = True
            elif b"_run_metadata" in plugin:
                _note(self._profiles, event.step)

    def leading(self) -> tuple[int | None, int | None]:
        # Of lone points the latest counts, since settings are often logged at step 0.
        lone = max(self._scalars.values(), default=self._profiles)
        steps = self._epochs or self._first_curve or lone
        return steps[0] if steps else None, _distance(*steps) if steps[1:] else None


def _note(steps: list[int], step: int) -> None:
    if len(steps) < 2 and step not in steps:
        steps.append(step)


def _distance(first: int, second: int) -> int:
    return min(abs(second - first), 2**63 - 1)
