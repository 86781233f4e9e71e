"""Decodes serialised XEvents into columns. A capture has millions, so none becomes an object."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain, count, islice

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from archive.formats.captures.spans import Flags, rows_by_group
from archive.formats.errors import FormatError
from archive.formats.protobuf.message_columns import MessageColumns, UnusualEncodingError
from archive.formats.protobuf.messages import XLine, XLineOutline
from archive.formats.tfrecord.payloads import Ints

# Enough to make NumPy's overhead small, and few enough to stay in the processor's cache.
_EVENTS_AT_ONCE = 16_384
_DAMAGED = "the binary XSpace is damaged"


class ValueField(IntEnum):
    """The field of XStat that holds its value, by number."""

    ABSENT = 0
    DOUBLE = 2
    UNSIGNED = 3
    SIGNED = 4
    TEXT = 5
    BYTES = 6
    REFERENCE = 7


@dataclass(frozen=True, slots=True)
class StatColumn:
    """One stat, for the events that have it. A string is its index in `EventColumns.strings`."""

    events: NDArray[np.int32]
    fields: NDArray[np.uint8]
    values: Ints


@dataclass(frozen=True, slots=True)
class EventColumns:
    metadata_ids: Ints
    offsets_ns: Ints
    durations_ns: Ints
    is_aggregate: Flags
    # By the id of the stat's metadata.
    stats: dict[int, StatColumn]
    strings: list[bytes]


def normalise_events(line: XLineOutline) -> None:
    """Rewrites a line's events as protobuf writes them. Raises FormatError if one is damaged."""
    for first in range(0, len(line.events), _EVENTS_AT_ONCE):
        some = slice(first, first + _EVENTS_AT_ONCE)
        recorded = XLineOutline(events=line.events[some]).SerializeToString()
        try:
            parsed = XLine.FromString(recorded)
        except DecodeError:
            raise FormatError(_DAMAGED) from None
        parsed.DiscardUnknownFields()
        if (normal := parsed.SerializeToString()) != recorded:
            line.events[some] = XLineOutline.FromString(normal).events


def decode_events(lines: Sequence[XLineOutline]) -> EventColumns:
    """Takes lines whose events are encoded as `normalise_events` leaves them."""
    total = sum(len(line.events) for line in lines)
    ids, offsets, durations = (np.empty(total, np.int64) for _ in range(3))
    is_aggregate = np.zeros(total, bool)
    strings: defaultdict[bytes, int] = defaultdict(count().__next__)
    stats: defaultdict[int, list[StatColumn]] = defaultdict(list)
    events = chain.from_iterable(line.events for line in lines)
    try:
        for first in range(0, total, _EVENTS_AT_ONCE):
            rows = slice(first, first + _EVENTS_AT_ONCE)
            cursor = MessageColumns.of(list(islice(events, _EVENTS_AT_ONCE)))
            ids[rows], offsets[rows], durations[rows] = map(cursor.numbers, (1, 2, 3))
            for stat_id, column in _decode_stats(cursor.messages(4), first, strings):
                stats[stat_id].append(column)
            is_aggregate[rows][cursor.present_numbers(5)[0]] = True
            cursor.finish()
    except UnusualEncodingError:
        raise FormatError(_DAMAGED) from None
    offsets //= 1000
    durations //= 1000
    joined = {stat_id: _joined(stats.pop(stat_id)) for stat_id in list(stats)}
    return EventColumns(ids, offsets, durations, is_aggregate, joined, list(strings))


def _decode_stats(
    cursor: MessageColumns, first_event: int, strings: defaultdict[bytes, int]
) -> Iterator[tuple[int, StatColumn]]:
    stat_ids = cursor.numbers(1)
    fields, values = np.zeros(len(cursor), np.uint8), np.zeros(len(cursor), np.int64)
    for field in list(ValueField)[1:]:
        if field is ValueField.DOUBLE:
            rows, found = cursor.present_words(field)
        elif field in (ValueField.TEXT, ValueField.BYTES):
            rows, texts = cursor.present_strings(field)
            found = np.fromiter(map(strings.__getitem__, texts), np.int64, len(texts))
        else:
            rows, found = cursor.present_numbers(field)
        fields[rows], values[rows] = field, found
    cursor.finish()
    events = (cursor.owners + first_event).astype(np.int32)
    distinct, codes = np.unique(stat_ids, return_inverse=True)
    for stat_id, own in zip(distinct.tolist(), rows_by_group(codes, len(distinct)), strict=True):
        yield stat_id, StatColumn(events[own], fields[own], values[own])


def _joined(parts: list[StatColumn]) -> StatColumn:
    return StatColumn(
        np.concatenate([part.events for part in parts]),
        np.concatenate([part.fields for part in parts]),
        np.concatenate([part.values for part in parts]),
    )
