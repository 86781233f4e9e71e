"""Decodes GraphExecutionTrace records in bulk.

An op writes the same bytes on every step, but for the time and the summary vector. So the first
record of each op is parsed with protobuf and becomes a template, and the later ones are
recognised by a look-up of the bytes that repeat. A record that matches no template,
or that cannot be one, takes the protobuf path.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from archive.formats.dumps.lookup import MISSING, BulkLookup
from archive.formats.dumps.summaries import VECTOR_LAYOUTS, Floats, Mode, TensorCollector
from archive.formats.protobuf.messages import DebugEvent
from archive.formats.tensors.dtypes import FLOAT64
from archive.formats.text import storable
from archive.formats.tfrecord.payloads import Ints, Payloads

NOT_A_TRACE = -1

_WALL_TIME_TAG = b"\x09"
_WALL_TIME_END = 9

# A file has a layout for each mode and device. Each costs a pass over the unmatched records.
_MAX_LAYOUTS = 64


class TraceSite(NamedTuple):
    """The op output that a trace is of."""

    graph_id: str
    op_name: str
    slot: int
    device: str
    mode: int


class _Layout(NamedTuple):
    """A record is the time, the bytes that make its key, the vector, and then `ending`."""

    mode: int
    vector_bytes: int
    ending: bytes

    @property
    def key(self) -> slice:
        return slice(_WALL_TIME_END, -(self.vector_bytes + len(self.ending)))

    def match(self, payloads: Payloads, records: Ints, templates: BulkLookup) -> Ints:
        """Finds the site of each of the records, or MISSING where it matches no template."""
        starts, ends = payloads.starts[records], payloads.ends[records]
        key_starts = starts + self.key.start
        sites = templates.find(payloads, key_starts, ends + self.key.stop - key_starts)
        if len(hits := np.flatnonzero(sites != MISSING)):
            for offsets, expected in (
                (starts[hits], _WALL_TIME_TAG),
                (ends[hits] - len(self.ending), self.ending),
            ):
                found = payloads.gather(offsets, len(expected))
                if found.tobytes() != expected * len(hits):
                    sites[hits[found != np.void(expected)]] = MISSING
        return sites

    def wall_times(self, payloads: Payloads, records: Ints) -> Floats:
        return payloads.gather(payloads.starts[records] + len(_WALL_TIME_TAG), 8).view("<f8")

    def vectors(self, payloads: Payloads, records: Ints) -> Floats:
        vectors = payloads.gather(payloads.ends[records] + self.key.stop, self.vector_bytes)
        return vectors.view("<f8").reshape(len(records), -1)


@dataclass(frozen=True, slots=True)
class TraceBlock:
    """One entry for each record. `site` indexes TraceDecoder.sites, or is NOT_A_TRACE."""

    site: Ints
    wall_time: Floats
    event_step: Ints


class TraceDecoder:
    def __init__(self, *, use_templates: bool = True) -> None:
        self.sites: list[TraceSite] = []
        self._site_numbers: dict[tuple[Any, ...], int] = {}
        self._templates: dict[_Layout, BulkLookup] = defaultdict(BulkLookup)
        self._use_templates = use_templates

    def decode(self, payloads: Payloads, tensors: TensorCollector) -> TraceBlock:
        count = len(payloads)
        block = TraceBlock(np.full(count, NOT_A_TRACE), np.zeros(count), np.zeros(count, np.int64))
        pending = np.arange(count)
        for layout, templates in self._templates.items():
            sites = layout.match(payloads, pending, templates)
            is_found = sites != MISSING
            records, sites, pending = pending[is_found], sites[is_found], pending[~is_found]
            if not len(records):
                continue
            block.site[records] = sites
            block.wall_time[records] = layout.wall_times(payloads, records)
            if layout.vector_bytes:
                tensors.add_vectors(records, sites, layout.mode, layout.vectors(payloads, records))
            else:
                tensors.add_blanks(records, sites)
        for record in pending.tolist():
            self._parse(record, payloads[record], block, tensors)
        return block

    def _parse(self, record: int, data: bytes, block: TraceBlock, tensors: TensorCollector) -> None:
        try:
            event = DebugEvent.FromString(data)
        except DecodeError:
            return
        if not event.HasField("graph_execution_trace"):
            return
        trace = event.graph_execution_trace
        site = self._site_of(trace)
        block.site[record] = site
        block.wall_time[record] = event.wall_time
        block.event_step[record] = event.step
        tensors.add(record, site, trace.tensor_debug_mode, trace.tensor_proto)
        layout = _layout_of(data, event) if self._use_templates else None
        if layout and (layout in self._templates or len(self._templates) < _MAX_LAYOUTS):
            self._templates[layout].note_missed(data[layout.key], site)

    def _site_of(self, trace: Any) -> int:
        graph_id, op_name, slot, device, mode = recorded = (
            trace.tfdbg_context_id,
            trace.op_name,
            trace.output_slot,
            trace.device_name,
            trace.tensor_debug_mode,
        )
        number = self._site_numbers.setdefault(recorded, len(self.sites))
        if number == len(self.sites):
            site = TraceSite(storable(graph_id), storable(op_name), slot, storable(device), mode)
            self.sites.append(site)
        return number


def _layout_of(payload: bytes, event: Any) -> _Layout | None:
    """Finds the record's layout, if it is written the way that TensorFlow writes it."""
    trace = event.graph_execution_trace
    mode = trace.tensor_debug_mode
    if mode == Mode.NO_TENSOR:
        vector_bytes = 0
    elif mode in VECTOR_LAYOUTS and trace.tensor_proto.dtype == FLOAT64:
        vector_bytes = 8 * len(VECTOR_LAYOUTS[mode])
    else:
        return None
    if event.step or not payload.startswith(_WALL_TIME_TAG) or not 0 < len(trace.device_name) < 128:
        return None
    # The device's name, with its tag and length, is all that follows the vector.
    stop = len(payload) - 2 - len(trace.device_name)
    start = stop - vector_bytes
    if start <= _WALL_TIME_END:
        return None
    # The proof: write other bytes into both holes, and see that those fields alone take them.
    time = bytes(byte ^ 0x01 for byte in payload[1:_WALL_TIME_END])
    vector = bytes(byte ^ 0xFF for byte in payload[start:stop])
    expected = DebugEvent.FromString(payload)
    expected.wall_time = np.frombuffer(time, "<f8")[0]
    expected.graph_execution_trace.tensor_proto.tensor_content = vector
    probe = b"".join((_WALL_TIME_TAG, time, payload[_WALL_TIME_END:start], vector, payload[stop:]))
    is_canonical = expected.SerializeToString() == probe
    return _Layout(mode, vector_bytes, payload[stop:]) if is_canonical else None
